//! The table `bidtally_windows`: who has written each window, and at which revision.

use bidtally_engine::{Revision, SinkError, Target};
use bidtally_expr::{Value, format_time};

use super::rows::{count, time_text};
use super::table::{Column, WINDOWS};
use super::{Database, Kind, Outcome, Rows, Table};

/// What shows a window to have been written.
pub(super) struct Claim {
    /// Empty for rows that nobody has owned up to.
    pub writer: String,
    pub revision: u64,
}

impl Claim {
    pub fn taken(&self, target: &Target) -> SinkError {
        let (window, table) = (format_time(target.window), &target.rollup.name);
        let place = format!("the window {window} of the table `{table}`");
        SinkError::Taken { revision: self.revision, place }
    }

    pub fn yields_to(&self, revision: &Revision) -> bool {
        if self.writer == revision.target.writer {
            return revision.number >= self.revision;
        }
        // Changes alone would leave a mixture of two writers' rows.
        revision.replace && revision.is_whole && revision.number > self.revision
    }
}

pub(super) fn table() -> Table {
    let columns = vec![
        Column::fixed("rollup_name", Kind::Id),
        Column::fixed("window_start", Kind::Time),
        Column::changing("window_end", Kind::Time),
        Column::changing("writer", Kind::Text),
        Column::changing("closed", Kind::Bool),
        Column::changing("revision", Kind::Int),
    ];
    Table { name: WINDOWS.into(), columns, primary_key: vec![0, 1] }
}

/// Makes other writers of the window wait until the transaction ends.
pub(super) fn lock(database: &mut dyn Database, revision: &Revision) -> Outcome<()> {
    // An upsert locks the row even when it leaves it as it is, and revision 0 loses to any.
    record(database, &Revision { number: 0, ..*revision })
}

pub(super) fn record(database: &mut dyn Database, revision: &Revision) -> Outcome<()> {
    let Target { rollup, window, writer, .. } = revision.target;
    let table = table();
    let mut row = Rows::new(&table);
    row.push(Value::String(&rollup.name));
    row.push(Value::Time(window));
    row.push(Value::Time(rollup.windows.containing(window).end));
    row.push(Value::String(writer));
    row.push(Value::Bool(revision.closed));
    row.push(count(revision.number));
    row.send(&table, database)
}

/// The window's entry in `bidtally_windows`.
pub(super) fn recorded(database: &mut dyn Database, target: &Target) -> Outcome<Option<Claim>> {
    let sql = format!(
        "SELECT writer, revision FROM {} WHERE rollup_name = {} AND window_start = {} AND revision > 0",
        database.quote_table(WINDOWS),
        database.parameter(1, Kind::Id),
        database.parameter(2, Kind::Time),
    );
    Ok(claim_in(&database.query(&sql, &[&target.rollup.name, &time_text(target.window)])?))
}

/// Stands for any rows that the window has in the rollup's own table.
pub(super) fn unrecorded(database: &mut dyn Database, target: &Target) -> Outcome<Option<Claim>> {
    let sql = format!(
        "SELECT '', max(revision) FROM {} WHERE window_start = {} HAVING count(*) > 0",
        database.quote_table(&target.rollup.name),
        database.parameter(1, Kind::Time),
    );
    Ok(claim_in(&database.query(&sql, &[&time_text(target.window)])?))
}

fn claim_in(rows: &[Vec<String>]) -> Option<Claim> {
    let [writer, revision] = &rows.first()?[..] else { return None };
    Some(Claim { writer: writer.clone(), revision: revision.parse().unwrap_or(0) })
}

/// Removes the window's rows that a whole revision has not written.
pub(super) fn remove_older_rows(database: &mut dyn Database, revision: &Revision) -> Outcome<()> {
    let sql = format!(
        "DELETE FROM {} WHERE window_start = {} AND revision < {}",
        database.quote_table(&revision.target.rollup.name),
        database.parameter(1, Kind::Time),
        database.parameter(2, Kind::Int),
    );
    let (window, number) = (time_text(revision.target.window), count(revision.number).to_string());
    database.query(&sql, &[&window, &number]).map(drop)
}

/// Drops the entries of a table that is gone.
pub(super) fn forget(database: &mut dyn Database, rollup: &str) -> Outcome<()> {
    let (windows, name) = (database.quote_table(WINDOWS), database.parameter(1, Kind::Id));
    let sql = format!("DELETE FROM {windows} WHERE rollup_name = {name}");
    database.query(&sql, &[rollup]).map(drop)
}
