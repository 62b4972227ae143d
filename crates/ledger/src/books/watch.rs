//! Finds the accounts and campaigns that have changed, a few at a time.
//!
//! Time alone ends holds, days and schedules, so each is looked at in turn and its fingerprint
//! compared with the last. Booking an event therefore costs nothing more.

use std::hash::{BuildHasher, Hash};
use std::io;

use bidtally_expr::Nanos;
use foldhash::quality::FixedState;

use super::Books;
use crate::{AccountView, CampaignView, Status, Totals};

/// These bound one look, so that it delays no decision for long.
const LOOKED_AT_MAX: usize = 1024;
const FOUND_MAX: usize = 64;

/// What one reader has seen of open books. A new one finds everything changed.
#[derive(Debug, Default)]
pub struct Watch {
    /// Fingerprints, by number.
    accounts: Vec<u64>,
    campaigns: Vec<u64>,
    /// How many of each this round has looked at.
    next_account: u32,
    next_campaign: u32,
}

/// What one look found.
#[derive(Debug, Default)]
pub struct Changed {
    /// With no forecasts, which move with the clock.
    pub accounts: Vec<AccountView>,
    /// The same, and with no `days`. `planned` moves with the clock, and is no change by itself.
    pub campaigns: Vec<CampaignView>,
    /// Whether it ends a round of all of them. The next look begins another.
    pub is_last: bool,
}

impl Books {
    /// Looks at the next accounts and campaigns.
    pub fn look(&mut self, watch: &mut Watch, now: Nanos) -> io::Result<Changed> {
        let mut changed = Changed::default();
        for _ in 0..LOOKED_AT_MAX {
            let (account, campaign) = (watch.next_account, watch.next_campaign);
            if changed.accounts.len() + changed.campaigns.len() == FOUND_MAX {
                break;
            } else if account < self.accounts.len() {
                watch.next_account += 1;
                if self.accounts.has(account)
                    && differs(&mut watch.accounts, account, self.account_fingerprint(account, now))
                {
                    let id = self.accounts[account].id.clone();
                    changed
                        .accounts
                        .extend(self.account(&id, now)?.map(AccountView::without_forecasts));
                }
            } else if campaign < self.campaigns.len() {
                watch.next_campaign += 1;
                if !self.campaigns.has(campaign) {
                    continue;
                }
                let fingerprint = self.campaign_fingerprint(campaign, now)?;
                if differs(&mut watch.campaigns, campaign, fingerprint) {
                    changed.campaigns.push(self.summary(campaign, now)?.without_forecasts());
                }
            } else {
                (watch.next_account, watch.next_campaign, changed.is_last) = (0, 0, true);
                break;
            }
        }
        Ok(changed)
    }

    fn account_fingerprint(&self, number: u32, now: Nanos) -> u64 {
        let account = &self.accounts[number];
        let money = [account.deposits, account.spend, account.held.sum(self.live(now))];
        self.fingerprint((account.settings_edits, account.campaigns.len(), money.map(|sum| sum.0)))
    }

    fn campaign_fingerprint(&mut self, number: u32, now: Nanos) -> io::Result<u64> {
        let reason = match self.status(number, now)? {
            Status::Active => None,
            Status::Stopped(reason) => Some(reason as u8),
        };
        let campaign = &self.campaigns[number];
        // The uniques change only with the impressions.
        let Totals { bids, wins, losses, impressions, clicks, conversions, actions, .. } =
            *campaign.tally.counts();
        let Totals { duplicates, unpriced, unattributed, media_cost, spend, overspend, .. } =
            *campaign.tally.counts();
        let money = [media_cost, spend, overspend, campaign.held.sum(self.live(now))];
        Ok(self.fingerprint((
            (campaign.settings_edits, reason, campaign.pacer.pass_rate().to_bits()),
            [bids, wins, losses, impressions, clicks, conversions, actions],
            [duplicates, unpriced, unattributed, campaign.tally.counts().disputed],
            money.map(|sum| sum.0),
        )))
    }

    fn fingerprint(&self, state: impl Hash) -> u64 {
        FixedState::with_seed(self.head.seed).hash_one(state)
    }
}

/// Notes a fingerprint. Numbers come in order, so a new one is past the end.
fn differs(seen: &mut Vec<u64>, number: u32, fingerprint: u64) -> bool {
    match seen.get_mut(number as usize) {
        Some(last) => std::mem::replace(last, fingerprint) != fingerprint,
        None => {
            seen.resize(number as usize + 1, fingerprint);
            true
        }
    }
}
