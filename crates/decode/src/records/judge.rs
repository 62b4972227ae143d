//! Completes a batch's records once their values are read: computed fields, filter and time.
//!
//! Each task runs over the rows that are still selected. A record leaves the selection at its first
//! fault, and so is rejected for the same reason as if it had been alone.

use std::ops::Range;
use std::time::Duration;

use bidtally_expr::{Batch, Context, EvalError, Expr, Job, Nanos};
use bidtally_plan::{FieldSource, Lateness, OnError, Stream};

use super::{Pass, Records};
use crate::fields::Task;
use crate::reject::{Fault, Part};
use crate::{Origin, Topic};

type Judged<T> = Result<T, Fault<'static>>;

impl Records {
    /// Gives a verdict on each of the batch's last `records`. It fails, and the verdicts are then
    /// unfinished, as soon as the batch's text passes `text_end_max`.
    pub(super) fn judge(
        &mut self,
        pass: &Pass,
        records: Range<usize>,
        text_end_max: usize,
    ) -> Judged<()> {
        self.verdicts.start(records, &self.batch, &mut self.selection);
        self.scratch.forget();
        check_text(&self.batch, text_end_max)?;
        for at in 0..self.tasks.len() {
            let origin = &pass.origin;
            match self.tasks[at] {
                Task::Field(index) => self.finish_field(index, origin, text_end_max)?,
                Task::Filter => self.filter(origin),
                Task::Time => self.set_times(pass),
                Task::Derived(index) => self.derive(index, origin, text_end_max)?,
            }
            if self.verdicts.narrow(&self.batch, &mut self.selection) {
                self.scratch.forget();
            }
        }
        Ok(())
    }

    /// Computes a field if it has an `expr`, and checks it if it is required.
    fn finish_field(&mut self, index: usize, origin: &Origin, text_end_max: usize) -> Judged<()> {
        let Self { stream, batch, scratch, selection, verdicts, notes, .. } = self;
        let (field, context) = (&stream.fields[index], &context(stream, origin));
        let job = Job { context, selection: Some(selection), text_end_max };
        let column = &field.column;
        for rows in selection.rows(column.level).chunks(Expr::ROWS_MAX) {
            let failures = match &field.source {
                FieldSource::Expr(expr) => expr.store_rows(batch, column, rows, &job, scratch),
                FieldSource::Path(_) | FieldSource::FirstOf { .. } => Vec::new(),
            };
            check_text(batch, text_end_max)?;
            if failures.is_empty() && !field.required {
                continue;
            }
            let mut failures = failures.into_iter().peekable();
            for (at, &row) in rows.iter().enumerate() {
                let error = failures.next_if(|(failed, _)| *failed == at).map(|(_, error)| error);
                let words = batch.rows(column.level).row(row as usize);
                let is_missing = field.required && !column.is_present(words);
                if error.is_none() && !is_missing {
                    continue;
                }
                let record = batch.ancestor(column.level, row as usize, 0);
                let describe = |error: Option<EvalError>| {
                    let reason = error.map_or("required, but missing".into(), |it| it.to_string());
                    [field.name.clone(), reason]
                };
                match (field.on_error, error) {
                    (OnError::Skip, error) => {
                        verdicts.skip(column.level, row);
                        notes.add(record, (Topic::SkippedElement, index), || describe(error));
                    }
                    (OnError::Reject, Some(error)) => {
                        verdicts.reject(record, Fault::Failed { part: Part::Field(index), error });
                    }
                    _ if is_missing => verdicts.reject(record, Fault::Missing { field: index }),
                    (_, error) => notes.add(record, (Topic::BadValue, index), || describe(error)),
                }
            }
        }
        Ok(())
    }

