//! Events that wait: a stored queue for each unknown campaign, and each currency with no rate.
//!
//! Senders choose the names, so memory holds only counts and a bounded list. A stored log of
//! arrivals names each queue that events joined, in order of time, and so finds those that expire.

mod giving_up;
mod sieve;
mod stored;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::{Bound, Range};

pub use self::sieve::Sieve;
use crate::api::ID_BYTES_MAX;
use crate::event::take_array;
use crate::records::codec::{Blob, NEVER, Seconds};
use crate::records::key::{Family, Hasher, Key};
use crate::records::{Records, damaged};
use crate::{Event, WaitingView};

pub const LISTED_MAX: usize = 1000;

/// What an event waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Want {
    Campaign = 0,
    Rate = 1,
}

#[derive(Default)]
pub struct Waiting {
    wants: [Queues; 2],
    /// The places of the log of arrivals, and the time of its first.
    arrivals: Range<u64>,
    first_arrival: Seconds,
    /// Events that were dropped by hand. They are in no count, and have yet to be removed.
    dropped: VecDeque<Dropped>,
    /// The campaign whose queue was last booked from, so that each has its turn.
    last_turn: String,
    pub is_dirty: bool,
}

/// All the queues of one [`Want`].
#[derive(Default)]
struct Queues {
    events: u64,
    listed: BTreeMap<String, u64>,
    /// Those that can be booked. Until one is empty, new events line up in it.
    ready: BTreeSet<String>,
}

#[derive(Default)]
struct Ends {
    /// The places of a queue's first event, and of its next.
    head: u64,
    tail: u64,
    /// How many places between them have been emptied.
    gaps: u64,
    /// The log of arrivals covers the events that join before this time.
    logged_to: Seconds,
}

/// Says that events joined a queue before a time.
#[derive(Default)]
struct Arrival {
    queue: Key,
    before: Seconds,
}

/// One campaign's events, in a stretch of a queue.
struct Dropped {
    campaign: String,
    queue: Key,
    places: Range<u64>,
}

/// When an event joins a queue.
#[derive(Clone, Copy)]
pub struct Joining {
    /// When it first came, which its expiry counts from.
    pub came: Seconds,
    pub now: Seconds,
    /// How many seconds of a queue's events share one entry of the log of arrivals.
    pub grain: Seconds,
}

/// A stored event, and when it came. The released format did not say when.
pub fn unpack(Blob(stored): &Blob) -> io::Result<(Event<'_>, Option<Seconds>)> {
    let mut rest = &stored[..];
    let event = Event::take(&mut rest).ok_or_else(|| damaged(Key::WAITING))?;
    Ok((event, take_array(&mut rest).map(Seconds::from_le_bytes)))
}

pub fn queue_key(hasher: &mut Hasher, want: Want, name: &str) -> Key {
    hasher.key(Family::Queue, 0, want as u8, &[name.as_bytes()])
}

fn arrival_key(place: u64) -> Key {
    Key::numbered(Family::Arrival, 0, 0, place)
}

impl Ends {
    fn len(&self) -> u64 {
        (self.tail - self.head).saturating_sub(self.gaps)
    }
}

impl Waiting {
    pub fn push(
        &mut self,
        (records, hasher): (&mut Records, &mut Hasher),
        (want, name): (Want, &str),
        event: &Event,
        joining: Joining,
    ) -> io::Result<()> {
        let key = queue_key(hasher, want, name);
        let mut ends: Ends = records.find(key)?.unwrap_or_default();
        records.save_with(key.queued(ends.tail), NEVER, |out| {
            event.put(out.rest());
            out.rest().extend_from_slice(&joining.came.to_le_bytes());
        });
        ends.tail += 1;
        if ends.logged_to <= joining.now {
            ends.logged_to = joining.now.saturating_add(joining.grain);
            self.log_arrival(records, key, ends.logged_to);
        }
        records.save(key, &ends);
        let queues = self.edit(want);
        queues.events += 1;
        queues.list(name, ends.len());
        Ok(())
    }

    pub fn log_arrival(&mut self, records: &mut Records, queue: Key, before: Seconds) {
        if self.arrivals.is_empty() {
            self.first_arrival = before;
        }
        records.save(arrival_key(self.arrivals.end), &Arrival { queue, before });
        (self.arrivals.end, self.is_dirty) = (self.arrivals.end + 1, true);
    }

