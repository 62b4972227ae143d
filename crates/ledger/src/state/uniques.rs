//! The distinct devices of a campaign, in a day or in all.
//!
//! A sketch takes up to 64 KiB, too much to keep in memory or to rewrite at each checkpoint for
//! every campaign. So new entries gather in a short tail, full tails are stored as chunks, and
//! chunks are folded into the stored sketch once they outweigh it or are many.

use std::io;

use bidtally_expr::Value;
use bidtally_rollup::prefetch;
use bidtally_rollup::sketch::{Sketch, entry_of, put_entries};

use super::calendar::DayNumber;
use crate::records::codec::{Blob, NEVER, RecordDecoder, Writer};
use crate::records::key::{Family, Key};
use crate::records::{Records, damaged};

const CHUNK_ENTRIES: usize = 128;
const CHUNKS_MIN: u32 = 8;
const CHUNKS_MAX: u32 = 64;

/// Stands for all days.
pub const LIFETIME: DayNumber = DayNumber::MIN;

/// The same entry as `approx_count_distinct(device)` gives.
#[inline]
pub fn entry(device: &str, buffer: &mut Vec<u8>) -> u32 {
    entry_of(Value::String(device), buffer)
}

/// Whose set it is: a campaign's number, and a day.
#[derive(Clone, Copy)]
pub struct Owner(pub u32, pub DayNumber);

impl Owner {
    /// The sketch is part 0, and the chunks follow.
    fn key(self, part: u32) -> Key {
        Key::numbered(Family::Uniques, self.0, self.1, part.into())
    }
}

#[derive(Default)]
pub struct Uniques {
    tail: Vec<u32>,
    chunks: u32,
    sketch_bytes: u32,
    /// Known until the next entry comes.
    estimate: Option<u64>,
}

impl Uniques {
    /// Starts loading the place of the next entry.
    #[inline]
    pub fn warm(&self) {
        prefetch(&self.tail, self.tail.len());
    }

    #[inline]
    pub fn insert(&mut self, records: &mut Records, owner: Owner, entry: u32) -> io::Result<()> {
        self.estimate = None;
        self.tail.push(entry);
        if self.tail.len() < CHUNK_ENTRIES { Ok(()) } else { self.store_tail(records, owner) }
    }

    #[cold]
    fn store_tail(&mut self, records: &mut Records, owner: Owner) -> io::Result<()> {
        let sketch_chunks = self.sketch_bytes / (CHUNK_ENTRIES * size_of::<u32>()) as u32;
        // Campaigns that grow alike should not all fold at once.
        let chunks_max = sketch_chunks.clamp(CHUNKS_MIN, CHUNKS_MAX) + owner.0 % CHUNKS_MIN;
        if self.chunks < chunks_max {
            self.chunks += 1;
            records.save_with(owner.key(self.chunks), NEVER, |out| self.put_tail(out.rest()));
        } else {
            let sketch = self.sketch(records, owner)?;
            records.save_with(owner.key(0), NEVER, |out| {
                sketch.put(out.rest());
                self.sketch_bytes = out.rest().len() as u32;
            });
            (1..=self.chunks).for_each(|part| records.remove(owner.key(part)));
            self.chunks = 0;
        }
        self.tail.clear();
        Ok(())
    }

    fn put_tail(&mut self, out: &mut Vec<u8>) {
        self.tail.sort_unstable();
        put_entries(out, &self.tail);
    }

    fn sketch(&mut self, records: &mut Records, owner: Owner) -> io::Result<Sketch> {
        let (mut sketch, mut stored) = (Sketch::default(), Blob::default());
        self.put_tail(&mut stored.0);
        sketch.absorb(&mut &stored.0[..]).ok_or_else(|| damaged(owner.key(0)))?;
        for part in u32::from(self.sketch_bytes == 0)..=self.chunks {
            records.load(owner.key(part), &mut stored)?;
            sketch.absorb(&mut &stored.0[..]).ok_or_else(|| damaged(owner.key(part)))?;
        }
        Ok(sketch)
    }

    /// Whether [`estimate`](Self::estimate) has nothing to work out.
    pub fn is_estimated(&self) -> bool {
        self.estimate.is_some()
    }

    pub fn estimate(&mut self, records: &mut Records, owner: Owner) -> io::Result<u64> {
        let estimate = match self.estimate {
            Some(known) => known,
            None => self.sketch(records, owner)?.estimate(),
        };
        Ok(*self.estimate.insert(estimate))
    }

    pub fn clear(&mut self) {
        self.tail.clear();
        (self.chunks, self.sketch_bytes, self.estimate) = (0, 0, None);
    }

    pub fn put(&self, out: &mut Writer) {
        out.number(self.chunks);
        out.number(self.sketch_bytes);
        out.number(self.estimate.map_or(0, |estimate| estimate.saturating_add(1)));
        out.count(self.tail.len());
        out.rest().extend(self.tail.iter().flat_map(|entry| entry.to_le_bytes()));
    }

    pub fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.chunks, self.sketch_bytes) = (from.number()?, from.number()?);
        self.estimate = from.number::<u64>()?.checked_sub(1);
        let len = from.count()?.checked_mul(size_of::<u32>())?;
        let entries = from.rest().split_off(..len)?.as_chunks().0;
        self.tail.extend(entries.iter().copied().map(u32::from_le_bytes));
        Some(())
    }
}
