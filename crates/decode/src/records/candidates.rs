//! Gives each field that has a list of paths, or `exists`, its value from those paths' candidates.
//!
//! A bad value matters only if no earlier path has a good one, which is known when the record ends.
//! Until then the candidate stays NULL, and its cell points to the reason in the batch's text. So
//! whatever takes a value back, such as a repeated member, takes the reason back too.

use bidtally_expr::{Column, Type, Value};
use bidtally_plan::{FieldSource, OnError, Stream};

use super::{Records, is_null};
use crate::Cause;
use crate::reject::Fault;

/// Starts a reason if even `on_error = "null"` must reject the record. Others start with a space.
const MUST_REJECT: &str = "!";

/// A field that takes one of its candidates' values.
#[derive(Debug)]
pub(super) struct Choice {
    field: usize,
    candidates: Vec<Column>,
    exists: bool,
}

impl Choice {
    pub fn all_of(stream: &Stream) -> Vec<Self> {
        let of_field = |field: usize| {
            let FieldSource::FirstOf { exists, .. } = stream.fields[field].source else {
                return None;
            };
            let own =
                stream.fields.iter().filter(|it| it.candidate.is_some_and(|it| it.owner == field));
            Some(Self { field, candidates: own.map(|it| it.column).collect(), exists })
        };
        (0..stream.fields.len()).filter_map(of_field).collect()
    }
}

impl Records {
    /// Keeps the reason why a candidate's value does not fit, until it is known to matter.
    pub(super) fn defer(&mut self, field: usize, row: usize, reason: &str, must_reject: bool) {
        // The record is past saving, as `end` will find.
        if self.batch.text_len() > self.text_end_max() {
            return;
        }
        let declared = &self.stream.fields[field];
        let FieldSource::Path(path) = &declared.source else { return };
        let mark = if must_reject { MUST_REJECT } else { " " };
        let text = format!("{mark}{reason} (in `{}`)", path.text);
        let column = Column { ty: Type::String, ..declared.column };
        self.batch.set(&column, row, Value::String(&text));
        self.batch.rows_mut(column.level).row_mut(row)[column.mask_word] &= !column.mask;
    }

    /// Makes every choice in the newest record, and gives what rejects it, if anything.
    #[inline(never)]
    pub(super) fn choose(&mut self) -> Option<Fault<'static>> {
        let choices = std::mem::take(&mut self.choices);
        let chosen = choices.iter().try_for_each(|choice| {
            let level = self.stream.fields[choice.field].column.level;
            let rows = self.first_row(level)..self.batch.rows(level).len();
            rows.into_iter().try_for_each(|row| self.choose_in_row(choice, row))
        });
        self.choices = choices;
        chosen.err()
    }

    #[inline(always)]
    fn choose_in_row(&mut self, choice: &Choice, row: usize) -> Result<(), Fault<'static>> {
        let column = self.stream.fields[choice.field].column;
        let mut chosen = choice.exists.then_some([0, 0]);
        for candidate in &choice.candidates {
            let own_row = self.batch.ancestor(column.level, row, candidate.level);
            let words = self.batch.rows(candidate.level).row(own_row);
            let word = words[candidate.word];
            if !candidate.is_present(words) {
                if word != 0 {
                    self.apply_on_error(choice.field, row, word)?;
                }
                continue;
            }
            let high = if column.ty == Type::Decimal { words[candidate.word + 1] } else { 0 };
            // CSV and query strings read such text as NULL, so in JSON too it gives way to a value.
            if column.ty == Type::String && is_null(&self.stream, self.batch.text(word).as_bytes())
            {
                chosen = chosen.or(Some([word, high]));
                continue;
            }
            chosen = Some([word, high]);
            break;
        }
        if let Some([low, high]) = chosen {
            let words = self.batch.rows_mut(column.level).row_mut(row);
            column.set_word(words, low);
            if column.ty == Type::Decimal {
                words[column.word + 1] = high;
            }
        }
        Ok(())
    }

    /// Deals with a bad value that a field would have taken. `reason` is a cell of text.
    #[cold]
    fn apply_on_error(
        &mut self,
        field: usize,
        row: usize,
        reason: u64,
    ) -> Result<(), Fault<'static>> {
        let (mark, reason) = self.batch.text(reason).split_at(1);
        let (declared, reason) = (&self.stream.fields[field], reason.to_owned());
        match declared.on_error {
            OnError::Skip => self.skips.mark(declared.column.level, row, field, || reason),
            OnError::Ignore => self.note_bad_value(field, || reason),
            OnError::Null if mark != MUST_REJECT => self.note_bad_value(field, || reason),
            OnError::Null | OnError::Reject => {
                let reason = format!("{}: {reason}", declared.name);
                return Err(Fault::Keyed((Cause::Type, reason).into()));
            }
        }
        Ok(())
    }
}
