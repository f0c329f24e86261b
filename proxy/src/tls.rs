//! Certificates for the listener, and trust toward upstreams and admin.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{Args, watched::Watched};

#[derive(Debug)]
pub struct ServerCertificate(Watched<Arc<CertifiedKey>>);

impl ServerCertificate {
    pub fn open(cert: PathBuf, key: PathBuf) -> Result<Self> {
        let watched = Watched::new([cert.clone(), key.clone()], move || {
            let provider = provider()?;
            let pair = CertifiedKey::from_der(certificates(&cert)?, private_key(&key)?, &provider);
            pair.map(Arc::new).context("--tls-key is not the key of --tls-cert")
        });
        watched.get()?;
        Ok(Self(watched))
    }
}

impl ResolvesServerCert for ServerCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.get().inspect_err(|error| tracing::error!("{error:#}")).ok()
    }
}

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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        for authority in ca_file.as_deref().map(certificates).transpose()?.unwrap_or_default() {
            roots.add(authority).context("--ca-file holds an unusable certificate")?;
        }
        let builder = ClientConfig::builder_with_provider(provider()?)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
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

fn provider() -> Result<Arc<CryptoProvider>> {
    CryptoProvider::get_default().cloned().context("no TLS provider is installed")
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(chain)
}

fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(file)
        .with_context(|| format!("cannot read a PEM private key from {}", file.display()))
}
