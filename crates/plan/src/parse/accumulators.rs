//! Gives each aggregate of a rollup's measures a state, which equal aggregates share.

use bidtally_expr::{AggregateCall, Column, Function, MeasureBody, Measures};

use crate::{Accumulator, Formula, Input, Measure, MeasureSource, Reading};

/// The states of one rollup.
pub(super) struct Accumulators {
    pub list: Vec<Accumulator>,
    /// For each call of an aggregate, how its total is read.
    readings: Vec<Reading>,
}

impl Accumulators {
    /// The inputs come with an argument for each call, and are left with one for each state.
    pub fn assign(measures: &Measures, inputs: &mut [Input]) -> Self {
        // A state is known by the first call that uses it.
        let mut firsts: Vec<usize> = Vec::new();
        let (mut list, mut readings) = (Vec::new(), Vec::new());
        for (call, AggregateCall { aggregate, .. }) in measures.calls.iter().enumerate() {
            let argument = inputs[0].arguments[call].map(|column| column.ty);
            let accumulator = Accumulator { function: aggregate.function, argument };
            let shared = firsts.iter().position(|&first| may_share(measures, inputs, first, call));
            let index = shared.unwrap_or_else(|| {
                firsts.push(call);
                list.push(accumulator);
                list.len() - 1
            });
            readings.push(Reading { index, accumulator, quantile: aggregate.quantile });
        }
        for input in inputs {
            input.arguments = firsts.iter().map(|&call| input.arguments[call]).collect();
            input.money_sums = input.money_sums.iter().map(|&call| readings[call].index).collect();
        }
        Self { list, readings }
    }

    /// The part of the rollup's id that says which calls share a state. It is empty if none do.
    pub fn meaning(&self) -> String {
        if self.list.len() == self.readings.len() {
            return String::new();
        }
        let indexes: Vec<_> = self.readings.iter().map(|it| it.index.to_string()).collect();
        format!("states {}\n", indexes.join(" "))
    }

    /// The measures, which have these `names`.
    pub fn measures<'a>(
        &self,
        compiled: &Measures,
        names: impl Iterator<Item = &'a str>,
    ) -> Vec<Measure> {
        let columns = compiled.calls.iter().map(|call| call.column);
        let mut unread: Vec<(Reading, Column)> =
            self.readings.iter().copied().zip(columns).collect();
        let mut source = |body: &MeasureBody| match body {
            MeasureBody::Call(call) => MeasureSource::Aggregate(self.readings[*call]),
            MeasureBody::Formula(expr, column) => {
                let read = expr.columns();
                let inputs = unread.extract_if(.., |(_, column)| read.contains(column)).collect();
                MeasureSource::Formula(Formula { inputs, expr: expr.clone(), column: *column })
            }
        };
        let named = names.zip(&compiled.bodies);
        named.map(|(name, body)| Measure { name: name.into(), source: source(body) }).collect()
    }
}

/// Whether two calls combine the same values in the same way, in every stream.
fn may_share(measures: &Measures, inputs: &[Input], first: usize, next: usize) -> bool {
    let function = measures.calls[first].aggregate.function;
    let is_whole_measure =
        |call: usize| matches!(measures.bodies[measures.calls[call].measure], MeasureBody::Call(_));
    // The stored format gives each plain measure a state of its own, even if two are equal.
    let is_kept_apart =
        function != Function::ApproxQuantile && is_whole_measure(first) && is_whole_measure(next);
    let agrees = |input: &Input| {
        input.arguments[first] == input.arguments[next]
            && input.money_sums.contains(&first) == input.money_sums.contains(&next)
    };
    function == measures.calls[next].aggregate.function
        && !is_kept_apart
        && inputs.iter().all(agrees)
}
