//! Counts a sink's writes and failures as they happen.

use std::sync::{Arc, Mutex};

use bidtally_rollup::Totals;

use super::{SinkStatus, now};
use crate::{
    BookRows, DeviceRow, EventBatch, Part, Revision, Sink, SinkError, Target, Weight, hold,
};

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
        let mut status = hold(&self.status);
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

impl Sink for Meter {
    fn join(&mut self, part: Part) {
        self.sink.join(part);
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        self.sink.connect().inspect_err(|_| hold(&self.status).failures += 1)
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        self.sink.check(target)
    }

    fn weigh(&mut self, target: &Target) -> Result<Weight, SinkError> {
        self.sink.weigh(target)
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        self.count(|sink| sink.write(revision, totals))
    }

    fn is_intact(&mut self, target: &Target, number: u64) -> Result<bool, SinkError> {
        self.sink.is_intact(target, number)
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
