//! Events that wait for their campaign or for a rate: booking them at last, or giving them up.

use std::io;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::pricing::UNPRICED_FOR;
use super::{Books, Rows, Time};
use crate::records::codec::{Blob, SECOND, Seconds, nanos, seconds};
use crate::records::damaged;
use crate::records::key::Key;
use crate::state::waiting::{Joining, Want, unpack};
use crate::{Event, Kind, Money};

/// How many waiting events one step books or removes, so that it delays no decision for long.
const RESUME_EVENTS_MAX: usize = 64;

/// An event is removed at most this many seconds after it expires.
const GRAIN_MAX: u64 = 60;

/// How far ahead of the trusted time the log of arrivals may be dated. It is read in order, so an
/// entry from a wrong clock would hold up those behind it.
const AHEAD_MAX: Nanos = 3600 * SECOND;

impl Books {
    /// `came` is when the event came, if it has waited before.
    pub(super) fn enqueue(
        &mut self,
        queue: (Want, &str),
        event: &Event,
        now: Nanos,
        came: Option<Seconds>,
    ) -> io::Result<()> {
        let present = self.present(now);
        let joining = Joining {
            came: came.unwrap_or(seconds(present)),
            now: seconds(present.min(self.records.forgotten().saturating_add(AHEAD_MAX))),
            grain: (self.terms.dedup_for.as_secs() / 64).clamp(1, GRAIN_MAX) as Seconds,
        };
        self.waiting.push((&mut self.records, &mut self.hasher), queue, event, joining)
    }

