//! The thread that keeps an edge reading just the sources that are its own, and drains it.

mod drain;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connector::Positions;
use bidtally_engine::driver::survive;
use bidtally_engine::{Engine, SourceHandle};
use bidtally_state::manifest::Manifest;
use bidtally_store::lock;
use tokio::runtime::Runtime;

use super::origin::{Changes, Origin, Pulled, Site, Tending};
use super::step::Step;
use super::{EdgeDuties, Orders};
use crate::Setback;

const ROUND_EVERY: Duration = Duration::from_millis(200);
/// The pause between bookmarks, for each piece, so that a large one is written less often.
const BOOKMARK_EVERY: Duration = Duration::from_secs(10);
const HALT_WAIT_MAX: Duration = Duration::from_secs(2);
const HALT_POLL: Duration = Duration::from_millis(20);
const SEND_WAIT_MAX: Duration = Duration::from_secs(15);

struct Assigner {
    edge: Arc<EdgeDuties>,
    engine: Engine,
    runtime: Runtime,
    /// Whether it has heard the cluster since this start.
    has_arrived: bool,
    /// Whether the engine has been told to retire, and so stores nothing more.
    is_retiring: bool,
    is_retired: bool,
    /// By identity.
    bookmarked_at: BTreeMap<String, Instant>,
}

/// What holds something up, or `None` if it only needs time.
type Wait = Option<String>;

/// What one round knows.
struct Round {
    orders: Orders,
    is_draining: bool,
    /// The other edges that are up, and stay.
    takers: Vec<String>,
    /// Only a round that has caught up with the cluster may act.
    heard: Result<(), Wait>,
}

pub(super) fn start(
    edge: Arc<EdgeDuties>,
    engine: Engine,
    is_stopping: impl Fn() -> bool + Send + 'static,
) {
    let spawn = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let (has_arrived, is_retiring, is_retired, bookmarked_at) = Default::default();
        let mut assigner =
            Assigner { edge, engine, runtime, has_arrived, is_retiring, is_retired, bookmarked_at };
        // An edge that can reach its cluster takes records from the moment that it says it is ready.
        if assigner.edge.is_away.load(Ordering::Relaxed) {
            let _ = assigner.edge.cluster.catch_up().and_then(|()| assigner.arrive());
        }
        thread::Builder::new().name("assigner".into()).spawn(move || {
            while !is_stopping() {
                assigner.go_round();
                thread::sleep(ROUND_EVERY);
            }
        })
    };
    if let Err(error) = spawn() {
        tracing::error!("cannot start a thread, so this node reads no source: {error}");
    }
}

impl Assigner {
    fn go_round(&mut self) {
        let edge = self.edge.clone();
        let is_draining = edge.is_draining();
        let orders = lock(&edge.orders).clone();
        let mut round = Round { orders, is_draining, takers: self.takers(), heard: Err(None) };
        self.tend_listeners();
        if is_draining {
            self.engine.sources().iter().for_each(|source| _ = source.close());
        }
        let is_leaving = is_draining && !edge.progress().done;
        if !self.has_arrived
            || is_leaving
            || edge.origins.iter().any(|it| self.has_work(it, &round))
        {
            round.heard = edge.cluster.catch_up().and_then(|()| self.arrive()).map_err(Some);
            round.takers = self.takers();
        }
        let mut left = Vec::new();
        let is_latest = self.engine.shared().window_store.inspect(Manifest::history).is_checked();
        for origin in edge.origins.iter().filter(|_| edge.has_role) {
            let handles = || origin.sources.iter().map(|source| self.handle(&source.name));
            // A folder that was put back from a copy would read again from its old positions.
            if is_latest || handles().all(|source| source.placement.is_fleeting) {
                left.extend(self.tend(origin, &round));
                continue;
            }
            let cause = "it waits for the cluster to confirm that this data folder is the latest";
            for source in handles() {
                source.set_hindrance(Some(cause.into()));
                left.push((source.name.clone(), Some(cause.into())));
            }
        }
        if is_leaving {
            self.drain(&round, left);
        }
    }

    /// A node that is started again is back, however it left.
    fn arrive(&mut self) -> Result<(), String> {
        if !self.has_arrived {
            self.edge.set_leave(self.node(), None)?;
            if self.edge.is_away.load(Ordering::Relaxed) {
                self.note_leaving(false)?;
                self.edge.is_away.store(false, Ordering::Relaxed);
            }
            self.has_arrived = true;
        }
        Ok(())
    }

    fn note_leaving(&self, has_left: bool) -> Result<(), String> {
        let store = &self.engine.shared().window_store;
        store.edit_history(|history| history.has_left = has_left).map_err(survive)
    }

    fn takers(&self) -> Vec<String> {
        let live = self.edge.takers().into_iter().filter(|member| member.is_up);
        live.map(|member| member.node).filter(|node| node != self.node()).collect()
    }

    fn tend_listeners(&self) {
        for source in self.engine.sources().iter().filter(|source| source.placement.listens) {
            let is_ours = source.placement.node.as_ref().is_none_or(|node| node == self.node());
            if is_ours && self.edge.refusal().is_none() {
                source.set_hindrance(self.open(source).err());
            }
        }
    }

