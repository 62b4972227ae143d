//! Counts a sink's writes and failures as they happen.

use std::sync::{Arc, Mutex};

use bidtally_connector::{
    BookRows, DeviceRow, EventBatch, EventMark, Part, Presence, Revision, Sink, SinkError, Stamp,
    Target, Weight,
};
use bidtally_expr::Nanos;
use bidtally_rollup::Totals;
use bidtally_store::{lock, now};

use super::SinkStatus;

pub(super) struct Meter {
    sink: Box<dyn Sink>,
    status: Arc<Mutex<SinkStatus>>,
}

impl Meter {
    pub fn new(sink: Box<dyn Sink>, status: Arc<Mutex<SinkStatus>>) -> Self {
        Self { sink, status }
    }

    fn count(
        &mut self,
        write: impl FnOnce(&mut dyn Sink) -> Result<(), SinkError>,
    ) -> Result<(), SinkError> {
        let outcome = write(&mut *self.sink);
        let mut status = lock(&self.status);
        match outcome {
            Ok(()) => {
                status.writes += 1;
                status.last_success = u64::try_from(now() / 1_000_000_000).ok();
            }
            Err(SinkError::Failed(_) | SinkError::Superseded { .. }) => status.failures += 1,
            Err(SinkError::Taken { .. }) => {}
        }
        outcome
    }
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide what the sink can do")]
impl Sink for Meter {
    fn join(&mut self, part: Part) {
        self.sink.join(part);
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        self.sink.connect().inspect_err(|_| lock(&self.status).failures += 1)
    }

    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        self.sink.identity()
    }

    fn leave_proof(&mut self, kept: Option<&str>) -> Result<Option<String>, SinkError> {
        self.sink.leave_proof(kept)
    }

    fn has_proof(&mut self, name: &str) -> Result<bool, SinkError> {
        self.sink.has_proof(name)
    }

    fn read_back(&mut self, since: Nanos, seen: &mut dyn FnMut(Stamp)) -> Result<(), SinkError> {
        self.sink.read_back(since, seen).inspect_err(|_| lock(&self.status).failures += 1)
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        let outcome = self.sink.check(target);
        // A write begins with this question, so a sink that is down fails here.
        lock(&self.status).failures += u64::from(matches!(outcome, Err(SinkError::Failed(_))));
        outcome
    }

    fn weigh(&mut self, target: &Target) -> Result<Weight, SinkError> {
        self.sink.weigh(target)
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        self.count(|sink| sink.write(revision, totals))
    }

    fn group_max(&self) -> usize {
        self.sink.group_max()
    }

    fn write_group(&mut self, group: &mut [(Revision, Totals)]) -> Vec<bool> {
        let written = self.sink.write_group(group);
        written.iter().filter(|&&is_written| is_written).for_each(|_| _ = self.count(|_| Ok(())));
        written
    }

    fn presence(
        &mut self,
        target: &Target,
        number: u64,
        totals: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        self.sink.presence(target, number, totals).inspect_err(|_| lock(&self.status).failures += 1)
    }

    fn has_events(&mut self, mark: &EventMark) -> Result<bool, SinkError> {
        self.sink.has_events(mark)
    }

    fn has_books(&mut self) -> Result<bool, SinkError> {
        self.sink.has_books()
    }

    fn rest(&mut self) {
        self.sink.rest();
    }

    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        self.count(|sink| sink.write_events(batch))
    }

    fn write_books(&mut self, rows: &BookRows) -> Result<(), SinkError> {
        self.count(|sink| sink.write_books(rows))
    }

    fn write_devices(&mut self, rows: &[DeviceRow]) -> Result<(), SinkError> {
        self.count(|sink| sink.write_devices(rows))
    }
}