    /// Sets a priced win or impression aside. An impression stands against the limits meanwhile.
    #[cold]
    pub(super) fn await_rate(
        &mut self,
        booking: &Booking,
        came: Option<Seconds>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, campaign, day, now, .. } = *booking;
        self.load_auction(booking, scratch)?;
        let auction = &scratch.auction.record;
        let has_own_price = auction.has_seen(Kind::Impression)
            && auction.sale.is_none_or(|sale| sale.price.is_some());
        if auction.has_seen(event.kind)
            && (has_own_price || (event.kind == Kind::Win && auction.win_price.is_some()))
        {
            return self.enter_notice(booking, None, scratch, rows);
        }
        let (is_news, _) = self.load_with_bid(booking, None, scratch)?;
        let auction = &mut scratch.auction.record;
        if is_news {
            self.reprice(booking.lot(), auction, None, rows)?;
        }
        // The wait must not outlast the memory of what this is a copy of, or gives a price to.
        for kind in [Kind::Win, Kind::Impression] {
            if auction.has_seen(kind) {
                auction.remember(kind, booking.until(self.terms.dedup_for));
            }
        }
        if event.kind == Kind::Impression && !auction.has_seen(Kind::Impression) {
            let mut reserve =
                self.reserve(booking.lot(), auction, (event.time, day), event.quantity);
            reserve.usage.unpriced +=
                self.campaigns[campaign].tariff().spend(Money::ZERO, event.quantity);
            auction.open_until = booking.until(UNPRICED_FOR.saturating_add(self.terms.dedup_for));
            let is_first = auction.reserve.is_none();
            self.set_reserve(campaign, auction, Some(reserve))?;
            if is_first && let Some(device) = self.load_device(booking, scratch)? {
                self.count_for_caps(booking, device, scratch)?;
                scratch.device.save(&mut self.records);
            }
        }
        scratch.auction.save(&mut self.records);
        self.campaigns.edit(campaign).waiting += 1;
        self.enqueue((Want::Rate, event.currency), event, now, came)
    }

    /// Whether waiting events can now be booked. [`Change::Resume`](crate::Change::Resume) books
    /// some of them.
    pub fn has_backlog(&self) -> bool {
        self.waiting.next_ready().is_some()
    }

    /// Whether waiting events have expired by `time`, or were dropped, and have yet to be removed.
    /// [`Change::Resume`](crate::Change::Resume) removes some. No read or decision depends on it.
    pub fn has_expired(&self, time: Time) -> bool {
        let floor = self.expiry_floor(time.trusted.max(self.records.forgotten()));
        self.waiting.has_dropped() || self.waiting.has_any_from(floor)
    }

    /// An event that came in this second or before has expired by `time`.
    fn expiry_floor(&self, time: Nanos) -> Seconds {
        seconds(time.saturating_sub(nanos(self.terms.dedup_for))).saturating_sub(1)
    }

    /// A stored event and when it came, unless it has waited too long.
    pub(super) fn unless_expired<'a>(
        &self,
        now: Nanos,
        stored: &'a Blob,
    ) -> io::Result<Option<(Event<'a>, Seconds)>> {
        let (mut event, came) = unpack(stored)?;
        event.drop_placeholders();
        let came = came.unwrap_or(self.upgraded_at(now));
        let floor = self.expiry_floor(self.present(now));
        Ok((came > floor || floor == 0).then_some((event, came)))
    }

    pub(super) fn drop_waiting(&mut self, campaign: &str, scratch: &mut Scratch) -> io::Result<()> {
        let number = self.campaigns.find(campaign);
        let for_rate =
            number.map_or(0, |number| std::mem::take(&mut self.campaigns.edit(number).waiting));
        self.head.events.dropped += self.waiting.drop_campaign(
            (&mut self.records, &mut self.hasher),
            campaign,
            for_rate,
        )?;
        self.remove_dropped(scratch)
    }

    fn remove_dropped(&mut self, scratch: &mut Scratch) -> io::Result<()> {
        let mut stored = Blob::default();
        for _ in 0..RESUME_EVENTS_MAX {
            if self.waiting.pop_dropped((&mut self.records, &mut self.hasher), &mut stored)?
                == Some(Want::Rate)
            {
                self.give_up_price(&stored, scratch)?;
            }
        }
        Ok(())
    }

    /// Frees what an impression drew on the limits while it waited for a rate. It is never billed.
    fn give_up_price(&mut self, stored: &Blob, scratch: &mut Scratch) -> io::Result<u32> {
        let (event, _) = unpack(stored)?;
        let campaign = self.campaigns.find(event.campaign).ok_or_else(|| damaged(Key::WAITING))?;
        self.forget_released_notice(campaign, &event)?;
        let booking = self.booking(0, campaign, &event);
        self.load_auction(&booking, scratch)?;
        let auction = &mut scratch.auction.record;
        if event.kind == Kind::Impression && auction.sale.is_none() {
            auction.open_until = 0;
            self.set_reserve(campaign, auction, None)?;
            scratch.auction.save(&mut self.records);
        }
        Ok(campaign)
    }

    fn expire(&mut self, want: Want, stored: &Blob, scratch: &mut Scratch) -> io::Result<()> {
        self.head.events.expired += 1;
        if want == Want::Rate {
            let campaign = self.give_up_price(stored, scratch)?;
            self.end_wait_for_rate(campaign);
        }
        Ok(())
    }

    pub(super) fn end_wait_for_rate(&mut self, campaign: u32) {
        let campaign = self.campaigns.edit(campaign);
        campaign.waiting = campaign.waiting.saturating_sub(1);
    }

    /// Dropped events go before a currency's queue, where they lie among those that are booked.
    pub(super) fn resume(
        &mut self,
        now: Nanos,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        if self.is_replaying_release() {
            return self.resume_as_released(now, scratch, rows);
        }
        let (mut name, mut stored) = (String::new(), Blob::default());
        let floors = [self.expiry_floor(self.records.forgotten()), self.upgraded_at(now)];
        for _ in 0..RESUME_EVENTS_MAX {
            let is_campaigns_turn = matches!(self.waiting.next_ready(), Some((Want::Campaign, _)));
            if self.waiting.has_dropped() && !is_campaigns_turn {
                return self.remove_dropped(scratch);
            }
            let store = (&mut self.records, &mut self.hasher);
            if let Some((want, ready)) = self.waiting.next_ready() {
                ready.clone_into(&mut name);
                if self.waiting.pop(store, (want, &name), &mut stored)? {
                    self.book_waiting(now, (want, &stored), scratch, rows)?;
                }
            } else if !self.waiting.has_any_from(floors[0]) {
                break;
            } else if let Some(want) = self.waiting.pop_expired(store, floors, &mut stored)? {
                self.expire(want, &stored, scratch)?;
            }
        }
        self.waiting.end_turn(&name);
        Ok(())
    }

    fn book_waiting(
        &mut self,
        now: Nanos,
        (want, stored): (Want, &Blob),
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Some((event, came)) = self.unless_expired(now, stored)? else {
            return self.expire(want, stored, scratch);
        };
        let number = self.campaigns.find(event.campaign).ok_or_else(|| damaged(Key::WAITING))?;
        if want == Want::Rate {
            self.end_wait_for_rate(number);
            self.forget_released_notice(number, &unpack(stored)?.0)?;
        }
        let booking = self.booking(now, number, &event);
        self.admit(&booking, Some(came), scratch, rows)
    }
}
