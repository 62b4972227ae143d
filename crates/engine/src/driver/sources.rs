//! A source's thread. All its deliveries go to one worker, so that they stay in order.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Shared, SourceStatus, WorkerHandle, spawn};
use crate::{Delivery, Error, Inlet, Lag, NamedSource, Positions, Source, SourceError, hold};

const BACKOFF_MIN: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(20);

pub(super) struct SourceHandle {
    pub name: String,
    status: Arc<Mutex<SourceStatus>>,
    thread: JoinHandle<()>,
}

struct Reader {
    name: String,
    identity: String,
    positions: Positions,
    status: Arc<Mutex<SourceStatus>>,
    shared: Arc<Shared>,
    worker: WorkerHandle,
    backoff: Duration,
}

pub(super) fn start(
    NamedSource { name, identity, mut source, .. }: NamedSource,
    worker: WorkerHandle,
    shared: Arc<Shared>,
) -> Result<SourceHandle, Error> {
    let stored = shared.merger.inspect(|catalog| catalog.positions.get(&identity).cloned());
    let (positions, status) = (stored.unwrap_or_default(), Arc::<Mutex<_>>::default());
    let mut reader = Reader {
        name: name.clone(),
        identity,
        positions,
        status: status.clone(),
        shared,
        worker,
        backoff: Duration::ZERO,
    };
    Ok(SourceHandle { name, status, thread: spawn("source", move || reader.read(&mut *source))? })
}

impl SourceHandle {
    pub fn status(&self) -> SourceStatus {
        hold(&self.status).clone()
    }

    /// Lets it take leave of its system. One that is stuck in a call has nothing left to lose.
    pub fn wait_for_end(&self, deadline: Instant) {
        while !self.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(STOP_POLL);
        }
    }
}

impl Reader {
    fn read(&mut self, source: &mut dyn Source) {
        while let Err(SourceError::Failed(cause)) = source.run(self) {
            self.report(Some(cause));
            self.backoff = (self.backoff * 2).clamp(BACKOFF_MIN, BACKOFF_MAX);
            if self.pause(self.backoff).is_err() {
                return;
            }
        }
    }
}

impl Inlet for Reader {
    fn positions(&self) -> &Positions {
        &self.positions
    }

    fn deliver(&mut self, mut deliveries: Vec<Delivery>) -> Result<(), SourceError> {
        deliveries.retain(|delivery| !delivery.is_empty());
        let mut entries = Vec::with_capacity(deliveries.len());
        for delivery in &mut deliveries {
            delivery.label.source.clone_from(&self.identity);
            entries.push((delivery.stream, delivery.encode()));
        }
        let (reply, answer) = mpsc::sync_channel(1);
        self.worker.spawn(move |ingest| async move {
            let _ = reply.send(ingest.deliver(&entries).await);
        });
        let records = answer.recv().ok().flatten().ok_or(SourceError::Stopped)?;
        hold(&self.status).records += records;
        for (part, position) in deliveries.into_iter().flat_map(|each| each.label.positions) {
            match position {
                Some(position) => self.positions.insert(part, position),
                None => self.positions.remove(&part),
            };
        }
        Ok(())
    }

    fn pause(&self, time: Duration) -> Result<(), SourceError> {
        let start = Instant::now();
        while !self.shared.is_stopping.load(Ordering::SeqCst) {
            match time.saturating_sub(start.elapsed()) {
                Duration::ZERO => return Ok(()),
                left => thread::sleep(left.min(STOP_POLL)),
            }
        }
        Err(SourceError::Stopped)
    }

    fn report(&mut self, trouble: Option<String>) {
        let mut status = hold(&self.status);
        match &trouble {
            Some(cause) if status.error.as_ref() != Some(cause) => {
                tracing::error!("source {}: {cause}; it will be tried again", self.name);
            }
            None if status.error.is_some() => tracing::info!("source {} works again", self.name),
            _ => {}
        }
        match trouble {
            Some(_) => status.failures += 1,
            None => self.backoff = Duration::ZERO,
        }
        status.error = trouble;
    }

    fn report_lag(&mut self, lag: Lag) {
        hold(&self.status).lag = lag;
    }
}
