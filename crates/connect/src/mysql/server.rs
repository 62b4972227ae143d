//! Reads a MySQL URL, and connects to it.

use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use mysql::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};

use super::connection::{Connection, explain};
use crate::sql::login::{Login, Tls, TlsMode, decode};
use crate::sql::{Database, Outcome, Server};

/// A prepared statement takes megabytes on the server, which also limits their total number.
const PREPARED_STATEMENTS_MAX: usize = 12;
const KEEPALIVE_MS: u32 = 60_000;

pub(super) struct Mysql {
    options: OptsBuilder,
    tls: Tls,
    timeout: Duration,
    place: String,
}

impl Mysql {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let login = Login::read(section, &["mysql", "mariadb"])?;
        let invalid = |message: String| {
            let help = "write it like \"mysql://USER:PASSWORD@HOST:3306/DATABASE\"";
            section.error("url", message).with_help(help)
        };
        let url = url::Url::parse(login.base.expose());
        let url = url.map_err(|error| invalid(format!("invalid URL: {error}")))?;
        let host = url.host_str().ok_or_else(|| invalid("the URL names no host".into()))?;
        let (port, database) = (url.port().unwrap_or(3306), url.path().trim_start_matches('/'));
        if database.is_empty() {
            return Err(invalid("the URL names no database".into()));
        }
        let mut socket = None;
        for (name, value) in &login.parameters {
            if name != "socket" {
                let help = "it takes `ssl-mode`, `ssl-ca`, `ssl-cert`, `ssl-key` and `socket`";
                let message = format!("the URL has the unknown parameter `{name}`");
                return Err(section.error("url", message).with_help(help));
            }
            socket = Some(section.resolve(decode(value.expose())).display().to_string());
        }

        let place = match &socket {
            Some(socket) => format!("mysql://[{socket}]/{database}"),
            None => format!("mysql://{}:{port}/{database}", host.to_lowercase()),
        };
        let password = login.password.as_ref().map(|password| password.expose().to_owned());
        let options = OptsBuilder::new()
            .ip_or_hostname(Some(host))
            .tcp_port(port)
            .socket(socket)
            .prefer_socket(false)
            .user(Some(decode(url.username())))
            .pass(password.or(url.password().map(decode)))
            .db_name(Some(decode(database)))
            .tcp_connect_timeout(Some(login.connect_timeout()))
            .tcp_keepalive_time_ms(Some(KEEPALIVE_MS))
            .read_timeout(Some(login.timeout))
            .write_timeout(Some(login.timeout))
            .stmt_cache_size(PREPARED_STATEMENTS_MAX);
        Ok(Self { options, tls: login.tls, timeout: login.timeout, place })
    }

    fn tls_options(&self) -> Option<SslOpts> {
        let Tls { mode, ca_file, identity } = self.tls.clone();
        (mode != TlsMode::Disable).then(|| {
            SslOpts::default()
                .with_root_cert_path(ca_file)
                .with_client_identity(identity.map(|(cert, key)| ClientIdentity::new(cert, key)))
                .with_danger_accept_invalid_certs(mode < TlsMode::VerifyCa)
                .with_danger_skip_domain_validation(mode < TlsMode::VerifyFull)
        })
    }
}

impl Server for Mysql {
    fn place(&self) -> &str {
        &self.place
    }

    fn connect(&self, is_joined: bool) -> Outcome<Box<dyn Database>> {
        self.tls.check_files()?;
        crate::install_tls_provider();
        let connected = match Conn::new(self.options.clone().ssl_opts(self.tls_options())) {
            Err(Error::DriverError(DriverError::TlsNotSupported))
                if self.tls.mode == TlsMode::Prefer =>
            {
                Conn::new(self.options.clone())
            }
            connected => connected,
        };
        Ok(Box::new(Connection::set_up(connected.map_err(explain)?, self.timeout, is_joined)?))
    }
}
