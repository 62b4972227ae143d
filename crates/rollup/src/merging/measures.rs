//! Turns the merged states of one key into its measures, derived ones included.

use bidtally_expr::{Batch, Context, Decimal, Scratch, Value};
use bidtally_plan::{Formula, Measure, MeasureSource, Rollup};

use super::{States, Total};

/// Expressions over totals are compiled so that they cannot read it.
pub const NO_RECORD: Context = Context { arrival: 0, stream: "", file: None };

/// Computes a rollup's derived measures, one key after another.
pub struct Deriver<'a> {
    measures: &'a [Measure],
    formulas: Vec<&'a Formula>,
    /// It has one row, which the formulas read and write.
    batch: Batch,
    scratch: Scratch,
}

/// The measures of one key.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    measures: &'a [Measure],
    states: &'a States,
    derived: &'a Batch,
}

impl<'a> Deriver<'a> {
    pub fn new(rollup: &'a Rollup) -> Self {
        let formulas = rollup.measures.iter().filter_map(|measure| match &measure.source {
            MeasureSource::Formula(formula) => Some(formula),
            MeasureSource::Aggregate(_) => None,
        });
        let mut batch = Batch::new(&rollup.formula_layout);
        batch.push_row(0, 0);
        let (measures, formulas) = (&rollup.measures[..], formulas.collect());
        Self { measures, formulas, batch, scratch: Scratch::default() }
    }

    /// Computes the derived measures of a key whose `states` are whole.
    #[inline(always)]
    pub fn derive(&mut self, states: &States) {
        if !self.formulas.is_empty() {
            self.evaluate(states);
        }
    }

    fn evaluate(&mut self, states: &States) {
        self.batch.truncate_text(0);
        for Formula { inputs, expr, column } in &self.formulas {
            for (reading, input) in inputs {
                self.batch.set(input, 0, operand(states.total(reading)));
            }
            // A formula that fails costs only its own cell, as a sum that overflows does.
            if expr.store(&mut self.batch, column, 0, &NO_RECORD, &mut self.scratch).is_err() {
                self.batch.set(column, 0, Value::Null);
            }
        }
    }

    /// The measures of the `states` that were last given to [`derive`](Self::derive).
    #[inline(always)]
    pub fn measured<'b>(&'b self, states: &'b States) -> Measured<'b> {
        Measured { measures: self.measures, states, derived: &self.batch }
    }
}

/// A total as a formula reads it. A sum that is too large for a decimal has overflowed.
fn operand(total: Total<'_>) -> Value<'_> {
    match total {
        Total::Count(count) => Value::Uint(count),
        Total::Integer(sum) => {
            sum.checked_mul(Decimal::SCALE).map_or(Value::Null, |it| Value::Decimal(Decimal(it)))
        }
        Total::Value(value) => value,
    }
}

impl<'a> Measured<'a> {
    /// The measure with this index.
    #[inline(always)]
    pub fn total(self, measure: usize) -> Total<'a> {
        self.of(&self.measures[measure])
    }

    /// Every measure, in the rollup's order.
    #[inline(always)]
    pub fn totals(self) -> impl ExactSizeIterator<Item = Total<'a>> {
        self.measures.iter().map(move |measure| self.of(measure))
    }

    #[inline(always)]
    fn of(self, measure: &Measure) -> Total<'a> {
        match &measure.source {
            MeasureSource::Aggregate(reading) => self.states.total(reading),
            MeasureSource::Formula(formula) => Total::Value(self.derived.get(&formula.column, 0)),
        }
    }
}
