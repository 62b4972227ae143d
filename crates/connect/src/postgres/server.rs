//! Reads a PostgreSQL URL, and connects to it.

use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::connection::{Connection, explain};
use super::database::Schema;
use super::tls;
use crate::sql::login::{Login, Tls, TlsMode};
use crate::sql::{Database, Outcome, Server};

pub(super) struct Postgres {
    config: Config,
    tls: Tls,
    timeout: Duration,
    /// `None` leaves it to the search path.
    pub schema: Option<String>,
    pub database: String,
    place: String,
}

impl Postgres {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        let login = Login::read(section, &["postgres", "postgresql"])?;
        let schema = read_name(section, "schema")?;
        let invalid = |message: String| {
            let help = "write it like \"postgres://USER:PASSWORD@HOST:5432/DATABASE\"";
            section.error("url", message).with_help(help)
        };
        let pairs = login.parameters.iter();
        let query: Vec<_> = pairs.map(|(name, text)| format!("{name}={}", text.expose())).collect();
        let url = format!("{}?{}", login.base.expose(), query.join("&"));
        let mut config: Config = url.parse().map_err(|error| invalid(explain(error)))?;
        let hosts = spell_hosts(&config);
        if hosts.is_empty() {
            return Err(invalid("the URL names no host".into()));
        }
        let database = config.get_dbname().or(config.get_user()).map(str::to_owned);
        let database = database.ok_or_else(|| invalid("the URL names no database".into()))?;

        if let Some(password) = &login.password {
            config.password(password.expose());
        }
        if config.get_application_name().is_none() {
            config.application_name("bidtally");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(login.connect_timeout());
        }
        config.ssl_mode(match login.tls.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let mut place = format!("postgres://{hosts}/{database}");
        if let Some(schema) = &schema {
            place += &format!(", schema {schema}");
        }
        Ok(Self { config, tls: login.tls, timeout: login.timeout, schema, database, place })
    }

    pub fn open(&self) -> Outcome<Connection> {
        Connection::open(&self.config, tls::client_config(&self.tls)?, self.timeout)
    }
}

impl Server for Postgres {
    fn place(&self) -> &str {
        &self.place
    }

    fn connect(&self, is_joined: bool) -> Outcome<Box<dyn Database>> {
        let mut connection = self.open()?;
        connection.is_joined = is_joined;
        Ok(Box::new(Schema::find(connection, self.schema.as_deref())?))
    }
}

/// The name of a schema, a table or a column.
pub(super) fn read_name(section: &mut Section, key: &str) -> Result<Option<String>, ConfigError> {
    match section.string(key)? {
        Some(name) if !(1..=63).contains(&name.len()) || name.contains(char::is_control) => {
            Err(section.error(key, "a name has 1 to 63 bytes, and no control character"))
        }
        name => Ok(name),
    }
}

fn spell_hosts(config: &Config) -> String {
    let names = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.to_lowercase(),
        Host::Unix(folder) => format!("[{}]", folder.display()),
    });
    let ports = config.get_ports();
    let port = |index: usize| ports.get(index).or(ports.first()).copied().unwrap_or(5432);
    let hosts = names.enumerate().map(|(index, name)| format!("{name}:{}", port(index)));
    hosts.collect::<Vec<_>>().join(",")
}
