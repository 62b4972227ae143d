//! Picks one shard's events out of the queues of whole books, and closes the gaps between them.

use std::collections::BTreeMap;
use std::io;

use super::{Dropped, Ends, Waiting, Want, queue_key};
use crate::Event;
use crate::records::key::{Hasher, Key};
use crate::records::{Records, damaged};

#[derive(Default)]
pub struct Sieve {
    /// By the key of each queue's place 0: its own key, and how many events it keeps.
    queues: BTreeMap<Key, (Key, u64)>,
    kept: Waiting,
}

impl Waiting {
    /// Whether the event that is stored under `key` was dropped by hand.
    pub fn is_dropped(&self, key: Key, event: &Event) -> bool {
        self.dropped.iter().any(|Dropped { campaign, queue, places }| {
            let keys = queue.queued(places.start)..queue.queued(places.end);
            campaign == event.campaign && keys.contains(&key)
        })
    }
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

    pub fn has_events(&self) -> bool {
        self.kept.wants.iter().any(|queues| queues.events > 0)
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
        for (key, tail) in self.queues.values().copied().filter(|&(_, count)| count > 0) {
            records.save(key, &Ends { tail, ..Ends::default() });
        }
        if self.has_events() {
            // The shard gets the whole log of arrivals, and passes over the queues that it lacks.
            (self.kept.arrivals, self.kept.first_arrival) =
                (whole.arrivals.clone(), whole.first_arrival);
        }
        records.save(Key::WAITING, &self.kept);
    }
}
