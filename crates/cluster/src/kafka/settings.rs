//! The keys of `[cluster]` that say where Kafka, the saved state and this node are.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bidtally_connect::kafka;
use bidtally_plan::{ClusterConfig, Config, ConfigError, Secret, Section};

use super::identity::host_name;
use crate::protocol::{Partition, Topic};
use crate::state_url::State;

const TOKEN_BYTES_MIN: usize = 16;

/// Properties that handovers and the size of messages rest on.
const FIXED: [&str; 9] = [
    "allow.auto.create.topics",
    "group.instance.id",
    "group.protocol",
    "heartbeat.interval.ms",
    "max.poll.interval.ms",
    "message.max.bytes",
    "partition.assignment.strategy",
    "session.timeout.ms",
    "statistics.interval.ms",
];

/// A checked `[cluster]`. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Settings {
    pub(super) config: Arc<Config>,
    pub(super) cluster: ClusterConfig,
    pub(super) client: kafka::Settings,
    pub(super) state: State,
    pub(super) advertise: Advertise,
    /// `None` means as many as there are brokers, up to three.
    pub(super) replication: Option<u64>,
    pub(super) retention: Duration,
    pub(super) session_timeout: Duration,
    pub(super) lookup_rollout: Duration,
    pub(super) token: Option<Secret>,
}

/// Where peers find this node's API.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Advertise {
    Url(String),
    /// At the listener's own address.
    Listener,
    /// At this name, since the listener takes every address.
    Host(String),
}

impl Settings {
    /// Gives `None` for a lone node. It touches no server.
    pub fn read(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some(cluster) = &config.cluster else { return Ok(None) };
        let section = &mut cluster.settings.clone();
        section.declare(crate::KEYS);
        let client = read_client(section)?;
        let state = State::read(section, &cluster.name)?;
        let data_dir = std::path::absolute(&config.server.data_dir);
        if data_dir.is_ok_and(|folder| std::path::Path::new(state.place()).starts_with(folder)) {
            let message = "`state_url` is inside `data_dir`, which belongs to this node alone";
            return Err(section.error("state_url", message));
        }
        let retention = section.duration_or_default("retention")?;
        if retention < cluster.save_every * 2 {
            let message = "`retention` must be at least twice `save_every`";
            return Err(section.error("retention", message));
        }
        let session_timeout = section.duration_or_default("session_timeout")?;
        if !(Duration::from_secs(1)..=Duration::from_secs(300)).contains(&session_timeout) {
            return Err(section.error("session_timeout", "`session_timeout` must be from 1s to 5m"));
        }
        let settings = Self {
            config: Arc::new(config.clone()),
            cluster: cluster.clone(),
            client,
            state,
            advertise: read_advertise(section, config.server.api_listen)?,
            replication: section.integer("replication")?,
            retention,
            session_timeout,
            lookup_rollout: section.duration_or_default("lookup_rollout")?,
            token: read_token(section)?,
        };
        section.finish()?;
        Ok(Some(settings))
    }

    /// A few lines for a person to check.
    pub fn describe(&self) -> String {
        let ClusterConfig { name, node, partitions, .. } = &self.cluster;
        let (brokers, state) = (self.client.brokers(), self.state.place());
        let node = node.as_deref().unwrap_or("(named in the data folder)");
        format!(
            "cluster {name}: {partitions} partitions on {brokers}, with its state in {state}\n\
             node {node}: {}",
            self.roles().join(" and ")
        )
    }

    pub(super) fn roles(&self) -> Vec<String> {
        let roles = [(self.cluster.is_edge, "edge"), (self.cluster.is_merger, "merger")];
        roles.iter().filter(|(has, _)| *has).map(|(_, role)| (*role).into()).collect()
    }

    /// The topics that have partitions to own.
    pub(super) fn topics(&self) -> impl Iterator<Item = Topic> {
        Topic::ALL.into_iter().filter(|topic| topic.is_in(&self.config.plan))
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.topics().flat_map(|topic| topic.partitions(self.cluster.partitions))
    }

    pub(super) fn topic_name(&self, topic: Topic) -> String {
        format!("{}.{}", self.cluster.name, topic.name())
    }

    pub(super) fn control_topic(&self) -> String {
        format!("{}.control", self.cluster.name)
    }

    pub(super) fn group(&self) -> String {
        format!("{}.mergers", self.cluster.name)
    }
}

impl Advertise {
    /// `listener` is the bound API listener's URL.
    pub fn url(&self, listener: &str) -> String {
        match (self, listener.split_once("://"), listener.rsplit_once(':')) {
            (Self::Url(url), ..) => url.clone(),
            (Self::Host(host), Some((scheme, _)), Some((_, port))) => {
                format!("{scheme}://{host}:{port}")
            }
            _ => listener.into(),
        }
    }
}

