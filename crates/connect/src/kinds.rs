//! Every type of sink and source, and whether this build has it.

use bidtally_plan::{ConfigError, Section};

use crate::keys::{Groups, databases, files, streaming};
use crate::{OpenSink, OpenSource, SinkOpening, SourceOpening};

type OpensSink = fn(&mut SinkOpening) -> Result<OpenSink, ConfigError>;
type OpensSource = fn(&mut SourceOpening) -> Result<OpenSource, ConfigError>;

/// A type of sink or source.
pub struct Kind<T> {
    /// Its `type`, which is also its Cargo feature.
    pub name: &'static str,
    pub keys: Groups,
    /// `None` if that feature is off.
    open: Option<T>,
}

macro_rules! optional {
    ($name:literal, $keys:path, $open:path) => {{
        #[cfg(feature = $name)]
        let open = Some($open as _);
        #[cfg(not(feature = $name))]
        let open = None;
        Kind { name: $name, keys: $keys, open }
    }};
}

pub const SINKS: [Kind<OpensSink>; 7] = [
    Kind { name: "files", keys: files::SINK, open: Some(crate::files::sink) },
    optional!("mysql", databases::MYSQL_SINK, crate::mysql::sink),
    optional!("postgres", databases::POSTGRES_SINK, crate::postgres::sink),
    optional!("kafka", streaming::KAFKA_SINK, crate::kafka::sink),
    optional!("kinesis", streaming::KINESIS_SINK, crate::kinesis::sink),
    optional!("aerospike", databases::AEROSPIKE_SINK, crate::aerospike::sink),
    optional!("redis", databases::REDIS_SINK, crate::redis::sink),
];

pub const SOURCES: [Kind<OpensSource>; 5] = [
    Kind { name: "files", keys: files::SOURCE, open: Some(crate::files::source) },
    optional!("zmq", streaming::ZMQ_SOURCE, crate::zmq::source),
    optional!("kafka", streaming::KAFKA_SOURCE, crate::kafka::source),
    optional!("kinesis", streaming::KINESIS_SOURCE, crate::kinesis::source),
    optional!("postgres", databases::POSTGRES_SOURCE, crate::postgres::source),
];

/// The function for a table's `type`. It declares that type's keys.
pub fn choose<T: Clone>(section: &mut Section, kinds: &[Kind<T>]) -> Result<T, ConfigError> {
    let name = section.required_string("type")?;
    let choices: Vec<_> = kinds.iter().map(|kind| (kind.name, kind)).collect();
    let kind = section.choice("type", &choices)?.ok_or_else(|| section.missing("type"))?;
    section.declare(kind.keys);
    kind.open.clone().ok_or_else(|| {
        let message = format!("this build of bidtally lacks the Cargo feature `{name}`");
        let help = format!("build it with `--features {name}`, or with `--all-features`");
        section.error("type", message).with_help(help)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_type_that_the_build_lacks_names_its_feature() {
        let text = "streams.a.fields.b = 'uint'\n[sinks.c]\ntype = 'kafka'";
        let config = bidtally_plan::Config::parse(text, "a.toml".as_ref(), &|_| None).unwrap();
        let mut section = config.sinks[0].settings.clone();
        let kinds = [("files", Some(())), ("kafka", None)];
        let kinds = kinds.map(|(name, open)| super::Kind { name, keys: &[], open });
        let error = super::choose(&mut section, &kinds).unwrap_err();
        assert_eq!(error.line(), 3);
        assert_eq!(
            error.help(),
            Some("build it with `--features kafka`, or with `--all-features`")
        );
    }
}
