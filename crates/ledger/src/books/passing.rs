//! Events that waited in one shard's books for a campaign of another's.

use std::io;

use super::{Books, Rows, Time};
use crate::records::codec::Blob;
use crate::state::waiting::Want;

impl Books {
    /// Each campaign's id, and its account's.
    pub fn campaign_accounts(&self) -> impl Iterator<Item = (&str, &str)> {
        let campaigns = self.campaigns.ids().iter().filter_map(|id| self.campaigns.find(id));
        campaigns.map(|number| &self.campaigns[number]).map(|c| (&*c.id, &*c.settings.account))
    }

    /// The campaigns that events wait for, and whether there are more than are listed.
    pub fn awaited_campaigns(&self) -> (Vec<String>, bool) {
        let waiting = self.waiting.view();
        let has_unlisted = waiting.campaigns.values().sum::<u64>() < waiting.for_campaign;
        (waiting.campaigns.into_keys().collect(), has_unlisted)
    }

    /// Takes out the oldest event that waits for a campaign, and says whether there was one. If it
    /// has expired, `event` is left empty. The step is not logged, so it suits only books that are
    /// never replayed.
    pub fn take_waiting(&mut self, campaign: &str, event: &mut Vec<u8>) -> io::Result<bool> {
        let (mut stored, now) = (Blob::default(), self.records.forgotten());
        let tables = (&mut self.records, &mut self.hasher);
        if !self.waiting.pop(tables, (Want::Campaign, campaign), &mut stored)? {
            return Ok(false);
        }
        event.clear();
        match self.unless_expired(now, &stored)? {
            Some((waited, _)) => waited.put(event),
            None => self.head.events.expired += 1,
        }
        Ok(true)
    }

    /// As [`book`](Self::book), for events that other books took in time, so none is too old.
    pub fn book_passed(&mut self, time: Time, events: &[u8], rows: Rows) -> io::Result<()> {
        self.book_alone(time, events, true, rows)
    }
}
