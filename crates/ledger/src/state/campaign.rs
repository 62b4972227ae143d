//! A campaign in memory, and what its pricing makes of an event.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bidtally_expr::{Decimal, Nanos};
use xxhash_rust::xxh3::xxh3_64;

use super::account::Owed;
use super::asks::Asks;
use super::calendar::Calendar;
use super::device::History;
use super::holds::{Held, Live};
use super::prospects::{Basis, Outlook, Prospects};
use super::sale::{Bid, Tariff};
use super::tally::Tally;
use super::usage::Usage;
use crate::api::time_zone;
use crate::records::Records;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};
use crate::records::key::{Family, Key};
use crate::warm::warm;
use crate::{CampaignSettings, Day, Kind, Model, Money, Pacer, Pacing};

/// How many exchanges a campaign remembers having bought from.
const EXCHANGES_MAX: usize = 256;

/// An exchange's name, and a hash that spares each notice a load of that name from memory.
pub struct Exchange {
    pub name: Box<str>,
    hash: u64,
}

impl Exchange {
    fn new(name: &str) -> Self {
        Self { name: name.into(), hash: xxh3_64(name.as_bytes()) }
    }
}

pub struct Campaign {
    pub id: Arc<str>,
    pub number: u32,
    pub account: u32,
    pub settings: CampaignSettings,
    /// How often they were set since the books were opened.
    pub settings_edits: u64,
    pub history: History,
    pub calendar: Calendar,
    pub tally: Tally,
    pub held: Held,
    pub pacer: Pacer,
    /// How many of its events wait for a rate.
    pub waiting: u64,
    pub prospects: Prospects,
    /// Its part of its account's. It is not stored.
    pub owed: Owed,
    pub asks: Asks,
    /// The media cost of the last impression that had one.
    pub last_cost: Money,
    /// Until when any of its holds is remembered.
    pub holds_until: Seconds,
    /// Where its notices came from, the latest last. An event that names no
    /// exchange is looked for in each.
    pub exchanges: Vec<Exchange>,
    /// Until when it has a claim that names an auction and no exchange.
    pub bare_claims_until: Seconds,
    /// Until when it remembers a notice that names no exchange.
    pub bare_notices_until: Seconds,
    /// The places in its list of disputes that may be open.
    pub disputes: Range<u64>,
}

impl Campaign {
    pub fn new(
        id: Arc<str>,
        number: u32,
        account: u32,
        settings: CampaignSettings,
    ) -> io::Result<Self> {
        Ok(Self {
            id,
            number,
            account,
            history: History::new(&settings.caps),
            calendar: calendar(&settings)?,
            settings,
            settings_edits: 0,
            tally: Tally::new(number),
            held: Held::default(),
            pacer: Pacer::default(),
            waiting: 0,
            prospects: Prospects::default(),
            owed: Owed::default(),
            asks: Asks::default(),
            last_cost: Money::ZERO,
            holds_until: 0,
            exchanges: Vec::new(),
            bare_claims_until: 0,
            bare_notices_until: 0,
            disputes: 0..0,
        })
    }

    pub fn configure(
        &mut self,
        records: &mut Records,
        now: Nanos,
        settings: CampaignSettings,
    ) -> io::Result<()> {
        if settings.timezone != self.settings.timezone {
            let mut new = calendar(&settings)?;
            let spans =
                [&mut self.calendar, &mut new].map(|it| [it.hour_span(now), it.day_span(now)]);
            self.tally.carry(records, self.calendar.place(now), spans)?;
            self.calendar = new;
        }
        self.history = History::new(&settings.caps);
        let (old, new) = (&self.settings.pricing, &settings.pricing);
        if (old.model, &old.action) != (new.model, &new.action) {
            self.prospects.forget_outcomes();
        }
        if old != new {
            self.prospects.inherited_spend = Money::ZERO;
        }
        self.prospects.expire_by(Nanos::MIN);
        if settings.pacing != self.settings.pacing {
            self.pacer = Pacer::default();
        }
        self.settings = settings;
        self.settings_edits += 1;
        Ok(())
    }

