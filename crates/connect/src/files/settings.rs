//! The keys of a `files` sink.

use std::path::{Component, PathBuf};

use bidtally_plan::{ConfigError, Section};

use super::{Csv, Format};

const KEYS: [&str; 6] = ["type", "url", "format", "delimiter", "escape_formulas", "publish"];

/// Where and how a `files` sink writes.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub folder: PathBuf,
    pub format: Format,
    /// Whether each revision has a data file of its own.
    pub keeps_versions: bool,
}

impl Settings {
    pub fn read(section: &mut Section) -> Result<Self, ConfigError> {
        if let Some(key) = ["compression", "path"].iter().find(|key| section.contains(key)) {
            return Err(section.error(key, format!("a sink's `{key}` is not supported yet")));
        }
        section.allow_only(&KEYS)?;
        let publish = section.choice("publish", &[("replace", false), ("versions", true)])?;
        Ok(Self {
            folder: folder(section)?,
            format: format(section)?,
            keeps_versions: publish.unwrap_or(false),
        })
    }

    /// The folder, spelled one way. Links are not followed.
    pub fn absolute_folder(&self) -> PathBuf {
        let whole = std::path::absolute(&self.folder).unwrap_or_else(|_| self.folder.clone());
        let mut folder = PathBuf::new();
        for part in whole.components() {
            if part != Component::ParentDir || !folder.pop() {
                folder.push(part);
            }
        }
        folder
    }

    /// All the settings in words. The engine stores them, and resends every window if they change.
    pub fn place(&self) -> String {
        let mut text = format!("{} files in ", self.format.extension());
        text += &self.absolute_folder().to_string_lossy();
        if let Format::Csv(csv) = self.format {
            if csv.delimiter != b',' {
                text += &format!(", delimited by '{}'", csv.delimiter.escape_ascii());
            }
            if !csv.escapes_formulas {
                text += ", formulas unescaped";
            }
        }
        if self.keeps_versions {
            text += ", one per revision";
        }
        text
    }
}

fn folder(section: &mut Section) -> Result<PathBuf, ConfigError> {
    let url = section.required_string("url")?;
    match url.split_once("://").map(|(scheme, _)| scheme) {
        None => section.path("url")?.ok_or_else(|| section.missing("url")),
        Some(scheme) => {
            let message = match scheme {
                "s3" | "gs" | "az" => "buckets are not supported yet",
                _ => "a `files` sink cannot write to this kind of URL",
            };
            Err(section.error("url", message).with_help("give a folder's path, such as \"out\""))
        }
    }
}

fn format(section: &mut Section) -> Result<Format, ConfigError> {
    if section.string("format")?.as_deref() == Some("parquet") {
        let error = section.error("format", "`parquet` is not supported yet");
        return Err(error.with_help("use `csv` or `ndjson`"));
    }
    if section.choice("format", &[("csv", false), ("ndjson", true)])? == Some(true) {
        return match ["delimiter", "escape_formulas"].iter().find(|key| section.contains(key)) {
            Some(key) => Err(section.error(key, format!("`{key}` applies only to CSV"))),
            None => Ok(Format::Ndjson),
        };
    }
    let usual = Csv::default();
    Ok(Format::Csv(Csv {
        delimiter: section.delimiter("delimiter")?.unwrap_or(usual.delimiter),
        escapes_formulas: section.bool("escape_formulas")?.unwrap_or(usual.escapes_formulas),
    }))
}
