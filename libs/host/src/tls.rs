//! Certificates and keys, from PEM files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, ServerConfig,
    client::WantsClientCert,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::watched::Watched;

/// A listener's certificate, which follows its files.
#[derive(Debug)]
pub struct ServerCertificate(Watched<Arc<CertifiedKey>>);

impl ServerCertificate {
    pub fn open(cert: PathBuf, key: PathBuf) -> Result<Self> {
        let watched = Watched::new([cert.clone(), key.clone()], move || {
            let pair =
                CertifiedKey::from_der(certificates(&cert)?, private_key(&key)?, &provider());
            pair.map(Arc::new).context("--tls-key is not the key of --tls-cert")
        });
        watched.get()?;
        Ok(Self(watched))
    }

    pub fn into_config(self) -> Result<ServerConfig> {
        Ok(ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self)))
    }
}

impl ResolvesServerCert for ServerCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.get().inspect_err(|error| tracing::error!("{error:#}")).ok()
    }
}

/// A client that trusts the system's authorities, and those in `ca_file`.
pub fn client(ca_file: Option<&Path>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = ca_file {
        for authority in certificates(file)? {
            let unusable = || format!("{} holds an unusable certificate", file.display());
            roots.add(authority).with_context(unusable)?;
        }
    }
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots))
}

#[expect(deprecated, reason = "pingora allows no provider but ring")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", file.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(chain)
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(file)
        .with_context(|| format!("cannot read a PEM private key from {}", file.display()))
}
