//! Reads a PostgreSQL URL, and connects to it.

use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::connection::{Connection, explain};
use super::database::Schema;
use super::hosts::{Hosts, Role, Target};
use super::tls;
use crate::sql::login::{Login, Tls, TlsMode, decode};
use crate::sql::{Database, Outcome, Server};

const ROLE: &str = "target_session_attrs";

pub(super) struct Postgres {
    hosts: Hosts,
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
        let parse = |base: &str, left_out: &[&str]| {
            let pairs = login.parameters.iter().filter(|(name, _)| !left_out.contains(&&**name));
            let query: Vec<_> =
                pairs.map(|(name, text)| format!("{name}={}", text.expose())).collect();
            let url = format!("{base}?{}", query.join("&"));
            url.parse::<Config>().map_err(|error| invalid(explain(error)))
        };
        let targets = Target::list(&parse(login.base.expose(), &[ROLE])?).map_err(invalid)?;
        let base = without_hosts(login.base.expose());
        let mut config = parse(&base, &[ROLE, "host", "hostaddr", "port"])?;
        let role = login.parameters.iter().rfind(|(name, _)| name == ROLE);
        let role = role.map_or("any".into(), |(_, text)| decode(text.expose()));
        let roles = Role::parse(&role).ok_or_else(|| {
            let help =
                "use `any`, `read-write`, `read-only`, `primary`, `standby` or `prefer-standby`";
            section.error("url", format!("unknown `{ROLE}`")).with_help(help)
        })?;
        let database = config.get_dbname().or(config.get_user()).map(str::to_owned);
        let database = database.ok_or_else(|| invalid("the URL names no database".into()))?;

        if let Some(password) = &login.password {
            config.password(password.expose());
        }
        if config.get_application_name().is_none() {
            config.application_name("bidtally");
        }
        // A lone host gets all of `timeout` for the login, since it may have to wake up first.
        let usual = (targets.len() > 1).then(|| login.connect_timeout());
        let login_timeout = config.get_connect_timeout().copied().or(usual);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(login.connect_timeout());
        }
        config.ssl_mode(match login.tls.mode {
            TlsMode::Disable => SslMode::Disable,
            TlsMode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        let names: Vec<_> = targets.iter().map(Target::spell).collect();
        let mut place = format!("postgres://{}/{database}", names.join(","));
        if let Some(schema) = &schema {
            place += &format!(", schema {schema}");
        }
        let hosts = Hosts { common: config, targets, roles, login_timeout };
        Ok(Self { hosts, tls: login.tls, timeout: login.timeout, schema, database, place })
    }

    pub fn open(&self) -> Outcome<Connection> {
        Connection::open(&self.hosts, tls::client_config(&self.tls)?, self.timeout)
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

/// Takes a URL up to its parameters, and leaves its scheme, user, password and database.
fn without_hosts(base: &str) -> String {
    let (scheme, rest) = base.split_once("://").unwrap_or_default();
    let (user, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
    let database = rest.find('/').map_or("", |at| &rest[at..]);
    format!("{scheme}://{user}{database}")
}
