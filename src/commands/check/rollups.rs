//! Counts a sample as `run` would, and shows the first rows of each rollup.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{env, io, slice};

use bidtally_batch::{Backfill, Counted, Input, Options};
use bidtally_expr::{Nanos, Value, format_time};
use bidtally_plan::{Config, Rollup};
use bidtally_rollup::Total;
use bidtally_store::machine::default_memory_limit;

use super::sample::spell;
use crate::commands::inputs::counted;

const ROWS_SHOWN: usize = 5;

/// A paragraph for each rollup that the sample feeds.
pub fn describe(config: &Config, input: &Input, arrival: Nanos) -> anyhow::Result<Vec<String>> {
    let reads = |rollup: &Rollup, stream| rollup.inputs.iter().any(|read| read.stream == stream);
    let mut plan = config.plan.clone();
    plan.rollups.retain(|rollup| reads(rollup, input.stream));
    let books = plan.ledger.as_ref().filter(|_| input.is_booked(&plan)).map(|books| books.stream);

    let mut paragraphs = Vec::new();
    if !plan.rollups.is_empty() {
        let options = Options {
            threads: 1,
            memory_limit: config.server.memory_limit.unwrap_or_else(default_memory_limit),
            arrival,
            temp_folder: env::temp_dir(),
            backfill: Backfill { price_keys: config.price_keys.clone(), ..Backfill::default() },
        };
        let plan = Arc::new(plan);
        let totals = bidtally_batch::count(
            plan.clone(),
            slice::from_ref(input),
            &options,
            &AtomicU64::new(0),
        )?;
        for rollup in &plan.rollups {
            paragraphs.push(describe_rollup(rollup, &totals)?);
        }
    }
    let is_of_books = |rollup: &&Rollup| books.is_some_and(|stream| reads(rollup, stream));
    for Rollup { name, .. } in config.plan.rollups.iter().filter(is_of_books) {
        paragraphs.push(format!(
            "rollup {name} needs campaigns: see it with `bidtally run --catalog FILE --print {name}`"
        ));
    }
    Ok(paragraphs)
}

fn describe_rollup(rollup: &Rollup, totals: &Counted) -> io::Result<String> {
    let keys = rollup.keys.iter().map(|key| key.name.clone());
    let measures = rollup.measures.iter().map(|measure| measure.name.clone());
    let mut table = vec![["window_start".into()].into_iter().chain(keys).chain(measures).collect()];
    let (mut windows, mut rows) = (0, 0);
    for window in totals.windows() {
        let window = window?;
        if window.rollup.name != rollup.name {
            continue;
        }
        windows += 1;
        let mut totals = window.totals();
        while let Some(row) = totals.next_row()? {
            rows += 1;
            if table.len() <= ROWS_SHOWN {
                let cells = row.keys().map(cell).chain(row.measures().map(total));
                table.push([format_time(window.start)].into_iter().chain(cells).collect());
            }
        }
    }
    let name = &rollup.name;
    if rows == 0 {
        return Ok(format!("rollup {name} would hold no row"));
    }
    let (size, span) = (counted(rows, "row"), counted(windows, "window"));
    let mut text = format!("rollup {name} would hold {size} in {span}\n");
    text += &aligned(&table, 1 + rollup.keys.len());
    if rows > ROWS_SHOWN as u64 {
        text += &format!("\n... and {}", counted(rows - ROWS_SHOWN as u64, "more row"));
    }
    Ok(text)
}

fn cell(value: Value) -> String {
    if matches!(value, Value::Null) { "NULL".into() } else { spell(value) }
}

fn total(total: Total) -> String {
    match total {
        Total::Value(value) => cell(value),
        Total::Count(count) => count.to_string(),
        Total::Integer(sum) => sum.to_string(),
    }
}

/// The first `labels` columns go to the left, and the rest to the right.
fn aligned(table: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let pad = |(column, cell): (usize, &String)| match width(column).unwrap_or(0) {
        width if column < labels => format!("{cell:width$}"),
        width => format!("{cell:>width$}"),
    };
    let line = |row: &Vec<String>| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ");
    table.iter().map(line).collect::<Vec<_>>().join("\n")
}