    /// One stage of loading the parts that an event or a decision needs. See `books/warming.rs`.
    #[inline(always)]
    pub fn warm(&self, stage: usize, is_priced: bool) {
        self.tally.warm(stage, is_priced);
        match stage {
            0 => {
                warm(&self.id);
                warm(&self.account);
                warm(&self.exchanges);
                warm(&self.holds_until);
                self.calendar.warm();
                if is_priced {
                    warm(&self.settings);
                    warm(&self.history);
                    warm(&self.held);
                    warm(&self.prospects);
                    warm(&self.owed);
                    warm(&self.last_cost);
                }
            }
            1 => {
                warm(&*self.id);
                warm(&*self.exchanges);
                if is_priced {
                    self.held.warm();
                }
            }
            _ => {}
        }
    }

    /// Whether it is paid for clicks, conversions or actions, which come after the media is bought.
    #[inline]
    pub fn sells_outcomes(&self) -> bool {
        !matches!(self.settings.pricing.model, Model::Media | Model::Cpm)
    }

    /// Whether its media cost must stay within its limits, as its spend must.
    #[inline]
    pub fn limits_media(&self) -> bool {
        self.sells_outcomes() && !self.settings.unlimited_media_cost
    }

    #[inline]
    pub fn tariff(&self) -> Tariff {
        let pricing = &self.settings.pricing;
        match pricing.model {
            Model::Media => Tariff {
                markup: (Money::whole(1) + pricing.margin.unwrap_or_default()).0,
                fee_cpm: pricing.fee_cpm.unwrap_or_default(),
            },
            Model::Cpm => Tariff { markup: Decimal(0), fee_cpm: pricing.rate.unwrap_or_default() },
            _ => Tariff::default(),
        }
    }

    /// The spend of a click, a conversion or an action.
    pub fn fee(&self, kind: Kind, name: &str) -> Money {
        let pricing = &self.settings.pricing;
        let is_paid = match (pricing.model, kind) {
            (Model::Cpc, Kind::Click) | (Model::Cpi, Kind::Conversion) => true,
            (Model::Cpa, Kind::Action) => pricing
                .action
                .as_ref()
                .is_some_and(|paid| paid.to_lowercase() == name.to_lowercase()),
            _ => false,
        };
        pricing.rate.filter(|_| is_paid).unwrap_or_default()
    }

    /// What an impression that is won at this bid will draw on the limits.
    #[inline]
    pub fn stake(&self, bid: Bid) -> Money {
        let cost = bid.cost();
        if !self.sells_outcomes() {
            return self.tariff().spend(cost, bid.quantity);
        }
        match self.prospects.outlook().each {
            Money::ZERO => cost,
            each if self.limits_media() => each.max(cost),
            each => each,
        }
    }

    /// As [`stake`](Self::stake), with nothing from a cache, so that a logged step may keep it.
    pub fn plain_stake(&mut self, now: Nanos, live: Live, bid: Bid) -> Money {
        if self.sells_outcomes() {
            self.prospects.expire_by(now);
            self.look_ahead(now, live, 0);
        }
        self.stake(bid)
    }

    /// Works out the outlook again, unless it held until `slack` ago.
    #[inline]
    pub fn look_ahead(&mut self, now: Nanos, live: Live, slack: Nanos) -> Outlook {
        if self.prospects.is_in_use() && !self.prospects.is_valid(now, slack) {
            let Usage { media_cost, impressions, blind, .. } = *self.tally.lifetime();
            let basis = Basis {
                model: self.settings.pricing.model,
                rate: self.settings.pricing.rate.unwrap_or_default(),
                usual_cost: Money(
                    media_cost.0.div_count((impressions - blind).max(1).unsigned_abs()),
                ),
                hour: self.calendar.hour_span(now),
                day: self.calendar.day_span(now),
                held: &self.held,
                live,
            };
            self.prospects.look_ahead(now, &basis);
        }
        self.prospects.outlook()
    }

