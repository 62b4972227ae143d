//! A rollup's measures, and the stored states that they are computed from.

use bidtally_expr::{Column, Decimal, Expr, Function, TotalType, Type};

/// A column of totals.
#[derive(Clone, Debug)]
pub struct Measure {
    /// Its name in the output.
    pub name: String,
    /// Where its totals come from.
    pub source: MeasureSource,
}

/// Where a measure's totals come from.
#[derive(Clone, Debug)]
pub enum MeasureSource {
    /// The measure is one aggregate.
    Aggregate(Reading),
    /// The measure is derived from others, once their states are merged.
    Formula(Formula),
}

/// One state that each row of a rollup keeps, and that is merged with those of other rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulator {
    /// How values are combined.
    pub function: Function,
    /// `None` only for plain `count(*)`. With a `FILTER`, that counts a bool that is TRUE or NULL.
    pub argument: Option<Type>,
}

/// The total of one aggregate, as it is read from a state.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// An index into [`Rollup::accumulators`](crate::Rollup::accumulators).
    pub index: usize,
    /// The accumulator at that index.
    pub accumulator: Accumulator,
    /// The `q` of `approx_quantile`. Other functions have none.
    pub quantile: Option<Decimal>,
}

/// An expression over a row of [`Rollup::formula_layout`](crate::Rollup::formula_layout).
#[derive(Clone, Debug)]
pub struct Formula {
    /// The totals that it reads and no earlier formula does, each with its place in that row.
    pub inputs: Vec<(Reading, Column)>,
    /// It reads those, and the inputs and results of earlier formulas.
    pub expr: Expr,
    /// Where its result goes.
    pub column: Column,
}

impl Measure {
    /// The state that it shows. `None` for a derived measure.
    pub fn accumulator(&self) -> Option<Accumulator> {
        match &self.source {
            MeasureSource::Aggregate(reading) => Some(reading.accumulator),
            MeasureSource::Formula(_) => None,
        }
    }

    /// The type of its totals.
    pub fn total_type(&self) -> TotalType {
        match &self.source {
            MeasureSource::Aggregate(Reading { accumulator, .. }) => {
                accumulator.function.total_type(accumulator.argument_type())
            }
            MeasureSource::Formula(formula) => TotalType::Value(formula.column.ty),
        }
    }
}

impl Accumulator {
    /// The state of plain `count(*)`.
    pub const EVENTS: Self = Self { function: Function::Count, argument: None };

    /// The type of the values that it combines. Plain `count(*)` counts a TRUE for each event.
    pub fn argument_type(self) -> Type {
        self.argument.unwrap_or(Type::Bool)
    }
}
