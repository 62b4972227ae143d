//! Combines the stored states of one key's measures.

use std::io;

use bidtally_expr::{Decimal, Type, Value};
use bidtally_plan::{Accumulator, Function, Reading, Rollup};

use super::Total;
use crate::bytes::{damaged, put_count, take_varint};
use crate::key::{self, Cell};
use crate::quantiles::Quantiles;
use crate::sketch::Sketch;
use crate::sum::Sum;

/// The states of one key. It is reused from key to key.
pub struct States(Vec<State>);

enum State {
    Count(i64),
    Sum(Sum, Type),
    Avg(Sum, Type),
    Extreme(Extreme),
    Distinct(u64),
    Sketch(Sketch),
    Quantiles(Quantiles, Type),
}

struct Extreme {
    is_max: bool,
    /// The best value so far, in key encoding. Empty before the first.
    encoded: Vec<u8>,
    cell: Cell,
}

impl States {
    pub fn new(rollup: &Rollup) -> Self {
        Self(rollup.accumulators.iter().map(State::new).collect())
    }

    /// The states of a key that had no events, with sums that are zero rather than NULL.
    pub fn zeros(rollup: &Rollup) -> Self {
        let mut states = Self::new(rollup);
        for state in &mut states.0 {
            if let State::Sum(sum, _) = state {
                *sum = sum.with(0);
            }
        }
        states
    }

    /// Starts on another key, from one row's value.
    #[inline(always)]
    pub fn reset(&mut self, stored: &[u8]) -> io::Result<()> {
        self.clear();
        self.absorb(stored)
    }

    /// Starts on another key. It has no totals until it has absorbed a row.
    #[inline(always)]
    pub fn clear(&mut self) {
        match &mut self.0[..] {
            [State::Count(count)] => *count = 0,
            states => states.iter_mut().for_each(State::clear),
        }
    }

    /// Adds another row's value.
    #[inline(always)]
    pub fn absorb(&mut self, mut stored: &[u8]) -> io::Result<()> {
        let read = match &mut self.0[..] {
            [State::Count(count)] => absorb_count(count, &mut stored),
            states => states.iter_mut().try_for_each(|state| state.absorb(&mut stored)),
        };
        read.filter(|()| stored.is_empty())
            .ok_or_else(|| damaged("a row does not hold the rollup's measures"))
    }

    /// Counts one more value of a `count(DISTINCT)`. `suffix` is what its key adds to the row's.
    #[inline]
    pub fn add_distinct(&mut self, suffix: &[u8]) -> io::Result<()> {
        match suffix.first().and_then(|&measure| self.0.get_mut(usize::from(measure))) {
            Some(State::Distinct(count)) => *count += 1,
            _ => return Err(damaged("a distinct value belongs to no measure")),
        }
        Ok(())
    }

    /// Appends the stored form of a key that has counted nothing.
    pub fn put_empty(&mut self, out: &mut Vec<u8>) {
        for state in &mut self.0 {
            state.clear();
            if let State::Extreme(extreme) = state {
                extreme.encoded.push(key::NULL);
            }
        }
        self.put(out);
    }

    /// Appends the stored form.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        for state in &self.0 {
            match state {
                State::Count(count) => put_count(out, *count),
                State::Sum(sum, _) | State::Avg(sum, _) => sum.put(out),
                State::Extreme(extreme) => out.extend_from_slice(&extreme.encoded),
                State::Distinct(_) => {}
                State::Sketch(sketch) => sketch.put(out),
                State::Quantiles(sketch, _) => sketch.put(1, out),
            }
        }
    }

    #[inline(always)]
    pub fn total(&self, reading: &Reading) -> Total<'_> {
        self.0[reading.index].total(reading)
    }

    /// Roughly how many bytes the states have allocated.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let own_bytes = |state: &State| match state {
            // The value is held twice: encoded, and as text.
            State::Extreme(extreme) => 2 * extreme.encoded.capacity(),
            State::Sketch(sketch) => sketch.heap_bytes(),
            State::Quantiles(sketch, _) => sketch.heap_bytes(),
            State::Count(_) | State::Sum(..) | State::Avg(..) | State::Distinct(_) => 0,
        };
        size_of_val(&self.0[..]) + self.0.iter().map(own_bytes).sum::<usize>()
    }
}

