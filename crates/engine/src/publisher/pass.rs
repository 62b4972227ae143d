//! A pass sends one sink each window that it is due, and decides in which order.
//!
//! It goes in steps. A step sends the windows that have just closed, and then a little of the
//! backlog, from the oldest. So neither can keep the other waiting.

use std::collections::{BTreeSet, VecDeque};

use bidtally_connector::{GROUP_BYTES_MAX, GROUP_MIN, SinkError};
use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::manifest::WindowId;
use bidtally_state::window_store::{Scope, WindowStore};

use super::lineage::Verdict;
use super::{Failure, Publisher, Shortfall};

/// A pass gives up after this many failures, since the sink is then most likely down.
const FAILURES_PER_PASS_MAX: usize = 3;
/// A sink that never holds what it is sent must not keep a pass from ending.
const REFILLS_MAX: usize = 3;

#[derive(Default)]
pub(super) struct Pass {
    backlog: VecDeque<WindowId>,
    /// The windows that the pass has dealt with. They may still be in `backlog`.
    tried: BTreeSet<WindowId>,
    /// The window store's time when it last sent the fresh windows.
    fresh_through: Option<Nanos>,
    /// Whether fresh windows that have failed before have had their early turn.
    has_retried_fresh: bool,
    has_delivered: bool,
    /// How often it has found a loss when it would have ended.
    refills: usize,
    first_failure: Option<String>,
    failures: usize,
}

impl Pass {
    fn fail(&mut self, cause: String) {
        self.first_failure.get_or_insert(cause);
        self.failures += 1;
    }

    fn has_given_up(&self) -> bool {
        self.failures >= FAILURES_PER_PASS_MAX
    }
}

impl Publisher {
    /// Has the next pass look again at windows that were taken, in case they have been cleared.
    pub fn retry_taken(&mut self) {
        for id in std::mem::take(&mut self.taken).into_keys() {
            self.failures.insert(id, 1);
        }
    }

    /// Sends each window that is due. The only error is [`Error::Fatal`].
    pub fn pass(&mut self, window_store: &WindowStore, scope: Scope) -> Result<Shortfall, Error> {
        self.begin_pass(window_store, scope, true);
        loop {
            if let Some(shortfall) = self.step(window_store)? {
                return Ok(shortfall);
            }
        }
    }

    /// Begins a pass, in place of any that has not ended. Without `retries`, its backlog leaves
    /// out the windows that have been failing.
    pub fn begin_pass(&mut self, window_store: &WindowStore, scope: Scope, retries: bool) {
        self.witnesses.doubted.clear();
        let mut due = window_store.due(self.index, scope);
        due.retain(|id| !self.audit.damaged.contains(id));
        due.extend(&self.audit.damaged);
        due.retain(|id| retries || !self.failures.contains_key(id));
        due.sort_by_key(|id| self.failures.get(id).copied());
        self.pass = Some(Pass { backlog: due.into(), ..Pass::default() });
    }

    pub fn is_in_pass(&self) -> bool {
        self.pass.is_some()
    }

    /// Takes the pass one step on, and says what it left undone if that was its last. The only
    /// error is [`Error::Fatal`].
    pub fn step(&mut self, window_store: &WindowStore) -> Result<Option<Shortfall>, Error> {
        let mut pass = self.pass.take().unwrap_or_default();
        self.send_fresh(window_store, &mut pass)?;
        let mut backlog = std::mem::take(&mut pass.backlog);
        self.send_some(window_store, &mut pass, &mut backlog)?;
        pass.backlog = backlog;
        if pass.backlog.is_empty() && !pass.has_given_up() {
            self.check_displaced(window_store)?;
            pass.refills += usize::from(!self.witnesses.doubted.is_empty());
        }
        if pass.refills > REFILLS_MAX {
            pass.first_failure.get_or_insert("it keeps losing the windows that it is sent".into());
        } else if !pass.has_given_up() {
            for id in std::mem::take(&mut self.witnesses.doubted) {
                // The step that raised the doubt may have settled it too.
                if window_store.last_delivered(self.index, id).is_none() {
                    pass.tried.remove(&id);
                    pass.backlog.push_back(id);
                }
            }
        }
        if pass.backlog.is_empty() || pass.has_given_up() {
            let taken = self.taken.values().cloned().collect();
            return Ok(Some(Shortfall { failure: pass.first_failure, taken }));
        }
        self.pass = Some(pass);
        Ok(None)
    }

