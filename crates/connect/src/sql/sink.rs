//! The sink: a connection that is made again after any failure, and a transaction for each write.

use std::collections::BTreeMap;
use std::sync::Once;
use std::time::{Duration, Instant};

use bidtally_connector::{
    BookRows, EventBatch, EventMark, Part, Presence, Revision, Sink, SinkError, Target, Weight,
};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;

use super::presence::{Expected, KeyHash, Sample};
use super::rows::{count, key_hash, time_text};
use super::table::{ACCOUNTS, CAMPAIGNS};
use super::windows::{self, Claim};
use super::{Database, Outcome, Rows, Server, Table, books, identity, presence, schema};

const WINDOWS_REMEMBERED_MAX: usize = 4096;
/// A cluster has a sink for each partition, so each keeps its connection only while it is busy.
const IDLE_MAX: Duration = Duration::from_secs(3);
/// A server ends a partition's transaction after a short silence, so rows that come slowly go early.
const SEND_EVERY: Duration = Duration::from_secs(1);

pub(super) struct SqlSink {
    server: Box<dyn Server>,
    /// Every table that the config asks for.
    tables: Vec<Table>,
    /// Where the rows go that it gets one by one.
    events_table: String,
    idle: Option<Session>,
    is_joined: bool,
    /// By start and rollup, what was last written to each of the newest windows.
    written: BTreeMap<(Nanos, u64), Written>,
    /// By table, the id of an account and of a campaign that were written.
    book_ids: BTreeMap<&'static str, String>,
}

#[derive(Clone, Copy)]
struct Written {
    revision: u64,
    /// The row that was written last, if the window has any.
    sample: Option<Sample>,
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

    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        let read = |session: &mut Session| identity::read_or_make(&mut *session.database);
        let name = self.transact(&[&identity::table()], read);
        // It is asked only every few seconds, which is no reason to keep a connection.
        self.idle = None;
        name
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
    /// takes the window from someone else. A `TRUNCATE` leaves the entry and takes the rows.
    fn presence(
        &mut self,
        target: &Target,
        number: u64,
        totals: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        let mut known = self.written(target).unwrap_or(Written { revision: number, sample: None });
        let totals = totals.filter(|_| known.sample.is_none());
        let expected = totals.and_then(|totals| Expected::of(target, totals));
        known.sample = known.sample.or(expected.as_ref().map(|it| it.sample));
        let look = |session: &mut Session| {
            let claims = session.recorded(target)?;
            let is_own = |claim: &&Claim| claim.is_of(target) && claim.part == target.part.index;
            let Some(own) = claims.iter().find(is_own) else {
                return Ok(if claims.is_empty() { Presence::Removed } else { Presence::Intact });
            };
            // The write that makes a table anew drops its entries, which must not pass for removals.
            if own.revision == 0 || !session.has(&Table::of_rollup(target.rollup))? {
                return Ok(Presence::Missing);
            }
            let database = &mut *session.database;
            let expected = expected.as_ref().filter(|_| own.revision == number);
            let is_intact = own.revision >= number
                && known.sample.map_or(Ok(true), |row| presence::has_row(database, target, row))?
                && expected.map_or(Ok(true), |it| it.is_met(database, target))?;
            Ok(if is_intact { Presence::Intact } else { Presence::Damaged })
        };
        // A connection remembers the tables that it has found, and one may have been dropped since.
        let was_connected = self.idle.is_some();
        let presence = match self.transact(&[], look) {
            Err(_) if was_connected => self.transact(&[], look),
            outcome => outcome,
        }?;
        if presence == Presence::Intact && expected.is_some() {
            self.remember(target, known);
        }
        Ok(presence)
    }

    fn has_events(&mut self, mark: &EventMark) -> Result<bool, SinkError> {
        let table = self.events_table.clone();
        let look = |session: &mut Session| {
            let has_events = presence::has_events(&mut *session.database, &table, mark)?;
            session.ready.retain(|_| has_events);
            Ok(has_events)
        };
        self.transact(&[], look)
    }

