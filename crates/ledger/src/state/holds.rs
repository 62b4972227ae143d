//! Holds: each auction's own, and their sum for a campaign or an account.

use std::collections::VecDeque;
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;

use super::sale::Bid;
use crate::Money;
use crate::event::take_array;
use crate::records::codec::{
    Record, RecordDecoder, SECOND, Seconds, Writer, expiry, nanos, seconds,
};
use crate::records::key::Key;

/// A clock that is set back by less frees no hold.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// When a hold taken `now` ends: rounded up to the second.
pub fn hold_end(now: Nanos, life: Duration) -> Seconds {
    seconds(now.saturating_add(nanos(life)).saturating_add(SECOND - 1))
}

/// As [`hold_end`], for an `exp`. A long one is rounded up by under 1%, so that a sum of holds
/// has few different ends.
pub fn exp_end(now: Nanos, exp: Seconds) -> Seconds {
    let end = hold_end(now, Duration::from_secs(exp.into()));
    end.checked_next_multiple_of((exp / 256).next_power_of_two()).unwrap_or(end)
}

/// The ends that a live hold can have. A later one was set by a clock that has since stepped back.
#[derive(Clone, Copy)]
pub struct Live {
    after: Seconds,
    through: Seconds,
}

impl Live {
    /// `exp_max` is the longest `exp` that any hold has had.
    #[inline]
    pub fn at(now: Nanos, terms: &Terms, exp_max: Seconds) -> Self {
        let exp = Duration::from_secs(u64::from(exp_max) + u64::from(exp_max / 128));
        let longest = terms.hold_for.max(terms.billing_wait).max(exp).saturating_add(CLOCK_SLACK);
        Self { after: seconds(now), through: expiry(now, longest) }
    }

    #[inline]
    pub fn contains(self, end: Seconds) -> bool {
        self.after < end && end <= self.through
    }
}

/// Amounts on hold, by the second at which they end, so that ending needs no work for each.
#[derive(Default)]
pub struct Held {
    buckets: VecDeque<Bucket>,
    total: Money,
}

struct Bucket {
    end: Seconds,
    holds: u64,
    /// The serial of its first hold. An earlier one with this end was in a bucket that is gone.
    since: u64,
    amount: Money,
}

impl Held {
    /// Starts loading the ends that a sum starts from.
    #[inline]
    pub fn warm(&self) {
        [self.buckets.front(), self.buckets.back()].into_iter().flatten().for_each(crate::warm);
    }

    pub fn sum(&self, live: Live) -> Money {
        let ended = self.buckets.iter().take_while(|bucket| bucket.end <= live.after);
        let stray = self.buckets.iter().rev().take_while(|bucket| bucket.end > live.through);
        ended.chain(stray).fold(self.total, |sum, bucket| sum - bucket.amount)
    }

    /// The amounts that have run out since the last pruning, each with its end.
    pub fn ended(&self, live: Live) -> impl Iterator<Item = (Seconds, Money)> {
        let ended = self.buckets.iter().take_while(move |bucket| bucket.end <= live.after);
        ended.map(|bucket| (bucket.end, bucket.amount))
    }

    pub fn last_end(&self) -> Seconds {
        self.buckets.back().map_or(0, |bucket| bucket.end)
    }

    /// When the next hold runs out.
    pub fn next_end(&self, live: Live) -> Option<Seconds> {
        self.buckets.iter().map(|bucket| bucket.end).find(|&end| end > live.after)
    }

    /// Drops what is not live. Only a step that is replayed may call it.
    pub fn prune(&mut self, live: Live) {
        let is_dead = |bucket: &mut Bucket| !live.contains(bucket.end);
        while let Some(dead) =
            self.buckets.pop_front_if(is_dead).or_else(|| self.buckets.pop_back_if(is_dead))
        {
            self.total = self.total - dead.amount;
        }
    }

    fn search(&self, end: Seconds) -> Result<usize, usize> {
        self.buckets.binary_search_by_key(&end, |bucket| bucket.end)
    }

    fn place_of(&self, hold: &Hold) -> Option<usize> {
        self.search(hold.end).ok().filter(|&place| self.buckets[place].since <= hold.serial)
    }

    pub fn has(&self, hold: &Hold) -> bool {
        hold.is_open && self.place_of(hold).is_some()
    }

    pub fn add(&mut self, hold: &Hold) {
        let place = self.search(hold.end).unwrap_or_else(|place| {
            let bucket =
                Bucket { end: hold.end, holds: 0, since: hold.serial, amount: Money::ZERO };
            self.buckets.insert(place, bucket);
            place
        });
        self.buckets[place].holds += 1;
        self.buckets[place].amount += hold.amount;
        self.total += hold.amount;
    }

