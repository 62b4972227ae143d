//! The `zmq` source: log shippers, counted once, or plain messages, counted at most once.

mod access;
mod plain;
mod sessions;
mod shippers;
mod sockets;
mod wire;

use bidtally_plan::{ConfigError, Format};

use crate::{OpenSource, SourceOpening};
use access::Access;
use plain::Plain;
use sessions::Sessions;
use shippers::Shippers;
use sockets::Endpoint;

const SOCKETS: [(&str, zmq::SocketType); 3] =
    [("ship", zmq::ROUTER), ("pull", zmq::PULL), ("sub", zmq::SUB)];

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    let SourceOpening { config, source, section, placement } = opening;
    let stream = &config.plan.streams[source.stream];
    let url = section.required_string("url")?;
    let kind = section.choice_or_default("socket", &SOCKETS)?;
    let connects = section.bool_or_default("connect")?;
    (placement.listens, placement.is_fleeting) = (!connects, true);
    let topics = section.strings("topics")?;
    if connects && kind == zmq::ROUTER {
        return Err(section.error("connect", "only a `pull` or `sub` socket can connect"));
    }
    match &topics {
        Some(_) if kind != zmq::SUB => {
            return Err(section.error("topics", "only a `sub` socket has topics"));
        }
        Some(topics) if topics.is_empty() => {
            let error = section.error("topics", "with no topic, nothing would arrive");
            return Err(error.with_help("leave `topics` out to take every message"));
        }
        _ => {}
    }
    let endpoint = Endpoint::parse(&url, connects).map_err(|help| {
        section.error("url", "this is not an address that the source can use").with_help(help)
    })?;
    if endpoint.is_exposed() && config.tokens.is_empty() && !stream.public {
        let help = format!(
            "add `[[tokens]]` with `token` and `scopes`, or set `public = true` in `[streams.{}]`",
            stream.name
        );
        let error = section.error("url", "`url` is off loopback, and there is no token");
        return Err(error.with_help(help));
    }

    let access = Access::new(if stream.public || connects { &[] } else { &config.tokens });
    let (name, place) = (source.name.clone(), endpoint.url());
    if kind != zmq::ROUTER {
        let (topics, message_bytes_max) = (topics.unwrap_or_default(), config.server.max_body);
        let identity = format!("{kind:?} {place} {topics:?}");
        let stream = source.stream;
        let plain = Plain { name, endpoint, kind, topics, access, stream, message_bytes_max };
        return Ok(OpenSource { source: Box::new(plain), place, identity });
    }
    let is_csv = matches!(stream.format, Format::Csv);
    let rules = wire::Rules {
        needs_header: is_csv && stream.columns.is_none(),
        has_quotes: is_csv && stream.quotes,
        text_bytes_max: config.plan.limits.max_inflated.min(wire::TEXT_BYTES_MAX) as u32,
    };
    let sessions = Sessions::new(source.stream, stream.name.clone(), access, rules);
    // Shippers' positions outlive a change of address.
    let identity = "shippers".into();
    Ok(OpenSource { source: Box::new(Shippers { name, endpoint, sessions }), place, identity })
}
