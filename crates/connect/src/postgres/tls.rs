//! A TLS client that checks as much of the server's certificate as `sslmode` asks.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::sql::Outcome;
use crate::sql::login::{Tls, TlsMode};

#[derive(Debug)]
struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Reads the files anew, so that a renewed certificate needs no restart.
pub(super) fn client_config(tls: &Tls) -> Outcome<ClientConfig> {
    tls.check_files()?;
    #[allow(deprecated, reason = "the provider that the server is built with too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { mode: tls.mode, roots: roots(tls)?, algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match tls.identity.as_ref().filter(|_| tls.mode != TlsMode::Disable) {
        None => builder.with_no_client_auth(),
        Some((cert, key)) => {
            let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
            let chain = chain.map_err(|_| "the file in `sslcert` is not PEM")?;
            let key = PrivateKeyDer::from_pem_file(key);
            let key = key.map_err(|_| "the file in `sslkey` holds no unencrypted PEM key")?;
            let config = builder.with_client_auth_cert(chain, key);
            config.map_err(|error| format!("cannot use `sslcert` and `sslkey`: {error}"))?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn roots(tls: &Tls) -> Outcome<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if tls.mode < TlsMode::VerifyCa {
        return Ok(roots);
    }
    roots.add_parsable_certificates(match &tls.ca_file {
        Some(path) => CertificateDer::pem_file_iter(path).into_iter().flatten().flatten().collect(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    match &tls.ca_file {
        _ if !roots.is_empty() => Ok(roots),
        Some(path) => Err(format!("the CA file {} holds no PEM certificate", path.display())),
        None => Err("the system trusts no authority: name a CA file in `sslrootcert`".into()),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= TlsMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let (roots, all) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            if self.mode == TlsMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