    fn has_books(&mut self) -> Result<bool, SinkError> {
        for (table, id) in self.book_ids.clone() {
            if !self.transact(&[], |it| presence::has_id(&mut *it.database, table, "id", &id))? {
                // The next connection finds out whether the table itself is gone.
                (self.book_ids, self.idle) = (BTreeMap::new(), None);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn rest(&mut self) {
        self.idle.take_if(|session| session.last_used.elapsed() >= IDLE_MAX);
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let (target, table) = (&revision.target, Table::of_rollup(revision.target.rollup));
        let is_joined = self.is_joined;
        let written = self.written(target).unwrap_or(Written { revision: 1, sample: None });
        let kept = written.sample.filter(|_| !revision.is_whole);
        let first_key = self.transact(&[], |session| {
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
            // As after a restore or a `TRUNCATE`. The revision after a failure is whole.
            let is_behind = claim.as_ref().is_none_or(|claim| claim.revision < written.revision);
            let has_rows = kept.map_or(Ok(true), |row| presence::has_row(database, target, row))?;
            if !revision.is_whole && (is_behind || !has_rows) {
                return Err("the database has lost rows of this window".into());
            }
            let first_key = write_totals(database, &table, revision, totals, is_joined)?;
            // One part of several never loses a key, and the other rows are not its own.
            if let Some(claim) = claim.filter(|_| revision.is_whole && target.part.count == 1) {
                windows::remove_rows(database, target, revision.number)?;
                if claim.parts > 1 {
                    windows::remove_entries(database, target, 1)?;
                }
            }
            let (part, number) = (target.part.index, count(revision.number));
            windows::put(database, &entries, revision, [part], number).map(|()| Ok(first_key))
        })??;
        let sample = first_key.map(|key| Sample { key, revision: revision.number }).or(kept);
        self.remember(target, Written { revision: revision.number, sample });
        Ok(())
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let table = Table::of_events(&self.events_table, batch.columns);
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
        self.transact(&tables, |session| books::write(&mut *session.database, rows))?;
        // The first ids stay, since a later write would hide a loss that came before it.
        let account = rows.accounts.first().map(|view| (ACCOUNTS, &*view.id));
        let campaign = rows.campaigns.first().map(|view| (CAMPAIGNS, &*view.id));
        for (table, id) in account.into_iter().chain(campaign) {
            self.book_ids.entry(table).or_insert_with(|| id.to_owned());
        }
        Ok(())
    }
}

impl SqlSink {
    pub fn new(server: Box<dyn Server>, tables: Vec<Table>, events_table: String) -> Self {
        let (written, book_ids) = Default::default();
        Self { server, tables, events_table, idle: None, is_joined: false, written, book_ids }
    }

    fn written(&self, target: &Target) -> Option<Written> {
        self.written.get(&(target.window, target.rollup.id)).copied()
    }

    fn remember(&mut self, target: &Target, written: Written) {
        self.written.insert((target.window, target.rollup.id), written);
        if self.written.len() > WINDOWS_REMEMBERED_MAX {
            self.written.pop_first();
        }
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
        windows::select(&mut *self.database, target, "")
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

/// Upserts a revision's rows, and gives the hash of the first key.
fn write_totals(
    database: &mut dyn Database,
    table: &Table,
    revision: &Revision,
    totals: &mut Totals,
    is_joined: bool,
) -> Outcome<Option<KeyHash>> {
    let (mut last_sent, mut first_key) = (Instant::now(), None);
    let (window, number) = (time_text(revision.target.window), count(revision.number));
    let (mut rows, mut scratch) = (Rows::new(table), Vec::new());
    let unreadable = |error| format!("cannot read the stored totals: {error}");
    while let Some(row) = totals.next_row().map_err(unreadable)? {
        rows.push_bytes(window.as_bytes());
        row.keys().for_each(|key| rows.push(key));
        row.measures().for_each(|total| rows.push_total(total));
        rows.push(number);
        let key = key_hash(row.keys(), &mut scratch);
        first_key.get_or_insert(key);
        rows.push_bytes(&key);
        rows.send_if_full(table, database)?;
        if is_joined && last_sent.elapsed() >= SEND_EVERY {
            rows.send(table, database)?;
            last_sent = Instant::now();
        }
    }
    rows.send(table, database).map(|()| first_key)
}
