//! Sorts keyed records in a bounded memory: by key, then those to remember first, then by time,
//! and last by content.
//!
//! ```text
//! entry  length u32, little-endian | is_with u8 | record
//! ```

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_keyed::{Address, Bundle, Record, malformed};
use bidtally_store::FileReader;

const BUFFER_BYTES: usize = 32 << 10;

/// Takes each record in order, with whether a join is to remember it.
type Visit<'a> = &'a mut dyn FnMut(bool, Record) -> io::Result<()>;
type Entries<'a> = Box<dyn BufRead + 'a>;

/// The records of one bundle, in order.
pub struct Sorted {
    pub address: Address,
    pub shape: Vec<u8>,
    store: Store,
    /// Where each worker's range of the hashes starts in the store, and then where the last ends.
    bounds: Vec<u64>,
}

enum Store {
    Memory(Vec<u8>),
    File(Arc<File>),
}

impl Sorted {
    /// It is appended to `file` if there is one, and else stays in memory.
    pub fn new(bundle: Bundle, shares: usize, file: Option<&Arc<File>>) -> io::Result<Self> {
        let address = Address::of(&bundle.shape).ok_or_else(malformed)?;
        let (store, bounds) = match file {
            None => {
                let mut bytes = Vec::new();
                let bounds = write_sorted(&bundle, (address, shares), 0, &mut bytes)?;
                (Store::Memory(bytes), bounds)
            }
            Some(file) => {
                let mut out = BufWriter::with_capacity(BUFFER_BYTES, &**file);
                let bounds =
                    write_sorted(&bundle, (address, shares), out.stream_position()?, &mut out)?;
                out.flush()?;
                (Store::File(file.clone()), bounds)
            }
        };
        Ok(Self { address, shape: bundle.shape, store, bounds })
    }

    fn entries(&self, share: usize) -> Entries<'_> {
        let range = self.bounds[share]..self.bounds[share + 1];
        match &self.store {
            Store::Memory(bytes) => Box::new(&bytes[range.start as usize..range.end as usize]),
            Store::File(file) => Box::new(buffered(FileReader::new(file.clone(), range))),
        }
    }
}

fn buffered<R: Read>(input: R) -> BufReader<R> {
    BufReader::with_capacity(BUFFER_BYTES, input)
}

/// Gives the bounds of the shares, for a store in which the first entry is at `offset`.
fn write_sorted(
    bundle: &Bundle,
    (address, shares): (Address, usize),
    mut offset: u64,
    out: &mut impl Write,
) -> io::Result<Vec<u64>> {
    let (mut places, mut rest) = (Vec::new(), &bundle.records[..]);
    while let (start, Some(record)) = (bundle.records.len() - rest.len(), Record::take(&mut rest)) {
        places.push(((record.hash >> 64) as u64, start));
    }
    let record_at = |start: usize| Record::take(&mut &bundle.records[start..]);
    places.sort_unstable_by(|one, other| {
        one.0.cmp(&other.0).then_with(|| record_at(one.1).cmp(&record_at(other.1)))
    });
    let (mut bounds, mut entry) = (Vec::new(), Vec::new());
    for record in places.into_iter().filter_map(|(_, start)| record_at(start)) {
        bounds.resize(record.share(shares) + 1, offset);
        put(address.is_with, record, &mut entry);
        out.write_all(&entry)?;
        offset += entry.len() as u64;
    }
    bounds.resize(shares + 1, offset);
    Ok(bounds)
}

fn put(is_with: bool, record: Record, entry: &mut Vec<u8>) {
    entry.clear();
    entry.extend([0, 0, 0, 0, is_with.into()]);
    record.put(entry);
    let len = (entry.len() - 4) as u32;
    entry[..4].copy_from_slice(&len.to_le_bytes());
}

/// Visits one share of all the records in order. It reads at most `fan_in` inputs at a time, and
/// merges any others through temporary files first.
pub fn merge(
    sorted: &[Sorted],
    (share, fan_in, folder): (usize, usize, &Path),
    visit: Visit,
) -> io::Result<()> {
    enum Part<'a> {
        First(&'a Sorted),
        Merged(FileReader),
    }
    let mut parts = Vec::from_iter(sorted.iter().map(Part::First));
    let open = |part| match part {
        Part::First(sorted) => sorted.entries(share),
        Part::Merged(reader) => Box::new(buffered(reader)),
    };
    while parts.len() > fan_in {
        let file = Arc::new(tempfile::tempfile_in(folder)?);
        let (mut out, mut entry) = (BufWriter::with_capacity(BUFFER_BYTES, &*file), Vec::new());
        let mut unmerged = std::mem::take(&mut parts).into_iter();
        while unmerged.len() > 0 {
            let start = out.stream_position()?;
            interleave(unmerged.by_ref().take(fan_in).map(open), &mut |is_with, record| {
                put(is_with, record, &mut entry);
                out.write_all(&entry)
            })?;
            parts.push(Part::Merged(FileReader::new(file.clone(), start..out.stream_position()?)));
        }
    }
    interleave(parts.into_iter().map(open), visit)
}

fn interleave<'a>(inputs: impl Iterator<Item = Entries<'a>>, visit: Visit) -> io::Result<()> {
    let mut heads = BinaryHeap::new();
    for input in inputs {
        let mut head = Head { rank: Default::default(), entry: Vec::new(), input };
        if head.advance()? {
            heads.push(Reverse(head));
        }
    }
    while let Some(mut least) = heads.peek_mut() {
        let (is_with, record) = least.0.current().ok_or_else(malformed)?;
        visit(is_with, record)?;
        if !least.0.advance()? {
            PeekMut::pop(least);
        }
    }
    Ok(())
}

/// An input, and the entry of it that is next.
struct Head<'a> {
    rank: (u128, bool, Nanos),
    entry: Vec<u8>,
    input: Entries<'a>,
}

impl Head<'_> {
    fn current(&self) -> Option<(bool, Record<'_>)> {
        let (side, mut rest) = self.entry.split_first()?;
        Some((*side == 1, Record::take(&mut rest)?))
    }

    /// Says whether there was another entry.
    fn advance(&mut self) -> io::Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut len = [0; 4];
        self.input.read_exact(&mut len)?;
        self.entry.resize(u32::from_le_bytes(len) as usize, 0);
        self.input.read_exact(&mut self.entry)?;
        let (is_with, record) = self.current().ok_or_else(malformed)?;
        self.rank = (record.hash, !is_with, record.at);
        Ok(true)
    }
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| self.current().cmp(&other.current()))
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}
