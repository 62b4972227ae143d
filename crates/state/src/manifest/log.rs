//! Stores the manifest as a journal lane: a snapshot, and then edits.
//!
//! Each start begins a new lane, and so does a lane that has grown long. The newest lane that has
//! a snapshot counts. Every record is written twice, in two batches, so damage to one copy loses
//! nothing, and damage to the last record cannot pass for a write that was torn.

use std::borrow::Cow;
use std::io;

use bidtally_store::journal::{self, Appender, LaneReader, Options, Writer};
use serde::{Deserialize, Serialize};

use super::{Edit, Manifest, Progress};
use crate::Error;
use crate::folder::Folder;

/// It rises when any file of a data folder changes its format.
const VERSION: u64 = 2;
/// Version 2 adds kinds of edit, but to a snapshot only members that a reader may pass over. While
/// a cluster is upgraded, a node of either release must be able to take over a partition.
const HEAD_VERSION: u64 = 1;
/// Room that only an urgent write may take.
const SPARE_BYTES: usize = 32 << 10;
/// One file holds a whole lane.
const OPTIONS: Options = Options { file_bytes: u64::MAX, reserve_bytes: 2 * SPARE_BYTES as u64 };
/// A lane is replaced once its edits outweigh its snapshot by this much.
const SLACK_BYTES: u64 = 256 << 10;
/// Stands for the records in a damaged end of a lane, which cannot be counted. No lane holds more.
const UNCOUNTED_RECORDS: u64 = 1_000_000;

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    version: u64,
    /// Counts up from the snapshot's 0.
    sequence: u64,
    content: Content<'a>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
enum Content<'a> {
    Snapshot(Cow<'a, Manifest>),
    Change { progress: Cow<'a, Progress>, edits: Vec<Cow<'a, Edit>> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Usual,
    /// The write lets files be removed, so it should work on a full disk.
    FreesSpace,
}

pub struct Log {
    folder: Folder,
    seed: u64,
    appender: Appender,
    writer: Writer,
    sequence: u64,
    snapshot_bytes: u64,
    is_broken: bool,
}

impl Log {
    /// Writes a snapshot to a new lane, and removes the lanes before it.
    pub fn start(folder: &Folder, manifest: &Manifest, seed: u64) -> Result<Self, Error> {
        let (disk, path) = (&folder.disk, folder.manifest());
        let earlier = journal::lanes(&**disk, &path).map_err(Error::disk("list", &path))?;
        let lane = earlier.last().map_or(0, |last| last + 1);
        let (appender, writer) = journal::create(disk.clone(), &path, lane, OPTIONS, seed);
        let folder = folder.clone();
        let mut log = Self {
            folder,
            seed,
            appender,
            writer,
            sequence: 0,
            snapshot_bytes: 0,
            is_broken: false,
        };
        let written = log.write(Content::Snapshot(Cow::Borrowed(manifest)), Urgency::Usual);
        let unused = match &written {
            Ok(()) => earlier,
            Err(Error::Disk { .. }) => vec![lane],
            Err(_) => Vec::new(),
        };
        for lane in unused {
            // A lane that stays is older or empty, so it is passed over.
            let _ = journal::remove(&**disk, &path, lane);
        }
        log.snapshot_bytes = log.appender.end();
        written.map(|()| log)
    }

    /// Goes on in a new lane. After [`Error::Disk`], the old one is still in use.
    pub fn restart(&mut self, manifest: &Manifest) -> Result<(), Error> {
        self.check_whole()?;
        let started = Self::start(&self.folder, manifest, self.seed);
        self.is_broken = matches!(started, Err(Error::Fatal(_)));
        started.map(|log| *self = log)
    }

    pub fn is_long(&self) -> bool {
        self.appender.end() > 2 * self.snapshot_bytes + SLACK_BYTES
    }

    pub fn append<'a>(
        &mut self,
        progress: &'a Progress,
        edits: impl Iterator<Item = &'a Edit>,
        urgency: Urgency,
    ) -> Result<(), Error> {
        let (progress, edits) = (Cow::Borrowed(progress), edits.map(Cow::Borrowed).collect());
        self.write(Content::Change { progress, edits }, urgency)
    }

    fn write(&mut self, content: Content, urgency: Urgency) -> Result<(), Error> {
        self.check_whole()?;
        let record = Record { version: VERSION, sequence: self.sequence, content };
        let bytes = serde_json::to_vec(&record).expect("its maps have numbers for keys");
        let spare_bytes = if urgency == Urgency::Usual { SPARE_BYTES } else { 0 };
        let room_bytes = 2 * bytes.len() + 256 + spare_bytes;
        if !self.appender.has_room(room_bytes) {
            self.appender.want_room(room_bytes);
            if let Some(cause) = self.sync()? {
                return Err(Error::disk("grow", &self.folder.manifest())(cause));
            }
        }
        for _copy in 0..2 {
            self.appender.append(&[&bytes]);
            self.sync()?;
        }
        self.sequence += 1;
        Ok(())
    }

    /// Returns why the room did not grow, if it should have.
    fn sync(&mut self) -> Result<Option<io::Error>, Error> {
        let Some(batch) = self.appender.take_batch() else { return Ok(None) };
        let written = self.writer.write(batch);
        self.is_broken = written.is_err();
        let synced = written.map_err(Error::not_durable)?;
        let no_room = synced.no_room().map(|cause| io::Error::from(cause.kind()));
        self.appender.finish_batch(synced);
        Ok(no_room)
    }

    fn check_whole(&self) -> Result<(), Error> {
        match self.is_broken {
            true => Err(Error::Fatal("an earlier write to the catalog failed".into())),
            false => Ok(()),
        }
    }
}

