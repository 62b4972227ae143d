//! What the engine asks of a place that totals go to.

use bidtally_expr::Nanos;
use bidtally_plan::{Batching, Rollup};
use bidtally_rollup::Totals;

use crate::{BookRows, DeviceRow, EventBatch, EventMark, Holder, Weight};

/// Fewer windows than this are written singly, since a sync of a group may wait for other writers.
pub const GROUP_MIN: usize = 8;
/// As stored. It bounds a group's memory, and how long a window that has just closed waits for one.
pub const GROUP_BYTES_MAX: u64 = 1 << 20;

/// A place that takes totals. It has a thread to itself, so it may block, though not for ever.
///
/// Whatever fails is tried again with backoff, and any write may be repeated after a crash.
pub trait Sink: Send {
    /// Says, before any other call, that it serves this partition of a cluster. Others then write
    /// beside it, and so may a former owner of the partition, which can be paused at any step.
    fn join(&mut self, _part: Part) {}

    /// Says whether it can be reached and written, and whether what is there has the right shape.
    /// It leaves nothing changed.
    fn connect(&mut self) -> Result<(), SinkError>;

    /// A name that the destination itself keeps, by which a cluster's nodes tell that they reach
    /// the same one. It gives the destination a name if it has none yet.
    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        Ok(None)
    }

    /// Leaves a new proof in a destination that may be copied, name and all, and gives its name.
    /// Every earlier one but `kept` is removed.
    fn leave_proof(&mut self, _kept: Option<&str>) -> Result<Option<String>, SinkError> {
        Ok(None)
    }

    /// Says whether a proof that another node has left is here.
    fn has_proof(&mut self, _name: &str) -> Result<bool, SinkError> {
        Ok(true)
    }

    /// Says whether someone else has written the window. It changes nothing.
    fn check(&mut self, target: &Target) -> Result<(), SinkError>;

    /// Shows `seen` each row of totals that anyone has written from that time on, if it
    /// [wants](Wants::read_back) that. It changes nothing.
    fn read_back(&mut self, _since: Nanos, _seen: &mut dyn FnMut(Stamp)) -> Result<(), SinkError> {
        Ok(())
    }

    /// Says how much it holds of a window that [`check`](Self::check) found taken. It changes
    /// nothing.
    fn weigh(&mut self, _target: &Target) -> Result<Weight, SinkError> {
        Ok(Weight::Unknown)
    }

    /// Makes a revision durable. One that is written again has the same rows.
    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError>;

    /// The most windows that [`write_group`](Self::write_group) takes.
    fn group_max(&self) -> usize {
        1
    }

    /// Writes the whole revisions of several small windows, which share their syncs. Says of each
    /// whether it is durable. The others go to [`write`](Self::write), which says what is wrong.
    fn write_group(&mut self, group: &mut [(Revision, Totals)]) -> Vec<bool> {
        vec![false; group.len()]
    }

    /// Says what is left of the revision that it took last, at the cost of a few small reads.
    /// A sink that [wants changes](Wants::changes) gets that revision's rows, if they are still known.
    fn presence(
        &mut self,
        _target: &Target,
        _number: u64,
        _totals: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        Ok(Presence::Intact)
    }

    /// Says whether it still has the booked events that it took last.
    fn has_events(&mut self, _mark: &EventMark) -> Result<bool, SinkError> {
        Ok(true)
    }

    /// Says whether it still has an account and a campaign that it took.
    fn has_books(&mut self) -> Result<bool, SinkError> {
        Ok(true)
    }

    /// Lets go of what it has not used lately. In a cluster this is called every few seconds.
    fn rest(&mut self) {}

    /// Makes booked events durable, if it [wants](Wants::events) them.
    fn write_events(&mut self, _batch: &EventBatch) -> Result<(), SinkError> {
        Err(SinkError::Failed("it takes no events".into()))
    }

    /// Stores accounts and campaigns, if it [wants](Wants::books) them.
    fn write_books(&mut self, _rows: &BookRows) -> Result<(), SinkError> {
        Err(SinkError::Failed("it takes no accounts or campaigns".into()))
    }

    /// Stores news of devices in order, if it [wants](Wants::devices) them.
    fn write_devices(&mut self, _rows: &[DeviceRow]) -> Result<(), SinkError> {
        Err(SinkError::Failed("it takes no device counts".into()))
    }
}

/// What a row in a topic says of where it came from. Anyone may have written it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp<'a> {
    /// The rollup's name.
    pub rollup: &'a str,
    /// The window's start.
    pub window: Nanos,
    /// As in [`Target`].
    pub writer: &'a str,
    /// The revision's number.
    pub revision: u64,
}

