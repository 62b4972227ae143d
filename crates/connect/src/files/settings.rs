//! The keys of a `files` sink.

use bidtally_connector::{EventBatch, Wants};
use bidtally_plan::{Batching, ConfigError, Section, SinkConfig};
use parquet::basic::{Compression as Codec, GzipLevel, ZstdLevel};

use super::columnar::Parquet;
use super::encoding::{Compression, Encoding};
use super::template::{self, EVENTS_FOLDER, Template};
use super::{Csv, Format, Location};
use crate::keys::files::{SINK, USUAL_PATH};
use crate::{SinkOpening, refuse_keys};

/// Where and how a `files` sink writes.
pub(super) struct Settings {
    pub location: Location,
    pub encoding: Encoding,
    pub template: Template,
    /// Whether each revision has a data file of its own.
    pub keeps_versions: bool,
    /// The folder of the rows that it gets one by one.
    pub events_folder: String,
}

impl Settings {
    /// Whether a batch that has its manifest already is written over.
    pub fn writes_again(&self, batch: &EventBatch) -> bool {
        !self.keeps_versions && (batch.replace || !batch.is_backfill)
    }

    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        section.allow_only_declared()?;
        let keeps_versions =
            section.choice_or_default("publish", &[("replace", false), ("versions", true)])?;
        let (location, encoding) = (Location::read(section)?, encoding(section)?);
        let path = section.string_or_default("path")?;
        let template = Template::parse(&path, encoding.extension(), encoding.suffix());
        let template = template.map_err(|fault| bad_path(section, &fault))?;
        Ok(Self {
            location,
            encoding,
            template,
            keeps_versions,
            events_folder: EVENTS_FOLDER.into(),
        })
    }

    /// Makes sure that no two files of this sink, or of it and an earlier one, share a name.
    pub fn check_names(&self, opening: &SinkOpening) -> Result<(), ConfigError> {
        let SinkOpening { config, sink, section, .. } = opening;
        let rollups = &config.plan.rollups;
        let shapes_of = |settings: &Self, sink: &SinkConfig| -> Vec<_> {
            let location = &settings.location;
            let root = format!("{} {}", location.endpoint().unwrap_or_default(), location.root());
            let shape =
                |&rollup: &usize| (rollup, settings.template.shape(&root, &rollups[rollup]));
            sink.rollups.iter().map(shape).collect()
        };
        let mut known = Vec::new();
        for earlier in config.sinks.iter().take_while(|other| other.name != sink.name) {
            let mut table = earlier.settings.clone();
            if table.string("type")?.as_deref() == Some("files") {
                table.declare(SINK);
                let settings = Self::read(&mut table)?;
                let mut shapes = shapes_of(&settings, earlier);
                // One rollup twice in one folder has an error of its own.
                let is_same_place = settings.location.place() == self.location.place();
                shapes.retain(|(rollup, _)| !(is_same_place && sink.rollups.contains(rollup)));
                known.extend(shapes);
            }
        }
        for (rollup, shape) in shapes_of(self, sink) {
            self.template.check(&rollups[rollup]).map_err(|fault| bad_path(section, &fault))?;
            let twin = known.iter().find(|(_, other)| template::may_collide(&shape, other));
            if let Some((twin, _)) = twin {
                let (first, second) = (&rollups[*twin].name, &rollups[rollup].name);
                let fault =
                    format!("files of the rollups `{first}` and `{second}` could share a name");
                return Err(bad_path(section, &fault).with_help("start it with `{rollup}/`"));
            }
            known.push((rollup, shape));
        }
        Ok(())
    }

    /// All the settings in words. The engine stores them, and resends every window if they change.
    pub fn place(&self) -> String {
        let (extension, suffix) = (self.encoding.extension(), self.encoding.suffix());
        let mut text = format!("{extension}{suffix} files in {}", self.location.place());
        match self.encoding {
            Encoding::Text(Format::Csv(csv), _) => {
                if csv.delimiter != b',' {
                    text += &format!(", delimited by '{}'", csv.delimiter.escape_ascii());
                }
                if !csv.escapes_formulas {
                    text += ", formulas unescaped";
                }
            }
            Encoding::Text(Format::Ndjson, _) => {}
            Encoding::Parquet(Parquet { codec, keeps_nanos }) => {
                let name = codecs().into_iter().find(|(_, known)| *known == codec);
                text += &format!(", compression {}", name.map_or("", |(name, _)| name));
                if keeps_nanos {
                    text += ", in nanoseconds";
                }
            }
        }
        if self.template.text != USUAL_PATH {
            text += &format!(", named {}", self.template.text);
        }
        if self.keeps_versions {
            text += ", one per revision";
        }
        text
    }
}

pub(super) fn wants(opening: &mut SinkOpening) -> Result<Wants, ConfigError> {
    if !opening.has_rows() {
        let keys = ["batch_rows", "batch_wait"];
        refuse_keys(&opening.section, &keys, "with `events = true` or `streams`")?;
    }
    let (events, stream) = (opening.sink.events, opening.stream);
    Ok(Wants {
        events,
        stream,
        batching: Batching::read(&mut opening.section)?,
        ..Wants::default()
    })
}

fn bad_path(section: &Section, fault: &str) -> ConfigError {
    section.error("path", format!("bad `path`: {fault}"))
}

fn codecs() -> [(&'static str, Codec); 4] {
    [
        ("none", Codec::UNCOMPRESSED),
        ("snappy", Codec::SNAPPY),
        ("gzip", Codec::GZIP(GzipLevel::default())),
        ("zstd", Codec::ZSTD(ZstdLevel::default())),
    ]
}

fn encoding(section: &mut Section) -> Result<Encoding, ConfigError> {
    let formats = [
        ("csv", Some(Format::Csv(Csv::default()))),
        ("ndjson", Some(Format::Ndjson)),
        ("parquet", None),
    ];
    let text = section.choice_or_default("format", &formats)?;
    if !matches!(text, Some(Format::Csv(_))) {
        refuse_keys(section, &["delimiter", "escape_formulas"], "to CSV")?;
    }
    let Some(mut format) = text else {
        let codec = section.choice("compression", &codecs())?.unwrap_or(Codec::SNAPPY);
        let keeps_nanos =
            section.choice_or_default("timestamps", &[("micros", false), ("nanos", true)])?;
        return Ok(Encoding::Parquet(Parquet { codec, keeps_nanos }));
    };
    refuse_keys(section, &["timestamps"], "to Parquet")?;
    if let Format::Csv(csv) = &mut format {
        csv.delimiter =
            section.delimiter("delimiter")?.ok_or_else(|| section.missing("delimiter"))?;
        csv.escapes_formulas = section.bool_or_default("escape_formulas")?;
    }
    let kinds =
        [("none", None), ("gzip", Some(Compression::Gzip)), ("zstd", Some(Compression::Zstd))];
    Ok(Encoding::Text(format, section.choice("compression", &kinds)?.flatten()))
}
