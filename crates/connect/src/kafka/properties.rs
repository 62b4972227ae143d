//! librdkafka's properties: our defaults, and those that a user may set.

use bidtally_plan::{ConfigError, Section};
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

pub const DEFAULTS: [(&str, &str); 4] = [
    ("client.id", "bidtally"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("enable.metrics.push", "false"),
];

pub const CONSUMER_DEFAULTS: [(&str, &str); 4] = [
    ("queued.max.messages.kbytes", "16384"),
    // A full queue would otherwise stop fetching for a second.
    ("fetch.queue.backoff.ms", "10"),
    // Other requests wait behind a fetch on the same connection.
    ("fetch.wait.max.ms", "100"),
    // With no member in the group, this only limits how long a commit waits for its broker.
    ("session.timeout.ms", "6000"),
];

pub const PRODUCER_DEFAULTS: [(&str, &str); 3] = [
    ("queue.buffering.max.kbytes", "16384"),
    ("compression.codec", "lz4"),
    // A key goes to the partition that the Java client would choose.
    ("partitioner", "murmur2_random"),
];

/// Each property is kept under one name, or which of two won would be left to chance.
const ALIASES: [(&str, &str); 7] = [
    ("acks", "request.required.acks"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.type", "compression.codec"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
];

/// Properties that a user may not set, since exact counts and clear errors depend on them.
const FIXED: [&str; 15] = [
    "auto.offset.reset",
    "check.crcs",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "enabled_events",
    "isolation.level",
    "log.queue",
    "log.thread.name",
    "log_level",
    "message.send.max.retries",
    "plugin.library.paths",
    "request.required.acks",
];

/// Properties that are set through a key of the config, and that key.
const OWN_KEYS: [(&str, &str); 14] = [
    ("group.id", "`group`"),
    ("message.timeout.ms", "`timeout`"),
    ("metadata.broker.list", "`url`"),
    ("sasl.mechanisms", "`sasl`"),
    ("sasl.password", "`password`"),
    ("sasl.username", "`username`"),
    ("security.protocol", "`tls` and `sasl`"),
    ("socket.timeout.ms", "`timeout`"),
    ("ssl.ca.location", "`tls_ca`"),
    ("ssl.certificate.location", "`tls_cert`"),
    ("ssl.key.location", "`tls_key`"),
    ("ssl.key.password", "`tls_key_password`"),
    ("transaction.timeout.ms", "`timeout`"),
    ("transactional.id", "`transaction_prefix`"),
];

/// Reads a table of properties. A name without quotes is tables in TOML, which `prefix` joins.
pub fn read(
    table: &mut Section,
    prefix: &str,
    out: &mut Vec<(String, String)>,
) -> Result<(), ConfigError> {
    for key in table.keys() {
        let written = format!("{prefix}{key}");
        if let Ok(mut inner) = table.table(&key) {
            read(&mut inner, &format!("{written}."), out)?;
            continue;
        }
        let name = usual_name(&written);
        if FIXED.contains(&name) {
            return Err(table.error(&key, format!("`{written}` is fixed, to keep totals exact")));
        }
        let own = OWN_KEYS.iter().find(|(property, _)| *property == name).map(|(_, own)| *own);
        let oauth =
            name.contains("sasl.oauthbearer.").then_some("the keys that start with `oauth_`");
        if let Some(own) = own.or(oauth) {
            let error = table.error(&key, format!("`{written}` cannot be set as a property"));
            return Err(error.with_help(format!("use {own}")));
        }
        let value = text(table, &key)?;
        match ClientConfig::new().set(name, &value).create_native_config() {
            Ok(_) => out.push((name.into(), value)),
            Err(KafkaError::ClientConfig(_, cause, ..)) => return Err(table.error(&key, cause)),
            Err(_) => return Err(table.error(&key, "a property cannot hold a NUL")),
        }
    }
    Ok(())
}

fn usual_name(name: &str) -> &str {
    // librdkafka takes a topic's properties with this prefix too, and has a few of its own with it.
    let is_global = name.starts_with("topic.metadata.") || name == "topic.blacklist";
    let name = if is_global { name } else { name.trim_start_matches("topic.") };
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

fn text(table: &mut Section, key: &str) -> Result<String, ConfigError> {
    if let Ok(Some(truth)) = table.bool(key) {
        return Ok(truth.to_string());
    }
    if let Ok(Some(text)) = table.string(key) {
        return Ok(text);
    }
    match table.integer(key) {
        Ok(Some(number)) => Ok(number.to_string()),
        _ => table.required_string(key),
    }
}
