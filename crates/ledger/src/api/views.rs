//! What reading the books gives, in the shapes of the API.

use std::collections::BTreeMap;

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::question::Reason;
use super::settings::{AccountSettings, CampaignSettings};
use super::values::{Moment, Money};
use crate::state::waiting::LISTED_MAX;

/// Part of a list, in order of id.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Page<T> {
    /// This part.
    pub items: Vec<T>,
    /// The `after` that gives the next part, if there is one.
    pub next: Option<String>,
}

/// An account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "Account")]
pub struct AccountView {
    /// Its id.
    pub id: String,
    /// As they were last set.
    #[serde(flatten)]
    pub settings: AccountSettings,
    /// The ledger's.
    pub currency: String,
    /// Deposits less spend.
    pub balance: Money,
    /// The sum of them.
    pub deposits: Money,
    /// Of all its campaigns, with adjustments.
    pub spend: Money,
    /// Set aside for bids.
    pub held: Money,
    /// The sum of its campaigns' `expected`.
    #[serde(default, skip_serializing_if = "Money::is_zero")]
    pub expected: Money,
    /// What the media of its `cpc`, `cpi` and `cpa` campaigns has cost beyond their spend.
    #[serde(default, skip_serializing_if = "Money::is_zero")]
    pub unearned_media_cost: Money,
    /// How many it has.
    pub campaigns: u64,
}

/// A campaign.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "Campaign")]
pub struct CampaignView {
    /// Its id.
    pub id: String,
    /// As they were last set.
    #[serde(flatten)]
    pub settings: CampaignSettings,
    /// Whether it could spend anything now.
    pub status: Status,
    /// Set aside for bids.
    pub held: Money,
    /// What its unpriced impressions, and the outcomes still to come, are expected to add to spend.
    #[serde(default, skip_serializing_if = "Money::is_zero")]
    pub expected: Money,
    /// The share of bids that pacing lets pass.
    pub pass_rate: f64,
    /// With `even` pacing: what it should have spent today, by now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planned: Option<Money>,
    /// For all time.
    pub totals: Totals,
    /// By local date. Lists leave them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub days: Option<BTreeMap<Date, Totals>>,
}

/// Whether a campaign could spend anything now. It is written as `active`, or as the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It could.
    Active,
    /// It could not.
    Stopped(Reason),
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Active => serializer.serialize_str("active"),
            Self::Stopped(reason) => reason.serialize(serializer),
        }
    }
}

/// What a campaign did in a day, or in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Totals {
    /// Bids.
    pub bids: u64,
    /// Win notices.
    pub wins: u64,
    /// Loss notices.
    pub losses: u64,
    /// Impressions, priced or not.
    pub impressions: u64,
    /// Clicks.
    pub clicks: u64,
    /// Attributed conversions.
    pub conversions: u64,
    /// Attributed actions, of any name.
    pub actions: u64,
    /// Events of any type that had been counted before.
    pub duplicates: u64,
    /// Impressions that have no price yet.
    pub unpriced: u64,
    /// Impressions whose price was not believed, and has not been settled.
    pub disputed: u64,
    /// Conversions and actions that are not attributed yet.
    pub unattributed: u64,
    /// An estimate of the devices that had an impression.
    pub uniques: u64,
    /// What the impressions cost.
    pub media_cost: Money,
    /// What the advertiser pays.
    pub spend: Money,
    /// The part of that beyond a budget.
    pub overspend: Money,
}

/// An impression whose price was not believed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Dispute {
    /// Its auction.
    pub auction: String,
    /// The exchange of that auction.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub exchange: String,
    /// The impression's time.
    pub time: Moment,
    /// The CPM that was billed, in the ledger's currency.
    pub price: Money,
    /// The bid, at which it is booked. With none, it is unpriced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bid: Option<Money>,
}

/// An account's money, by UTC day of booking.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Statement {
    /// The account's id.
    pub account: String,
    /// The ledger's.
    pub currency: String,
    /// Before the first day.
    pub opening_balance: Money,
    /// After the last.
    pub closing_balance: Money,
    /// Those on which money moved, in order.
    pub days: Vec<StatementDay>,
}

/// One day of a statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct StatementDay {
    /// In UTC.
    #[schemars(with = "super::DateSchema")]
    pub date: Date,
    /// The sum of them.
    pub deposits: Money,
    /// With adjustments.
    pub spend: Money,
    /// At its end.
    pub balance: Money,
    /// Each deposit and adjustment, in the order of booking.
    pub entries: Vec<Entry>,
}

