//! Answers a bidder, even while some of its candidates' accounts have a backlog.

use std::mem;

use bidtally_ledger::{Answer, Decision, Question, Reason, Refused};
use bidtally_state::Error;
use tokio::sync::oneshot;

use super::Bookkeeper;
use crate::driver::ledger::work::Work;
use crate::ledger::unreadable;
use crate::shard::{Kind, Priority};

/// More than any hold's record takes in the log.
const HOLD_BYTES_MAX: usize = 8 << 10;
/// Looking through a longer queue, for each decision, would take longer than to work it off.
const PASSED_WORK_MAX: usize = 128;

impl Bookkeeper {
    /// A new decision passes the queue, unless that holds events which it must see.
    pub(super) fn answer_or_queue_decisions(&mut self) -> Result<(), Error> {
        let mut decisions = mem::take(&mut self.decisions);
        for work in decisions.drain(..) {
            self.last_decision = Some(self.now.steady);
            let must_wait = match &work {
                // Any account's win may be about to renew the hold of that auction.
                Work::Decide(question, _) if !self.queue.is_empty() => {
                    self.owes(question)
                        || self.shard.operator.books.has_had_hold(question).map_err(unreadable)?
                }
                _ => false,
            };
            let left = if must_wait { Some(work) } else { self.attempt(work)? };
            self.queue.extend(left);
        }
        self.decisions = decisions;
        Ok(())
    }

    /// Whether the queue may hold acknowledged events of a candidate's account.
    fn owes(&self, question: &Question) -> bool {
        let books = &self.shard.operator.books;
        self.queue.len() > PASSED_WORK_MAX
            || self.queue.iter().any(|work| match work {
                Work::Events(request) if !request.is_deferred => {
                    let touched =
                        request.touched.get_or_init(|| books.touched_by(&request.events.bytes));
                    books.bears_on(touched, &question.candidates)
                }
                _ => matches!(work, Work::StopDeferring),
            })
    }

    /// It gives the work back if the log or memory has no room for a hold.
    pub(super) fn decide(
        &mut self,
        mut question: Question,
        reply: oneshot::Sender<Result<Answer, Refused>>,
    ) -> Result<Option<Work>, Error> {
        if question.hold && !self.shard.has_way(HOLD_BYTES_MAX, Priority::Urgent) {
            return Ok(Some(Work::Decide(question, reply)));
        }
        let mut left_out = Vec::new();
        if self.shard.operator.books.has_backlog() && question.check().is_ok() {
            let is_behind = self.shard.operator.books.candidates_with_backlog(&question.candidates);
            // To wait would hold up the other candidates. In a cluster, other shards may have some.
            if is_behind.contains(&true) && !is_behind.contains(&false) && !self.shard.has_inbox() {
                self.set_aside.push_back(Work::Decide(question, reply));
                return Ok(None);
            }
            left_out = leave_out(&mut question, &is_behind);
        }

        let now = self.now.wall;
        let decided =
            self.shard.operator.books.decide(now, &question, &mut self.rng).map_err(unreadable)?;
        let (answer, hold) = match decided {
            Ok((mut answer, hold)) => {
                for (place, decision) in left_out {
                    answer.decisions.insert(place, decision);
                }
                (Ok(answer), hold)
            }
            Err(refused) => (Err(refused), None),
        };
        if let (Ok(()), Some(hold)) = (reply.send(answer), hold) {
            self.shard.record(self.time(now), Kind::Hold, &hold)?;
        }
        Ok(None)
    }
}

/// Takes out the candidates that cannot be judged yet, and gives each one's place and refusal.
fn leave_out(question: &mut Question, is_behind: &[bool]) -> Vec<(usize, Decision)> {
    let mut left_out = Vec::new();
    for (place, candidate) in mem::take(&mut question.candidates).into_iter().enumerate() {
        if is_behind[place] {
            let (campaign, reason) = (candidate.campaign, Some(Reason::Unavailable));
            left_out.push((place, Decision { campaign, allow: false, reason, held: false }));
        } else {
            question.candidates.push(candidate);
        }
    }
    left_out
}
