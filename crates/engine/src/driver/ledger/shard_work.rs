//! The work that only a cluster's shard is given.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use bidtally_ledger::Time;

use super::{LedgerHandle, Message, Work};
use crate::cluster::Directory;
use crate::cluster::inbox::Inbox;
use crate::cluster::runs::Run;
use crate::ledger::{Shard, Stray};
use crate::{Error, Part};

/// It is done a step at a time, and questions are answered between the steps.
pub(in crate::driver) struct Errand {
    task: Task,
    /// Dropping it says that the errand is done.
    _done: Sender<()>,
}

enum Task {
    Take(VecDeque<Run>, Inbox),
    FindStrays { directory: Arc<Directory>, part: Part, is_thorough: bool },
    PassOn(Vec<Stray>),
}

impl Errand {
    /// The size of the record that its next step logs, if it logs one.
    pub fn next_bytes(&self) -> Option<usize> {
        match &self.task {
            Task::Take(runs, _) => runs.front().map(|run| run.events.len()),
            Task::FindStrays { .. } => None,
            Task::PassOn(_) => Some(0),
        }
    }

    /// Says whether there is more.
    pub fn step(&mut self, shard: &mut Shard, time: Time) -> Result<bool, Error> {
        match &mut self.task {
            Task::Take(runs, inbox) => {
                runs.pop_front().map_or(Ok(()), |run| shard.take_run(&run, time.trusted))?;
                if runs.is_empty() {
                    shard.hear(std::mem::take(inbox));
                }
                Ok(!runs.is_empty())
            }
            Task::FindStrays { directory, part, is_thorough } => {
                let strays = shard.strays(directory, (part.index, part.count), *is_thorough);
                let has_strays = !strays.is_empty();
                self.task = Task::PassOn(strays);
                Ok(has_strays)
            }
            Task::PassOn(strays) => shard.pass_on(strays, time).map(|()| !strays.is_empty()),
        }
    }
}

impl LedgerHandle {
    /// Books runs, which bring the shard to this inbox. The result closes once that is done.
    pub(in crate::driver) fn take(&self, runs: Vec<Run>, inbox: Inbox) -> Receiver<()> {
        self.errand(Task::Take(runs.into(), inbox))
    }

    /// Puts in the outbox the waiting events that are now known to be another shard's.
    pub(in crate::driver) fn pass_on(
        &self,
        directory: Arc<Directory>,
        part: Part,
        is_thorough: bool,
    ) -> Receiver<()> {
        self.errand(Task::FindStrays { directory, part, is_thorough })
    }

    /// Has it refuse all later questions and changes, so that the last save holds every hold.
    pub(in crate::driver) fn close(&self) {
        self.send(Work::Close);
    }

    /// Says that the saved state has the records up to this one.
    pub(in crate::driver) fn note_saved(&self, sequence: u64) {
        let _ = self.queue.send(Message::Saved(sequence));
    }

    fn errand(&self, task: Task) -> Receiver<()> {
        let (_done, is_done) = mpsc::channel();
        self.send(Work::Errand(Box::new(Errand { task, _done })));
        is_done
    }
}
