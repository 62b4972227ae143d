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
    let server = Server {
        ingest_listen: address(section, "ingest_listen", 8080)?,
        api_listen: address(section, "api_listen", 8081)?,
        data_dir: section.path("data_dir")?.ok_or_else(|| section.missing("data_dir"))?,
        threads: section.integer("threads")?.map(|threads| threads as usize),
        memory_limit: size(section, "memory_limit", 16 * MIB..=1 << 50)?,
        max_body: limit(section, "max_body", GIB)?,
        max_connections: section.integer_or_default("max_connections")? as usize,
        timeouts: Timeouts {
            header: timeout(section, "header_timeout")?,
            body: timeout(section, "body_timeout")?,
            idle: timeout(section, "idle_timeout")?,
            drain: timeout(section, "drain_timeout")?,
        },
        ingest_tls: tls(section, "ingest_tls")?,
        api_tls: tls(section, "api_tls")?,
    };
    let limits = Limits {
        max_inflated: limit(section, "max_inflated", GIB)?,
        max_depth: section.integer_or_default("max_depth")? as usize,
        max_string: limit(section, "max_string", MIB)?,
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

/// A size that has a default.
fn limit(section: &mut Section, key: &str, bytes_max: u64) -> Result<usize, ConfigError> {
    let bytes = size(section, key, 1..=bytes_max)?.ok_or_else(|| section.missing(key))?;
    Ok(bytes as usize)
}

fn timeout(section: &mut Section, key: &str) -> Result<Duration, ConfigError> {
    match section.duration_or_default(key)? {
        Duration::ZERO => Err(section.error(key, format!("`{key}` must be above zero"))),
        given => Ok(given),
    }
}

fn tls(server: &mut Section, key: &str) -> Result<Option<TlsFiles>, ConfigError> {
    let mut section = server.table(key)?;
    if !server.contains(key) {
        return Ok(None);
    }
    section.allow_only_declared()?;
    let mut path = |key| section.path(key)?.ok_or_else(|| section.missing(key));
    Ok(Some(TlsFiles { cert: path("cert")?, key: path("key")? }))
}

fn address(section: &mut Section, key: &str, example_port: u16) -> Result<SocketAddr, ConfigError> {
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let text = section.string_or_default(key)?;
    let parsed = match text.split_once(':') {
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
            port.parse().ok().map(loopback)
        }
        _ => text.parse().ok(),
    };
    parsed.ok_or_else(|| {
        section.error(key, format!("`{text}` is not an IP address and port")).with_help(format!(
            "write \"127.0.0.1:{example_port}\", or \"0.0.0.0:{example_port}\" for every \
             interface; the only host name allowed is `localhost`"
        ))
    })
}

pub(super) fn tokens(root: &mut Section) -> Result<Vec<Token>, ConfigError> {
    let mut tokens: Vec<Token> = Vec::new();
    for mut section in root.tables("tokens")? {
        section.allow_only_declared()?;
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
