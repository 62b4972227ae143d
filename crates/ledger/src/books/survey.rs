//! Adds up the [`Health`] of the books, a slice of accounts or campaigns at a time.

use std::io;

use bidtally_expr::Nanos;

use super::Books;
use super::upkeep::VISITS_PER_SLICE;
use crate::{Health, Money, Trouble};

/// A campaign is in trouble when more than one part in so many is overspent, or unpriced. Less is
/// usual: a price may follow its impression, and a paid click may cross a budget.
const TOLERATED_ONE_IN: u64 = 100;

/// One pass over the books.
#[derive(Default)]
pub struct Survey {
    next_account: u32,
    next_campaign: u32,
    health: Health,
}

impl Books {
    /// Looks at the next accounts and campaigns, and gives the result once it has seen them all.
    pub fn survey(&mut self, survey: &mut Survey, now: Nanos) -> io::Result<Option<Health>> {
        let Survey { next_account, next_campaign, health } = survey;
        for _ in 0..VISITS_PER_SLICE {
            if *next_account < self.accounts.len() {
                self.survey_account(*next_account, health);
                *next_account += 1;
            } else if *next_campaign < self.campaigns.len() {
                self.survey_campaign(*next_campaign, now, health)?;
                *next_campaign += 1;
            } else {
                let overview = self.overview()?;
                let waiting = overview.waiting;
                return Ok(Some(Health {
                    accounts: overview.accounts,
                    campaigns: overview.campaigns,
                    events: overview.events,
                    waiting_for_campaign: Trouble::of(
                        waiting.for_campaign,
                        waiting.campaigns.into_keys(),
                    ),
                    waiting_for_rate: Trouble::of(waiting.for_rate, waiting.currencies.into_keys()),
                    ..std::mem::take(survey).health
                }));
            }
        }
        Ok(None)
    }

    fn survey_account(&self, number: u32, health: &mut Health) {
        if !self.accounts.has(number) {
            return;
        }
        let account = &self.accounts[number];
        if account.settings.prepaid && account.balance() < Money::ZERO {
            health.accounts_below_zero.note(&account.id, 1);
            health.deficit = health.deficit - account.balance();
        }
    }

    fn survey_campaign(&mut self, number: u32, now: Nanos, health: &mut Health) -> io::Result<()> {
        if !self.campaigns.has(number) {
            return Ok(());
        }
        let campaign = self.campaigns.cached(number);
        let lifetime = *campaign.tally.counts();
        health.overspend += lifetime.overspend;
        health.unpriced_impressions += lifetime.unpriced;
        health.disputed_impressions.note(&campaign.id, lifetime.disputed);
        if lifetime.overspend.is_zero() && lifetime.unpriced == 0 {
            return Ok(());
        }
        // Lifetime totals would blame it for ever. Yesterday counts, since events come late.
        let today = campaign.calendar.day(now);
        let before = campaign.tally.of_day(&mut self.records, today.saturating_sub(1))?;
        let latest = campaign.tally.of_day(&mut self.records, today)?;
        let tolerated = Money((before.spend + latest.spend).0.div_count(TOLERATED_ONE_IN));
        let is_overspent = before.overspend + latest.overspend > tolerated.max(Money::ZERO);
        health.campaigns_overspent.note(&campaign.id, is_overspent.into());
        let tolerated = (before.impressions + latest.impressions) / TOLERATED_ONE_IN;
        let is_unpriced = before.unpriced + latest.unpriced > tolerated;
        health.campaigns_unpriced.note(&campaign.id, is_unpriced.into());
        Ok(())
    }
}
