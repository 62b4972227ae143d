//! Which certificates other nodes may show: those under `peer_ca`, or else the system's.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::tls;

/// The system's authorities are read only once a node turns out to use TLS.
#[derive(Clone, Default)]
pub(crate) struct Trust(OnceLock<TlsConnector>);

impl Trust {
    /// A PEM error can quote the file, so none is passed on.
    pub fn load(peer_ca: Option<&Path>) -> Result<Trust, String> {
        let Some(path) = peer_ca else { return Ok(Trust::default()) };
        let pem = tls::read_file(path).map_err(|error| format!("cannot read the file: {error}"))?;
        let mut roots = RootCertStore::empty();
        let are_usable = CertificateDer::pem_slice_iter(&pem)
            .all(|found| found.is_ok_and(|certificate| roots.add(certificate).is_ok()));
        if !are_usable || roots.is_empty() {
            return Err("the file is not a list of PEM certificates".into());
        }
        Ok(Trust(connector(roots).into()))
    }

    pub(super) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> Result<TlsStream<TcpStream>, String> {
        let connector = self.0.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            connector(roots)
        });
        let name = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
        connector.connect(name, socket).await.map_err(|error| {
            format!("TLS failed: {error} (`peer_ca` names the authorities to trust)")
        })
    }
}

fn connector(roots: RootCertStore) -> TlsConnector {
    let mut config = ClientConfig::builder_with_provider(Arc::new(tls::provider()))
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Arc::new(config).into()
}
