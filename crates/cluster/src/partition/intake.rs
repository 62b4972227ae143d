//! Sorts a partition's messages into what it takes, what it drops, and what stops it.

use std::collections::BTreeSet;

use bidtally_engine::ledger::runs::{self, Run};
use bidtally_expr::Nanos;
use bidtally_keyed::{Address, Bundle};
use bidtally_plan::ClusterConfig;
use bidtally_rollup::{Section, read_index};
use bidtally_state::inbox::{Halt, Heartbeat, Inbox};
use bidtally_state::window_store::Partials;

use crate::protocol::message::{Content, Message};
use crate::protocol::{Partition, Topic};

/// How long a window waits for a silent sender, past its delay.
const PATIENCE: Nanos = 6_000_000_000;
/// How long a shard waits for a silent edge. Its heartbeat must still come within the above.
const SHARD_PATIENCE: Nanos = 3_000_000_000;

/// One partition's reader.
pub struct Intake {
    pub partition: Partition,
    pub inbox: Inbox,
    /// The ids of the rollups that the plan or the state has.
    pub rollups: Vec<u64>,
    /// The same for keyed operators.
    pub operators: Vec<u64>,
    pub skips_losses: bool,
    pub skips_unknown_rollups: bool,
    /// The last record in a shard's state at its takeover, and where Kafka's partition then ended.
    /// A receipt from before that for a later record shows that the state has gone back.
    pub taken_over: Option<(u64, u64)>,
    /// The unknown rollups that it has warned of.
    pub dropped: BTreeSet<u64>,
}

/// Why a partition reads no further. It is lasting: an operator must change the config or Kafka.
#[derive(Debug)]
pub struct Stop(pub String);

/// What some messages brought.
#[derive(Default)]
pub struct Taken {
    pub partials: Partials,
    pub runs: Vec<Run>,
    pub bundles: Vec<Bundle>,
}

impl Taken {
    /// The size of what is worth gathering, so that one file holds more of it.
    pub fn gathered_bytes(&self) -> usize {
        self.partials.segments.len() + self.bundles.iter().map(|it| it.records.len()).sum::<usize>()
    }
}

impl Intake {
    pub fn new(
        partition: Partition,
        inbox: Inbox,
        rollups: Vec<u64>,
        config: &ClusterConfig,
    ) -> Self {
        let ClusterConfig { skips_losses, skips_unknown_rollups, .. } = *config;
        Self {
            partition,
            inbox,
            rollups,
            operators: Vec::new(),
            skips_losses,
            skips_unknown_rollups,
            taken_over: None,
            dropped: BTreeSet::new(),
        }
    }

    /// Takes messages up to the first that stops it, and says why in words.
    pub fn take(
        &mut self,
        messages: &[(u64, Vec<u8>)],
        now: Nanos,
        taken: &mut Taken,
    ) -> Result<(), Stop> {
        for &(offset, ref bytes) in messages {
            if offset < self.inbox.offset {
                continue;
            }
            match self.take_one(bytes, now, taken) {
                Ok(()) => {}
                Err(Halt::Loss(cause)) => self.lose(&format!("at offset {offset}, {cause}"))?,
                Err(Halt::UnknownRollup { sender, rollup }) => {
                    return Err(Stop(format!(
                        "it is paused at offset {offset}: {sender} sent counts of a rollup \
                         ({rollup:016x}) that this node's config lacks; give this node the same \
                         rollups, or set `on_unknown_rollup = \"skip\"` to drop those counts"
                    )));
                }
                Err(Halt::UnknownOperator { sender }) => {
                    return Err(Stop(format!(
                        "it is paused at offset {offset}: {sender} sent records for a join or a \
                         `dedup` that this node's config lacks; give this node the same streams and \
                         joins, or set `on_unknown_rollup = \"skip\"` to drop those records"
                    )));
                }
            }
            self.inbox.offset = offset + 1;
        }
        Ok(())
    }

    /// The time by which a partition of totals closes its windows.
    pub fn through(&self, now: Nanos) -> Nanos {
        self.inbox.through(now, PATIENCE)
    }

    /// What a shard may say once it has sent all that it has booked so far.
    pub fn heartbeat(&self, now: Nanos) -> Heartbeat {
        let through = self.inbox.edges_through().clamp(now.saturating_sub(SHARD_PATIENCE), now);
        let laggards = self.inbox.behind(through, false);
        Heartbeat { is_shard: true, through, laggards, ..Heartbeat::default() }
    }

