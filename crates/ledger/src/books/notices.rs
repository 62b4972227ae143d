//! Bids, wins, losses and impressions: each counts once per auction.

use std::io;

use super::posting::{Booking, Scratch};
use super::pricing::Verdict;
use super::{Books, Rows};
use crate::records::key::Key;
use crate::state::sale::{Bid, Quote, Sale};
use crate::state::uniques;
use crate::{Event, Kind, Money, kept_fields};

impl Books {
    #[inline]
    pub(super) fn enter_notice(
        &mut self,
        booking: &Booking,
        price: Option<Quote>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let kind = booking.event.kind;
        let (mut is_news, held_for) = self.load_with_bid(booking, price, scratch)?;
        let auction = &mut scratch.auction.record;
        if auction.has_seen(kind) {
            self.count_duplicate(booking)?;
        } else if kind == Kind::Impression {
            return self.enter_impression(booking, (price, held_for), scratch, rows);
        } else {
            let life =
                if kind == Kind::Win { self.terms.dedup_for } else { self.terms.billing_wait };
            auction.remember(kind, booking.until(life));
            self.post_event(booking, [Money::ZERO; 2], rows)?;
        }
        is_news |= self.hear((booking.campaign, kind), auction, (price, booking.event.quantity));
        self.head.has_money |= auction.win_price.is_some();
        if is_news {
            self.reprice(booking.lot(), auction, None, rows)?;
        }
        let lacks_device = kind == Kind::Impression
            && auction.sold_to.is_none()
            && !booking.event.device.is_empty();
        let is_counted =
            |sale: &Sale| !sale.is_released && !sale.is_audit && !self.is_replaying_release();
        if let Some(Sale { time, day, .. }) =
            auction.sale.filter(|sale| lacks_device && is_counted(sale))
        {
            // This copy names the device that the first one left out.
            let event = Event { time, ..*booking.event };
            let mut booking = booking.of(&event);
            booking.day = day;
            return self.show(&booking, (event.device.as_bytes(), None), true, scratch);
        }
        scratch.auction.save(&mut self.records);
        Ok(())
    }

    /// Tells the auction's hold of a notice, and loads the auction with the bid that the hold or
    /// the notice names. Gives whether that bid is news, and the hold's device.
    #[inline]
    pub(super) fn load_with_bid(
        &mut self,
        booking: &Booking,
        price: Option<Quote>,
        scratch: &mut Scratch,
    ) -> io::Result<(bool, Option<Key>)> {
        let (kind, quantity) = (booking.event.kind, booking.event.quantity);
        let hold =
            if kind == Kind::Bid { None } else { self.notify_holds(booking, price, scratch)? };
        let bid = match kind {
            Kind::Bid => price.map(|price| Bid { cpm: price.cpm, quantity }),
            _ => hold.map(|hold| hold.highest_bid()),
        };
        self.load_auction(booking, scratch)?;
        let (bid, until) = (bid.filter(|_| kind != Kind::Loss), booking.until(self.terms.bids_for));
        let is_news = bid.is_some_and(|bid| scratch.auction.record.add_bid(bid, until));
        Ok((is_news, hold.and_then(|hold| hold.device).filter(|_| !self.is_replaying_release())))
    }

    fn enter_impression(
        &mut self,
        booking: &Booking,
        (price, held_for): (Option<Quote>, Option<Key>),
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, day, .. } = *booking;
        let (auction, campaign) =
            (&mut scratch.auction.record, self.campaigns.edit(booking.campaign));
        auction.remember(Kind::Impression, booking.until(self.terms.dedup_for));
        // One that waited for a rate was counted for the caps when it came.
        let has_waited = auction.reserve.is_some();
        let (time, tariff, quantity) = (event.time, campaign.tariff(), event.quantity);
        let sale = Sale { time, day, tariff, price, quantity, ..Sale::default() };
        let id =
            kept_fields::keep(event.fields, [event.device, event.auction], &mut auction.fields);
        if auction.is_audit(price) {
            // It is kept, since a price may yet show that it was a real one.
            self.head.events.audits += 1;
            self.close_sale(booking.lot(), auction, Sale { is_audit: true, ..sale }, None)?;
            scratch.auction.save(&mut self.records);
            return Ok(());
        }
        if campaign.sells_outcomes() {
            campaign.prospects.add_impression(booking.now, event.time);
        }
        let Verdict { cost, spend, disputed } = self.verdict(booking.campaign, auction, &sale);
        if cost.is_none() {
            self.count(booking.campaign, day, |totals| totals.unpriced += 1)?;
        }
        self.post_event(booking, [cost.unwrap_or_default(), spend], rows)?;
        self.close_sale(booking.lot(), auction, Sale { cost, spend, ..sale }, disputed)?;
        self.show(booking, (id, held_for), !has_waited, scratch)
    }

    /// Gives an impression to the device that it names, whose id is spelled `id`, or else to the
    /// one that its hold was for. It saves the auction.
    #[inline]
    fn show(
        &mut self,
        booking: &Booking,
        (id, held_for): (&[u8], Option<Key>),
        is_new_to_caps: bool,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let device = self.hasher.device(booking.event.device).or(held_for);
        scratch
            .device
            .load(&mut self.records, device.map(|key| key.in_campaign(booking.campaign)))?;
        if let Some(device) = device.filter(|_| is_new_to_caps) {
            self.count_for_caps(booking, device, scratch)?;
        }
        if !id.is_empty() {
            self.count_unique(booking, scratch)?;
            scratch.device.record.keep_id(id, booking.until(self.terms.dedup_for));
        }
        scratch.auction.record.sold_to = device;
        self.touch(booking, device, scratch)
    }

    /// The device must be loaded.
    fn count_unique(&mut self, booking: &Booking, scratch: &mut Scratch) -> io::Result<()> {
        let counted_on = scratch.device.record.counted_on.replace(booking.day);
        if counted_on == Some(booking.day) {
            return Ok(());
        }
        let entry = uniques::entry(booking.event.device, &mut scratch.bytes);
        let tally = &mut self.campaigns.edit(booking.campaign).tally;
        tally.add_device(&mut self.records, booking.day, entry, counted_on.is_some())
    }

    /// Adds an impression to the loaded device, whose keys start with `key`.
    pub(super) fn count_for_caps(
        &mut self,
        booking: &Booking,
        key: Key,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let event = booking.event;
        let (campaign, device) =
            (self.campaigns.edit(booking.campaign), &mut scratch.device.record);
        // The record lasts this long anyway, for attribution.
        let life = self.terms.view_window.saturating_add(self.terms.dedup_for);
        let until = booking.until(life.max(campaign.history.life));
        device.add_impression(event.time, campaign.history.impressions, until);

        let account = &self.accounts[campaign.account];
        if !account.settings.caps.is_empty() {
            let (key, device) = (key.in_account(account.number), &mut scratch.other_device);
            self.records.load(key, device)?;
            let until = booking.until(account.history.life);
            device.add_impression(event.time, account.history.impressions, until);
            self.records.save(key, device);
        }
        if self.extras.device_news && !event.device.is_empty() {
            self.tell_of_impression(booking, scratch);
        }
        Ok(())
    }
}
