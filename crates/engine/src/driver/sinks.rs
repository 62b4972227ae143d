//! A sink's thread. However slow the sink is, nothing else waits for it.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::{Shared, die, spawn};
use crate::merger::{Merger, Scope};
use crate::publisher::{Publisher, Shortfall};
use crate::{Error, hold};

const BACKOFF_MIN: Duration = Duration::from_millis(500);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
const RETRY_TAKEN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct SinkHandle(Arc<Desk>);

struct Desk {
    name: String,
    orders: Mutex<Orders>,
    has_orders: Condvar,
    shortfall: Mutex<Shortfall>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Orders that come during a pass are joined, so they cannot pile up behind a stalled sink.
#[derive(Default)]
struct Orders {
    scope: Option<Scope>,
    replies: Vec<oneshot::Sender<Shortfall>>,
    is_ended: bool,
}

pub(super) fn start(publisher: Publisher, shared: &Shared) -> Result<SinkHandle, Error> {
    let (orders, has_orders, shortfall, thread) = Default::default();
    let desk =
        Arc::new(Desk { name: publisher.name().to_owned(), orders, has_orders, shortfall, thread });
    let (merger, its_desk) = (shared.merger.clone(), desk.clone());
    *hold(&desk.thread) = Some(spawn("sink", move || its_desk.serve(publisher, &merger))?);
    Ok(SinkHandle(desk))
}

impl SinkHandle {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the last pass left undone.
    pub fn shortfall(&self) -> Shortfall {
        hold(&self.0.shortfall).clone()
    }

    /// Says that windows may be due.
    pub fn wake(&self) {
        self.order(|orders| orders.scope = orders.scope.max(Some(Scope::Timely)));
    }

    /// Asks for a pass that begins after now, even if the sink has been failing.
    pub fn publish(&self, scope: Scope) -> oneshot::Receiver<Shortfall> {
        let (reply, answer) = oneshot::channel();
        self.order(|orders| {
            orders.replies.retain(|reply| !reply.is_closed());
            if !orders.is_ended {
                orders.scope = orders.scope.max(Some(scope));
                orders.replies.push(reply);
            }
        });
        answer
    }

    /// Waits for the pass in hand, and ends the thread.
    pub fn end(&self) {
        self.order(|orders| *orders = Orders { is_ended: true, ..Orders::default() });
        if let Some(thread) = hold(&self.0.thread).take() {
            thread.join().expect("publishing does not panic");
        }
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut hold(&self.0.orders));
        self.0.has_orders.notify_one();
    }
}

impl Desk {
    fn serve(&self, mut publisher: Publisher, merger: &Merger) {
        let (mut backoff, mut last_pass, mut last_retry) =
            (Duration::ZERO, Instant::now(), Instant::now());
        while let Some((scope, replies)) = self.next_order() {
            if scope == Scope::Timely && last_pass.elapsed() < backoff {
                // One window that fails must not delay the others.
                let fresh =
                    publisher.pass_without_retries(merger).unwrap_or_else(|error| die(&error));
                hold(&self.shortfall).taken = fresh.taken;
                continue;
            }
            if scope != Scope::Timely || last_retry.elapsed() > RETRY_TAKEN_EVERY {
                publisher.retry_taken();
                last_retry = Instant::now();
            }
            let shortfall = publisher.pass(merger, scope).unwrap_or_else(|error| die(&error));
            last_pass = Instant::now();
            backoff = match &shortfall.failure {
                Some(failure) => {
                    tracing::error!("sink {}: {failure}; it will be tried again", self.name);
                    (backoff * 2).clamp(BACKOFF_MIN, BACKOFF_MAX)
                }
                None => Duration::ZERO,
            };
            *hold(&self.shortfall) = shortfall.clone();
            for reply in replies {
                let _ = reply.send(shortfall.clone());
            }
        }
    }

    fn next_order(&self) -> Option<(Scope, Vec<oneshot::Sender<Shortfall>>)> {
        let is_idle = |orders: &mut Orders| orders.scope.is_none() && !orders.is_ended;
        let orders = self.has_orders.wait_while(hold(&self.orders), is_idle);
        let mut orders = orders.unwrap_or_else(PoisonError::into_inner);
        let scope = orders.scope.take().filter(|_| !orders.is_ended)?;
        Some((scope, std::mem::take(&mut orders.replies)))
    }
}
