//! Offers requests to a worker, waits for their fsync, and pushes back when it must.

use std::rc::Weak;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bidtally_state::idempotency::Reads;
use bidtally_store::now;
use bidtally_store::waits::{Stopwatch, Wait};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::LedgerHandle;
use super::coordinator::Event;
use super::large_bodies::Inflated;
use super::worker::Local;
use crate::counter::Large;
use crate::worker::{Blocker, Outcome, Prepared};
use crate::{Payload, Receipt, Refusal, Request};

/// A blocked request waits this long before its sender is told to retry.
const BLOCKED_MAX: Duration = Duration::from_secs(1);
/// How often to look again while a request waits for the ledger, or for another with its key.
const POLL: Duration = Duration::from_millis(2);
/// A reply that takes longer has its cause noted.
const SLOW_REPLY: Duration = Duration::from_millis(10);
const JOINED_WAIT_MAX: Duration = Duration::from_secs(25);
const DELIVERY_RETRY: Duration = Duration::from_millis(20);

/// Takes requests on one worker's thread. Once its engine has stopped, it refuses them.
#[derive(Clone)]
pub struct Ingest(Weak<Local>);

impl Ingest {
    pub(super) fn new(local: Weak<Local>) -> Self {
        Self(local)
    }

    /// The position up to which the worker's lane is durable, unless its engine has stopped.
    pub(super) fn synced(&self) -> Option<u64> {
        self.0.upgrade().map(|local| local.worker.borrow().synced())
    }

    /// Counts a request, and returns once it is durable and any later decision will see it.
    ///
    /// If the future is dropped, the request is counted whole or not at all.
    pub async fn submit(&self, request: Request<'_>) -> Result<Receipt, Refusal> {
        self.submit_timed(request, Stopwatch::start()).await
    }

    /// The same for a request that has already waited for something.
    pub async fn submit_timed(
        &self,
        request: Request<'_>,
        mut stopwatch: Stopwatch,
    ) -> Result<Receipt, Refusal> {
        let local = self.0.upgrade().ok_or(Refusal::Stopping)?;
        let taken = local.offer(&request, &mut stopwatch).await;
        if let Ok((_, position)) = taken {
            local.settled(position, &mut stopwatch).await;
            if local.is_joined_for_ledger(request.stream) {
                Box::pin(stopwatch.during(Wait::Ledger, local.await_joined())).await;
            }
        }
        // A request that finds this engine stopping may yet go to the next one.
        if !matches!(taken, Err(Refusal::Stopping))
            && let Some((cause, time)) = stopwatch.verdict(SLOW_REPLY)
        {
            local.shared.metrics.slow_reply(cause, time);
        }
        taken.map(|(receipt, _)| receipt)
    }

    /// Counts encoded deliveries in order, each for its stream, and gives the number of records
    /// once all are durable. `None` means that the engine is stopping.
    pub(super) async fn deliver(&self, deliveries: &[(usize, Vec<u8>)]) -> Option<u64> {
        let local = self.0.upgrade()?;
        let (mut records, mut ends, mut stopwatch) = (0, Vec::new(), Stopwatch::start());
        for &(stream, ref bytes) in deliveries {
            let request = Request { stream, payload: Payload::Delivery(bytes), key: None };
            let (receipt, position) = loop {
                match local.offer(&request, &mut stopwatch).await {
                    Ok(taken) => break taken,
                    Err(Refusal::Overloaded | Refusal::DiskFull | Refusal::BacklogFull) => {
                        sleep(DELIVERY_RETRY).await
                    }
                    Err(Refusal::Stopping | Refusal::Body(_)) => return None,
                }
            };
            records += receipt.accepted + receipt.filtered + receipt.rejected;
            ends.push(position);
            // Requests that wait on this thread get their turn.
            tokio::task::yield_now().await;
        }
        for end in ends {
            local.settled(end, &mut stopwatch).await;
        }
        Some(records)
    }
}

