//! Builds records from any format: fits values to fields, computes the rest, and judges each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bidtally_expr::{Batch, Context, Nanos, Scratch, Type, Value};
use bidtally_plan::{FieldSource, Plan, Stream, Windows};

use crate::bounds::{Bounds, give_back};
use crate::reject::{Fault, Misfit, Part, Reject, Report};
use crate::{Check, Origin, ascii, fields, query};

/// Enough rows to overlap the tables' cache misses, and few enough to stay in the cache.
const BATCH_BYTES: usize = 16 << 10;
pub(crate) const KEPT_RECORD_BYTES_MAX: usize = 4 << 10;

/// One pass over a body or a chunk.
pub(crate) struct Pass<'a> {
    pub input: &'a [u8],
    origin: Origin<'a>,
    count: &'a mut dyn FnMut(&Batch),
    pub report: Report,
    pub line_end: u8,
    /// Whether the stream's `encoding` decided how the input was read.
    pub heeds_encoding: bool,
    /// A place in the input and its line. Lines are counted only to report a reject.
    known_line: (usize, u64),
}

impl<'a> Pass<'a> {
    pub fn new(
        input: &'a [u8],
        first_line: u64,
        origin: Origin<'a>,
        count: &'a mut dyn FnMut(&Batch),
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
    pub check: Option<Arc<dyn Check>>,
    /// The rows on each level, and the bytes of text, that belong to accepted records.
    kept_rows: Vec<usize>,
    kept_text: usize,
    /// The fields that are computed or required, before the filter and after it.
    early_fields: Vec<usize>,
    late_fields: Vec<usize>,
    windows: Vec<Windows>,
    scratch: Scratch,
    parameter: Vec<u8>,
}

impl Records {
    pub fn new(plan: &Plan, index: usize) -> Self {
        let stream = plan.streams[index].clone();
        let [early_fields, late_fields] = fields::unfinished(&stream);
        let rollups = plan.rollups.iter();
        Self {
            limits: Bounds::new(plan.limits, &stream.layout),
            batch: Batch::new(&stream.layout),
            kept_rows: vec![0; stream.layout.level_count()],
            check: None,
            kept_text: 0,
            early_fields,
            late_fields,
            windows: rollups
                .filter(|rollup| rollup.inputs.iter().any(|input| input.stream == index))
                .map(|rollup| rollup.windows.clone())
                .collect(),
            scratch: Scratch::default(),
            parameter: Vec::new(),
            stream,
        }
    }

    /// Starts a record, and returns its row.
    #[inline(always)]
    pub fn begin(&mut self) -> usize {
        self.batch.push_row(0, 0)
    }

    /// Gives a field the value that this text spells.
    pub fn set_text(&mut self, field: usize, row: usize, text: &[u8]) -> Result<(), Misfit> {
        let declared = &self.stream.fields[field];
        // Most text is a plain string, and entering `convert` costs more than storing it.
        if declared.column.ty == Type::String
            && matches!(&declared.source, FieldSource::Path(path) if path.parameter.is_none())
            && text.len() <= self.limits.max_string
            && self.batch.text_len() <= self.text_end_max()
            && let Some(plain) = ascii::plain(text)
        {
            self.batch.set(&declared.column, row, Value::String(plain));
            return Ok(());
        }
        self.convert(field, row, text)
    }

    #[inline(never)]
    fn convert(&mut self, field: usize, row: usize, text: &[u8]) -> Result<(), Misfit> {
        let declared = &self.stream.fields[field];
        let text = if let FieldSource::Path(path) = &declared.source
            && let Some(name) = &path.parameter
        {
            if !query::url_parameter(text, name, &mut self.parameter)
                || is_null(&self.stream, &self.parameter)
            {
                return Ok(());
            }
            &self.parameter
        } else {
            text
        };
        let column = &declared.column;
        let word = match column.ty {
            // The record is past saving, as `judge` will find.
            Type::String if self.batch.text_len() > self.text_end_max() => return Ok(()),
            Type::String => {
                match fields::fit_string(text, self.limits.max_string) {
                    Ok(text) => self.batch.set(column, row, Value::String(text)),
                    Err(misfit) => return self.misfit(field, misfit),
                }
                return Ok(());
            }
            Type::Decimal => {
                match bidtally_expr::parse_decimal(text) {
                    Some(number) => self.batch.set(column, row, Value::Decimal(number)),
                    None => return self.unreadable(field, text),
                }
                return Ok(());
            }
            Type::Uint => bidtally_expr::parse_uint(text),
            Type::Int => bidtally_expr::parse_int(text).map(|number| number as u64),
            Type::Bool => bidtally_expr::parse_bool(text).map(u64::from),
            Type::Time => declared.time_format.parse(text).map(|time| time as u64),
        };
        let Some(word) = word else { return self.unreadable(field, text) };
        column.set_word(self.batch.rows_mut(column.level).row_mut(row), word);
        Ok(())
    }

    /// Deals with text that does not spell a value of the field's type.
    #[cold]
    fn unreadable(&self, field: usize, text: &[u8]) -> Result<(), Misfit> {
        match self.check.as_ref().zip(str::from_utf8(text).ok()) {
            Some((check, text)) if check.means_null(field, text) => Ok(()),
            _ => self.misfit(field, Misfit::Type),
        }
    }

