//! Replays the end of a log that the released format wrote, as after a crash or from a backup.
//!
//! Its rows may already be in reports and sinks, so it must give the same rows again. It therefore
//! follows the rules that it was written under, until the first [`Books::set_terms`].

use std::io;

use bidtally_expr::Nanos;

use super::pending_key;
use crate::books::posting::{Booking, Scratch};
use crate::books::pricing::UNPRICED_FOR;
use crate::books::{Books, Rows};
use crate::records::codec::Blob;
use crate::records::damaged;
use crate::records::key::Key;
use crate::state::claim::Standing;
use crate::state::released::{Pending, Seen};
use crate::state::touch_history::{Pointer, TouchHistory};
use crate::state::waiting::{Want, unpack};
use crate::{Attribution, Event, Kind, Money, Price};

const PENDING_CONVERSIONS_MAX: usize = 32;
const PENDING_ACTIONS_MAX: usize = 256;

/// How many waiting events each `Resume` in the released log stands for.
const RELEASED_RESUME_EVENTS: usize = 256;

impl Books {
    pub(in crate::books) fn resume_as_released(
        &mut self,
        now: Nanos,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let (mut name, mut stored) = (String::new(), Blob::default());
        for _ in 0..RELEASED_RESUME_EVENTS {
            let Some((want, ready)) = self.waiting.next_ready() else { break };
            ready.clone_into(&mut name);
            if !self.waiting.pop(
                (&mut self.records, &mut self.hasher),
                (want, &name),
                &mut stored,
            )? {
                continue;
            }
            let (event, _) = unpack(&stored)?;
            let number =
                self.campaigns.find(event.campaign).ok_or_else(|| damaged(Key::WAITING))?;
            let booking = self.booking(now, number, &event);
            self.admit_as_released(&booking, (want == Want::Rate).then_some(&name), scratch, rows)?;
            if want == Want::Rate {
                self.end_wait_for_rate(number);
            }
        }
        Ok(())
    }

