//! What a server is given to run with: a temporary folder, ports and a certificate.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// Below those that the kernel hands out, so that no connection takes one while its server is down.
const PORTS: Range<u16> = 12_000..32_000;

/// A free TCP port on loopback, which no other test picks until this is dropped.
pub struct Port {
    /// The port.
    pub number: u16,
    /// The same number in UDP, as a lock between processes.
    _claim: UdpSocket,
}

impl Port {
    /// Picks one at random.
    pub fn reserve() -> Result<Self> {
        let reserve = |_| {
            let number = fastrand::u16(PORTS);
            let claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(reserve).context("no port is free")
    }
}

/// Its folder holds `ca.pem`, and `cert.pem` and `key.pem` for `localhost` and `127.0.0.1`.
pub struct Site {
    folder: TempDir,
    pub port: Port,
    pub tls_port: Port,
    /// For a listener that clients do not use.
    pub inner_port: Port,
}

impl Site {
    pub fn new(name: &str) -> Result<Self> {
        let site = Self {
            folder: TempDir::with_prefix(format!("bidtally-{name}-"))?,
            port: Port::reserve()?,
            tls_port: Port::reserve()?,
            inner_port: Port::reserve()?,
        };
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "bidtally test CA");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let mut server = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
        server.distinguished_name.push(DnType::CommonName, "localhost");
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        fs::write(site.path("ca.pem"), authority.pem())?;
        fs::write(site.path("cert.pem"), server.signed_by(&key, &authority)?.pem())?;
        fs::write(site.path("key.pem"), key.serialize_pem())?;
        Ok(site)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }
}
