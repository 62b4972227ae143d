//! What a campaign remembers of one auction.

use bidtally_expr::{Decimal, Nanos};

use super::calendar::DayNumber;
use super::trail::Trail;
use crate::records::codec::{Reader, Record, Seconds, Writer};
use crate::{Kind, Money};

#[derive(Default)]
pub struct Auction {
    /// Until when a bid, win, loss, impression or click is a duplicate. Zero if none came.
    seen: [Seconds; 5],
    /// What the win says that the impression costs. It lasts as the win does.
    pub win_cost: Option<Money>,
    /// An impression that waits for a price. It lasts as the impression does.
    pub unpriced: Option<Unpriced>,
    /// That impression's fields, for the row that will price it.
    pub fields: Vec<u8>,
    pub trail: Trail,
}

/// How an impression was booked, so that its price is booked as if it had come along.
#[derive(Clone, Copy)]
pub struct Unpriced {
    pub time: Nanos,
    pub day: DayNumber,
    pub markup: Decimal,
}

impl Auction {
    /// For any kind up to a click.
    #[inline]
    pub fn has_seen(&self, kind: Kind) -> bool {
        self.seen[kind as usize] != 0
    }

    #[inline]
    pub fn remember(&mut self, kind: Kind, until: Seconds) {
        self.seen[kind as usize] = self.seen[kind as usize].max(until);
    }

    /// Whether the price of a repeated win or impression would be of any use.
    pub fn lacks_price(&self, kind: Kind) -> bool {
        let awaits_impression = kind == Kind::Win && !self.has_seen(Kind::Impression);
        self.unpriced.is_some() || (awaits_impression && self.win_cost.is_none())
    }
}

impl Record for Auction {
    #[inline]
    fn expiry(&self) -> Seconds {
        self.seen.into_iter().fold(self.trail.expiry(), Seconds::max)
    }

    fn put(&self, out: &mut Writer) {
        let [bid, win, loss, impression, click] = self.seen.map(|until| until != 0);
        let (has_cost, is_unpriced) = (self.win_cost.is_some(), self.unpriced.is_some());
        let has_trail = self.trail.expiry() != 0;
        out.flags([bid, win, loss, impression, click, has_cost, is_unpriced, has_trail]);
        self.seen.into_iter().filter(|&until| until != 0).for_each(|until| out.until(until));
        if let Some(cost) = self.win_cost {
            out.amount(cost.0);
        }
        if let Some(unpriced) = self.unpriced {
            out.time(unpriced.time);
            out.signed(unpriced.day);
            out.amount(unpriced.markup);
            out.bytes(&self.fields);
        }
        if has_trail {
            self.trail.put(out);
        }
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        let [seen @ .., has_cost, is_unpriced, has_trail] = from.flags::<8>()?;
        for (until, is_stored) in self.seen.iter_mut().zip(seen) {
            *until = if is_stored { from.until()? } else { 0 };
        }
        if has_cost {
            self.win_cost = Some(Money(from.amount()?)).filter(|_| self.has_seen(Kind::Win));
        }
        if is_unpriced {
            let unpriced =
                Unpriced { time: from.time()?, day: from.signed()?, markup: from.amount()? };
            self.unpriced = self.has_seen(Kind::Impression).then_some(unpriced);
            self.fields.extend_from_slice(from.bytes()?);
        }
        if has_trail { self.trail.take(from) } else { Some(()) }
    }

    #[inline]
    fn clear(&mut self) {
        (self.seen, self.win_cost, self.unpriced) = ([0; 5], None, None);
        self.fields.clear();
        self.trail.clear();
    }
}

/// Says that an event came, and no more.
#[derive(Default)]
pub struct Seen(pub Seconds);

impl Record for Seen {
    fn expiry(&self) -> Seconds {
        self.0
    }

    fn put(&self, _: &mut Writer) {}

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        self.0 = from.expiry();
        Some(())
    }
}

/// A conversion or an action that is not attributed yet.
#[derive(Default)]
pub struct Pending {
    pub until: Seconds,
    /// Where it counts as unattributed.
    pub day: DayNumber,
    pub event: Vec<u8>,
}

impl Record for Pending {
    fn expiry(&self) -> Seconds {
        self.until
    }

    fn put(&self, out: &mut Writer) {
        out.signed(self.day);
        out.bytes(&self.event);
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        (self.until, self.day) = (from.expiry(), from.signed()?);
        self.event.extend_from_slice(from.bytes()?);
        Some(())
    }

    fn clear(&mut self) {
        self.event.clear();
    }
}
