//! Certificates for the listener, and trust toward upstreams and admin.

use std::sync::Arc;

use anyhow::{Context, Result};
pub use remit_host::tls::ServerCertificate;
use remit_host::tls::{certificates, client, private_key};
use rustls::ClientConfig;

use crate::{Args, watched::Watched};

pub fn client_config(args: &Args, alpn: &'static [&str]) -> Result<Watched<Arc<ClientConfig>>> {
    let (ca_file, identity) =
        (args.ca_file.clone(), args.client_cert.clone().zip(args.client_key.clone()));
    let files: Vec<_> = [&args.ca_file, &args.client_cert, &args.client_key]
        .into_iter()
        .flatten()
        .cloned()
        .collect();
    let configured = !files.is_empty();
    let watched = Watched::new(files, move || {
        let builder = client(ca_file.as_deref())?;
        let mut config = match &identity {
            None => builder.with_no_client_auth(),
            Some((cert, key)) => builder
                .with_client_auth_cert(certificates(cert)?, private_key(key)?)
                .context("--client-key is not the key of --client-cert")?,
        };
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().into()).collect();
        Ok(Arc::new(config))
    });
    // Mistakes in our own files show at start. The system's roots can wait until they are needed.
    if configured {
        watched.get()?;
    }
    Ok(watched)
}
