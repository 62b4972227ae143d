//! A listener's certificate, reloaded when its files change.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use bidtally_client::http::Trust;
use bidtally_plan::{Config, Server, TlsFiles};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::ServerError;

const RELOAD_EVERY: Duration = Duration::from_secs(1);
const FILE_BYTES_MAX: u64 = 1 << 20;

/// The two files' bytes, or why they cannot be read.
type Contents = Result<(Vec<u8>, Vec<u8>), String>;

pub(crate) struct Certificates {
    role: &'static str,
    files: TlsFiles,
    /// Contents are compared, since a swapped link or a restored file may keep its date.
    last_read: Contents,
    current: Arc<Current>,
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().unwrap_or_else(PoisonError::into_inner).clone())
    }
}

/// Reads the listeners' certificates and keys as a start would, and opens no socket.
pub fn check_certificates(settings: &Server) -> Result<(), ServerError> {
    for (role, files) in [("ingest", &settings.ingest_tls), ("api", &settings.api_tls)] {
        let loaded = files.clone().map(|files| Certificates::load(role, files)).transpose();
        loaded.map_err(|cause| ServerError::Tls { key: format!("{role}_tls"), cause })?;
    }
    Ok(())
}

/// Reads a cluster's `peer_ca` as a start would.
pub fn check_peer_ca(config: &Config) -> Result<(), ServerError> {
    load_trust(config).map(drop)
}

pub(crate) fn load_trust(config: &Config) -> Result<Trust, ServerError> {
    let path = config.cluster.as_ref().and_then(|cluster| cluster.peer_ca.as_deref());
    let Some(path) = path else { return Ok(Trust::system("`peer_ca`")) };
    let failed = |cause| ServerError::Tls { key: "peer_ca".into(), cause };
    let pem = read_file(path).map_err(|error| failed(format!("cannot read the file: {error}")))?;
    let trust = Trust::of_pem(&pem, "`peer_ca`");
    trust.ok_or_else(|| failed("the file is not a list of PEM certificates".into()))
}

impl Certificates {
    pub fn load(role: &'static str, files: TlsFiles) -> Result<Certificates, String> {
        let last_read = read_both(&files);
        let current = Arc::new(Current(RwLock::new(parse(&last_read)?)));
        Ok(Certificates { role, files, last_read, current })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let mut config = ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self.current.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }

    pub async fn keep_fresh(mut self) {
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let files = self.files.clone();
            let Ok(contents) = tokio::task::spawn_blocking(move || read_both(&files)).await else {
                return;
            };
            if contents == self.last_read {
                continue;
            }
            self.last_read = contents;
            match parse(&self.last_read) {
                Ok(fresh) => {
                    *self.current.0.write().unwrap_or_else(PoisonError::into_inner) = fresh;
                    tracing::info!("`{}_tls`: loaded the new certificate", self.role);
                }
                Err(cause) => {
                    tracing::warn!("`{}_tls`: {cause}; keeping the old certificate", self.role);
                }
            }
        }
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(FILE_BYTES_MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_both(files: &TlsFiles) -> Contents {
    let read = |key: &str, path: &Path| {
        read_file(path).map_err(|error| format!("cannot read the `{key}` file: {error}"))
    };
    Ok((read("cert", &files.cert)?, read("key", &files.key)?))
}

/// A PEM error can quote the file, so none is passed on.
fn parse(contents: &Contents) -> Result<Arc<CertifiedKey>, String> {
    let (cert, key) = contents.as_ref()?;
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(cert).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or("the `cert` file is not a whole PEM certificate chain")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| "the `key` file holds no unencrypted PEM private key")?;
    CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "the key is not the certificate's".into(),
        error => format!("cannot use the certificate and key: {error}"),
    })
}
