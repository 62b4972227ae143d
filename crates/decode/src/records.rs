//! Builds records from any format, and accounts for what becomes of each.
//!
//! Records are read until they fill a batch, and are then judged together.

mod candidates;
mod fit;
mod judge;
mod settle;
mod skips;
mod verdicts;

use std::ops::Range;

use bidtally_expr::{Batch, Lookup, Nanos, Scratch, Selection, Value};
use bidtally_plan::{Lateness, Plan, Stream};

use crate::bounds::{Bounds, give_back};
use crate::csv::Signs;
use crate::fields::Task;
use crate::notes::Notes;
use crate::reject::{Fault, Reject, Report};
use crate::{Decoded, KeyedStep, Origin, Topic, excerpt, fields};
use candidates::Choice;
pub use fit::is_missing_number;
pub(crate) use fit::is_presence;
use skips::Skips;
use verdicts::Verdicts;

/// Enough rows to overlap the tables' cache misses, and few enough to stay in the cache.
const BATCH_BYTES: usize = 16 << 10;
pub(crate) const KEPT_RECORD_BYTES_MAX: usize = 4 << 10;

/// One pass over a body or a chunk.
pub(crate) struct Pass<'a> {
    pub input: &'a [u8],
    origin: Origin<'a>,
    count: &'a mut dyn FnMut(&Decoded),
    pub report: Report,
    pub line_end: u8,
    /// Whether the stream's `encoding` decided how the input was read.
    pub heeds_encoding: bool,
    /// A place in the input and its line. Lines are counted only to report on one.
    known_line: (usize, u64),
}

impl<'a> Pass<'a> {
    pub fn new(
        input: &'a [u8],
        first_line: u64,
        origin: Origin<'a>,
        count: &'a mut dyn FnMut(&Decoded),
    ) -> Self {
        let (report, known_line) = (Report::default(), (0, first_line));
        Self { input, origin, count, report, line_end: b'\n', heeds_encoding: false, known_line }
    }

    fn line_at(&mut self, at: usize) -> u64 {
        let (known, line) = &mut self.known_line;
        if let Some(between) = self.input.get(*known..at) {
            *line += memchr::memchr_iter(self.line_end, between).count() as u64;
            *known = at;
        }
        *line
    }
}

/// The batch being filled. Every record is `begin`, some values, and `end`.
#[derive(Debug)]
pub(crate) struct Records {
    pub stream: Stream,
    pub limits: Bounds,
    pub batch: Batch,
    pub step: Option<Box<dyn KeyedStep>>,
    pub signs: Signs,
    /// No rollup could count a record from before this.
    pub time_min: Nanos,
    /// The batch's records that have been read, and wait to be judged.
    waiting: Vec<Waiting>,
    /// The bytes of text that belong to those.
    kept_text: usize,
    tasks: Vec<Task>,
    selection: Selection,
    verdicts: Verdicts,
    lateness: Lateness,
    scratch: Scratch,
    parameter: Vec<u8>,
    choices: Vec<Choice>,
    skips: Skips,
    notes: Notes,
    lookups: Vec<Lookup>,
}

#[derive(Debug)]
struct Waiting {
    /// Where it lies in the input.
    span: Range<usize>,
    /// Where the text that was read from it ends in the batch.
    text_end: usize,
}

impl Records {
    pub fn new(plan: &Plan, index: usize) -> Self {
        let mut stream = plan.streams[index].clone();
        let tasks = fields::tasks(&stream);
        fields::share(&mut stream);
        Self {
            limits: Bounds::new(plan.limits, &stream.layout),
            batch: Batch::new(&stream.layout),
            waiting: Vec::new(),
            step: None,
            signs: Signs::default(),
            time_min: Nanos::MIN,
            kept_text: 0,
            tasks,
            selection: Selection::default(),
            verdicts: Verdicts::default(),
            lateness: plan.lateness(index),
            scratch: Scratch::default(),
            parameter: Vec::new(),
            choices: Choice::all_of(&stream),
            skips: Skips::default(),
            notes: Notes::default(),
            lookups: plan.lookups.clone(),
            stream,
        }
    }

    /// Starts a record, and returns its row.
    #[inline(always)]
    pub fn begin(&mut self) -> usize {
        self.batch.push_row(0, 0)
    }

    fn text_end_max(&self) -> usize {
        self.kept_text + self.limits.text_bytes_max
    }

    /// Takes back the value that a field has in a row.
    pub fn clear(&mut self, field: usize, row: usize) {
        let column = self.stream.fields[field].column;
        self.batch.set(&column, row, Value::Null);
        self.skips.forget_value(column.level, row, field);
    }

    /// Drops the rows of `level` under the newest row of its parent, with all that is under them.
    pub fn drop_elements(&mut self, level: usize, parent_row: usize) {
        let layout = &self.stream.layout;
        for inner in (level..layout.level_count()).filter(|inner| layout.sees(*inner, level)) {
            let first_dropped = if inner == level {
                parent_row
            } else {
                self.batch.rows(layout.parent(inner)).len()
            };
            let rows = self.batch.rows_mut(inner);
            let is_kept = |row: &usize| (rows.row(*row)[0] as usize) < first_dropped;
            let kept = (0..rows.len()).rfind(is_kept).map_or(0, |row| row + 1);
            rows.truncate(kept);
            self.skips.forget_rows(inner, kept);
        }
    }