    fn text_end_max(&self) -> usize {
        self.kept_text + self.limits.text_bytes_max
    }

    /// Gives a field JSON's `true` or `false`.
    pub fn set_truth(&mut self, field: usize, row: usize, truth: bool) -> Result<(), Misfit> {
        let column = &self.stream.fields[field].column;
        if column.ty != Type::Bool {
            return self.misfit(field, Misfit::Type);
        }
        self.batch.set(column, row, Value::Bool(truth));
        Ok(())
    }

    /// Applies a field's `on_error` to a value that does not fit it.
    pub fn misfit(&self, field: usize, misfit: Misfit) -> Result<(), Misfit> {
        if self.stream.fields[field].null_on_error { Ok(()) } else { Err(misfit) }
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
        }
    }

    /// Ends the record that `span` of the input holds: it is accepted, filtered or rejected.
    #[inline]
    pub fn end(&mut self, pass: &mut Pass, span: Range<usize>, fault: Option<Fault>) {
        match fault.map_or_else(|| self.judge(&pass.origin), Err) {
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
            Err(fault) => self.reject(pass, span, &fault),
        }
        for (level, kept) in self.kept_rows.iter().enumerate() {
            self.batch.rows_mut(level).truncate(*kept);
        }
        self.batch.truncate_text(self.kept_text);
    }

    /// Ends a pass.
    pub fn finish(&mut self, pass: &mut Pass) {
        self.hand_over(pass);
        give_back(&mut self.parameter);
    }

    /// Hands the accepted records over to be counted.
    fn hand_over(&mut self, pass: &mut Pass) {
        if !self.batch.rows(0).is_empty() {
            (pass.count)(&self.batch);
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

    /// Completes the newest record, and says whether it passes the stream's filter.
    #[inline]
    fn judge(&mut self, origin: &Origin) -> Result<bool, Fault<'static>> {
        let text_end_max = self.text_end_max();
        let Self { stream, batch, scratch, kept_rows, .. } = self;
        let record = kept_rows[0];
        let context = Context { arrival: origin.arrival, stream: &stream.name, file: origin.file };
        let check_text = |batch: &Batch| {
            if batch.text_len() > text_end_max { Err(Fault::TooMuchText) } else { Ok(()) }
        };

        check_text(batch)?;
        let finish = |fields: &[usize], batch: &mut Batch, scratch: &mut Scratch| {
            for &index in fields {
                let field = &stream.fields[index];
                let column = field.column;
                for row in kept_rows[column.level]..batch.rows(column.level).len() {
                    if let FieldSource::Expr(expr) = &field.source
                        && let Err(error) = expr.store(batch, &column, row, &context, scratch)
                        && !field.null_on_error
                    {
                        return Err(Fault::Failed { part: Part::Field(index), error });
                    }
                    check_text(batch)?;
                    if field.required && !column.is_present(batch.rows(column.level).row(row)) {
                        return Err(Fault::Missing { field: index });
                    }
                }
            }
            Ok(())
        };
        if !self.early_fields.is_empty() {
            finish(&self.early_fields, batch, scratch)?;
        }
        if let Some(filter) = &stream.filter {
            let passes = filter.is_true(batch, 0, record, &context, scratch);
            if !passes.map_err(|error| Fault::Failed { part: Part::Filter, error })? {
                return Ok(false);
            }
        }
        if !self.late_fields.is_empty() {
            finish(&self.late_fields, batch, scratch)?;
        }
        let time = match stream.time {
            None => origin.arrival,
            Some(field) => {
                let (column, row) = (&stream.fields[field].column, batch.rows(0).row(record));
                if !column.is_present(row) {
                    return Err(Fault::Missing { field });
                }
                check_time(row[column.word] as Nanos, stream, &self.windows, origin)?
            }
        };
        batch.set_event_time(record, time);
        for (index, derived) in stream.derived.iter().enumerate() {
            let level = derived.column.level;
            for row in kept_rows[level]..batch.rows(level).len() {
                let stored = derived.expr.store(batch, &derived.column, row, &context, scratch);
                stored.map_err(|error| Fault::Failed { part: Part::Derived(index), error })?;
                check_text(batch)?;
            }
        }
        if let Some(check) = &self.check {
            check.check(batch, record, origin).map_err(|verdict| Fault::Checked(verdict.into()))?;
        }
        Ok(true)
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

fn check_time(
    time: Nanos,
    stream: &Stream,
    windows: &[Windows],
    origin: &Origin,
) -> Result<Nanos, Fault<'static>> {
    let exceeds = |earlier: Nanos, later: Nanos, limit: Duration| {
        i128::from(later) - i128::from(earlier) > limit.as_nanos() as i128
    };
    if exceeds(origin.arrival, time, stream.max_future) {
        return Err(Fault::Future { time });
    }
    // A window ends after its records, so only an old record needs its windows worked out.
    if let Some(keep) = stream.keep.filter(|_| !origin.any_age)
        && exceeds(time, origin.arrival, keep)
    {
        let first_end = windows.iter().map(|windows| windows.containing(time).end).min();
        if exceeds(first_end.unwrap_or(time), origin.arrival, keep) {
            return Err(Fault::Late { time, keep });
        }
    }
    Ok(time)
}
