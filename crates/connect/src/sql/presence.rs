//! Looks for single rows that the sink has written, to tell whether a table has lost any.

use bidtally_connector::{EventMark, Target, Weight};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;

use super::rows::{count, key_hash, time_text};
use super::windows::{rows_of, weigh_rows};
use super::{Database, Kind, Outcome};

/// Events are not taken to have been deleted for their age until this long after their booking.
const OLD_AFTER: Nanos = 24 * 60 * 60 * 1_000_000_000;
/// The share by which a sum of floats may be off.
const ROUNDING_MAX: f64 = 1e-9;

pub(super) type KeyHash = [u8; 16];

/// One row of a window that stands for all of them.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub key: KeyHash,
    /// The row's revision is at least this.
    pub revision: u64,
}

/// What a window's stored totals say of its rows, when no write to it is remembered.
pub(super) struct Expected {
    pub sample: Sample,
    /// The sum of the gauge, if the rollup has one and no other part shares the window.
    sum: Option<f64>,
}

impl Expected {
    /// `None` if there are no rows. A stored piece that cannot be read is no fault of the sink's.
    pub fn of(target: &Target, totals: &mut Totals) -> Option<Self> {
        let gauge = Weight::gauge(target.rollup).filter(|_| target.part.count == 1);
        let first = totals.next_row().ok()??;
        let sample = Sample { key: key_hash(first.keys(), &mut Vec::new()), revision: 0 };
        let first = gauge.and_then(|gauge| first.measures().nth(gauge)).map(Weight::size_of);
        let rest = gauge.and_then(|gauge| Weight::sum_of(totals, gauge).ok());
        Some(Self { sample, sum: first.zip(rest).map(|(first, rest)| first + rest) })
    }

    /// Whether the window's rows add up, as they do not in a table that was restored by itself.
    pub fn is_met(&self, database: &mut dyn Database, target: &Target) -> Outcome<bool> {
        let Some(sum) = self.sum else { return Ok(true) };
        Ok(match weigh_rows(database, target)? {
            Weight::Gauged(found) => (found - sum).abs() <= sum * ROUNDING_MAX,
            _ => true,
        })
    }
}

/// Whether the rollup's table has this row in the window. No other part of a cluster has its key,
/// so their rows cannot hide that this part's are gone.
pub(super) fn has_row(database: &mut dyn Database, target: &Target, row: Sample) -> Outcome<bool> {
    let (rows, revision) = (rows_of(database, target), count(row.revision));
    let key = database.bytes(&crate::hex(&row.key));
    let sql = format!("SELECT '' {rows} AND key_hash = {key} AND revision >= {revision}");
    Ok(!database.query(&sql, &[&time_text(target.window)])?.is_empty())
}

/// Whether a table, which may be missing, has a row with this text in a column.
pub(super) fn has_id(
    database: &mut dyn Database,
    table: &str,
    column: &str,
    id: &str,
) -> Outcome<bool> {
    let condition = format!("WHERE {column} = {}", database.parameter(1, Kind::Id));
    Ok(database.describe(table)?.is_some() && has_any(database, table, &condition, &[id])?)
}

/// Whether the marked event is still there, or has only been deleted with all that are as old.
pub(super) fn has_events(
    database: &mut dyn Database,
    table: &str,
    mark: &EventMark,
) -> Outcome<bool> {
    if has_id(database, table, "row_id", &mark.row_id)? {
        return Ok(true);
    }
    let age = jiff::Timestamp::now().as_nanosecond() - i128::from(mark.booked_at);
    let as_old = format!("WHERE event_time <= {}", database.parameter(1, Kind::Time));
    Ok(age > OLD_AFTER.into()
        && database.describe(table)?.is_some()
        && has_any(database, table, "", &[])?
        && !has_any(database, table, &as_old, &[&time_text(mark.row_time)])?)
}

fn has_any(
    database: &mut dyn Database,
    table: &str,
    condition: &str,
    parameters: &[&str],
) -> Outcome<bool> {
    let sql = format!("SELECT '' FROM {} {condition} LIMIT 1", database.quote_table(table));
    Ok(!database.query(&sql, parameters)?.is_empty())
}