impl Manifest {
    /// The whole manifest in one record, as a partition's snapshot or a backup holds it.
    pub fn to_head(&self) -> Vec<u8> {
        let content = Content::Snapshot(Cow::Borrowed(self));
        let record = Record { version: HEAD_VERSION, sequence: 0, content };
        serde_json::to_vec(&record).expect("its maps have numbers for keys")
    }

    pub fn from_head(head: &[u8]) -> Result<Self, Error> {
        match parse(head)?.map(|record| record.content) {
            Some(Content::Snapshot(manifest)) if manifest.role().is_partition() => {
                Ok(manifest.into_owned())
            }
            _ => Err(Error::Unusable("its saved catalog is malformed".into())),
        }
    }
}

/// Reads the manifest, and says at most how many of its records are lost. `None` means that no lane
/// has been written.
pub fn load(folder: &Folder) -> Result<Option<(Manifest, u64)>, Error> {
    let path = folder.manifest();
    let lanes = journal::lanes(&*folder.disk, &path).map_err(Error::disk("list", &path))?;
    for &lane in lanes.iter().rev() {
        if let Some(loaded) = load_lane(folder, lane)? {
            return Ok(Some(loaded));
        }
    }
    Ok(None)
}

fn load_lane(folder: &Folder, lane: u64) -> Result<Option<(Manifest, u64)>, Error> {
    let unreadable = || {
        let path = folder.manifest();
        let advice = "restore the data folder from a backup, or move it away to start afresh";
        Error::Unusable(format!(
            "the catalog in {} is damaged beyond repair; {advice}",
            path.display()
        ))
    };
    let mut reader = LaneReader::open(folder.disk.clone(), &folder.manifest(), lane, 0)?;
    let (mut manifest, mut next, mut lost_records, mut is_damaged) = (None, 0, 0, false);
    loop {
        let bytes = match reader.next_entry() {
            Ok(Some((bytes, _))) => bytes,
            Ok(None) if is_damaged && manifest.is_none() => return Err(unreadable()),
            Ok(None) => {
                let lost_records = lost_records + if is_damaged { UNCOUNTED_RECORDS } else { 0 };
                return Ok(manifest.map(|manifest| (manifest, lost_records)));
            }
            Err(journal::Error::Damaged { path, offset, reason }) => {
                let path = path.display();
                tracing::warn!("the catalog file {path} is damaged at offset {offset}: {reason}");
                is_damaged = true;
                reader.skip_damage()?;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        is_damaged = false;
        let record = parse(bytes)?.ok_or_else(unreadable)?;
        let Some(skipped) = record.sequence.checked_sub(next) else { continue };
        (next, lost_records) = (record.sequence + 1, lost_records + skipped);
        match (record.content, &mut manifest) {
            (Content::Snapshot(snapshot), _) => manifest = Some(snapshot.into_owned()),
            (Content::Change { progress, edits }, Some(manifest)) => {
                edits.iter().for_each(|edit| manifest.apply(edit));
                manifest.trim_outboxes();
                manifest.progress = progress.into_owned();
            }
            (Content::Change { .. }, None) => return Err(unreadable()),
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Option<Record<'static>>, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    match serde_json::from_slice(bytes) {
        Ok(Versioned { version }) if version > VERSION => {
            Err(Error::newer("the data folder", version))
        }
        _ => Ok(serde_json::from_slice(bytes).ok()),
    }
}
