//! Whether an event is set aside, waits, or is booked.

use std::io;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::warming::GROUP_MAX;
use super::{Books, Rows, Time};
use crate::records::codec::Seconds;
use crate::state::sale::Quote;
use crate::state::waiting::Want;
use crate::{Event, Kind, Money, Price};

impl Books {
    /// Books events, which are [`Event::put`] one after another.
    pub fn book(&mut self, time: Time, events: &[u8], rows: Rows) -> io::Result<()> {
        self.book_events(time, events, false, rows)
    }

    pub(super) fn book_events(
        &mut self,
        time: Time,
        mut events: &[u8],
        has_waited: bool,
        rows: Rows,
    ) -> io::Result<()> {
        self.step(time, |books, scratch| {
            if !events.is_empty() {
                // The earliest, in case the first came while the clock was far ahead.
                let present = books.present(time.now);
                books.head.began =
                    Some(books.head.began.map_or(present, |began| began.min(present)));
            }
            let unreadable = || io::Error::new(io::ErrorKind::InvalidData, "damaged ad event");
            let mut group = [Event::default(); GROUP_MAX];
            while !events.is_empty() {
                let mut len = 0;
                while len < GROUP_MAX && !events.is_empty() {
                    (group[len], len) = (Event::take(&mut events).ok_or_else(unreadable)?, len + 1);
                }
                for (event, campaign) in group[..len].iter().zip(books.warm_events(&group[..len])) {
                    books.receive((time.now, has_waited), event, campaign, scratch, rows)?;
                }
            }
            Ok(())
        })
    }

    #[inline]
    fn receive(
        &mut self,
        (now, has_waited): (Nanos, bool),
        event: &Event,
        campaign: Option<u32>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let remembered_from = match event.kind {
            Kind::Bid | Kind::Loss => self.head.bids_from,
            _ => self.head.events_from,
        };
        if event.price == Price::Audit {
            return self.set_audit_aside(now, event, campaign, scratch, rows);
        }
        if remembered_from.is_some_and(|from| event.time < from) && !has_waited {
            self.head.events.too_old += 1;
            return Ok(());
        }
        match campaign {
            Some(campaign) if !self.waiting.is_ready(Want::Campaign, event.campaign) => {
                let booking = self.booking(now, campaign, event);
                self.admit(&booking, None, scratch, rows)
            }
            _ => self.enqueue((Want::Campaign, event.campaign), event, now, None),
        }
    }

    /// An audit is never booked. It says that a pixel of its auction with no price is an audit
    /// too, and its impression that no bill will settle the hold.
    #[cold]
    fn set_audit_aside(
        &mut self,
        now: Nanos,
        event: &Event,
        campaign: Option<u32>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        self.head.events.audits += 1;
        let Some(campaign) = campaign else { return Ok(()) };
        let booking = self.booking(now, campaign, event);
        if event.kind == Kind::Impression {
            self.notify_holds(&booking, None, scratch)?;
        }
        if matches!(event.kind, Kind::Win | Kind::Impression) && !self.is_replaying_release() {
            self.load_auction(&booking, scratch)?;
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
        // Of two copies the first counts, so none may overtake those that waited for the rate.
        let is_behind = came.is_none() && self.waiting.is_ready(Want::Rate, booking.event.currency);
        let lacks_rate = (price.is_none() || is_behind) && booking.event.price != Price::None;
        match kind {
            // No other event's price is money, so no other waits for a rate.
            Kind::Win | Kind::Impression if lacks_rate => {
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

    /// An event's price, if it has one and its currency has a rate.
    #[inline]
    pub(super) fn quote(&self, event: &Event) -> Option<Quote> {
        let Price::Cpm(cpm) = event.price else { return None };
        let is_own = event.currency.is_empty() || event.currency == self.terms.currency;
        let rate = if is_own { None } else { Some(*self.terms.rates.get(event.currency)?) };
        Some(Quote::new(Money(cpm), rate))
    }
}
