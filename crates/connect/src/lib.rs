//! Outside systems, one folder each.

pub mod files;

use std::sync::Arc;

use bidtally_engine::NamedSink;
use bidtally_plan::{Config, ConfigError};
use bidtally_store::Disk;

/// Checks the settings of the config's sinks, and makes them. It touches no file.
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
    const PLANNED: [&str; 6] = ["mysql", "postgres", "kafka", "kinesis", "aerospike", "redis"];
    let mut sinks: Vec<NamedSink> = Vec::new();
    let mut folders = Vec::new();
    for sink in &config.sinks {
        let mut section = sink.settings.clone();
        let kind = section.required_string("type")?;
        if PLANNED.contains(&kind.as_str()) {
            return Err(section.error("type", format!("`{kind}` sinks are not supported yet")));
        }
        section.choice("type", &[("files", ())])?;
        let settings = files::Settings::read(&mut section)?;

        let folder = settings.absolute_folder();
        for (earlier, _) in sinks.iter().zip(&folders).filter(|(_, other)| **other == folder) {
            if let Some(&shared) = sink.rollups.iter().find(|one| earlier.rollups.contains(one)) {
                let message = format!(
                    "the sinks `{}` and `{}` would both write the rollup `{}` to this folder",
                    earlier.name, sink.name, config.plan.rollups[shared].name
                );
                let help = "give each its own `url`, or different `rollups`";
                return Err(section.error("url", message).with_help(help));
            }
        }
        folders.push(folder);
        sinks.push(NamedSink {
            name: sink.name.clone(),
            place: settings.place(),
            rollups: sink.rollups.clone(),
            sink: Box::new(files::FilesSink::new(settings, disk.clone())),
        });
    }
    Ok(sinks)
}
