//! What booking any event shares: its records, its counts, its money and its row.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::pricing::Lot;
use super::shards::HoldTurns;
use super::{Books, Rows};
use crate::records::Records;
use crate::records::codec::{Record, Seconds, expiry};
use crate::records::key::Key;
use crate::state::auction::Auction;
use crate::state::calendar::{DayNumber, Place};
use crate::state::device::Device;
use crate::state::holds::AuctionHolds;
use crate::state::touch_history::TouchHistory;
use crate::state::usage::{Period, Usage};
use crate::{Event, Kind, Money, Row, Totals};

/// Buffers that every step reuses.
#[derive(Default)]
pub struct Scratch {
    pub auction: Loaded<Auction>,
    pub device: Loaded<Device>,
    /// For a device's record that is read, changed and saved in one go.
    pub other_device: Device,
    pub holds: AuctionHolds,
    /// The serials of the claims that the last event may have attributed.
    pub due: VecDeque<u64>,
    pub bytes: Vec<u8>,
    /// Only a thread that books beside others has these.
    pub hold_turns: Option<Arc<HoldTurns>>,
}

impl Scratch {
    #[inline]
    pub fn save_touch_histories(&self, records: &mut Records) {
        self.auction.save(records);
        self.device.save(records);
    }

    /// The touch histories of the auction and the device, as far as the event names them.
    pub fn touch_histories(&mut self) -> impl Iterator<Item = &mut TouchHistory> {
        let auction = self.auction.key.map(|_| &mut self.auction.record.touch_history);
        auction.into_iter().chain(self.device.key.map(|_| &mut self.device.record.touch_history))
    }
}

/// A record and its key. With no key it starts empty, and is never saved.
#[derive(Default)]
pub struct Loaded<R> {
    pub key: Option<Key>,
    pub record: R,
}

impl<R: Record> Loaded<R> {
    #[inline]
    pub fn load(&mut self, records: &mut Records, key: Option<Key>) -> io::Result<()> {
        self.key = key;
        match key {
            Some(key) => _ = records.load(key, &mut self.record)?,
            None => self.record.clear(),
        }
        Ok(())
    }

    #[inline]
    pub fn save(&self, records: &mut Records) {
        if let Some(key) = self.key {
            records.save(key, &self.record);
        }
    }
}

/// An event of a known campaign, being booked.
#[derive(Clone, Copy)]
pub struct Booking<'a> {
    pub event: &'a Event<'a>,
    pub campaign: u32,
    /// The event's, in the campaign's zone.
    pub day: DayNumber,
    pub now: Nanos,
    /// What memory of it counts from.
    since: Nanos,
}

impl<'a> Booking<'a> {
    /// The same, with other ids.
    pub fn of(&self, event: &'a Event<'a>) -> Self {
        Self { event, ..*self }
    }

    #[inline]
    pub fn lot(&self) -> Lot<'a> {
        let Event { exchange, auction, .. } = *self.event;
        Lot { now: self.now, campaign: self.campaign, exchange, auction }
    }

    #[inline]
    pub fn until(&self, life: Duration) -> Seconds {
        expiry(self.since, life)
    }
}

/// One row's worth of money.
pub struct Posting<'a> {
    pub id: u128,
    pub time: Nanos,
    pub day: DayNumber,
    pub fields: &'a [u8],
    pub is_adjustment: bool,
    /// As [`Row::recount`].
    pub recount: i8,
    /// The shortest period whose budget it draws on, or frees.
    pub period: Period,
    /// How many impressions it adds to those that were bought.
    pub impressions: i64,
    pub media_cost: Money,
    pub spend: Money,
}

impl<'a> Posting<'a> {
    /// With no money yet.
    #[inline]
    pub fn adjustment(id: u128, (time, day): (Nanos, DayNumber), fields: &'a [u8]) -> Self {
        let (period, media_cost, spend) = (Period::Hour, Money::ZERO, Money::ZERO);
        Self {
            id,
            time,
            day,
            fields,
            is_adjustment: true,
            recount: 0,
            period,
            impressions: 0,
            media_cost,
            spend,
        }
    }
}

impl Books {
    /// The present, for what must be remembered: a clock that was set back must not shorten that.
    #[inline]
    pub(super) fn present(&self, now: Nanos) -> Nanos {
        now.max(self.records.forgotten())
    }