    #[inline]
    pub fn note_exchange(&mut self, exchange: &str) {
        let hash = xxh3_64(exchange.as_bytes());
        match self.exchanges.iter().rposition(|known| known.hash == hash) {
            Some(place) => self.exchanges[place..].rotate_left(1),
            None => {
                self.exchanges.push(Exchange::new(exchange));
                self.exchanges.drain(..self.exchanges.len().saturating_sub(EXCHANGES_MAX));
            }
        }
    }

    pub fn is_scheduled(&self, now: Nanos) -> bool {
        let CampaignSettings { start, end, .. } = self.settings;
        start.is_none_or(|start| start.0 <= now) && end.is_none_or(|end| now < end.0)
    }

    /// The usage of this hour, of today and of the lifetime.
    #[inline]
    pub fn usage(&mut self, records: &mut Records, now: Nanos) -> io::Result<[Usage; 3]> {
        self.tally.usage(records, self.calendar.place(now))
    }

    /// Today as the pacer needs it. `None` if there is nothing to pace.
    pub fn paced_day(&mut self, now: Nanos, spent: Money, held: Money) -> Option<Day> {
        let CampaignSettings { start, end, pacing, budget, .. } = self.settings;
        let budget = budget.daily.filter(|_| pacing == Pacing::Even)?;
        let mut span = self.calendar.day_span(now);
        span.start = start.map_or(span.start, |start| start.0.max(span.start));
        span.end = end.map_or(span.end, |end| end.0.min(span.end));
        let day = Day { span, budget: budget.0, spent: spent.0, held: held.0 };
        (!day.span.is_empty()).then_some(day)
    }

    pub fn save(&mut self, records: &mut Records) {
        self.tally.save_days(records);
        records.save(Key::of(Family::Campaign, self.number), self);
    }
}

fn calendar(settings: &CampaignSettings) -> io::Result<Calendar> {
    time_zone(&settings.timezone).map(Calendar::new).map_err(io::Error::other)
}

/// Its settings are a record of their own, since they seldom change.
impl Record for Campaign {
    fn put(&self, out: &mut Writer) {
        self.tally.put(out);
        self.held.put(out);
        out.number(self.waiting);
        out.amount(self.prospects.inherited_spend.0);
        // The released format had the spend of many impressions, and their number.
        out.number(1u8);
        if self.settings.pacing == Pacing::Even {
            self.pacer.put(out.rest());
        }
        self.tally.put_usage(out);
        self.prospects.put(out);
        self.asks.put(out);
        out.amount(self.last_cost.0);
        [self.holds_until, self.bare_claims_until, self.bare_notices_until]
            .into_iter()
            .for_each(|until| out.number(until));
        [self.disputes.start, self.disputes.end].into_iter().for_each(|place| out.number(place));
        out.count(self.exchanges.len());
        self.exchanges.iter().for_each(|exchange| out.bytes(exchange.name.as_bytes()));
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.tally.take(from)?;
        self.held = Held::take(from)?;
        self.waiting = from.number()?;
        let (spend, impressions) = (from.amount()?, from.number::<u64>()?);
        if impressions > 0 {
            self.prospects.inherited_spend = Money(spend.div_count(impressions));
        }
        if self.settings.pacing == Pacing::Even {
            self.pacer = Pacer::take(from.rest())?;
        }
        if from.rest().is_empty() {
            self.holds_until = self.held.last_end();
            return Some(());
        }
        self.tally.take_usage(from)?;
        self.prospects.take(from)?;
        self.asks.take(from)?;
        self.last_cost = from.money()?;
        (self.holds_until, self.bare_claims_until) = (from.number()?, from.number()?);
        self.bare_notices_until = from.number()?;
        self.disputes = from.number()?..from.number()?;
        let exchanges = (0..from.count()?).map(|_| from.text().map(Exchange::new));
        self.exchanges = exchanges.collect::<Option<_>>()?;
        Some(())
    }
}
