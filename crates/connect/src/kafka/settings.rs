//! How to reach a Kafka cluster, and clients that are set up to lose and repeat nothing.

use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;
use rdkafka::{ClientConfig, ClientContext};

use super::{Listener, properties};
use crate::streaming;

const MECHANISMS: [(&str, &str); 3] =
    [("plain", "PLAIN"), ("scram-sha-256", "SCRAM-SHA-256"), ("scram-sha-512", "SCRAM-SHA-512")];
const TLS_FILES: [(&str, &str); 3] = [
    ("tls_ca", "ssl.ca.location"),
    ("tls_cert", "ssl.certificate.location"),
    ("tls_key", "ssl.key.location"),
];
const TRANSACTION_TIMEOUT_MIN: Duration = Duration::from_secs(60);

/// Brokers, credentials and tuning. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Settings {
    brokers: String,
    timeout: Duration,
    /// What the keys for TLS and SASL stand for, and the user's own properties.
    properties: Vec<(String, String)>,
}

impl Settings {
    /// Reads `timeout`, `properties`, and the keys for TLS and SASL. `brokers` is `HOST:PORT`,
    /// with commas between several.
    pub fn read(section: &mut Section, brokers: &str) -> Result<Self, ConfigError> {
        let mut properties = Vec::new();
        let has_tls = read_tls(section, &mut properties)?;
        let protocol = match (read_sasl(section, &mut properties)?, has_tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        properties.push(("security.protocol".into(), protocol.into()));
        properties::read(&mut section.table("properties")?, "", &mut properties)?;
        Ok(Self { brokers: brokers.into(), timeout: streaming::timeout(section)?, properties })
    }

    /// As they were given.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// How long one call, or the delivery of one message, may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether the user has set this property.
    pub fn has_property(&self, name: &str) -> bool {
        self.properties.iter().any(|(set, _)| set == name)
    }

    /// The same, with other defaults for the properties that the user has not set.
    pub fn with_defaults(&self, defaults: &[(&str, &str)]) -> Self {
        let defaults = defaults.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { properties: defaults.chain(self.properties.clone()).collect(), ..self.clone() }
    }

    /// A consumer of committed messages, which never moves or commits an offset by itself.
    pub fn consumer(&self, group: &str) -> Result<BaseConsumer<Listener>, String> {
        create(&self.consumer_config(group), Listener::default())
    }

    /// What [`consumer`](Self::consumer) is made from.
    pub fn consumer_config(&self, group: &str) -> ClientConfig {
        let mut config = self.config(&properties::CONSUMER_DEFAULTS);
        // The listener learns a topic's id from these lines.
        let debug = config.get("debug").map_or("topic".into(), |more| format!("topic,{more}"));
        config
            .set("debug", debug)
            .set("group.id", group)
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "error")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("check.crcs", "true")
            .set("allow.auto.create.topics", "false");
        config
    }

    /// An idempotent producer that waits for all in-sync replicas. With an id, it is transactional.
    pub fn producer(
        &self,
        transactional_id: Option<&str>,
    ) -> Result<BaseProducer<Listener>, String> {
        let mut config = self.producer_config();
        if let Some(id) = transactional_id {
            let limit = TRANSACTION_TIMEOUT_MIN.max(self.timeout * 2).as_millis();
            config.set("transactional.id", id).set("transaction.timeout.ms", limit.to_string());
        }
        create(&config, Listener::default())
    }

    /// What [`producer`](Self::producer) is made from.
    pub fn producer_config(&self) -> ClientConfig {
        let mut config = self.config(&properties::PRODUCER_DEFAULTS);
        config
            .set("enable.idempotence", "true")
            .set("request.required.acks", "all")
            .set("message.timeout.ms", self.timeout.as_millis().to_string());
        config
    }

    /// A client that only asks about topics, and so never makes one.
    pub fn inspector(&self) -> Result<BaseProducer<Listener>, String> {
        create(&self.inspector_config(), Listener::default())
    }

    /// What [`inspector`](Self::inspector) is made from.
    pub fn inspector_config(&self) -> ClientConfig {
        let mut config = self.config(&[]);
        config.set("allow.auto.create.topics", "false");
        config
    }

    fn config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug);
        for &(name, value) in properties::DEFAULTS.iter().chain(defaults) {
            config.set(name, value);
        }
        config.extend(self.properties.iter().cloned());
        config
            .set("metadata.broker.list", &self.brokers)
            .set("socket.timeout.ms", self.timeout.as_millis().to_string())
            .set("log.thread.name", "false");
        config
    }
}

/// Makes a client. An error holds no secret.
pub fn create<C, T>(config: &ClientConfig, context: C) -> Result<T, String>
where
    C: ClientContext,
    T: FromClientConfigAndContext<C>,
{
    // OpenSSL's word for a missing file is "system lib".
    for (key, property) in TLS_FILES {
        if let Some(Err(error)) = config.get(property).map(std::fs::File::open) {
            return Err(format!("cannot read the file that `{key}` names: {error}"));
        }
    }
    config.create_with_context(context).map_err(|error| match error {
        // Its own text has the value, which may be a secret.
        rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => {
            format!("the Kafka client refuses the value of `{name}`")
        }
        error => format!("cannot set up the Kafka client: {error}"),
    })
}

/// Says whether TLS is on.
fn read_tls(section: &mut Section, out: &mut Vec<(String, String)>) -> Result<bool, ConfigError> {
    let count_before = out.len();
    for (key, property) in TLS_FILES {
        let Some(path) = section.path(key)? else { continue };
        let path = path.to_string_lossy().into_owned();
        if path.contains("-----BEGIN") {
            return Err(section.error(key, format!("`{key}` takes a file's path, not its text")));
        }
        out.push((property.into(), path));
    }
    if let Some(password) = section.secret("tls_key_password")? {
        out.push(("ssl.key.password".into(), password.expose().into()));
    }
    match (section.contains("tls_cert"), section.contains("tls_key")) {
        (true, false) => return Err(section.missing("tls_key")),
        (false, true) => return Err(section.missing("tls_cert")),
        _ => {}
    }
    let has_keys = out.len() > count_before;
    match section.bool("tls")? {
        Some(false) if has_keys => Err(section.error("tls", "the other `tls_` keys need TLS on")),
        tls => Ok(tls.unwrap_or(has_keys)),
    }
}

/// Says whether SASL is on.
fn read_sasl(section: &mut Section, out: &mut Vec<(String, String)>) -> Result<bool, ConfigError> {
    let mechanism = section.choice("sasl", &MECHANISMS)?;
    let (username, password) = (section.string("username")?, section.secret("password")?);
    if mechanism.is_none() && username.is_none() && password.is_none() {
        return Ok(false);
    }
    let help = "set it to \"plain\", \"scram-sha-256\" or \"scram-sha-512\"";
    let mechanism = mechanism.ok_or_else(|| section.missing("sasl").with_help(help))?;
    let username = username.ok_or_else(|| section.missing("username"))?;
    let password = password.ok_or_else(|| section.missing("password"))?;
    out.push(("sasl.mechanisms".into(), mechanism.into()));
    out.push(("sasl.username".into(), username));
    out.push(("sasl.password".into(), password.expose().into()));
    Ok(true)
}
