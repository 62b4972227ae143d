//! The order in which a shard of the ledger or of keyed state saves and sends.
//!
//! A shard's rows depend on more than Kafka's order, so another owner could make others.
//! Nothing therefore leaves a shard until a snapshot covers it.

use std::mem;

use bidtally_engine::driver::survive;
use bidtally_expr::Nanos;
use bidtally_state::inbox::Heartbeat;
use bidtally_state::window_store::WindowStore;

use crate::Setback;
use crate::protocol::message::Content;
use crate::protocol::{Partition, Topic};
use crate::shuffle_writer::{ShuffleWriter, Unsent};

/// A heartbeat goes to every partition, so a round sends one only if it reaches this much further.
const HEARTBEAT_STEP_MIN: u64 = 1_000_000_000;

/// A shard's snapshots, as a round uses them.
pub trait SavedState {
    /// Saves all that has been committed.
    fn save(&mut self) -> Result<(), Setback>;

    /// The last record of the shard's log that a snapshot covers.
    fn sequence(&self) -> u64;
}

/// What a shard has sent since it was taken over.
pub struct ShardSender {
    partition: Partition,
    writer: ShuffleWriter,
    epoch: u64,
    /// The last record that it has sent a receipt for.
    receipted: u64,
    /// How far its last heartbeat reached.
    pub heartbeat_through: Nanos,
}

impl ShardSender {
    /// No other start of any sender may have the same `epoch`.
    pub fn new(partition: Partition, writer: ShuffleWriter, epoch: u64) -> Self {
        Self { partition, writer, epoch, receipted: 0, heartbeat_through: 0 }
    }

    /// Saves and sends what the shard has committed. `heartbeat` must be from before that commit.
    pub fn send_round(
        &mut self,
        store: &WindowStore,
        saved: &mut dyn SavedState,
        mut must_save: bool,
        heartbeat: Option<Heartbeat>,
    ) -> Result<(), Setback> {
        loop {
            let is_all = store.post(self.epoch).map_err(survive)?;
            must_save |= store.inspect(|manifest| {
                manifest.shuffle_batch().is_some() || manifest.progress.ledger != saved.sequence()
            });
            if mem::take(&mut must_save) {
                saved.save()?;
            }
            store.check_lease()?;
            self.send_saved(store, saved.sequence())?;
            if is_all {
                break;
            }
        }
        if let Some(heartbeat) = heartbeat.clone().filter(|it| !it.pending.is_empty()) {
            return Ok(self.send_pending(store, heartbeat)?);
        }
        let is_news = |it: &Heartbeat| {
            it.through.abs_diff(self.heartbeat_through) >= HEARTBEAT_STEP_MIN
                || it.through >= store.next_close(self.heartbeat_through)
        };
        if let Some(heartbeat) = heartbeat.filter(is_news) {
            self.writer.heartbeat(store, &[Topic::Totals], &heartbeat)?;
            self.heartbeat_through = heartbeat.through;
        }
        Ok(())
    }

    /// Other shards of keyed state hear how far each operator has got, if one reads another's rows.
    /// The totals hear that too, and are told that all is sent only as far as the slowest has got.
    fn send_pending(
        &mut self,
        store: &WindowStore,
        mut heartbeat: Heartbeat,
    ) -> Result<(), Unsent> {
        self.heartbeat_through = heartbeat.through;
        if store.plan().keyed_depth() > 1 {
            self.writer.heartbeat(store, &[Topic::Keyed], &heartbeat)?;
        }
        let slowest = heartbeat.pending.values().map(|pending| pending.through.max(0));
        heartbeat.through = slowest.fold(heartbeat.through, Nanos::min);
        self.writer.heartbeat(store, &[Topic::Totals], &heartbeat)
    }

    /// The receipt goes to the shard's own partition. By it, a later owner sees that the saved
    /// state has gone back.
    fn send_saved(&mut self, store: &WindowStore, sequence: u64) -> Result<(), Unsent> {
        if sequence != self.receipted {
            self.writer.tell([self.partition].into_iter(), Content::Receipt(sequence))?;
            self.receipted = sequence;
        }
        self.writer.send_seen_times(store)?;
        self.writer.send_shuffle_batch(store)
    }
}
