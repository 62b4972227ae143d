//! Every type of sink and source, and whether this build has it.

use bidtally_plan::{ConfigError, Section};

use crate::{OpenSink, OpenSource, SinkOpening, SourceOpening};

type OpensSink = fn(&mut SinkOpening) -> Result<OpenSink, ConfigError>;
type OpensSource = fn(&mut SourceOpening) -> Result<OpenSource, ConfigError>;

/// A type's name, which is also its Cargo feature, and its function if that feature is on.
macro_rules! optional {
    ($name:literal, $open:path) => {{
        #[cfg(feature = $name)]
        let open = Some($open as _);
        #[cfg(not(feature = $name))]
        let open = None;
        ($name, open)
    }};
}

pub const SINKS: [(&str, Option<OpensSink>); 7] = [
    ("files", Some(crate::files::sink)),
    optional!("mysql", crate::mysql::sink),
    optional!("postgres", crate::postgres::sink),
    optional!("kafka", crate::kafka::sink),
    optional!("kinesis", crate::kinesis::sink),
    optional!("aerospike", crate::aerospike::sink),
    optional!("redis", crate::redis::sink),
];

pub const SOURCES: [(&str, Option<OpensSource>); 5] = [
    ("files", Some(crate::files::source)),
    optional!("zmq", crate::zmq::source),
    optional!("kafka", crate::kafka::source),
    optional!("kinesis", crate::kinesis::source),
    optional!("postgres", crate::postgres::source),
];

/// The function for a table's `type`.
pub fn choose<T: Clone>(
    section: &mut Section,
    kinds: &[(&str, Option<T>)],
) -> Result<T, ConfigError> {
    let name = section.required_string("type")?;
    section.choice("type", kinds)?.flatten().ok_or_else(|| {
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
        let error =
            super::choose(&mut section, &[("files", Some(())), ("kafka", None)]).unwrap_err();
        assert_eq!(error.line(), 3);
        assert_eq!(
            error.help(),
            Some("build it with `--features kafka`, or with `--all-features`")
        );
    }
}