    pub fn remove(&mut self, hold: &Hold) {
        let Some(place) = self.place_of(hold) else { return };
        let bucket = &mut self.buckets[place];
        (bucket.amount, self.total) = (bucket.amount - hold.amount, self.total - hold.amount);
        bucket.holds = bucket.holds.saturating_sub(1);
        if bucket.holds == 0 {
            self.buckets.remove(place);
        }
    }

    pub fn put(&self, out: &mut Writer) {
        out.count(self.buckets.len());
        let (mut end, mut since) = (0, 0);
        for bucket in &self.buckets {
            out.number(bucket.end - end);
            out.signed(i128::from(bucket.since) - i128::from(since));
            out.number(bucket.holds);
            out.amount(bucket.amount.0);
            (end, since) = (bucket.end, bucket.since);
        }
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let (mut held, mut end, mut since) = (Self::default(), 0u32, 0u64);
        for _ in 0..from.count()? {
            end = end.checked_add(from.number()?)?;
            since = since.checked_add_signed(from.signed()?)?;
            let (holds, amount) = (from.number()?, Money(from.amount()?));
            held.buckets.push_back(Bucket { end, holds, since, amount });
            held.total += amount;
        }
        Some(held)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Hold {
    pub campaign: u32,
    /// A hash of it, or zero for any.
    pub exchange: u64,
    pub device: Option<Key>,
    /// The candidate's. A repeated question finds it by that, and a notice's price is judged by it.
    pub bid: Bid,
    /// The question's, or zero.
    pub exp: Seconds,
    /// The CPM of a dearer bid that was allowed for the same auction afterwards, or zero.
    pub raised_to: Money,
    pub amount: Money,
    /// Whether the amount is less than the bid's spend, by a `win_rate`.
    pub is_scaled: bool,
    pub end: Seconds,
    /// Rises with each hold that is taken or extended. It also names the hold's cap slots.
    pub serial: u64,
    /// Whether it has yet to be settled or freed. Either way, the auction takes no other until its
    /// end.
    pub is_open: bool,
    pub is_won: bool,
    pub has_campaign_slot: bool,
    pub has_account_slot: bool,
}

impl Hold {
    /// The highest bid that its auction was allowed.
    pub fn highest_bid(&self) -> Bid {
        Bid { cpm: self.bid.cpm.max(self.raised_to), ..self.bid }
    }

    pub fn is_for(&self, exchange: u64) -> bool {
        self.exchange == exchange || self.exchange == 0 || exchange == 0
    }

    pub fn put(&self, out: &mut Writer) {
        let Self { is_open, is_won, has_campaign_slot, has_account_slot, .. } = *self;
        let (has_device, has_quantity) = (self.device.is_some(), self.bid.quantity.is_some());
        let has_more = self.exp != 0 || !self.raised_to.is_zero();
        out.flags([
            is_open,
            is_won,
            has_campaign_slot,
            has_account_slot,
            has_device,
            has_quantity,
            has_more,
            self.is_scaled,
        ]);
        out.number(self.campaign);
        out.number(self.exchange);
        out.amount(self.bid.cpm.0);
        self.bid.quantity.iter().for_each(|quantity| out.amount(quantity.0));
        if has_more {
            out.number(self.exp);
            out.amount(self.raised_to.0);
        }
        out.amount(self.amount.0);
        out.number(self.end);
        out.number(self.serial);
        out.rest().extend(self.device.iter().flat_map(|device| device.bytes()));
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let [
            is_open,
            is_won,
            has_campaign_slot,
            has_account_slot,
            has_device,
            has_quantity,
            has_more,
            is_scaled,
        ] = from.flags()?;
        Some(Self {
            campaign: from.number()?,
            exchange: from.number()?,
            bid: Bid { cpm: from.money()?, quantity: from.quantity(has_quantity)? },
            exp: from.optional(has_more, RecordDecoder::number)?.unwrap_or_default(),
            raised_to: from.optional(has_more, RecordDecoder::money)?.unwrap_or_default(),
            is_scaled,
            amount: Money(from.amount()?),
            end: from.number()?,
            serial: from.number()?,
            device: if has_device {
                Key::from_bytes(&take_array::<16>(from.rest())?)
            } else {
                None
            },
            is_open,
            is_won,
            has_campaign_slot,
            has_account_slot,
        })
    }
}

/// The holds of one auction id: one, unless exchanges share the id. Those that ended are kept for
/// `bids_for`.
#[derive(Default)]
pub struct AuctionHolds {
    pub holds: Vec<Hold>,
    pub until: Seconds,
}

impl Record for AuctionHolds {
    fn expiry(&self) -> Seconds {
        self.until
    }

    fn put(&self, out: &mut Writer) {
        self.holds.iter().for_each(|hold| hold.put(out));
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.until = from.expiry();
        while !from.rest().is_empty() {
            self.holds.push(Hold::take(from)?);
        }
        Some(())
    }

    fn clear(&mut self) {
        self.holds.clear();
        self.until = 0;
    }
}
