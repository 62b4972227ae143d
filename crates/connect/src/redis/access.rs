//! Opens a connection to one server, and words its failures.
//!
//! The client crate's own connections expect a certificate for the host that they dial. A cluster's
//! nodes are often dialled by an address and certified by a name, so the socket is opened here.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Parser, RedisError, Value, cmd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::bidders::settings::Address;

/// It has no `Debug`, since it holds the password.
pub struct Access {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
    pub is_tls: bool,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Connection {
    /// One round trip, with a reply for each command. The server's errors are among the replies.
    pub fn exchange(&mut self, commands: &[&Cmd]) -> Result<Vec<Value>, RedisError> {
        let mut packed = Vec::new();
        commands.iter().for_each(|command| command.write_packed_command(&mut packed));
        self.stream.write_all(&packed)?;
        self.stream.flush()?;
        commands.iter().map(|_| self.parser.parse_value(&mut self.stream)).collect()
    }
}

impl Access {
    /// The server's certificate must be for its host, or for one of `aliases`.
    pub fn open(&self, address: &Address, aliases: &[&str]) -> Result<Connection, String> {
        let stream = match self.is_tls {
            true => self.dial_with_tls(address, aliases, &self.tls_config()?),
            false => self.dial(address).map(|socket| Box::new(socket) as _),
        };
        let stream = stream.map_err(|error| self.explain(address, &error.into()))?;
        let mut connection = Connection { stream, parser: Parser::new() };
        self.log_in(address, &mut connection)?;
        Ok(connection)
    }

    fn dial(&self, address: &Address) -> io::Result<TcpStream> {
        let mut dialled = Err(io::Error::other("its name has no address"));
        for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
            dialled = dialled.or_else(|_| TcpStream::connect_timeout(&candidate, self.timeout));
        }
        let socket = dialled?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(socket)
    }

    /// Shakes hands under one name after another, until the certificate is for that name.
    fn dial_with_tls(
        &self,
        address: &Address,
        aliases: &[&str],
        config: &Arc<ClientConfig>,
    ) -> io::Result<Box<dyn Stream>> {
        let mut names = [&[address.host.as_str()], aliases].concat();
        // Few certificates hold addresses, and a server logs each handshake that fails.
        names.sort_by_key(|name| name.parse::<IpAddr>().is_ok());
        names.dedup();
        let mut failure = io::Error::other("its name cannot be that of a certificate");
        for name in names.into_iter().filter_map(|name| ServerName::try_from(name).ok()) {
            let session = ClientConnection::new(config.clone(), name.to_owned());
            let (mut session, mut socket) =
                (session.map_err(io::Error::other)?, self.dial(address)?);
            match session.complete_io(&mut socket) {
                Ok(_) => return Ok(Box::new(StreamOwned::new(session, socket))),
                Err(error) if is_for_another_name(&error) => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    fn tls_config(&self) -> Result<Arc<ClientConfig>, String> {
        let certificates = match &self.ca_file {
            None => rustls_native_certs::load_native_certs().certs,
            Some(path) => CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        #[allow(deprecated, reason = "the provider that the rest of the binary uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("cannot set up TLS: {error}"))?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))
    }

    fn log_in(&self, address: &Address, connection: &mut Connection) -> Result<(), String> {
        let mut refusal_of = |command: &Cmd| match connection.exchange(&[command]) {
            Ok(mut replies) => Ok(replies.swap_remove(0).extract_error().err()),
            Err(error) => Err(self.explain(address, &error)),
        };
        if self.user.is_some() || self.password.is_some() {
            // A user who has `nopass` may give any password.
            let password = self.password.as_deref().unwrap_or_default();
            let mut refusal = refusal_of(cmd("AUTH").arg(&self.user).arg(password))?;
            // Redis 5 has no users, and takes only a password.
            if refusal.as_ref().is_some_and(|it| it.to_string().contains("number of arguments")) {
                refusal = refusal_of(cmd("AUTH").arg(password))?;
            }
            if refusal.is_some() {
                return Err(format!("{address} refused the user or password"));
            }
        }
        let database = self.database;
        if database == 0 {
            return Ok(());
        }
        match refusal_of(cmd("SELECT").arg(database))? {
            None => Ok(()),
            Some(error) if error.code() == Some("NOAUTH") => Err(self.explain(address, &error)),
            Some(error) => Err(format!("{address} refused the database {database}: {error}")),
        }
    }

    pub fn explain(&self, address: &Address, error: &RedisError) -> String {
        if error.code() == Some("NOAUTH") {
            format!("{address} needs a password")
        } else if error.is_timeout() {
            format!("{address} did not answer within {:?}", self.timeout)
        } else {
            format!("{address}: {error}")
        }
    }
}

fn is_for_another_name(error: &io::Error) -> bool {
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        ))
    )
}
