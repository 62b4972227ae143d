//! Keeps a run's booked rows in a temporary file, until it is known that the run publishes.
//!
//! ```text
//! row   length u32, little-endian | the stored form
//! ```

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

    pub fn push(&mut self, row: &Row) -> io::Result<()> {
        self.row.clear();
        row.put(&mut self.row);
        self.rows += 1;
        self.out.write_all(&(self.row.len() as u32).to_le_bytes())?;
        self.out.write_all(&self.row)
    }

    pub fn finish(self) -> io::Result<SpooledEvents> {
        Ok(SpooledEvents { file: self.out.into_inner()?, rows: self.rows })
    }
}

impl Counted {
    /// Sends a sink every booked row, and returns how many there are.
    pub(super) fn publish_events(
        &self,
        sink: &mut NamedSink,
        Publication { writer, replace, .. }: Publication,
    ) -> Result<u64, RunError> {
        let Some(spooled) = &self.events else { return Ok(0) };
        let spill_error = |cause| self.options.spill_error(cause);
        // The books are gone, so their memory is free.
        let bytes_max = (self.budget.books_bytes / 4).min(BATCH_BYTES_MAX);
        let events =
            EventWriter::new(&self.plan, sink.wants.batching.rows, bytes_max).of_run(replace);
        let mut input = BufReader::with_capacity(BUFFER_BYTES, &spooled.file);
        input.rewind().map_err(spill_error)?;
        let (mut rows, mut row, mut number) = (Rows::default(), Vec::new(), 0);
        for left in (0..spooled.rows).rev() {
            read_row(&mut input, &mut row).map_err(spill_error)?;
            rows.push(|out| out.extend_from_slice(&row));
            if left == 0 || events.is_full(&rows) {
                number += 1;
                let sent =
                    events.write(&mut *sink.sink, writer, number, &std::mem::take(&mut rows));
                sent.map_err(|cause| RunError::Sink { name: sink.name.clone(), cause })?;
            }
        }
        Ok(spooled.rows)
    }
}

fn read_row(input: &mut impl Read, row: &mut Vec<u8>) -> io::Result<()> {
    let mut len = [0; 4];
    input.read_exact(&mut len)?;
    row.resize(u32::from_le_bytes(len) as usize, 0);
    input.read_exact(row)
}