    #[inline]
    pub(super) fn booking<'a>(
        &mut self,
        now: Nanos,
        campaign: u32,
        event: &'a Event,
    ) -> Booking<'a> {
        let day = self.campaigns.edit(campaign).calendar.day(event.time);
        Booking { event, campaign, day, now, since: self.present(now).max(event.time) }
    }

    /// Gives what the device's keys start with.
    #[inline]
    pub(super) fn load_device(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
    ) -> io::Result<Option<Key>> {
        let device = self.hasher.device(booking.event.device);
        let key = device.map(|device| device.in_campaign(booking.campaign));
        scratch.device.load(&mut self.records, key)?;
        Ok(device)
    }

    #[inline]
    pub(super) fn count(
        &mut self,
        campaign: u32,
        day: DayNumber,
        change: impl Fn(&mut Totals),
    ) -> io::Result<()> {
        self.campaigns.edit(campaign).tally.count(&mut self.records, day, change)
    }

    pub(super) fn count_duplicate(&mut self, booking: &Booking) -> io::Result<()> {
        self.head.events.duplicates += 1;
        self.count(booking.campaign, booking.day, |totals| totals.duplicates += 1)
    }

    /// Counts an event, charges for it and writes its row.
    pub(super) fn post_event(
        &mut self,
        booking: &Booking,
        [media_cost, spend]: [Money; 2],
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, campaign, day, .. } = *booking;
        self.head.events.booked += 1;
        self.count(campaign, day, |totals| *count_of(totals, event.kind) += 1)?;
        let until = booking.until(self.terms.dedup_for.saturating_mul(2));
        let id = if self.extras.row_ids {
            self.event_row_id((event, campaign), false, until)?
        } else {
            0
        };
        let posting = Posting {
            is_adjustment: false,
            impressions: (event.kind == Kind::Impression).into(),
            media_cost,
            spend,
            ..Posting::adjustment(id, (event.time, day), event.fields)
        };
        self.post(booking.now, campaign, &posting, rows).map(drop)
    }

    /// Draws on a campaign's limits, or frees them.
    #[inline]
    pub(super) fn draw(
        &mut self,
        number: u32,
        (time, day, period): (Nanos, DayNumber, Period),
        change: &Usage,
    ) -> io::Result<()> {
        let campaign = self.campaigns.edit(number);
        let place = Place { time, day, hour: campaign.calendar.hour(time) };
        campaign.tally.draw(
            &mut self.records,
            (place, period),
            change,
            &campaign.settings.budget,
        )?;
        self.tell_account(number);
        Ok(())
    }

    /// The one place where spend changes: for the campaign, its account and the rows alike. Gives
    /// the change, which takes back no more than is left after earlier credits.
    pub(super) fn post(
        &mut self,
        now: Nanos,
        campaign: u32,
        posting: &Posting,
        rows: Rows,
    ) -> io::Result<Money> {
        let Posting { id, time, day, fields, is_adjustment, recount, period, .. } = *posting;
        let Posting { impressions, media_cost, mut spend, .. } = *posting;
        if spend < Money::ZERO && !self.is_replaying_release() {
            spend = spend.max(-self.creditable(campaign, day, period)?);
        }
        let change = Usage { spend, media_cost, impressions, ..Usage::default() };
        if change != Usage::default() {
            self.head.has_money |= !spend.is_zero() || !media_cost.is_zero();
            self.count(campaign, day, |totals| {
                totals.media_cost += media_cost;
                totals.spend += spend;
            })?;
            self.draw(campaign, (time, day, period), &change)?;
        }
        let campaign = &self.campaigns[campaign];
        if !spend.is_zero() {
            self.accounts.edit(campaign.account).add_spend(&mut self.records, now, spend)?;
        }
        rows(&Row {
            id,
            time,
            booked_at: now,
            fields,
            is_adjustment,
            recount,
            campaign: &campaign.id,
            account: &self.accounts[campaign.account].id,
            media_cost: media_cost.0,
            spend: spend.0,
        });
        Ok(spend)
    }

    /// The most that a credit can take back, with no spend going below zero.
    pub(super) fn creditable(
        &mut self,
        campaign: u32,
        day: DayNumber,
        period: Period,
    ) -> io::Result<Money> {
        let tally = &mut self.campaigns.cached(campaign).tally;
        match period {
            Period::Lifetime => Ok(tally.lifetime().spend.max(Money::ZERO)),
            _ => tally.creditable(&mut self.records, day),
        }
    }
}

#[inline]
pub fn count_of(totals: &mut Totals, kind: Kind) -> &mut u64 {
    match kind {
        Kind::Bid => &mut totals.bids,
        Kind::Win => &mut totals.wins,
        Kind::Loss => &mut totals.losses,
        Kind::Impression => &mut totals.impressions,
        Kind::Click => &mut totals.clicks,
        Kind::Conversion => &mut totals.conversions,
        Kind::Action => &mut totals.actions,
    }
}
