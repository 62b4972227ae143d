//! What booking any event shares: its records, its counts, its money and its row.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::{Books, Rows};
use crate::records::Records;
use crate::records::codec::{Record, Seconds, expiry};
use crate::records::key::{Family, Key};
use crate::state::auction::{Auction, Pending};
use crate::state::calendar::DayNumber;
use crate::state::device::Device;
use crate::state::holds::AuctionHolds;
use crate::state::trail::Trail;
use crate::{Event, Kind, Money, Row, Totals};

/// How much longer half of a pair is kept while the other half may be waiting for a rate.
pub const WAITING_GRACE: Duration = Duration::from_hours(366 * 24);

/// Buffers that every step reuses.
#[derive(Default)]
pub struct Scratch {
    pub auction: Loaded<Auction>,
    pub device: Loaded<Device>,
    /// For a device's record that is read, changed and saved in one go.
    pub other_device: Device,
    pub holds: AuctionHolds,
    pub pending: Pending,
    /// The serials of pending events that have become attributed.
    pub due: VecDeque<u64>,
    pub bytes: Vec<u8>,
}

impl Scratch {
    /// The trails of the auction and the device, as far as the event names them.
    pub fn trails(&mut self) -> impl Iterator<Item = &mut Trail> {
        let auction = self.auction.key.map(|_| &mut self.auction.record.trail);
        auction.into_iter().chain(self.device.key.map(|_| &mut self.device.record.trail))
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

impl Booking<'_> {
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
    pub media_cost: Money,
    pub spend: Money,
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

    #[inline]
    pub(super) fn load_auction(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let Event { exchange, auction, .. } = booking.event;
        let ids = [exchange.as_bytes(), auction.as_bytes()];
        let key = (!auction.is_empty())
            .then(|| self.hasher.key(Family::Auction, booking.campaign, 0, &ids));
        scratch.auction.load(&mut self.records, key)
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
        media_cost: Money,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, day, .. } = *booking;
        self.head.events.booked += 1;
        self.count(booking.campaign, day, |totals| *count_of(totals, event.kind) += 1)?;
        let campaign = self.campaigns.edit(booking.campaign);
        let mut spend = campaign.fee(event.kind, event.name);
        if media_cost != Money::ZERO {
            spend += media_cost.scaled(campaign.markup(), 1);
        }
        campaign.observe(event, spend);
        let Event { time, fields, .. } = *event;
        let id = if self.extras.row_ids { self.event_row_id(booking)? } else { 0 };
        let posting = Posting { id, time, day, fields, is_adjustment: false, media_cost, spend };
        self.post(booking.now, booking.campaign, &posting, rows)
    }

    /// The one place where spend changes: for the campaign, its account and the rows alike.
    pub(super) fn post(
        &mut self,
        now: Nanos,
        campaign: u32,
        posting: &Posting,
        rows: Rows,
    ) -> io::Result<()> {
        let Posting { id, time, day, fields, is_adjustment, media_cost, spend } = *posting;
        let (records, campaign) = (&mut self.records, self.campaigns.edit(campaign));
        if media_cost != Money::ZERO {
            self.head.has_money = true;
            campaign.tally.count(records, day, |totals| totals.media_cost += media_cost)?;
        }
        if spend != Money::ZERO {
            self.head.has_money = true;
            let hour = campaign.calendar.hour(time);
            campaign.tally.add_spend(records, (day, hour), spend, &campaign.settings.budget)?;
            self.accounts.edit(campaign.account).add_spend(records, now, spend)?;
        }
        rows(&Row {
            id,
            time,
            booked_at: now,
            fields,
            is_adjustment,
            recount: 0,
            campaign: &campaign.id,
            account: &self.accounts[campaign.account].id,
            media_cost: media_cost.0,
            spend: spend.0,
        });
        Ok(())
    }
}

#[inline]
fn count_of(totals: &mut Totals, kind: Kind) -> &mut u64 {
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
