//! Outside systems, one folder each.

#[cfg(feature = "aerospike")]
mod aerospike;
#[cfg(any(feature = "aerospike", feature = "redis"))]
mod bidders;
pub mod files;
#[cfg(feature = "kafka")]
pub mod kafka;
pub mod keys;
mod kinds;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "mysql")]
mod mysql;
mod oauth;
mod placement;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod sql;
#[cfg(any(feature = "kafka", feature = "kinesis"))]
mod streaming;
#[cfg(feature = "zmq")]
mod zmq;

use std::sync::Arc;

use bidtally_connector::{EventColumn, NamedSink, NamedSource, Placement, Sink, Source, Wants};
use bidtally_plan::{Config, ConfigError, Section, SinkConfig, SourceConfig};
use bidtally_store::Disk;

/// What a type of sink is made from.
pub(crate) struct SinkOpening<'a> {
    pub config: &'a Config,
    pub sink: &'a SinkConfig,
    /// The join or de-duplicated stream whose rows are its events, unless those are the ledger's.
    pub stream: Option<usize>,
    /// Its table. A key that it leaves unread is an error.
    pub section: Section,
    pub disk: Arc<dyn Disk>,
}

impl SinkOpening<'_> {
    pub fn stream_name(&self) -> Option<&str> {
        self.stream.map(|stream| self.config.plan.streams[stream].name.as_str())
    }

    /// Whether its table may have the keys that are about rows which go out one by one.
    pub fn has_rows(&self) -> bool {
        self.sink.events || !self.sink.streams.is_empty()
    }
}

pub(crate) struct OpenSink {
    pub sink: Box<dyn Sink>,
    /// See [`NamedSink::place`].
    pub place: String,
    /// Where it writes, spelled one way. No two sinks may write the same thing there.
    pub destination: String,
    pub wants: Wants,
}

/// What a type of source is made from.
pub(crate) struct SourceOpening<'a> {
    pub config: &'a Config,
    pub source: &'a SourceConfig,
    /// Its table. A key that it leaves unread is an error.
    pub section: Section,
    /// It has the `node`. A source that listens, or reads a share, says so here.
    pub placement: Placement,
}

pub(crate) struct OpenSource {
    pub source: Box<dyn Source>,
    /// See [`NamedSource::place`].
    pub place: String,
    /// See [`NamedSource::identity`]. The stream's name is added to it.
    pub identity: String,
}

/// Checks the settings of the config's sinks, and makes them. It touches no file or server.
///
/// ```
/// use std::{path::Path, sync::Arc};
///
/// let text = r#"
///     streams.views.fields = { site = "string" }
///     rollups.by_site = { stream = "views", keys = ["site"] }
///     sinks.archive = { type = "files", url = "out" }
/// "#;
/// let config = bidtally_plan::Config::parse(text, Path::new("bidtally.toml"), &|_| None)?;
/// let sinks = bidtally_connect::open_sinks(&config, Arc::new(bidtally_store::RealDisk))?;
/// assert_eq!(sinks[0].name, "archive");
/// # Ok::<(), bidtally_plan::ConfigError>(())
/// ```
pub fn open_sinks(config: &Config, disk: Arc<dyn Disk>) -> Result<Vec<NamedSink>, ConfigError> {
    let (mut sinks, mut destinations) = (Vec::<NamedSink>::new(), Vec::new());
    let feeds = config.sinks.iter().flat_map(|sink| {
        let rows =
            sink.streams.iter().map(|&stream| (row_sink(config, sink, stream), Some(stream)));
        [(sink.clone(), None)].into_iter().chain(rows)
    });
    for (ref sink, stream) in feeds {
        let (section, key) =
            (sink.settings.clone(), if stream.is_some() { "streams" } else { "events" });
        let mut opening = SinkOpening { config, sink, stream, section, disk: disk.clone() };
        let mut open = kinds::choose(&mut opening.section, &kinds::SINKS)?(&mut opening)?;
        let section = opening.section;
        section.finish()?;
        if sink.events && !(open.wants.events && open.wants.stream == stream) {
            return Err(section.error(key, format!("this type of sink does not take {key}")));
        }
        if let Some(name) = EventColumn::clash(&config.plan, stream).filter(|_| sink.events) {
            let message = format!("each event gets a column `{name}`, and a field has that name");
            let help = format!("give the field another name, with `path = \"{name}\"`");
            return Err(section.error(key, message).with_help(help));
        }
        if let Some(stream) = stream {
            open.place += &format!(", rows of {}", config.plan.streams[stream].name);
            let batching = open.wants.batching;
            open.wants = Wants {
                totals: false,
                events: true,
                stream: Some(stream),
                batching,
                ..Wants::default()
            };
        }

        let rollups = if open.wants.totals { sink.rollups.clone() } else { Vec::new() };
        let OpenSink { place, destination, wants, .. } = open;
        let named = NamedSink { name: sink.name.clone(), place, rollups, wants, sink: open.sink };
        let neighbours =
            sinks.iter().zip(&destinations).filter(|(_, other)| **other == destination);
        for (earlier, _) in neighbours {
            if let Some(shared) = written_by_both(config, earlier, &named) {
                let (first, second) = (&earlier.name, &named.name);
                let message =
                    format!("the sinks `{first}` and `{second}` would both write {shared} here");
                let help = "give each its own `url`, or different `rollups`";
                return Err(section.error("url", message).with_help(help));
            }
        }
        destinations.push(destination);
        sinks.push(named);
    }
    Ok(sinks)
}

