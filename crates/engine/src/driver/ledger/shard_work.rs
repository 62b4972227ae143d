//! The work that only a cluster's shard is given.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;

use bidtally_connector::Part;
use bidtally_ledger::Time;
use bidtally_state::Error;
use bidtally_state::inbox::Inbox;

use super::LedgerHandle;
use super::work::{Message, Work};
use crate::ledger::runs::Run;
use crate::ledger::{Directory, MisroutedCampaign, Shard};

/// A task is done a step at a time, and questions are answered between the steps. The sender in
/// each variant gets the result.
pub enum ShardTask {
    Take(VecDeque<Run>, Inbox, Sender<()>),
    FindMisroutedCampaigns(Arc<Directory>, Part, Sender<(Vec<MisroutedCampaign>, bool)>),
    PassOn(Vec<MisroutedCampaign>, Option<Instant>, Sender<Vec<MisroutedCampaign>>),
}

impl ShardTask {
    /// The size of the record that its next step logs, if it logs one.
    pub fn next_bytes(&self) -> Option<usize> {
        match self {
            Self::Take(runs, ..) => runs.front().map(|run| run.events.len()),
            Self::FindMisroutedCampaigns(..) => None,
            Self::PassOn(..) => Some(0),
        }
    }

    /// Does the next step, and says whether there is more.
    pub fn step(&mut self, shard: &mut Shard, time: Time) -> Result<bool, Error> {
        match self {
            Self::Take(runs, inbox, reply) => {
                runs.pop_front().map_or(Ok(()), |run| {
                    shard.take_events((run.arrival, run.has_waited), &run.events, time.trusted)
                })?;
                if !runs.is_empty() {
                    return Ok(true);
                }
                shard.hear(mem::take(inbox));
                let _ = reply.send(());
            }
            Self::FindMisroutedCampaigns(directory, part, reply) => {
                let _ = reply.send(shard.misrouted_campaigns(directory, *part));
            }
            Self::PassOn(campaigns, deadline, reply) => {
                shard.pass_on(campaigns, time)?;
                if !campaigns.is_empty() && deadline.is_none_or(|end| Instant::now() < end) {
                    return Ok(true);
                }
                let _ = reply.send(mem::take(campaigns));
            }
        }
        Ok(false)
    }
}

impl LedgerHandle {
    /// Books runs, which bring the shard to this inbox.
    pub fn take(&self, runs: Vec<Run>, inbox: Inbox) -> Receiver<()> {
        self.shard_task(|reply| ShardTask::Take(runs.into(), inbox, reply))
    }

    /// See [`Shard::campaigns`].
    pub fn find_misrouted_campaigns(
        &self,
        directory: Arc<Directory>,
        part: Part,
    ) -> Receiver<(Vec<MisroutedCampaign>, bool)> {
        self.shard_task(|reply| ShardTask::FindMisroutedCampaigns(directory, part, reply))
    }

    /// Puts the waiting events of these campaigns in the outbox, and gives back the campaigns that
    /// are left at the deadline.
    pub fn pass_on(
        &self,
        campaigns: Vec<MisroutedCampaign>,
        deadline: Option<Instant>,
    ) -> Receiver<Vec<MisroutedCampaign>> {
        self.shard_task(|reply| ShardTask::PassOn(campaigns, deadline, reply))
    }

    /// Has it refuse all later questions and changes, so that the last save has every hold.
    pub fn close(&self) {
        self.send(Work::Close);
    }

    /// Says that the saved state has the records up to this one.
    pub fn note_saved(&self, sequence: u64) {
        let _ = self.queue.send(Message::Saved(sequence));
    }

    fn shard_task<T>(&self, shard_task: impl FnOnce(Sender<T>) -> ShardTask) -> Receiver<T> {
        let (reply, result) = mpsc::channel();
        self.send(Work::ShardTask(Box::new(shard_task(reply))));
        result
    }
}
