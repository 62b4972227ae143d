//! Feeds one sink all that it wants. Each feed has passes of its own, and fails by itself.

mod audit;
mod books;
mod lineage;
mod pass;
mod queues;
mod windows;
mod witnesses;

use std::collections::BTreeMap;

use bidtally_connector::{NamedSink, SinkError};
use bidtally_ledger::Watch;
use bidtally_state::Error;
use bidtally_state::manifest::{Queue, WindowId};
use bidtally_state::outbox::FileRows;

use audit::Audit;
pub use books::BookDesk;
use pass::Pass;
pub use queues::describe_loss;
use witnesses::Witnesses;

pub struct Publisher {
    /// The sink's index in the window store.
    index: usize,
    sink: NamedSink,
    replace: bool,
    /// How often each window has failed in a row. Those go last, so they hold up no other.
    failures: BTreeMap<WindowId, u32>,
    /// Windows that someone else wrote, and what is in the way of each.
    taken: BTreeMap<WindowId, String>,
    batch_bytes_max: usize,
    /// Where the last batch of each outbox ended, if that was inside a file.
    open_files: BTreeMap<Queue, FileRows>,
    /// What the sink has of the books.
    watch: Watch,
    /// The audit stays empty unless this publisher is a partition's.
    audit: Audit,
    /// The pass over windows that has begun and not ended.
    pass: Option<Pass>,
    witnesses: Witnesses,
}

/// Why one piece of a sink's work failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Sink(#[from] SinkError),
    #[error(transparent)]
    Store(#[from] Error),
}

impl Failure {
    /// The words of a failure that may be tried again. The only error is [`Error::Fatal`].
    fn unless_fatal(self) -> Result<String, Error> {
        match self {
            Self::Store(fatal @ Error::Fatal(_)) => Err(fatal),
            failure => Ok(failure.to_string()),
        }
    }
}

/// What a pass left undone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    /// The first failure, which another pass may mend.
    pub failure: Option<String>,
    /// A line for each window that someone else wrote.
    pub taken: Vec<String>,
}

impl Publisher {
    pub fn new(index: usize, sink: NamedSink, replace: bool, batch_bytes_max: usize) -> Self {
        let (failures, taken, open_files, watch, audit) = Default::default();
        let (pass, witnesses) = Default::default();
        Self {
            index,
            sink,
            replace,
            failures,
            taken,
            batch_bytes_max,
            open_files,
            watch,
            audit,
            pass,
            witnesses,
        }
    }

    /// The sink's index in the window store.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn name(&self) -> &str {
        &self.sink.name
    }

    pub fn connect(&mut self) -> Result<(), SinkError> {
        self.sink.sink.connect()
    }
}
