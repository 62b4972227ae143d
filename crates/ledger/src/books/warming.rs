//! Starts the memory loads of several events or candidates at once, so that their misses overlap.
//!
//! Nothing here changes the books, or any result.

use std::hint::black_box;

use super::Books;
use crate::records::key::{Family, Key};
use crate::{Candidate, Event, Kind};

/// Enough to overlap, and few enough to stay in the cache until they are used.
pub(super) const GROUP_MAX: usize = 32;

impl Books {
    /// Gives the number of each event's campaign, if there is one.
    pub(super) fn warm_events(&mut self, events: &[Event]) -> [Option<u32>; GROUP_MAX] {
        let numbers = self.warm_campaigns(events.iter().map(|event| event.campaign));
        let (mut keys, mut len) = ([Key::default(); 3 * GROUP_MAX], 0);
        let mut add = |key| (keys[len], len) = (key, len + 1);
        for (event, number) in events.iter().zip(numbers) {
            let Some(number) = number else { continue };
            let ids = [event.exchange.as_bytes(), event.auction.as_bytes()];
            add(self.hasher.key(Family::Auction, number, 0, &ids));
            if event.kind >= Kind::Impression
                && let Some(device) = self.hasher.device(event.device)
            {
                add(device.in_campaign(number));
                let account = &self.accounts[self.campaigns[number].account];
                if !account.settings.caps.is_empty() {
                    add(device.in_account(account.number));
                }
            }
        }
        self.records.warm(&keys[..len]);
        numbers
    }

    pub(super) fn warm_candidates(&mut self, candidates: &[Candidate], device: Option<Key>) {
        let numbers =
            self.warm_campaigns(candidates.iter().map(|candidate| &candidate.campaign[..]));
        let Some(device) = device else { return };
        let (mut keys, mut len) = ([Key::default(); 2 * GROUP_MAX], 0);
        let mut add = |key| (keys[len], len) = (key, len + 1);
        for campaign in numbers.iter().flatten().map(|&number| &self.campaigns[number]) {
            if !campaign.settings.caps.is_empty() {
                add(device.in_campaign(campaign.number));
            }
            if !self.accounts[campaign.account].settings.caps.is_empty() {
                add(device.in_account(campaign.account));
            }
        }
        self.records.warm(&keys[..len]);
    }

    fn warm_campaigns<'a>(&self, ids: impl Iterator<Item = &'a str>) -> [Option<u32>; GROUP_MAX] {
        let mut numbers = [None; GROUP_MAX];
        for (number, id) in numbers.iter_mut().zip(ids) {
            *number = self.campaigns.find(id);
        }
        let campaigns = || numbers.iter().flatten().map(|&number| &self.campaigns[number]);
        campaigns().for_each(|campaign| campaign.warm());
        // These addresses come from the loads above.
        for campaign in campaigns() {
            campaign.tally.warm();
            campaign.held.warm();
            black_box(campaign.exchanges.last().map(|exchange| exchange.name.len()));
            let account = &self.accounts[campaign.account];
            account.held.warm();
            black_box((
                account.balance(),
                account.settings.prepaid,
                account.id.as_bytes().first().copied(),
            ));
        }
        numbers
    }
}
