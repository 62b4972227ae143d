//! Keeps a run's rows for sinks in a temporary file, until it is known that the run publishes.
//!
//! ```text
//! row   length u32, little-endian | the stored form
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use bidtally_connector::NamedSink;
use bidtally_ledger::Row;
use bidtally_state::outbox::{EventWriter, Rows};

use crate::{Counted, Publication, RunError};

const BUFFER_BYTES: usize = 64 << 10;
const BATCH_BYTES_MAX: usize = 64 << 20;

pub(super) struct EventSpool {
    out: BufWriter<File>,
    row: Vec<u8>,
    rows: u64,
}

pub(super) struct SpooledEvents {
    file: File,
    pub rows: u64,
}

impl EventSpool {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(folder)?);
        Ok(Self { out, row: Vec::new(), rows: 0 })
    }

    /// The last of some spools, which is made if there is none.
    pub fn last_of<'a>(spools: &'a mut Vec<Self>, folder: &Path) -> io::Result<&'a mut Self> {
        if spools.is_empty() {
            spools.push(Self::create(folder)?);
        }
        let last = spools.len() - 1;
        Ok(&mut spools[last])
    }

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        let mut stored = std::mem::take(&mut self.row);
        stored.clear();
        row.put(&mut stored);
        self.push_stored(&stored).inspect(|()| self.row = stored)
    }

    pub fn push_stored(&mut self, row: &[u8]) -> io::Result<()> {
        self.rows += 1;
        self.out.write_all(&(row.len() as u32).to_le_bytes())?;
        self.out.write_all(row)
    }

    pub fn finish(self) -> io::Result<SpooledEvents> {
        Ok(SpooledEvents { file: self.out.into_inner()?, rows: self.rows })
    }
}

impl SpooledEvents {
    /// Reads the rows in order.
    pub fn read(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let mut input = BufReader::with_capacity(BUFFER_BYTES, &self.file);
        (0..self.rows).map(move |number| {
            if number == 0 {
                input.rewind()?;
            }
            let mut len = [0; 4];
            input.read_exact(&mut len)?;
            let mut row = vec![0; u32::from_le_bytes(len) as usize];
            input.read_exact(&mut row).map(|()| row)
        })
    }
}

impl Counted {
    /// The rows of a stream, or else the booked ones, that were kept for sinks.
    pub(super) fn kept_rows(&self, stream: Option<usize>) -> u64 {
        self.events.get(&stream).into_iter().flatten().map(|spool| spool.rows).sum()
    }

    /// Sends a sink every row that it wants.
    pub(super) fn publish_events(
        &self,
        sink: &mut NamedSink,
        Publication { writer, replace, .. }: Publication,
    ) -> Result<(), RunError> {
        let stream = sink.wants.stream;
        // The books are gone and the totals are written, so their memory is free.
        let bytes_max =
            (self.budget.books_bytes.max(self.budget.share_bytes) / 4).min(BATCH_BYTES_MAX);
        let events = EventWriter::new(&self.plan, stream, sink.wants.batching.rows, bytes_max);
        let (events, mut rows, mut number) = (events.of_run(replace), Rows::default(), 0);
        let stored = self.events.get(&stream).into_iter().flatten().flat_map(SpooledEvents::read);
        for (left, row) in (0..self.kept_rows(stream)).rev().zip(stored) {
            let row = row.map_err(|cause| self.options.spill_error(cause))?;
            rows.push(|out| out.extend_from_slice(&row));
            if left == 0 || events.is_full(&rows) {
                number += 1;
                let sent =
                    events.write(&mut *sink.sink, writer, number, &std::mem::take(&mut rows));
                sent.map_err(|cause| RunError::Sink { name: sink.name.clone(), cause })?;
            }
        }
        Ok(())
    }

    /// The rows that sinks get one by one, by their stream. `None` stands for the booked ones.
    pub(super) fn rows_for(&self, sinks: &[Vec<NamedSink>]) -> BTreeMap<Option<usize>, u64> {
        let takers = sinks.iter().flatten().filter(|sink| sink.wants.events);
        takers.map(|sink| (sink.wants.stream, self.kept_rows(sink.wants.stream))).collect()
    }
}
