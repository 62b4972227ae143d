//! Sums the columns of some rows, and says whether another row holds those sums.

use bidtally_expr::{Decimal, Type, parse_decimal};

use crate::csv::dialect::Dialect;
use crate::csv::numbers::{FileMark, Written};
use crate::csv::rows::Rows;

/// A cell's number, in billionths.
#[derive(Clone, Copy, Debug)]
pub(super) struct Value {
    amount: i128,
    /// One in its last written place.
    unit: i128,
}

/// The number in each cell of the row just read, whether or not a field reads it.
pub(super) fn values(dialect: &Dialect, rows: &Rows, text: &[u8]) -> Vec<Option<Value>> {
    let (marks, mut plain) = ((dialect.decimal_mark, dialect.marks.delimiter), Vec::new());
    rows.cells.iter().map(|cell| value(cell.raw(text), marks, &mut plain)).collect()
}

/// One cell's number, under a file's decimal mark and delimiter. `plain` is scratch space.
pub(super) fn value(cell: &[u8], marks: (FileMark, u8), plain: &mut Vec<u8>) -> Option<Value> {
    let written = Written::of(cell)?;
    let as_decimal = written.plain(marks, Type::Decimal, plain);
    as_decimal.or_else(|_| written.plain(marks, Type::Int, plain)).ok()?.then_some(())?;
    let places = plain.iter().rev().position(|byte| *byte == b'.').unwrap_or(0).min(9);
    let unit = Decimal::SCALE / 10_i128.pow(places as u32);
    Some(Value { amount: parse_decimal(plain)?.0, unit })
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sums {
    columns: Vec<Option<Column>>,
    /// Whether rows were missed, so that each sum is only a lower bound.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug)]
struct Column {
    sum: i128,
    min: i128,
    max: i128,
    rows: i128,
    /// The smallest of the values'.
    unit: i128,
}

/// What a number says of the column above it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    /// It is their sum, and no single one of them.
    Sum,
    /// It is their sum, but so is one of them alone.
    Echo,
    /// It lies among them and has a fraction, as an average would.
    Average,
    /// It lies among them, as any other row's might.
    Ordinary,
    /// It lies between the largest and their sum, as the number of people reached does.
    Union,
    Outside,
}

impl Sums {
    pub fn add(&mut self, values: &[Option<Value>]) {
        self.columns.resize(self.columns.len().max(values.len()), None);
        for (column, value) in self.columns.iter_mut().zip(values) {
            let Some(Value { amount, unit }) = *value else { continue };
            let it =
                column.get_or_insert(Column { sum: 0, min: amount, max: amount, rows: 0, unit });
            (it.sum, it.rows) = (it.sum.saturating_add(amount), it.rows + 1);
            (it.min, it.max, it.unit) = (it.min.min(amount), it.max.max(amount), it.unit.min(unit));
        }
    }

    /// Whether this many of a row's numbers are still as large as their sums.
    pub fn are_within(&self, values: &[Option<Value>], columns_min: usize) -> bool {
        let is_within = |(column, value): &(&Option<Column>, &Option<Value>)| match (column, value)
        {
            (_, None) => false,
            (None, Some(_)) => true,
            // A later credit may take the sum back down.
            (Some(it), Some(Value { amount, .. })) => *amount != 0 && it.sum / 2 <= amount.abs(),
        };
        self.columns.iter().zip(values).filter(is_within).count() >= columns_min
    }

    /// Whether a row's numbers are these sums, in more columns or over more rows than chance explains.
    pub fn are_evident_in(&self, values: &[Option<Value>], declared: &[usize]) -> bool {
        let rows = self.columns.iter().flatten().map(|column| column.rows).max().unwrap_or(0);
        self.match_with(values, declared, if rows > 3 { 1 } else { 2 })
    }

    /// Whether a row's numbers are these sums. Averages and rates stand among the sums of a report,
    /// so not all must agree, but the `declared` columns may not be far out.
    pub fn match_with(
        &self,
        values: &[Option<Value>],
        declared: &[usize],
        sums_min: usize,
    ) -> bool {
        let pairs = self.columns.iter().zip(values).enumerate();
        let signs: Vec<_> = pairs
            .filter_map(|(at, (column, value))| Some((at, self.sign((*column)?, (*value)?)?)))
            .collect();
        let count = |wanted| signs.iter().filter(|(_, sign)| *sign == wanted).count();
        let agreeing = count(Sign::Sum) + count(Sign::Echo);
        if count(Sign::Sum) < sums_min {
            return false;
        }
        if agreeing == signs.len() {
            return agreeing > 0;
        }
        let unions = if count(Sign::Sum) > 1 { 0 } else { count(Sign::Union) };
        // Money adds up, so a fraction that falls short of its sum is no union.
        let is_far_out = |&(at, sign): &(usize, Sign)| match sign {
            Sign::Union => values[at].is_some_and(|value| value.unit < Decimal::SCALE),
            _ => sign == Sign::Outside,
        };
        count(Sign::Sum) > 0
            && agreeing > count(Sign::Ordinary) + count(Sign::Outside) + unions
            && !signs.iter().any(|it| declared.contains(&it.0) && is_far_out(it))
    }

    /// `None` if the number is what every row has, such as a zero or an account's id.
    fn sign(&self, column: Column, Value { amount, unit }: Value) -> Option<Sign> {
        let Column { sum, min, max, rows, .. } = column;
        if (min, max) == (amount, amount) && (rows > 1 || amount == 0) {
            return None;
        }
        // Each row's fraction was rounded by itself, and so was the total's.
        let rounding = |unit: i128| if unit < Decimal::SCALE { unit / 2 } else { 0 };
        let slack = (rows * rounding(column.unit) + rounding(unit)).min(sum.saturating_abs() / 100);
        let is_sum = match self.is_partial {
            // No ordinary row outweighs the thousands that were summed.
            true => amount >= sum && sum > max.saturating_mul(2),
            false => sum.abs_diff(amount) <= slack.unsigned_abs(),
        };
        Some(match (is_sum, (min..=max).contains(&amount)) {
            (true, false) => Sign::Sum,
            (true, true) => Sign::Echo,
            (false, true) if unit < Decimal::SCALE => Sign::Average,
            (false, true) => Sign::Ordinary,
            (false, false) if (max..sum).contains(&amount) => Sign::Union,
            (false, false) => Sign::Outside,
        })
    }
}
