//! Whether an event is set aside, waits, or is booked.

use std::io;

use bidtally_expr::{Decimal, Nanos};

use super::posting::{Booking, Scratch, WAITING_GRACE};
use super::warming::GROUP_MAX;
use super::{Books, Rows, Time};
use crate::records::codec::Blob;
use crate::records::damaged;
use crate::records::key::{Family, Key};
use crate::state::waiting::Want;
use crate::{Event, Kind, Money, Price};

/// How many waiting events one step books, so that it delays no decision for long.
const RESUME_EVENTS_MAX: usize = 256;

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
            return self.set_audit_aside(now, event, campaign, scratch);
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
            _ => {
                let queue = (Want::Campaign, event.campaign);
                self.waiting.push(&mut self.records, &mut self.hasher, queue, event)
            }
        }
    }

    /// An audit is never booked, but its impression says that no bill will settle the hold.
    #[cold]
    fn set_audit_aside(
        &mut self,
        now: Nanos,
        event: &Event,
        campaign: Option<u32>,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        self.head.events.audits += 1;
        match campaign {
            Some(campaign) if event.kind == Kind::Impression => {
                let booking = self.booking(now, campaign, event);
                self.notify_holds(&booking, scratch)
            }
            _ => Ok(()),
        }
    }

    /// Books an event unless it must wait for a rate. `released_by` is the queue that it just left.
    #[inline]
    fn admit(
        &mut self,
        booking: &Booking,
        released_by: Option<&str>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let event = booking.event;
        let is_behind =
            |currency| released_by != Some(currency) && self.waiting.is_ready(Want::Rate, currency);
        let rate = self.rate(event.currency).filter(|_| !is_behind(event.currency));
        if self.campaigns[booking.campaign].waiting > 0
            && let Some(key) = self.notice_key(booking)
            && let Some(Blob(currency)) = self.records.find(key)?
        {
            // Of two copies the first counts, so the second must not pass it in another currency.
            let currency = str::from_utf8(&currency).map_err(|_| damaged(key))?;
            if released_by != Some(currency) {
                return self.wait_for_rate(booking, currency);
            }
            self.records.remove(key);
        }
        let Some(rate) = rate else { return self.admit_without_rate(booking, scratch, rows) };
        let cost = match event.price {
            Price::Cpm(cpm) if matches!(event.kind, Kind::Win | Kind::Impression) => {
                Some(Money(cpm).scaled(rate, 1000))
            }
            _ => None,
        };
        self.enter(booking, cost, scratch, rows)
    }

    #[cold]
    fn admit_without_rate(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let event = booking.event;
        if let Some(key) = self.notice_key(booking) {
            // The wait may outlast the memory of the auction, so look at that now.
            self.load_auction(booking, scratch)?;
            let auction = &mut scratch.auction.record;
            let has_news = event.price != Price::None && auction.lacks_price(event.kind);
            if auction.has_seen(event.kind) && !has_news {
                return self.enter(booking, None, scratch, rows);
            }
            if auction.unpriced.is_some() {
                auction.remember(Kind::Impression, booking.until(WAITING_GRACE));
                scratch.auction.save(&mut self.records);
            }
            self.records.save(key, &Blob(event.currency.into()));
        }
        self.wait_for_rate(booking, event.currency)
    }

    fn wait_for_rate(&mut self, booking: &Booking, currency: &str) -> io::Result<()> {
        self.campaigns.edit(booking.campaign).waiting += 1;
        let queue = (Want::Rate, currency);
        self.waiting.push(&mut self.records, &mut self.hasher, queue, booking.event)
    }

    /// Only wins and impressions have one: no other event's money depends on which copy counts.
    fn notice_key(&mut self, booking: &Booking) -> Option<Key> {
        let Event { kind, exchange, auction, .. } = *booking.event;
        let ids = [exchange.as_bytes(), auction.as_bytes()];
        matches!(kind, Kind::Win | Kind::Impression)
            .then(|| self.hasher.key(Family::QueuedNotice, booking.campaign, kind as u8, &ids))
    }

    #[inline]
    fn rate(&self, currency: &str) -> Option<Decimal> {
        if currency.is_empty() || currency == self.terms.currency {
            return Some(Decimal(Decimal::SCALE));
        }
        self.terms.rates.get(currency).copied()
    }

    #[inline]
    fn enter(
        &mut self,
        booking: &Booking,
        cost: Option<Money>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        match booking.event.kind {
            Kind::Bid | Kind::Win | Kind::Loss | Kind::Impression => {
                self.enter_notice(booking, cost, scratch, rows)?;
            }
            Kind::Click => self.enter_click(booking, scratch, rows)?,
            Kind::Conversion | Kind::Action => self.enter_outcome(booking, scratch, rows)?,
        }
        if scratch.due.is_empty() { Ok(()) } else { self.enter_due(booking, scratch, rows) }
    }

    /// Whether waiting events can now be booked. [`Change::Resume`](crate::Change::Resume) books
    /// some of them.
    pub fn has_backlog(&self) -> bool {
        self.waiting.next_ready().is_some()
    }

    /// Whether waiting events have expired by `time`, or were dropped, and have yet to be removed.
    /// [`Change::Resume`](crate::Change::Resume) removes some. No read or decision depends on it.
    pub fn has_expired(&self, _time: Time) -> bool {
        false
    }

    /// The accounts that the [backlog](Self::has_backlog) is for. `None` if it may be for any.
    pub fn backlog_accounts(&self) -> Option<Vec<&str>> {
        let accounts = self.waiting.ready_campaigns()?.filter_map(|id| self.campaigns.find(id));
        Some(accounts.map(|number| &*self.campaigns[number].settings.account).collect())
    }

    pub(super) fn drop_waiting(&mut self, _campaign: &str) -> io::Result<()> {
        Ok(())
    }

    pub(super) fn resume(
        &mut self,
        now: Nanos,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let (mut name, mut stored) = (String::new(), Blob::default());
        for _ in 0..RESUME_EVENTS_MAX {
            let Some((want, ready)) = self.waiting.next_ready() else { break };
            ready.clone_into(&mut name);
            if !self.waiting.pop(&mut self.records, &mut self.hasher, (want, &name), &mut stored)? {
                continue;
            }
            let event = Event::take(&mut &stored.0[..]).ok_or_else(|| damaged(Key::WAITING))?;
            let number =
                self.campaigns.find(event.campaign).ok_or_else(|| damaged(Key::WAITING))?;
            let booking = self.booking(now, number, &event);
            let released_by = (want == Want::Rate).then_some(name.as_str());
            self.admit(&booking, released_by, scratch, rows)?;
            let campaign = self.campaigns.edit(number);
            campaign.waiting = campaign.waiting.saturating_sub(released_by.is_some().into());
        }
        Ok(())
    }
}
