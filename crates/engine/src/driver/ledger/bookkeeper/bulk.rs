//! The work that may be long: deferred requests, changes, waiting events and a cluster's shard tasks.
//!
//! The four take turns, a slice each, so none has to wait for another to end.

use std::collections::VecDeque;

use bidtally_ledger::Change;
use bidtally_state::Error;

use super::Bookkeeper;
use crate::driver::ledger::amendment::Amendment;
use crate::driver::ledger::intake::Forwarded;
use crate::driver::ledger::shard_work::ShardTask;
use crate::driver::ledger::work::{Reply, Work};
use crate::shard::Priority;

#[derive(Default)]
pub(super) struct Bulk {
    /// The first is under way, and the others wait for it to end.
    pub amendments: VecDeque<Box<Amendment>>,
    pub shard_tasks: VecDeque<Box<ShardTask>>,
    /// Whether waiting events had expired at the last look.
    pub has_expired: bool,
    /// Oldest first.
    deferred: VecDeque<Deferred>,
    /// Every other slice goes to the smallest request, so that a huge one holds up no other.
    is_turn_of_smallest: bool,
    next_slicer: usize,
}

enum Deferred {
    Request(Forwarded),
    /// It is answered once the requests before it are booked.
    CatchUp(Reply),
}

/// Does one slice of a kind of work, and says whether it did.
type Slicer = fn(&mut Bookkeeper) -> Result<bool, Error>;

const SLICERS: [Slicer; 4] =
    [Bookkeeper::book_deferred, Bookkeeper::amend, Bookkeeper::resume, Bookkeeper::run_shard_task];