impl Local {
    /// Counts a request, and gives the position that must be synced before anyone is told.
    async fn offer(
        &self,
        request: &Request<'_>,
        stopwatch: &mut Stopwatch,
    ) -> Result<(Receipt, u64), Refusal> {
        let Local { index, shared, worker, has_batch, has_checkpoint, .. } = self;
        // Any space that comes free must go to the counts that are already in hand.
        if self.commit_is_failing.get() {
            return Err(Refusal::DiskFull);
        }
        if !self.pressure.borrow_mut().admits_next() {
            return Err(Refusal::Overloaded);
        }
        let (mut deadline, mut key_reads) = (None, Reads::OnlyCached);
        let mut inflated: Option<Inflated> = None;
        loop {
            if shared.is_stopping.load(Ordering::SeqCst) {
                return Err(Refusal::Stopping);
            }
            shared.role.refusal().map_or(Ok(()), Err)?;
            let arrival = now();
            let ledger = self.ledger_of(request.stream);
            let body_bytes = request.payload.bytes().len();
            let large = inflated.as_ref().map_or(Large::Refuse, |it| Large::Text(&it.text));
            let outcome = if ledger.is_some_and(|ledger| ledger.is_behind(body_bytes)) {
                Outcome::Blocked(Blocker::Ledger)
            } else if shared.window_store.queued_bytes() > self.keyed_queue_bytes_max
                && shared.window_store.plan().is_keyed(request.stream)
            {
                Outcome::Blocked(Blocker::Keyed)
            } else if inflated.is_none() && self.seems_large(request.payload) {
                Outcome::Blocked(Blocker::LargeBody)
            } else {
                worker.borrow_mut().submit_prepared(
                    request,
                    arrival,
                    Prepared { large, key_reads },
                )?
            };
            match outcome {
                Outcome::Read { report, position } => {
                    shared.metrics.read(*index, request.stream, &report, arrival);
                    if position > 0 {
                        has_batch.notify_one();
                    }
                    if worker.borrow().is_full() {
                        has_checkpoint.notify_one();
                    }
                    return Ok((report.into(), position));
                }
                Outcome::Repeated(receipt) => {
                    shared.metrics.repeated(*index, request.stream);
                    if let Some(ledger) = ledger {
                        // The first copy may be durable, and not yet booked.
                        Box::pin(stopwatch.during(Wait::Ledger, ledger.await_deferred())).await;
                    }
                    return Ok((receipt, 0));
                }
                // These are boxed, so that other requests do not carry their size.
                Outcome::Blocked(Blocker::LargeBody) => {
                    let Payload::Body { bytes, compression } = request.payload else {
                        unreachable!("only a body is refused for its size")
                    };
                    let inflate = self.large_bodies.inflate(bytes, compression);
                    inflated = Some(Box::pin(stopwatch.during(Wait::LargeBody, inflate)).await?);
                }
                Outcome::Blocked(Blocker::UncachedKeys) => {
                    Box::pin(stopwatch.during(Wait::Key, self.cache_keys(request))).await;
                    key_reads = Reads::MayWait;
                }
                Outcome::Blocked(blocker) => {
                    let wait = self.wait(blocker, &mut deadline);
                    Box::pin(stopwatch.during(cause_of(blocker), wait)).await?
                }
            }
        }
    }

    fn seems_large(&self, payload: Payload) -> bool {
        matches!(payload, Payload::Body { bytes, compression }
            if self.large_bodies.seems_large(bytes, compression))
    }

    /// Looks for a request's key on another thread, which leaves what it read in the page cache.
    async fn cache_keys(&self, request: &Request<'_>) {
        let (window_store, stream) = (self.shared.window_store.clone(), request.stream);
        let key = request.key.unwrap_or_default().to_vec();
        // The worker makes the same search next, and reports any error.
        let _ = spawn_blocking(move || {
            window_store.keys().recall(&window_store.plan().streams[stream].name, &key)
        })
        .await;
    }

    /// The ledger, if it reads this stream.
    fn ledger_of(&self, stream: usize) -> Option<&LedgerHandle> {
        let ledger = self.shared.ledger.as_ref()?;
        self.shared.window_store.plan().ledger.as_ref()?.streams.contains(&stream).then_some(ledger)
    }

    /// Whether this node's ledger books a join of this stream's records.
    fn is_joined_for_ledger(&self, stream: usize) -> bool {
        let plan = self.shared.window_store.plan();
        let mut booked = plan.ledger.iter().flat_map(|ledger| &ledger.streams);
        self.shared.ledger.is_some() && booked.any(|&it| it != stream && plan.root_of(it) == stream)
    }

    /// Returns once the books have each record so far whose match has come. The records are
    /// durable already, so if the round fails or is stuck, their sender is answered all the same.
    async fn await_joined(&self) {
        let (reply, answer) = oneshot::channel();
        self.shared.tell(Event::WantJoined(reply));
        let _ = timeout(JOINED_WAIT_MAX, answer).await;
    }

    async fn wait(&self, blocker: Blocker, deadline: &mut Option<Instant>) -> Result<(), Refusal> {
        let has_waited = deadline.is_some();
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + BLOCKED_MAX);
        match blocker {
            // One more attempt at room is made for each request, so the end of a shortage is seen.
            Blocker::Disk if has_waited => return Err(Refusal::DiskFull),
            _ if Instant::now() >= deadline => return Err(Refusal::Overloaded),
            Blocker::Disk | Blocker::Journal => self.has_batch.notify_one(),
            Blocker::Tables => self.has_checkpoint.notify_one(),
            Blocker::UncachedKeys | Blocker::LargeBody => return Ok(()),
            Blocker::DuplicateInFlight | Blocker::Ledger | Blocker::Keyed => {
                sleep(POLL).await;
                return Ok(());
            }
        }
        let _ = timeout_at(deadline, self.has_moved.notified()).await;
        Ok(())
    }
}

fn cause_of(blocker: Blocker) -> Wait {
    match blocker {
        Blocker::Journal | Blocker::Disk => Wait::Fsync,
        Blocker::Tables | Blocker::Keyed => Wait::Table,
        Blocker::Ledger => Wait::Ledger,
        Blocker::DuplicateInFlight | Blocker::UncachedKeys => Wait::Key,
        Blocker::LargeBody => Wait::LargeBody,
    }
}