    /// Every kind of event waited for a rate, and a copy behind its first. `queue` is the
    /// currency whose queue the event just left.
    #[cold]
    pub(in crate::books) fn admit_as_released(
        &mut self,
        booking: &Booking,
        queue: Option<&str>,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, campaign, now, .. } = *booking;
        let mut awaited = None;
        let key = self.notice_key(campaign, event);
        if let Some(key) = key.filter(|_| self.campaigns[campaign].waiting > 0)
            && let Some(Blob(currency)) = self.records.find(key)?
        {
            awaited = Some(String::from_utf8(currency).map_err(|_| damaged(key))?)
                .filter(|it| queue != Some(it));
            if awaited.is_none() {
                self.records.remove(key);
            }
        }
        let is_behind =
            queue != Some(event.currency) && self.waiting.is_ready(Want::Rate, event.currency);
        let is_rated = ["", &self.terms.currency].contains(&event.currency)
            || self.terms.rates.contains_key(event.currency);
        if awaited.is_none() && (is_behind || !is_rated) {
            if let Some(key) = key {
                self.load_auction(booking, scratch)?;
                let auction = &scratch.auction.record;
                let awaits_impression =
                    event.kind == Kind::Win && !auction.has_seen(Kind::Impression);
                let lacks_price = auction.sale.is_some_and(|sale| sale.cost.is_none())
                    || (awaits_impression && auction.win_price.is_none());
                if auction.has_seen(event.kind) && (event.price == Price::None || !lacks_price) {
                    return self.count_duplicate(booking);
                }
                self.records.save(key, &Blob(event.currency.into()));
            }
            awaited = Some(event.currency.into());
        }
        if let Some(currency) = awaited {
            self.campaigns.edit(campaign).waiting += 1;
            return self.enqueue((Want::Rate, &currency), event, now, None);
        }
        match event.kind {
            Kind::Click => self.enter_released_click(booking, scratch, rows)?,
            Kind::Conversion | Kind::Action => {
                self.enter_released_outcome(booking, scratch, rows)?
            }
            _ => self.enter_notice(booking, self.quote(event), scratch, rows)?,
        }
        self.enter_released_due(booking, scratch, rows)
    }

    /// Whether an event's mark was there. If not, it now is.
    fn mark_seen(&mut self, booking: &Booking, key: Key) -> io::Result<bool> {
        let is_repeat = self.records.find::<Seen>(key)?.is_some();
        if !is_repeat {
            self.records.save(key, &Seen(booking.until(self.terms.dedup_for)));
        }
        Ok(is_repeat)
    }

    fn enter_released_click(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        self.load_auction(booking, scratch)?;
        let (key, auction) = (self.seen_key(booking), &mut scratch.auction.record);
        if key.map_or(Ok(auction.has_seen(Kind::Click)), |key| self.mark_seen(booking, key))? {
            return self.count_duplicate(booking);
        }
        if key.is_none() {
            auction.remember(Kind::Click, booking.until(self.terms.dedup_for));
            auction.has_released_click = true;
        }
        self.post_event(
            booking,
            [Money::ZERO, self.campaigns[booking.campaign].fee(Kind::Click, "")],
            rows,
        )?;
        let device = self.load_device(booking, scratch)?;
        self.touch(booking, device, scratch)
    }

    fn enter_released_outcome(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, campaign, day, .. } = *booking;
        let is_action = event.kind == Kind::Action;
        self.load_auction(booking, scratch)?;
        self.load_device(booking, scratch)?;
        let is_repeat = match (self.seen_key(booking), scratch.touch_histories().last()) {
            (Some(key), _) => self.mark_seen(booking, key)?,
            (None, Some(touch_history)) => {
                std::mem::replace(
                    &mut touch_history.converted_until,
                    booking.until(self.terms.dedup_for),
                ) != 0
            }
            (None, None) => false,
        };
        if is_repeat {
            return self.count_duplicate(booking);
        }
        let is_believed =
            !is_action && self.campaigns[campaign].settings.attribution == Attribution::Sender;
        if is_believed || self.was_attributed(event, scratch) {
            return self.attribute_as_released(booking, scratch, rows);
        }
        self.recount((campaign, day), event.kind, Standing::Unattributed, 1)?;
        let room = if is_action { PENDING_ACTIONS_MAX } else { PENDING_CONVERSIONS_MAX };
        if scratch.touch_histories().count() > 0
            && scratch
                .touch_histories()
                .all(|touch_history| touch_history.serials(is_action).count() < room)
        {
            let grace =
                if self.campaigns[campaign].waiting > 0 { UNPRICED_FOR } else { <_>::default() };
            let until = booking.until(self.terms.dedup_for.saturating_add(grace));
            let pointer =
                Pointer { serial: self.head.next_serial(), time: event.time, is_action, until };
            scratch.touch_histories().for_each(|touch_history| touch_history.claims.push(pointer));
            let mut pending = Pending { until, day, event: Vec::new() };
            event.put(&mut pending.event);
            self.records.save(pending_key(pointer.serial), &pending);
        }
        scratch.save_touch_histories(&mut self.records);
        Ok(())
    }

    fn was_attributed(&self, event: &Event, scratch: &mut Scratch) -> bool {
        let attributes = |touch_history: &mut TouchHistory| match event.kind {
            Kind::Action => touch_history.install_before(event.time, &self.terms).is_some(),
            _ => touch_history.best_touch(0, event.time, &self.terms).is_some(),
        };
        scratch.touch_histories().any(attributes)
    }

    fn attribute_as_released(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Event { kind, time, name, .. } = *booking.event;
        if kind == Kind::Conversion {
            let (until, mut due) = (
                booking.until(self.terms.action_window.saturating_add(self.terms.dedup_for)),
                Vec::new(),
            );
            for touch_history in scratch.touch_histories() {
                let (known, known_until) = touch_history.install.unwrap_or((time, until));
                touch_history.install = Some((known.max(time), known_until.max(until)));
                due.extend(touch_history.serials(true));
            }
            scratch.due.extend(due);
        }
        scratch.save_touch_histories(&mut self.records);
        // An action's name had to match in case too.
        let campaign = &self.campaigns[booking.campaign];
        let name =
            if campaign.settings.pricing.action.as_deref() == Some(name) { name } else { "" };
        self.post_event(booking, [Money::ZERO, campaign.fee(kind, name)], rows)
    }

    /// Books the pending events that `cause` attributed, and those that they attribute in turn.
    fn enter_released_due(
        &mut self,
        cause: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        while let Some(serial) = scratch.due.pop_front() {
            let key = pending_key(serial);
            let Some(pending) = self.records.find::<Pending>(key)? else { continue };
            let event = Event::take(&mut &pending.event[..]).ok_or_else(|| damaged(key))?;
            let booking = self.booking(cause.now, cause.campaign, &event);
            self.load_auction(&booking, scratch)?;
            self.load_device(&booking, scratch)?;
            if self.was_attributed(&event, scratch) {
                self.records.remove(key);
                self.recount(
                    (cause.campaign, pending.day),
                    event.kind,
                    Standing::Unattributed,
                    -1,
                )?;
                scratch.touch_histories().for_each(|touch_history| {
                    touch_history.claims.retain(|pointer| pointer.serial != serial)
                });
                self.attribute_as_released(&booking, scratch, rows)?;
            }
        }
        Ok(())
    }
}
