//! Reads the table a page at a time, and first makes sure that the cursor holds on this server.

use std::pin::pin;
use std::time::{Duration, Instant};

use bidtally_connector::{Delivery, Inlet, Lag, SourceError};
use futures_util::TryStreamExt;
use tokio_postgres::types::Type;

use super::super::connection::Connection;
use super::TableSource;
use super::cursor::{Cursor, Origin};
use super::fork::{Search, Status, Verdict};
use super::marks::{Mark, Marks};
use super::queries::{PAGE_ROWS, Queries, TableRow};
use crate::sql::Server;

/// The part that holds the cursor.
const PART: &str = "rows";
/// Bounds the memory that a page of wide rows takes.
const DELIVERIES_MAX: usize = 16;
/// Counting the rows that wait takes at most one part in this many of the time.
const LAG_REST_FACTOR: u32 = 20;
/// A cursor with no marks gets those of this many transactions from the table.
const REMARKED_MAX: usize = 1024;
/// In a table with no index, each of those marks takes a scan.
const REMARKING_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) struct TableReader<'a> {
    source: &'a TableSource,
    connection: Connection,
    queries: Queries,
    inlet: &'a mut dyn Inlet,
    cursor: Cursor,
    marks: Marks,
    /// The system, timeline and start of the server that the cursor was last checked against.
    checked: Option<(String, u64, String)>,
}

impl<'a> TableReader<'a> {
    pub fn open(source: &'a TableSource, inlet: &'a mut dyn Inlet) -> Result<Self, SourceError> {
        let failed = |cause| source.failed(cause);
        let (connection, queries) = source.open().map_err(failed)?;
        let stored = inlet.positions().get(PART).map(|text| serde_json::from_str(text));
        let stored = stored.transpose().map_err(|error| format!("bad stored position: {error}"));
        let cursor: Cursor = stored.map_err(failed)?.unwrap_or_default();
        queries.check_key(&cursor).map_err(failed)?;
        let marks = Marks::load(inlet.positions()).map_err(failed)?;
        Ok(Self { source, connection, queries, inlet, cursor, marks, checked: None })
    }

    pub fn read(mut self) -> Result<(), SourceError> {
        let source = self.source;
        let failed = |cause| source.failed(cause);
        let mut count_again_at = Instant::now();
        loop {
            // A pooler may change servers between any two transactions, and close no connection.
            self.connection.begin().map_err(failed)?;
            let server = self.queries.status(&self.connection).map_err(failed)?;
            let identity = Some((server.system.clone(), server.timeline, server.started.clone()));
            if identity != self.checked || server.xmin < self.cursor.end() {
                self.check_history(&server)?;
                self.checked = identity;
            }
            let has_more = self.read_page(&server)?;
            self.inlet.report(None);
            let start = Instant::now();
            if start >= count_again_at {
                let items = self.queries.count_waiting(&self.connection, &self.cursor);
                self.inlet.report_lag(Lag { items: Some(items.map_err(failed)?), seconds: None });
                count_again_at = start + start.elapsed() * LAG_REST_FACTOR;
            }
            self.inlet.pause(if has_more { Duration::ZERO } else { source.poll_every })?;
        }
    }

    /// Delivers the next rows, moves the cursor and commits. It says whether more may be ready.
    fn read_page(&mut self, server: &Status) -> Result<bool, SourceError> {
        let source = self.source;
        let failed = |cause| source.failed(cause);
        let sql = self.queries.page(&self.cursor);
        let parameters = self.cursor.parameters().into_iter().map(|text| (text, Type::TEXT));
        let rows = self.connection.wait(self.connection.client.query_typed_raw(&sql, parameters));
        let mut rows = pin!(rows.map_err(failed)?);

        let (mut full, mut filling, mut count) = (Vec::new(), Delivery::new(source.stream), 0);
        let mut bytes = 0;
        while let Some(row) = self.connection.wait(rows.try_next()).map_err(failed)? {
            let row = TableRow::read(&row).map_err(failed)?;
            if row.transaction < self.cursor.end() {
                self.marks.add_row();
            } else {
                self.marks.push(row.mark(server), &mut self.cursor);
            }
            // A `json` column keeps its line ends, and a line must not pass for another record.
            filling.push(row.record.replace('\n', " ").as_bytes());
            (count, bytes) = (count + 1, bytes + row.record.len());
            self.cursor.transaction = row.transaction;
            self.cursor.after = self.queries.name_key(row.key);
            if filling.is_full() {
                let delivery = std::mem::replace(&mut filling, Delivery::new(source.stream));
                full.push(self.with_position(delivery));
            }
            if bytes >= DELIVERIES_MAX * Delivery::BYTES_USUAL && filling.is_empty() {
                self.inlet.deliver(std::mem::take(&mut full))?;
                bytes = 0;
            }
        }
        self.connection.execute("COMMIT").map_err(failed)?;

        let has_more = count == PAGE_ROWS;
        let has_moved = !has_more && self.cursor.leave_transaction();
        if count > 0 || has_moved {
            full.push(self.with_position(filling));
            self.inlet.deliver(full)?;
        }
        Ok(has_more)
    }

