//! The sink: a connection that is made again after any failure, and a transaction for each write.

use std::collections::BTreeMap;

use bidtally_engine::{BookRows, EventBatch, Revision, Sink, SinkError, Target};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;

use super::rows::{count, key_hash, time_text};
use super::{Database, Outcome, Rows, Server, Table, books, schema, windows};

const WINDOWS_REMEMBERED_MAX: usize = 4096;

pub(super) struct SqlSink {
    server: Box<dyn Server>,
    /// All that the config asks for.
    tables: Vec<Table>,
    idle: Option<Session>,
    /// By start and rollup, the revision last written to each of the newest windows.
    written: BTreeMap<(Nanos, u64), u64>,
}

struct Session {
    database: Box<dyn Database>,
    /// The tables that this connection has found in good shape.
    ready: Vec<Table>,
}

impl Sink for SqlSink {
    fn connect(&mut self) -> Result<(), SinkError> {
        let mut problems = Vec::new();
        for table in self.tables.clone() {
            let mut session = self.begin().map_err(|cause| self.failed(&cause))?;
            problems.extend(schema::try_out(&mut *session.database, &table).err());
            if session.database.execute("ROLLBACK").is_err() {
                break;
            }
            self.idle = Some(session);
        }
        if problems.is_empty() { Ok(()) } else { Err(self.failed(&problems.join("\n  "))) }
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        let claim = self.transact(&[], |session| {
            if !session.has(&Table::of_rollup(target.rollup))? {
                return Ok(None);
            }
            if session.has(&windows::table())?
                && let Some(claim) = windows::recorded(&mut *session.database, target)?
            {
                return Ok(Some(claim));
            }
            windows::unrecorded(&mut *session.database, target)
        })?;
        match claim {
            Some(claim) if claim.writer != target.writer => Err(claim.taken(target)),
            _ => Ok(()),
        }
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let (target, table) = (&revision.target, Table::of_rollup(revision.target.rollup));
        let id = (target.window, target.rollup.id);
        let written = self.written.get(&id).copied().unwrap_or(1);
        self.transact(&[&windows::table(), &table], |session| {
            let database = &mut *session.database;
            windows::lock(database, revision)?;
            let claim = match windows::recorded(database, target)? {
                None => windows::unrecorded(database, target)?,
                recorded => recorded,
            };
            if let Some(claim) = claim.as_ref().filter(|claim| !claim.yields_to(revision)) {
                database.execute("ROLLBACK AND CHAIN")?;
                return Ok(Err(claim.taken(target)));
            }
            // As after a restore or a failover. The revision after a failure is whole.
            if !revision.is_whole && claim.as_ref().is_none_or(|claim| claim.revision < written) {
                return Err("the database has lost rows of this window".into());
            }
            write_totals(database, &table, revision, totals)?;
            if revision.is_whole && claim.is_some() {
                windows::remove_older_rows(database, revision)?;
            }
            windows::record(database, revision).map(Ok)
        })??;
        self.written.insert(id, revision.number);
        if self.written.len() > WINDOWS_REMEMBERED_MAX {
            self.written.pop_first();
        }
        Ok(())
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let table = Table::of_events(batch.columns);
        let table = if batch.replace { table.overwritten() } else { table };
        self.transact(&[&table], |session| {
            let mut rows = Rows::new(&table);
            for row in batch.rows() {
                row.iter().for_each(|&value| rows.push(value));
                rows.send_if_full(&table, &mut *session.database)?;
            }
            rows.send(&table, &mut *session.database)
        })
    }

    fn write_books(&mut self, rows: &BookRows) -> Result<(), SinkError> {
        let tables = [&books::accounts_table(), &books::campaigns_table()];
        self.transact(&tables, |session| books::write(&mut *session.database, rows))
    }
}

impl SqlSink {
    pub fn new(server: Box<dyn Server>, tables: Vec<Table>) -> Self {
        Self { server, tables, idle: None, written: BTreeMap::new() }
    }

    /// Makes `tables` ready, and then commits all that `work` does, or none of it.
    fn transact<T>(
        &mut self,
        tables: &[&Table],
        work: impl FnOnce(&mut Session) -> Outcome<T>,
    ) -> Result<T, SinkError> {
        let outcome = self.begin().and_then(|mut session| {
            tables.iter().try_for_each(|table| session.prepare(table))?;
            let result = work(&mut session)?;
            session.database.execute("COMMIT")?;
            self.idle = Some(session);
            Ok(result)
        });
        outcome.map_err(|cause| self.failed(&cause))
    }

    fn begin(&mut self) -> Outcome<Session> {
        // The server may have closed an idle connection, which is no failure.
        if let Some(mut session) = self.idle.take()
            && session.database.begin().is_ok()
        {
            return Ok(session);
        }
        let connected = self.server.connect();
        let mut database = connected.map_err(|cause| format!("cannot connect: {cause}"))?;
        database.begin()?;
        Ok(Session { database, ready: Vec::new() })
    }

    fn failed(&self, cause: &str) -> SinkError {
        SinkError::Failed(format!("{}: {cause}", self.server.place()))
    }
}

impl Session {
    /// Whether a table that never grows is there. Another shape is an error.
    fn has(&mut self, table: &Table) -> Outcome<bool> {
        if !self.ready.contains(table) && schema::inspect(&mut *self.database, table)?.is_some() {
            self.ready.push(table.clone());
        }
        Ok(self.ready.contains(table))
    }

    fn prepare(&mut self, table: &Table) -> Outcome<()> {
        if !self.ready.contains(table) {
            schema::prepare(&mut *self.database, table)?;
            self.ready.push(table.clone());
        }
        Ok(())
    }
}

fn write_totals(
    database: &mut dyn Database,
    table: &Table,
    revision: &Revision,
    totals: &mut Totals,
) -> Outcome<()> {
    let (window, number) = (time_text(revision.target.window), count(revision.number));
    let (mut rows, mut scratch) = (Rows::new(table), Vec::new());
    let unreadable = |error| format!("cannot read the stored totals: {error}");
    while let Some(row) = totals.next_row().map_err(unreadable)? {
        rows.push_bytes(window.as_bytes());
        row.keys().for_each(|key| rows.push(key));
        row.measures().for_each(|total| rows.push_total(total));
        rows.push(number);
        rows.push_bytes(&key_hash(row.keys(), &mut scratch));
        rows.send_if_full(table, database)?;
    }
    rows.send(table, database)
}
