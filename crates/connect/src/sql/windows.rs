//! The table `bidtally_windows`: who has written each part of each window, and at which revision.
//!
//! All rows of a window have one writer and one number of parts. A cluster makes all of its rows
//! at once, at revision 0. From then on each part locks only its own, and whoever would take the
//! window away locks them all, from part 0 up.

use bidtally_connector::{Holder, Revision, SinkError, Target, Weight};
use bidtally_expr::{Value, format_time};

use super::rows::{count, time_text};
use super::table::{Column, WINDOWS};
use super::{Database, Kind, Outcome, Rows, Table};

/// Of a row that is only there to be locked. It loses to any other, and is never committed.
const LOCK_REVISION: i64 = -1;

/// What shows a part, or a whole window, to have been written.
#[derive(Clone)]
pub(super) struct Claim {
    /// Empty for rows that nobody has owned up to.
    pub writer: String,
    pub part: u32,
    pub parts: u32,
    pub revision: u64,
}

impl Claim {
    pub fn taken(&self, target: &Target) -> SinkError {
        let holder = Holder {
            writer: self.writer.clone(),
            is_own: self.writer == target.writer,
            is_cluster: self.parts > 1,
            other_rollup: None,
        };
        SinkError::Taken { revision: self.revision, place: place(target), holder }
    }

    pub fn superseded(&self, target: &Target) -> SinkError {
        SinkError::Superseded { revision: self.revision, place: place(target) }
    }

    /// Whether the same writer made it, with the same number of parts.
    pub fn is_of(&self, target: &Target) -> bool {
        self.writer == target.writer && self.parts == target.part.count
    }

    /// Whether it is the window of a lone node, which the revision's cluster has taken up.
    fn is_continued_by(&self, revision: &Revision) -> bool {
        self.writer == revision.target.writer && self.parts == 1 && revision.number >= self.revision
    }

    pub fn yields_to(&self, revision: &Revision) -> bool {
        if self.is_of(&revision.target) || self.is_continued_by(revision) {
            return revision.number >= self.revision;
        }
        let is_high_enough = revision.target.part.count > 1 || revision.number > self.revision;
        // Changes alone would leave a mixture of two writers' rows.
        revision.replace && revision.is_whole && is_high_enough
    }
}

fn place(target: &Target) -> String {
    format!("the window {} of the table `{}`", format_time(target.window), target.rollup.name)
}

/// Only the columns that say who wrote a window. A table that may not be altered can have no more.
pub(super) fn least_table() -> Table {
    let mut table = table();
    table.columns.retain(|column| !column.is_nullable);
    table
}

pub(super) fn table() -> Table {
    let columns = vec![
        Column::fixed("rollup_name", Kind::Id),
        Column::fixed("window_start", Kind::Time),
        Column::fixed("part", Kind::Int),
        Column::changing("parts", Kind::Int),
        Column::changing("window_end", Kind::Time),
        Column::changing("writer", Kind::Text),
        Column::changing("closed", Kind::Bool),
        Column::changing("waiting_for", Kind::Text),
        Column::changing("events", Kind::Int).or_null(),
        Column::changing("complete", Kind::Bool).or_null(),
        Column::changing("revision", Kind::Int),
    ];
    Table { name: WINDOWS.into(), columns, primary_key: vec![0, 1, 2] }
}

/// Makes other writers of the window wait until the transaction ends, unless they are parts of
/// this one. Gives the claims on it.
pub(super) fn lock(database: &mut dyn Database, revision: &Revision) -> Outcome<Vec<Claim>> {
    let target = &revision.target;
    // An upsert locks the row even when it leaves it as it is.
    put(database, &least_table(), revision, [0], Value::Int(LOCK_REVISION))?;
    let claims = recorded(database, target)?;
    if claims.iter().all(|claim| claim.parts == 1 || claim.is_of(target)) {
        return Ok(claims);
    }
    select(database, target, "ORDER BY part FOR UPDATE")
}

/// Locks the part's row, and gives it, if the window is this writer's.
pub(super) fn lock_part(database: &mut dyn Database, target: &Target) -> Outcome<Option<Claim>> {
    let found = select(database, target, &format!("AND part = {} FOR UPDATE", target.part.index))?;
    Ok(found.into_iter().find(|claim| claim.is_of(target)))
}

/// Makes the window this cluster's, unless a claim is in the way. Nothing else may be locked.
pub(super) fn enter(database: &mut dyn Database, revision: &Revision) -> Outcome<Option<Claim>> {
    let target = &revision.target;
    let mut claims = lock(database, revision)?;
    if let Some(theirs) = owner(database, target, &claims)?.filter(|claim| !claim.is_of(target)) {
        if !theirs.yields_to(revision) {
            return Ok(Some(theirs));
        }
        // A lone node's rows have the keys that its parts have, so they stay until each is replaced.
        if !theirs.is_continued_by(revision) {
            remove_rows(database, target, u64::MAX)?;
        }
        remove_entries(database, target, 0)?;
        claims.clear();
    }
    let missing = (0..target.part.count).filter(|&part| claims.iter().all(|got| got.part != part));
    let unwritten = Revision { closed: false, waiting_for: &[], ..*revision };
    put(database, &least_table(), &unwritten, missing, count(0)).map(|()| None)
}

/// `table` is `bidtally_windows` with the columns that the database has.
pub(super) fn record(
    database: &mut dyn Database,
    table: &Table,
    revision: &Revision,
) -> Outcome<()> {
    put(database, table, revision, [revision.target.part.index], count(revision.number))
}