/// A deposit or an adjustment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Entry {
    /// Which.
    #[serde(rename = "type")]
    pub kind: EntryKind,
    /// The sender's.
    pub id: String,
    /// What it added to the deposits, or to the spend.
    pub amount: Money,
    /// When.
    pub booked_at: Moment,
    /// An adjustment's campaign.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub campaign: String,
    /// An adjustment's reason.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The time that an adjustment's spend is dated, if that is not when it was booked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Moment>,
    /// A hash of the time or the event that it was asked for, by which a retry is known.
    #[serde(skip)]
    pub(crate) subject: u64,
}

/// What an entry is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    /// A deposit.
    #[default]
    Deposit,
    /// A correction of spend.
    Adjustment,
}

/// The ledger as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Ledger")]
pub struct Overview {
    /// Of all its money.
    pub currency: String,
    /// How many.
    pub accounts: u64,
    /// How many.
    pub campaigns: u64,
    /// What became of every event.
    pub events: EventCounts,
    /// What the waiting ones wait for.
    pub waiting: WaitingView,
}

/// Every event that the ledger took is in exactly one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventCounts {
    /// Each has a row in the `ledger` stream.
    pub booked: u64,
    /// Counted before.
    pub duplicates: u64,
    /// Conversions and actions that follow nothing.
    pub unattributed: u64,
    /// Priced `AUDIT`.
    pub audits: u64,
    /// Dated before what the ledger remembers.
    pub too_old: u64,
    /// For their campaign, or for a rate.
    pub waiting: u64,
    /// They waited for `dedup_for` in vain.
    #[serde(default)]
    pub expired: u64,
    /// They waited, and were dropped by hand.
    #[serde(default)]
    pub dropped: u64,
    /// Booked, and then taken back by hand.
    #[serde(default)]
    pub reversed: u64,
}

/// The events that cannot be booked yet. The totals are exact, and each list has up to 1,000 names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Waiting")]
pub struct WaitingView {
    /// How many name an unknown campaign.
    pub for_campaign: u64,
    /// How many are in a currency with no rate.
    pub for_rate: u64,
    /// The former, by campaign.
    pub campaigns: BTreeMap<String, u64>,
    /// The latter, by currency.
    pub currencies: BTreeMap<String, u64>,
}

impl EventCounts {
    /// Adds those of another shard of the same ledger.
    pub(super) fn add(&mut self, other: EventCounts) {
        self.follow(EventCounts::default(), other);
    }

    /// Changes each count by as much as it differs between `from` and `to`.
    pub(crate) fn follow(&mut self, mut from: EventCounts, mut to: EventCounts) {
        for ((count, from), to) in self.each().into_iter().zip(from.each()).zip(to.each()) {
            *count = count.saturating_add(*to).saturating_sub(*from);
        }
    }

    fn each(&mut self) -> [&mut u64; 9] {
        let Self {
            booked,
            duplicates,
            unattributed,
            audits,
            too_old,
            waiting,
            expired,
            dropped,
            reversed,
        } = self;
        [booked, duplicates, unattributed, audits, too_old, waiting, expired, dropped, reversed]
    }
}

impl AccountView {
    /// As sinks get it.
    pub fn without_forecasts(self) -> Self {
        Self { expected: Money::ZERO, unearned_media_cost: Money::ZERO, ..self }
    }
}

impl CampaignView {
    /// As sinks get it.
    pub fn without_forecasts(self) -> Self {
        Self { expected: Money::ZERO, ..self }
    }
}

impl Overview {
    /// Adds that of another shard of the same ledger.
    pub fn add(&mut self, other: Overview) {
        let Overview { currency, accounts, campaigns, events, waiting: queues } = other;
        self.currency = currency;
        self.events.add(events);
        for (sum, more) in [
            (&mut self.accounts, accounts),
            (&mut self.campaigns, campaigns),
            (&mut self.waiting.for_campaign, queues.for_campaign),
            (&mut self.waiting.for_rate, queues.for_rate),
        ] {
            *sum = sum.saturating_add(more);
        }
        add_listed(&mut self.waiting.campaigns, queues.campaigns);
        add_listed(&mut self.waiting.currencies, queues.currencies);
    }
}

fn add_listed(sums: &mut BTreeMap<String, u64>, more: BTreeMap<String, u64>) {
    for (name, events) in more {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(events);
    }
    while sums.len() > LISTED_MAX {
        sums.pop_last();
    }
}
