//! Computed text, which lives on a stack in the scratch buffer.

use std::fmt::Write;

use super::EvalError;
use super::walk::{Datum, Evaluated, Evaluator};
use crate::tree::{Node, Scalar};
use crate::{Batch, Value};

const TEXT_BYTES_MAX: usize = 1 << 20;

/// Where a string is.
#[derive(Clone, Copy)]
pub(crate) enum Text<'a> {
    /// In the batch, as a string cell gives it.
    Cell(u64),
    /// In the tree or the context.
    Borrowed(&'a str),
    /// On the stack.
    Stacked { start: usize, end: usize },
}

impl<'a> Text<'a> {
    #[inline(always)]
    fn resolve(self, batch: &'a Batch, stack: &'a str) -> &'a str {
        match self {
            Text::Cell(cell) => batch.text(cell),
            Text::Borrowed(text) => text,
            Text::Stacked { start, end } => &stack[start..end],
        }
    }
}

impl<'a> Evaluator<'a, '_> {
    /// The same value, with its text as a `&str`.
    #[inline(always)]
    pub fn view<'s>(&'s self, value: Datum<'s>) -> Scalar<&'s str> {
        value.map(|text| text.resolve(self.batch, &self.scratch.stack))
    }

    pub fn concat(&mut self, operands: &'a [Node]) -> Evaluated<'a> {
        let start = self.scratch.stack.len();
        let mut joined = Scalar::Null;
        for operand in operands {
            match self.value(operand)? {
                Scalar::Text(Text::Cell(cell)) => self.scratch.stack += self.batch.text(cell),
                Scalar::Text(Text::Borrowed(text)) => self.scratch.stack += text,
                // Computed text is already on the stack, right after the earlier operands.
                Scalar::Text(Text::Stacked { .. }) => {}
                _ => return Ok(Scalar::Null),
            }
            joined = self.stacked_from(start)?;
        }
        Ok(joined)
    }

    /// Computes one text from another, or NULL from NULL. `write` is given an empty buffer.
    #[inline]
    pub fn map_text(
        &mut self,
        operand: &'a Node,
        write: impl FnOnce(&str, &mut String),
    ) -> Evaluated<'a> {
        let start = self.scratch.stack.len();
        let Scalar::Text(text) = self.value(operand)? else { return Ok(Scalar::Null) };
        let text = text.resolve(self.batch, &self.scratch.stack);
        self.scratch.spare.clear();
        write(text, &mut self.scratch.spare);
        self.scratch.stack.truncate(start);
        self.scratch.stack += &self.scratch.spare;
        self.stacked_from(start)
    }

    /// Any value as text, written as the output would show it.
    pub fn as_text(&mut self, value: Datum<'a>) -> Evaluated<'a> {
        let stack = &mut self.scratch.stack;
        let start = stack.len();
        let written = match value {
            Scalar::Null | Scalar::Text(_) => return Ok(value),
            Scalar::Integer(number) => stack.write_str(itoa::Buffer::new().format(number)),
            Scalar::Decimal(number) => write!(stack, "{number}"),
            Scalar::Bool(truth) => write!(stack, "{truth}"),
            Scalar::Time(time) => write!(stack, "{}", Value::Time(time)),
        };
        written.expect("writing to a String cannot fail");
        self.stacked_from(start)
    }

    fn stacked_from(&self, start: usize) -> Evaluated<'a> {
        let end = self.scratch.stack.len();
        if end - start > TEXT_BYTES_MAX {
            return Err(EvalError::new("computed text is longer than 1 MiB"));
        }
        Ok(Scalar::Text(Text::Stacked { start, end }))
    }
}
