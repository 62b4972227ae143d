//! What stands against a campaign's budgets and its account's balance.
//!
//! Spend does, and so does all that is on its way: holds, impressions with no price yet, outcomes
//! and late impressions that are still expected, and the media cost of a campaign that sells
//! outcomes.

use std::io;

use bidtally_expr::{Decimal, Nanos};

use super::Books;
use crate::records::codec::SECOND;
use crate::state::account::Owed;
use crate::state::campaign::Campaign;
use crate::state::sale::Bid;
use crate::state::usage::{Period, Usage};
use crate::{CampaignSettings, Day, Money, Pacing, Reason, Status};

/// A lone bid that costs this many times a usual one says nothing of the campaign's status.
const DEAR_FACTOR: i64 = 10;

/// Near a period's end a new impression adds little to it, and to stop buying starves the next
/// one. The forecast may then pass the budget by up to one part in this many.
const SPILL_PARTS: u64 = 33;

/// How old the outlook of a campaign that nobody asks about may grow.
const IDLE_SLACK: Nanos = 10 * SECOND;

#[derive(Clone, Copy)]
struct Limit {
    reason: Reason,
    amount: Money,
    /// What is left of it, holds aside.
    left: Money,
    held: Money,
}

impl Campaign {
    /// The media cost of a period's impressions that have no price and no known bid. Each counts as
    /// dear as the bid that is `asked` about, or else the cheapest that lately was.
    #[inline]
    fn blind_cost(&self, usage: &Usage, asked: Option<Bid>) -> Money {
        let is_heeded = || {
            !self.sells_outcomes() || self.limits_media() || self.prospects.outlook().each.is_zero()
        };
        if usage.blind <= 0 || !is_heeded() {
            return Money::ZERO;
        }
        let bid = asked.or_else(|| self.asks.last_cheapest()).unwrap_or_default();
        bid.cost().max(self.last_cost).times(usage.blind)
    }

    /// A period's spend with that of its unpriced impressions, and the media cost that is limited.
    #[inline]
    fn incurred(&self, usage: &Usage, asked: Option<Bid>) -> [Money; 2] {
        let (spend, blind) = (usage.spend + usage.unpriced, self.blind_cost(usage, asked));
        match self.sells_outcomes() {
            true if self.limits_media() => [spend, usage.media_cost + blind],
            true => [spend, blind],
            false if blind.is_zero() => [spend, Money::ZERO],
            false => [spend + self.tariff().marked_up(blind), Money::ZERO],
        }
    }

    /// What stands against a period's budget. `to_come` is the spend of the outcomes that will be
    /// dated in the period.
    #[inline]
    fn drawn(&self, usage: &Usage, to_come: Money, asked: Option<Bid>) -> Money {
        let [mut drawn, media_cost] = self.incurred(usage, asked);
        if self.sells_outcomes() {
            // Outcomes may fall in later periods, so no period may buy more than its budget's worth.
            drawn = (drawn + to_come).max(self.bought(usage)).max(media_cost);
        }
        drawn + self.prospects.outlook().late
    }

    /// The spend that a period's impressions bring, whenever it is dated.
    #[inline]
    fn bought(&self, usage: &Usage) -> Money {
        let outlook = self.prospects.outlook();
        let most = usage.spend + usage.unpriced + outlook.outcomes[Period::Lifetime as usize];
        outlook.each.times(usage.impressions).min(most)
    }

    #[inline]
    fn owes(&self, asked: Option<Bid>) -> Owed {
        let (usage, outlook) = (self.tally.lifetime(), self.prospects.outlook());
        let [spend, media_cost] = self.incurred(usage, asked);
        let spend = spend + outlook.outcomes[Period::Lifetime as usize];
        let unearned = if media_cost.is_zero() { media_cost } else { media_cost - spend };
        Owed { expected: spend - usage.spend + outlook.late, unearned: unearned.max(Money::ZERO) }
    }
}

impl Books {
    /// Brings a campaign's part of its account's sums up to date.
    #[inline]
    pub(super) fn tell_account(&mut self, number: u32) {
        let campaign = self.campaigns.cached(number);
        let owed = campaign.owes(None);
        if owed != campaign.owed {
            let before = std::mem::replace(&mut campaign.owed, owed);
            self.accounts.cached(campaign.account).owed.replace(before, owed);
        }
    }

    /// Brings a campaign's outlook up to `now`, unless it held until `slack` ago.
    #[inline]
    pub(super) fn look_ahead(&mut self, number: u32, now: Nanos, slack: Nanos) {
        let live = self.live(now);
        self.campaigns.cached(number).look_ahead(now, live, slack);
        self.tell_account(number);
    }

    /// Brings a campaign's pacer and forecasts up to `now`.
    pub(super) fn refresh(&mut self, number: u32, now: Nanos) {
        self.look_ahead(number, now, IDLE_SLACK);
        // A store that cannot be read fails the campaign's next decision, which can say so.
        if let Ok(Some(day)) = self.paced_day(number, now) {
            self.campaigns.cached(number).pacer.tick(now, &day);
        }
    }

    pub(super) fn configure_campaign(
        &mut self,
        now: Nanos,
        number: u32,
        settings: &CampaignSettings,
    ) -> io::Result<()> {
        self.campaigns.edit(number).configure(&mut self.records, now, settings.clone())?;
        self.look_ahead(number, now, 0);
        Ok(())
    }

