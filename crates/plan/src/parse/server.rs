//! `[server]` and `[[tokens]]`, and the rule that ties them together.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{
    ConfigError, Limits, Scope, Section, Server, Stream, Timeouts, TlsFiles, Token, format_size,
};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

const SCOPES: [(&str, Scope); 4] = [
    ("ingest", Scope::Ingest),
    ("decide", Scope::Decide),
    ("read", Scope::Read),
    ("admin", Scope::Admin),
];

pub(super) fn server(section: &mut Section) -> Result<(Server, Limits), ConfigError> {
    // Every range here but the memory limit's fits in 32 bits.
    let narrow = |number: Option<u64>| number.map(|number| number as usize);
    let server = Server {
        ingest_listen: address(section, "ingest_listen", 8080)?,
        api_listen: address(section, "api_listen", 8081)?,
        data_dir: section.path("data_dir")?.unwrap_or_else(|| section.resolve("data")),
        threads: narrow(section.integer("threads", 1..=1024)?),
        memory_limit: size(section, "memory_limit", 16 * MIB..=1 << 50)?,
        max_body: narrow(size(section, "max_body", 1..=GIB)?).unwrap_or(16 << 20),
        max_connections: narrow(section.integer("max_connections", 1..=1_000_000)?)
            .unwrap_or(10_000),
        timeouts: Timeouts {
            header: timeout(section, "header_timeout", 10)?,
            body: timeout(section, "body_timeout", 30)?,
            // Load balancers commonly reuse a connection for 60 seconds, and must close it first.
            idle: timeout(section, "idle_timeout", 75)?,
            drain: timeout(section, "drain_timeout", 10)?,
        },
        ingest_tls: tls(section, "ingest_tls")?,
        api_tls: tls(section, "api_tls")?,
    };
    let usual = Limits::default();
    let limits = Limits {
        max_inflated: narrow(size(section, "max_inflated", 1..=GIB)?).unwrap_or(usual.max_inflated),
        max_depth: narrow(section.integer("max_depth", 1..=1024)?).unwrap_or(usual.max_depth),
        max_string: narrow(size(section, "max_string", 1..=MIB)?).unwrap_or(usual.max_string),
    };
    section.finish()?;
    if server.ingest_listen == server.api_listen && server.api_listen.port() != 0 {
        let key = if section.contains("api_listen") { "api_listen" } else { "ingest_listen" };
        return Err(section
            .error(key, format!("both listeners would use {}", server.api_listen))
            .with_help("give `ingest_listen` and `api_listen` different ports"));
    }
    Ok((server, limits))
}

fn size(
    section: &mut Section,
    key: &str,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, ConfigError> {
    match section.size(key)? {
        Some(bytes) if !range.contains(&bytes) => {
            let (least, most) = (format_size(*range.start()), format_size(*range.end()));
            Err(section.error(key, format!("`{key}` must be from {least} to {most}")))
        }
        bytes => Ok(bytes),
    }
}

fn timeout(section: &mut Section, key: &str, default_secs: u64) -> Result<Duration, ConfigError> {
    match section.duration(key)? {
        Some(Duration::ZERO) => Err(section.error(key, format!("`{key}` must be above zero"))),
        given => Ok(given.unwrap_or(Duration::from_secs(default_secs))),
    }
}

fn tls(server: &mut Section, key: &str) -> Result<Option<TlsFiles>, ConfigError> {
    let mut section = server.table(key)?;
    if !server.contains(key) {
        return Ok(None);
    }
    section.allow_only(&["cert", "key"])?;
    let mut path = |key| section.path(key)?.ok_or_else(|| section.missing(key));
    Ok(Some(TlsFiles { cert: path("cert")?, key: path("key")? }))
}

fn address(section: &mut Section, key: &str, default_port: u16) -> Result<SocketAddr, ConfigError> {
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let Some(text) = section.string(key)? else { return Ok(loopback(default_port)) };
    let parsed = match text.split_once(':') {
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
            port.parse().ok().map(loopback)
        }
        _ => text.parse().ok(),
    };
    parsed.ok_or_else(|| {
        section.error(key, format!("`{text}` is not an IP address and port")).with_help(format!(
            "write \"127.0.0.1:{default_port}\", or \"0.0.0.0:{default_port}\" for every \
             interface; the only host name allowed is `localhost`"
        ))
    })
}

pub(super) fn tokens(root: &mut Section) -> Result<Vec<Token>, ConfigError> {
    let mut tokens: Vec<Token> = Vec::new();
    for mut section in root.tables("tokens")? {
        section.allow_only(&["token", "scopes"])?;
        let token = section.secret("token")?.ok_or_else(|| section.missing("token"))?;
        if token.expose().is_empty() {
            return Err(section.error("token", "the token is empty"));
        }
        if !token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(section
                .error("token", "a token must be printable ASCII with no spaces")
                .with_help("look for a stray space or line end"));
        }
        if tokens.iter().any(|other| other.token.expose() == token.expose()) {
            return Err(section
                .error("token", "this token is listed twice")
                .with_help("list it once, with all its scopes"));
        }
        let listed = section.texts("scopes")?.ok_or_else(|| section.missing("scopes"))?;
        if listed.is_empty() {
            return Err(section
                .error("scopes", "a token needs a scope")
                .with_help("choose from `ingest`, `decide`, `read` and `admin`"));
        }
        let scopes = listed.iter().map(|text| section.choose(text, "scope", &SCOPES));
        tokens.push(Token { token, scopes: scopes.collect::<Result<_, _>>()? });
    }
    Ok(tokens)
}

/// With no token, only public streams may be reached from another machine.
pub(super) fn refuse_exposure(
    section: &Section,
    server: &Server,
    streams: &[Stream],
) -> Result<(), ConfigError> {
    const ADD_TOKEN: &str = "add `[[tokens]]` with `token` and `scopes`";
    let is_exposed = |address: SocketAddr| !address.ip().to_canonical().is_loopback();
    let error = |key| section.error(key, format!("`{key}` is off loopback, and there is no token"));
    if is_exposed(server.api_listen) {
        return Err(error("api_listen").with_help(format!("{ADD_TOKEN}, or listen on 127.0.0.1")));
    }
    match streams.iter().find(|stream| !stream.public) {
        Some(Stream { name, .. }) if is_exposed(server.ingest_listen) => {
            Err(error("ingest_listen")
                .with_help(format!("{ADD_TOKEN}, or set `public = true` in `[streams.{name}]`")))
        }
        _ => Ok(()),
    }
}
