//! A sample as the values found at each path, whatever its format.

use std::collections::HashMap;

use anyhow::bail;
use bidtally_decode::{Found, Head};
use bidtally_plan::{DecimalMark, Format, Step};

use super::names::{Role, Words};
use super::{access_log, csv, derived, numbers, size_read};

/// Objects that are keyed by ids have no end of paths.
const PATHS_MAX: usize = 20_000;

pub struct Sample {
    pub format: Format,
    /// What the records are, such as "JSON" or "an HAProxy log".
    pub kind: &'static str,
    pub records: usize,
    /// In the order that they were first seen.
    pub columns: Vec<Column>,
    /// Lines of TOML that the stream needs to read the sample.
    pub settings: Vec<String>,
    /// Whether times with no offset are known to be in UTC.
    pub is_utc: bool,
}

/// Where a column's values come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Path,
    /// The last step names a parameter of the URL that the first step holds.
    Parameter,
    /// The sample's columns at these two places, a date and a time of day, with a space between.
    Joined([usize; 2]),
}

/// All that was found at one path.
#[derive(Default)]
pub struct Column {
    pub steps: Vec<Step>,
    pub source: Source,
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
    pub fn new(format: Format, kind: &'static str) -> Self {
        let (columns, settings) = (Vec::new(), Vec::new());
        Self { format, kind, records: 0, columns, settings, is_utc: false }
    }

    /// `decimal_mark` is the one that the user named.
    pub fn of(head: &Head, decimal_mark: Option<DecimalMark>) -> anyhow::Result<Self> {
        if head.text().trim_ascii().is_empty() {
            match head.is_partial {
                true => bail!("no record ends in its first {}", size_read()),
                false => bail!("it is empty"),
            }
        }
        let mut sample = match head.is_json() {
            true => Self::of_json(head),
            false => access_log::sample(head).map_or_else(|| csv::sample(head), Ok)?,
        };
        if sample.records == 0 {
            bail!(
                "it has no {}",
                if sample.is_csv() { "row of data" } else { "valid JSON object" }
            );
        }
        if sample.filled().next().is_none() {
            bail!("its records hold no value");
        }
        if sample.format != Format::Json {
            derived::add_parameters(&mut sample);
        }
        if let Some(mark) = numbers::make_plain(&mut sample, decimal_mark) {
            let mark = if mark == DecimalMark::Point { '.' } else { ',' };
            sample.settings.push(format!("decimal_mark = \"{mark}\""));
        }
        derived::add_timestamp(&mut sample);
        Ok(sample)
    }

    fn of_json(head: &Head) -> Self {
        let mut sample = Self::new(Format::Json, "JSON");
        let mut places = HashMap::<Vec<Step>, usize>::new();
        head.visit_json(&mut |steps, found| {
            if steps.is_empty() {
                sample.records += 1;
                return;
            }
            if places.len() < PATHS_MAX && !places.contains_key(steps) {
                places.insert(steps.to_vec(), sample.columns.len());
                sample.columns.push(Column::at(steps.to_vec()));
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

    pub fn is_csv(&self) -> bool {
        self.format == Format::Csv
    }

    /// The columns that may get a field. A header promises money even if the sample has none yet.
    pub fn usable(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| {
            let role = || Words::of(&column.steps).role();
            !column.values.is_empty()
                || (self.is_csv() && matches!(role(), Role::Money | Role::Currency))
        })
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
    /// A column with no value yet.
    pub fn at(steps: Vec<Step>) -> Self {
        Self { steps, ..Self::default() }
    }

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
