//! Sorted totals that are set aside, in memory or in a temporary file.
//!
//! A spill is a segment, and then an index of its sections in (rollup, window) order. The index is
//! streamed like the rows, so many spills of many windows take no more memory than of one.
//!
//! ```text
//! entry  rollup's index u64, window i64, offset u64, length u64, events u64
//! ```

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::Plan;
use bidtally_rollup::{SegmentWriter, Tables, merge};
use tempfile::SpooledData;

use crate::windows::Steps;

const ENTRY_BYTES: usize = 40;

pub(super) struct Spill {
    store: Store,
    /// Where the segment starts in the store. The index follows it.
    start: u64,
    index: Range<u64>,
}

enum Store {
    Memory(Vec<u8>),
    File(Arc<File>),
}

/// Where one window's section lies in a spill's store.
pub(super) struct Entry {
    /// The rollup's index in the plan, and the window's start.
    pub window: (usize, Nanos),
    pub section: Range<u64>,
    pub events: u64,
}

impl Spill {
    /// Sorts tables into a spill, which stays in memory unless it needs more than `memory_bytes`.
    pub fn spooled(
        plan: &Plan,
        tables: &Tables,
        memory_bytes: usize,
        folder: &Path,
    ) -> io::Result<Self> {
        let mut out = tempfile::spooled_tempfile_in(memory_bytes, folder);
        let (start, index) = write(plan, &mut out, |segment| tables.write(segment))?;
        let store = match out.into_inner() {
            SpooledData::InMemory(bytes) => Store::Memory(bytes.into_inner()),
            SpooledData::OnDisk(file) => Store::File(Arc::new(file)),
        };
        Ok(Self { store, start, index })
    }

    pub fn bytes(&self) -> u64 {
        self.index.end - self.start
    }

    pub fn read(&self, range: Range<u64>) -> Box<dyn Read + Send + '_> {
        match &self.store {
            Store::Memory(bytes) => Box::new(&bytes[range.start as usize..range.end as usize]),
            Store::File(file) => Box::new(FileRange { file, left: range }),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = io::Result<Entry>> + Send {
        let mut index = BufReader::with_capacity(4 << 10, self.read(self.index.clone()));
        self.index.clone().step_by(ENTRY_BYTES).map(move |_| {
            let mut words = [[0; 8]; ENTRY_BYTES / 8];
            index.read_exact(words.as_flattened_mut())?;
            let [rollup, window, offset, len, events] = words.map(u64::from_le_bytes);
            let start = self.start + offset;
            Ok(Entry {
                window: (rollup as usize, window as Nanos),
                section: start..start + len,
                events,
            })
        })
    }
}

/// A file with no name that holds any number of spills. Its space is freed with the last of them.
pub(super) struct SpillFile(Arc<File>);

impl SpillFile {
    pub fn create(folder: &Path) -> io::Result<Self> {
        Ok(Self(Arc::new(tempfile::tempfile_in(folder)?)))
    }

    pub fn append_tables(&self, plan: &Plan, tables: &Tables) -> io::Result<Spill> {
        self.append(plan, |segment| tables.write(segment))
    }

    pub fn append_merged(&self, plan: &Plan, spills: &[Spill]) -> io::Result<Spill> {
        self.append(plan, |segment| {
            Steps::new(plan, spills).try_for_each(|window| {
                let window = window?;
                merge(window.rollup, window.start, window.sections(), segment)
            })
        })
    }

    fn append(
        &self,
        plan: &Plan,
        fill: impl FnOnce(&mut SegmentWriter<&mut Arc<File>>) -> io::Result<()>,
    ) -> io::Result<Spill> {
        let mut file = self.0.clone();
        let (start, index) = write(plan, &mut file, fill)?;
        Ok(Spill { store: Store::File(file), start, index })
    }
}

/// Appends a spill, and returns where it and its index lie. `fill` writes sections in order.
fn write<W: Write + Seek>(
    plan: &Plan,
    out: &mut W,
    fill: impl FnOnce(&mut SegmentWriter<&mut W>) -> io::Result<()>,
) -> io::Result<(u64, Range<u64>)> {
    let start = out.stream_position()?;
    let mut segment = SegmentWriter::new(out);
    fill(&mut segment)?;
    let (out, sections) = segment.finish()?;

    let index_start = out.stream_position()?;
    let mut index = BufWriter::new(out);
    let mut rollup = 0;
    for section in &sections {
        while plan.rollups[rollup].id != section.rollup {
            rollup += 1;
        }
        let words =
            [rollup as u64, section.window as u64, section.offset, section.len, section.events];
        index.write_all(words.map(u64::to_le_bytes).as_flattened())?;
    }
    index.flush()?;
    Ok((start, index_start..index_start + (sections.len() * ENTRY_BYTES) as u64))
}

/// Reads with no cursor, so that threads can share the file.
struct FileRange<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for FileRange<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.left.start)?;
        self.left.start += count as u64;
        Ok(count)
    }
}
