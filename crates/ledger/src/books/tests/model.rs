//! The rules at their plainest: every answer is worked out afresh from all that ever came.
//!
//! It forgets nothing but bids and losses, knows every campaign and rate, and tracks no overspend.
//! It makes no forecast, and needs events whose ids and prices do not contradict each other.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::random::account_of;
use super::*;

pub struct Naive {
    pub terms: Terms,
    pub accounts: BTreeMap<String, (AccountSettings, Money)>,
    pub campaigns: BTreeMap<String, CampaignSettings>,
    /// Each with its arrival, and whether it was the first of its copies.
    pub events: Vec<(Event<'static>, Nanos, bool)>,
    pub adjustments: Vec<(&'static str, Nanos, Money)>,
    pub holds: Vec<NaiveHold>,
    /// Each win or impression that met a hold, and that hold's price.
    pub held_bids: Vec<(Event<'static>, Money)>,
    /// By campaign: the spend of late impressions that the books expect, their last cost, and the
    /// cost of the cheapest bid that they were last asked about.
    pub told: BTreeMap<&'static str, [Money; 3]>,
}

pub struct NaiveHold {
    price: Money,
    highest: Money,
    campaign: &'static str,
    auction: &'static str,
    device: &'static str,
    amount: Money,
    end: Nanos,
    is_open: bool,
    is_won: bool,
}

fn same_auction(a: &Event, b: &Event) -> bool {
    !a.auction.is_empty()
        && (a.campaign, a.exchange, a.auction) == (b.campaign, b.exchange, b.auction)
}

fn same_device(a: &Event, b: &Event) -> bool {
    !a.device.is_empty() && (a.campaign, a.device) == (b.campaign, b.device)
}

fn same_subject(a: &Event, b: &Event) -> bool {
    same_device(a, b) || same_auction(a, b)
}

fn is_copy(a: &Event, b: &Event) -> bool {
    match a.kind {
        _ if a.kind != b.kind => false,
        Bid | Win | Loss | Impression => same_auction(a, b),
        _ if a.event_id != b.event_id => false,
        _ if !a.event_id.is_empty() => account_of(a.campaign) == account_of(b.campaign),
        Click => same_auction(a, b),
        // Which of them counts is not a matter of arrival.
        Conversion => false,
        Action => same_subject(a, b) && (a.name, a.time) == (b.name, b.time),
    }
}

impl Naive {
    pub fn add(&mut self, event: Event<'static>, now: Nanos) {
        let wait = nanos(self.terms.billing_wait);
        let is_first = !self.events.iter().any(|&(known, arrival, is_first)| {
            let is_forgotten =
                matches!(known.kind, Bid | Loss) && now > arrival.max(known.time) + wait;
            is_first && !is_forgotten && is_copy(&known, &event)
        });
        self.events.push((event, now, is_first));
        let is_own = |hold: &&mut NaiveHold| {
            (hold.campaign, hold.auction) == (event.campaign, event.auction)
        };
        let Some(hold) =
            self.holds.iter_mut().rfind(is_own).filter(|hold| hold.is_open || now < hold.end)
        else {
            return;
        };
        match event.kind {
            Win if hold.is_open && !hold.is_won => (hold.is_won, hold.end) = (true, now + wait),
            Impression | Loss => hold.is_open = false,
            _ => {}
        }
        self.held_bids
            .extend(matches!(event.kind, Win | Impression).then_some((event, hold.highest)));
    }

    /// Whether a conversion is the one that stands for its install.
    fn is_first_install(&self, event: &Event) -> bool {
        let all = || {
            self.counted().filter(|other| other.kind == Conversion && same_subject(event, other))
        };
        let billed = all().filter(|other| self.is_attributed(other)).min_by_key(|other| other.time);
        let is_organic = |other: &&Event| {
            billed.is_none_or(|billed| other.time < billed.time && other.auction.is_empty())
        };
        let organic = all().filter(is_organic).min_by_key(|other| other.time);
        billed.into_iter().chain(organic).any(|first| std::ptr::eq(first, event))
    }

    fn counted(&self) -> impl Iterator<Item = &Event<'static>> {
        self.events.iter().filter(|(_, _, is_first)| *is_first).map(|(event, ..)| event)
    }

    fn is_attributed(&self, event: &Event) -> bool {
        let mut related =
            self.counted().filter(|other| same_auction(event, other) || same_device(event, other));
        let follows =
            |other: &Event, window| (0..=nanos(window)).contains(&(event.time - other.time));
        match event.kind {
            Conversion if self.campaigns[event.campaign].attribution == Attribution::Sender => true,
            Conversion => related.any(|other| match other.kind {
                Click => follows(other, self.terms.click_window),
                Impression => follows(other, self.terms.view_window),
                _ => false,
            }),
            Action => related.any(|other| {
                let is_in_time = event.time - other.time <= nanos(self.terms.action_window);
                other.kind == Conversion && is_in_time && self.is_attributed(other)
            }),
            _ => true,
        }
    }

    fn cpm(&self, event: &Event) -> Option<Money> {
        let Price::Cpm(cpm) = event.price else { return None };
        let rate = self.terms.rates.get(event.currency).copied().unwrap_or(money("1").0);
        cpm.checked_mul(rate).map(Money)
    }

    /// What `read` finds in the impression or its copies, or else in the auction's wins.
    fn said<T>(&self, impression: &Event, read: impl Fn(&Event) -> Option<T>) -> Option<T> {
        let of_kind = |kind| {
            self.events
                .iter()
                .map(|(event, ..)| event)
                .filter(move |other| other.kind == kind && same_auction(impression, other))
        };
        of_kind(Impression).chain(of_kind(Win)).find_map(read)
    }

    fn bid(&self, impression: &Event) -> Option<Money> {
        let sent = self.events.iter().filter(|(event, ..)| event.kind == Bid);
        let sent = sent.filter_map(|(event, ..)| Some((*event, self.cpm(event)?)));
        let bids = sent.chain(self.held_bids.iter().copied());
        bids.filter(|(event, cpm)| same_auction(impression, event) && !cpm.is_zero())
            .map(|(_, cpm)| cpm)
            .max()
    }

    fn per_showing(&self, impression: &Event, cpm: Money) -> Money {
        let quantity = self.said(impression, |notice| notice.quantity).unwrap_or(Quantity::ONE);
        Money(cpm.0.checked_mul(quantity.0).unwrap().div_count(1000))
    }

    /// An impression's cost, and whether it is disputed.
    fn cost(&self, impression: &Event) -> Option<(Money, bool)> {
        let price = self.said(impression, |notice| self.cpm(notice))?;
        let bid = self.bid(impression).filter(|&bid| price > bid + bid);
        Some((self.per_showing(impression, bid.unwrap_or(price)), bid.is_some()))
    }

    fn marked_up(&self, campaign: &str, cost: Money) -> Money {
        let pricing = &self.campaigns[campaign].pricing;
        let markup = pricing.margin.unwrap_or_default() + money("1");
        if pricing.model == Model::Media {
            Money(cost.0.checked_mul(markup.0).unwrap())
        } else {
            Money::ZERO
        }
    }

    /// The spend of unpriced impressions at their bids, and how many have no known bid.
    fn unpriced(&self, campaign: &str, keep: &dyn Fn(Nanos) -> bool) -> (Money, i64) {
        let shown = self.counted().filter(|event| {
            event.kind == Impression && event.campaign == campaign && keep(event.time)
        });
        shown.filter(|event| self.cost(event).is_none()).fold(
            (Money::ZERO, 0),
            |(sum, blind), event| match self.bid(event) {
                Some(bid) => (sum + self.marked_up(campaign, self.per_showing(event, bid)), blind),
                None => {
                    (sum, blind + i64::from(self.campaigns[campaign].pricing.model == Model::Media))
                }
            },
        )
    }

    fn spend(&self, event: &Event, cost: Money) -> Money {
        let pricing = &self.campaigns[event.campaign].pricing;
        let [fee, rate] = [pricing.fee_cpm, pricing.rate].map(Option::unwrap_or_default);
        match (pricing.model, event.kind) {
            (Model::Media, Impression) => {
                self.marked_up(event.campaign, cost) + self.per_showing(event, fee)
            }
            (Model::Cpm, Impression) => self.per_showing(event, rate),
            (Model::Cpc, Click) | (Model::Cpi, Conversion) => rate,
            (Model::Cpa, Action) if pricing.action.as_deref() == Some(event.name) => rate,
            _ => Money::ZERO,
        }
    }

    /// The totals of a campaign's events at the times that pass `keep`.
    pub fn totals(&self, campaign: &str, keep: impl Fn(Nanos) -> bool) -> Totals {
        let (mut totals, mut devices) = (Totals::default(), BTreeSet::new());
        for (event, _, is_first) in &self.events {
            if event.campaign != campaign || !keep(event.time) {
                continue;
            }
            let is_first = *is_first && (event.kind != Conversion || self.is_first_install(event));
            if !is_first || !self.is_attributed(event) {
                *if is_first { &mut totals.unattributed } else { &mut totals.duplicates } += 1;
                continue;
            }
            let Totals { bids, wins, losses, impressions, clicks, conversions, actions, .. } =
                &mut totals;
            *[bids, wins, losses, impressions, clicks, conversions, actions]
                [event.kind as usize] += 1;
            let cost =
                if event.kind == Impression { self.cost(event) } else { Some(<_>::default()) };
            totals.unpriced += u64::from(cost.is_none());
            let (cost, is_disputed) = cost.unwrap_or_default();
            totals.disputed += u64::from(is_disputed);
            totals.media_cost += cost;
            totals.spend += self.spend(event, cost);
            devices.extend(
                (event.kind == Impression && !event.device.is_empty()).then_some(event.device),
            );
        }
        let adjustments =
            self.adjustments.iter().filter(|&&(id, time, _)| id == campaign && keep(time));
        adjustments.for_each(|&(_, _, amount)| totals.spend += amount);
        Totals { uniques: devices.len() as u64, ..totals }
    }

    /// The date and the hour on the campaign's clock.
    pub fn local(&self, campaign: &str, time: Nanos) -> (Date, i8) {
        let zone = TimeZone::get(&self.campaigns[campaign].timezone).unwrap();
        let local = zone.to_datetime(Timestamp::from_nanosecond(time.into()).unwrap());
        (local.date(), local.hour())
    }

    fn open_holds(&self, now: Nanos) -> impl Iterator<Item = &NaiveHold> {
        self.holds.iter().filter(move |hold| hold.is_open && now < hold.end)
    }

    pub fn held(&self, campaign: &str, now: Nanos) -> Money {
        let holds = self.open_holds(now).filter(|hold| hold.campaign == campaign);
        holds.fold(Money::ZERO, |sum, hold| sum + hold.amount)
    }

    fn own_spend(&self, campaign: &'static str, price: Money) -> Money {
        self.spend(&Event { campaign, ..event(Impression, "") }, price.per_mille())
    }

    fn refusal(
        &self,
        campaign: &'static str,
        device: &str,
        price: Money,
        now: Nanos,
    ) -> Option<Reason> {
        let (own, blind_cost) =
            (self.own_spend(campaign, price), price.per_mille().max(self.told[campaign][1]));
        let CampaignSettings { account, budget, caps, .. } = &self.campaigns[campaign];
        let (shared, deposits) = &self.accounts[account];
        let is_sister = |id: &str| self.campaigns[id].account == *account;
        let used = |id: &str, keep: &dyn Fn(Nanos) -> bool| {
            self.totals(id, keep).spend
                + self.held(id, now)
                + self.unpriced(id, keep).0
                + self.told[id][0]
        };
        let sisters = self.campaigns.keys().filter(|id| is_sister(id));
        let passes = |limit: Option<Money>, keep: &dyn Fn(Nanos) -> bool, is_lifetime: bool| {
            let credits = self.adjustments.iter().filter(|&&(id, time, amount)| {
                id == campaign && keep(time) && amount < Money::ZERO && !is_lifetime
            });
            let used = credits.fold(used(campaign, keep), |used, &(.., amount)| used - amount);
            let blind = self.marked_up(campaign, blind_cost.times(self.unpriced(campaign, keep).1));
            limit.is_some_and(|limit| used + blind + own > limit)
        };
        let of_account = |id: &str| {
            let cost =
                if id == campaign { blind_cost } else { self.told[id][1].max(self.told[id][2]) };
            used(id, &|_| true) + self.marked_up(id, cost.times(self.unpriced(id, &|_| true).1))
        };
        let is_capped = |caps: &[Cap], counts: &dyn Fn(&str) -> bool| {
            let held = self
                .open_holds(now)
                .filter(|hold| hold.device == device && counts(hold.campaign))
                .count();
            caps.iter().any(|cap| {
                let shown = self
                    .counted()
                    .filter(|event| event.kind == Impression && event.device == device);
                let shown = shown.filter(|event| {
                    counts(event.campaign) && event.time > now - nanos(cap.per.duration())
                });
                !device.is_empty() && shown.count() + held >= cap.impressions as usize
            })
        };
        let (local, today) = (|time| self.local(campaign, time), self.local(campaign, now));
        let reasons = [
            (
                shared.prepaid && sisters.fold(own, |sum, id| sum + of_account(id)) > *deposits,
                Reason::Balance,
            ),
            (passes(budget.lifetime, &|_| true, true), Reason::LifetimeBudget),
            (passes(budget.daily, &|time| local(time).0 == today.0, false), Reason::DailyBudget),
            (passes(budget.hourly, &|time| local(time) == today, false), Reason::HourlyBudget),
            (
                is_capped(caps, &|id| id == campaign) || is_capped(&shared.caps, &is_sister),
                Reason::FrequencyCap,
            ),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Asks for a hold for the campaign, auction and device of `bid`, at its time.
    pub fn decide(&mut self, bid: &Event<'static>, price: Money) -> Decision {
        let Event { campaign, auction, device, time: now, .. } = *bid;
        let decision = |reason: Option<Reason>, held| Decision {
            campaign: campaign.into(),
            allow: reason.is_none(),
            reason,
            held,
        };
        let standing = self.holds.iter().find(|hold| hold.auction == auction && now < hold.end);
        let is_same = |hold: &NaiveHold| {
            let is_same_device = hold.device == device || hold.device.is_empty();
            hold.is_open && hold.campaign == campaign && hold.price == price && is_same_device
        };
        if standing.is_some_and(is_same) {
            return decision(None, true);
        }
        let amount = self.own_spend(campaign, price);
        let reason = self.refusal(campaign, device, price, now);
        let held = reason.is_none() && standing.is_none();
        let is_raised = |hold: &&mut NaiveHold| {
            (hold.campaign, hold.auction) == (campaign, auction) && hold.is_open && now < hold.end
        };
        if let Some(hold) = self.holds.iter_mut().find(is_raised).filter(|_| reason.is_none()) {
            hold.highest = hold.highest.max(price);
        }
        if held {
            let end = now + nanos(self.terms.hold_for);
            self.holds.push(NaiveHold {
                price,
                highest: price,
                campaign,
                auction,
                device,
                amount,
                end,
                is_open: true,
                is_won: false,
            });
        }
        decision(reason, held)
    }
}
