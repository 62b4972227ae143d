//! Looks for single rows that the sink has written, to tell whether a table has lost any.

use bidtally_engine::{EventMark, Target};
use bidtally_expr::Nanos;

use super::rows::time_text;
use super::table::EVENTS;
use super::{Database, Kind, Outcome};

/// Events are not taken to have been deleted for their age until this long after their booking.
const OLD_AFTER: Nanos = 24 * 60 * 60 * 1_000_000_000;

pub(super) type KeyHash = [u8; 16];

/// Whether the rollup's table has this key in the window. No other part of a cluster has that key,
/// so their rows cannot hide that this part's are gone.
pub(super) fn has_row(database: &mut dyn Database, target: &Target, key: KeyHash) -> Outcome<bool> {
    let sql = format!(
        "SELECT '' FROM {} WHERE window_start = {} AND key_hash = {}",
        database.quote_table(&target.rollup.name),
        database.parameter(1, Kind::Time),
        database.bytes(&format!("{:032x}", u128::from_be_bytes(key))),
    );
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
pub(super) fn has_events(database: &mut dyn Database, mark: &EventMark) -> Outcome<bool> {
    if has_id(database, EVENTS, "row_id", &mark.row_id)? {
        return Ok(true);
    }
    let age = jiff::Timestamp::now().as_nanosecond() - i128::from(mark.booked_at);
    let as_old = format!("WHERE event_time <= {}", database.parameter(1, Kind::Time));
    Ok(age > OLD_AFTER.into()
        && database.describe(EVENTS)?.is_some()
        && has_any(database, EVENTS, "", &[])?
        && !has_any(database, EVENTS, &as_old, &[&time_text(mark.row_time)])?)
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
