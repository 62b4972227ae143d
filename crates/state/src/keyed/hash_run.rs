//! A hash run: an immutable file of records in the order of their hashes.
//!
//! Hashes are spread evenly, so a record's bucket follows from its hash alone, and no index is
//! needed. Each bucket has a Bloom filter, which spares the disk for most keys that are not there.
//! The pages of filters take 2.5 bytes a record, and are read from the disk if memory has no room.
//!
//! # Layout
//!
//! Numbers are little-endian. Offsets count from the start of the file. A checksum is the CRC-32 of
//! the rest of its page or bucket. The manifest has the number of records, and so of pages.
//!
//! ```text
//! file    "BTHR" | version u32 | page+ | bucket*
//! page    start of its first bucket u64 | slot{24} | checksum u32
//! slot    filter u32{8} | end of its bucket u64
//! bucket  length u32 | record+ | checksum u32, or nothing if it is empty
//! ```

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use bidtally_store::codec::{checksum, unseal};
use bidtally_store::{File, FileReader, FileWriter};

use super::{Record, share_of};
use crate::Error;
use crate::folder::Files;
use crate::manifest::{HashRunFile, Span};

const HEADER: [u8; 8] = *b"BTHR\x01\0\0\0";
/// With this many in a bucket, about one in 700 of the keys that are not there passes its filter.
const BUCKET_RECORDS: u64 = 16;
const PAGE_SLOTS: usize = 24;
const FILTER_BYTES: usize = 32;
const SLOT_BYTES: usize = FILTER_BYTES + 8;
const PAGE_BYTES: usize = 8 + PAGE_SLOTS * SLOT_BYTES + 4;
const BUFFER_BYTES: usize = 256 << 10;

impl HashRunFile {
    /// The memory that its filters take.
    pub fn filter_bytes(&self) -> usize {
        pages_for(self.records) as usize * PAGE_BYTES
    }

    fn buckets_start(&self) -> u64 {
        (HEADER.len() + self.filter_bytes()) as u64
    }
}

fn pages_for(records: u64) -> u64 {
    records.div_ceil(BUCKET_RECORDS * PAGE_SLOTS as u64).max(1)
}

/// One bit in each word of a filter. The lowest bit of a hash says nothing, so it is left out.
#[inline]
fn filter_bits(hash: u128) -> [u32; 8] {
    std::array::from_fn(|word| 1 << ((hash as u64 >> (1 + 5 * word)) & 31))
}

