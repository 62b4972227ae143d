//! Conversions and actions: where they are kept, and how they are found again.
//!
//! Each is stored as a claim, and the record of every id that it names points to it. A new claim or
//! a new touch therefore finds all that it bears on, and those are judged again as a whole. That is
//! why no order of arrival changes what is billed.

use std::collections::VecDeque;
use std::io;

use bidtally_expr::Nanos;

use super::posting::Booking;
use super::{Books, Rows};
use crate::records::codec::Record;
use crate::records::key::{Family, Key};
use crate::state::auction::Auction;
use crate::state::claim::{Claim, Link, Standing};
use crate::state::device::Device;
use crate::state::touch_history::{Pointer, TouchHistory};
use crate::{Kind, kept_fields};

/// How many conversions, and how many actions, one id points to.
const CONVERSIONS_MAX: usize = 64;
const ACTIONS_MAX: usize = 256;

pub fn claim_key(serial: u64) -> Key {
    Key::numbered(Family::Claim, 0, 0, serial)
}

impl Books {
    /// An event as a claim with no serial, and its device's id as it was spelled.
    pub(super) fn new_claim<'a>(&mut self, booking: &Booking<'a>) -> (Claim, &'a [u8]) {
        let Booking { event, campaign, .. } = *booking;
        let mut fields = Vec::new();
        let id = kept_fields::keep(event.fields, [event.device, event.auction], &mut fields);
        let claim = Claim {
            until: booking.until(self.terms.dedup_for),
            kind: event.kind,
            campaign,
            time: event.time,
            is_timed_by_arrival: event.is_timed_by_arrival,
            exchange: event.exchange.into(),
            auction: event.auction.into(),
            event_id: event.event_id.into(),
            name: event.name.into(),
            currency: event.currency.into(),
            device: self.hasher.device(event.device),
            fields,
            ..Claim::default()
        };
        (claim, id)
    }

    /// A conversion or an action.
    pub(super) fn enter_outcome(&mut self, booking: &Booking, rows: Rows) -> io::Result<()> {
        let Booking { event, campaign, day, now, .. } = *booking;
        if [event.auction, event.device, event.event_id] == [""; 3] {
            // Nothing tells it from its own retry, so billing it could bill one event many times.
            return self.recount((campaign, day), event.kind, Standing::Unattributed, 1);
        }
        let (mut claim, id) = self.new_claim(booking);
        if self.repeats_released(booking, &claim)? {
            return self.count_duplicate(booking);
        }
        claim.serial = self.head.next_serial();
        if self.campaigns[campaign].waiting > 0 {
            // The impression that it lacks may be waiting for a rate.
            claim.until = booking.until(self.terms.dedup_for.saturating_mul(2));
        }
        self.keep_device_id(&claim, id)?;
        if event.kind == Kind::Action {
            return self.judge_action(now, claim, rows);
        }
        let mut due = VecDeque::new();
        self.judge_installs(now, vec![claim], &mut due, rows)?;
        self.review(now, &mut due, rows)
    }

    pub(super) fn keep_device_id(&mut self, claim: &Claim, id: &[u8]) -> io::Result<()> {
        let Some(device) = claim.device else { return Ok(()) };
        let key = device.in_campaign(claim.campaign);
        let mut record = self.records.find::<Device>(key)?.unwrap_or_default();
        record.keep_id(id, claim.until);
        self.records.save(key, &record);
        Ok(())
    }

    /// Judges some stored claims again: the conversions, and then the actions in order of time.
    #[cold]
    pub(super) fn review(
        &mut self,
        now: Nanos,
        due: &mut VecDeque<u64>,
        rows: Rows,
    ) -> io::Result<()> {
        let is_conversion = |claim: &Claim| claim.kind == Kind::Conversion;
        let conversions = self.load_claims(due.iter().copied())?.into_iter().filter(is_conversion);
        self.judge_installs(now, conversions.collect(), due, rows)?;
        let mut actions = self.load_claims(due.drain(..))?;
        actions.retain(|claim| !is_conversion(claim));
        actions.sort_by_key(|action| action.time);
        for action in actions {
            // An earlier one may have made it a duplicate.
            if let Some(action) = self.load_claim(action.serial)? {
                self.judge_action(now, action, rows)?;
            }
        }
        Ok(())
    }

    pub(super) fn load_claim(&mut self, serial: u64) -> io::Result<Option<Claim>> {
        match self.records.find::<Claim>(claim_key(serial))? {
            Some(claim) => Ok(Some(Claim { serial, ..claim })),
            None => self.load_released_claim(serial),
        }
    }

    /// Each once, less those that are gone.
    pub(super) fn load_claims(
        &mut self,
        serials: impl IntoIterator<Item = u64>,
    ) -> io::Result<Vec<Claim>> {
        let mut serials: Vec<_> = serials.into_iter().collect();
        serials.sort_unstable();
        serials.dedup();
        serials.into_iter().filter_map(|serial| self.load_claim(serial).transpose()).collect()
    }

    /// Whether two campaigns bill a device's install once between them.
    pub(super) fn share_installs(&self, one: u32, other: u32) -> bool {
        let [a, b] = [one, other].map(|number| &self.campaigns[number]);
        one == other
            || (a.account == b.account
                && a.settings.app.is_some()
                && a.settings.app == b.settings.app)
    }

    /// Learns the device of a claim's auction, and a conversion's best touch.
    pub(super) fn look_up(&mut self, claim: &mut Claim) -> io::Result<()> {
        let (keys, mut best) =
            (self.auction_keys(claim.campaign, &claim.exchange, &claim.auction), None);
        for (place, &key) in keys.iter().enumerate() {
            let auction = self.records.find::<Auction>(key)?.unwrap_or_default();
            if auction.touch_history.has_touches() {
                let touch =
                    auction.touch_history.best_touch(claim.campaign, claim.time, &self.terms);
                claim.has_bare_auction = best.is_none() && place + 1 == keys.len();
                best = best.max(Some((touch, auction.clicked_by.or(auction.sold_to))));
            }
        }
        let (touch, shown_to) = best.unwrap_or_default();
        claim.shown_to = shown_to.or(claim.shown_to);
        if claim.kind == Kind::Action || claim.is_forgotten {
            return Ok(());
        }
        claim.touch = claim.touch.max(touch);
        let campaign = &self.campaigns[claim.campaign];
        let (has_app, account) = (campaign.settings.app.is_some(), campaign.account);
        let Some(device) = claim.device.or(claim.shown_to.filter(|_| has_app)) else {
            return Ok(());
        };
        let mut rivals = vec![claim.campaign];
        if has_app {
            let shared =
                self.records.find::<Device>(device.in_account(account))?.unwrap_or_default();
            let touched_by = shared.touched_by.iter().map(|&(campaign, _)| campaign);
            rivals.extend(touched_by.filter(|&other| self.share_installs(claim.campaign, other)));
        }
        for rival in rivals {
            let touch_history = self.touch_history(device.in_campaign(rival))?;
            claim.touch = claim.touch.max(touch_history.best_touch(rival, claim.time, &self.terms));
        }
        Ok(())
    }

    /// The keys of the auction and the devices that point to a claim.
    pub(super) fn anchors(&mut self, claim: &Claim) -> Vec<Key> {
        let mut keys = Vec::new();
        if !claim.auction.is_empty() {
            let exchanges = [&*claim.exchange, ""];
            keys.extend(
                exchanges
                    .map(|exchange| self.auction_key(claim.campaign, exchange, &claim.auction)),
            );
            keys.dedup();
        }
        let campaign = &self.campaigns[claim.campaign];
        for device in claim.devices() {
            keys.push(device.in_campaign(claim.campaign));
            keys.extend(
                campaign.settings.app.as_ref().map(|_| device.in_account(campaign.account)),
            );
        }
        keys
    }

    pub(super) fn touch_history(&mut self, key: Key) -> io::Result<TouchHistory> {
        Ok(if key.is_in(Family::Auction) {
            self.records.find::<Auction>(key)?.unwrap_or_default().touch_history
        } else if key.is_in(Family::Device) {
            self.records.find::<Device>(key)?.unwrap_or_default().touch_history
        } else {
            self.records.find::<Link>(key)?.unwrap_or_default().0
        })
    }

    /// Stores a claim, and has its anchors and these links point to it.
    pub(super) fn save_claim(&mut self, claim: &Claim, links: Vec<Key>) -> io::Result<()> {
        self.records.save(claim_key(claim.serial), claim);
        if !claim.auction.is_empty() && (claim.exchange.is_empty() || claim.has_bare_auction) {
            let until = &mut self.campaigns.edit(claim.campaign).bare_claims_until;
            *until = claim.until.max(*until);
        }
        for key in self.anchors(claim).into_iter().chain(links) {
            if key.is_in(Family::Auction) {
                self.point(key, claim, |auction: &mut Auction| &mut auction.touch_history)?;
            } else if !key.is_in(Family::Device) {
                self.point(key, claim, |Link(touch_history): &mut Link| touch_history)?;
            } else if !claim.is_forgotten {
                self.point(key, claim, |device: &mut Device| &mut device.touch_history)?;
            }
        }
        Ok(())
    }

    fn point<R: Record + Default>(
        &mut self,
        key: Key,
        claim: &Claim,
        touch_history_of: fn(&mut R) -> &mut TouchHistory,
    ) -> io::Result<()> {
        let mut record = self.records.find::<R>(key)?.unwrap_or_default();
        let (touch_history, is_action) =
            (touch_history_of(&mut record), claim.kind == Kind::Action);
        let pointer =
            Pointer { serial: claim.serial, time: claim.time, is_action, until: claim.until };
        if let Some(known) =
            touch_history.claims.iter_mut().find(|known| known.serial == claim.serial)
        {
            *known = pointer;
        } else if self.make_room(touch_history, claim)? {
            touch_history.claims.push(pointer);
        }
        self.records.save(key, &record);
        Ok(())
    }

    /// Each kind has its own room, so that no flood of actions shuts out their conversion.
    fn make_room(&mut self, touch_history: &mut TouchHistory, claim: &Claim) -> io::Result<bool> {
        let is_action = claim.kind == Kind::Action;
        let serials: Vec<_> = touch_history.serials(is_action).collect();
        if serials.len() < if is_action { ACTIONS_MAX } else { CONVERSIONS_MAX } {
            return Ok(true);
        }
        // A billed conversion needs its place to stop its copies, and an unattributed action needs
        // its place to be billed. One that is paid for needs it more.
        let is_paid = |books: &Self, it: &Claim| {
            !books.campaigns[it.campaign].fee(it.kind, &it.name).is_zero()
        };
        let is_needed = |books: &Self, other: &Claim| match other.standing {
            Standing::Unattributed => is_action && is_paid(books, other) >= is_paid(books, claim),
            standing => !is_action && matches!(standing, Standing::Billed | Standing::Reversed),
        };
        for &serial in
            serials.iter().take(CONVERSIONS_MAX).filter(|_| claim.standing != Standing::Duplicate)
        {
            if self.load_claim(serial)?.is_none_or(|other| !is_needed(self, &other)) {
                touch_history.claims.retain(|pointer| pointer.serial != serial);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
