//! A source's thread. All its deliveries go to one worker, so that they stay in order.

mod control;

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_connector::{Delivery, Inlet, Lag, NamedSource, Positions, Source, SourceError};
use bidtally_state::Error;
use bidtally_store::{Backoff, lock};

use super::{Shared, SourceStatus, WorkerHandle, spawn};
pub use control::SourceHandle;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
const STOP_POLL: Duration = Duration::from_millis(20);
const CLOSED_POLL: Duration = Duration::from_millis(100);

/// Whether a source may read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Open,
    /// It has yet to notice.
    Closing,
    Closed,
}

struct SourceThread {
    name: String,
    identity: String,
    /// The parts of that identity that other sources read.
    foreign_parts: Vec<String>,
    positions: Positions,
    status: Arc<Mutex<SourceStatus>>,
    gate: Arc<Mutex<Gate>>,
    shared: Arc<Shared>,
    worker: WorkerHandle,
    backoff: Backoff,
}

/// The shares of one topic get the same worker, since they store their positions together.
pub(super) fn start(
    sources: Vec<NamedSource>,
    workers: &[WorkerHandle],
    is_edge: bool,
    shared: &Arc<Shared>,
) -> Result<Vec<SourceHandle>, Error> {
    let shares: Vec<_> =
        sources.iter().map(|it| (it.identity.clone(), it.placement.share.clone())).collect();
    let mut handles = Vec::new();
    for NamedSource { name, identity, placement, mut source, .. } in sources {
        let first = shares.iter().position(|(other, _)| *other == identity).unwrap_or(0);
        let siblings = shares.iter().filter(|(other, _)| *other == identity);
        let parts = siblings.flat_map(|(_, share)| share).cloned();
        let mut reader = SourceThread {
            name: name.clone(),
            identity: identity.clone(),
            foreign_parts: parts.filter(|part| !placement.share.contains(part)).collect(),
            positions: Positions::new(),
            status: Arc::default(),
            gate: Arc::new(Mutex::new(if is_edge { Gate::Closed } else { Gate::Open })),
            shared: shared.clone(),
            worker: workers[first % workers.len()].clone(),
            backoff: BACKOFF,
        };
        handles.push(SourceHandle {
            name,
            identity,
            placement,
            status: reader.status.clone(),
            gate: reader.gate.clone(),
            hindrance: Mutex::default(),
            worker: reader.worker.clone(),
            thread: spawn("source", move || reader.read_while_open(&mut *source))?,
        });
    }
    Ok(handles)
}

fn committed(shared: &Shared, identity: &str) -> Positions {
    shared
        .window_store
        .inspect(|manifest| manifest.positions.get(identity).cloned())
        .unwrap_or_default()
}

impl SourceThread {
    fn read_while_open(&mut self, source: &mut dyn Source) {
        while !self.shared.is_winding_down() {
            if *lock(&self.gate) == Gate::Closed {
                thread::sleep(CLOSED_POLL);
                continue;
            }
            self.positions = committed(&self.shared, &self.identity);
            for part in &self.foreign_parts {
                self.positions.remove(part);
            }
            self.read(source);
            (self.positions, self.backoff) = (Positions::new(), BACKOFF);
            lock(&self.status).error = None;
            *lock(&self.gate) = Gate::Closed;
        }
    }

    fn read(&mut self, source: &mut dyn Source) {
        while self.pause(self.backoff.wait()).is_ok() {
            let Err(SourceError::Failed(cause)) = source.run(self) else { return };
            self.report(Some(cause));
            self.backoff.fail();
        }
    }
}

impl Inlet for SourceThread {
    fn positions(&self) -> &Positions {
        &self.positions
    }

    fn deliver(&mut self, mut deliveries: Vec<Delivery>) -> Result<(), SourceError> {
        self.pause(Duration::ZERO)?;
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
        lock(&self.status).records += records;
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
        while !self.shared.is_winding_down() && *lock(&self.gate) == Gate::Open {
            match time.saturating_sub(start.elapsed()) {
                Duration::ZERO => return Ok(()),
                left => thread::sleep(left.min(STOP_POLL)),
            }
        }
        Err(SourceError::Stopped)
    }

    fn report(&mut self, problem: Option<String>) {
        let mut status = lock(&self.status);
        match &problem {
            Some(cause) if status.error.as_ref() != Some(cause) => {
                tracing::error!("source {}: {cause}; it will be tried again", self.name);
            }
            None if status.error.is_some() => tracing::info!("source {} works again", self.name),
            _ => {}
        }
        match problem {
            Some(_) => status.failures += 1,
            None => self.backoff.reset(),
        }
        status.error = problem;
    }

    fn report_lag(&mut self, lag: Lag) {
        lock(&self.status).lag = lag;
    }
}
