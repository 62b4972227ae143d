//! Opens a connection to one server, and words its failures.

use std::path::PathBuf;
use std::time::Duration;

use redis::{Client, Connection, ConnectionAddr, ErrorKind, IntoConnectionInfo};
use redis::{RedisConnectionInfo, RedisError, TlsCertificates};

use crate::bidders::settings::Address;

pub struct Access {
    pub login: RedisConnectionInfo,
    pub is_tls: bool,
    /// Trusted in place of the system's roots.
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
}

impl Access {
    pub fn open(&self, address: &Address) -> Result<Connection, String> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let roots = self.ca_file.as_ref().map(read).transpose()?;
        self.connect(address, roots).map_err(|error| self.explain(address, &error))
    }

    fn connect(&self, address: &Address, roots: Option<Vec<u8>>) -> Result<Connection, RedisError> {
        let Address { host, port } = address.clone();
        let address = if self.is_tls {
            // The client takes the process's provider. An error says that there is one already.
            #[allow(deprecated, reason = "the provider that the rest of the binary uses")]
            let _ = rustls::crypto::ring::default_provider().install_default();
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        } else {
            ConnectionAddr::Tcp(host, port)
        };
        let login = self.login.clone().set_skip_set_lib_name();
        let info = address.into_connection_info()?.set_redis_settings(login);
        let client = match roots {
            None => Client::open(info)?,
            root_cert => {
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert })?
            }
        };
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }

    pub fn explain(&self, address: &Address, error: &RedisError) -> String {
        if error.kind() == ErrorKind::AuthenticationFailed {
            format!("{address} refused the user or password")
        } else if error.code() == Some("NOAUTH") {
            format!("{address} needs a password")
        } else if error.is_timeout() {
            format!("{address} did not answer within {:?}", self.timeout)
        } else {
            format!("{address}: {error}")
        }
    }
}
