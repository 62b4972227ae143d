//! Events that wait: a stored queue for each unknown campaign, and each currency with no rate.
//!
//! Senders choose the names, so memory holds only counts and a bounded list. A stored log of
//! arrivals names each queue that events joined, in order of time, and so finds those that expire.

mod sieve;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::ops::{Bound, Range};

pub use self::sieve::Sieve;
use crate::api::ID_BYTES_MAX;
use crate::event::take_array;
use crate::records::codec::{Blob, NEVER, Reader, Record, Seconds, Writer, seconds};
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

    /// The name of a currency's queue, if it is listed.
    fn currency_of(&self, hasher: &mut Hasher, queue: Key) -> String {
        let mut listed = self.wants[Want::Rate as usize].listed.keys();
        listed
            .find(|name| queue_key(hasher, Want::Rate, name) == queue)
            .cloned()
            .unwrap_or_default()
    }

    /// Whether any event may have come at or before `floor`.
    pub fn has_any_from(&self, floor: Seconds) -> bool {
        !self.arrivals.is_empty() && self.first_arrival <= floor
    }

    /// Takes an event that came at or before `floor`, or else gets nearer to one. `undated` is
    /// when the events of the released format count as having come.
    pub fn pop_expired(
        &mut self,
        (records, hasher): (&mut Records, &mut Hasher),
        [floor, undated]: [Seconds; 2],
        stored: &mut Blob,
    ) -> io::Result<Option<Want>> {
        let Arrival { queue, before } = records.require(arrival_key(self.arrivals.start))?;
        if let Some(mut ends) = records.find::<Ends>(queue)?.filter(|ends| ends.len() > 0) {
            // Only a currency's queue has gaps.
            let (mut name, mut came) = (None, 0);
            if records.load(queue.queued(ends.head), stored)? {
                let (event, time) = unpack(stored)?;
                let is_own = queue_key(hasher, Want::Campaign, event.campaign) == queue;
                (name, came) = (is_own.then(|| event.campaign.to_owned()), time.unwrap_or(undated));
            }
            if came <= floor {
                let want = if name.is_some() { Want::Campaign } else { Want::Rate };
                let name = name.unwrap_or_else(|| self.currency_of(hasher, queue));
                return Ok(self.pop_from(records, queue, (want, &name), stored)?.then_some(want));
            }
            if ends.logged_to <= before {
                // The event came while the clock was ahead, and no later entry would find it.
                ends.logged_to = came.min(seconds(records.forgotten()));
                self.log_arrival(records, queue, ends.logged_to);
                records.save(queue, &ends);
            }
        }
        records.remove(arrival_key(self.arrivals.start));
        (self.arrivals.start, self.is_dirty) = (self.arrivals.start + 1, true);
        if !self.arrivals.is_empty() {
            self.first_arrival =
                records.require::<Arrival>(arrival_key(self.arrivals.start))?.before;
        }
        Ok(None)
    }

    /// Gives up a campaign's events, of which `for_rate` wait for rates. Says how many they are.
    pub fn drop_campaign(
        &mut self,
        (records, hasher): (&mut Records, &mut Hasher),
        campaign: &str,
        for_rate: u64,
    ) -> io::Result<u64> {
        let mut dropped = Vec::new();
        let (queue, mut own) = (queue_key(hasher, Want::Campaign, campaign), 0);
        if let Some(ends) = records.find::<Ends>(queue)?.filter(|ends| ends.len() > 0) {
            // The record stays, so that new events take none of the places that are being emptied.
            records.save(queue, &Ends { head: ends.tail, ..ends });
            dropped.push((queue, ends.head..ends.tail));
            own = ends.len();
        }
        if for_rate > 0 {
            for name in self.currencies() {
                let queue = queue_key(hasher, Want::Rate, &name);
                dropped
                    .extend(records.find::<Ends>(queue)?.map(|ends| (queue, ends.head..ends.tail)));
            }
        }
        for (want, count) in [(Want::Campaign, own), (Want::Rate, for_rate)] {
            let queues = self.edit(want);
            queues.events = queues.events.saturating_sub(count);
        }
        let queues = self.edit(Want::Campaign);
        queues.listed.remove(campaign);
        queues.ready.remove(campaign);
        let named = |(queue, places)| Dropped { campaign: campaign.into(), queue, places };
        self.dropped.extend(dropped.into_iter().map(named));
        Ok(own + for_rate)
    }

    /// Every currency that may have a queue.
    fn currencies(&self) -> Vec<String> {
        let queues = &self.wants[Want::Rate as usize];
        if !queues.has_unlisted() {
            return queues.listed.keys().cloned().collect();
        }
        let letter = |number: u32| char::from(b'A' + (number % 26) as u8);
        (0..26 * 26 * 26).map(|n| [n / 676, n / 26, n].map(letter).iter().collect()).collect()
    }

    pub fn has_dropped(&self) -> bool {
        !self.dropped.is_empty()
    }

    /// Looks at one place that may hold a dropped event, and takes that out.
    pub fn pop_dropped(
        &mut self,
        (records, hasher): (&mut Records, &mut Hasher),
        stored: &mut Blob,
    ) -> io::Result<Option<Want>> {
        self.is_dirty = true;
        let Some(Dropped { campaign, queue, places }) = self.dropped.front_mut() else {
            return Ok(None);
        };
        let queue = *queue;
        let Some(place) = places.next() else {
            self.dropped.pop_front();
            let is_done = self.dropped.iter().all(|other| other.queue != queue);
            if is_done && records.find::<Ends>(queue)?.is_some_and(|ends| ends.len() == 0) {
                records.remove(queue);
            }
            return Ok(None);
        };
        if !records.load(queue.queued(place), stored)? || unpack(stored)?.0.campaign != campaign {
            return Ok(None);
        }
        records.remove(queue.queued(place));
        if queue == queue_key(hasher, Want::Campaign, campaign) {
            return Ok(Some(Want::Campaign));
        }
        let mut ends: Ends = records.require(queue)?;
        ends.gaps += 1;
        records.save(queue, &ends);
        let name = self.currency_of(hasher, queue);
        self.edit(Want::Rate).list(&name, ends.len());
        Ok(Some(Want::Rate))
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

impl Record for Waiting {
    fn put(&self, out: &mut Writer) {
        for queues in &self.wants {
            out.number(queues.events);
            out.count(queues.listed.len());
            for (name, &events) in &queues.listed {
                out.bytes(name);
                out.number(events);
            }
            out.count(queues.ready.len());
            queues.ready.iter().for_each(|name| out.bytes(name));
        }
        put_places(&self.arrivals, out);
        out.number(self.first_arrival);
        out.bytes(&self.last_turn);
        out.count(self.dropped.len());
        for Dropped { campaign, queue, places } in &self.dropped {
            out.bytes(campaign);
            out.bytes(queue.bytes());
            put_places(places, out);
        }
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        for queues in &mut self.wants {
            queues.events = from.number()?;
            for _ in 0..from.count()? {
                queues.listed.insert(from.text()?.into(), from.number()?);
            }
            for _ in 0..from.count()? {
                queues.ready.insert(from.text()?.into());
            }
        }
        if from.rest().is_empty() {
            return Some(());
        }
        (self.arrivals, self.first_arrival) = (from.number()?..from.number()?, from.number()?);
        self.last_turn = from.text()?.into();
        for _ in 0..from.count()? {
            let (campaign, queue) = (from.text()?.into(), Key::from_bytes(from.bytes()?)?);
            self.dropped.push_back(Dropped {
                campaign,
                queue,
                places: from.number()?..from.number()?,
            });
        }
        Some(())
    }
}

fn put_places(places: &Range<u64>, out: &mut Writer) {
    out.number(places.start);
    out.number(places.end);
}

impl Record for Ends {
    fn put(&self, out: &mut Writer) {
        put_places(&(self.head..self.tail), out);
        out.number(self.gaps);
        out.number(self.logged_to);
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        (self.head, self.tail) = (from.number()?, from.number()?);
        if !from.rest().is_empty() {
            (self.gaps, self.logged_to) = (from.number()?, from.number()?);
        }
        (self.head <= self.tail).then_some(())
    }
}

impl Record for Arrival {
    fn put(&self, out: &mut Writer) {
        out.bytes(self.queue.bytes());
        out.number(self.before);
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        (self.queue, self.before) = (Key::from_bytes(from.bytes()?)?, from.number()?);
        Some(())
    }
}
