//! The changes that the manifest's log holds, and what each does to the manifest.

use bidtally_expr::Nanos;
use serde::{Deserialize, Serialize};

use super::{
    Delivered, History, Holding, KeyedState, Manifest, OutboxBatch, OutboxFile, Queue,
    RevisionCheck, Sequences, ShuffleBatch, SortedRun, Spans, StoredRollup, WindowId,
};
use crate::inbox::Inbox;

/// One change. An edit of a window that is absent does nothing, unless it makes the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Makes the window if need be. With no sorted run, that is all.
    Add {
        id: WindowId,
        end: Nanos,
        #[serde(rename = "piece")]
        sorted_run: Option<SortedRun>,
        /// How many the sorted run has. Only batching asks, so it is not stored.
        #[serde(skip)]
        rows: u64,
    },
    /// Gives the same rows in other sorted runs.
    Repack {
        id: WindowId,
        #[serde(rename = "pieces")]
        sorted_runs: Vec<SortedRun>,
    },
    Revise {
        id: WindowId,
        revision: u64,
        closed: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        waiting_for: Vec<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lacks_events: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_early: bool,
    },
    /// Says that a stream has taken events of these times.
    Took {
        stream: String,
        times: Spans,
    },
    KeepSign {
        field: String,
        sign: String,
    },
    /// Says that a rollup has not counted some events of these times.
    Miss {
        rollup: u64,
        times: Spans,
    },
    Deliver {
        id: WindowId,
        delivery: Delivered,
    },
    /// Lifts a sink's ceiling, and has the window's next revision pass `above`.
    Vet {
        id: WindowId,
        sink: u64,
        above: u64,
    },
    /// Says that a sink holds a revision above its ceiling.
    Overtake {
        id: WindowId,
        sink: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        lost_revision: Option<u64>,
    },
    /// Says that a sink has been read back.
    ReadBack {
        sink: u64,
    },
    Expire {
        id: WindowId,
    },
    /// Puts a rollup's shorter lifetime in force.
    Shorten {
        rollup: u64,
    },
    /// Drops the rows that are kept for sinks which have left the config.
    Abandon {
        queue: Queue,
    },
    Close {
        rollup: u64,
        through: Nanos,
    },
    SetAside {
        rollup: u64,
        events: u64,
    },
    /// Sets or forgets a source's position.
    Move {
        source: String,
        part: String,
        position: Option<String>,
    },
    Enqueue {
        queue: Queue,
        file: OutboxFile,
    },
    /// Fixes the batch that a sink gets next.
    Claim {
        queue: Queue,
        sink: u64,
        batch: OutboxBatch,
    },
    /// Says that a sink has the rows before `next`.
    Advance {
        queue: Queue,
        sink: u64,
        next: u64,
    },
    /// Says what a sink should hold of the booked events.
    Hold {
        #[serde(default)]
        queue: Queue,
        sink: u64,
        holding: Holding,
    },
    /// Moves sorted runs and ad events into a shuffle batch.
    Post {
        epoch: u64,
        #[serde(rename = "letter")]
        shuffle_batch: ShuffleBatch,
    },
    /// Says that Kafka has the shuffle batch.
    Sent {
        confirmed: Sequences,
    },
    /// Says what an edge knows of its data folder's history.
    History(History),
    /// Says what a partition has taken.
    Take(Box<Inbox>),
    /// Says what de-duplication and joins now hold.
    Keyed(Box<KeyedState>),
}

impl Manifest {
    pub fn apply(&mut self, edit: &Edit) {
        let rollup = match edit {
            Edit::Add { id, .. }
            | Edit::Repack { id, .. }
            | Edit::Revise { id, .. }
            | Edit::Deliver { id, .. }
            | Edit::Vet { id, .. }
            | Edit::Overtake { id, .. }
            | Edit::Expire { id } => id.rollup,
            Edit::Close { rollup, .. }
            | Edit::Shorten { rollup }
            | Edit::SetAside { rollup, .. }
            | Edit::Miss { rollup, .. } => *rollup,
            Edit::Took { stream, times } => {
                let taken = self.taken.get_or_insert_default();
                return taken.entry(stream.clone()).or_default().add_all(times);
            }
            Edit::ReadBack { sink } => return drop(self.unread.remove(sink)),
            Edit::KeepSign { field, sign } => {
                return drop(self.currency_signs.insert(field.clone(), sign.clone()));
            }
            Edit::Enqueue { queue, .. }
            | Edit::Claim { queue, .. }
            | Edit::Hold { queue, .. }
            | Edit::Abandon { queue }
            | Edit::Advance { queue, .. } => {
                return self.outboxes.entry(*queue).or_default().apply(edit);
            }
            Edit::Post { epoch, shuffle_batch } => return self.post(*epoch, shuffle_batch),
            Edit::Sent { confirmed } => return self.end_shuffle_batch(Some(confirmed)),
            Edit::History(history) => {
                return self.shuffle.get_or_insert_default().history = history.clone();
            }
            Edit::Take(inbox) => return self.inbox = Some(Inbox::clone(inbox)),
            Edit::Keyed(keyed) => return self.keyed = KeyedState::clone(keyed),
            Edit::Move { source, part, position } => {
                let positions = self.positions.entry(source.clone()).or_default();
                return drop(match position {
                    Some(position) => positions.insert(part.clone(), position.clone()),
                    None => positions.remove(part),
                });
            }
        };
        if let Some(stored) = self.rollups.get_mut(&rollup) {
            stored.apply(edit);
        }
    }
}

impl StoredRollup {
    fn apply(&mut self, edit: &Edit) -> Option<()> {
        match *edit {
            Edit::Add { id, end, sorted_run, .. } => {
                let window = self.windows.entry(id.start).or_default();
                (window.end, window.changed) = (end, true);
                self.add_to_step(id.start, sorted_run?);
            }
            Edit::Repack { id, ref sorted_runs } => {
                self.windows.get_mut(&id.start)?.sorted_runs = sorted_runs.clone()
            }
            Edit::Revise { id, revision, closed, ref waiting_for, lacks_events, is_early } => {
                let window = self.windows.get_mut(&id.start)?;
                window.waiting_for.clone_from(waiting_for);
                (window.lacks_events, window.is_early) = (lacks_events, is_early);
                (window.revision, window.closed, window.changed) = (revision, closed, false);
            }
            Edit::Deliver { id, delivery } => {
                let deliveries = &mut self.windows.get_mut(&id.start)?.deliveries;
                deliveries.retain(|earlier| earlier.sink != delivery.sink);
                deliveries.reserve_exact(1);
                deliveries.push(delivery);
            }
            Edit::Vet { id, sink, above } => {
                let window = self.windows.get_mut(&id.start)?;
                window.revision = window.revision.max(above);
                window.set_revision_check(RevisionCheck { sink, ..RevisionCheck::default() });
            }
            Edit::Overtake { id, sink, lost_revision } => {
                let window = self.windows.get_mut(&id.start)?;
                window.set_revision_check(RevisionCheck {
                    is_overtaken: true,
                    lost_revision,
                    ..window.revision_check(sink)
                });
            }
            Edit::Shorten { .. } => self.shorten(),
            Edit::Expire { id } => {
                self.expired_through =
                    self.expired_through.max(self.windows.remove(&id.start)?.end);
            }
            Edit::Miss { ref times, .. } => self.missed.add_all(times),
            Edit::Close { through, .. } => self.closed_through = through,
            Edit::SetAside { events, .. } => self.expired_events += events,
            _ => {}
        }
        Some(())
    }
}