    fn has_work(&self, origin: &Origin, round: &Round) -> bool {
        let tending = self.tending(origin);
        let is_unsettled = |source| {
            let steps = tending.steps(source, round.heir(source));
            steps.is_ok_and(|steps| !steps.iter().all(Step::is_settled))
        };
        self.edge.has_role
            && (origin.sources.iter().any(is_unsettled) || self.is_bookmark_due(origin))
    }

    fn is_bookmark_due(&self, origin: &Origin) -> bool {
        let tending = self.tending(origin);
        let Ok(Some(bookmark)) = tending.board().bookmark(self.node()) else {
            return tending.has_new_turn().unwrap_or(false);
        };
        let wait = BOOKMARK_EVERY.saturating_mul(bookmark.pieces.try_into().unwrap_or(u32::MAX));
        let is_old = self.bookmarked_at.get(&origin.identity).is_none_or(|at| at.elapsed() >= wait);
        is_old || tending.has_new_turn().unwrap_or(false)
    }

    /// Gives the sources that are still this edge's, each with what holds it up.
    fn tend(&mut self, origin: &Origin, round: &Round) -> Vec<(String, Wait)> {
        let (mut left, mut is_sound) = (Vec::new(), true);
        for source in &origin.sources {
            let outcome = self.tend_source(origin, source, round).map_err(String::from);
            is_sound &= outcome.is_ok();
            if outcome != Ok(false) {
                left.push((source.name.clone(), outcome.clone().err()));
            }
            self.handle(&source.name).set_hindrance(outcome.err());
        }
        // A source that is held up may need the bookmark that an earlier data folder left.
        if is_sound && round.heard.is_ok() && self.is_bookmark_due(origin) {
            match self.tending(origin).refresh_bookmark() {
                Ok(()) => drop(self.bookmarked_at.insert(origin.identity.clone(), Instant::now())),
                Err(cause) => tracing::debug!("cannot leave a bookmark: {cause}"),
            }
        }
        left
    }

    /// Says whether any of it is still this edge's.
    fn tend_source(
        &self,
        origin: &Origin,
        source: &Pulled,
        round: &Round,
    ) -> Result<bool, Setback> {
        let (tending, handle, heir) =
            (self.tending(origin), self.handle(&source.name), round.heir(source));
        let look = || tending.steps(source, heir).inspect_err(|_| _ = handle.close());
        let steps = look()?;
        let acted = match (&round.heard, heir) {
            _ if steps.iter().all(Step::is_settled) => Ok(()),
            // It changed just now, so the next round hears the rest.
            (Err(None), _) => Ok(()),
            (Err(Some(cause)), _) => Err(format!("it waits for the cluster: {cause}").into()),
            (Ok(()), Some(heir)) if self.is_retiring => tending.pass_on(source, &steps, heir),
            (Ok(()), None) if self.is_retiring => Ok(()),
            (Ok(()), _) => tending.act(source, &steps),
        };
        let steps = look()?;
        if steps.iter().all(Step::allows_reading) && !round.is_draining {
            return Ok(self.open(handle).map(|()| true)?);
        }
        handle.close();
        acted?;
        let is_here = steps.iter().any(|step| *step != Step::Leave);
        if !is_here {
            lock(&self.edge.orders).moves.remove(&source.name);
        }
        Ok(is_here)
    }

    fn open(&self, source: &SourceHandle) -> Result<(), String> {
        self.runtime.block_on(self.engine.open_source(source))
    }

    fn tending<'a>(&'a self, origin: &'a Origin) -> Tending<'a> {
        Tending { origin, site: self, notes: &self.edge.cluster }
    }

    fn handle(&self, name: &str) -> &SourceHandle {
        let found = self.engine.sources().iter().find(|source| source.name == name);
        found.expect("origins are made from the engine's sources")
    }
}

impl Round {
    /// Where a source goes, if it is to go and an edge is there to take it.
    fn heir(&self, source: &Pulled) -> Option<&str> {
        let named = match self.is_draining {
            true => self.orders.heir.as_ref(),
            false => Some(self.orders.moves.get(&source.name)?),
        };
        let found = match named {
            Some(named) => self.takers.iter().find(|taker| *taker == named),
            // The config may already say where it should go.
            None => self.takers.iter().find(|taker| **taker == source.node).or(self.takers.first()),
        };
        found.map(String::as_str)
    }
}

impl Site for Assigner {
    fn node(&self) -> &str {
        self.edge.cluster.node()
    }

    fn positions(&self, identity: &str) -> Positions {
        self.engine.positions(identity)
    }

    fn store(&self, beside: &str, identity: &str, changes: Changes) -> Result<(), String> {
        self.runtime.block_on(self.engine.store_positions(self.handle(beside), identity, changes))
    }

    fn halt(&self, source: &str) -> Result<(), String> {
        let deadline = Instant::now() + HALT_WAIT_MAX;
        while !self.handle(source).close() {
            if Instant::now() >= deadline {
                return Err("it has yet to stop reading".into());
            }
            thread::sleep(HALT_POLL);
        }
        self.runtime.block_on(self.engine.commit_positions())
    }

    fn send(&self) -> Result<(), String> {
        let flush = async { tokio::time::timeout(SEND_WAIT_MAX, self.engine.flush()).await };
        let sent = self.runtime.block_on(flush).map_err(|_| "its records are still being sent")?;
        sent.map_err(|error| error.to_string())
    }
}
