//! TLS for `https://` URLs, and the authorities that it trusts.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Protocol;

/// The authorities whose certificates a server may show.
#[derive(Clone)]
pub struct Trust {
    /// The system's are read only once a server turns out to use TLS.
    roots: Arc<OnceLock<Arc<RootCertStore>>>,
    /// What a user sets to trust others. Errors name it.
    setting: &'static str,
}

impl Trust {
    /// The system's authorities, or those in `SSL_CERT_FILE`.
    pub fn system(setting: &'static str) -> Trust {
        Trust { roots: Arc::default(), setting }
    }

    /// `None` unless it is a list of certificates. A PEM error can quote a key, so none is given.
    pub fn of_pem(pem: &[u8], setting: &'static str) -> Option<Trust> {
        let mut roots = RootCertStore::empty();
        let are_usable = CertificateDer::pem_slice_iter(pem)
            .all(|found| found.is_ok_and(|certificate| roots.add(certificate).is_ok()));
        (are_usable && !roots.is_empty())
            .then(|| Trust { roots: Arc::new(Arc::new(roots).into()), setting })
    }
}

pub(super) struct Tls {
    setting: &'static str,
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub fn new(host: &str, protocol: Protocol, trust: &Trust) -> Result<Tls> {
        let setting = trust.setting;
        let roots = trust.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        });
        ensure!(!roots.is_empty(), "found no certificate to trust: name a PEM file in {setting}");
        #[allow(deprecated, reason = "the provider that the server is built with too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        config.alpn_protocols = match protocol {
            Protocol::Http1 => vec![b"http/1.1".to_vec()],
            Protocol::Http2 => vec![b"h2".to_vec()],
        };
        let name = ServerName::try_from(host.to_owned()).context("the host is not a valid name")?;
        Ok(Tls { setting, connector: Arc::new(config).into(), name })
    }

    pub async fn secure(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let stream = self.connector.connect(self.name.clone(), socket).await;
        stream.with_context(|| {
            format!("TLS failed ({} can name the certificates to trust)", self.setting)
        })
    }
}
