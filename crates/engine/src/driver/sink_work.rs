//! What a sink's thread does: its feeds take turns, and each backs off by itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bidtally_connector::Wants;
use bidtally_state::manifest::Queue;
use bidtally_state::window_store::Scope;
use bidtally_store::{Backoff, now};

use super::{Shared, halt, survive};
use crate::publisher::{Failure, Publisher, Shortfall};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
const RETRY_TAKEN_EVERY: Duration = Duration::from_secs(60);
/// Mends a store that has lost its rows with no write failing, as a cache may.
const RESEND_BOOKS_EVERY: Duration = Duration::from_secs(600);
/// How often a sink looks whether anything that goes by the clock is due.
const POLL: Duration = Duration::from_millis(50);
const AUDIT_EVERY: Duration = Duration::from_secs(1);
/// How often a sink is asked whether it has lost anything. A flush asks too.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Each partition asks for itself, and keeps a connection for that.
const CHECK_EVERY_IN_A_CLUSTER: Duration = Duration::from_secs(30);
/// With very many rollups a round of checks takes longer, since each look may be a paid request.
const ROLLUPS_CHECKED_PER_SECOND_MAX: usize = 20;
/// After this, a backlog of windows or a round of checks lets the other feeds have a turn.
const TURN: Duration = Duration::from_millis(250);

/// In the order in which their failures are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Windows,
    Queue(Queue),
    Books,
    Audit,
    Check,
    Connect,
}

struct Failing {
    cause: String,
    at: Instant,
    backoff: Backoff,
}

pub(super) struct SinkWork {
    publisher: Publisher,
    wants: Wants,
    shared: Arc<Shared>,
    failing: BTreeMap<Task, Failing>,
    taken: Vec<String>,
    has_connected: bool,
    /// Whether an outbox may have another batch due.
    is_catching_up: bool,
    last_books: Option<Instant>,
    last_whole_books: Instant,
    last_retry_of_taken: Instant,
    started: Instant,
    last_audit: Instant,
    /// When the last round of checks began.
    last_checks: Option<Instant>,
    /// Whether windows may have fallen due since the last pass over them began.
    has_order: bool,
    /// Whether that pass takes in the windows that have been failing.
    is_retrying: bool,
}

impl SinkWork {
    pub fn new(publisher: Publisher, wants: Wants, shared: Arc<Shared>) -> Self {
        Self {
            publisher,
            wants,
            shared,
            failing: BTreeMap::new(),
            taken: Vec::new(),
            has_connected: false,
            is_catching_up: false,
            last_books: None,
            last_whole_books: Instant::now(),
            last_retry_of_taken: Instant::now(),
            started: Instant::now(),
            last_audit: Instant::now(),
            last_checks: None,
            has_order: false,
            is_retrying: false,
        }
    }

    /// How long the sink's thread may sleep if no order comes.
    pub fn patience(&self) -> Duration {
        let Wants { events, books, devices, .. } = self.wants;
        match events || books || devices || !self.has_connected {
            _ if self.is_catching_up => Duration::ZERO,
            true => POLL,
            false => AUDIT_EVERY,
        }
    }

    /// What the sink lacks. That it cannot connect or be audited is no lack by itself.
    pub fn shortfall(&self) -> Shortfall {
        let failing = self.failing.iter().find(|(task, _)| **task < Task::Audit);
        Shortfall { failure: failing.map(|(_, why)| why.cause.clone()), taken: self.taken.clone() }
    }

    pub fn losses(&self) -> u64 {
        self.publisher.losses()
    }

    pub fn problem(&self) -> Option<String> {
        self.failing.values().next().map(|why| why.cause.clone())
    }

    /// Tries to connect to the sink, until that has worked once. Writes do not wait for it.
    pub fn connect(&mut self) {
        if !self.has_connected && self.has_turn(Task::Connect, Scope::Timely) {
            let failure = self.publisher.connect().err().map(|error| error.to_string());
            self.has_connected = failure.is_none();
            self.note(Task::Connect, failure);
        }
    }

    /// Gives each feed a turn. Windows become due only with an order.
    pub fn pass(&mut self, order: Option<Scope>) {
        let scope = order.unwrap_or(Scope::Timely);
        self.has_order |= order.is_some();
        if scope == Scope::Everything {
            self.check(scope);
        }
        self.pass_windows(scope);
        if scope == Scope::Timely && self.last_audit.elapsed() >= AUDIT_EVERY {
            self.last_audit = Instant::now();
            self.audit();
            self.check(scope);
            self.has_order |= self.publisher.has_repairs();
        }
        self.is_catching_up = self.has_order || self.publisher.is_in_pass();
        let events = self.shared.window_store.events_queue(self.publisher.index());
        let queues = [(Queue::Devices, self.wants.devices), (events, self.wants.events)];
        for (queue, is_wanted) in queues {
            if is_wanted && self.has_turn(Task::Queue(queue), scope) {
                let sent =
                    self.publisher.pass_queue(&self.shared.window_store, queue, scope, now());
                let sent = sent.unwrap_or_else(|error| halt(&error));
                self.is_catching_up |= sent == Ok(true);
                if sent != Ok(false) {
                    self.note(Task::Queue(queue), sent.err());
                }
            }
        }
        let has_waited = self.last_books.is_none_or(|at| at.elapsed() >= self.wants.batching.wait);
        if self.wants.books
            && (has_waited || scope != Scope::Timely)
            && self.has_turn(Task::Books, scope)
            && let Some(ledger) = &self.shared.ledger
        {
            if self.shared.window_store.take_request_for_books(self.publisher.index())
                || (scope == Scope::Timely && self.last_whole_books.elapsed() >= RESEND_BOOKS_EVERY)
            {
                self.publisher.forget_books();
                self.last_whole_books = Instant::now();
            }
            let failure = self.publisher.pass_books(ledger).err();
            self.last_books = failure.is_none().then(Instant::now);
            self.note(Task::Books, failure);
        }
    }

