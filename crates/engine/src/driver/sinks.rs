//! Reaches a sink's thread. However slow the sink is, nothing else waits for it.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bidtally_connector::NamedSink;
use bidtally_state::Error;
use bidtally_state::window_store::Scope;
use bidtally_store::lock;
use tokio::sync::oneshot;

use super::meter::Meter;
use super::sink_work::SinkWork;
use super::{FlushError, NICE_FOR_TOTALS, Shared, SinkStatus, give_way, spawn, wait_until};
use crate::publisher::{Publisher, Shortfall};

const FORMER_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct SinkHandle(Arc<Desk>);

struct Desk {
    name: String,
    place: String,
    orders: Mutex<Orders>,
    has_orders: Condvar,
    status: Arc<Mutex<SinkStatus>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Orders that come during a pass are joined, so they cannot pile up behind a stalled sink.
#[derive(Default)]
struct Orders {
    scope: Option<Scope>,
    replies: Vec<oneshot::Sender<Shortfall>>,
    is_ended: bool,
}

/// Starts a sink's thread. The thread first waits for any of `former` that writes to the same
/// place, whose late write could replace a newer one.
pub fn start(
    index: usize,
    mut sink: NamedSink,
    replace: bool,
    batch_bytes: usize,
    shared: &Arc<Shared>,
    former: &[SinkHandle],
) -> Result<SinkHandle, Error> {
    if let Some(part) = shared.window_store.part() {
        sink.sink.join(part);
    }
    let (orders, has_orders, status, thread) = Default::default();
    let (name, place) = (sink.name.clone(), sink.place.clone());
    let former: Vec<_> = former.iter().filter(|other| other.0.place == place).cloned().collect();
    let desk = Arc::new(Desk { name, place, orders, has_orders, status, thread });
    let sink = NamedSink { sink: Box::new(Meter::new(sink.sink, desk.status.clone())), ..sink };
    let publisher = Publisher::new(index, sink, replace, batch_bytes);
    let work = SinkWork::new(publisher, shared.window_store.wants(index), shared.clone());
    let its_desk = desk.clone();
    let serve = move || {
        give_way(NICE_FOR_TOTALS);
        its_desk.serve(former, work);
    };
    *lock(&desk.thread) = Some(spawn("sink", serve)?);
    Ok(SinkHandle(desk))
}

/// Has each sink make a pass, and gives the first shortfall.
pub async fn publish(
    sinks: Vec<&SinkHandle>,
    scope: Scope,
    deadline: tokio::time::Instant,
) -> Result<(), FlushError> {
    let answers: Vec<_> = sinks.into_iter().map(|sink| (sink, sink.publish(scope))).collect();
    let mut outcome = Ok(());
    for (sink, answer) in answers {
        let cause = match tokio::time::timeout_at(deadline, answer).await {
            // A window that someone else wrote was reported, and is no reason to fail a stop.
            Ok(Ok(shortfall)) if scope == Scope::Ended => shortfall.failure,
            Ok(Ok(shortfall)) => shortfall.failure.or(shortfall.taken.into_iter().next()),
            Ok(Err(_)) => Some("the engine has stopped".into()),
            Err(_) => Some("it is still writing".into()),
        };
        let error = cause.map(|cause| FlushError::Sink { name: sink.name().to_owned(), cause });
        outcome = outcome.and(error.map_or(Ok(()), Err));
    }
    outcome
}

impl SinkHandle {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The sink's status, except for what is due to it, which only the window store knows.
    pub fn status(&self) -> SinkStatus {
        lock(&self.0.status).clone()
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

    /// Has the thread end after the pass in hand.
    pub fn end(&self) {
        self.order(|orders| *orders = Orders { is_ended: true, ..Orders::default() });
    }

    /// Waits for the thread, and says whether it has ended in time.
    pub fn wait_for_end(&self, deadline: Instant) -> bool {
        wait_until(deadline, || self.has_ended())
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.0.thread).as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        change(&mut lock(&self.0.orders));
        self.0.has_orders.notify_one();
    }
}

impl Desk {
    fn serve(&self, former: Vec<SinkHandle>, mut work: SinkWork) {
        for sink in former {
            lock(&self.status).error = Some("a call from before the reload has yet to end".into());
            while !sink.has_ended() {
                thread::sleep(FORMER_POLL);
            }
        }
        loop {
            work.connect();
            self.show(&work);
            let Orders { scope, replies, is_ended } = self.next_orders(work.patience());
            if is_ended {
                return;
            }
            work.pass(scope);
            self.show(&work);
            for reply in replies {
                let _ = reply.send(work.shortfall());
            }
        }
    }

    fn show(&self, work: &SinkWork) {
        let mut status = lock(&self.status);
        (status.error, status.taken) = (work.problem(), work.shortfall().taken);
        status.losses = work.losses();
    }

    fn next_orders(&self, patience: Duration) -> Orders {
        let is_idle = |orders: &mut Orders| orders.scope.is_none() && !orders.is_ended;
        let waited = self.has_orders.wait_timeout_while(lock(&self.orders), patience, is_idle);
        let (mut orders, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let replies = std::mem::take(&mut orders.replies);
        Orders { scope: orders.scope.take(), replies, is_ended: orders.is_ended }
    }
}