    /// Fails if the next message is not among the offsets that Kafka has kept.
    pub fn miss(&mut self, kept: std::ops::Range<u64>) -> Result<(), Stop> {
        let (next, oldest, end) = (self.inbox.offset, kept.start, kept.end);
        if next > end {
            // Revisions come from offsets, so reading on from a lower one is no way out.
            return Err(Stop(format!(
                "its state is at offset {next}, but Kafka's partition ends at {end}: the topic \
                 was made anew or has lost messages; restore it, or start a cluster with another \
                 `name`"
            )));
        }
        if next < oldest {
            let last = oldest - 1;
            self.lose(&format!(
                "Kafka has dropped offsets {next} to {last}, which it still needs"
            ))?;
            self.inbox.offset = oldest;
        }
        Ok(())
    }

    fn lose(&self, cause: &str) -> Result<(), Stop> {
        if !self.skips_losses {
            return Err(Stop(format!(
                "it has stopped: {cause}; set `on_loss = \"skip\"` to go on all the same"
            )));
        }
        tracing::error!("{}: {cause}; going on, as `on_loss` says", self.partition);
        Ok(())
    }

    fn take_one(&mut self, bytes: &[u8], now: Nanos, taken: &mut Taken) -> Result<(), Halt> {
        let unreadable = |cause| Halt::Loss(format!("a message cannot be read: {cause}"));
        let message = Message::decode(bytes).map_err(unreadable)?;
        if let Content::SeenTimes(json) = message.content {
            let times = serde_json::from_slice(json).map_err(|it| unreadable(it.to_string()))?;
            taken.partials.seen_times.push(times);
        }
        if let (Content::Receipt(saved), Some((loaded, end))) = (&message.content, self.taken_over)
            && *saved > loaded
            && self.inbox.offset < end
        {
            // With `skip`, once is enough.
            self.taken_over = None;
            return Err(Halt::Loss(
                "its saved state is older than one that it has had, so it was deleted or put back \
                 from a copy; changes since would be lost, and its rows would be counted twice"
                    .into(),
            ));
        }
        let Self {
            partition,
            inbox,
            rollups,
            operators,
            skips_losses,
            skips_unknown_rollups,
            dropped,
            ..
        } = self;
        if *skips_losses && message.confirmed > 0 && inbox.skip_gap(message.envelope(), now) {
            let sender = message.sender;
            tracing::error!(
                "{partition}: messages from {sender} are lost; going on, as `on_loss` says"
            );
        }
        message.deliver(inbox, now, |body| {
            let malformed = || {
                let cause = format!("a body from {} is malformed", message.sender);
                if !*skips_losses {
                    return Err(unreadable(cause));
                }
                // Its number must be used up, or every later one would wait for it.
                tracing::error!("{partition}: {cause}; going on, as `on_loss` says");
                Ok(())
            };
            if partition.topic == Topic::Ledger {
                let Some(runs) = runs::read_body(body) else { return malformed() };
                taken.runs.extend(runs);
                return Ok(());
            }
            if partition.topic == Topic::Keyed {
                let Some(bundles) = Bundle::take_all(body) else { return malformed() };
                let is_known = |it: Address| *skips_unknown_rollups || operators.contains(&it.operator);
                if !bundles.iter().all(|bundle| Address::of(&bundle.shape).is_some_and(is_known)) {
                    return Err(Halt::UnknownOperator { sender: message.sender.into() });
                }
                taken.bundles.extend(bundles);
                return Ok(());
            }
            let Some(mut sections) = sections_of(body) else { return malformed() };
            let is_unknown = |section: &Section| !rollups.contains(&section.rollup);
            if let Some(&Section { rollup, .. }) = sections.iter().find(|one| is_unknown(one)) {
                if !*skips_unknown_rollups {
                    return Err(Halt::UnknownRollup { sender: message.sender.into(), rollup });
                }
                if dropped.insert(rollup) {
                    let sender = message.sender;
                    tracing::warn!("{partition}: dropping {sender}'s counts of the unknown rollup {rollup:016x}");
                }
                sections.retain(|section| !is_unknown(section));
            }
            let start = taken.partials.segments.len() as u64;
            let moved = |section: Section| Section { offset: start + section.offset, ..section };
            taken.partials.sections.extend(sections.into_iter().map(moved));
            taken.partials.segments.extend_from_slice(body);
            Ok(())
        })
    }
}

fn sections_of(segment: &[u8]) -> Option<Vec<Section>> {
    let read_at = |offset, buffer: &mut [u8]| {
        std::io::Read::read_exact(&mut segment.get(offset as usize..).unwrap_or_default(), buffer)
    };
    read_index(segment.len() as u64, read_at).ok()
}
