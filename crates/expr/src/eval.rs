//! Evaluates an expression on many rows at once, allocating nothing once its buffers have grown.
//!
//! Rows are taken up to 64 at a time, and each is a **lane**. A set of lanes is the bits of one
//! word. Every node is evaluated on just the lanes that still need it, so a condition guards what
//! follows it. A lane that fails keeps its first error, and drops out of all later nodes.

mod across;
mod arithmetic;
mod cast;
mod conditions;
mod join;
mod lanes;
pub(crate) mod like;
mod misses;
mod reduce;
mod shared;
mod store;
mod text;
mod values;

use crate::lookup::Memos;
use crate::tree::{Literal, Node, Scalar};
use crate::{Batch, Column, Expr, Layout, Nanos, Selection, Type};
use lanes::{Evaluator, LANES, Place, Slot, Slots};
pub use misses::{Miss, MissCounts, MissTally, Misses};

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

/// What holds for all the rows of a batch while they are evaluated.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// It is the same for all the batch's records.
    pub context: &'a Context<'a>,
    /// The rows that an aggregate sees. `None` means all.
    pub selection: Option<&'a Selection>,
    /// Storing stops as soon as the batch holds more text than this, which the caller must check.
    pub text_end_max: usize,
}

impl<'a> Job<'a> {
    fn alone(context: &'a Context<'a>) -> Self {
        Self { context, selection: None, text_end_max: usize::MAX }
    }
}

/// Buffers, what is known of the current batch, and what evaluation has to report. Keep one per
/// thread.
#[derive(Debug, Default)]
pub struct Scratch {
    texts: text::Texts,
    /// A function's result, while its arguments may still be among the texts.
    spare: String,
    /// Buffers that no node is using.
    #[allow(clippy::vec_box, reason = "a buffer is lent out by its pointer")]
    pool: Vec<Box<Slots>>,
    /// The arguments of the calls being evaluated, innermost last. Each has a slot for every lane.
    arguments: Vec<Slot>,
    /// The results of each shared sub-expression.
    shared: Vec<shared::Results>,
    joins: join::Joins,
    /// The values that an aggregate has gathered for one row.
    gathered: Vec<[Slot; 2]>,
    /// Whether rows are taken one by one, since many at once computed too much text.
    goes_singly: bool,
    /// The lookups that have found no row.
    pub misses: Misses,
    /// Recent answers of the lookups that are slow to ask.
    memos: Memos,
}

impl Scratch {
    /// Forgets the results of shared sub-expressions. Call it before each batch, and whenever
    /// elements of a record that is still selected leave the selection.
    #[inline]
    pub fn forget(&mut self) {
        self.shared.iter_mut().for_each(shared::Results::clear);
        self.joins.clear();
        self.goes_singly = false;
    }

    /// Gives back the memory that an unusually large record took.
    pub fn release(&mut self) {
        self.forget();
        self.texts.release();
        self.joins.release();
        self.spare.clear();
        self.spare.shrink_to(KEPT_BYTES_MAX);
        empty(&mut self.arguments);
        empty(&mut self.gathered);
    }

    /// Whether the rows that were just evaluated must be evaluated again, one by one.
    #[inline]
    fn must_repeat(&mut self) -> bool {
        if !self.texts.is_crowded() {
            return false;
        }
        self.forget();
        self.goes_singly = true;
        true
    }
}

/// The most that one buffer keeps from one batch to the next.
const KEPT_BYTES_MAX: usize = 128 << 10;

fn empty<T>(buffer: &mut Vec<T>) {
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES_MAX / size_of::<T>());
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

/// The rows that failed, each as its place among those that were evaluated, in rising order.
pub type Failures = Vec<(usize, EvalError)>;

impl Expr {
    /// The most rows that are evaluated in one call.
    pub const ROWS_MAX: usize = LANES;

