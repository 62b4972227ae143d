//! The id of a row: the first 128 bits of a SHA-256 of what tells it from every other.
//!
//! That is what the books tell duplicates by, and the event's time: once they have forgotten an
//! event, they take no other of that time. Nothing in it belongs to one data folder, and no sender
//! can aim at another row's id. Each part is hashed behind its length, as a little-endian u32.

use std::io;

use sha2::{Digest, Sha256};

use super::Books;
use super::pricing::Lot;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};
use crate::records::key::Family;
use crate::state::sale::Sale;
use crate::{Entry, Event, Kind};

/// How many rows have had one identity.
#[derive(Default)]
struct Twins {
    count: u64,
    until: Seconds,
}

impl Books {
    /// The id of an event's row, or of an adjustment that moves its charge. No row of that
    /// identity is written after `until`.
    #[inline(never)]
    pub(super) fn event_row_id(
        &mut self,
        (event, campaign): (&Event, u32),
        is_adjustment: bool,
        until: Seconds,
    ) -> io::Result<u128> {
        let Event { kind, time, exchange, auction, device, event_id, .. } = *event;
        let name = if kind == Kind::Action { event.name } else { "" };
        let identity = match kind {
            _ if kind >= Kind::Click && !event_id.is_empty() => ["event_id", event_id, "", ""],
            Kind::Conversion | Kind::Action if !device.is_empty() => ["device", device, "", name],
            _ => ["auction", exchange, auction, name],
        };
        // A copy in a currency with no rate may wait until the first has been forgotten.
        let texts = [kind.name(), event.campaign, event.currency].into_iter().chain(identity);
        let id = hash(texts.chain(is_adjustment.then_some("moved")), &time.to_le_bytes());
        if kind < Kind::Conversion {
            return Ok(id);
        }

        // A charge may move more than once, and actions of two names may share an `event_id`.
        let key = self.hasher.key(Family::Twins, campaign, 0, &[&id.to_le_bytes()]);
        let twins = self.records.find::<Twins>(key)?.unwrap_or_default();
        self.records.save(key, &Twins { count: twins.count + 1, until: until.max(twins.until) });
        Ok(id.wrapping_add(twins.count.into()))
    }
}

/// Of the next row by which a notice corrects an impression's price.
pub(super) fn of_late_price(campaign: &str, lot: Lot, sale: &Sale) -> u128 {
    let id = hash(["price", campaign, lot.exchange, lot.auction], &sale.time.to_le_bytes());
    id.wrapping_add(sale.corrections.into())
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

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.count, self.until) = (from.number()?, from.expiry());
        Some(())
    }
}
