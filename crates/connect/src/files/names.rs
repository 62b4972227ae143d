//! Where one window's files lie.

use std::path::{Path, PathBuf};

use bidtally_engine::Target;
use bidtally_expr::format_time;

/// The names of one window of one rollup, under a sink's folder.
pub(super) struct Names {
    pub data_folder: PathBuf,
    pub manifest_folder: PathBuf,
    /// What every file of the window starts with, such as `20260105T120000Z-p000`.
    pub stem: String,
    /// The data folder, from the sink's folder.
    partition: String,
}

impl Names {
    pub fn new(root: &Path, target: &Target) -> Self {
        let time = format_time(target.window);
        // Every time that fits in 64 bits has a year of four digits.
        let (date, to_seconds) = (&time[..10], &time[..19]);
        let mut stem = to_seconds.replace(['-', ':'], "");
        if target.rollup.windows.length().subsec_nanos() != 0 {
            stem += &format!(".{:03}", target.window.rem_euclid(1_000_000_000) / 1_000_000);
        }
        stem += "Z-p000";
        let partition = format!("{}/date={date}", target.rollup.name);
        Self {
            data_folder: root.join(&partition),
            manifest_folder: root.join("_manifests").join(&partition),
            stem,
            partition,
        }
    }

    pub fn manifest(&self) -> PathBuf {
        self.manifest_folder.join(format!("{}.json", self.stem))
    }

    /// Where the manifest waits while its data file is put in place.
    pub fn pending_manifest(&self) -> PathBuf {
        self.manifest_folder.join(format!(".{}.pending", self.stem))
    }

    /// A data file's path from the sink's folder, as a manifest gives it.
    pub fn data_file(&self, version: Option<u64>, extension: &str) -> String {
        let version = version.map_or(String::new(), |revision| format!("-r{revision}"));
        format!("{}/{}{version}.{extension}", self.partition, self.stem)
    }

    /// The revision in the name of one of the window's data files, or 0 if it has none.
    pub fn revision_in(&self, name: &str) -> u64 {
        let version = name.strip_prefix(&self.stem).and_then(|rest| rest.strip_prefix("-r"));
        version.and_then(|rest| rest.split('.').next()?.parse().ok()).unwrap_or(0)
    }
}
