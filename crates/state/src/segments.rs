//! Writes segment files, and opens the sorted runs in them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::Arc;

use bidtally_rollup::{Section, SectionReader, SegmentWriter};
use bidtally_store::{File, FileReader, FileWriter};

use crate::Error;
use crate::folder::Files;
use crate::manifest::SortedRun;

/// A durable segment. It counts for nothing until the manifest names it.
#[derive(Debug)]
pub struct Written {
    pub file: u64,
    pub sections: Vec<Section>,
}

pub fn write(
    files: &Files,
    fill: impl FnOnce(&mut SegmentWriter<FileWriter>) -> io::Result<()>,
) -> Result<Written, Error> {
    let (file, sections) = files.write(|file| {
        let mut writer = SegmentWriter::new(FileWriter::paced(file.clone()));
        fill(&mut writer)?;
        Ok(writer.finish()?.1)
    })?;
    Ok(Written { file, sections })
}

/// Opens each file once. An open file stays readable even if it is then removed.
pub struct Opener<'a> {
    files: &'a Files,
    open: BTreeMap<u64, Arc<dyn File>>,
}

impl<'a> Opener<'a> {
    pub fn new(files: &'a Files) -> Self {
        Self { files, open: BTreeMap::new() }
    }

    pub fn open_files(&self) -> usize {
        self.open.len()
    }

    pub fn reader(&mut self, run: &SortedRun) -> Result<FileReader, Error> {
        let file = match self.open.entry(run.file) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.files.open(run.file)?),
        };
        Ok(FileReader::new(file.clone(), run.offset..run.offset.saturating_add(run.len)))
    }

    pub fn readers(&mut self, runs: &[SortedRun]) -> Result<Vec<FileReader>, Error> {
        runs.iter().map(|run| self.reader(run)).collect()
    }
}

/// Reads a sorted run through, and says whether it passes its checksums.
pub fn is_whole(files: &Files, run: &SortedRun) -> Result<bool, Error> {
    let reader = match Opener::new(files).reader(run) {
        Err(Error::Damaged(_)) => return Ok(false),
        reader => reader?,
    };
    let read = SectionReader::new(reader).and_then(|mut rows| {
        while rows.next_row()?.is_some() {}
        Ok(())
    });
    match read {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => Ok(false),
        Err(cause) => Err(Error::disk("read", &files.path(run.file))(cause)),
    }
}