    /// Ends the record that `span` of the input holds: it is rejected, or waits to be judged.
    #[inline]
    pub fn end(&mut self, pass: &mut Pass, span: Range<usize>, fault: Option<Fault>) {
        let fault = if fault.is_none() && !self.choices.is_empty() { self.choose() } else { fault };
        if fault.is_some() || self.batch.text_len() > self.text_end_max() {
            return self.refuse(pass, span, &fault.unwrap_or(Fault::TooMuchText));
        }
        if !self.skips.is_empty() {
            self.skips.apply(&self.stream, &mut self.batch, &mut self.notes);
        }
        // Once a new kind of note is settled, later records need not put it into words.
        let has_news = self.notes.has_news(self.waiting.len());
        self.kept_text = self.batch.text_len();
        self.waiting.push(Waiting { span, text_end: self.kept_text });
        if has_news || self.batch.size_bytes() >= BATCH_BYTES {
            self.flush(pass);
        }
    }

    /// Rejects a record that could not be read. It has told its loss, so its notes are dropped.
    #[cold]
    fn refuse(&mut self, pass: &mut Pass, span: Range<usize>, fault: &Fault) {
        self.abandon();
        // Rejects are listed in the order of their lines, and earlier records may yet be among them.
        if pass.report.rejects.len() < Report::REJECTS_MAX {
            self.flush(pass);
        }
        self.reject(pass, span, fault);
    }

    /// Takes back the record that was begun, with its notes.
    #[cold]
    pub fn abandon(&mut self) {
        for level in 0..self.stream.layout.level_count() {
            let first = self.first_row(level);
            self.batch.rows_mut(level).truncate(first);
        }
        self.batch.truncate_text(self.kept_text);
        self.skips = Skips::default();
        self.notes.discard(self.waiting.len());
    }

    /// Where the rows of the newest record start on a level.
    fn first_row(&self, level: usize) -> usize {
        if level == 0 {
            return self.waiting.len();
        }
        let (rows, parent) =
            (self.batch.rows(level), self.first_row(self.stream.layout.parent(level)));
        (0..rows.len()).rfind(|row| (rows.row(*row)[0] as usize) < parent).map_or(0, |row| row + 1)
    }

    /// Notes something of the row that starts at `start`, between records.
    pub fn note_row(&mut self, pass: &mut Pass, start: usize, topic: Topic, label: &[u8]) {
        self.flush(pass);
        self.notes.count((topic, 0), 1, || ([String::new(), excerpt(label)], pass.line_at(start)));
    }

    /// Notes a bad value of a field, in the newest record.
    pub fn note_bad_value(&mut self, field: usize, reason: impl FnOnce() -> String) {
        let describe = || [self.stream.fields[field].name.clone(), reason()];
        self.notes.add(self.waiting.len(), (Topic::BadValue, field), describe);
    }

    /// Ends a pass.
    pub fn finish(&mut self, pass: &mut Pass) {
        self.flush(pass);
        for (index, note) in self.notes.take() {
            match note.topic {
                Topic::LookupMiss | Topic::UnknownAgent => {
                    self.lookups[index].tally.add(note.count, Some(&note.example))
                }
                Topic::LookupNull => self.lookups[index].tally.add(note.count, None),
                _ => {}
            }
            pass.report.notes.push(note);
        }
        give_back(&mut self.parameter);
        self.scratch.release();
        self.selection.release();
    }

    #[cold]
    fn reject(&self, pass: &mut Pass, span: Range<usize>, fault: &Fault) {
        let cause = fault.cause();
        pass.report.counts.rejected_by_cause[cause as usize] += 1;
        if pass.report.rejects.len() == Report::REJECTS_MAX {
            return;
        }
        let line = pass.line_at(span.start);
        let record = pass.input[span].trim_ascii_end();
        let mut reason = fault.reason(&self.stream, &self.limits, pass);
        let more_lines = memchr::memchr_iter(b'\n', record).count() as u64;
        let mut skipped_bytes = if let Fault::Endless { bytes, .. } = fault { *bytes } else { 0 };
        if matches!(fault, Fault::BrokenJson(_)) && (more_lines > 0 || may_hold_others(record)) {
            let (bytes, last_line) = (record.len(), line + more_lines);
            reason += &format!("; skipped {bytes} bytes, to the end of line {last_line}");
            skipped_bytes = bytes as u64;
        }
        let record = String::from_utf8_lossy(&record[..record.len().min(KEPT_RECORD_BYTES_MAX)]);
        pass.report.rejects.push(Reject {
            line,
            cause,
            reason,
            record: record.into_owned(),
            skipped_bytes,
        });
    }
}

/// Whether a later object in broken JSON may be a record. Quotes cannot be trusted there, so any
/// that is not a member's value counts.
fn may_hold_others(skipped: &[u8]) -> bool {
    memchr::memchr_iter(b'{', skipped)
        .any(|brace| brace > 0 && !skipped[..brace].trim_ascii_end().ends_with(b"\":"))
}

/// Whether text from CSV, an access log or a query string means NULL.
pub(crate) fn is_null(stream: &Stream, text: &[u8]) -> bool {
    stream.nulls.iter().any(|null| null.as_bytes() == text)
}
