//! Computed text, which lives on a stack in the scratch buffer.

use std::fmt::Write;

use super::walk::{Datum, Evaluated, Evaluator};
use super::{EvalError, Scratch};
use crate::kernel::{Kernel, Output, check_length};
use crate::tree::{Node, Scalar};
use crate::{Batch, Value};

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

    fn values(&mut self, nodes: &'a [Node]) -> Result<Vec<Datum<'a>>, EvalError> {
        nodes.iter().map(|node| self.value(node)).collect()
    }

    pub fn call(&mut self, kernel: &Kernel, arguments: &'a [Node]) -> Evaluated<'a> {
        let start = self.scratch.stack.len();
        let values = self.values(arguments)?;
        let Scratch { stack, spare, .. } = &mut *self.scratch;
        let view = |value: &Datum<'a>| value.map(|text| text.resolve(self.batch, stack));
        let views: Vec<_> = values.iter().map(view).collect();
        let result = kernel.call(&views, spare)?;
        match (result, views.first()) {
            (Scalar::Text(Output::Part { start, end }), Some(Scalar::Text(text))) => {
                spare.replace_range(.., &text[start..end]);
            }
            (Scalar::Text(_), _) => {}
            _ => return Ok(result.map(|_| Text::Borrowed(""))),
        }
        stack.replace_range(start.., spare);
        self.stacked_from(start)
    }

    pub fn apply(&mut self, body: &'a Node, arguments: &'a [Node]) -> Evaluated<'a> {
        let start = self.scratch.stack.len();
        let values = self.values(arguments)?;
        let outer = std::mem::replace(&mut self.parameters, values);
        let result = self.value(body)?;
        self.parameters = outer;
        self.restack(result, start)
    }

    /// Copies computed text to `height`, and drops what lay above that.
    pub fn restack(&mut self, value: Datum<'a>, height: usize) -> Evaluated<'a> {
        let Scalar::Text(Text::Stacked { start, end }) = value else { return Ok(value) };
        let Scratch { stack, spare, .. } = &mut *self.scratch;
        spare.replace_range(.., &stack[start..end]);
        stack.replace_range(height.., spare);
        self.stacked_from(height)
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
        check_length(&self.scratch.stack[start..])?;
        Ok(Scalar::Text(Text::Stacked { start, end }))
    }
}