    fn send_fresh(&mut self, window_store: &WindowStore, pass: &mut Pass) -> Result<(), Error> {
        let through = Some(window_store.through());
        if std::mem::replace(&mut pass.fresh_through, through) != through {
            let mut fresh = VecDeque::from(window_store.fresh(self.index));
            fresh.retain(|id| !self.failures.contains_key(id));
            fresh.iter().for_each(|id| _ = pass.tried.remove(id));
            while !fresh.is_empty() && !pass.has_given_up() {
                self.send_some(window_store, pass, &mut fresh)?;
            }
        }
        // After an outage these are the windows that it held up. They wait only for a sign that
        // the sink is back, and one that fails again does not count against the rest of the pass.
        if pass.has_delivered
            && !self.failures.is_empty()
            && !std::mem::replace(&mut pass.has_retried_fresh, true)
        {
            let (mut fresh, failures) = (window_store.fresh(self.index), pass.failures);
            fresh.retain(|id| self.failures.contains_key(id));
            fresh.sort_by_key(|id| self.failures.get(id).copied());
            for id in fresh {
                if pass.failures == failures {
                    self.send_some(window_store, pass, &mut VecDeque::from([id]))?;
                }
            }
            pass.failures = failures;
        }
        Ok(())
    }

    /// Sends the first window of a queue, or the first few if they can go as a group.
    fn send_some(
        &mut self,
        window_store: &WindowStore,
        pass: &mut Pass,
        queue: &mut VecDeque<WindowId>,
    ) -> Result<(), Error> {
        let group_max = if queue.len() < GROUP_MIN { 1 } else { self.sink.sink.group_max() };
        let small =
            window_store.count_within(queue.iter().copied().take(group_max), GROUP_BYTES_MAX);
        let count = if small < GROUP_MIN { queue.len().min(1) } else { small };
        let mut windows = Vec::new();
        for id in queue.drain(..count) {
            if pass.has_given_up() || self.taken.contains_key(&id) || !pass.tried.insert(id) {
                continue;
            }
            match self.needs_writing(window_store, id) {
                Ok(true) => match self.vet(window_store, id) {
                    Ok(Verdict::Write) => windows.push(id),
                    outcome => self.note_outcome(window_store, pass, id, outcome.map(drop))?,
                },
                Ok(false) => _ = self.failures.remove(&id),
                Err(failure) => {
                    // As after a failed write, the window then waits for no batch.
                    window_store.undelivered(self.index, id);
                    self.note_outcome(window_store, pass, id, Err(failure))?;
                }
            }
        }
        let delivered = match windows.len() {
            ..GROUP_MIN => vec![false; windows.len()],
            _ => self.publish_group(window_store, &windows)?,
        };
        for (id, is_delivered) in windows.into_iter().zip(delivered) {
            if is_delivered {
                self.note_outcome(window_store, pass, id, Ok(()))?;
            } else if !pass.has_given_up() {
                let outcome = self.publish(window_store, id);
                self.note_outcome(window_store, pass, id, outcome)?;
            }
        }
        Ok(())
    }

    fn note_outcome(
        &mut self,
        window_store: &WindowStore,
        pass: &mut Pass,
        id: WindowId,
        outcome: Result<(), Failure>,
    ) -> Result<(), Error> {
        let failure = match outcome {
            Ok(()) => {
                pass.has_delivered = true;
                self.failures.remove(&id);
                let has_rows =
                    window_store.inspect(|all| all.window(id).is_some_and(|it| it.has_rows()));
                self.witnesses.note_delivery(id, has_rows);
                if window_store.part().is_some() {
                    self.audit.note_delivery(id);
                }
                return Ok(());
            }
            Err(Failure::Sink(taken @ SinkError::Taken { .. })) => {
                if self.failures.remove(&id).is_none() {
                    tracing::error!("sink {}: {taken}", self.sink.name);
                }
                self.audit.damaged.remove(&id);
                self.taken.insert(id, taken.to_string());
                return Ok(());
            }
            Err(failure) => failure.unless_fatal()?,
        };
        *self.failures.entry(id).or_default() += 1;
        pass.fail(format!("{}: {failure}", window_store.describe(id)));
        Ok(())
    }
}
