//! The rows that are evaluated together, and the form that their values take meanwhile.

use super::{EvalError, Failures, Job, Scratch};
use crate::tree::{Node, Scalar};
use crate::{Batch, Column, Decimal, Type};

pub(super) const LANES: usize = 64;

/// A set of lanes, with a bit for each.
pub(super) type Lanes = u64;

/// A value, which its node's type explains: an integer, a count of billionths or of nanoseconds,
/// 0 or 1, or the [place of a text](super::text).
pub(super) type Slot = i128;
pub(super) type Slots = [Slot; LANES];

/// Stands for NULL in a list of slots that has no set of lanes beside it.
pub(super) const NULL: Slot = Slot::MIN;

/// A node's value in each lane. The slots of lanes that are not `present` hold anything.
pub(super) struct Vector {
    pub ty: Type,
    pub present: Lanes,
    pub slots: Box<Slots>,
}

impl Vector {
    #[inline(always)]
    pub fn slot_or_null(&self, lane: usize) -> Slot {
        if has(self.present, lane) { self.slots[lane] } else { NULL }
    }
}

/// The row of each lane.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub level: usize,
    pub rows: &'a [u32],
}

/// The first `count` lanes.
#[inline(always)]
pub(super) fn first(count: usize) -> Lanes {
    Lanes::MAX.unbounded_shr((LANES - count) as u32)
}

#[inline(always)]
pub(super) fn has(lanes: Lanes, lane: usize) -> bool {
    lanes >> lane & 1 != 0
}

/// The lanes of a set, in rising order.
#[inline(always)]
pub(super) fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then_some(lanes.trailing_zeros() as usize % LANES)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The lanes of a set that pass a test.
#[inline(always)]
pub(super) fn those(lanes: Lanes, mut test: impl FnMut(usize) -> bool) -> Lanes {
    each(lanes).fold(0, |passing, lane| passing | Lanes::from(test(lane)) << lane)
}

pub(super) fn is_integer(ty: Type) -> bool {
    matches!(ty, Type::Uint | Type::Int)
}

/// What a slot of one type is multiplied by, to be compared with a slot of the `other`.
pub(super) fn scale(ty: Type, other: Type) -> Slot {
    if is_integer(ty) && other == Type::Decimal { Decimal::SCALE } else { 1 }
}

/// The slot of a value in a node of type `ty`. `None` for NULL, and for text.
#[inline(always)]
pub(super) fn slot_of<T>(ty: Type, value: &Scalar<T>) -> Option<Slot> {
    match *value {
        Scalar::Null | Scalar::Text(_) => None,
        Scalar::Integer(number) if ty == Type::Decimal => Some(number * Decimal::SCALE),
        Scalar::Integer(number) | Scalar::Decimal(Decimal(number)) => Some(number),
        Scalar::Bool(truth) => Some(truth.into()),
        Scalar::Time(time) => Some(time.into()),
    }
}

/// A node's type. One that has none is always NULL, so any type will do.
#[inline(always)]
pub(super) fn type_of(node: &Node) -> Type {
    node.ty.unwrap_or(Type::Bool)
}

/// Evaluates nodes on up to 64 rows. Results do not borrow the batch, so they can be stored in it.
pub(super) struct Evaluator<'a> {
    pub batch: &'a Batch,
    pub job: &'a Job<'a>,
    pub scratch: &'a mut Scratch,
    pub place: Place<'a>,
    /// Inside an aggregate, the row that each lane's element is gathered for.
    pub outer: Place<'a>,
    /// Where the arguments of the innermost named expression start, among those in `scratch`.
    pub parameters: usize,
    pub failed: Lanes,
    failures: Failures,
}

impl<'a> Evaluator<'a> {
    #[inline(always)]
    pub fn new(
        batch: &'a Batch,
        place: Place<'a>,
        job: &'a Job<'a>,
        scratch: &'a mut Scratch,
    ) -> Self {
        scratch.texts.start(place.rows.len());
        let failures = Vec::new();
        Self { batch, job, scratch, place, outer: place, parameters: 0, failed: 0, failures }
    }

    /// An evaluator of other rows, which has lanes and failures of its own.
    #[inline(always)]
    pub fn on<'b>(&'b mut self, place: Place<'b>, outer: Place<'b>) -> Evaluator<'b> {
        let (batch, job, scratch) = (self.batch, self.job, &mut *self.scratch);
        let failures = Vec::new();
        Evaluator { batch, job, scratch, place, outer, parameters: 0, failed: 0, failures }
    }

    #[cold]
    pub fn fail(&mut self, lane: usize, error: EvalError) {
        if !has(self.failed, lane) {
            self.failed |= 1 << lane;
            self.failures.insert((self.failed & first(lane)).count_ones() as usize, (lane, error));
        }
    }

    #[inline(always)]
    pub fn into_failures(self) -> Failures {
        self.failures
    }

    /// The row of a `level` that a lane's own row lies in.
    #[inline(always)]
    pub fn row(&self, lane: usize, level: usize) -> usize {
        self.batch.ancestor(self.place.level, self.place.rows[lane] as usize, level)
    }

    /// Evaluates a node into a buffer, which is to be [recycled](Self::recycle).
    #[inline(always)]
    pub fn vector(&mut self, node: &Node, lanes: Lanes) -> Vector {
        let mut slots = self.scratch.pool.pop().unwrap_or_else(|| Box::new([0; LANES]));
        let present = self.values(node, lanes, &mut slots);
        Vector { ty: type_of(node), present, slots }
    }

    #[inline(always)]
    pub fn recycle(&mut self, vector: Vector) {
        self.scratch.pool.push(vector.slots);
    }

    /// Replaces each lane's slot with what `compute` makes of it, which is `None` for NULL.
    /// Returns the lanes that then have a value.
    #[inline(always)]
    pub fn fill(
        &mut self,
        lanes: Lanes,
        out: &mut Slots,
        mut compute: impl FnMut(&Batch, &mut Scratch, usize, Slot) -> Result<Option<Slot>, EvalError>,
    ) -> Lanes {
        let mut present = lanes;
        for lane in each(lanes) {
            match compute(self.batch, self.scratch, lane, out[lane]) {
                Ok(Some(slot)) => out[lane] = slot,
                Ok(None) => present ^= 1 << lane,
                Err(error) => self.fail(lane, error),
            }
        }
        present & !self.failed
    }

    /// Shows `visit` each lane's cell, which is 0 if it is NULL. Returns those that are not.
    #[inline(always)]
    pub fn cells(&self, column: &Column, lanes: Lanes, visit: impl FnMut(usize, Slot)) -> Lanes {
        let word = column.word;
        match column.ty {
            Type::Decimal => self.read(column, lanes, |row| column.decimal(row).0, visit),
            Type::Int | Type::Time => self.read(column, lanes, |row| row[word] as i64 as _, visit),
            _ => self.read(column, lanes, |row| row[word].into(), visit),
        }
    }

    #[inline(always)]
    pub fn read(
        &self,
        column: &Column,
        lanes: Lanes,
        slot: impl Fn(&[u64]) -> Slot,
        mut visit: impl FnMut(usize, Slot),
    ) -> Lanes {
        let rows = self.batch.rows(column.level);
        those(lanes, |lane| {
            let row = rows.row(self.row(lane, column.level));
            visit(lane, slot(row));
            column.is_present(row)
        })
    }
}
