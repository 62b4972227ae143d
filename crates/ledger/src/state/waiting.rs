//! Events that wait: a stored queue for each unknown campaign, and each currency with no rate.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use crate::api::ID_BYTES_MAX;
use crate::records::codec::{Blob, NEVER, Reader, Record, Writer};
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
    pub is_dirty: bool,
}

/// All the queues of one [`Want`]. Senders choose the names, so memory holds only some.
#[derive(Default)]
struct Queues {
    events: u64,
    listed: BTreeMap<String, u64>,
    /// Those that can be booked. Until one is empty, new events line up in it.
    ready: BTreeSet<String>,
}

/// The places of a queue's first event, and of its next.
#[derive(Default)]
struct Ends {
    head: u64,
    tail: u64,
}

fn queue_key(hasher: &mut Hasher, want: Want, name: &str) -> Key {
    hasher.key(Family::Queue, 0, want as u8, &[name.as_bytes()])
}

impl Waiting {
    pub fn push(
        &mut self,
        records: &mut Records,
        hasher: &mut Hasher,
        (want, name): (Want, &str),
        event: &Event,
    ) -> io::Result<()> {
        let key = queue_key(hasher, want, name);
        let mut ends: Ends = records.find(key)?.unwrap_or_default();
        records.save_with(key.queued(ends.tail), NEVER, |out| event.put(out.rest()));
        ends.tail += 1;
        records.save(key, &ends);
        let queues = self.edit(want);
        queues.events += 1;
        queues.list(name, ends.tail - ends.head);
        Ok(())
    }

    /// Takes the first event of a ready queue, which stops being ready with its last.
    pub fn pop(
        &mut self,
        records: &mut Records,
        hasher: &mut Hasher,
        (want, name): (Want, &str),
        event: &mut Blob,
    ) -> io::Result<bool> {
        let (key, queues) = (queue_key(hasher, want, name), self.edit(want));
        let Some(mut ends) = records.find::<Ends>(key)? else {
            queues.ready.remove(name);
            return Ok(false);
        };
        if !records.load(key.queued(ends.head), event)? {
            return Err(damaged(key));
        }
        records.remove(key.queued(ends.head));
        ends.head += 1;
        queues.events = queues.events.saturating_sub(1);
        if ends.head < ends.tail {
            records.save(key, &ends);
            queues.list(name, ends.tail - ends.head);
        } else {
            records.remove(key);
            queues.listed.remove(name);
            queues.ready.remove(name);
        }
        Ok(true)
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
        if self.wants[Want::Campaign as usize].events > 0 && records.find::<Ends>(key)?.is_some() {
            self.edit(Want::Campaign).ready.insert(id.into());
        }
        Ok(())
    }

    /// Readies the queues of the currencies that have a rate, and no others.
    pub fn set_rated<'a>(&mut self, rated: impl Iterator<Item = &'a String>) {
        let queues = self.edit(Want::Rate);
        let has_unlisted = queues.listed.values().sum::<u64>() < queues.events;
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
        let first = |want| Some((want, self.wants[want as usize].ready.first()?.as_str()));
        first(Want::Rate).or_else(|| first(Want::Campaign))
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

/// Picks one shard's events out of the queues of whole books, and closes the gaps between them.
#[derive(Default)]
pub struct Sieve {
    /// By the key of each queue's place 0: its own key, and how many events it keeps.
    queues: BTreeMap<Key, (Key, u64)>,
    kept: Waiting,
}

impl Sieve {
    /// Every queue comes before any event, as they do in a store.
    pub fn see_queue(&mut self, key: Key) {
        self.queues.insert(key.queued(0), (key, 0));
    }

    /// Keeps the event that is stored under `key`, and gives its new key.
    pub fn keep(&mut self, hasher: &mut Hasher, key: Key, event: &Event) -> io::Result<Key> {
        let (queue, count) =
            self.queues.get_mut(&key.first_queued()).ok_or_else(|| damaged(key))?;
        let wants_campaign = *queue == queue_key(hasher, Want::Campaign, event.campaign);
        self.kept.edit(if wants_campaign { Want::Campaign } else { Want::Rate }).events += 1;
        *count += 1;
        Ok(queue.queued(*count - 1))
    }

    /// Saves the queues that are left, and what `whole` knew of them.
    pub fn save(mut self, whole: &Waiting, records: &mut Records, hasher: &mut Hasher) {
        for want in [Want::Campaign, Want::Rate] {
            let mut count = |name: &str| {
                let queue = self.queues.get(&queue_key(hasher, want, name).queued(0));
                queue.map(|&(_, count)| count).filter(|&count| count > 0)
            };
            let (whole, kept) = (&whole.wants[want as usize], self.kept.edit(want));
            let listed = whole.listed.keys().filter_map(|name| Some((name.clone(), count(name)?)));
            kept.listed = listed.collect();
            kept.ready = whole.ready.iter().filter(|name| count(name).is_some()).cloned().collect();
        }
        for (key, tail) in self.queues.into_values().filter(|&(_, count)| count > 0) {
            records.save(key, &Ends { head: 0, tail });
        }
        records.save(Key::WAITING, &self.kept);
    }
}

impl Queues {
    fn list(&mut self, name: &str, events: u64) {
        if let Some(listed) = self.listed.get_mut(name) {
            *listed = events;
        } else if self.listed.len() < LISTED_MAX && name.len() <= ID_BYTES_MAX {
            self.listed.insert(name.into(), events);
        }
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
        Some(())
    }
}

impl Record for Ends {
    fn put(&self, out: &mut Writer) {
        out.number(self.head);
        out.number(self.tail);
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        (self.head, self.tail) = (from.number()?, from.number()?);
        (self.head < self.tail).then_some(())
    }
}
