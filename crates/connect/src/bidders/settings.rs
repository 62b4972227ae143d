//! The keys that every sink for bidders has.

use std::time::Duration;

use bidtally_connector::Wants;
use bidtally_plan::{Batching, ConfigError, Section};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::record::Kind;
use crate::SinkOpening;

/// Leaves room for `_campaign` in an Aerospike set's name, which has up to 63.
const PREFIX_BYTES_MAX: usize = 48;
const TIMEOUT_MAX: Duration = Duration::from_secs(600);

/// It has no `Debug`, since it holds the password.
pub struct Settings {
    pub scheme: String,
    pub address: Address,
    /// The URL's path, with no slash at either end.
    pub path: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub prefix: String,
    pub timeout: Duration,
    pub wants: Wants,
}

/// What differs between types of sink.
pub struct Dialect {
    pub schemes: &'static [&'static str],
    pub port: u16,
    pub example: &'static str,
    /// The characters that a `prefix` may have beside letters and digits.
    pub prefix_marks: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn of(url: &Url, usual_port: u16) -> Option<Self> {
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string().to_ascii_lowercase(),
        };
        Some(Self { host, port: url.port().unwrap_or(usual_port) })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

impl Settings {
    pub fn read(opening: &mut SinkOpening, dialect: &Dialect) -> Result<Self, ConfigError> {
        let section = &mut opening.section;
        section.allow_only_declared()?;
        if opening.config.plan.ledger.is_none() {
            let message = "this type of sink needs a `[ledger]`, whose books it stores";
            return Err(section.error("type", message));
        }
        if section.contains("rollups") {
            let error = section.error("rollups", "this type of sink takes no rollups");
            return Err(error.with_help("it stores accounts, campaigns and device counts"));
        }

        let url = Url::parse(&section.required_string("url")?).ok().filter(|url| {
            dialect.schemes.contains(&url.scheme()) && url.query().or(url.fragment()).is_none()
        });
        let Some((address, url)) =
            url.and_then(|url| Some((Address::of(&url, dialect.port)?, url)))
        else {
            let error = section.error("url", format!("expected a URL like {}", dialect.example));
            return Err(error.with_help("a password with `/`, `?` or `#` goes in `password`"));
        };
        Ok(Self {
            scheme: url.scheme().to_owned(),
            address,
            path: url.path().trim_matches('/').to_owned(),
            user: credential(section, "user", url.username())?,
            password: credential(section, "password", url.password().unwrap_or_default())?,
            prefix: prefix(section, dialect.prefix_marks)?,
            timeout: timeout(section)?,
            wants: Wants {
                totals: false,
                books: true,
                devices: true,
                batching: Batching::read(section)?,
                ..Wants::default()
            },
        })
    }
}

fn credential(
    section: &mut Section,
    key: &str,
    in_url: &str,
) -> Result<Option<String>, ConfigError> {
    let own = section.string(key)?;
    if in_url.is_empty() {
        return Ok(own.filter(|own| !own.is_empty()));
    }
    if own.is_some() {
        return Err(section.error(key, format!("`url` has a {key} too; give only one")));
    }
    match percent_decode_str(in_url).decode_utf8() {
        Ok(text) => Ok(Some(text.into_owned())),
        Err(_) => Err(section.error("url", format!("its {key} is not UTF-8"))),
    }
}

fn prefix(section: &mut Section, marks: &str) -> Result<String, ConfigError> {
    let prefix = section.string_or_default("prefix")?;
    let is_plain = prefix.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if !is_plain || !(1..=PREFIX_BYTES_MAX).contains(&prefix.len()) {
        let message = format!("a prefix has 1 to {PREFIX_BYTES_MAX} letters, digits or `{marks}`");
        return Err(section.error("prefix", message));
    }
    let is_kind = |part: &&str| Kind::ALL.iter().any(|kind| kind.name() == *part);
    if let Some(part) = prefix.split(':').skip(1).find(is_kind) {
        let message = format!("with `:{part}`, its keys could be those of a shorter prefix");
        return Err(section.error("prefix", message));
    }
    Ok(prefix)
}

fn timeout(section: &mut Section) -> Result<Duration, ConfigError> {
    let timeout = section.duration_or_default("timeout")?;
    if !(Duration::from_millis(1)..=TIMEOUT_MAX).contains(&timeout) {
        return Err(section.error("timeout", "it must be from 1ms to 10m"));
    }
    Ok(timeout)
}
