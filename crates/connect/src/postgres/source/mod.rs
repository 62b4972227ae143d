//! The `postgres` source: the new rows of a table, as JSON.
//!
//! Each row holds the id of the transaction that wrote it. Every transaction below a snapshot's
//! xmin has ended, so no row can still appear below it, in whatever order they committed. Rows are
//! read in order of that id and then of the primary key, which lets a page end anywhere.

mod queries;

use std::pin::pin;
use std::time::{Duration, Instant};

use bidtally_engine::{Delivery, Inlet, Lag, Source, SourceError};
use bidtally_plan::{ConfigError, Format};
use futures_util::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, explain};
use super::quote;
use super::server::{Postgres, read_name};
use crate::sql::{Outcome, Server};
use crate::{OpenSource, SourceOpening};
use queries::{Cursor, PAGE_ROWS, Queries};

/// The one part that has a position.
const PART: &str = "rows";
/// Bounds the memory that a page of wide rows takes.
const DELIVERIES_MAX: usize = 16;
/// Counting the rows that wait takes at most one part in this many of the time.
const LAG_REST_FACTOR: u32 = 20;

struct TableSource {
    server: Postgres,
    /// As SQL.
    table: String,
    column: String,
    stream: usize,
    poll_every: Duration,
    record_bytes_max: usize,
}

pub(crate) fn source(opening: &mut SourceOpening) -> Result<OpenSource, ConfigError> {
    let (plan, section) = (&opening.config.plan, &mut opening.section);
    section.allow_only_declared()?;
    let stream = opening.source.stream;
    if plan.streams[stream].format != Format::Json {
        return Err(section.error("stream", "rows come as JSON, so the stream must read JSON"));
    }
    let server = Postgres::read(section)?;
    let name = read_name(section, "table")?.ok_or_else(|| section.missing("table"))?;
    let column = read_name(section, "column")?.ok_or_else(|| section.missing("column"))?;
    let poll_every = section.duration_or_default("poll_every")?;
    if poll_every.is_zero() {
        return Err(section.error("poll_every", "it must be longer than zero"));
    }

    // With no host, since a failover would otherwise have every row counted again.
    let mut identity = format!("the postgres table {} of {}", quote(&name), server.database);
    if let Some(schema) = server.schema.as_ref().filter(|schema| *schema != "public") {
        identity += &format!(", schema {schema}");
    }
    if let Some(label) = section.string("label")? {
        identity += &format!(", labelled {label}");
    }
    let place = format!("{}, table {name}", server.place());
    let table = match &server.schema {
        Some(schema) => format!("{}.{}", quote(schema), quote(&name)),
        None => quote(&name),
    };
    let record_bytes_max = plan.limits.max_inflated;
    let source = TableSource { server, table, column, stream, poll_every, record_bytes_max };
    Ok(OpenSource { source: Box::new(source), place, identity })
}

impl Source for TableSource {
    fn connect(&mut self) -> Result<(), SourceError> {
        self.open().map(drop).map_err(|cause| self.failed(cause))
    }

    fn run(&mut self, inlet: &mut dyn Inlet) -> Result<(), SourceError> {
        let failed = |cause| self.failed(cause);
        let (connection, queries) = self.open().map_err(failed)?;
        let stored = inlet.positions().get(PART).map(|text| serde_json::from_str(text));
        let stored = stored.transpose().map_err(|error| format!("bad stored position: {error}"));
        let mut cursor: Cursor = stored.map_err(failed)?.unwrap_or_default();
        queries.check_position(&connection, &cursor).map_err(failed)?;
        let mut count_again_at = Instant::now();
        loop {
            let has_more = self.read_page(&connection, &queries, &mut cursor, inlet)?;
            inlet.report(None);
            let start = Instant::now();
            if start >= count_again_at {
                let items = queries.count_waiting(&connection, &cursor).map_err(failed)?;
                inlet.report_lag(Lag { items: Some(items), seconds: None });
                count_again_at = start + start.elapsed() * LAG_REST_FACTOR;
            }
            inlet.pause(if has_more { Duration::ZERO } else { self.poll_every })?;
        }
    }
}

impl TableSource {
    fn open(&self) -> Outcome<(Connection, Queries)> {
        let connection = self.server.open().map_err(|cause| format!("cannot connect: {cause}"))?;
        let queries = Queries::for_table(&connection, &self.table, &self.column)?;
        Ok((connection, queries))
    }

    /// Delivers the next rows and moves the cursor. It says whether more may be ready.
    fn read_page(
        &self,
        connection: &Connection,
        queries: &Queries,
        cursor: &mut Cursor,
        inlet: &mut dyn Inlet,
    ) -> Result<bool, SourceError> {
        let failed = |cause| self.failed(cause);
        connection.begin().map_err(failed)?;
        let sql = queries.page(cursor, self.record_bytes_max);
        let parameters = cursor.parameters().into_iter().map(|text| (text, Type::TEXT));
        let rows = connection.wait(connection.client.query_typed_raw(&sql, parameters));
        let mut rows = pin!(rows.map_err(failed)?);

        let (mut full, mut filling, mut count) = (Vec::new(), Delivery::new(self.stream), 0);
        let mut bytes = 0;
        while let Some(row) = connection.wait(rows.try_next()).map_err(failed)? {
            let record = read_row(&row, queries, cursor).map_err(failed)?;
            filling.push(record.as_bytes());
            (count, bytes) = (count + 1, bytes + record.len());
            if filling.is_full() {
                filling.set_position(PART, cursor.to_text());
                full.push(std::mem::replace(&mut filling, Delivery::new(self.stream)));
            }
            if bytes >= DELIVERIES_MAX * Delivery::BYTES_USUAL && filling.is_empty() {
                inlet.deliver(std::mem::take(&mut full))?;
                bytes = 0;
            }
        }
        connection.execute("COMMIT").map_err(failed)?;

        let has_more = count == PAGE_ROWS;
        let has_moved = !has_more && cursor.leave_transaction();
        if count > 0 || has_moved {
            filling.set_position(PART, cursor.to_text());
            full.push(filling);
            inlet.deliver(full)?;
        }
        Ok(has_more)
    }

    fn failed(&self, cause: String) -> SourceError {
        SourceError::Failed(format!("{}: {cause}", self.server.place()))
    }
}

/// Moves the cursor past a row of a page, and gives its record.
fn read_row(row: &Row, queries: &Queries, cursor: &mut Cursor) -> Outcome<String> {
    let transaction: &str = row.try_get(0).map_err(explain)?;
    cursor.transaction = transaction.parse().map_err(|_| "a transaction id is not a number")?;
    cursor.after = queries.name_key(row.try_get(1).map_err(explain)?);
    // A `json` column keeps its line ends, and a line of it must not pass for another record.
    Ok(row.try_get::<_, &str>(2).map_err(explain)?.replace('\n', " "))
}
