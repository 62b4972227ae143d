//! Taking, extending and ending holds.
//!
//! A hold is in three places: its auction's record, the sums of its campaign and account, and a
//! slot in each of the device's records that has caps. One that merely runs out is in none of
//! them any more, with no step needed.

use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::posting::{Booking, Scratch};
use super::{Books, Time};
use crate::Kind;
use crate::event::take_array;
use crate::records::codec::{NEVER, Reader, Seconds, Writer, expiry};
use crate::records::key::{Family, Key};
use crate::state::device::{Device, Slot};
use crate::state::holds::{Hold, Live, hold_end};

/// The form in which a hold is logged: its auction's key, and the hold.
pub(super) fn put_request(key: Key, hold: &Hold) -> Vec<u8> {
    let mut request = Vec::with_capacity(80);
    request.extend_from_slice(&key.bytes());
    hold.put(&mut Writer::new(&mut request, NEVER));
    request
}

fn take_request(mut request: &[u8]) -> Option<(Key, Hold)> {
    let key = Key::from_bytes(&take_array::<16>(&mut request)?)?;
    Some((key, Hold::take(&mut Reader::new(request, 0)?)?))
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

    fn term(&self, now: Nanos, life: Duration) -> Term {
        let (end, until) = (hold_end(now, life), expiry(self.present(now), life));
        Term { live: Live::at(now, &self.terms), end, until }
    }

    /// Takes the hold that [`decide`](Self::decide) just asked for.
    pub fn hold(&mut self, time: Time, request: &[u8]) -> io::Result<()> {
        let request = take_request(request).filter(|(_, hold)| self.campaigns.has(hold.campaign));
        let unreadable = || io::Error::new(io::ErrorKind::InvalidData, "damaged hold");
        let (key, mut hold) = request.ok_or_else(unreadable)?;
        self.step(time, |books, scratch| {
            let term = books.term(time.now, books.terms.hold_for);
            books.prune_holds(hold.campaign, term.live);
            books.open_hold(&mut hold, term);
            books.edit_slots(&hold, &mut scratch.other_device, |device| {
                device.add_slot(Slot { serial: hold.serial, end: hold.end }, term.live, term.until);
                true
            })?;
            let record = &mut scratch.holds;
            books.records.load(key, record)?;
            record.holds.retain(|other| books.stands(other, term.live));
            record.holds.push(hold);
            record.until = record.until.max(term.until);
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
    pub(super) fn notify_holds(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let term = self.term(booking.now, self.terms.billing_wait);
        self.prune_holds(booking.campaign, term.live);
        if self.campaigns[booking.campaign].held.is_empty() {
            return Ok(());
        }
        let (key, exchange) = self.hold_keys(booking.event.auction, booking.event.exchange);
        let record = &mut scratch.holds;
        self.records.load(key, record)?;
        let held = &self.campaigns[booking.campaign].held;
        let Some(hold) = record.holds.iter_mut().find(|hold| {
            hold.campaign == booking.campaign && hold.is_for(exchange) && held.has(hold)
        }) else {
            return Ok(());
        };
        let is_win = booking.event.kind == Kind::Win;
        if is_win && (hold.is_won || term.end <= hold.end) {
            return Ok(());
        }
        let serial = hold.serial;
        self.close_hold(hold);
        if is_win {
            hold.is_won = true;
            self.open_hold(hold, term);
            record.until = record.until.max(term.until);
        }
        self.edit_slots(hold, &mut scratch.other_device, |device| {
            let had_slot = device.remove_slot(serial);
            if had_slot && is_win {
                device.add_slot(Slot { serial: hold.serial, end: hold.end }, term.live, term.until);
            }
            had_slot
        })?;
        self.records.save(key, record);
        Ok(())
    }

    fn prune_holds(&mut self, campaign: u32, live: Live) {
        let campaign = self.campaigns.edit(campaign);
        campaign.held.prune(live);
        self.accounts.edit(campaign.account).held.prune(live);
    }

    fn open_hold(&mut self, hold: &mut Hold, term: Term) {
        (hold.is_open, hold.end, hold.serial) = (true, term.end, self.head.next_serial());
        let campaign = self.campaigns.edit(hold.campaign);
        campaign.held.add(hold);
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
