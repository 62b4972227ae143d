//! Apache Kafka, as a source and as a sink. [`Settings`] makes clients for any other use.

mod bearer;
mod events;
mod listener;
mod offsets;
mod properties;
mod read_back;
mod reader;
mod settings;
mod sink;
mod source;
mod survey;
#[cfg(test)]
mod tests;
mod writer;

pub use bearer::KafkaClient;
pub use listener::Listener;
pub use rdkafka;
pub use settings::Settings;
pub(crate) use sink::sink;
pub(crate) use source::source;

use bidtally_plan::{ConfigError, Section};

const URL_HELP: &str = "write it as \"kafka://HOST:PORT/TOPIC\", with commas between more brokers";

/// The client's settings and the topic, from a table with a `url`.
fn read_url(section: &mut Section) -> Result<(Settings, String), ConfigError> {
    let url = section.required_string("url")?;
    if url.contains(['@', '?']) {
        let error = section.error("url", "a Kafka URL holds only brokers and a topic");
        return Err(error.with_help("use the keys `sasl`, `username`, `password` and `properties`"));
    }
    let parts = url.strip_prefix("kafka://").and_then(|rest| rest.split_once('/'));
    let Some((brokers, topic)) = parts else {
        return Err(section.error("url", "this is not a Kafka topic's URL").with_help(URL_HELP));
    };
    if !brokers.split(',').all(is_broker) {
        let error = section.error("url", "each broker needs a host and a port");
        return Err(error.with_help(URL_HELP));
    }
    check_name(section, "url", "a topic's name", topic)?;
    Ok((Settings::read(section, brokers)?, topic.to_owned()))
}

/// Whether the text is `HOST:PORT`.
pub fn is_broker(broker: &str) -> bool {
    broker.rsplit_once(':').is_some_and(|(host, port)| {
        url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok_and(|port| port > 0)
    })
}

/// A key that holds a name as Kafka's topics have them.
fn read_name(section: &mut Section, key: &str) -> Result<Option<String>, ConfigError> {
    let Some(name) = section.string(key)? else { return Ok(None) };
    check_name(section, key, &format!("`{key}`"), &name)?;
    Ok(Some(name))
}

fn check_name(section: &Section, key: &str, what: &str, name: &str) -> Result<(), ConfigError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(name, "" | "." | "..") || name.len() > 249 || !name.bytes().all(is_allowed) {
        let message = format!("{what} is 1 to 249 letters, digits, `.`, `_` and `-`");
        return Err(section.error(key, message));
    }
    Ok(())
}
