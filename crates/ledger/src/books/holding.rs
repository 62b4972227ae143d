//! Taking, extending and ending holds.
//!
//! A hold is in three places: its auction's record, the sums of its campaign and account, and a
//! slot in each of the device's records that has caps. One that merely runs out is in none of
//! them any more, with no step needed. Its record stays for `bids_for`: a late impression is judged
//! by its bid, and teaches the campaign how much of what ran out still comes.

use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::{Books, Time};
use crate::event::take_array;
use crate::placeholder::id_or_empty;
use crate::records::codec::{NEVER, RecordDecoder, SECOND, Seconds, Writer, expiry, seconds};
use crate::records::key::{Family, Key};
use crate::state::device::{Device, Slot};
use crate::state::holds::{AuctionHolds, Hold, Live, exp_end, hold_end};
use crate::state::sale::{Bid, Quote};
use crate::{Kind, Price, Question};

/// How many exchanges may hold one auction id at once.
pub const HOLDS_PER_AUCTION_MAX: usize = 256;

/// The form in which a hold is logged: its auction's key, and the hold.
pub(super) fn put_request(key: Key, hold: &Hold) -> Vec<u8> {
    let mut request = Vec::with_capacity(80);
    request.extend_from_slice(&key.bytes());
    hold.put(&mut Writer::new(&mut request, NEVER));
    request
}

fn take_request(mut request: &[u8]) -> Option<(Key, Hold)> {
    let key = Key::from_bytes(&take_array::<16>(&mut request)?)?;
    Some((key, Hold::take(&mut RecordDecoder::new(request, 0)?)?))
}

/// When a hold starts or is extended, and for how long.
#[derive(Clone, Copy)]
struct Term {
    live: Live,
    end: Seconds,
    /// The expiry of the records that hold it.
    until: Seconds,
}

impl Books {
    /// The key of an auction's holds, and the hash of its exchange.
    pub(super) fn hold_keys(&mut self, auction: &str, exchange: &str) -> (Key, u64) {
        let mut hash = |tag, id: &str| self.hasher.key(Family::Hold, 0, tag, &[id.as_bytes()]);
        (hash(0, auction), if exchange.is_empty() { 0 } else { hash(1, exchange).0 as u64 | 1 })
    }

    /// Whether a question for a hold is about an auction that has had one.
    pub fn has_had_hold(&mut self, question: &Question) -> io::Result<bool> {
        let (key, _) = self.hold_keys(id_or_empty(&question.auction), "");
        Ok(question.hold && self.records.find::<AuctionHolds>(key)?.is_some())
    }

    fn term(&self, now: Nanos, end: Seconds) -> Term {
        let life = Duration::from_nanos(
            (Nanos::from(end) * SECOND).saturating_sub(now).max(0).unsigned_abs(),
        );
        Term { live: self.live(now), end, until: expiry(self.present(now), life) }
    }

    /// Until when the record of a hold that may run out is kept.
    fn remember_hold(&mut self, campaign: u32, term: Term) -> Seconds {
        let until = expiry(Nanos::from(term.until) * SECOND, self.terms.bids_for);
        let campaign = self.campaigns.edit(campaign);
        campaign.holds_until = campaign.holds_until.max(until);
        until
    }

    /// Takes the hold that [`decide`](Self::decide) just asked for, or notes a dearer bid on it.
    pub fn hold(&mut self, time: Time, request: &[u8]) -> io::Result<()> {
        let request = take_request(request).filter(|(_, hold)| self.campaigns.has(hold.campaign));
        let unreadable = || io::Error::new(io::ErrorKind::InvalidData, "damaged hold");
        let (key, mut hold) = request.ok_or_else(unreadable)?;
        self.step(time, |books, scratch| {
            if !hold.raised_to.is_zero() {
                let record = &mut scratch.holds;
                books.records.load(key, record)?;
                let own = record.holds.iter_mut().filter(|own| own.serial == hold.serial);
                own.for_each(|own| own.raised_to = hold.raised_to);
                books.records.save(key, record);
                return Ok(());
            }
            books.head.exp_max = books.head.exp_max.max(hold.exp);
            let end = match hold.exp {
                0 => hold_end(time.now, books.terms.hold_for),
                exp => exp_end(time.now, exp),
            };
            let term = books.term(time.now, end);
            books.prune_holds(hold.campaign, time.now);
            books.open_hold(&mut hold, term);
            books.edit_slots(&hold, &mut scratch.other_device, |device| {
                device.add_slot(Slot { serial: hold.serial, end: hold.end }, term.live, term.until);
                true
            })?;
            let record = &mut scratch.holds;
            books.records.load(key, record)?;
            let has_room = record.holds.len() < HOLDS_PER_AUCTION_MAX;
            record.holds.retain(|other| {
                let is_replaced = other.campaign == hold.campaign && other.is_for(hold.exchange);
                books.stands(other, term.live) || (other.is_open && has_room && !is_replaced)
            });
            record.holds.push(hold);
            record.until = record.until.max(books.remember_hold(hold.campaign, term));
            books.records.save(key, record);
            Ok(())
        })
    }