/// Writes a durable run. `fill` must push exactly `records`, in the order of their hashes.
pub fn write(
    files: &Files,
    records: u64,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> Result<HashRunFile, Error> {
    let (file, stored) = files.write(|file| {
        let stored = HashRunFile { file: 0, records, len: 0, arrivals: Span::EMPTY };
        let out =
            |at| BufWriter::with_capacity(BUFFER_BYTES, FileWriter::paced(file.clone()).at(at));
        let mut writer = Writer {
            pages: out(0),
            buckets: out(stored.buckets_start()),
            stored: HashRunFile { len: stored.buckets_start(), ..stored },
            bucket_count: pages_for(records) * PAGE_SLOTS as u64,
            number: 0,
            page: Vec::new(),
            bucket: Vec::new(),
            filter: [0; 8],
        };
        writer.pages.write_all(&HEADER)?;
        fill(&mut writer)?;
        writer.end_buckets_before(writer.bucket_count)?;
        writer.pages.flush()?;
        writer.buckets.flush()?;
        Ok(writer.stored)
    })?;
    Ok(HashRunFile { file, ..stored })
}

pub struct Writer {
    pages: BufWriter<FileWriter>,
    buckets: BufWriter<FileWriter>,
    stored: HashRunFile,
    bucket_count: u64,
    /// Of the bucket that is being filled.
    number: u64,
    page: Vec<u8>,
    bucket: Vec<u8>,
    filter: [u32; 8],
}

impl Writer {
    #[inline]
    pub fn push(&mut self, record: Record) -> io::Result<()> {
        self.end_buckets_before(share_of(record.hash, self.bucket_count))?;
        self.filter.iter_mut().zip(filter_bits(record.hash)).for_each(|(word, bit)| *word |= bit);
        self.stored.arrivals = self.stored.arrivals.with(record.at);
        record.put(&mut self.bucket);
        Ok(())
    }

    fn end_buckets_before(&mut self, number: u64) -> io::Result<()> {
        while self.number < number {
            if self.page.is_empty() {
                self.page.extend(self.stored.len.to_le_bytes());
            }
            if !self.bucket.is_empty() {
                let len = u32::try_from(self.bucket.len()).map_err(io::Error::other)?;
                self.buckets.write_all(&len.to_le_bytes())?;
                self.buckets.write_all(&self.bucket)?;
                self.buckets.write_all(&checksum(&[&self.bucket]).to_le_bytes())?;
                self.stored.len += u64::from(len) + 8;
                self.bucket.clear();
            }
            let filter = std::mem::take(&mut self.filter).map(u32::to_le_bytes);
            self.page.extend_from_slice(filter.as_flattened());
            self.page.extend(self.stored.len.to_le_bytes());
            self.number += 1;
            if self.number.is_multiple_of(PAGE_SLOTS as u64) {
                self.page.extend(checksum(&[&self.page]).to_le_bytes());
                self.pages.write_all(&self.page)?;
                self.page.clear();
            }
        }
        Ok(())
    }
}

/// An open run. It stays readable even if its file is then removed.
pub struct HashRun {
    pub stored: HashRunFile,
    file: Arc<dyn File>,
    /// Every page, or none.
    pages: Vec<[u8; PAGE_BYTES]>,
}

impl HashRun {
    pub fn open(files: &Files, stored: HashRunFile, loads_filters: bool) -> Result<Self, Error> {
        let mut run = Self { stored, file: files.open(stored.file)?, pages: Vec::new() };
        let mut load = || {
            let mut header = [0; HEADER.len()];
            run.read(0, &mut header)?;
            if loads_filters {
                let mut pages = vec![[0; PAGE_BYTES]; pages_for(stored.records) as usize];
                run.read(HEADER.len() as u64, pages.as_flattened_mut())?;
                pages.iter().try_for_each(|page| checked(page).map(drop))?;
                run.pages = pages;
            }
            // A later format comes with a later manifest, which would have been refused by now.
            if header == HEADER { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
        };
        load().map_err(|cause| files.unreadable(stored.file, cause))?;
        Ok(run)
    }

    pub fn has_filters(&self) -> bool {
        !self.pages.is_empty()
    }

    /// Gives each record that has one of these hashes, with that hash's index. Hashes that rise
    /// share reads, and are quicker.
    pub fn find(&self, hashes: &[u128], mut found: impl FnMut(usize, Record)) -> io::Result<()> {
        let bucket_count = pages_for(self.stored.records) * PAGE_SLOTS as u64;
        let (mut read_page, mut page_read) = ([0; PAGE_BYTES], None);
        let (mut bucket, mut bucket_read) = (Vec::new(), None);
        for (index, &hash) in hashes.iter().enumerate() {
            let number = share_of(hash, bucket_count) as usize;
            let (page_number, slot) = (number / PAGE_SLOTS, number % PAGE_SLOTS);
            if !self.has_filters() && page_read.replace(page_number) != Some(page_number) {
                self.read((HEADER.len() + page_number * PAGE_BYTES) as u64, &mut read_page)?;
                checked(&read_page)?;
            }
            // The slot, behind the offset at which its bucket starts.
            let page = self.pages.get(page_number).unwrap_or(&read_page);
            let slot = &page[slot * SLOT_BYTES..][..8 + SLOT_BYTES];
            let words = slot[8..].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
            if words.zip(filter_bits(hash)).fold(0, |lacks, (word, bit)| lacks | bit & !word) != 0 {
                continue;
            }
            if bucket_read.replace(number) != Some(number) {
                let offsets = slot.as_chunks().0;
                let [start, end] = [offsets[0], offsets[5]].map(u64::from_le_bytes);
                bucket.resize(end.saturating_sub(start + 4) as usize, 0);
                self.read(start + 4, &mut bucket)?;
                let len = checked(&bucket)?.len();
                bucket.truncate(len);
            }
            Record::all(&bucket).filter(|it| it.hash == hash).for_each(|it| found(index, it));
        }
        Ok(())
    }

    /// Reads all its records in order.
    pub fn scan(&self) -> Scan {
        let range = self.stored.buckets_start()..self.stored.len;
        let left_bytes = range.end.saturating_sub(range.start);
        let input =
            BufReader::with_capacity(BUFFER_BYTES, FileReader::new(self.file.clone(), range));
        Scan { input, left_bytes, bucket: Vec::new(), offset: 0 }
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let is_whole = self.file.read_at(offset, buffer)? == buffer.len();
        if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

fn checked(sealed: &[u8]) -> io::Result<&[u8]> {
    unseal(sealed).ok_or(io::ErrorKind::InvalidData.into())
}

pub struct Scan {
    input: BufReader<FileReader>,
    left_bytes: u64,
    bucket: Vec<u8>,
    /// Of the next record in `bucket`.
    offset: usize,
}

impl Scan {
    /// The hash of the record that [`take`](Self::take) gives next, or `None` at the end.
    #[inline]
    pub fn next_hash(&mut self) -> io::Result<Option<u128>> {
        if self.offset == self.bucket.len() && self.left_bytes > 0 {
            self.read_bucket()?;
        }
        Ok(self.bucket[self.offset..].first_chunk().map(|hash| u128::from_le_bytes(*hash)))
    }

    #[inline]
    pub fn take(&mut self) -> io::Result<Record<'_>> {
        let mut rest = &self.bucket[self.offset..];
        let record = Record::take(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
        self.offset = self.bucket.len() - rest.len();
        Ok(record)
    }

    fn read_bucket(&mut self) -> io::Result<()> {
        let mut len = [0; 4];
        self.input.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        let left = self.left_bytes.checked_sub(len as u64 + 8);
        (self.left_bytes, self.offset) = (left.ok_or(io::ErrorKind::InvalidData)?, 0);
        self.bucket.resize(len + 4, 0);
        self.input.read_exact(&mut self.bucket)?;
        checked(&self.bucket)?;
        self.bucket.truncate(len);
        Ok(())
    }
}

/// Reads a run through, and says whether it passes its checksums.
pub fn is_whole(files: &Files, stored: HashRunFile) -> Result<bool, Error> {
    let read = HashRun::open(files, stored, true).and_then(|run| {
        let mut scan = run.scan();
        let mut read = || {
            while scan.next_hash()?.is_some() {
                scan.take()?;
            }
            Ok(())
        };
        read().map_err(|cause| files.unreadable(stored.file, cause))
    });
    match read {
        Err(Error::Damaged(_)) => Ok(false),
        read => read.map(|()| true),
    }
}
