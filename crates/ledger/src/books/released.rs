//! Books that the released format stored: what they remember of duplicates, installs and queues.
//!
//! Their records are never rewritten as a whole. Each is read as it stands until it expires.

mod replay;

use std::io;

use bidtally_expr::Nanos;

use super::Books;
use super::claims::claim_key;
use super::posting::Booking;
use crate::records::codec::{Blob, Seconds, nanos, seconds};
use crate::records::damaged;
use crate::records::key::{Family, Key};
use crate::state::auction::Auction;
use crate::state::claim::{Claim, Credit, Standing};
use crate::state::head::Upgrade;
use crate::state::released::{Pending, Seen};
use crate::state::touch_history::TouchHistory;
use crate::{Event, Kind};

/// Tags of what told an action's duplicates. An `event_id` was tagged with its event's kind.
const BY_DEVICE: u8 = 16;
const BY_AUCTION: u8 = 17;

fn pending_key(serial: u64) -> Key {
    Key::numbered(Family::Pending, 0, 0, serial)
}

impl Books {
    #[inline]
    pub(super) fn is_replaying_release(&self) -> bool {
        self.head.upgrade == Upgrade::Replaying
    }

    fn was_upgraded(&self) -> bool {
        self.head.upgrade != Upgrade::Needless
    }

    /// Whether retries of what the released format booked may still come.
    #[inline]
    pub(super) fn remembers_release(&self) -> bool {
        let Upgrade::Done(time) = self.head.upgrade else { return false };
        u64::from(seconds(self.records.forgotten()).saturating_sub(time))
            <= self.terms.dedup_for.as_secs()
    }

    /// When the events that were already waiting count as having come.
    pub(super) fn upgraded_at(&self, now: Nanos) -> Seconds {
        match self.head.upgrade {
            Upgrade::Done(time) => time,
            _ => seconds(self.present(now)),
        }
    }

    /// Lets the stored queues expire. No step has come since the last checkpoint, so the store has
    /// them all.
    #[cold]
    pub(super) fn finish_upgrade(&mut self, now: Nanos) -> io::Result<()> {
        let time = self.upgraded_at(now);
        for queue in self.records.stored_keys(Key::of(Family::Queue, 0), 1)? {
            self.waiting.log_arrival(&mut self.records, queue, time);
        }
        self.head.upgrade = Upgrade::Done(time);
        Ok(())
    }

    /// The mark by which the copies of a click, a conversion or an action were told, if any.
    fn seen_key(&mut self, booking: &Booking) -> Option<Key> {
        let Event { kind, time, exchange, auction, device, event_id, name, .. } = *booking.event;
        let (name, time) = (name.as_bytes(), &time.to_le_bytes());
        let mut key =
            |tag, ids: &[&[u8]]| Some(self.hasher.key(Family::Seen, booking.campaign, tag, ids));
        match (event_id.as_bytes(), device.as_bytes(), auction.as_bytes()) {
            ([], _, _) if kind != Kind::Action => None,
            ([], [], []) => None,
            ([], [], auction) => key(BY_AUCTION, &[exchange.as_bytes(), auction, name, time]),
            ([], device, _) => key(BY_DEVICE, &[device, name, time]),
            (event_id, ..) => key(kind as u8, &[event_id]),
        }
    }

    fn repeats_released_id(&mut self, booking: &Booking) -> io::Result<bool> {
        if !self.was_upgraded() {
            return Ok(false);
        }
        // The release did not read the fields that a stream left out.
        let unnamed = Event { event_id: "", exchange: "", ..*booking.event };
        for event in [booking.event, &unnamed, &Event { name: "", ..unnamed }] {
            if let Some(key) = self.seen_key(&booking.of(event))
                && self.records.find::<Seen>(key)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a click with an `event_id`. The release may have known it by its auction alone.
    pub(super) fn repeats_released_click(
        &mut self,
        booking: &Booking,
        auction: &Auction,
    ) -> io::Result<bool> {
        if auction.has_seen(Kind::Click) && auction.has_released_click {
            return Ok(true);
        }
        self.repeats_released_id(booking)
    }

    /// The touch histories that may know of an install that a claim repeats or follows.
    fn released_touch_histories(&mut self, claim: &Claim) -> io::Result<Vec<TouchHistory>> {
        if !self.was_upgraded() {
            return Ok(Vec::new());
        }
        let mut keys = self.auction_keys(claim.campaign, &claim.exchange, &claim.auction);
        keys.extend(claim.devices().map(|device| device.in_campaign(claim.campaign)));
        keys.into_iter().map(|key| self.touch_history(key)).collect()
    }

    pub(super) fn repeats_released(
        &mut self,
        booking: &Booking,
        claim: &Claim,
    ) -> io::Result<bool> {
        if self.repeats_released_id(booking)? {
            return Ok(true);
        }
        let span = nanos(self.install_span()).unsigned_abs();
        let is_near = |touch_history: &TouchHistory| {
            touch_history.install.is_some_and(|(time, _)| time.abs_diff(claim.time) <= span)
        };
        Ok(claim.kind == Kind::Conversion
            && self.released_touch_histories(claim)?.iter().any(is_near))
    }

    pub(super) fn released_install_of(&mut self, action: &Claim) -> io::Result<Option<Credit>> {
        let touch_histories = self.released_touch_histories(action)?;
        let time = touch_histories
            .iter()
            .find_map(|touch_history| touch_history.install_before(action.time, &self.terms));
        Ok(time.map(|time| Credit { campaign: action.campaign, time, touched: Some(time) }))
    }

    /// An unattributed event as a claim, which takes its place.
    pub(super) fn load_released_claim(&mut self, serial: u64) -> io::Result<Option<Claim>> {
        let key = pending_key(serial);
        let Some(pending) = self.records.find::<Pending>(key)? else { return Ok(None) };
        let mut event = Event::take(&mut &pending.event[..]).ok_or_else(|| damaged(key))?;
        event.drop_placeholders();
        let campaign = self.campaigns.find(event.campaign).ok_or_else(|| damaged(key))?;
        let booking = self.booking(0, campaign, &event);
        let (claim, id) = self.new_claim(&booking);
        let (until, standing, counted_in) =
            (pending.until, Standing::Unattributed, (campaign, pending.day));
        let claim = Claim { serial, until, standing, counted_in, ..claim };
        self.records.remove(key);
        self.records.save(claim_key(serial), &claim);
        self.keep_device_id(&claim, id)?;
        Ok(Some(claim))
    }

    /// The record that said which queue a win or an impression waits in.
    fn notice_key(&mut self, campaign: u32, event: &Event) -> Option<Key> {
        let ids = [event.exchange.as_bytes(), event.auction.as_bytes()];
        matches!(event.kind, Kind::Win | Kind::Impression)
            .then(|| self.hasher.key(Family::QueuedNotice, campaign, event.kind as u8, &ids))
    }

    pub(super) fn forget_released_notice(
        &mut self,
        campaign: u32,
        event: &Event,
    ) -> io::Result<()> {
        if let Some(key) = self.notice_key(campaign, event)
            && self.was_upgraded()
            && self.records.find::<Blob>(key)?.is_some()
        {
            self.records.remove(key);
        }
        Ok(())
    }
}
