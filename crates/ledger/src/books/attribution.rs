//! Clicks, conversions and actions, attributed in whatever order they arrive.
//!
//! A conversion or an action that follows nothing is stored whole, and the trails of its auction
//! and its device point to it. The touch or the install that it lacked then books it.

use std::io;

use super::posting::{Booking, Scratch, WAITING_GRACE};
use super::{Books, Rows};
use crate::records::damaged;
use crate::records::key::{Family, Key};
use crate::state::auction::Seen;
use crate::state::trail::Pointer;
use crate::{Attribution, Event, Kind, Money};

/// Tags of what tells an action's duplicates. An `event_id` is tagged with its event's kind.
const BY_DEVICE: u8 = 16;
const BY_AUCTION: u8 = 17;

pub(super) fn pending_key(serial: u64) -> Key {
    Key::numbered(Family::Pending, 0, 0, serial)
}

impl Books {
    pub(super) fn enter_click(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let has_id = !booking.event.event_id.is_empty();
        if has_id && self.repeats_id(booking)? {
            return self.count_duplicate(booking);
        }
        self.load_auction(booking, scratch)?;
        if !has_id {
            if scratch.auction.record.has_seen(Kind::Click) {
                return self.count_duplicate(booking);
            }
            scratch.auction.record.remember(Kind::Click, booking.until(self.terms.dedup_for));
        }
        self.post_event(booking, Money::ZERO, rows)?;
        self.load_device(booking, scratch)?;
        self.touch(booking, scratch);
        self.save_trails(scratch);
        Ok(())
    }

    /// Adds a click or an impression to the loaded trails.
    #[inline]
    pub(super) fn touch(&mut self, booking: &Booking, scratch: &mut Scratch) {
        let (terms, is_click) = (&self.terms, booking.event.kind == Kind::Click);
        let window = if is_click { terms.click_window } else { terms.view_window };
        // A conversion at the window's end may itself come `dedup_for` late.
        let until = booking.until(window.saturating_add(terms.dedup_for));
        let mut due = std::mem::take(&mut scratch.due);
        for trail in scratch.trails() {
            let touches = if is_click { &mut trail.clicks } else { &mut trail.views };
            touches.add(booking.event.time, window, until);
            trail.take_due(terms, &mut due);
        }
        scratch.due = due;
    }

    /// A conversion or an action.
    pub(super) fn enter_outcome(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        self.load_auction(booking, scratch)?;
        self.load_device(booking, scratch)?;
        if self.repeats_outcome(booking, scratch)? {
            return self.count_duplicate(booking);
        }
        let (time, is_action) = (booking.event.time, booking.event.kind == Kind::Action);
        let attribution = self.campaigns[booking.campaign].settings.attribution;
        if (attribution == Attribution::Sender && !is_action)
            || scratch.trails().any(|trail| trail.attributes(time, is_action, &self.terms))
        {
            self.attribute(booking, scratch, rows)?;
        } else {
            self.set_pending(booking, scratch)?;
        }
        self.save_trails(scratch);
        Ok(())
    }

    /// Whether it is a duplicate. If not, its copies will be.
    fn repeats_outcome(&mut self, booking: &Booking, scratch: &mut Scratch) -> io::Result<bool> {
        let Event { kind, time, exchange, auction, device, event_id, name, .. } = *booking.event;
        if !event_id.is_empty() {
            return self.repeats_id(booking);
        }
        if kind == Kind::Conversion {
            let Some(trail) = scratch.trails().last() else { return Ok(false) };
            let is_repeat = trail.converted_until != 0;
            trail.converted_until = booking.until(self.terms.dedup_for);
            return Ok(is_repeat);
        }
        let (name, time) = (name.as_bytes(), &time.to_le_bytes());
        match (device.as_bytes(), auction.as_bytes()) {
            ([], []) => Ok(false),
            ([], auction) => {
                self.repeats(booking, BY_AUCTION, &[exchange.as_bytes(), auction, name, time])
            }
            (device, _) => self.repeats(booking, BY_DEVICE, &[device, name, time]),
        }
    }

    fn repeats_id(&mut self, booking: &Booking) -> io::Result<bool> {
        self.repeats(booking, booking.event.kind as u8, &[booking.event.event_id.as_bytes()])
    }

    fn repeats(&mut self, booking: &Booking, tag: u8, ids: &[&[u8]]) -> io::Result<bool> {
        let key = self.hasher.key(Family::Seen, booking.campaign, tag, ids);
        let is_repeat = self.records.find::<Seen>(key)?.is_some();
        if !is_repeat {
            self.records.save(key, &Seen(booking.until(self.terms.dedup_for)));
        }
        Ok(is_repeat)
    }

    fn attribute(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        if booking.event.kind == Kind::Conversion {
            let until =
                booking.until(self.terms.action_window.saturating_add(self.terms.dedup_for));
            let mut due = std::mem::take(&mut scratch.due);
            for trail in scratch.trails() {
                trail.add_install(booking.event.time, until);
                trail.take_due(&self.terms, &mut due);
            }
            scratch.due = due;
        }
        self.post_event(booking, Money::ZERO, rows)
    }

    fn set_pending(&mut self, booking: &Booking, scratch: &mut Scratch) -> io::Result<()> {
        let Booking { event, campaign, day, .. } = *booking;
        self.head.events.unattributed += 1;
        self.count(campaign, day, |totals| totals.unattributed += 1)?;
        let is_action = event.kind == Kind::Action;
        if scratch.trails().count() == 0 || !scratch.trails().all(|trail| trail.has_room(is_action))
        {
            return Ok(());
        }
        // What it lacks is dated before it, and so comes within `dedup_for` unless it is waiting.
        let grace =
            if self.campaigns[campaign].waiting > 0 { WAITING_GRACE } else { <_>::default() };
        let until = booking.until(self.terms.dedup_for.saturating_add(grace));
        let pointer =
            Pointer { serial: self.head.next_serial(), time: event.time, is_action, until };
        scratch.trails().for_each(|trail| trail.pending.push(pointer));
        let pending = &mut scratch.pending;
        (pending.until, pending.day) = (until, day);
        pending.event.clear();
        event.put(&mut pending.event);
        self.records.save(pending_key(pointer.serial), pending);
        Ok(())
    }

    /// Books the pending events that `cause` attributed, and those that they attribute in turn.
    #[cold]
    pub(super) fn enter_due(
        &mut self,
        cause: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let mut pending = std::mem::take(&mut scratch.pending);
        while let Some(serial) = scratch.due.pop_front() {
            let key = pending_key(serial);
            // Both of its trails may name it, and a forgotten device takes it along.
            if !self.records.load(key, &mut pending)? {
                continue;
            }
            self.records.remove(key);
            let event = Event::take(&mut &pending.event[..]).ok_or_else(|| damaged(key))?;
            self.head.events.unattributed = self.head.events.unattributed.saturating_sub(1);
            self.count(cause.campaign, pending.day, |totals| {
                totals.unattributed = totals.unattributed.saturating_sub(1);
            })?;
            let booking = self.booking(cause.now, cause.campaign, &event);
            self.load_auction(&booking, scratch)?;
            self.load_device(&booking, scratch)?;
            for trail in scratch.trails() {
                trail.pending.retain(|pointer| pointer.serial != serial);
            }
            self.attribute(&booking, scratch, rows)?;
            self.save_trails(scratch);
        }
        scratch.pending = pending;
        Ok(())
    }

    fn save_trails(&mut self, scratch: &Scratch) {
        scratch.auction.save(&mut self.records);
        scratch.device.save(&mut self.records);
    }
}
