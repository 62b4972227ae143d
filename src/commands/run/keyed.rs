//! The lines of a run's summary for de-duplication and joins.

use bidtally_batch::{Counted, Decided, Input};
use bidtally_plan::Plan;
use indicatif::HumanCount;

use crate::commands::inputs::counted;

pub fn describe(totals: &Counted, plan: &Plan, inputs: &[Input]) -> Vec<String> {
    let has_input = |stream| inputs.iter().any(|input| input.stream == plan.root_of(stream));
    let operators = plan.operators.iter().zip(&totals.decided);
    let mut lines = Vec::new();
    for (operator, Decided { counts, why_unbooked }) in
        operators.filter(|it| has_input(it.0.source))
    {
        let (name, passed) = (&plan.streams[operator.stream].name, HumanCount(counts.passed));
        let Some(join) = &operator.join else {
            lines.push(format!(
                "dedup {name}: {passed} counted, {}",
                counted(counts.repeats, "repeat")
            ));
            continue;
        };
        if !has_input(join.with) {
            let with = &plan.streams[plan.root_of(join.with)].name;
            lines.push(format!("warning: no file of {with} was named, so {name} finds no match"));
        }
        if counts.failed_values > 0 {
            let values = counted(counts.failed_values, "value");
            lines.push(format!(
                "warning: {values} in rollups of {name} could not be computed, and are NULL"
            ));
        }
        if let Some(reason) = why_unbooked {
            lines.push(format!(
                "{} of {name} not booked, such as: {reason}",
                counted(counts.unbooked, "row")
            ));
        }
        lines.push(format!(
            "join {name}: {passed} matched, {} unmatched",
            HumanCount(counts.unmatched)
        ));
    }
    lines
}