/// What is left in a sink of one part of one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It is as it was written, or someone else has taken the window.
    Intact,
    /// The sink has a record of it, but an older revision or not all its rows.
    Damaged,
    /// The window is still this writer's, but the part is not there.
    Missing,
    /// There is no record of the window. An operator may have removed it on purpose.
    Removed,
}

/// What a sink is sent, and when. The default is whole windows, as they close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wants {
    /// The totals of its rollups.
    pub totals: bool,
    /// Whether a revision may leave out the rows that have not changed since the one before.
    pub changes: bool,
    /// Open windows too, by `batching`.
    pub open_windows: bool,
    /// Each row of the `ledger` stream, by `batching`.
    pub events: bool,
    /// If this names a join or a de-duplicated stream, `events` stands for the rows of that.
    pub stream: Option<usize>,
    /// Accounts and campaigns, by `batching`. It means nothing without a ledger.
    pub books: bool,
    /// What each device has seen under caps, by `batching`. The same holds.
    pub devices: bool,
    /// Whether it stores each revision only once, so that a window which is resent needs a new one.
    pub new_revisions: bool,
    /// Whether it cannot be asked about one window, and is [read back](Sink::read_back) instead.
    pub read_back: bool,
    /// How much may gather, and for how long.
    pub batching: Batching,
}

impl Default for Wants {
    fn default() -> Self {
        let (changes, open_windows, events, books, devices, batching) = Default::default();
        let (totals, new_revisions, read_back) = (true, false, false);
        Self {
            totals,
            changes,
            open_windows,
            events,
            stream: None,
            books,
            devices,
            new_revisions,
            read_back,
            batching,
        }
    }
}

/// A sink, with its place in the config.
pub struct NamedSink {
    /// The name in `[sinks.NAME]`. The rows of each stream have a sink of their own, `NAME.STREAM`.
    pub name: String,
    /// Stands for where and how it writes, and holds no secret. When this changes, the sink is
    /// sent every stored window again.
    pub place: String,
    /// The rollups that it gets, as indexes into the plan's.
    pub rollups: Vec<usize>,
    /// What it is sent.
    pub wants: Wants,
    /// The sink itself.
    pub sink: Box<dyn Sink>,
}

/// One window of one rollup, and who is writing it.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The rollup.
    pub rollup: &'a Rollup,
    /// The window's start.
    pub window: Nanos,
    /// Names the data folder, the run or the cluster, and no other.
    pub writer: &'a str,
    /// The share of the window's keys that it writes.
    pub part: Part,
}

/// One share of a window's keys. No key is in two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// From 0.
    pub index: u32,
    /// How many there are.
    pub count: u32,
}

impl Part {
    /// Every key, as a lone node or a run has them.
    pub const WHOLE: Self = Self { index: 0, count: 1 };
}

/// The totals of a window at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Revision<'a> {
    /// The window.
    pub target: Target<'a>,
    /// From 1, and higher than that of any earlier totals.
    pub number: u64,
    /// Whether the window had ended.
    pub closed: bool,
    /// The events that were counted. The parts of a window add up to its events, but a part's
    /// share says nothing of its own rows.
    pub events: u64,
    /// Whether the rollup saw all that its streams took for the window.
    pub is_complete: bool,
    /// Whether to write over someone else's window, if its revision is lower. One part of several
    /// writes over a higher one too, since a partition cannot choose its numbers.
    pub replace: bool,
    /// Whether it has every row, or only those that changed since the last that this sink took.
    pub is_whole: bool,
    /// The nodes of a cluster whose counts it may lack.
    pub waiting_for: &'a [String],
}

/// Why a sink did not take a revision.
#[derive(Debug, thiserror::Error)]
pub enum SinkError {
    /// Someone else wrote the window, or it already has a higher revision. Trying again is no use.
    #[error("{place} was written by {}", holder.describe())]
    Taken {
        /// The revision that is there, or 0 if it has none.
        revision: u64,
        /// What is in the way, such as a file's name.
        place: String,
        /// Who put it there.
        holder: Holder,
    },
    /// Another owner of the same [partition](Sink::join) wrote a higher revision. Either this one
    /// has yet to catch up, or it owns the partition no longer. So it may try again later, but must
    /// never go above that revision.
    #[error("{place} has the higher revision {revision} from another owner of this partition")]
    Superseded {
        /// The revision that is there.
        revision: u64,
        /// What is in the way, such as a file's name.
        place: String,
    },
    /// Anything else, in words that name the cause. It is tried again later.
    #[error("{0}")]
    Failed(String),
}