fn read_client(section: &mut Section) -> Result<kafka::Settings, ConfigError> {
    let brokers = match section.string("brokers") {
        Ok(Some(text)) => text.split(',').map(|broker| broker.trim().to_owned()).collect(),
        _ => section.strings("brokers")?.ok_or_else(|| section.missing("brokers"))?,
    };
    if brokers.is_empty() || !brokers.iter().all(|broker| kafka::is_broker(broker)) {
        let error = section.error("brokers", "each broker needs a host and a port");
        return Err(error.with_help("write it as \"HOST:PORT\", with commas between more brokers"));
    }
    let client = kafka::Settings::read(section, &brokers.join(","))?;
    match FIXED.iter().find(|name| client.has_property(name)) {
        Some(name @ &"session.timeout.ms") => Err(section
            .error("properties", format!("`{name}` cannot be set as a property"))
            .with_help("use `session_timeout`")),
        Some(name) => Err(section.error("properties", format!("`{name}` is fixed in a cluster"))),
        None => Ok(client),
    }
}

fn read_advertise(section: &mut Section, listen: SocketAddr) -> Result<Advertise, ConfigError> {
    const HELP: &str = "set `advertise` to this node's API, such as \"http://10.0.0.7:8081\"";
    let Some(url) = section.string("advertise")? else {
        if !listen.ip().is_unspecified() {
            return Ok(Advertise::Listener);
        }
        return host_name().map(Advertise::Host).ok_or_else(|| {
            let message = format!("peers cannot call {listen}, and this host has no name");
            section.error("advertise", message).with_help(HELP)
        });
    };
    let url = url.trim_end_matches('/');
    let address = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"));
    let is_callable = |address: &str| {
        (kafka::is_broker(address) || kafka::is_broker(&format!("{address}:80")))
            && !address.starts_with("0.0.0.0")
            && !address.starts_with("[::]")
    };
    if !address.is_some_and(is_callable) {
        let message =
            "`advertise` is `http://` or `https://`, a host that peers can call, and a port";
        return Err(section.error("advertise", message).with_help(HELP));
    }
    Ok(Advertise::Url(url.into()))
}

fn read_token(section: &mut Section) -> Result<Option<Secret>, ConfigError> {
    let Some(token) = section.secret("token")? else { return Ok(None) };
    let text = token.expose();
    if text.len() < TOKEN_BYTES_MIN || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!("`token` is {TOKEN_BYTES_MIN} or more printable ASCII characters");
        return Err(section.error("token", message));
    }
    Ok(Some(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(keys: &str) -> Result<Settings, ConfigError> {
        let text =
            format!("[streams.a.fields]\nb = 'uint'\n[cluster]\nstate_url = 'state'\n{keys}");
        Ok(Settings::read(&Config::parse(&text, "a.toml".as_ref(), &|_| None)?)?.unwrap())
    }

    #[test]
    fn brokers_are_a_string_or_a_list() {
        for keys in ["brokers = 'a:1, b:2'", "brokers = ['a:1', 'b:2']"] {
            assert_eq!(read(keys).unwrap().client.brokers(), "a:1,b:2");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        let cases = [
            ("advertise = 'a:8081'", "`http://` or `https://`"),
            ("advertise = 'http://0.0.0.0:8081'", "a host that peers can call"),
            ("advertise = 'http://a:8081/v1'", "a host that peers can call"),
            ("session_timeout = '10ms'", "from 1s to 5m"),
            ("retention = '10s'", "twice `save_every`"),
            ("replication = 0", "replication"),
            ("token = 'hunter2'", "16 or more"),
            ("properties = { 'group.protocol' = 'consumer' }", "fixed in a cluster"),
            ("properties = { 'session.timeout.ms' = 9000 }", "use `session_timeout`"),
            ("retension = '1d'", "did you mean `retention`"),
        ];
        let cases = cases.map(|(keys, said)| (format!("brokers = 'a:1'\n{keys}"), said));
        let others = [("", "needs the key `brokers`"), ("brokers = 'a'", "a host and a port")];
        for (keys, said) in cases.into_iter().chain(others.map(|(keys, said)| (keys.into(), said)))
        {
            let error = read(&keys).err().unwrap().to_string();
            assert!(error.contains(said) && !error.contains("hunter2"), "{keys}: {error}");
        }
    }

    #[test]
    fn a_listener_on_every_address_is_advertised_by_the_hosts_name() {
        assert_eq!(Advertise::Host("a".into()).url("https://[::]:81"), "https://a:81");
        assert_eq!(Advertise::Listener.url("http://10.0.0.7:81"), "http://10.0.0.7:81");
    }
}
