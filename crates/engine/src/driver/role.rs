//! What a data folder is for, and how an edge hands its counts to a cluster.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::thread::JoinHandle;

use bidtally_expr::Nanos;
use bidtally_state::Error;
use bidtally_state::window_store::WindowStore;
use tokio::time::Instant;

use super::{FlushError, Shared};
use crate::Refusal;
use crate::ledger::Directory;

/// What becomes of the counts that are committed to a data folder.
#[derive(Clone)]
pub enum Role {
    /// They are merged and published here.
    Lone,
    /// They are sent on to a cluster's partitions. An edge has no sinks and no ledger of its own.
    Edge(Arc<dyn Shuffle>),
    /// They have come from edges, and are one share of a cluster's totals or books.
    Partition,
}

impl Role {
    pub fn shuffle(&self) -> Option<&Arc<dyn Shuffle>> {
        match self {
            Self::Edge(shuffle) => Some(shuffle),
            Self::Lone | Self::Partition => None,
        }
    }

    /// Why an edge takes no records now, if it takes none.
    pub fn refusal(&self) -> Option<Refusal> {
        self.shuffle()?.refusal()
    }
}

/// Sends what an edge has committed to the partitions that own its keys.
pub trait Shuffle: Any + Send + Sync {
    /// The account of each campaign, by which ad events find their shards.
    fn directory(&self) -> Arc<Directory>;

    /// Fails unless the recovered folder may send. `former` is the shuffle before a reload.
    fn open(
        &self,
        window_store: &WindowStore,
        former: Option<&Arc<dyn Shuffle>>,
    ) -> Result<(), Error>;

    /// Starts the thread that sends.
    fn start(self: Arc<Self>, shared: Arc<Shared>) -> Result<JoinHandle<()>, Error>;

    /// Says that all that arrived before `began` is committed.
    fn round_ended(&self, shared: &Shared, began: Nanos);

    /// Returns once all that was committed before the call has been sent.
    fn send_all(&self, deadline: Instant) -> Sending<'_>;

    /// Records are refused while too much is unsent, and for good once the edge is retired.
    fn refusal(&self) -> Option<Refusal>;

    /// Whether its last attempt to send failed.
    fn is_cut_off(&self) -> bool;

    /// Has its thread end.
    fn end(&self);
}

pub type Sending<'a> = Pin<Box<dyn Future<Output = Result<(), FlushError>> + Send + 'a>>;
