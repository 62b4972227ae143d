//! How to reach a Kafka cluster, and clients that are set up to lose and repeat nothing.

use std::sync::Arc;
use std::time::Duration;

use bidtally_plan::{ConfigError, Section};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::BaseConsumer;
use rdkafka::producer::BaseProducer;
use rdkafka::{ClientConfig, ClientContext};

use super::bearer::{Bearer, MSK_KEYS, OAUTH_KEYS};
use super::{KafkaClient, Listener, properties};
use crate::streaming;

const MECHANISMS: [(&str, Mechanism); 5] = [
    ("plain", Mechanism::Password("PLAIN")),
    ("scram-sha-256", Mechanism::Password("SCRAM-SHA-256")),
    ("scram-sha-512", Mechanism::Password("SCRAM-SHA-512")),
    ("oauthbearer", Mechanism::OAuth),
    ("aws-msk-iam", Mechanism::Msk),
];
const TLS_FILES: [(&str, &str); 3] = [
    ("tls_ca", "ssl.ca.location"),
    ("tls_cert", "ssl.certificate.location"),
    ("tls_key", "ssl.key.location"),
];
const TRANSACTION_TIMEOUT_MIN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mechanism {
    /// With librdkafka's name for it.
    Password(&'static str),
    OAuth,
    Msk,
}

/// Brokers, credentials and tuning. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct Settings {
    brokers: String,
    timeout: Duration,
    /// What the keys for TLS and SASL stand for, and the user's own properties.
    properties: Vec<(String, String)>,
    bearer: Option<Arc<Bearer>>,
}

impl Settings {
    /// Reads `timeout`, `properties`, and the keys for TLS and SASL. `brokers` is `HOST:PORT`,
    /// with commas between several.
    pub fn read(section: &mut Section, brokers: &str) -> Result<Self, ConfigError> {
        let mut properties = Vec::new();
        let mechanism = section.choice("sasl", &MECHANISMS)?;
        let has_tls = read_tls(section, mechanism == Some(Mechanism::Msk), &mut properties)?;
        let bearer = read_sasl(section, mechanism, brokers, &mut properties)?.map(Arc::new);
        let protocol = match (mechanism.is_some(), has_tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        properties.push(("security.protocol".into(), protocol.into()));
        properties::read(&mut section.table("properties")?, "", &mut properties)?;
        let timeout = streaming::timeout(section)?;
        Ok(Self { brokers: brokers.into(), timeout, properties, bearer })
    }

    /// The brokers, as the config gives them.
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
    pub fn consumer(&self, group: &str) -> Result<Arc<BaseConsumer<Listener>>, String> {
        self.create(&self.consumer_config(group), Listener::default())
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
    ) -> Result<Arc<BaseProducer<Listener>>, String> {
        let mut config = self.producer_config();
        if let Some(id) = transactional_id {
            let limit = TRANSACTION_TIMEOUT_MIN.max(self.timeout * 2).as_millis();
            config.set("transactional.id", id).set("transaction.timeout.ms", limit.to_string());
        }
        self.create(&config, Listener::default())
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
    pub fn inspector(&self) -> Result<Arc<BaseProducer<Listener>>, String> {
        self.create(&self.inspector_config(), Listener::default())
    }

    /// What [`inspector`](Self::inspector) is made from.
    pub fn inspector_config(&self) -> ClientConfig {
        let mut config = self.config(&[]);
        config.set("allow.auto.create.topics", "false");
        config
    }

    /// Makes a client that can log in. An error holds no secret.
    pub fn create<C, T>(&self, config: &ClientConfig, context: C) -> Result<Arc<T>, String>
    where
        C: ClientContext,
        T: FromClientConfigAndContext<C> + KafkaClient,
    {
        // OpenSSL's word for a missing file is "system lib".
        for (key, property) in TLS_FILES {
            if let Some(Err(error)) = config.get(property).map(std::fs::File::open) {
                return Err(format!("cannot read the file that `{key}` names: {error}"));
            }
        }
        let client = config.create_with_context(context).map_err(|error| match error {
            // Its own text has the value, which may be a secret.
            rdkafka::error::KafkaError::ClientConfig(_, _, name, _) => {
                format!("the Kafka client refuses the value of `{name}`")
            }
            error => format!("cannot set up the Kafka client: {error}"),
        })?;
        let client = Arc::<T>::new(client);
        if let Some(bearer) = &self.bearer {
            bearer.supply(Arc::downgrade(&client), self.timeout)?;
        }
        Ok(client)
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

/// Says whether TLS is on.
fn read_tls(
    section: &mut Section,
    is_msk: bool,
    out: &mut Vec<(String, String)>,
) -> Result<bool, ConfigError> {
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
        Some(false) if is_msk => Err(section.error("tls", "MSK takes IAM only over TLS")),
        tls => Ok(tls.unwrap_or(has_keys || is_msk)),
    }
}

/// Gives the source of tokens, for a mechanism that has them.
fn read_sasl(
    section: &mut Section,
    mechanism: Option<Mechanism>,
    brokers: &str,
    out: &mut Vec<(String, String)>,
) -> Result<Option<Bearer>, ConfigError> {
    let has_password = matches!(mechanism, Some(Mechanism::Password(_)));
    let password_names = "\"plain\", \"scram-sha-256\" or \"scram-sha-512\"";
    for (keys, applies, names) in [
        (&["username", "password"][..], has_password, password_names),
        (&OAUTH_KEYS, mechanism == Some(Mechanism::OAuth), "\"oauthbearer\""),
        (&MSK_KEYS, mechanism == Some(Mechanism::Msk), "\"aws-msk-iam\""),
    ] {
        let Some(key) = keys.iter().find(|key| !applies && section.contains(key)) else { continue };
        return Err(match mechanism {
            None => section.missing("sasl").with_help(format!("set it to {names}")),
            Some(_) => section.error(key, format!("`{key}` applies only if `sasl` is {names}")),
        });
    }
    let (name, bearer) = match mechanism {
        None => return Ok(None),
        Some(Mechanism::OAuth) => ("OAUTHBEARER", Some(Bearer::read_oauth(section)?)),
        Some(Mechanism::Msk) => ("OAUTHBEARER", Some(Bearer::read_msk(section, brokers)?)),
        Some(Mechanism::Password(name)) => {
            out.push(("sasl.username".into(), section.required_string("username")?));
            out.push(("sasl.password".into(), section.required_string("password")?));
            (name, None)
        }
    };
    out.push(("sasl.mechanisms".into(), name.into()));
    Ok(bearer)
}
