//! Evaluates an expression on one row, allocating nothing once the scratch buffers have grown.

mod cast;
mod direct;
pub(crate) mod like;
mod misses;
mod text;
mod walk;

use crate::lookup::Memos;
use crate::tree::{Literal, Node, Scalar};
use crate::{Batch, Column, Expr, Layout, Nanos, Type, Value};
pub use misses::{Miss, MissCounts, MissTally, Misses};
use text::Text;
use walk::Evaluator;

/// The most text that a batch may hold. Each element of an array may compute a long text, so
/// a limit on the input's size is not enough.
const BATCH_TEXT_BYTES_MAX: usize = 256 << 20;

/// What an expression knows of a record besides its fields.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// `_arrival`.
    pub arrival: Nanos,
    /// `_stream`.
    pub stream: &'a str,
    /// `_file`.
    pub file: Option<&'a str>,
}

/// Buffers for computed text, and what evaluation has to report. Keep one per thread.
#[derive(Debug, Default)]
pub struct Scratch {
    /// The texts being computed, innermost last.
    stack: String,
    /// The result of a conversion, while its input is still on the stack.
    spare: String,
    /// The lookups that have found no row.
    pub misses: Misses,
    /// Recent answers of the lookups that are slow to ask.
    memos: Memos,
}

/// Why an expression failed on a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EvalError(Box<str>);

impl EvalError {
    #[cold]
    pub(crate) fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl Expr {
    /// Whether it is TRUE, and so neither FALSE nor NULL, on a `row` of `level`.
    /// That level must see the expression's own.
    #[inline]
    pub fn is_true(
        &self,
        batch: &Batch,
        level: usize,
        row: usize,
        context: &Context,
        scratch: &mut Scratch,
    ) -> Result<bool, EvalError> {
        let truth = match direct::truth(&self.node, batch, level, row) {
            Some(truth) => truth,
            None => Evaluator::new(batch, level, row, context, scratch).truth(&self.node)?,
        };
        Ok(truth == Some(true))
    }

    /// Evaluates it on a `row` of the column's level, and writes the result to that cell.
    /// The column must have the expression's type, and its level must see the expression's.
    pub fn store(
        &self,
        batch: &mut Batch,
        column: &Column,
        row: usize,
        context: &Context,
        scratch: &mut Scratch,
    ) -> Result<(), EvalError> {
        debug_assert!(self.ty().is_none_or(|ty| ty == column.ty));
        match direct::looked_up(&self.node, batch, column.level, row, scratch) {
            Some(value) => put(batch, column, row, value),
            None => self.walk_and_store(batch, column, row, context, scratch),
        }
    }

    fn walk_and_store(
        &self,
        batch: &mut Batch,
        column: &Column,
        row: usize,
        context: &Context,
        scratch: &mut Scratch,
    ) -> Result<(), EvalError> {
        let result =
            Evaluator::new(batch, column.level, row, context, scratch).value(&self.node)?;
        let overflow =
            |number| EvalError::new(format!("overflow: {number} does not fit {}", column.ty));
        let value = match result {
            Scalar::Null => Value::Null,
            Scalar::Integer(number) if column.ty == Type::Uint => {
                Value::Uint(number.try_into().map_err(|_| overflow(number))?)
            }
            Scalar::Integer(number) => Value::Int(number.try_into().map_err(|_| overflow(number))?),
            Scalar::Decimal(number) => Value::Decimal(number),
            Scalar::Bool(truth) => Value::Bool(truth),
            Scalar::Time(time) => Value::Time(time),
            Scalar::Text(Text::Cell(cell)) => {
                column.set_word(batch.rows_mut(column.level).row_mut(row), cell);
                return Ok(());
            }
            Scalar::Text(Text::Borrowed(text)) => Value::String(text),
            Scalar::Text(Text::Stacked { start, end }) => Value::String(&scratch.stack[start..end]),
        };
        put(batch, column, row, value)
    }
}

#[inline(always)]
fn put(batch: &mut Batch, column: &Column, row: usize, value: Value) -> Result<(), EvalError> {
    if let Value::String(text) = value
        && batch.text_len() + text.len() > BATCH_TEXT_BYTES_MAX
    {
        return Err(EvalError::new("the record's computed text is larger than 256 MiB"));
    }
    batch.set(column, row, value);
    Ok(())
}

/// The value of a tree that reads nothing.
pub(crate) fn constant(node: &Node) -> Result<Literal, EvalError> {
    let (batch, mut scratch) = (Batch::new(&Layout::default()), Scratch::default());
    let context = Context { arrival: 0, stream: "", file: None };
    let mut evaluator = Evaluator::new(&batch, 0, 0, &context, &mut scratch);
    let value = evaluator.value(node)?;
    Ok(evaluator.view(value).map(|text| (*text).into()))
}
