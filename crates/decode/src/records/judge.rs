//! Completes a record once its values are read: computed fields, filter, time and keyed step.

use std::time::Duration;

use bidtally_expr::{Batch, Context, Nanos};
use bidtally_plan::{FieldSource, Lateness, OnError, Stream};

use super::{Pass, Records};
use crate::reject::{Fault, Part};
use crate::{Origin, Topic};

type Judged<T> = Result<T, Fault<'static>>;

impl Records {
    /// Completes the newest record, and says whether it passes the stream's filter.
    #[inline]
    pub(super) fn judge(&mut self, pass: &Pass) -> Judged<bool> {
        let (origin, record) = (&pass.origin, self.kept_rows[0]);
        let text_end_max = self.text_end_max();
        check_text(&self.batch, text_end_max)?;
        if !self.skips.is_empty() {
            self.skips.apply(&self.stream, &mut self.batch, &mut self.notes);
        }
        if !self.early_fields.is_empty() {
            self.finish_fields::<true>(origin)?;
        }
        if let Some(filter) = &self.stream.filter {
            let context = context(&self.stream, origin);
            let passes = filter.is_true(&self.batch, 0, record, &context, &mut self.scratch);
            if !passes.map_err(|error| Fault::Failed { part: Part::Filter, error })? {
                return Ok(false);
            }
        }
        if !self.late_fields.is_empty() {
            self.finish_fields::<false>(origin)?;
        }
        let time = match self.stream.time {
            None => origin.arrival,
            Some(field) if self.stream.fields[field].column.level > 0 => {
                self.earliest_element(field, pass)?
            }
            Some(field) => self.time_of(field, record, origin)?,
        };
        let Self { stream, batch, scratch, kept_rows, .. } = self;
        batch.set_event_time(record, time);
        let context = context(stream, origin);
        for (index, derived) in stream.derived.iter().enumerate() {
            let level = derived.column.level;
            for row in kept_rows[level]..batch.rows(level).len() {
                let stored = derived.expr.store(batch, &derived.column, row, &context, scratch);
                stored.map_err(|error| Fault::Failed { part: Part::Derived(index), error })?;
                check_text(batch, text_end_max)?;
            }
        }
        // This comes last, so that the step never has to take a record back.
        if let Some(step) = &mut self.step {
            step.read(batch, record, origin).map_err(|verdict| Fault::Keyed(verdict.into()))?;
        }
        Ok(true)
    }

    /// Computes the fields before the filter or those after it, and checks the required ones.
    #[inline(always)]
    fn finish_fields<const IS_EARLY: bool>(&mut self, origin: &Origin) -> Judged<()> {
        let text_end_max = self.text_end_max();
        let Self { stream, batch, scratch, kept_rows, skips, notes, .. } = self;
        let context = context(stream, origin);
        for &index in if IS_EARLY { &self.early_fields } else { &self.late_fields } {
            let field = &stream.fields[index];
            let column = field.column;
            for row in kept_rows[column.level]..batch.rows(column.level).len() {
                if let FieldSource::Expr(expr) = &field.source
                    && let Err(error) = expr.store(batch, &column, row, &context, scratch)
                {
                    let reason = || error.to_string();
                    match field.on_error {
                        OnError::Reject => {
                            return Err(Fault::Failed { part: Part::Field(index), error });
                        }
                        OnError::Skip => skips.mark(column.level, row, index, reason),
                        OnError::Null | OnError::Ignore => {
                            notes.add(Topic::BadValue, index, || [field.name.clone(), reason()]);
                        }
                    }
                }
                check_text(batch, text_end_max)?;
                if field.required && !column.is_present(batch.rows(column.level).row(row)) {
                    if field.on_error != OnError::Skip {
                        return Err(Fault::Missing { field: index });
                    }
                    skips.mark(column.level, row, index, || "required, but missing".into());
                }
            }
            if !skips.is_empty() {
                skips.apply(stream, batch, notes);
            }
        }
        Ok(())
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

    /// Checks the time of each element, and gives the earliest, or with none the arrival time.
    #[inline(never)]
    fn earliest_element(&mut self, field: usize, pass: &Pass) -> Judged<Nanos> {
        let declared = &self.stream.fields[field];
        let (level, mut earliest) = (declared.column.level, None);
        for row in self.kept_rows[level]..self.batch.rows(level).len() {
            match self.time_of(field, row, &pass.origin) {
                Ok(time) => earliest = Some(time.min(earliest.unwrap_or(time))),
                Err(fault) if declared.on_error == OnError::Skip => {
                    self.skips.mark(level, row, field, || {
                        let reason = fault.reason(&self.stream, &self.limits, pass);
                        reason.replacen(&format!("{}: ", declared.name), "", 1)
                    });
                }
                Err(fault) => return Err(fault),
            }
        }
        self.skips.apply(&self.stream, &mut self.batch, &mut self.notes);
        Ok(earliest.unwrap_or(pass.origin.arrival))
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
