//! Fits the text of a value to its field, or applies the field's `on_error`.

use bidtally_expr::{Column, Type, Value};
use bidtally_plan::{Field, FieldPath, FieldSource, OnError};

use super::{Records, is_null};
use crate::reject::Misfit;
use crate::{Topic, ascii, excerpt, fields, query};

/// What logs and reports write where a number or a time is missing.
const DASHES: [&str; 4] = ["-", "--", "–", "—"];

/// Whether a field of a number's type reads this text as NULL, under the default `nulls`.
pub fn is_missing_number(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    text.is_empty() || DASHES.iter().any(|dash| dash.as_bytes() == text)
}

/// Whether any value but null makes a field TRUE.
pub(crate) fn is_presence(field: &Field) -> bool {
    field.candidate.is_some_and(|candidate| candidate.is_presence)
}

impl Records {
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

    /// Gives a string column the first `len` of these bytes, if they are all plain text. Checking
    /// and copying a fixed number is quicker than taking just the right one.
    #[inline(always)]
    pub fn set_padded_text(
        &mut self,
        column: &Column,
        row: usize,
        padded: &[u8; 32],
        len: usize,
    ) -> Option<()> {
        let has_room = self.batch.text_len() <= self.text_end_max();
        (len <= padded.len().min(self.limits.max_string) && has_room).then_some(())?;
        self.batch.set_prefix(column, row, ascii::plain(padded)?, len);
        Some(())
    }

    #[inline(never)]
    fn convert(&mut self, field: usize, row: usize, text: &[u8]) -> Result<(), Misfit> {
        let FieldSource::Path(FieldPath { parameter: Some(name), .. }) =
            &self.stream.fields[field].source
        else {
            return self.parse(field, row, text);
        };
        let mut value = std::mem::take(&mut self.parameter);
        let is_given =
            query::url_parameter(text, name, &mut value) && !is_null(&self.stream, &value);
        let fits = if is_given { self.parse(field, row, &value) } else { Ok(()) };
        self.parameter = value;
        fits
    }

    #[inline(always)]
    fn parse(&mut self, field: usize, row: usize, text: &[u8]) -> Result<(), Misfit> {
        let declared = &self.stream.fields[field];
        let column = &declared.column;
        let word = match column.ty {
            // The record is past saving, as `end` will find.
            Type::String if self.batch.text_len() > self.text_end_max() => return Ok(()),
            Type::String => {
                match fields::fit_string(text, self.limits.max_string) {
                    Ok(text) => self.batch.set(column, row, Value::String(text)),
                    Err(misfit) => return self.misfit(field, row, misfit, text),
                }
                return Ok(());
            }
            Type::Decimal => {
                match bidtally_expr::parse_decimal(text) {
                    Some(number) => self.batch.set(column, row, Value::Decimal(number)),
                    None => return self.unreadable(field, row, text),
                }
                return Ok(());
            }
            Type::Uint => bidtally_expr::parse_uint(text),
            Type::Int => bidtally_expr::parse_int(text).map(|number| number as u64),
            Type::Bool if is_presence(declared) => Some(1),
            Type::Bool => bidtally_expr::parse_bool(text).map(u64::from),
            Type::Time => declared.time_format.parse(text).map(|time| time as u64),
        };
        let Some(word) = word else { return self.unreadable(field, row, text) };
        column.set_word(self.batch.rows_mut(column.level).row_mut(row), word);
        Ok(())
    }

    /// Deals with text that does not spell a value of the field's type.
    #[cold]
    fn unreadable(&mut self, field: usize, row: usize, text: &[u8]) -> Result<(), Misfit> {
        let means_null = |text: &str| {
            is_null(&self.stream, text.as_bytes())
                || DASHES.contains(&text.trim_ascii())
                || self.step.as_ref().is_some_and(|step| step.means_null(field, text))
        };
        if str::from_utf8(text).is_ok_and(means_null) {
            return Ok(());
        }
        self.misfit(field, row, Misfit::Type, text)
    }

    /// Gives a field JSON's `true` or `false`.
    pub fn set_truth(&mut self, field: usize, row: usize, truth: bool) -> Result<(), Misfit> {
        let declared = &self.stream.fields[field];
        let column = &declared.column;
        if column.ty != Type::Bool || is_presence(declared) {
            return self.misfit(field, row, Misfit::Type, if truth { b"true" } else { b"false" });
        }
        self.batch.set(column, row, Value::Bool(truth));
        Ok(())
    }

    /// Applies a field's `on_error` to a value that does not fit it. Any value fits `exists`.
    #[cold]
    pub fn misfit(
        &mut self,
        field: usize,
        row: usize,
        misfit: Misfit,
        found: &[u8],
    ) -> Result<(), Misfit> {
        let Self { stream, limits, notes, skips, waiting, .. } = self;
        let declared = &stream.fields[field];
        let reason = || misfit.explain(stream, field, limits, &format!("\"{}\"", excerpt(found)));
        match declared.on_error {
            _ if is_presence(declared) => {
                // Only text has parameters.
                if matches!(&declared.source, FieldSource::Path(it) if it.parameter.is_none()) {
                    self.batch.set(&declared.column, row, Value::Bool(true));
                }
            }
            _ if declared.candidate.is_some() => {
                let reason = reason();
                self.defer(field, row, &reason, misfit.is_ambiguous());
            }
            OnError::Reject => return Err(misfit),
            OnError::Null if misfit.is_ambiguous() => return Err(misfit),
            // The ledger only hopes that such a member has its meaning.
            OnError::Null if declared.is_implied => {}
            OnError::Null | OnError::Ignore => {
                let describe = || [declared.name.clone(), reason()];
                notes.add(waiting.len(), (Topic::BadValue, field), describe);
            }
            OnError::Skip => skips.mark(declared.column.level, row, field, reason),
        }
        Ok(())
    }
}