    /// Whether a hold keeps its auction from taking another.
    pub(super) fn stands(&self, hold: &Hold, live: Live) -> bool {
        live.contains(hold.end)
            && self.campaigns.has(hold.campaign)
            && (!hold.is_open || self.campaigns[hold.campaign].held.has(hold))
    }

    /// Lets a win extend its campaign's hold on the auction, and an impression or a loss end it.
    /// Gives the hold.
    #[inline]
    pub(super) fn notify_holds(
        &mut self,
        booking: &Booking,
        price: Option<Quote>,
        scratch: &mut Scratch,
    ) -> io::Result<Option<Hold>> {
        let Booking { event, campaign, now, .. } = *booking;
        if self.campaigns[campaign].holds_until < seconds(self.records.forgotten()) {
            return Ok(None);
        }
        self.prune_holds(campaign, now);
        let (key, exchange) = self.hold_keys(event.auction, event.exchange);
        let _turn = scratch.hold_turns.as_ref().map(|turns| turns.take(key));
        let record = &mut scratch.holds;
        self.records.load(key, record)?;
        let held = &self.campaigns[campaign].held;
        let own = record.holds.iter_mut().rev();
        let (term, is_win) =
            (self.term(now, hold_end(now, self.terms.billing_wait)), event.kind == Kind::Win);
        let is_own = |hold: &&mut Hold| {
            hold.campaign == campaign
                && hold.is_for(exchange)
                && (hold.is_open || term.live.contains(hold.end))
        };
        let Some(hold) = own.filter(is_own).max_by_key(|hold| held.has(hold)) else {
            return Ok(None);
        };
        let (is_late, bid, found) = (!held.has(hold), hold.highest_bid(), *hold);
        let lasts = term.end <= hold.end && !is_late;
        if !hold.is_open || (is_win && (hold.is_won || (lasts && !hold.is_scaled))) {
            return Ok(Some(found));
        }
        let term = if lasts { self.term(now, hold.end) } else { term };
        if is_late && event.kind != Kind::Loss && event.price != Price::Audit {
            let price = price.filter(|price| self.believes(campaign, price.cpm, Some(bid)));
            let cpm = price.map_or(bid.cpm, |price| price.cpm);
            let campaign = self.campaigns.edit(campaign);
            let spend = campaign.plain_stake(
                now,
                term.live,
                Bid { cpm, quantity: event.quantity.or(bid.quantity) },
            );
            campaign.prospects.add_late(now, hold.end, spend);
        }
        let serial = hold.serial;
        self.close_hold(hold);
        if is_win {
            hold.is_won = true;
            if hold.is_scaled {
                // It is no longer a matter of chance.
                hold.amount = self.campaigns.edit(campaign).plain_stake(now, term.live, bid);
            }
            self.open_hold(hold, term);
            record.until = record.until.max(self.remember_hold(campaign, term));
        }
        self.edit_slots(hold, &mut scratch.other_device, |device| {
            let had_slot = device.remove_slot(serial) || (is_late && is_win);
            if had_slot && is_win {
                device.add_slot(Slot { serial: hold.serial, end: hold.end }, term.live, term.until);
            }
            had_slot
        })?;
        if record.holds.iter().all(|hold| !hold.is_open) {
            let end = record.holds.iter().map(|hold| hold.end).max().unwrap_or_default();
            // Not by this event's time, since another thread may close the other holds.
            record.until = record.until.min(end.max(seconds(self.records.forgotten())) + 1);
        }
        self.records.save(key, record);
        Ok(Some(found))
    }

    fn prune_holds(&mut self, campaign: u32, now: Nanos) {
        let (live, campaign) = (self.live(now), self.campaigns.edit(campaign));
        for (end, amount) in campaign.held.ended(live) {
            campaign.prospects.add_lapse(now, end, amount);
        }
        campaign.held.prune(live);
        self.accounts.edit(campaign.account).held.prune(live);
    }

    fn open_hold(&mut self, hold: &mut Hold, term: Term) {
        (hold.is_open, hold.end, hold.serial) = (true, term.end, self.head.next_serial());
        let campaign = self.campaigns.edit(hold.campaign);
        campaign.held.add(hold);
        campaign.prospects.expire_by(Nanos::from(hold.end) * SECOND);
        self.accounts.edit(campaign.account).held.add(hold);
    }

    fn close_hold(&mut self, hold: &mut Hold) {
        hold.is_open = false;
        let campaign = self.campaigns.edit(hold.campaign);
        campaign.held.remove(hold);
        self.accounts.edit(campaign.account).held.remove(hold);
    }

    /// Edits each record in which a hold has a slot. `edit` says whether it changed anything.
    fn edit_slots(
        &mut self,
        hold: &Hold,
        record: &mut Device,
        edit: impl Fn(&mut Device) -> bool,
    ) -> io::Result<()> {
        let Some(device) = hold.device else { return Ok(()) };
        let account = self.campaigns[hold.campaign].account;
        let in_campaign = hold.has_campaign_slot.then(|| device.in_campaign(hold.campaign));
        let in_account = hold.has_account_slot.then(|| device.in_account(account));
        for key in in_campaign.into_iter().chain(in_account) {
            self.records.load(key, record)?;
            if edit(record) {
                self.records.save(key, record);
            }
        }
        Ok(())
    }
}
