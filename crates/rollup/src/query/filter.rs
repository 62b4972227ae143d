//! Tests some terms of `where` on a row, decoding only the columns that they read.

use bidtally_expr::{Batch, Decimal, Expr, Scratch, Value};

use super::rows::misfit;
use super::{Query, QueryError};
use crate::Total;
use crate::key::{self, Cell};
use crate::merging::{Measured, NO_RECORD};

pub struct Filter<'a> {
    query: &'a Query,
    terms: &'a [Expr],
    /// Each column of the full key up to the last that is read, with a cell if it is.
    keys: Vec<Option<Cell>>,
    measures: Vec<usize>,
    /// It has one row.
    batch: Batch,
    scratch: Scratch,
}

impl<'a> Filter<'a> {
    /// `None` if there is nothing to test.
    pub fn new(query: &'a Query, terms: &'a [Expr]) -> Option<Self> {
        terms.first()?;
        let mut read = query.columns_read(terms);
        let measures = read.split_off(read.partition_point(|&n| n < query.first_measure()));
        let cell = |column| read.contains(&column).then(|| Cell::new(query.columns[column].1.ty));
        let keys = (0..read.last().map_or(0, |last| last + 1)).map(cell).collect();
        let mut batch = Batch::new(&query.layout);
        batch.push_row(0, 0);
        Some(Self { query, terms, keys, measures, batch, scratch: Scratch::default() })
    }

    /// Whether a full key passes, and how many of its bytes decided that.
    pub fn test_key(&mut self, full_key: &[u8]) -> Result<(bool, usize), QueryError> {
        let read_len = self.load_key(full_key)?;
        Ok((self.is_true()?, read_len))
    }

    pub fn test_totals(&mut self, full_key: &[u8], measured: Measured) -> Result<bool, QueryError> {
        self.load_key(full_key)?;
        for &column in &self.measures {
            let value = match measured.total(column - self.query.first_measure()) {
                Total::Count(count) => Value::Uint(count),
                Total::Integer(sum) => Value::Decimal(Decimal(sum.saturating_mul(Decimal::SCALE))),
                Total::Value(value) => value,
            };
            self.batch.set(&self.query.columns[column].1, 0, value);
        }
        self.is_true()
    }

    fn load_key(&mut self, full_key: &[u8]) -> Result<usize, QueryError> {
        self.batch.truncate_text(0);
        let mut rest = full_key;
        for (cell, (_, column)) in self.keys.iter_mut().zip(&self.query.columns) {
            if let Some(cell) = cell {
                cell.read(&mut rest).ok_or_else(misfit)?;
                self.batch.set(column, 0, cell.value());
            } else {
                key::take(&mut rest).ok_or_else(misfit)?;
            }
        }
        Ok(full_key.len() - rest.len())
    }

    fn is_true(&mut self) -> Result<bool, QueryError> {
        for term in self.terms {
            let is_true = term.is_true(&self.batch, 0, 0, &NO_RECORD, &mut self.scratch);
            if !is_true.map_err(|error| QueryError::Invalid(format!("in `where`, {error}")))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
