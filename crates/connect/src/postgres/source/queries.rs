//! Checks the source's table, and words the queries that read it from a position.

use serde::{Deserialize, Serialize};

use super::super::connection::Connection;
use super::super::{describe, quote};
use crate::sql::Outcome;

pub(super) const PAGE_ROWS: usize = 10_000;
const LAG_ROWS_MAX: usize = 1_000_000;
/// How much of a record that is too long is read. That is broken JSON, and so becomes a reject.
const STUB_CHARS: usize = 200;

/// How far the table has been read. Its JSON is part of the stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The rows of all lower transactions have been read.
    pub transaction: u64,
    /// If some of this one's have too, the last one's primary key: each column's name and text.
    pub after: Vec<(String, String)>,
}

impl Cursor {
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a cursor is plain data")
    }

    pub fn parameters(&self) -> Vec<String> {
        let key = self.after.iter().map(|(_, text)| text.clone());
        [self.transaction.to_string()].into_iter().chain(key).collect()
    }

    /// Moves on from a transaction that has no more rows, and says whether it was in one.
    pub fn leave_transaction(&mut self) -> bool {
        let was_inside = !self.after.is_empty();
        self.after.clear();
        self.transaction = self.transaction.saturating_add(u64::from(was_inside));
        was_inside
    }
}

pub(super) struct Queries {
    /// As SQL.
    table: String,
    /// The `xid8` column, as SQL.
    column: String,
    /// The name and type of each column of the primary key. The server has quoted the types.
    key: Vec<(String, String)>,
}

impl Queries {
    /// `table` is SQL already.
    pub fn for_table(connection: &Connection, table: &str, column: &str) -> Outcome<Self> {
        let Some(found) = describe::table(connection, table)? else {
            return Err(format!("there is no table {table}"));
        };
        let quoted = quote(column);
        match found.column(column).map(|column| column.ty.as_str()) {
            Some("xid8") => {}
            Some(ty) => return Err(format!("the column {quoted} of {table} is {ty}, not xid8")),
            None => {
                return Err(format!(
                    "the table {table} has no column {quoted}; add it with: ALTER TABLE {table} \
                     ADD COLUMN {quoted} xid8 NOT NULL DEFAULT pg_current_xact_id()"
                ));
            }
        }
        let key = found.primary_key.iter().filter_map(|name| found.column(name));
        let key: Vec<_> = key.map(|column| (column.name.clone(), column.ty.clone())).collect();
        if key.is_empty() {
            let why = "which keeps the place within a transaction's rows";
            return Err(format!("the table {table} needs a primary key, {why}"));
        }
        // Fails if the user may not read it.
        connection.execute(&format!("SELECT * FROM {table} LIMIT 0"))?;

        let queries = Self { table: table.into(), column: quoted, key };
        let indexes = "SELECT count(*) FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
                       WHERE indrelid = to_regclass($1) AND attnum = indkey[0] AND attname = $2";
        if connection.query(indexes, &[table, column])? == [["0"]] {
            let columns = queries.order("");
            tracing::warn!("each poll reads all of {table}: CREATE INDEX ON {table} ({columns})");
        }
        Ok(queries)
    }

    /// Refuses a position from which rows would be skipped or repeated.
    pub fn check_position(&self, connection: &Connection, cursor: &Cursor) -> Outcome<()> {
        let is_same_key =
            cursor.after.iter().map(|(name, _)| name).eq(self.key.iter().map(|(name, _)| name));
        if !cursor.after.is_empty() && !is_same_key {
            let table = &self.table;
            return Err(format!("the primary key of {table} changed while it was being read"));
        }
        let sql = "SELECT (pg_snapshot_xmax(pg_current_snapshot()) < $1::xid8)::text";
        if connection.query(sql, &[&cursor.transaction.to_string()])? == [["true"]] {
            return Err(format!(
                "the table was read up to transaction {}, which this server has not reached. If it \
                 is another server, give the source a new `label` to read it from the start",
                cursor.transaction
            ));
        }
        Ok(())
    }

    /// Gives each row's transaction, primary key and record. It takes the cursor's parameters.
    pub fn page(&self, cursor: &Cursor, record_bytes_max: usize) -> String {
        let Self { table, column, .. } = self;
        let key = self.key.iter().map(|(name, _)| format!("page.{}::text", quote(name)));
        format!(
            "SELECT page.{column}::text, ARRAY[{key}],
                 CASE WHEN octet_length(record.json) <= {record_bytes_max} THEN record.json
                 ELSE left(record.json, least({STUB_CHARS}, length(record.json) - 1)) END
             FROM (SELECT * FROM {table} AS page
                   WHERE {unread} AND {column} < pg_snapshot_xmin(pg_current_snapshot())
                   ORDER BY {order} LIMIT {PAGE_ROWS}) AS page,
                 LATERAL (SELECT row_to_json(page.*)::text AS json OFFSET 0) AS record
             ORDER BY {order}",
            key = key.collect::<Vec<_>>().join(", "),
            unread = self.unread(cursor),
            order = self.order("page."),
        )
    }

    /// Counts the committed rows that have not been read, up to a limit.
    pub fn count_waiting(&self, connection: &Connection, cursor: &Cursor) -> Outcome<u64> {
        let (table, unread) = (&self.table, self.unread(cursor));
        let rows = format!("SELECT FROM {table} WHERE {unread} LIMIT {LAG_ROWS_MAX}");
        let parameters = cursor.parameters();
        let parameters: Vec<_> = parameters.iter().map(String::as_str).collect();
        connection.begin()?;
        let count =
            connection.query(&format!("SELECT count(*) FROM ({rows}) AS r"), &parameters)?;
        connection.execute("COMMIT")?;
        Ok(count.concat().concat().parse().unwrap_or(0))
    }

    pub fn name_key(&self, texts: Vec<String>) -> Vec<(String, String)> {
        self.key.iter().map(|(name, _)| name.clone()).zip(texts).collect()
    }

    fn order(&self, prefix: &str) -> String {
        let key = self.key.iter().map(|(name, _)| quote(name));
        let columns = [self.column.clone()].into_iter().chain(key);
        columns.map(|column| format!("{prefix}{column}")).collect::<Vec<_>>().join(", ")
    }

    fn unread(&self, cursor: &Cursor) -> String {
        if cursor.after.is_empty() {
            return format!("{} >= $1::xid8", self.column);
        }
        let key = self.key.iter().zip(2..).map(|((_, ty), number)| format!("${number}::{ty}"));
        format!("({}) > ($1::xid8, {})", self.order(""), key.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_position_stays_as_it_is() {
        let mut cursor = Cursor { transaction: 7, after: vec![("id".into(), "41".into())] };
        assert_eq!(cursor.to_text(), r#"{"transaction":7,"after":[["id","41"]]}"#);
        assert!(cursor.leave_transaction());
        assert!(!cursor.leave_transaction());
        assert_eq!(cursor.to_text(), r#"{"transaction":8,"after":[]}"#);
    }
}
