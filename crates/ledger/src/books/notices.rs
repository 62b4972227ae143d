//! Bids, wins, losses and impressions: each counts once per auction.

use std::io;

use super::posting::{Booking, Posting, Scratch, WAITING_GRACE};
use super::{Books, Rows, row_ids};
use crate::state::auction::{Auction, Unpriced};
use crate::state::uniques;
use crate::{Kind, Money};

impl Books {
    /// `cost` is what the event's own price comes to.
    #[inline]
    pub(super) fn enter_notice(
        &mut self,
        booking: &Booking,
        cost: Option<Money>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let kind = booking.event.kind;
        if kind != Kind::Bid && !self.campaigns[booking.campaign].held.is_empty() {
            self.notify_holds(booking, scratch)?;
        }
        self.load_auction(booking, scratch)?;
        let auction = &mut scratch.auction.record;
        if auction.has_seen(kind) {
            self.count_duplicate(booking)?;
            let Some(cost) = cost.filter(|_| auction.lacks_price(kind)) else { return Ok(()) };
            self.learn_price(booking, cost, auction, rows)?;
        } else if kind == Kind::Impression {
            self.enter_impression(booking, cost, scratch, rows)?;
        } else {
            let life =
                if kind == Kind::Win { self.terms.dedup_for } else { self.terms.billing_wait };
            auction.remember(kind, booking.until(life));
            self.post_event(booking, Money::ZERO, rows)?;
            if let Some(cost) = cost.filter(|_| auction.lacks_price(kind)) {
                self.learn_price(booking, cost, auction, rows)?;
            }
        }
        scratch.auction.save(&mut self.records);
        Ok(())
    }

    /// Prices the auction's impression, or keeps a win's price until that comes.
    fn learn_price(
        &mut self,
        booking: &Booking,
        media_cost: Money,
        auction: &mut Auction,
        rows: Rows,
    ) -> io::Result<()> {
        let Some(Unpriced { time, day, markup }) = auction.unpriced.take() else {
            self.head.has_money = true;
            auction.win_cost = Some(media_cost);
            return Ok(());
        };
        self.count(booking.campaign, day, |totals| {
            totals.unpriced = totals.unpriced.saturating_sub(1);
        })?;
        let (fields, spend) = (&auction.fields[..], media_cost.scaled(markup, 1));
        let id = if self.extras.row_ids { row_ids::of_late_price(booking.event, time) } else { 0 };
        let posting = Posting { id, time, day, fields, is_adjustment: true, media_cost, spend };
        self.post(booking.now, booking.campaign, &posting, rows)
    }

    fn enter_impression(
        &mut self,
        booking: &Booking,
        own_cost: Option<Money>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, day, .. } = *booking;
        let auction = &mut scratch.auction.record;
        auction.remember(Kind::Impression, booking.until(self.terms.dedup_for));
        let cost = own_cost.or(auction.win_cost.take());
        if cost.is_none() {
            let campaign = &self.campaigns[booking.campaign];
            auction.unpriced = Some(Unpriced { time: event.time, day, markup: campaign.markup() });
            event.fields.clone_into(&mut auction.fields);
            if campaign.waiting > 0 {
                auction.remember(Kind::Impression, booking.until(WAITING_GRACE));
            }
            self.count(booking.campaign, day, |totals| totals.unpriced += 1)?;
        }
        self.post_event(booking, cost.unwrap_or_default(), rows)?;
        self.show_to_device(booking, scratch)?;
        self.touch(booking, scratch);
        scratch.device.save(&mut self.records);
        Ok(())
    }

    /// Counts an impression for the caps and the uniques. It leaves the device loaded.
    fn show_to_device(&mut self, booking: &Booking, scratch: &mut Scratch) -> io::Result<()> {
        let Booking { event, day, .. } = *booking;
        let Some(key) = self.load_device(booking, scratch)? else { return Ok(()) };
        let (campaign, device) =
            (self.campaigns.edit(booking.campaign), &mut scratch.device.record);
        // The record lasts this long anyway, for attribution.
        let life = self.terms.view_window.saturating_add(self.terms.dedup_for);
        let until = booking.until(life.max(campaign.history.life));
        device.add_impression(event.time, campaign.history.impressions, until);
        let counted_on = device.counted_on.replace(day);
        if counted_on != Some(day) {
            let entry = uniques::entry(event.device, &mut scratch.bytes);
            campaign.tally.add_device(&mut self.records, day, entry, counted_on.is_some())?;
        }

        let account = &self.accounts[campaign.account];
        if !account.settings.caps.is_empty() {
            let (key, device) = (key.in_account(account.number), &mut scratch.other_device);
            self.records.load(key, device)?;
            let until = booking.until(account.history.life);
            device.add_impression(event.time, account.history.impressions, until);
            self.records.save(key, device);
        }
        if self.extras.device_news {
            self.tell_of_impression(booking, scratch);
        }
        Ok(())
    }
}