    #[inline]
    fn halt(&self, number: u32, now: Nanos) -> Option<Reason> {
        let campaign = &self.campaigns[number];
        let schedule = (!campaign.is_scheduled(now)).then_some(Reason::Schedule);
        campaign.settings.paused.then_some(Reason::Paused).or(schedule)
    }

    /// In the order of their reasons.
    #[inline]
    fn limits(
        &mut self,
        number: u32,
        now: Nanos,
        asked: Option<Bid>,
    ) -> io::Result<[Option<Limit>; 4]> {
        if self.campaigns[number].prospects.is_in_use() {
            self.look_ahead(number, now, 0);
        }
        let (live, campaign) = (self.live(now), self.campaigns.cached(number));
        let (usage, budget) = (campaign.usage(&mut self.records, now)?, campaign.settings.budget);
        let account = &self.accounts[campaign.account];
        let balance = account.settings.prepaid.then(|| {
            let mut owed = account.owed;
            if usage[Period::Lifetime as usize].blind > 0 {
                owed.replace(campaign.owed, campaign.owes(asked));
            }
            let (left, held) =
                (account.balance() - owed.expected - owed.unearned, account.held.sum(live));
            Limit { reason: Reason::Balance, amount: account.deposits, left, held }
        });
        let (held, to_come) = (campaign.held.sum(live), campaign.prospects.outlook().outcomes);
        let of = |period: Period, amount: Option<Money>, reason| {
            let amount = amount?;
            let mut to_come = to_come[period as usize];
            if !to_come.is_zero() {
                to_come = to_come
                    - campaign.prospects.spill(period).min(Money(amount.0.div_count(SPILL_PARTS)));
            }
            let drawn = campaign.drawn(&usage[period as usize], to_come, asked);
            Some(Limit { reason, amount, left: amount - drawn, held })
        };
        Ok([
            balance,
            of(Period::Lifetime, budget.lifetime, Reason::LifetimeBudget),
            of(Period::Day, budget.daily, Reason::DailyBudget),
            of(Period::Hour, budget.hourly, Reason::HourlyBudget),
        ])
    }

    /// What a bid would draw on the limits, or why the campaign may not make it.
    #[inline]
    pub(super) fn afford(
        &mut self,
        number: u32,
        now: Nanos,
        bid: Bid,
    ) -> io::Result<Result<Money, Reason>> {
        if let Some(reason) = self.halt(number, now) {
            return Ok(Err(reason));
        }
        let limits = self.limits(number, now, Some(bid))?;
        let campaign = self.campaigns.cached(number);
        let (stake, is_news) = (campaign.stake(bid), campaign.asks.add(now, bid));
        if is_news {
            self.tell_account(number);
        }
        let Some(limit) = limits.iter().flatten().find(|limit| limit.held + stake > limit.left)
        else {
            return Ok(Ok(stake));
        };
        if is_news {
            // The status may now rest on this bid, and should be the same after a restart.
            self.campaigns.edit(number);
        }
        Ok(Err(limit.reason))
    }

    /// Stopped for lack of money while what is left, holds aside, is below the cheapest recent bid.
    pub(super) fn status(&mut self, number: u32, now: Nanos) -> io::Result<Status> {
        if let Some(reason) = self.halt(number, now) {
            return Ok(Status::Stopped(reason));
        }
        let campaign = &self.campaigns[number];
        let (mut bid, is_one_of_many) = campaign.asks.cheapest(now).unwrap_or_default();
        let usual_cpm = match campaign.last_cost {
            Money::ZERO => self.max_cpm.per_mille(),
            cost => cost.times(1000),
        };
        let usual = Bid { cpm: usual_cpm, quantity: None };
        if !is_one_of_many && bid.cost() > usual.cost().times(DEAR_FACTOR) {
            bid = usual;
        }
        let (limits, least) = (self.limits(number, now, Some(bid))?, Money(Decimal(1)));
        let campaign = &self.campaigns[number];
        let stake = if bid == Bid::default() { least } else { campaign.stake(bid).max(least) };
        let is_spent = |limit: &&Limit| {
            let is_mostly_left = limit.left >= least && limit.left + limit.left >= limit.amount;
            limit.left < stake && (is_one_of_many || !is_mostly_left)
        };
        let spent = limits.iter().flatten().find(is_spent);
        Ok(spent.map_or(Status::Active, |limit| Status::Stopped(limit.reason)))
    }

    /// `None` unless the campaign is paced today. It is paced on what it has bought.
    pub(super) fn paced_day(&mut self, number: u32, now: Nanos) -> io::Result<Option<Day>> {
        if self.campaigns[number].settings.pacing != Pacing::Even {
            return Ok(None);
        }
        let (live, campaign) = (self.live(now), self.campaigns.cached(number));
        let [_, mut today, _] = campaign.usage(&mut self.records, now)?;
        if !campaign.prospects.outlook().each.is_zero() {
            // Yesterday's late outcomes say nothing of how fast today is being bought.
            today.spend = campaign.bought(&today);
        }
        let spent = campaign.drawn(&today, Money::ZERO, None);
        Ok(campaign.paced_day(now, spent, campaign.held.sum(live)))
    }
}
