//! Builds records from any format, and accounts for what becomes of each.

mod candidates;
mod fit;
mod judge;
mod skips;

use std::ops::Range;

use bidtally_expr::{Batch, Lookup, LookupKind, Nanos, Scratch, Value};
use bidtally_plan::{Lateness, Plan, Stream};

use crate::bounds::{Bounds, give_back};
use crate::csv::Signs;
use crate::notes::Notes;
use crate::reject::{Fault, Reject, Report};
use crate::{Decoded, KeyedStep, Origin, Topic, excerpt, fields};
use candidates::Choice;
pub use fit::is_missing_number;
pub(crate) use fit::is_presence;
use skips::Skips;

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
    /// The rows on each level, and the bytes of text, that belong to accepted records.
    kept_rows: Vec<usize>,
    kept_text: usize,
    /// The fields that are computed or required, before the filter and after it.
    early_fields: Vec<usize>,
    late_fields: Vec<usize>,
    lateness: Lateness,
    scratch: Scratch,
    parameter: Vec<u8>,
    choices: Vec<Choice>,
    skips: Skips,
    notes: Notes,
    lookups: Vec<Lookup>,
}

impl Records {
    pub fn new(plan: &Plan, index: usize) -> Self {
        let stream = plan.streams[index].clone();
        let [early_fields, late_fields] = fields::unfinished(&stream);
        Self {
            limits: Bounds::new(plan.limits, &stream.layout),
            batch: Batch::new(&stream.layout),
            kept_rows: vec![0; stream.layout.level_count()],
            step: None,
            signs: Signs::default(),
            time_min: Nanos::MIN,
            kept_text: 0,
            early_fields,
            late_fields,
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

    /// Ends the record that `span` of the input holds: it is accepted, filtered or rejected.
    #[inline]
    pub fn end(&mut self, pass: &mut Pass, span: Range<usize>, fault: Option<Fault>) {
        let fault = if fault.is_none() && !self.choices.is_empty() { self.choose() } else { fault };
        let verdict = match fault {
            None => self.judge(pass),
            Some(fault) => Err(fault),
        };
        if self.notes.has_pending | !self.scratch.misses.is_empty() {
            self.settle_notes(pass, span.start, verdict.is_ok());
        }
        match verdict {
            Ok(true) => {
                pass.report.counts.accepted += 1;
                if self.batch.size_bytes() >= BATCH_BYTES {
                    return self.hand_over(pass);
                }
                for (level, kept) in self.kept_rows.iter_mut().enumerate() {
                    *kept = self.batch.rows(level).len();
                }
                self.kept_text = self.batch.text_len();
                return;
            }
            Ok(false) => pass.report.counts.filtered += 1,
            Err(fault) => {
                self.skips = Skips::default();
                self.reject(pass, span, &fault);
            }
        }
        for (level, kept) in self.kept_rows.iter().enumerate() {
            self.batch.rows_mut(level).truncate(*kept);
        }
        self.batch.truncate_text(self.kept_text);
    }

    /// A record that is rejected has told its loss already, so its notes are dropped.
    #[inline(never)]
    fn settle_notes(&mut self, pass: &mut Pass, start: usize, is_kept: bool) {
        for miss in self.scratch.misses.take() {
            let topic = match self.lookups[miss.lookup].table.kind() {
                _ if miss.is_null => Topic::LookupNull,
                LookupKind::Uap => Topic::UnknownAgent,
                _ => Topic::LookupMiss,
            };
            let describe =
                || [self.lookups[miss.lookup].name.clone(), excerpt(miss.key.as_bytes())];
            self.notes.add(topic, miss.lookup, describe);
        }
        if is_kept { self.notes.keep(|| pass.line_at(start)) } else { self.notes.discard() }
    }

    /// Notes something of the row that starts at `start`, between records.
    pub fn note_row(&mut self, pass: &mut Pass, start: usize, topic: Topic, label: &[u8]) {
        self.notes.add(topic, 0, || [String::new(), excerpt(label)]);
        self.notes.keep(|| pass.line_at(start));
    }

    /// Notes a bad value of a field, in the newest record.
    pub fn note_bad_value(&mut self, field: usize, reason: impl FnOnce() -> String) {
        self.notes
            .add(Topic::BadValue, field, || [self.stream.fields[field].name.clone(), reason()]);
    }

    /// Ends a pass.
    pub fn finish(&mut self, pass: &mut Pass) {
        self.hand_over(pass);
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
    }

    /// Hands the accepted records over to be counted.
    fn hand_over(&mut self, pass: &mut Pass) {
        if !self.batch.rows(0).is_empty() {
            (pass.count)(&Decoded { batch: &self.batch, step: self.step.as_deref() });
            if let Some(step) = &mut self.step {
                step.end_batch();
            }
        }
        self.batch.clear();
        self.kept_rows.fill(0);
        self.kept_text = 0;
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
