//! The final rows of a query, as CSV or JSON.

use bidtally_expr::{Decimal, Value};
use bidtally_plan::{Measure, TotalType};

use super::prometheus::Gauges;
use super::ranking::{Ranked, too_large};
use super::rows::misfit;
use super::{Chosen, LIMIT_MAX, Query, QueryError};
use crate::key::Cell;
use crate::{Csv, Total, put_json};

/// Rows in their order. Writing them fails if the text would pass the scan's limit on memory.
pub struct Answer<'a> {
    query: &'a Query,
    rows: Vec<Ranked>,
    is_truncated: bool,
    bytes_max: usize,
}

/// What comes before each cell of a row, and after the last.
struct Punctuation {
    leads: Vec<Vec<u8>>,
    end: &'static [u8],
}

impl<'a> Answer<'a> {
    pub(super) fn new(query: &'a Query, mut rows: Vec<Ranked>, bytes_max: usize) -> Self {
        let is_truncated = query.limit.is_some_and(|limit| rows.len() > limit);
        rows.truncate(query.limit.unwrap_or(usize::MAX));
        Self { query, rows, is_truncated, bytes_max }
    }

    /// Whether `limit` left rows out.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// The groups that a query of [`choosing`](super::Clauses::choosing) found.
    pub fn into_chosen(self) -> Result<Chosen, QueryError> {
        if self.is_truncated {
            let cause = format!("over {LIMIT_MAX} groups of `per` pass `where`; narrow it");
            return Err(QueryError::TooLarge(cause));
        }
        // With no `order`, a row's sort key is the columns of `by` as they are stored.
        Ok(Chosen::new(self.rows.iter().map(Ranked::sort_key)))
    }

    /// Appends a header and the rows.
    pub fn write_csv(self, csv: Csv, out: &mut Vec<u8>) -> Result<(), QueryError> {
        let mut leads = Vec::new();
        for (place, name) in self.names().enumerate() {
            leads.push(if place == 0 { Vec::new() } else { vec![csv.delimiter] });
            out.extend_from_slice(&leads[place]);
            csv.put_string(name, out);
        }
        out.push(b'\n');
        self.write(&Punctuation { leads, end: b"\n" }, |cell, out| csv.put(cell, out), out)
    }

    /// Appends an array of objects.
    pub fn write_json(self, out: &mut Vec<u8>) -> Result<(), QueryError> {
        let lead = |(place, name)| {
            let mut lead = vec![if place == 0 { b'{' } else { b',' }];
            put_json(Total::Value(Value::String(name)), &mut lead);
            lead.push(b':');
            lead
        };
        let leads = self.names().enumerate().map(lead).collect();
        out.push(b'[');
        self.write(&Punctuation { leads, end: b"}," }, put_json, out)?;
        out.pop_if(|last| *last == b',');
        out.push(b']');
        Ok(())
    }

    /// Appends a gauge for each measure.
    pub fn write_prometheus(self, out: &mut Vec<u8>) -> Result<(), QueryError> {
        let names: Vec<_> = self.names().collect();
        let (by, measures) = names.split_at(self.query.by.len());
        let mut gauges = Gauges::new(&self.query.rollup.name, by, measures);
        let (none, bytes_max) =
            (Punctuation { leads: vec![Vec::new(); names.len()], end: b"" }, self.bytes_max);
        let push = |cell: Total, _: &mut Vec<u8>| {
            if gauges.bytes <= bytes_max {
                gauges.push(cell);
            }
        };
        self.write(&none, push, out)?;
        if gauges.bytes > bytes_max {
            return Err(too_large(bytes_max));
        }
        gauges.finish(out);
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.query.output().map(|column| self.query.columns[column].0.as_str())
    }

    fn write(
        self,
        punctuation: &Punctuation,
        mut put: impl FnMut(Total, &mut Vec<u8>),
        out: &mut Vec<u8>,
    ) -> Result<(), QueryError> {
        let query = self.query;
        let reader = |column: usize| {
            let measure = column.checked_sub(query.first_measure());
            let measure = measure.map(|measure| &query.rollup.measures[measure]);
            (Cell::new(query.columns[column].1.ty), measure.map(Measure::total_type))
        };
        let mut readers: Vec<_> = query.output().map(reader).collect();
        for row in self.rows {
            let mut cells = row.cells();
            for ((cell, measure), lead) in readers.iter_mut().zip(&punctuation.leads) {
                cell.read(&mut cells).ok_or_else(misfit)?;
                out.extend_from_slice(lead);
                put(total_of(cell.value(), *measure), out);
            }
            out.extend_from_slice(punctuation.end);
            if out.len() > self.bytes_max {
                return Err(too_large(self.bytes_max));
            }
        }
        Ok(())
    }
}

/// Undoes the ranking's encoding of a total. `ty` is `None` for a column that is not a measure.
fn total_of(value: Value<'_>, ty: Option<TotalType>) -> Total<'_> {
    match (ty, value) {
        (Some(TotalType::Count), Value::Uint(count)) => Total::Count(count),
        (Some(TotalType::IntegerSum), Value::Decimal(Decimal(sum))) => Total::Integer(sum),
        (None | Some(TotalType::Count | TotalType::IntegerSum | TotalType::Value(_)), _) => {
            Total::Value(value)
        }
    }
}
