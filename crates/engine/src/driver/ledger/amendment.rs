//! One request's changes, on their way into the books a slice at a time.
//!
//! A draft is worked out whole, then its changes are all staged in the log, and only then are they
//! made. So a crash leaves all of them or none, though decisions and events come in between.

use std::collections::VecDeque;

use bidtally_ledger::{Change, Draft, Refused, Time};
use bidtally_state::Error;
use tokio::sync::oneshot;

use super::work::{Reply, Subject};
use crate::ledger::{Shard, unreadable};
use crate::shard::{Kind, Priority};

/// So that one slice delays no decision for long.
const CHANGES_PER_SLICE: usize = 32;

type Outcome = Result<(), Refused>;

pub struct Amendment {
    pub(super) subject: Subject,
    /// Whether it has had a slice, after which no other may have one until it ends.
    pub(super) has_begun: bool,
    stage: Stage,
    reply: oneshot::Sender<Outcome>,
}

enum Stage {
    /// The draft goes back by the sender, once it is done.
    Drafting(Box<Draft>, oneshot::Sender<Box<Draft>>),
    /// Each is checked and made by itself, up to the first that is refused.
    OneByOne(VecDeque<Change>),
    Staging(VecDeque<Change>),
    Applying,
    Ended(Outcome),
}

impl Amendment {
    pub fn of_changes(changes: Vec<Change>, reply: oneshot::Sender<Outcome>) -> Box<Self> {
        let subject =
            if let [only] = &changes[..] { Subject::of_change(only) } else { Subject::All };
        Box::new(Self { subject, has_begun: false, stage: Stage::OneByOne(changes.into()), reply })
    }

    pub(super) fn of_draft(
        draft: Draft,
        give_back: oneshot::Sender<Box<Draft>>,
        reply: oneshot::Sender<Outcome>,
    ) -> Box<Self> {
        let subject =
            if let [only] = draft.edits() { Subject::of_edit(only) } else { Subject::All };
        let stage = Stage::Drafting(Box::new(draft), give_back);
        Box::new(Self { subject, has_begun: false, stage, reply })
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    /// The reply of one that has ended.
    pub(super) fn into_reply(self) -> (Subject, Reply) {
        let Self { subject, stage, reply, .. } = self;
        let send = move || {
            if let Stage::Ended(outcome) = stage {
                let _ = reply.send(outcome);
            }
        };
        (subject, Box::new(send))
    }

    /// Does the next slice, and says whether there was room for it.
    pub(super) fn step(&mut self, shard: &mut Shard, time: Time) -> Result<bool, Error> {
        self.has_begun = true;
        match &mut self.stage {
            Stage::Drafting(draft, _) => {
                let steps =
                    (0..CHANGES_PER_SLICE).try_for_each(|_| draft.step(&mut shard.operator.books));
                steps.map_err(unreadable)?;
                if draft.is_done() {
                    self.end_draft();
                }
            }
            Stage::OneByOne(changes) => {
                let checked = changes.front().map(|change| shard.operator.books.check(change));
                let checked = checked.transpose().map_err(unreadable)?;
                if checked != Some(Ok(())) {
                    self.stage = Stage::Ended(checked.unwrap_or(Ok(())));
                    return Ok(true);
                }
                if !shard.try_change(time, &changes[0], Priority::Bulk)? {
                    return Ok(false);
                }
                changes.pop_front();
            }
            Stage::Staging(changes) => {
                let count = changes.len().min(CHANGES_PER_SLICE);
                let body = serde_json::to_vec(&changes.make_contiguous()[..count]);
                let body = body.expect("a change is plain data");
                let priority = if shard.operator.staged.is_empty() {
                    Priority::Bulk
                } else {
                    Priority::Underway
                };
                if !shard.has_way(body.len(), priority) {
                    return Ok(false);
                }
                shard.record(time, Kind::Staged, &body)?;
                changes.drain(..count);
                if changes.is_empty() {
                    self.stage = Stage::Applying;
                }
            }
            Stage::Applying => {
                if !shard.has_way(0, Priority::Underway) {
                    return Ok(false);
                }
                shard.record(time, Kind::Applied, &[])?;
                if shard.operator.staged.is_empty() {
                    self.stage = Stage::Ended(Ok(()));
                }
            }
            Stage::Ended(_) => {}
        }
        Ok(true)
    }

    fn end_draft(&mut self) {
        if let Stage::Drafting(mut draft, give_back) =
            std::mem::replace(&mut self.stage, Stage::Applying)
        {
            let changes = VecDeque::from(draft.take_changes());
            let _ = give_back.send(draft);
            self.stage = match changes.len() {
                ..=1 => Stage::OneByOne(changes),
                _ => Stage::Staging(changes),
            };
        }
    }
}
