//! Clicks and impressions as touches: what conversions are owed to, in whatever order they come.

use std::io;

use super::posting::{Booking, Scratch};
use super::{Books, Rows};
use crate::records::codec::{nanos, seconds};
use crate::records::key::{Family, Key};
use crate::state::claim::{Claim, Standing};
use crate::state::touch_history::{Pointer, RUNS_MAX};
use crate::{Event, Kind, Money};

/// How many of a device's touches keep their own times, unless campaigns of one app compete.
const APART_MAX: usize = 2;

impl Books {
    /// An `event_id` names one click in the whole account.
    pub(super) fn click_key(&mut self, campaign: u32, event: &Event) -> Key {
        let Event { exchange, auction, event_id, .. } = event;
        if event_id.is_empty() {
            return self.hasher.key(
                Family::Click,
                campaign,
                0,
                &[exchange.as_bytes(), auction.as_bytes()],
            );
        }
        self.hasher.key(Family::Click, self.campaigns[campaign].account, 1, &[event_id.as_bytes()])
    }

    pub(super) fn enter_click(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
        rows: Rows,
    ) -> io::Result<()> {
        let Booking { event, campaign, day, now, .. } = *booking;
        let key = self.click_key(campaign, event);
        self.load_auction(booking, scratch)?;
        let is_repeat = match event.event_id {
            "" => scratch.auction.record.has_seen(Kind::Click),
            _ => {
                self.records.find::<Claim>(key)?.is_some()
                    || self.repeats_released_click(booking, &scratch.auction.record)?
            }
        };
        if is_repeat {
            self.count_duplicate(booking)?;
            let auction = &scratch.auction.record;
            let lacks_device = auction.clicked_by.is_none() && !event.device.is_empty();
            let Some(time) = auction.touch_history.clicks.first().filter(|_| lacks_device) else {
                return Ok(());
            };
            // This copy names the device that the first one left out.
            let event = Event { time, ..*event };
            let device = self.load_device(booking, scratch)?;
            scratch.auction.record.clicked_by = device;
            return self.touch(&booking.of(&event), device, scratch);
        }
        let (auction, (mut click, id)) = (&mut scratch.auction.record, self.new_claim(booking));
        if event.event_id.is_empty() {
            auction.remember(Kind::Click, click.until);
        }
        let spend = self.campaigns[campaign].fee(Kind::Click, "");
        if !spend.is_zero() {
            let shown = auction.touch_history.views.first().unwrap_or(event.time);
            self.campaigns.edit(campaign).prospects.add_outcome(now, Some(shown), event.time);
        }
        self.post_event(booking, [Money::ZERO, spend], rows)?;
        (click.standing, click.counted_in, click.spend) =
            (Standing::Billed, (campaign, day), spend);
        self.records.save(key, &click);
        let device = self.load_device(booking, scratch)?;
        // Of clicks that disagree on the device, the same one is kept in any order.
        scratch.auction.record.clicked_by = scratch.auction.record.clicked_by.max(device);
        scratch.device.record.keep_id(id, click.until);
        self.touch(booking, device, scratch)
    }

    /// Adds a click or an impression to the loaded auction and device, and saves them. The claims
    /// that it bears on become due.
    #[inline]
    pub(super) fn touch(
        &mut self,
        booking: &Booking,
        device: Option<Key>,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let Booking { event, campaign: number, .. } = *booking;
        let (terms, is_click) = (&self.terms, event.kind == Kind::Click);
        let window = if is_click { terms.click_window } else { terms.view_window };
        // A conversion at the window's end may itself come `dedup_for` late.
        let until = booking.until(window.saturating_add(terms.dedup_for));
        let campaign = &self.campaigns[number];
        let (has_app, account) = (campaign.settings.app.is_some(), campaign.account);
        for touch_history in scratch.touch_histories() {
            let touches =
                if is_click { &mut touch_history.clicks } else { &mut touch_history.views };
            touches.add(event.time, (window, if has_app { RUNS_MAX } else { APART_MAX }), until);
        }
        scratch.save_touch_histories(&mut self.records);

        // Any claim on the auction may now learn its device.
        let (due, serial) = (&mut scratch.due, |pointer: &Pointer| pointer.serial);
        due.extend(scratch.auction.record.touch_history.claims.iter().map(serial));
        let follows = |pointer: &&Pointer| {
            !pointer.is_action
                && (0..=nanos(window)).contains(&pointer.time.saturating_sub(event.time))
        };
        due.extend(scratch.device.record.touch_history.claims.iter().filter(follows).map(serial));
        if campaign.bare_claims_until > seconds(self.records.forgotten()) {
            let key = self.auction_key(number, "", event.auction);
            if Some(key) != scratch.auction.key {
                due.extend(self.touch_history(key)?.claims.iter().map(serial));
            }
        }
        if let Some(device) = device.filter(|_| has_app) {
            let (key, shared) = (device.in_account(account), &mut scratch.other_device);
            self.records.load(key, shared)?;
            shared.add_touch_by(number, until);
            due.extend(shared.touch_history.claims.iter().filter(follows).map(serial));
            self.records.save(key, shared);
        }
        Ok(())
    }
}
