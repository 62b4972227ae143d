//! The rules at their plainest: every answer is worked out afresh from all that ever came.
//!
//! It forgets nothing but bids and losses, knows every campaign and rate, and tracks no overspend.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::*;

pub struct Naive {
    pub terms: Terms,
    pub accounts: BTreeMap<String, (AccountSettings, Money)>,
    pub campaigns: BTreeMap<String, CampaignSettings>,
    /// Each with its arrival, and whether it was the first of its copies.
    pub events: Vec<(Event<'static>, Nanos, bool)>,
    pub adjustments: Vec<(&'static str, Nanos, Money)>,
    pub holds: Vec<NaiveHold>,
}

pub struct NaiveHold {
    price: Money,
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

fn is_copy(a: &Event, b: &Event) -> bool {
    let same_subject =
        same_device(a, b) || (a.device.is_empty() && b.device.is_empty() && same_auction(a, b));
    match a.kind {
        _ if a.kind != b.kind => false,
        Bid | Win | Loss | Impression => same_auction(a, b),
        _ if a.event_id != b.event_id => false,
        _ if !a.event_id.is_empty() => a.campaign == b.campaign,
        Click => same_auction(a, b),
        Conversion => same_subject,
        Action => same_subject && (a.name, a.time) == (b.name, b.time),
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
        for hold in self.holds.iter_mut().filter(|hold| hold.is_open && now < hold.end) {
            match event.kind {
                _ if (hold.campaign, hold.auction) != (event.campaign, event.auction) => {}
                Win if !hold.is_won => (hold.is_won, hold.end) = (true, now + wait),
                Impression | Loss => hold.is_open = false,
                _ => {}
            }
        }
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

    fn cost(&self, impression: &Event) -> Option<Money> {
        let notices = self.events.iter().map(|(event, ..)| event);
        let notices = notices.filter(|other| {
            matches!(other.kind, Win | Impression) && same_auction(impression, other)
        });
        [impression].into_iter().chain(notices).find_map(|notice| {
            let Price::Cpm(cpm) = notice.price else { return None };
            let rate = self.terms.rates.get(notice.currency).copied().unwrap_or(money("1").0);
            Some(Money(cpm.checked_mul(rate)?.div_count(1000)))
        })
    }

    fn spend(&self, event: &Event, cost: Money) -> Money {
        let pricing = &self.campaigns[event.campaign].pricing;
        let [margin, fee, rate] =
            [pricing.margin, pricing.fee_cpm, pricing.rate].map(Option::unwrap_or_default);
        match (pricing.model, event.kind) {
            (Model::Media, Impression) => {
                Money(cost.0.checked_mul((margin + money("1")).0).unwrap())
                    + Money(fee.0.div_count(1000))
            }
            (Model::Cpm, Impression) => Money(rate.0.div_count(1000)),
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
            if !is_first || !self.is_attributed(event) {
                *if *is_first { &mut totals.unattributed } else { &mut totals.duplicates } += 1;
                continue;
            }
            let Totals { bids, wins, losses, impressions, clicks, conversions, actions, .. } =
                &mut totals;
            *[bids, wins, losses, impressions, clicks, conversions, actions]
                [event.kind as usize] += 1;
            let cost = if event.kind == Impression { self.cost(event) } else { Some(Money::ZERO) };
            totals.unpriced += u64::from(cost.is_none());
            totals.media_cost += cost.unwrap_or_default();
            totals.spend += self.spend(event, cost.unwrap_or_default());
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
        let cost = Money(price.0.div_count(1000));
        if matches!(self.campaigns[campaign].pricing.model, Model::Media | Model::Cpm) {
            return self.spend(&Event { campaign, ..event(Impression, "") }, cost);
        }
        let Totals { spend, impressions, .. } = self.totals(campaign, |_| true);
        let adjustments = self.adjustments.iter().filter(|(id, ..)| *id == campaign);
        let spend = adjustments.fold(spend, |spend, &(_, _, amount)| spend - amount);
        if spend == Money::ZERO || impressions == 0 {
            cost
        } else {
            Money(spend.0.div_count(impressions))
        }
    }

    fn refusal(&self, campaign: &str, device: &str, own: Money, now: Nanos) -> Option<Reason> {
        let CampaignSettings { account, budget, caps, .. } = &self.campaigns[campaign];
        let (shared, deposits) = &self.accounts[account];
        let is_sister = |id: &str| self.campaigns[id].account == *account;
        let used = |id: &str, keep: &dyn Fn(Nanos) -> bool| {
            self.totals(id, keep).spend + self.held(id, now)
        };
        let sisters = self.campaigns.keys().filter(|id| is_sister(id));
        let passes = |limit: Option<Money>, keep: &dyn Fn(Nanos) -> bool| {
            limit.is_some_and(|limit| used(campaign, keep) + own > limit)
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
                shared.prepaid
                    && sisters.fold(own, |sum, id| sum + used(id, &|_| true)) > *deposits,
                Reason::Balance,
            ),
            (passes(budget.lifetime, &|_| true), Reason::LifetimeBudget),
            (passes(budget.daily, &|time| local(time).0 == today.0), Reason::DailyBudget),
            (passes(budget.hourly, &|time| local(time) == today), Reason::HourlyBudget),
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
            let settings = &self.campaigns[hold.campaign];
            let has_caps =
                !settings.caps.is_empty() || !self.accounts[&*settings.account].0.caps.is_empty();
            let is_same_device = hold.device == device || hold.device.is_empty() || !has_caps;
            hold.is_open && hold.campaign == campaign && hold.price == price && is_same_device
        };
        if standing.is_some_and(is_same) {
            return decision(None, true);
        }
        let amount = self.own_spend(campaign, price);
        let reason = self.refusal(campaign, device, amount, now);
        let held = reason.is_none() && standing.is_none();
        if held {
            let end = now + nanos(self.terms.hold_for);
            self.holds.push(NaiveHold {
                price,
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