/// The rows of a stream go out as the ledger's events do, through a sink of their own.
fn row_sink(config: &Config, sink: &SinkConfig, stream: usize) -> SinkConfig {
    let name = format!("{}.{}", sink.name, config.plan.streams[stream].name);
    SinkConfig { name, rollups: Vec::new(), events: true, ..sink.clone() }
}

fn written_by_both(config: &Config, first: &NamedSink, second: &NamedSink) -> Option<String> {
    match first.rollups.iter().find(|rollup| second.rollups.contains(rollup)) {
        Some(&rollup) => Some(format!("the rollup `{}`", config.plan.rollups[rollup].name)),
        None if !(first.wants.events && second.wants.events) => None,
        None if first.wants.stream != second.wants.stream => None,
        None => Some(first.wants.stream.map_or("the events".into(), |stream| {
            format!("the rows of `{}`", config.plan.streams[stream].name)
        })),
    }
}

/// Checks the settings of the config's sources, and makes them. It touches no file or server.
pub fn open_sources(config: &Config) -> Result<Vec<NamedSource>, ConfigError> {
    let mut sources: Vec<NamedSource> = Vec::new();
    for source in &config.sources {
        let mut section = source.settings.clone();
        let placement = placement::read(&mut section, config)?;
        let mut opening = SourceOpening { config, source, section, placement };
        let open = kinds::choose(&mut opening.section, &kinds::SOURCES)?(&mut opening)?;
        opening.section.finish()?;
        let stream = &opening.config.plan.streams[opening.source.stream].name;
        let identity = format!("{stream} from {}", open.identity);
        let OpenSource { place, source: reader, .. } = open;
        let (name, placement) = (source.name.clone(), opening.placement);
        let named = NamedSource { name, place, identity, placement, source: reader };
        placement::check(&named, &sources, &opening.section, config)?;
        sources.push(named);
    }
    Ok(sources)
}

/// Fails at the first of `keys` that is set, saying that it applies only `when`.
fn refuse_keys(section: &Section, keys: &[&str], when: &str) -> Result<(), ConfigError> {
    let found = keys.iter().find(|key| section.contains(key));
    found.map_or(Ok(()), |key| Err(section.error(key, format!("`{key}` applies only {when}"))))
}

/// Chooses the process's TLS provider. Some clients panic if a build leaves that in doubt.
fn install_tls_provider() {
    // It fails only if another connector has done the same.
    #[allow(deprecated, reason = "the provider that the server is built with too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
