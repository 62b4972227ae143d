//! The sink: a connection that is made again after any failure, and a transaction for each write.

use std::collections::BTreeMap;
use std::sync::Once;
use std::time::{Duration, Instant};

use bidtally_engine::{BookRows, EventBatch, Part, Revision, Sink, SinkError, Target, Weight};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;

use super::rows::{count, key_hash, time_text};
use super::windows::Claim;
use super::{Database, Outcome, Rows, Server, Table, books, schema, windows};

const WINDOWS_REMEMBERED_MAX: usize = 4096;
/// A cluster has a sink for each partition, so each keeps its connection only while it is busy.
const IDLE_MAX: Duration = Duration::from_secs(3);
/// A server ends a partition's transaction after a short silence, so rows that come slowly go early.
const SEND_EVERY: Duration = Duration::from_secs(1);

pub(super) struct SqlSink {
    server: Box<dyn Server>,
    /// All that the config asks for.
    tables: Vec<Table>,
    idle: Option<Session>,
    is_joined: bool,
    /// By start and rollup, the revision last written to each of the newest windows.
    written: BTreeMap<(Nanos, u64), u64>,
}

struct Session {
    database: Box<dyn Database>,
    /// The tables that this connection has found in good shape.
    ready: Vec<Table>,
    /// `bidtally_windows` as it can be written, once that has been found out.
    windows: Option<Table>,
    last_used: Instant,
}

impl Sink for SqlSink {
    fn join(&mut self, _: Part) {
        self.is_joined = true;
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        let mut problems = Vec::new();
        for table in self.tables.clone() {
            let mut session = self.begin().map_err(|cause| self.failed(&cause))?;
            problems.extend(schema::try_out(&mut *session.database, &table).err());
            if session.database.end_schema("ROLLBACK").is_err() {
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
            let recorded = session.recorded(target)?;
            windows::owner(&mut *session.database, target, &recorded)
        })?;
        claim.filter(|claim| !claim.is_of(target)).map_or(Ok(()), |claim| Err(claim.taken(target)))
    }

    fn weigh(&mut self, target: &Target) -> Result<Weight, SinkError> {
        self.transact(&[], |session| windows::weigh(&mut *session.database, target))
    }

    /// No former owner gets in. But a restore sets a part back, and so does another part that
    /// takes the window from someone else.
    fn is_intact(&mut self, target: &Target, number: u64) -> Result<bool, SinkError> {
        let claims = self.transact(&[], |session| session.recorded(target))?;
        let is_own = |claim: &&Claim| claim.is_of(target) && claim.part == target.part.index;
        Ok(claims.iter().find(is_own).is_none_or(|own| own.revision >= number))
    }

    fn rest(&mut self) {
        self.idle.take_if(|session| session.last_used.elapsed() >= IDLE_MAX);
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let (target, table) = (&revision.target, Table::of_rollup(revision.target.rollup));
        let (id, is_joined) = ((target.window, target.rollup.id), self.is_joined);
        let written = self.written.get(&id).copied().unwrap_or(1);
        self.transact(&[], |session| {
            let entries = session.prepare_windows()?;
            session.prepare(&table)?;
            let database = &mut *session.database;
            let claim = lock(database, revision)?;
            if let Some(claim) = claim.as_ref().filter(|claim| !claim.yields_to(revision)) {
                database.execute("ROLLBACK AND CHAIN")?;
                let is_superseded = is_joined && claim.is_of(target);
                return Ok(Err(if is_superseded {
                    claim.superseded(target)
                } else {
                    claim.taken(target)
                }));
            }
            // As after a restore or a failover. The revision after a failure is whole.
            if !revision.is_whole && claim.as_ref().is_none_or(|claim| claim.revision < written) {
                return Err("the database has lost rows of this window".into());
            }
            write_totals(database, &table, revision, totals, is_joined)?;
            // One part of several never loses a key, and the other rows are not its own.
            if let Some(claim) = claim.filter(|_| revision.is_whole && target.part.count == 1) {
                windows::remove_rows(database, target, revision.number)?;
                if claim.parts > 1 {
                    windows::remove_entries(database, target, 1)?;
                }
            }
            windows::record(database, &entries, revision).map(Ok)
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
        Self { server, tables, idle: None, is_joined: false, written: BTreeMap::new() }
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
            session.last_used = Instant::now();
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
        let connected = self.server.connect(self.is_joined);
        let mut database = connected.map_err(|cause| format!("cannot connect: {cause}"))?;
        database.begin()?;
        Ok(Session { database, ready: Vec::new(), windows: None, last_used: Instant::now() })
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

    fn recorded(&mut self, target: &Target) -> Outcome<Vec<Claim>> {
        if !self.has(&windows::least_table())? {
            return Ok(Vec::new());
        }
        windows::recorded(&mut *self.database, target)
    }

    /// Makes `bidtally_windows` ready, and gives it with the columns that it has. Totals do not wait
    /// for the privilege to add the others.
    fn prepare_windows(&mut self) -> Outcome<Table> {
        if let Some(table) = &self.windows {
            return Ok(table.clone());
        }
        let mut table = windows::table();
        if let Err(cause) = self.prepare(&table) {
            let database = &mut *self.database;
            table = windows::least_table();
            database.end_schema("ROLLBACK").and_then(|()| database.begin()).map_err(|_| &cause)?;
            if schema::inspect(database, &table)?.is_none() {
                return Err(cause);
            }
            static WARNING: Once = Once::new();
            WARNING.call_once(|| tracing::warn!("{cause}; `events` and `complete` go unrecorded"));
        }
        Ok(self.windows.insert(table).clone())
    }

    fn prepare(&mut self, table: &Table) -> Outcome<()> {
        if !self.ready.contains(table) {
            schema::prepare(&mut *self.database, table)?;
            self.ready.push(table.clone());
        }
        Ok(())
    }
}

/// Keeps others from writing the revision's part, and gives the claim that it must prevail over.
fn lock(database: &mut dyn Database, revision: &Revision) -> Outcome<Option<Claim>> {
    let target = &revision.target;
    if target.part.count == 1 {
        let recorded = windows::lock(database, revision)?;
        return windows::owner(database, target, &recorded);
    }
    if let Some(own) = windows::lock_part(database, target)? {
        return Ok(Some(own));
    }
    // Every part waits for an entry, so it has a short transaction to itself.
    database.execute("ROLLBACK")?;
    database.begin()?;
    if let Some(theirs) = windows::enter(database, revision)? {
        return Ok(Some(theirs));
    }
    database.execute("COMMIT")?;
    database.begin()?;
    let own = windows::lock_part(database, target)?;
    own.map(Some).ok_or_else(|| "another writer took the window meanwhile".into())
}

fn write_totals(
    database: &mut dyn Database,
    table: &Table,
    revision: &Revision,
    totals: &mut Totals,
    is_joined: bool,
) -> Outcome<()> {
    let mut last_sent = Instant::now();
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
        if is_joined && last_sent.elapsed() >= SEND_EVERY {
            rows.send(table, database)?;
            last_sent = Instant::now();
        }
    }
    rows.send(table, database)
}