    fn filter(&mut self, origin: &Origin) {
        let Self { stream, batch, scratch, selection, verdicts, .. } = self;
        let Some(filter) = &stream.filter else { return };
        let context = &context(stream, origin);
        let job = Job { context, selection: Some(selection), text_end_max: usize::MAX };
        for records in selection.rows(0).chunks(Expr::ROWS_MAX) {
            let (passing, failures) = filter.test_rows(batch, 0, records, &job, scratch);
            for (at, error) in failures {
                verdicts.reject(records[at] as usize, Fault::Failed { part: Part::Filter, error });
            }
            verdicts.filter(records, passing);
        }
    }

    fn derive(&mut self, index: usize, origin: &Origin, text_end_max: usize) -> Judged<()> {
        let Self { stream, batch, scratch, selection, verdicts, .. } = self;
        let (derived, context) = (&stream.derived[index], &context(stream, origin));
        let job = Job { context, selection: Some(selection), text_end_max };
        let column = &derived.column;
        for rows in selection.rows(column.level).chunks(Expr::ROWS_MAX) {
            for (at, error) in derived.expr.store_rows(batch, column, rows, &job, scratch) {
                let record = batch.ancestor(column.level, rows[at] as usize, 0);
                verdicts.reject(record, Fault::Failed { part: Part::Derived(index), error });
            }
            check_text(batch, text_end_max)?;
        }
        Ok(())
    }

    /// Checks each record's time. One whose elements have times takes the earliest, and one that
    /// has no time takes its arrival.
    fn set_times(&mut self, pass: &Pass) {
        let origin = &pass.origin;
        for &record in self.selection.rows(0) {
            self.batch.set_event_time(record as usize, origin.arrival);
        }
        let Some(field) = self.stream.time else { return };
        let declared = &self.stream.fields[field];
        let (level, mut last_dated) = (declared.column.level, None);
        for &row in self.selection.rows(level) {
            let record = self.batch.ancestor(level, row as usize, 0);
            match self.time_of(field, row as usize, origin) {
                Ok(time) => {
                    if last_dated.replace(record) != Some(record)
                        || time < self.batch.event_time(record)
                    {
                        self.batch.set_event_time(record, time);
                    }
                }
                Err(fault) if declared.on_error == OnError::Skip => {
                    self.verdicts.skip(level, row);
                    self.notes.add(record, (Topic::SkippedElement, field), || {
                        let reason = fault.reason(&self.stream, &self.limits, pass);
                        let reason = reason.replacen(&format!("{}: ", declared.name), "", 1);
                        [declared.name.clone(), reason]
                    });
                }
                Err(fault) => self.verdicts.reject(record, fault),
            }
        }
    }

    /// The time in a row, if the stream takes it.
    #[inline(always)]
    fn time_of(&self, field: usize, row: usize, origin: &Origin) -> Judged<Nanos> {
        let column = &self.stream.fields[field].column;
        let row = self.batch.rows(column.level).row(row);
        if !column.is_present(row) {
            return Err(Fault::Missing { field });
        }
        let time = check_time(row[column.word] as Nanos, &self.stream, &self.lateness, origin)?;
        if time < self.time_min { Err(Fault::Expired { time }) } else { Ok(time) }
    }
}

#[inline(always)]
fn context<'a>(stream: &'a Stream, origin: &Origin<'a>) -> Context<'a> {
    Context { arrival: origin.arrival, stream: &stream.name, file: origin.file }
}

#[inline(always)]
fn check_text(batch: &Batch, text_end_max: usize) -> Judged<()> {
    if batch.text_len() > text_end_max { Err(Fault::TooMuchText) } else { Ok(()) }
}

fn check_time(
    time: Nanos,
    stream: &Stream,
    lateness: &Lateness,
    origin: &Origin,
) -> Result<Nanos, Fault<'static>> {
    let exceeds = |earlier: Nanos, later: Nanos, limit: Duration| {
        i128::from(later) - i128::from(earlier) > limit.as_nanos() as i128
    };
    if exceeds(origin.arrival, time, stream.max_future) {
        return Err(Fault::Future { time });
    }
    if !origin.any_age
        && let Some(keep) = lateness.rejects(time, origin.arrival)
    {
        return Err(Fault::Late { time, keep });
    }
    Ok(time)
}
