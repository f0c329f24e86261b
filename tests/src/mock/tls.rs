//! A private certificate authority.

use std::{fs, path::PathBuf, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;

/// PEM files: an authority, and its certificate for `localhost` and `127.0.0.1`, which serves as
/// a server's or a client's.
pub struct Pki {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
    _dir: TempDir,
}

impl Pki {
    pub fn generate() -> Self {
        crate::prepare();
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "Test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["localhost", "127.0.0.1"].map(String::from)).unwrap();
        let certificate = names.signed_by(&key, &authority).unwrap();

        let dir = TempDir::new().unwrap();
        let write = |name, pem| {
            let path = dir.path().join(name);
            fs::write(&path, pem).unwrap();
            path
        };
        Self {
            ca: write("ca.pem", authority.pem()),
            certificate: write("certificate.pem", certificate.pem()),
            key: write("key.pem", key.serialize_pem()),
            _dir: dir,
        }
    }

    /// Offers the given protocols, such as `h2` and `http/1.1`.
    pub fn acceptor(&self, alpn: &[&str], needs_client_certificate: bool) -> TlsAcceptor {
        let provider = CryptoProvider::get_default().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca).unwrap()).unwrap();
        let verifier = if needs_client_certificate {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let chain = vec![CertificateDer::from_pem_file(&self.certificate).unwrap()];
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(&self.key).unwrap())
            .unwrap();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().into()).collect();
        Arc::new(config).into()
    }

    /// A client that trusts only this authority.
    pub fn client(&self) -> reqwest::ClientBuilder {
        let ca = reqwest::Certificate::from_pem(&fs::read(&self.ca).unwrap()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([ca])
    }
}
