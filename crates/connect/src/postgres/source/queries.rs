//! Checks the source's table, and words the queries that read it from a position.

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::super::connection::{Connection, explain};
use super::super::{describe, quote};
use super::cursor::Cursor;
use super::fork::Status;
use super::marks::{self, Mark};
use crate::sql::Outcome;

pub(super) const PAGE_ROWS: usize = 10_000;
const LAG_ROWS_MAX: usize = 1_000_000;
/// How much of a record that is too long is read. That is broken JSON, and so becomes a reject.
const STUB_CHARS: usize = 200;

/// The system identifier and the timeline. A checkpoint names a new timeline only some time after
/// a promotion, but the point of recovery does so at once.
const CONTROL: &str = "(pg_control_system()).system_identifier::text, \
    greatest((pg_control_checkpoint()).timeline_id, \
        (pg_control_recovery()).min_recovery_end_timeline)::text";

/// A row of the table, as the queries give it.
pub(super) struct TableRow<'a> {
    pub transaction: u64,
    pub key: Vec<String>,
    pub record: &'a str,
    xmin: &'a str,
}

impl<'a> TableRow<'a> {
    pub fn read(row: &'a Row) -> Outcome<Self> {
        Ok(Self {
            transaction: number(row.try_get(0).map_err(explain)?)?,
            key: row.try_get(1).map_err(explain)?,
            record: row.try_get(2).map_err(explain)?,
            xmin: row.try_get(3).map_err(explain)?,
        })
    }

    /// The mark of the transaction that starts with this row.
    pub fn mark(&self, server: &Status) -> Mark {
        Mark::new(self.transaction, &self.key, self.xmin, &server.columns, self.record)
    }
}

pub(super) struct Queries {
    /// The table's name, quoted for SQL.
    table: String,
    /// The `xid8` column, as SQL.
    column: String,
    /// The name and type of each column of the primary key. The server has quoted the types.
    key: Vec<(String, String)>,
    record_bytes_max: usize,
    /// SQL for the system identifier and the timeline.
    control: &'static str,
}

impl Queries {
    /// `table` is SQL already.
    pub fn for_table(
        connection: &Connection,
        table: &str,
        column: &str,
        record_bytes_max: usize,
    ) -> Outcome<Self> {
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
        connection.execute(&format!("SELECT *, xmin FROM {table} LIMIT 0"))?;

        // A host may withhold these functions, and the marks then have to do alone.
        let is_told = connection.execute(&format!("SELECT {CONTROL}")).is_ok();
        let control = if is_told { CONTROL } else { "''::text, '0'::text" };

        let queries = Self { table: table.into(), column: quoted, key, record_bytes_max, control };
        let indexes = "SELECT count(*) FROM pg_index JOIN pg_attribute ON attrelid = indrelid \
                       WHERE indrelid = to_regclass($1) AND attnum = indkey[0] AND attname = $2";
        if connection.query(indexes, &[table, column])? == [["0"]] {
            let columns = queries.order("");
            tracing::warn!("each poll reads all of {table}: CREATE INDEX ON {table} ({columns})");
        }
        Ok(queries)
    }

    /// Refuses a position from which rows would be skipped or repeated.
    pub fn check_key(&self, cursor: &Cursor) -> Outcome<()> {
        let is_same_key =
            cursor.after.iter().map(|(name, _)| name).eq(self.key.iter().map(|(name, _)| name));
        if !cursor.after.is_empty() && !is_same_key {
            let table = &self.table;
            return Err(format!("the primary key of {table} changed while it was being read"));
        }
        Ok(())
    }

    /// It also locks the table, so that the columns stay the same until the transaction ends.
    pub fn status(&self, connection: &Connection) -> Outcome<Status> {
        let Self { table, control, .. } = self;
        let sql = format!(
            "SELECT {control}, extract(epoch FROM pg_postmaster_start_time())::text,
                 pg_is_in_recovery()::text, pg_snapshot_xmin(pg_current_snapshot())::text,
                 pg_snapshot_xmax(pg_current_snapshot())::text,
                 (SELECT string_agg(concat_ws(' ', attname, atttypid, atttypmod), ',' ORDER BY attnum)
                  FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped)
             WHERE NOT EXISTS (SELECT FROM {table} LIMIT 0)"
        );
        let cells = <[String; 7]>::try_from(connection.query(&sql, &[table])?.concat());
        let [system, timeline, started, is_standby, xmin, xmax, columns] =
            cells.map_err(|_| "the server did not give its status")?;
        let (timeline, xmin, xmax) = (number(&timeline)?, number(&xmin)?, number(&xmax)?);
        let is_standby = is_standby == "true";
        Ok(Status { system, timeline, started, is_standby, xmin, xmax, columns })
    }

    /// Gives a page of [`TableRow`]s. It takes the cursor's parameters.
    pub fn page(&self, cursor: &Cursor) -> String {
        let ended = format!("{} < pg_snapshot_xmin(pg_current_snapshot())", self.column);
        self.select(&format!("{} AND {ended}", self.unread(cursor)), PAGE_ROWS, "")
    }

    /// The mark of the table's highest transaction below an id, as its rows are now.
    pub fn mark_below(
        &self,
        connection: &Connection,
        below: u64,
        server: &Status,
    ) -> Outcome<Option<Mark>> {
        let Self { table, column, .. } = self;
        let highest = format!(
            "{column} = (SELECT {column} FROM {table} WHERE {column} < $1::xid8 ORDER BY 1 DESC LIMIT 1)"
        );
        let count = format!(
            ", (SELECT count(*) FROM (SELECT FROM {table} AS other
                WHERE other.{column} = found.part_0 LIMIT {}) AS some_rows)::text",
            marks::ROWS_MAX
        );
        let (sql, below) = (self.select(&highest, 1, &count), below.to_string());
        let rows = connection.wait(connection.client.query_typed(&sql, &[(&below, Type::TEXT)]))?;
        let Some(row) = rows.first() else { return Ok(None) };
        let count = number(row.try_get(4).map_err(explain)?)?;
        Ok(Some(Mark { rows: count, ..TableRow::read(row)?.mark(server) }))
    }

    /// Gives the first rows that meet a condition, as [`TableRow`]s with more columns after them.
    fn select(&self, condition: &str, rows_max: usize, more_columns: &str) -> String {
        let Self { table, record_bytes_max, .. } = self;
        // These get names of ours, which none of the table's own can then clash with.
        let parts: Vec<_> = (0..=self.key.len()).map(|index| format!("part_{index}")).collect();
        let key = parts[1..].iter().map(|part| format!("found.{part}::text"));
        let order = parts.iter().map(|part| format!("found.{part}"));
        format!(
            "SELECT found.part_0::text, ARRAY[{key}],
                 CASE WHEN octet_length(record.json) <= {record_bytes_max} THEN record.json
                 ELSE left(record.json, least({STUB_CHARS}, length(record.json) - 1)) END,
                 found.version::text {more_columns}
             FROM (SELECT {inner_order}, page.xmin, coalesce(page.*) FROM {table} AS page
                   WHERE {condition} ORDER BY {inner_order} LIMIT {rows_max})
                     AS found ({parts}, version, whole),
                 LATERAL (SELECT row_to_json(found.whole)::text AS json OFFSET 0) AS record
             ORDER BY {order}",
            key = key.collect::<Vec<_>>().join(", "),
            order = order.collect::<Vec<_>>().join(", "),
            parts = parts.join(", "),
            inner_order = self.order("page."),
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

fn number(text: &str) -> Outcome<u64> {
    text.parse().map_err(|_| format!("the server gave {text:?} in place of a number"))
}
