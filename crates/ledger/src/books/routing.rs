//! Whether an event is set aside, waits, or is booked.

use std::io;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::{Books, Rows, Time};
use crate::records::codec::Seconds;
use crate::state::sale::Quote;
use crate::state::waiting::Want;
use crate::{Event, Kind, Money, Price};

impl Books {
    /// Starts the step that books these events.
    pub(super) fn begin_booking(&mut self, time: Time, events: &[u8]) -> io::Result<()> {
        self.pass_time(time)?;
        if !events.is_empty() {
            // The earliest, in case the first came while the clock was far ahead.
            let present = self.present(time.now);
            self.head.began = Some(self.head.began.map_or(present, |began| began.min(present)));
        }
        Ok(())
    }

    /// Takes an event that goes to no campaign now.
    pub(super) fn turn_aside(
        &mut self,
        now: Nanos,
        event: &Event,
        has_waited: bool,
    ) -> io::Result<()> {
        if event.price == Price::Audit {
            self.head.events.audits += 1;
        } else if self.is_too_old(event) && !has_waited {
            self.head.events.too_old += 1;
        } else {
            self.enqueue((Want::Campaign, event.campaign), event, now, None)?;
        }
        Ok(())
    }

    /// Whether an event of a known campaign goes to that campaign now.
    #[inline]
    pub(super) fn may_enter(&self, event: &Event, has_waited: bool) -> bool {
        let is_in_time = has_waited || !self.is_too_old(event);
        event.price == Price::Audit
            || (is_in_time && !self.waiting.is_ready(Want::Campaign, event.campaign))
    }

    #[inline]
    fn is_too_old(&self, event: &Event) -> bool {
        let remembered_from = match event.kind {
            Kind::Bid | Kind::Loss => self.head.bids_from,
            _ => self.head.events_from,
        };
        remembered_from.is_some_and(|from| event.time < from)
    }

    #[inline]
    pub(super) fn enter(
        &mut self,
        now: Nanos,
        event: &Event,
        campaign: u32,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let booking = self.booking(now, campaign, event);
        match event.price {
            Price::Audit => self.set_audit_aside(&booking, scratch, rows),
            _ => self.admit(&booking, None, scratch, rows),
        }
    }

    /// An audit is never booked. It says that a pixel of its auction with no price is an audit
    /// too, and its impression that no bill will settle the hold.
    #[cold]
    fn set_audit_aside(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        self.head.events.audits += 1;
        let event = booking.event;
        if event.kind == Kind::Impression {
            self.notify_holds(booking, None, scratch)?;
        }
        if matches!(event.kind, Kind::Win | Kind::Impression) && !self.is_replaying_release() {
            self.load_auction(booking, scratch)?;
            scratch.auction.record.audited_until = booking.until(self.terms.dedup_for);
            self.reprice(booking.lot(), &mut scratch.auction.record, None, rows)?;
            scratch.auction.save(&mut self.records);
        }
        Ok(())
    }

    /// Books an event unless it must wait for a rate. `came` is when it came, if it has waited.
    #[inline]
    pub(super) fn admit(
        &mut self,
        booking: &Booking,
        came: Option<Seconds>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        if self.is_replaying_release() {
            return self.admit_as_released(booking, None, scratch, rows);
        }
        let (kind, price) = (booking.event.kind, self.quote(booking.event));
        match kind {
            _ if self.lacks_rate(booking.event, came.is_some()) => {
                self.await_rate(booking, came, scratch, rows)?;
            }
            Kind::Bid | Kind::Win | Kind::Loss | Kind::Impression => {
                self.enter_notice(booking, price, scratch, rows)?;
            }
            Kind::Click => self.enter_click(booking, scratch, rows)?,
            Kind::Conversion | Kind::Action => self.enter_outcome(booking, rows)?,
        }
        if scratch.due.is_empty() {
            Ok(())
        } else {
            self.review(booking.now, &mut scratch.due, rows)
        }
    }

    /// Whether an event must wait for a rate. Only a win's or an impression's price is money.
    #[inline]
    pub(super) fn lacks_rate(&self, event: &Event, has_waited: bool) -> bool {
        // Of two copies the first counts, so none may overtake those that waited for the rate.
        let is_behind = || !has_waited && self.waiting.is_ready(Want::Rate, event.currency);
        matches!(event.kind, Kind::Win | Kind::Impression)
            && matches!(event.price, Price::Cpm(_))
            && (self.quote(event).is_none() || is_behind())
    }

    /// An event's price, if it has one and its currency has a rate.
    #[inline]
    pub(super) fn quote(&self, event: &Event) -> Option<Quote> {
        let Price::Cpm(cpm) = event.price else { return None };
        let is_own = event.currency.is_empty() || event.currency == self.terms.currency;
        let rate = if is_own { None } else { Some(*self.terms.rates.get(event.currency)?) };
        Some(Quote::new(Money(cpm), rate))
    }
}
