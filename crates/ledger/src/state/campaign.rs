//! A campaign in memory, and what its pricing makes of an event.

use std::io;
use std::sync::Arc;

use bidtally_expr::{Decimal, Nanos};

use super::calendar::Calendar;
use super::device::History;
use super::holds::Held;
use super::tally::{Spent, Tally};
use crate::api::time_zone;
use crate::records::Records;
use crate::records::codec::{Reader, Record, Writer};
use crate::records::key::{Family, Key};
use crate::{CampaignSettings, Day, Event, Kind, Model, Money, Pacer, Pacing};

/// Recent spend is halved each time it covers this many impressions: enough for a dozen installs.
const RECENT_IMPRESSIONS_MAX: u64 = 1 << 16;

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
    recent_spend: Money,
    recent_impressions: u64,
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
            recent_spend: Money::ZERO,
            recent_impressions: 0,
        })
    }

    pub fn configure(&mut self, settings: CampaignSettings) -> io::Result<()> {
        self.calendar = calendar(&settings)?;
        self.history = History::new(&settings.caps);
        if settings.pricing != self.settings.pricing {
            (self.recent_spend, self.recent_impressions) = (Money::ZERO, 0);
        }
        if settings.pacing != self.settings.pacing {
            self.pacer = Pacer::default();
        }
        self.settings = settings;
        self.settings_edits += 1;
        Ok(())
    }

    /// Reads a word of each part that an event or a decision needs.
    #[inline]
    pub fn warm(&self) {
        let CampaignSettings { pricing, budget, caps, paused, .. } = &self.settings;
        let settings =
            (pricing.model, budget.daily.is_some(), budget.hourly.is_some(), caps.len(), *paused);
        let state = (self.account, self.held.is_empty(), self.recent_impressions, self.waiting);
        std::hint::black_box((
            settings,
            state,
            self.id.as_bytes().first().copied(),
            self.calendar.last_day(),
            self.tally.lifetime_spend(),
        ));
    }

    /// What spend is as a multiple of the media cost.
    #[inline]
    pub fn markup(&self) -> Decimal {
        let pricing = &self.settings.pricing;
        match pricing.model {
            Model::Media => (Money::whole(1) + pricing.margin.unwrap_or_default()).0,
            _ => Decimal(0),
        }
    }

    /// The spend of an event, apart from its media.
    #[inline]
    pub fn fee(&self, kind: Kind, name: &str) -> Money {
        let pricing = &self.settings.pricing;
        let fee = match (pricing.model, kind) {
            (Model::Media, Kind::Impression) => pricing.fee_cpm.map(Money::per_mille),
            (Model::Cpm, Kind::Impression) => pricing.rate.map(Money::per_mille),
            (Model::Cpc, Kind::Click) | (Model::Cpi, Kind::Conversion) => pricing.rate,
            (Model::Cpa, Kind::Action) if pricing.action.as_deref() == Some(name) => pricing.rate,
            _ => None,
        };
        fee.unwrap_or_default()
    }

    /// What an impression won at this CPM is expected to spend.
    pub fn spend_at(&self, price: Money) -> Money {
        let cost = price.per_mille();
        match self.settings.pricing.model {
            Model::Media | Model::Cpm => {
                cost.scaled(self.markup(), 1) + self.fee(Kind::Impression, "")
            }
            _ if self.recent_spend == Money::ZERO || self.recent_impressions == 0 => cost,
            _ => Money(self.recent_spend.0.div_count(self.recent_impressions)),
        }
    }

    /// Learns what an impression brings in spend, where that comes with later events.
    #[inline]
    pub fn observe(&mut self, event: &Event, spend: Money) {
        if matches!(self.settings.pricing.model, Model::Media | Model::Cpm) {
            return;
        }
        self.recent_spend += spend;
        self.recent_impressions += u64::from(event.kind == Kind::Impression);
        if self.recent_impressions >= RECENT_IMPRESSIONS_MAX {
            self.recent_spend = Money(self.recent_spend.0.div_count(2));
            self.recent_impressions /= 2;
        }
    }

    pub fn is_scheduled(&self, now: Nanos) -> bool {
        let CampaignSettings { start, end, .. } = self.settings;
        start.is_none_or(|start| start.0 <= now) && end.is_none_or(|end| now < end.0)
    }

    pub fn spent(&mut self, records: &mut Records, now: Nanos) -> io::Result<Spent> {
        self.tally.spent(records, self.calendar.day(now), self.calendar.hour(now))
    }

    /// Today as the pacer needs it. `None` if there is nothing to pace.
    pub fn paced_day(&mut self, now: Nanos, spent: Spent, held: Money) -> Option<Day> {
        let CampaignSettings { start, end, pacing, budget, .. } = self.settings;
        let budget = budget.daily.filter(|_| pacing == Pacing::Even)?;
        let mut span = self.calendar.day_span(now);
        span.start = start.map_or(span.start, |start| start.0.max(span.start));
        span.end = end.map_or(span.end, |end| end.0.min(span.end));
        let day = Day { span, budget: budget.0, spent: spent.day.0, held: held.0 };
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
        out.amount(self.recent_spend.0);
        out.number(self.recent_impressions);
        if self.settings.pacing == Pacing::Even {
            self.pacer.put(out.rest());
        }
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        self.tally.take(from)?;
        self.held = Held::take(from)?;
        self.waiting = from.number()?;
        (self.recent_spend, self.recent_impressions) = (Money(from.amount()?), from.number()?);
        if self.settings.pacing == Pacing::Even {
            self.pacer = Pacer::take(from.rest())?;
        }
        Some(())
    }
}
