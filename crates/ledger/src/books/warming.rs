//! Starts the memory loads of an event or a candidate ahead of its turn, so that nothing waits.
//!
//! That takes three stages, since each finds its addresses in what the one before has loaded.
//! Nothing here changes the books, or any result.

use super::Books;
use crate::records::key::Key;
use crate::warm::warm;
use crate::{Candidate, Event, Kind};

pub(super) const STAGES: usize = 3;
/// More candidates would not stay in the cache until they are judged.
const CANDIDATES_MAX: usize = 32;

/// What an event or a candidate will read.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    campaign: u32,
    /// Whether it reads or changes spend.
    is_priced: bool,
    auction: Option<Key>,
    holds: Option<Key>,
    device: Option<Key>,
}

impl Books {
    #[inline]
    pub(super) fn needs_of(&mut self, event: &Event, campaign: u32) -> Needs {
        let is_priced = event.kind >= Kind::Impression;
        let auction = Some(self.auction_key(campaign, event.exchange, event.auction));
        let device = if is_priced { self.hasher.device(event.device) } else { None };
        Needs { campaign, is_priced, auction, holds: None, device }
    }

    /// `holds` is the key of the auction's holds, if it is to take one.
    pub(super) fn warm_candidates(
        &mut self,
        candidates: &[Candidate],
        (device, mut holds): (Option<Key>, Option<Key>),
    ) {
        let (mut all, mut len) = ([Needs::default(); CANDIDATES_MAX], 0);
        for candidate in candidates.iter().take(CANDIDATES_MAX) {
            let Some(campaign) = self.campaigns.find(&candidate.campaign) else { continue };
            let holds = holds.take();
            (all[len], len) =
                (Needs { campaign, is_priced: true, auction: None, holds, device }, len + 1);
        }
        for stage in 0..STAGES {
            all[..len].iter().for_each(|needs| self.warm(needs, stage));
        }
    }

    #[inline(always)]
    pub(super) fn warm(&mut self, needs: &Needs, stage: usize) {
        let Needs { campaign: number, is_priced, auction, holds, device } = *needs;
        let campaign = &self.campaigns[number];
        campaign.warm(stage, is_priced);
        let own = [auction, holds, device.map(|device| device.in_campaign(number))];
        if stage == 0 {
            return own.into_iter().flatten().for_each(|key| self.records.warm_slot(key));
        }
        let account = &self.accounts[campaign.account];
        if stage == 1 {
            account.warm(is_priced);
            return own.into_iter().flatten().for_each(|key| self.records.warm_value(key));
        }
        warm(&*account.id);
        if let Some(device) = device.filter(|_| !account.settings.caps.is_empty()) {
            self.records.warm_value(device.in_account(campaign.account));
        }
        if is_priced {
            account.held.warm();
        }
    }
}
