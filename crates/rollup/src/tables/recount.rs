//! Events that enter or leave a rollup of `ledger` after they were booked.
//!
//! An event that leaves is counted like any other, into tables of its own, whose counts and sums
//! are negated as they are written. Counting ordinary events therefore costs nothing extra.

use std::io::{self, Write};

use bidtally_expr::{Column, Effect, Type};
use bidtally_plan::{Function, Input, Rollup};

use super::count::RollupTables;
use super::write::Strings;
use crate::merge;
use crate::segment::{Section, SegmentWriter};

/// A column that is NULL in every row, because its presence mask is empty.
const NULL_COLUMN: Column = Column { level: 0, ty: Type::Bool, word: 0, mask_word: 0, mask: 0 };

/// The input, with a NULL argument for each measure that `effect` leaves alone.
/// `None` if `effect` changes no measure.
pub fn narrowed(rollup: &Rollup, input: &Input, effect: Effect) -> Option<Input> {
    let is_changed = |measure: usize| {
        let is_money = input.money_sums.contains(&measure);
        let can_subtract = match rollup.accumulators[measure].function {
            Function::Count | Function::Sum | Function::Avg | Function::ApproxQuantile => true,
            Function::Min | Function::Max => false,
            Function::CountDistinct | Function::ApproxCountDistinct => false,
        };
        match effect {
            Effect::Add => true,
            Effect::AddMoney => is_money,
            Effect::AddCounts => !is_money,
            Effect::RetractCounts => !is_money && can_subtract,
        }
    };
    let measures = 0..rollup.accumulators.len();
    let argument = |measure| match is_changed(measure) {
        true => input.arguments[measure],
        false => Some(NULL_COLUMN),
    };
    let arguments = measures.clone().map(argument).collect();
    measures.into_iter().any(is_changed).then(|| Input { arguments, ..input.clone() })
}

/// Writes one section for each window of either table, with their difference.
pub fn write_difference<W: Write>(
    rollup: &Rollup,
    tables: [&RollupTables; 2],
    strings: &Strings,
    out: &mut SegmentWriter<W>,
) -> io::Result<()> {
    let mut both = SegmentWriter::new(Vec::new());
    tables.iter().try_for_each(|tables| tables.write(rollup, strings, &mut both))?;
    let (segment, mut sections) = both.finish()?;
    sections.sort_by_key(|section| section.window);
    let bytes = |section: &Section| &segment[section.offset as usize..][..section.len as usize];
    sections.chunk_by(|one, next| one.window == next.window).try_for_each(|window| {
        merge(rollup, window[0].window, window.iter().map(bytes).collect(), out)
    })
}