    /// Moves the cursor back to where the server's history parts from what was read, if it does.
    fn check_history(&mut self, server: &Status) -> Result<(), SourceError> {
        let (source, end) = (self.source, self.cursor.end());
        let is_behind = server.xmin < end;
        let mut is_unmarked = self.cursor.origin.is_none();
        let mut origin = self.cursor.origin.clone().unwrap_or_else(|| {
            self.marks.forget_from(0);
            origin_at(server, end)
        });
        // Such a standby has lost nothing, and rows that it has yet to get would count twice.
        if is_behind && server.is_standby && server.timeline <= origin.timeline {
            return Err(source.failed(format!(
                "the table was read up to transaction {end}, which this standby has not reached"
            )));
        }

        origin.resumed_at = origin.resumed_at.filter(|_| origin.resumed_at == source.resume_at);
        let resume_at = source.resume_at.filter(|_| origin.resumed_at.is_none());
        let mut search = Search::new(&self.marks, &origin, end, server);
        while let Some(below) = search.below {
            search.step(self.mark_below(below, server)?);
        }
        let is_other_system = search.is_other_system;
        let read_from = match (search.verdict(), resume_at) {
            (Verdict::ReadFrom(transaction), _) => transaction,
            (Verdict::Doubt { from, to }, Some(chosen)) if (from..=to).contains(&chosen) => {
                (origin.resumed_at, is_unmarked) = (resume_at, true);
                chosen
            }
            (Verdict::Doubt { from, to }, _) => {
                if is_behind && !is_other_system {
                    origin.reissued_from = origin.reissued_from.or(Some(end.min(server.xmax)));
                }
                self.cursor.origin = Some(origin);
                self.store_position()?;
                return Err(source.failed(source.explain_doubt(is_other_system, from, to)));
            }
        };

        self.cursor.rewind(read_from);
        self.marks.forget_from(read_from);
        let mut next = origin_at(server, origin.marked_from.min(read_from));
        next.resumed_at = origin.resumed_at;
        // A standby's control file tells its timeline only after a while.
        if server.is_standby && !is_other_system {
            next.timeline = next.timeline.max(origin.timeline);
        }
        self.cursor.origin = Some(next);
        if is_unmarked {
            self.mark_from_table(server)?;
        }
        self.store_position()?;
        if read_from < end {
            tracing::warn!(
                "{} lacks transactions that were read, as after a promotion or a restore. Their rows stay counted, and {} is read again from transaction {read_from} in place of {end}",
                source.server.place(),
                source.table,
            );
        }
        Ok(())
    }

    /// Takes the table's word for what has been read below the cursor.
    fn mark_from_table(&mut self, server: &Status) -> Result<(), SourceError> {
        let (start, mut found, mut below) = (Instant::now(), Vec::new(), self.cursor.end());
        while below > 0 && found.len() < REMARKED_MAX && start.elapsed() < REMARKING_TIME_MAX {
            let mark = self.mark_below(below, server)?;
            below = mark.map_or(0, |mark| mark.transaction);
            found.extend(mark);
        }
        self.marks.forget_from(0);
        if let Some(origin) = &mut self.cursor.origin {
            origin.marked_from = below;
        }
        found.into_iter().rev().for_each(|mark| self.marks.push(mark, &mut self.cursor));
        Ok(())
    }

    fn mark_below(&self, below: u64, server: &Status) -> Result<Option<Mark>, SourceError> {
        self.inlet.pause(Duration::ZERO)?;
        let mark = self.queries.mark_below(&self.connection, below, server);
        mark.map_err(|cause| self.source.failed(cause))
    }

    fn with_position(&mut self, mut delivery: Delivery) -> Delivery {
        delivery.set_position(PART, self.cursor.to_text());
        self.marks.store(&mut delivery);
        delivery
    }

    /// The marks change only together with the cursor, so an unchanged cursor needs no write.
    fn store_position(&mut self) -> Result<(), SourceError> {
        if self.inlet.positions().get(PART) == Some(&self.cursor.to_text()) {
            return Ok(());
        }
        let delivery = self.with_position(Delivery::new(self.source.stream));
        self.inlet.deliver(vec![delivery])
    }
}

fn origin_at(server: &Status, marked_from: u64) -> Origin {
    let (system, started) = (server.system.clone(), server.started.clone());
    Origin { system, timeline: server.timeline, started, marked_from, ..Origin::default() }
}
