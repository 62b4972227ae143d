//! A sample as the values found at each path, whether it was JSON or CSV.

use std::collections::HashMap;

use anyhow::bail;
use bidtally_decode::{Found, Head};
use bidtally_plan::Step;

use super::{csv, size_read};

/// Objects that are keyed by ids have no end of paths.
const PATHS_MAX: usize = 20_000;

#[derive(Default)]
pub struct Sample {
    pub is_csv: bool,
    pub records: usize,
    /// In the order that they were first seen.
    pub columns: Vec<Column>,
    /// Lines of TOML that the stream needs to read the sample.
    pub settings: Vec<String>,
    /// Whether a last row of totals was left out of `columns`.
    pub has_total_row: bool,
}

/// All that was found at one path.
#[derive(Default)]
pub struct Column {
    pub steps: Vec<Step>,
    /// Less NULLs, objects and arrays.
    pub values: Vec<Box<[u8]>>,
    /// Whether any value was a JSON string.
    pub is_quoted: bool,
    /// How many objects and arrays were there.
    pub nested: usize,
    /// Whether its name was made up, for want of a header.
    pub is_unnamed: bool,
}

impl Sample {
    pub fn of(head: &Head) -> anyhow::Result<Self> {
        if head.text().trim_ascii().is_empty() {
            match head.is_partial {
                true => bail!("no record ends in its first {}", size_read()),
                false => bail!("it is empty"),
            }
        }
        let sample = if head.is_json() { Self::of_json(head) } else { csv::sample(head)? };
        if sample.records == 0 {
            bail!("it has no {}", if sample.is_csv { "row of data" } else { "valid JSON object" });
        }
        if sample.filled().next().is_none() {
            bail!("its records hold no value");
        }
        Ok(sample)
    }

    fn of_json(head: &Head) -> Self {
        let mut sample = Self::default();
        let mut places = HashMap::<Vec<Step>, usize>::new();
        head.visit_json(&mut |steps, found| {
            if steps.is_empty() {
                sample.records += 1;
                return;
            }
            if places.len() < PATHS_MAX && !places.contains_key(steps) {
                places.insert(steps.to_vec(), sample.columns.len());
                sample.columns.push(Column { steps: steps.to_vec(), ..Column::default() });
            }
            let Some(&place) = places.get(steps) else { return };
            let column = &mut sample.columns[place];
            column.is_quoted |= matches!(found, Found::Text(_));
            match found {
                Found::Null => {}
                Found::Nested => column.nested += 1,
                Found::Text(text) | Found::Literal(text) => column.values.push(text.into()),
            }
        });
        sample
    }

    /// The columns that have a value.
    pub fn filled(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.values.is_empty())
    }

    pub fn column(&self, steps: &[Step]) -> Option<&Column> {
        self.columns.iter().find(|column| column.steps == steps)
    }

    /// How many events a rollup with this `each` would count.
    pub fn events(&self, each: &[Step]) -> usize {
        self.column(each).map_or(self.records, |array| array.nested + array.values.len())
    }
}

impl Column {
    /// The innermost array that it lies in, or no steps.
    pub fn level(&self) -> &[Step] {
        let last = self.steps.iter().rposition(|step| *step == Step::Each);
        &self.steps[..last.map_or(0, |last| last + 1)]
    }

    /// The percentage of its values that pass a test.
    pub fn share(&self, test: impl Fn(&[u8]) -> bool) -> usize {
        100 * self.values.iter().filter(|value| test(value)).count() / self.values.len().max(1)
    }

    pub fn all(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        self.values.iter().all(|value| test(value))
    }
}
