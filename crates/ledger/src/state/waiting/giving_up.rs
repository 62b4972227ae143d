//! Takes out the events that have expired, or were dropped by hand, a few at a time.

use std::io;

use super::{Arrival, Dropped, Ends, Waiting, Want, arrival_key, queue_key, unpack};
use crate::records::Records;
use crate::records::codec::{Blob, Seconds, seconds};
use crate::records::key::{Hasher, Key};

impl Waiting {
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
}