    /// A timely pass goes on at the next turn if it is long. Any other is seen to its end.
    fn pass_windows(&mut self, scope: Scope) {
        let (window_store, start) = (&self.shared.window_store, Instant::now());
        let ended = if scope != Scope::Timely {
            (self.has_order, self.is_retrying) = (false, true);
            self.publisher.retry_taken();
            self.last_retry_of_taken = start;
            self.publisher.pass(window_store, scope).map(Some)
        } else {
            if !self.publisher.is_in_pass() && std::mem::take(&mut self.has_order) {
                // While windows that fail sit out their backoff, they must not delay the others.
                self.is_retrying = self.has_turn(Task::Windows, scope);
                if self.is_retrying && self.last_retry_of_taken.elapsed() > RETRY_TAKEN_EVERY {
                    self.publisher.retry_taken();
                    self.last_retry_of_taken = start;
                }
                self.publisher.begin_pass(window_store, scope, self.is_retrying);
            }
            let mut ended = Ok(None);
            while ended.is_ok() && self.publisher.is_in_pass() && start.elapsed() < TURN {
                ended = self.publisher.step(window_store);
            }
            ended
        };
        let Some(shortfall) = ended.unwrap_or_else(|error| halt(&error)) else { return };
        self.taken = shortfall.taken;
        if self.is_retrying {
            self.note(Task::Windows, shortfall.failure);
        }
    }

    fn audit(&mut self) {
        if self.shared.window_store.part().is_none() || !self.has_turn(Task::Audit, Scope::Timely) {
            return;
        }
        let clock_ms = || self.started.elapsed().as_millis() as u64;
        let looked = self.publisher.audit(&self.shared.window_store, &clock_ms);
        let looked = looked.unwrap_or_else(|error| halt(&error));
        if looked != Ok(false) {
            self.note(Task::Audit, looked.err());
        }
    }

    /// Asks the sink whether it has lost anything: all at once for a flush, and otherwise bit by
    /// bit.
    fn check(&mut self, scope: Scope) {
        if !self.has_turn(Task::Check, scope) {
            return;
        }
        let (window_store, start, is_flush) =
            (&self.shared.window_store, Instant::now(), scope != Scope::Timely);
        let every = window_store.part().map_or(CHECK_EVERY, |_| CHECK_EVERY_IN_A_CLUSTER);
        let mut failure = None;
        if is_flush
            || self.failing.contains_key(&Task::Check)
            || self.last_checks.is_none_or(|at| at.elapsed() >= every)
        {
            self.last_checks = Some(start);
            self.publisher.begin_checks(window_store);
            failure = match self.publisher.check_events(window_store) {
                Ok(()) => self.publisher.check_books().err(),
                Err(Failure::Sink(error)) => Some(format!("cannot check booked events: {error}")),
                Err(Failure::Store(error)) => Some(survive(error)),
            };
        }
        for checks in 0.. {
            if !is_flush && (checks == ROLLUPS_CHECKED_PER_SECOND_MAX || start.elapsed() > TURN) {
                break;
            }
            let checked =
                self.publisher.check_next(window_store).unwrap_or_else(|error| halt(&error));
            if checked != Ok(true) {
                failure = failure.or(checked.err());
                break;
            }
        }
        self.note(Task::Check, failure);
    }

    /// A flush or a stop waits for no backoff, and a stop ends all other work.
    fn has_turn(&self, task: Task, scope: Scope) -> bool {
        let has_rested =
            self.failing.get(&task).is_none_or(|why| why.at.elapsed() >= why.backoff.wait());
        scope != Scope::Timely || (has_rested && !self.shared.is_winding_down())
    }

    fn note(&mut self, task: Task, failure: Option<String>) {
        let (name, earlier) = (self.publisher.name(), self.failing.remove(&task));
        if let Some(cause) = failure {
            // A partition's next owner writes what a handover cuts short.
            if self.shared.window_store.check_lease().is_ok() {
                tracing::error!("sink {name}: {cause}; it will be tried again");
            }
            let mut backoff = earlier.map_or(BACKOFF, |why| why.backoff);
            backoff.fail();
            self.failing.insert(task, Failing { cause, at: Instant::now(), backoff });
        } else if earlier.is_some() {
            // The sink may be back, so the others need not sit out their backoff.
            self.failing.values_mut().for_each(|why| why.backoff.reset());
        }
    }
}
