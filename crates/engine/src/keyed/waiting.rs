//! The records of a join that wait for their match: when they look again, and how they are stored.
//!
//! They are in files by arrival, and under no index. A few look again whenever the join has
//! remembered something. When there are many, each looks again once it is twice as old, or sooner if
//! all can at little cost. So keys which never match cost some rewrites and no memory.
//! Each looks a last time at the end of its wait.

use bidtally_expr::Nanos;
use bidtally_keyed::{Bundles, own_time};
use bidtally_state::Error;
use bidtally_state::folder::Files;
use bidtally_state::manifest::{OutboxFile, Queue, Span, WaitingFile};
use bidtally_state::outbox::Outgoing;

use super::enqueue;
use super::stage::{Input, Placed};

const PAUSE_MIN: Nanos = 1_000_000_000;
/// The longest pause is this for each record that waits, which is about twenty times its look.
const PAUSE_PER_RECORD: Nanos = 10_000;
/// A file holds at most this part of a slice, since it is rewritten whenever any of it is due.
const FILE_DIVISOR: usize = 16;
/// Files of up to this part of a slice look again whenever records come.
const EAGER_DIVISOR: usize = 32;

/// What decides whether a join's waiting records look again in a slice.
pub(super) struct Occasion {
    pub now: Nanos,
    /// A record that arrived before this has come to the end of its wait.
    pub given_up_before: Nanos,
    /// How many keys the join will have remembered, at least, once it has taken this slice.
    pub remembered: u64,
    pub has_input: bool,
    pub is_flush: bool,
    pub slice_bytes: usize,
}

impl Occasion {
    /// Takes the files that are due out of `files`, up to about a slice of them.
    pub fn take_due(&self, files: &mut Vec<WaitingFile>) -> Vec<WaitingFile> {
        let mut room = self.slice_bytes as u64;
        let mut eager_room = if self.has_input { room / EAGER_DIVISOR as u64 } else { 0 };
        let records: u64 = files.iter().map(|file| file.records).sum();
        let pause_max = (records as Nanos).saturating_mul(PAUSE_PER_RECORD);
        // The newest are the likeliest to find their matches.
        files.sort_by_key(|file| std::cmp::Reverse(file.arrivals.1));
        let is_taken = |file: &mut WaitingFile| {
            let is_due = self.is_due(file, pause_max) && room > 0;
            let is_eager = !is_due && file.stored.len <= eager_room;
            let spent = if is_due { &mut room } else { &mut eager_room };
            *spent = spent.saturating_sub(file.stored.len * u64::from(is_due || is_eager));
            is_due || is_eager
        };
        files.extract_if(.., is_taken).collect()
    }

    fn is_due(&self, file: &WaitingFile, pause_max: Nanos) -> bool {
        let pause = file.tried_at.saturating_sub(file.arrivals.1).min(pause_max).max(PAUSE_MIN);
        let has_paused = self.now.abs_diff(file.tried_at) >= pause.unsigned_abs();
        file.arrivals.0 < self.given_up_before
            || file.remembered < self.remembered && (has_paused || self.is_flush)
    }

    /// Stores the records that go on waiting, and notes each file in `written`.
    pub fn store(
        &self,
        mut records: Vec<Placed>,
        (inputs, files): (&[Input], &Files),
        written: &mut Vec<u64>,
    ) -> Result<Vec<WaitingFile>, Error> {
        records.sort_unstable_by_key(|(_, record)| (record.at, record.hash));
        let (mut stored, mut records) = (Vec::new(), records.into_iter().peekable());
        while records.peek().is_some() {
            let (mut bundles, mut count) = (Bundles::default(), 0);
            let (mut arrivals, mut times) = (Span::EMPTY, Span::EMPTY);
            let has_room = |bundles: &Bundles| bundles.bytes() <= self.slice_bytes / FILE_DIVISOR;
            // Twins stay in one file, since their rows' ids are counted off together.
            let mut last = None;
            while let Some((input, record)) =
                records.next_if(|(_, it)| has_room(&bundles) || last == Some((it.at, it.hash)))
            {
                last = Some((record.at, record.hash));
                bundles.push(&inputs[input].bundle.shape, record);
                arrivals = arrivals.with(record.at);
                (times, count) = (times.with(own_time(&record).unwrap_or(record.at)), count + 1);
            }
            let (tried_at, remembered) = (self.now, self.remembered);
            stored.extend(write(&mut bundles, files, written)?.map(|stored| WaitingFile {
                stored,
                records: count,
                arrivals,
                times,
                tried_at,
                remembered,
            }));
        }
        Ok(stored)
    }
}

/// Makes some records durable, if there are any, and notes the file in `written`.
pub(super) fn write(
    bundles: &mut Bundles,
    files: &Files,
    written: &mut Vec<u64>,
) -> Result<Option<OutboxFile>, Error> {
    let mut rows = Outgoing::new(Queue::Keyed);
    enqueue(bundles.take(), &mut rows);
    if !rows.is_empty() {
        rows.store(files)?;
    }
    written.extend(rows.stored.map(|stored| stored.file));
    Ok(rows.stored)
}