#[inline(always)]
fn absorb_count(count: &mut i64, stored: &mut &[u8]) -> Option<()> {
    *count = count.checked_add(take_varint(stored)? as i64)?;
    Some(())
}

impl State {
    fn new(accumulator: &Accumulator) -> Self {
        let ty = accumulator.argument_type();
        match accumulator.function {
            Function::Count => Self::Count(0),
            Function::Sum => Self::Sum(Sum::default(), ty),
            Function::Avg => Self::Avg(Sum::default(), ty),
            Function::Min | Function::Max => Self::Extreme(Extreme {
                is_max: accumulator.function == Function::Max,
                encoded: Vec::new(),
                cell: Cell::new(ty),
            }),
            Function::CountDistinct => Self::Distinct(0),
            Function::ApproxCountDistinct => Self::Sketch(Sketch::default()),
            Function::ApproxQuantile => Self::Quantiles(Quantiles::default(), ty),
        }
    }

    fn clear(&mut self) {
        match self {
            Self::Count(count) => *count = 0,
            Self::Distinct(count) => *count = 0,
            Self::Sum(sum, _) | Self::Avg(sum, _) => *sum = Sum::default(),
            Self::Extreme(extreme) => extreme.encoded.clear(),
            Self::Sketch(sketch) => sketch.clear(),
            Self::Quantiles(sketch, _) => sketch.clear(),
        }
    }

    fn absorb(&mut self, stored: &mut &[u8]) -> Option<()> {
        match self {
            Self::Count(count) => absorb_count(count, stored)?,
            Self::Sum(sum, _) | Self::Avg(sum, _) => *sum = sum.plus(Sum::take(stored)?),
            Self::Extreme(extreme) => extreme.absorb(key::take(stored)?)?,
            Self::Distinct(_) => {}
            Self::Sketch(sketch) => sketch.absorb(stored)?,
            Self::Quantiles(sketch, _) => sketch.absorb(stored)?,
        }
        Some(())
    }

    #[inline(always)]
    fn total(&self, reading: &Reading) -> Total<'_> {
        let total = match self {
            // A count is negative if an event was taken back that is older than the rollup.
            Self::Count(count) => Some(Total::Count((*count).max(0) as u64)),
            Self::Distinct(count) => Some(Total::Count(*count)),
            Self::Sum(sum, Type::Decimal) => {
                sum.total().map(|total| Total::Value(Value::Decimal(Decimal(total))))
            }
            Self::Sum(sum, _) => sum.total().map(Total::Integer),
            Self::Avg(sum, ty) => sum.mean(*ty).map(|mean| Total::Value(Value::Decimal(mean))),
            Self::Extreme(extreme) => Some(Total::Value(extreme.cell.value())),
            Self::Sketch(sketch) => Some(Total::Count(sketch.estimate())),
            Self::Quantiles(sketch, ty) => quantile(sketch, *ty, reading).map(Total::Value),
        };
        total.unwrap_or(Total::Value(Value::Null))
    }
}

fn quantile(sketch: &Quantiles, ty: Type, reading: &Reading) -> Option<Value<'static>> {
    let number = sketch.at(reading.quantile?)?;
    match ty {
        Type::Uint => number.try_into().ok().map(Value::Uint),
        Type::Int => number.try_into().ok().map(Value::Int),
        _ => Some(Value::Decimal(Decimal(number))),
    }
}

impl Extreme {
    fn absorb(&mut self, mut candidate: &[u8]) -> Option<()> {
        let is_better = match (&self.encoded[..], candidate) {
            ([] | [key::NULL], _) => true,
            (_, [key::NULL]) => false,
            (best, _) if self.is_max => candidate > best,
            (best, _) => candidate < best,
        };
        if is_better {
            candidate.clone_into(&mut self.encoded);
            self.cell.read(&mut candidate)?;
        }
        Some(())
    }
}
