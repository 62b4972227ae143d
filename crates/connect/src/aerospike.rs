//! Aerospike, as a sink for bidders: a set each for accounts, campaigns, devices and events.

mod bins;
mod cluster;
mod store;

use std::time::Duration;

use aerospike::AuthMode;
use bidtally_connector::Wants;
use bidtally_plan::{ConfigError, Section};
use url::Url;

use self::cluster::Cluster;
use self::store::{AerospikeStore, TTL_MAX};
use crate::bidders::BidderSink;
use crate::bidders::settings::{Address, Dialect, Settings};
use crate::{OpenSink, SinkOpening};

const DIALECT: Dialect = Dialect {
    schemes: &["aerospike"],
    port: 3000,
    example: "aerospike://HOST:3000/NAMESPACE",
    prefix_marks: "_-",
};
const NAMESPACE_BYTES_MAX: usize = 31;

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    let Settings { scheme, address, path: namespace, user, password, prefix, timeout, wants } =
        Settings::read(opening, &DIALECT)?;
    let (section, events) = (&mut opening.section, opening.sink.events);
    let is_plain = namespace.chars().all(|c| c.is_ascii_alphanumeric() || "_-$".contains(c));
    if !is_plain || !(1..=NAMESPACE_BYTES_MAX).contains(&namespace.len()) {
        let message = "it must end in a namespace of 1 to 31 letters, digits or `_-$`";
        return Err(section.error("url", message).with_help(format!("as in {}", DIALECT.example)));
    }
    let login = match (user, password) {
        (None, None) => AuthMode::None,
        (Some(user), Some(password)) => AuthMode::Internal(user, password),
        _ => return Err(section.error("url", "give both a `user` and a `password`, or neither")),
    };

    let place = format!("{scheme}://{address}/{namespace} under {prefix}");
    let cluster = Cluster::new(seeds(section, address)?, login, timeout);
    let events_ttl = events_ttl(section, events)?;
    let store = AerospikeStore { cluster, namespace, prefix, events_ttl };
    Ok(OpenSink {
        sink: Box::new(BidderSink::new(&opening.sink.name, store)),
        destination: place.clone(),
        place,
        wants: Wants { events, ..wants },
    })
}

fn seeds(section: &mut Section, first: Address) -> Result<Vec<Address>, ConfigError> {
    let mut seeds = vec![first];
    for seed in section.strings("seeds")?.unwrap_or_default() {
        let url = Url::parse(&format!("aerospike://{seed}")).ok();
        let address = url.filter(|_| !seed.contains(['/', '@', '?', '#']));
        let address = address.and_then(|url| Address::of(&url, DIALECT.port));
        seeds.push(address.ok_or_else(|| section.error("seeds", "each must be HOST:PORT"))?);
    }
    Ok(seeds)
}

fn events_ttl(section: &mut Section, events: bool) -> Result<Option<Duration>, ConfigError> {
    let fault = match section.duration("events_ttl")? {
        Some(_) if !events => "`events_ttl` needs `events = true`",
        Some(ttl) if ttl.is_zero() || ttl > TTL_MAX => "it must be above zero, and at most 3650d",
        ttl => return Ok(ttl),
    };
    Err(section.error("events_ttl", fault))
}
