//! What an operator should know of the books as a whole. Its size does not grow with them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Money;
use super::views::EventCounts;

const IDS_MAX: usize = 3;

/// The ledger's totals, and what is wrong in it now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "LedgerStatus")]
pub struct Health {
    /// How many accounts there are.
    pub accounts: u64,
    /// How many campaigns there are.
    pub campaigns: u64,
    /// What became of every event.
    pub events: EventCounts,
    /// The sum of all campaigns' `overspend`, for all time.
    pub overspend: Money,
    /// How far the prepaid accounts of `accounts_below_zero` are below zero, in all.
    pub deficit: Money,
    /// The sum of all campaigns' `unpriced`, for all time.
    pub unpriced_impressions: u64,
    /// Campaigns whose overspend of today and yesterday is over 1% of their spend in those days.
    pub campaigns_overspent: Trouble,
    /// Campaigns with over 1% of their impressions of today and yesterday unpriced.
    pub campaigns_unpriced: Trouble,
    /// Prepaid accounts whose balance is below zero.
    pub accounts_below_zero: Trouble,
    /// Impressions whose price is in dispute. The ids are campaigns.
    pub disputed_impressions: Trouble,
    /// Events that wait for a campaign. The ids are the campaigns that they name.
    pub waiting_for_campaign: Trouble,
    /// Events that wait for a rate. The ids are currencies.
    pub waiting_for_rate: Trouble,
}

/// How many things have one kind of trouble, and where to start looking.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Trouble {
    /// Zero if all is well.
    pub count: u64,
    /// Up to three examples.
    pub ids: Vec<String>,
}

impl Trouble {
    /// The count, with the first of these ids as its examples.
    pub(crate) fn of(count: u64, ids: impl Iterator<Item = String>) -> Self {
        Self { count, ids: ids.take(IDS_MAX).collect() }
    }

    /// Adds the things of one account or campaign.
    pub(crate) fn note(&mut self, id: &str, count: u64) {
        self.count += count;
        if count > 0 && self.ids.len() < IDS_MAX {
            self.ids.push(id.into());
        }
    }

    fn add(&mut self, other: &Trouble) {
        self.count = self.count.saturating_add(other.count);
        self.ids.extend_from_slice(&other.ids);
        self.ids.sort();
        self.ids.dedup();
        self.ids.truncate(IDS_MAX);
    }
}

impl Health {
    /// That of several shards of one ledger, or `None` if there are none.
    pub fn sum<'a>(mut shards: impl Iterator<Item = &'a Health>) -> Option<Health> {
        let mut sum = shards.next()?.clone();
        shards.for_each(|shard| sum.add(shard));
        Some(sum)
    }

    fn add(&mut self, other: &Health) {
        self.accounts = self.accounts.saturating_add(other.accounts);
        self.campaigns = self.campaigns.saturating_add(other.campaigns);
        self.events.add(other.events);
        self.overspend += other.overspend;
        self.deficit += other.deficit;
        self.unpriced_impressions =
            self.unpriced_impressions.saturating_add(other.unpriced_impressions);
        self.campaigns_overspent.add(&other.campaigns_overspent);
        self.campaigns_unpriced.add(&other.campaigns_unpriced);
        self.accounts_below_zero.add(&other.accounts_below_zero);
        self.disputed_impressions.add(&other.disputed_impressions);
        self.waiting_for_campaign.add(&other.waiting_for_campaign);
        self.waiting_for_rate.add(&other.waiting_for_rate);
    }
}