    /// Takes the first event of a queue, which stops being ready with its last. It may find a gap
    /// in its place, and then says so.
    pub fn pop(
        &mut self,
        (records, hasher): (&mut Records, &mut Hasher),
        (want, name): (Want, &str),
        event: &mut Blob,
    ) -> io::Result<bool> {
        self.pop_from(records, queue_key(hasher, want, name), (want, name), event)
    }

    fn pop_from(
        &mut self,
        records: &mut Records,
        key: Key,
        (want, name): (Want, &str),
        event: &mut Blob,
    ) -> io::Result<bool> {
        let is_being_emptied = self.dropped.iter().any(|dropped| dropped.queue == key);
        let (queues, mut ends) = (self.edit(want), records.find::<Ends>(key)?.unwrap_or_default());
        let is_found = ends.len() > 0 && records.load(key.queued(ends.head), event)?;
        if is_found {
            records.remove(key.queued(ends.head));
            queues.events = queues.events.saturating_sub(1);
        } else if ends.len() > 0 {
            ends.gaps = ends.gaps.checked_sub(1).ok_or_else(|| damaged(key))?;
        }
        ends.head = ends.tail.min(ends.head + 1);
        if ends.len() > 0 || is_being_emptied {
            records.save(key, &ends);
        } else {
            records.remove(key);
        }
        if ends.len() == 0 {
            queues.ready.remove(name);
        }
        queues.list(name, ends.len());
        Ok(is_found)
    }

    fn edit(&mut self, want: Want) -> &mut Queues {
        self.is_dirty = true;
        &mut self.wants[want as usize]
    }

    /// Readies the queue of a campaign that was just made, if it has one.
    pub fn welcome(
        &mut self,
        records: &mut Records,
        hasher: &mut Hasher,
        id: &str,
    ) -> io::Result<()> {
        let key = queue_key(hasher, Want::Campaign, id);
        if self.wants[Want::Campaign as usize].events > 0
            && records.find::<Ends>(key)?.is_some_and(|ends| ends.len() > 0)
        {
            self.edit(Want::Campaign).ready.insert(id.into());
        }
        Ok(())
    }

    /// Readies the queues of the currencies that have a rate, and no others.
    pub fn set_rated<'a>(&mut self, rated: impl Iterator<Item = &'a String>) {
        let queues = self.edit(Want::Rate);
        let has_unlisted = queues.has_unlisted();
        let may_wait = |currency: &&String| has_unlisted || queues.listed.contains_key(*currency);
        queues.ready = rated.filter(may_wait).cloned().collect();
    }

    #[inline]
    pub fn is_ready(&self, want: Want, name: &str) -> bool {
        self.wants[want as usize].ready.contains(name)
    }

    /// The campaigns whose queues can be booked, unless a currency's can be too.
    pub fn ready_campaigns(&self) -> Option<impl Iterator<Item = &str>> {
        let [campaigns, rates] = &self.wants;
        rates.ready.is_empty().then(|| campaigns.ready.iter().map(String::as_str))
    }

    /// Rates first: of one campaign's events, those that wait for a rate are the older.
    pub fn next_ready(&self) -> Option<(Want, &str)> {
        let [campaigns, rates] = &self.wants;
        let after = (Bound::Excluded(&*self.last_turn), Bound::Unbounded);
        let campaign = || campaigns.ready.range::<str, _>(after).chain(&campaigns.ready).next();
        let rate = rates.ready.first().map(|name| (Want::Rate, name.as_str()));
        rate.or_else(|| Some((Want::Campaign, campaign()?.as_str())))
    }

    /// Lets the campaigns after this one go first, so that a long queue delays no short one.
    pub fn end_turn(&mut self, campaign: &str) {
        campaign.clone_into(&mut self.last_turn);
    }

    pub fn view(&self) -> WaitingView {
        let [campaigns, rates] = &self.wants;
        WaitingView {
            for_campaign: campaigns.events,
            for_rate: rates.events,
            campaigns: campaigns.listed.clone(),
            currencies: rates.listed.clone(),
        }
    }
}

impl Queues {
    fn list(&mut self, name: &str, events: u64) {
        if events == 0 {
            self.listed.remove(name);
        } else if let Some(listed) = self.listed.get_mut(name) {
            *listed = events;
        } else if self.listed.len() < LISTED_MAX && (1..=ID_BYTES_MAX).contains(&name.len()) {
            self.listed.insert(name.into(), events);
        }
    }

    fn has_unlisted(&self) -> bool {
        self.listed.values().sum::<u64>() < self.events
    }
}
