//! TLS for `https://` URLs, trusting the system's authorities or those in `SSL_CERT_FILE`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::Protocol;

pub(super) struct Tls {
    connector: TlsConnector,
    name: ServerName<'static>,
}

impl Tls {
    pub fn new(host: &str, protocol: Protocol) -> Result<Tls> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(
            !roots.is_empty(),
            "found no certificate to trust: name a PEM file in SSL_CERT_FILE"
        );
        #[allow(deprecated, reason = "the provider that the server is built with too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = match protocol {
            Protocol::Http1 => vec![b"http/1.1".to_vec()],
            Protocol::Http2 => vec![b"h2".to_vec()],
        };
        let name = ServerName::try_from(host.to_owned()).context("the host is not a valid name")?;
        Ok(Tls { connector: Arc::new(config).into(), name })
    }

    pub async fn secure(&self, socket: TcpStream) -> Result<TlsStream<TcpStream>> {
        let stream = self.connector.connect(self.name.clone(), socket).await;
        stream.context("TLS failed (SSL_CERT_FILE can name the certificates to trust)")
    }
}