    /// Tests some `rows` of a `level`, which must see the expression's own. A bit is set for each
    /// place in `rows` where it is TRUE, and so neither FALSE nor NULL.
    #[inline]
    pub fn test_rows(
        &self,
        batch: &Batch,
        level: usize,
        rows: &[u32],
        job: &Job,
        scratch: &mut Scratch,
    ) -> (u64, Failures) {
        if rows.len() == 1 || !scratch.goes_singly {
            let mut evaluator = Evaluator::new(batch, Place { level, rows }, job, scratch);
            let passing = evaluator.truth(&self.node, lanes::first(rows.len())).yes;
            let passing = if self.node.ty == Some(Type::Bool) { passing } else { 0 };
            let outcome = (passing & !evaluator.failed, evaluator.into_failures());
            if !scratch.must_repeat() {
                return outcome;
            }
        }
        let mut passing = 0;
        let failures = singly(rows, |at, row| {
            let (bit, failures) = self.test_rows(batch, level, row, job, scratch);
            passing |= bit << at;
            failures
        });
        (passing, failures)
    }

    /// Evaluates it on some `rows` of the column's level, and writes the results to their cells.
    /// The column must have the expression's type, and its level must see the expression's.
    /// A row that fails gets NULL.
    pub fn store_rows(
        &self,
        batch: &mut Batch,
        column: &Column,
        rows: &[u32],
        job: &Job,
        scratch: &mut Scratch,
    ) -> Failures {
        debug_assert!(self.ty().is_none_or(|ty| ty == column.ty));
        if rows.len() == 1 || !scratch.goes_singly {
            let place = Place { level: column.level, rows };
            let mut evaluator = Evaluator::new(batch, place, job, scratch);
            let mut vector = evaluator.vector(&self.node, lanes::first(rows.len()));
            let mut failures = evaluator.into_failures();
            if !scratch.must_repeat() {
                let mut cells = store::Cells { batch, column, rows, failures: &mut failures };
                cells.fill(&mut vector, &scratch.texts, job.text_end_max);
                scratch.pool.push(vector.slots);
                return failures;
            }
        }
        singly(rows, |_, row| self.store_rows(batch, column, row, job, scratch))
    }

    /// [`test_rows`](Self::test_rows) for a lone row, which shares nothing with any other call.
    #[inline]
    pub fn is_true(
        &self,
        batch: &Batch,
        level: usize,
        row: usize,
        context: &Context,
        scratch: &mut Scratch,
    ) -> Result<bool, EvalError> {
        scratch.forget();
        let (passing, mut failures) =
            self.test_rows(batch, level, &[row as u32], &Job::alone(context), scratch);
        failures.pop().map_or(Ok(passing != 0), |(_, error)| Err(error))
    }

    /// [`store_rows`](Self::store_rows) for a lone row, which shares nothing with any other call.
    #[inline]
    pub fn store(
        &self,
        batch: &mut Batch,
        column: &Column,
        row: usize,
        context: &Context,
        scratch: &mut Scratch,
    ) -> Result<(), EvalError> {
        scratch.forget();
        let mut failures =
            self.store_rows(batch, column, &[row as u32], &Job::alone(context), scratch);
        failures.pop().map_or(Ok(()), |(_, error)| Err(error))
    }
}

/// Evaluates each row by itself. `evaluate` takes the row's place, and a list of that row alone.
#[cold]
fn singly(rows: &[u32], mut evaluate: impl FnMut(usize, &[u32]) -> Failures) -> Failures {
    let each = rows.chunks(1).enumerate();
    each.filter_map(|(at, row)| evaluate(at, row).pop().map(|(_, error)| (at, error))).collect()
}

/// The value of a tree that reads nothing.
pub(crate) fn constant(node: &Node) -> Result<Literal, EvalError> {
    let (mut batch, mut scratch) = (Batch::new(&Layout::default()), Scratch::default());
    batch.push_row(0, 0);
    let job = Job::alone(&Context { arrival: 0, stream: "", file: None });
    let mut evaluator = Evaluator::new(&batch, Place { level: 0, rows: &[0] }, &job, &mut scratch);
    let vector = evaluator.vector(node, 1);
    if let Some((_, error)) = evaluator.into_failures().pop() {
        return Err(error);
    }
    Ok(match vector.present {
        0 => Scalar::Null,
        _ => scratch.texts.view(&batch, vector.ty, vector.slots[0]).map(|text| (*text).into()),
    })
}
