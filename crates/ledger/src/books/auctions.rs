//! Finds the record of an event's auction, when only some of its notices name the exchange.
//!
//! An auction is stored under the exchange that its first notice named, or under none. A notice
//! that finds nothing under its own looks under the other, but only in a campaign that has had both
//! kinds. Two exchanges that are both named never share an auction.

use std::io;

use xxhash_rust::xxh3::xxh3_64;

use super::Books;
use super::posting::{Booking, Loaded, Scratch};
use crate::Event;
use crate::records::codec::seconds;
use crate::records::key::{Family, Key};
use crate::state::auction::Auction;

/// The released format stored these as the names of exchanges.
const RELEASED_PLACEHOLDERS: [&str; 5] = ["undefined", "null", "none", "unknown", "-1"];

impl Books {
    #[inline]
    pub(super) fn auction_key(&mut self, campaign: u32, exchange: &str, auction: &str) -> Key {
        self.hasher.key(Family::Auction, campaign, 0, &[exchange.as_bytes(), auction.as_bytes()])
    }

    /// The records that an auction may be in. The last is the one with no exchange.
    pub(super) fn auction_keys(
        &mut self,
        campaign: u32,
        exchange: &str,
        auction: &str,
    ) -> Vec<Key> {
        if auction.is_empty() {
            return Vec::new();
        }
        let released = if self.remembers_release() { &RELEASED_PLACEHOLDERS[..] } else { &[] };
        let known = self.campaigns[campaign].exchanges.iter().rev().map(|known| &*known.name);
        let exchanges: Vec<&str> = if exchange.is_empty() {
            known.chain(released.iter().copied()).collect()
        } else {
            vec![exchange]
        };
        let key = |exchange: &str| {
            let ids = [exchange.as_bytes(), auction.as_bytes()];
            self.hasher.key(Family::Auction, campaign, 0, &ids)
        };
        exchanges.into_iter().chain([""]).map(key).collect()
    }

    #[inline]
    pub(super) fn load_auction(
        &mut self,
        booking: &Booking,
        scratch: &mut Scratch,
    ) -> io::Result<()> {
        let Event { exchange, auction, .. } = *booking.event;
        let key =
            (!auction.is_empty()).then(|| self.auction_key(booking.campaign, exchange, auction));
        scratch.auction.load(&mut self.records, key)?;
        let (remembers_release, forgotten) =
            (self.remembers_release(), seconds(self.records.forgotten()));
        let campaign = self.campaigns.edit(booking.campaign);
        let has_other_kind = if exchange.is_empty() {
            let life = self.terms.dedup_for.saturating_add(self.terms.click_window);
            campaign.bare_notices_until = campaign.bare_notices_until.max(booking.until(life));
            !campaign.exchanges.is_empty()
        } else {
            campaign.note_exchange(exchange);
            campaign.bare_notices_until > forgotten
        };
        if (has_other_kind || remembers_release)
            && !scratch.auction.record.has_notices()
            && !self.is_replaying_release()
        {
            self.load_other_auction(booking, &mut scratch.auction)?;
        }
        Ok(())
    }

    #[cold]
    fn load_other_auction(
        &mut self,
        booking: &Booking,
        loaded: &mut Loaded<Auction>,
    ) -> io::Result<()> {
        let Event { exchange, auction, .. } = *booking.event;
        let named = (!exchange.is_empty()).then(|| xxh3_64(exchange.as_bytes()));
        let keys = self.auction_keys(booking.campaign, exchange, auction);
        for key in keys.into_iter().filter(|&key| Some(key) != loaded.key) {
            let Some(mut record) = self.records.find::<Auction>(key)? else { continue };
            record.exchange = record.exchange.or(named);
            if record.has_notices() && named.is_none_or(|named| record.exchange == Some(named)) {
                *loaded = Loaded { key: Some(key), record };
                // The name is kept even if this notice is a duplicate that changes nothing else.
                loaded.save(&mut self.records);
                break;
            }
        }
        Ok(())
    }
}
