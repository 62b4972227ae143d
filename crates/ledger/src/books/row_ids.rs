//! The id of a row: the first 128 bits of a SHA-256 of what tells it from every other.
//!
//! That is what the books tell duplicates by, and the event's time: once they have forgotten an
//! event, they take no other of that time. Nothing in it belongs to one data folder, and no sender
//! can aim at another row's id. Each part is hashed behind its length, as a little-endian u32.

use std::io;

use bidtally_expr::Nanos;
use sha2::{Digest, Sha256};

use super::Books;
use super::posting::Booking;
use crate::records::codec::{Reader, Record, Seconds, Writer};
use crate::records::key::Family;
use crate::{Entry, Event, Kind};

/// How many conversions of one identity have been booked.
#[derive(Default)]
struct Twins {
    count: u64,
    until: Seconds,
}

impl Books {
    #[inline(never)]
    pub(super) fn event_row_id(&mut self, booking: &Booking) -> io::Result<u128> {
        let Event { kind, time, campaign, exchange, auction, device, event_id, .. } =
            *booking.event;
        let name = if kind == Kind::Action { booking.event.name } else { "" };
        let identity = match kind {
            _ if kind >= Kind::Click && !event_id.is_empty() => ["event_id", event_id, "", ""],
            Kind::Conversion | Kind::Action if !device.is_empty() => ["device", device, "", name],
            _ => ["auction", exchange, auction, name],
        };
        // A copy in a currency with no rate may wait until the first has been forgotten.
        let texts = [kind.name(), campaign, booking.event.currency].into_iter().chain(identity);
        let id = hash(texts, &time.to_le_bytes());
        if kind != Kind::Conversion || !event_id.is_empty() {
            return Ok(id);
        }

        // One that names nothing is never a duplicate, nor is one whose device was forgotten.
        let key = self.hasher.key(Family::Twins, booking.campaign, 0, &[&id.to_le_bytes()]);
        let count = self.records.find::<Twins>(key)?.unwrap_or_default().count;
        // A twin may come for `dedup_for`, and then stay unattributed for as long.
        let until = booking.until(self.terms.dedup_for.saturating_mul(2));
        self.records.save(key, &Twins { count: count + 1, until });
        Ok(id.wrapping_add(count.into()))
    }
}

/// `notice` brought the price of its auction's impression, which is dated `time`.
pub(super) fn of_late_price(notice: &Event, time: Nanos) -> u128 {
    hash(["price", notice.campaign, notice.exchange, notice.auction], &time.to_le_bytes())
}

/// An account never takes one id twice, and its campaigns are its own.
pub(super) fn of_correction(entry: &Entry) -> u128 {
    hash(["correction", &entry.campaign, &entry.id], &[])
}

fn hash<'a>(texts: impl IntoIterator<Item = &'a str>, last: &'a [u8]) -> u128 {
    let mut hasher = Sha256::new();
    for part in texts.into_iter().map(str::as_bytes).chain([last]) {
        hasher.update((part.len() as u32).to_le_bytes());
        hasher.update(part);
    }
    let digest = hasher.finalize();
    u128::from_be_bytes(std::array::from_fn(|byte| digest[byte]))
}

impl Record for Twins {
    fn expiry(&self) -> Seconds {
        self.until
    }

    fn put(&self, out: &mut Writer) {
        out.number(self.count);
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        (self.count, self.until) = (from.number()?, from.expiry());
        Some(())
    }
}
