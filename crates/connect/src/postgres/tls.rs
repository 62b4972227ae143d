//! A TLS client that checks as much of the server's certificate as `sslmode` asks.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, PeerMisbehaved, RootCertStore,
    SignatureScheme,
};
use webpki::{EndEntityCert, RawPublicKeyEntity};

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
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match tls.identity.as_ref().filter(|_| tls.mode != TlsMode::Disable) {
        None => builder.with_no_client_auth(),
        Some((cert, key)) => {
            let identity = SingleCertAndKey::from(identity(cert, key, &provider)?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn identity(cert: &Path, key: &Path, provider: &CryptoProvider) -> Outcome<CertifiedKey> {
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain: Vec<_> = chain.map_err(|_| "the file in `sslcert` is not PEM")?;
    let key = PrivateKeyDer::from_pem_file(key);
    let key = key.map_err(|_| "the file in `sslkey` holds no unencrypted PEM key")?;
    let unusable = |error: Error| format!("cannot use `sslcert` and `sslkey`: {error}");
    let key = provider.key_provider.load_private_key(key).map_err(unusable)?;
    let first = chain.first().ok_or("the file in `sslcert` holds no PEM certificate")?;
    let certified = public_key(first).map_err(unusable)?;
    if key.public_key().is_some_and(|own| own != certified) {
        return Err("the key in `sslkey` is not that of the certificate in `sslcert`".into());
    }
    Ok(CertifiedKey::new(chain, key))
}

/// The key in a certificate of any version. `openssl x509 -req` long made X.509 version 1, which
/// only the parser for authorities takes. Nothing is trusted by being read with it.
fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let parsed = webpki::anchor_from_trusted_cert(certificate);
    Ok(webpki::spki_for_anchor(&parsed.map_err(|_| CertificateError::BadEncoding)?))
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
            if let Err(webpki::Error::UnsupportedCertVersion) = EndEntityCert::try_from(certificate)
            {
                let cause = "the server's certificate is of X.509 version 1, which cannot be \
                             verified: issue it again with a `subjectAltName`";
                return Err(Error::General(cause.into()));
            }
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
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // A scheme of TLS 1.2 does not name its curve, so it may stand for several algorithms.
        let (_, algorithms) = (self.algorithms.mapping.iter())
            .find(|(scheme, _)| *scheme == signature.scheme)
            .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        let bytes = signature.signature();
        if algorithms.iter().any(|each| key.verify_signature(*each, message, bytes).is_ok()) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
