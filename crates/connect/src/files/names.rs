//! What the files of a window or of a batch of events are called, from the sink's folder.

use bidtally_connector::{EventBatch, EventMark, SinkError, Target};
use bidtally_expr::{Nanos, Value, format_time};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::naming::{Naming, reading};
use super::owner::Files;
use super::template::{compact, stamp};
use super::{Settings, manifest};

pub(super) const MANIFESTS: &str = "_manifests";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

/// Stands for the ids of a batch's rows.
pub(super) fn ids_digest(batch: &EventBatch) -> String {
    let mut hasher = Sha256::new();
    batch.rows().for_each(|row| hasher.update(row[0].to_string()));
    let digest = hasher.finalize();
    format!("{:032x}", u128::from_be_bytes(std::array::from_fn(|byte| digest[byte])))
}

fn batch_name(writer: &str, number: u64) -> String {
    format!("{}-{number:012}", utf8_percent_encode(writer, ESCAPED))
}

pub(super) struct Names {
    /// Empty for the sink's folder itself.
    pub data_folder: String,
    /// What the name of each data file starts with, such as `20260105T120000Z-p000`.
    pub stem: String,
    ending: String,
    /// No template moves a manifest, so a window has one owner under all of them.
    pub manifest_folder: String,
    manifest_stem: String,
}

impl Names {
    pub fn of_window(settings: &Settings, target: &Target, naming: Naming) -> Self {
        let &Target { rollup, window, part, .. } = target;
        let path = settings.template.stem(rollup, window, part.index, naming);
        let (folder, stem) = path.rsplit_once('/').unwrap_or(("", &path));
        let date =
            &format_time(if naming.is_local { reading(rollup, window) } else { window })[..10];
        Self {
            data_folder: folder.into(),
            stem: stem.into(),
            ending: settings.template.ending.clone(),
            manifest_folder: format!("{MANIFESTS}/{}/date={date}", rollup.name),
            manifest_stem: format!("{}-p{:03}", stamp(rollup, window), part.index),
        }
    }

    /// The names depend only on the batch, so a batch that is repeated replaces itself.
    pub fn of_batch(settings: &Settings, batch: &EventBatch) -> Self {
        match batch.values {
            // Nothing in it is this run's own, so another run of the same input finds the file.
            [_, Value::Time(first), ..] if batch.is_backfill => {
                Self::of_events(settings, *first, &format!("run-{}", ids_digest(batch)))
            }
            _ => {
                Self::of_events(settings, batch.booked_at, &batch_name(batch.writer, batch.number))
            }
        }
    }

    /// The names of the last batch that a server wrote.
    pub fn of_mark(settings: &Settings, mark: &EventMark) -> Self {
        Self::of_events(settings, mark.booked_at, &batch_name(&mark.writer, mark.number))
    }

    fn of_events(settings: &Settings, time: Nanos, name: &str) -> Self {
        let folder = format!("{}/date={}", settings.events_folder, &format_time(time)[..10]);
        let stem = format!("{}Z-{name}", compact(time));
        Self {
            manifest_folder: format!("{MANIFESTS}/{folder}"),
            manifest_stem: stem.clone(),
            data_folder: folder,
            stem,
            ending: format!(".{}{}", settings.encoding.extension(), settings.encoding.suffix()),
        }
    }

    /// Names that no other batch has. A data folder that was put back from a snapshot
    /// gives out the numbers of its lost batches again, and must not write over those.
    pub fn free_for_batch(
        files: &dyn Files,
        settings: &Settings,
        batch: &EventBatch,
    ) -> Result<Self, SinkError> {
        let mut names = Self::of_batch(settings, batch);
        if !batch.is_backfill
            && let Some((json, _)) = files.fetch(&names.manifest())?
            && manifest::is_of_other_batch(&json, batch)
        {
            names.stem += &format!("-{}", ids_digest(batch));
            names.manifest_stem.clone_from(&names.stem);
        }
        Ok(names)
    }

    pub fn manifest(&self) -> String {
        format!("{}/{}.json", self.manifest_folder, self.manifest_stem)
    }

    /// Where another rollup would have the manifest of this window and part, in any zone.
    pub fn manifests_of(&self, rollup: &str, window: Nanos) -> [String; 3] {
        const DAY: Nanos = 86_400_000_000_000;
        [0, DAY, -DAY].map(|shift| {
            let date = &format_time(window.saturating_add(shift))[..10];
            format!("{MANIFESTS}/{rollup}/date={date}/{}.json", self.manifest_stem)
        })
    }

    /// Where the manifest waits, in a folder, while its data file is put in place.
    pub fn pending_manifest(&self) -> String {
        format!("{}/.{}.pending", self.manifest_folder, self.manifest_stem)
    }

    /// What stands, in a bucket, for the lock and the pending manifest.
    pub fn claim(&self) -> String {
        format!("{}/.{}.claim", self.manifest_folder, self.manifest_stem)
    }

    /// What says, for all parts of a window, that a cluster writes it.
    pub fn marker(&self) -> String {
        let (start, _) = self.manifest_stem.rsplit_once('-').unwrap_or_default();
        format!("{}/.{start}.parts", self.manifest_folder)
    }

    /// A data file's path, as a manifest gives it.
    pub fn data_file(&self, version: Option<u64>) -> String {
        let version = version.map_or(String::new(), |revision| format!("-r{revision}"));
        self.in_data_folder(&format!("{}{version}{}", self.stem, self.ending))
    }

    pub fn in_data_folder(&self, name: &str) -> String {
        format!("{}/{name}", self.data_folder).trim_start_matches('/').to_owned()
    }

    /// If this is one of the window's data files in any format, its revision, or 0 if it has none.
    pub fn revision_in(&self, name: &str) -> Option<u64> {
        match name.strip_prefix(&self.stem)?.split('.').next()? {
            "" => Some(0),
            version => version.strip_prefix("-r")?.parse().ok(),
        }
    }
}