impl Bookkeeper {
    /// Says whether there was a slice to do, and room for it.
    pub(super) fn do_slice(&mut self) -> Result<bool, Error> {
        for _ in SLICERS {
            self.bulk.next_slicer = (self.bulk.next_slicer + 1) % SLICERS.len();
            if SLICERS[self.bulk.next_slicer](self)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Passes on whether there was room. If there was none, the log is synced without delay.
    fn note_room(&mut self, had_room: bool) -> bool {
        self.is_blocked |= !had_room;
        had_room
    }

    /// Books a request that is owed, or notes in the log that one is deferred. It gives the request
    /// back if there is no room.
    pub(super) fn take_events(
        &mut self,
        mut request: Forwarded,
    ) -> Result<Option<Forwarded>, Error> {
        let trusted = self.time(request.events.arrival).trusted;
        if request.is_deferred {
            if !self.shard.try_slice(&mut request.events, (0, Priority::Urgent), trusted)? {
                return Ok(Some(request));
            }
            self.bulk.deferred.push_back(Deferred::Request(request));
            return Ok(None);
        }
        while request.events.bytes_left() > 0 {
            let slice = (self.budget.ledger_owed_bytes, Priority::Urgent);
            if !self.shard.try_slice(&mut request.events, slice, trusted)? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }

    pub(super) fn stop_deferring(&mut self) {
        while let Some(deferred) = self.bulk.deferred.pop_back() {
            self.queue.push_front(match deferred {
                Deferred::Request(mut request) => {
                    request.is_deferred = false;
                    Work::Events(request)
                }
                Deferred::CatchUp(reply) => Work::CatchUp(reply),
            });
        }
    }

    pub(super) fn catch_up(&mut self, reply: Reply) {
        self.bulk.deferred.push_back(Deferred::CatchUp(reply));
        self.answer_caught_up();
    }

    fn answer_caught_up(&mut self) {
        let is_catch_up = |deferred: &mut Deferred| matches!(deferred, Deferred::CatchUp(_));
        while let Some(Deferred::CatchUp(reply)) = self.bulk.deferred.pop_front_if(is_catch_up) {
            self.reply_when_durable(self.last_change, reply);
        }
    }

    fn book_deferred(&mut self) -> Result<bool, Error> {
        let (trusted, bytes_min) = (self.time(self.now.wall).trusted, self.slice_bytes());
        let mut bytes = 0;
        while bytes < bytes_min && self.bulk.has_deferred() && !self.handing.is_job_waiting() {
            let place = self.bulk.pick_deferred();
            let Deferred::Request(request) = &mut self.bulk.deferred[place] else { break };
            let (before, events) = (request.events.bytes_left(), &mut request.events);
            let slice = self.budget.ledger_slice_bytes;
            // A small remainder is not worth a record of its own.
            let slice = if before < 2 * slice { before } else { slice };
            if !self.shard.try_slice(events, (slice, Priority::Bulk), trusted)? {
                self.note_room(false);
                break;
            }
            bytes += before - events.bytes_left();
            if events.bytes_left() == 0 {
                self.bulk.deferred.remove(place);
                self.answer_caught_up();
            }
        }
        Ok(bytes > 0)
    }

    fn amend(&mut self) -> Result<bool, Error> {
        let is_staged = !self.shard.operator.staged.is_empty();
        if self.bulk.amendments.is_empty() || (self.handing.is_job_waiting() && !is_staged) {
            return Ok(false);
        }
        let Some(mut amendment) = self.bulk.amendments.pop_front() else { return Ok(false) };
        if !is_staged && (self.is_closed || amendment.is_abandoned()) {
            return Ok(true);
        }
        // The one before may have made a backlog, which must be booked by the present settings.
        if !amendment.has_begun && amendment.subject.has_backlog(&self.shard.operator.books) {
            self.set_aside.push_back(Work::Amend(amendment));
            return Ok(true);
        }
        let (time, before) = (self.time(self.now.wall), self.shard.sequence());
        let had_room = amendment.step(&mut self.shard, time)?;
        // Staging changes nothing that a read could see.
        let is_staging =
            !self.shard.operator.staged.is_empty() && !self.shard.operator.staged.is_committed();
        if self.shard.sequence() > before && !is_staging {
            self.last_change = self.shard.sequence();
        }
        if amendment.has_ended() {
            let (subject, reply) = amendment.into_reply();
            self.queue.push_back(Work::Confirm(subject, reply));
        } else {
            self.bulk.amendments.push_front(amendment);
        }
        Ok(self.note_room(had_room))
    }

    /// Books waiting events that need wait no longer, or removes those that have expired.
    fn resume(&mut self) -> Result<bool, Error> {
        let has_work = self.shard.operator.books.has_backlog() || self.bulk.has_expired;
        if !has_work || self.handing.is_job_waiting() {
            return Ok(false);
        }
        let time = self.time(self.now.wall);
        let had_room = self.shard.try_change(time, &Change::Resume, Priority::Bulk)?;
        self.bulk.has_expired =
            self.bulk.has_expired && self.shard.operator.books.has_expired(time);
        Ok(self.note_room(had_room))
    }

    fn run_shard_task(&mut self) -> Result<bool, Error> {
        let Some(shard_task) = self.bulk.shard_tasks.front() else { return Ok(false) };
        if let Some(bytes) = shard_task.next_bytes() {
            let priority = if self.shard.is_taking() { Priority::Underway } else { Priority::Bulk };
            if priority == Priority::Bulk && self.handing.is_job_waiting() {
                return Ok(false);
            }
            if !self.shard.has_way(bytes, priority) {
                return Ok(self.note_room(false));
            }
        }
        let time = self.time(self.now.wall);
        if !self.bulk.shard_tasks[0].step(&mut self.shard, time)? {
            self.bulk.shard_tasks.pop_front();
        }
        Ok(true)
    }
}

impl Bulk {
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// The place of the request that gets the next slice.
    fn pick_deferred(&mut self) -> usize {
        self.is_turn_of_smallest = !self.is_turn_of_smallest;
        if !self.is_turn_of_smallest {
            return 0;
        }
        let size = |(place, deferred): (usize, &Deferred)| match deferred {
            Deferred::Request(Forwarded { events, .. }) if !events.keeps_order => {
                Some((events.bytes_left(), place))
            }
            _ => None,
        };
        self.deferred.iter().enumerate().filter_map(size).min().map_or(0, |(_, place)| place)
    }
}