fn put(
    database: &mut dyn Database,
    table: &Table,
    revision: &Revision,
    parts: impl IntoIterator<Item = u32>,
    number: Value,
) -> Outcome<()> {
    let Target { rollup, window, writer, part } = revision.target;
    let waiting_for = serde_json::Value::from(revision.waiting_for).to_string();
    let mut rows = Rows::new(table);
    for index in parts {
        rows.push(Value::String(&rollup.name));
        rows.push(Value::Time(window));
        rows.push(count(index.into()));
        rows.push(count(part.count.into()));
        rows.push(Value::Time(rollup.windows.end_of(window)));
        rows.push(Value::String(writer));
        rows.push(Value::Bool(revision.closed));
        rows.push(Value::String(&waiting_for));
        if has_events(table) {
            rows.push(count(revision.events));
            rows.push(Value::Bool(revision.is_complete));
        }
        rows.push(number);
    }
    rows.send(table, database)
}

fn has_events(table: &Table) -> bool {
    table.columns.iter().any(|column| column.name == "events")
}

/// How much the database holds of a window: by its entries or, if they do not say, by its rows.
pub(super) fn weigh(database: &mut dyn Database, target: &Target) -> Outcome<Weight> {
    let (name, window) = (&target.rollup.name, time_text(target.window));
    if database.describe(WINDOWS)?.is_some_and(|found| found.column("events").is_some()) {
        let sql =
            format!("SELECT {} {} AND revision > 0", database.quote("events"), entries(database));
        let parts = database.query(&sql, &[name, &window])?.concat();
        let events: Option<Vec<u64>> = parts.iter().map(|events| events.parse().ok()).collect();
        if let Some(events) = events.filter(|events| !events.is_empty()) {
            return Ok(Weight::Events(events.into_iter().fold(0, u64::saturating_add)));
        }
    }
    weigh_rows(database, target)
}

/// How much the rollup's own table holds of a window.
pub(super) fn weigh_rows(database: &mut dyn Database, target: &Target) -> Outcome<Weight> {
    let (name, window) = (&target.rollup.name, time_text(target.window));
    let gauge = Weight::gauge(target.rollup).map(|index| &target.rollup.measures[index].name);
    let sql = format!(
        "SELECT {} FROM {} WHERE window_start = {} HAVING count(*) > 0",
        gauge.map_or("''".into(), |column| format!("concat(sum(abs({})))", database.quote(column))),
        database.quote_table(name),
        database.parameter(1, Kind::Time),
    );
    Ok(match database.query(&sql, &[&window])?.concat().first() {
        None => Weight::Events(0),
        Some(sum) => sum.parse().map_or(Weight::Unknown, Weight::Gauged),
    })
}

/// The window's entries in `bidtally_windows`.
pub(super) fn recorded(database: &mut dyn Database, target: &Target) -> Outcome<Vec<Claim>> {
    select(database, target, "")
}

fn select(database: &mut dyn Database, target: &Target, more: &str) -> Outcome<Vec<Claim>> {
    let entries = entries(database);
    let sql = format!("SELECT writer, part, parts, revision {entries} AND revision >= 0 {more}");
    Ok(claims_in(database.query(&sql, &[&target.rollup.name, &time_text(target.window)])?))
}

/// Takes a rollup's name and a window's start.
fn entries(database: &dyn Database) -> String {
    format!(
        "FROM {} WHERE rollup_name = {} AND window_start = {}",
        database.quote_table(WINDOWS),
        database.parameter(1, Kind::Id),
        database.parameter(2, Kind::Time),
    )
}

/// The entry with the highest revision. With none, this stands for any rows that the window has in
/// the rollup's own table.
pub(super) fn owner(
    database: &mut dyn Database,
    target: &Target,
    recorded: &[Claim],
) -> Outcome<Option<Claim>> {
    if let Some(claim) = recorded.iter().max_by_key(|claim| claim.revision) {
        return Ok(Some(claim.clone()));
    }
    let sql = format!(
        "SELECT '', '0', '1', max(revision) FROM {} WHERE window_start = {} HAVING count(*) > 0",
        database.quote_table(&target.rollup.name),
        database.parameter(1, Kind::Time),
    );
    Ok(claims_in(database.query(&sql, &[&time_text(target.window)])?).pop())
}

fn claims_in(rows: Vec<Vec<String>>) -> Vec<Claim> {
    let claim = |[writer, part, parts, revision]: [String; 4]| Claim {
        writer,
        part: part.parse().unwrap_or(0),
        parts: parts.parse().unwrap_or(1),
        revision: revision.parse().unwrap_or(0),
    };
    rows.into_iter().filter_map(|row| row.try_into().ok()).map(claim).collect()
}

/// Removes the window's rows, of all parts, whose revision is below `number`.
pub(super) fn remove_rows(
    database: &mut dyn Database,
    target: &Target,
    number: u64,
) -> Outcome<()> {
    let sql = format!(
        "DELETE FROM {} WHERE window_start = {} AND revision < {}",
        database.quote_table(&target.rollup.name),
        database.parameter(1, Kind::Time),
        database.parameter(2, Kind::Int),
    );
    database.query(&sql, &[&time_text(target.window), &count(number).to_string()]).map(drop)
}

/// Removes the window's entries from the part `first` on.
pub(super) fn remove_entries(
    database: &mut dyn Database,
    target: &Target,
    first: u32,
) -> Outcome<()> {
    let sql = format!("DELETE {} AND part >= {first}", entries(database));
    database.query(&sql, &[&target.rollup.name, &time_text(target.window)]).map(drop)
}

/// Drops the entries of a table that is gone.
pub(super) fn forget(database: &mut dyn Database, rollup: &str) -> Outcome<()> {
    let (windows, name) = (database.quote_table(WINDOWS), database.parameter(1, Kind::Id));
    let sql = format!("DELETE FROM {windows} WHERE rollup_name = {name}");
    database.query(&sql, &[rollup]).map(drop)
}
