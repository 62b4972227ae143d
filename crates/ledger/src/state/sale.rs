//! The money of one auction: its bid, the prices that were named, and what was charged.

use bidtally_expr::{Decimal, Nanos};

use super::calendar::DayNumber;
use super::usage::Usage;
use crate::records::codec::{Record, RecordDecoder, Writer};
use crate::{Dispute, Moment, Money, Quantity};

/// A CPM in the ledger's currency, and the multiplier that it was offered for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Bid {
    pub cpm: Money,
    pub quantity: Option<Quantity>,
}

/// A notice's price, in the ledger's currency.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Quote {
    pub cpm: Money,
    /// Of one impression. It is rounded once from the price as it was sent.
    cost: Money,
}

/// A campaign's pricing of impressions, as it was when one was booked.
#[derive(Clone, Copy, Default)]
pub struct Tariff {
    /// Spend as a multiple of the media cost.
    pub markup: Decimal,
    pub fee_cpm: Money,
}

/// A booked impression. What comes later is booked as if it had come along.
#[derive(Clone, Copy, Default)]
pub struct Sale {
    pub time: Nanos,
    pub day: DayNumber,
    pub tariff: Tariff,
    /// What it or a copy of it said.
    pub price: Option<Quote>,
    pub quantity: Option<Quantity>,
    /// What has been charged. It has no cost while it is unpriced.
    pub cost: Option<Money>,
    pub spend: Money,
    /// Its place in the campaign's list of disputes.
    pub dispute: Option<u64>,
    /// How many adjustment rows later notices have given it.
    pub corrections: u32,
    /// Whether an operator gave it its price.
    pub is_settled: bool,
    pub is_reversed: bool,
    /// Whether it left the counts because another notice was priced `AUDIT`.
    pub is_audit: bool,
    /// Whether the released format booked it, and so did not keep what it was charged.
    pub is_released: bool,
}

/// What an impression with no price yet has drawn on the limits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reserve {
    pub time: Nanos,
    pub day: DayNumber,
    pub usage: Usage,
}

/// The price of `quantity` impressions, from that of a thousand.
#[inline]
fn of_mille(cpm: Money, quantity: Option<Quantity>) -> Money {
    match quantity {
        _ if cpm.is_zero() => cpm,
        Some(quantity) => cpm.scaled(quantity.0, 1000),
        None => cpm.per_mille(),
    }
}

impl Bid {
    #[inline]
    pub fn cost(&self) -> Money {
        of_mille(self.cpm, self.quantity)
    }

    pub fn put(&self, out: &mut Writer) {
        out.flags([self.quantity.is_some()]);
        out.amount(self.cpm.0);
        self.quantity.iter().for_each(|quantity| out.amount(quantity.0));
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let [has_quantity] = from.flags()?;
        Some(Self { cpm: from.money()?, quantity: from.quantity(has_quantity)? })
    }
}

impl Quote {
    /// `rate` is that of the price's currency, unless it is the ledger's.
    #[inline]
    pub fn new(cpm: Money, rate: Option<Decimal>) -> Self {
        match rate {
            Some(rate) => Self { cpm: cpm.scaled(rate, 1), cost: cpm.scaled(rate, 1000) },
            None => Self { cpm, cost: cpm.per_mille() },
        }
    }

    pub fn of_cost(cost: Money) -> Self {
        Self { cpm: cost.times(1000), cost }
    }

    #[inline]
    pub fn cost(&self, quantity: Option<Quantity>) -> Money {
        if quantity.is_none_or(|quantity| quantity == Quantity::ONE) {
            return self.cost;
        }
        of_mille(self.cpm, quantity)
    }

    pub fn put(&self, out: &mut Writer) {
        out.amount(self.cost.0);
        out.amount((self.cpm - self.cost.times(1000)).0);
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let Self { cpm, cost } = Self::of_cost(from.money()?);
        Some(Self { cpm: cpm + from.money()?, cost })
    }
}

impl Tariff {
    #[inline]
    pub fn spend(&self, cost: Money, quantity: Option<Quantity>) -> Money {
        self.marked_up(cost) + of_mille(self.fee_cpm, quantity)
    }

    #[inline]
    pub fn marked_up(&self, cost: Money) -> Money {
        match self.markup.0 {
            0 => Money::ZERO,
            Decimal::SCALE => cost,
            _ => cost.scaled(self.markup, 1),
        }
    }
}

impl Sale {
    pub fn is_unpriced(&self) -> bool {
        self.cost.is_none() && !self.is_reversed && !self.is_audit
    }

    pub fn put(&self, out: &mut Writer) {
        let (has_price, has_quantity) = (self.price.is_some(), self.quantity.is_some());
        let (has_cost, is_disputed) = (self.cost.is_some(), self.dispute.is_some());
        let Self { is_settled, is_reversed, is_audit, is_released, .. } = *self;
        out.flags([
            has_price,
            has_quantity,
            has_cost,
            is_disputed,
            is_settled,
            is_reversed,
            is_audit,
            is_released,
        ]);
        out.time(self.time);
        out.signed(self.day);
        out.amount(self.tariff.markup);
        out.amount(self.tariff.fee_cpm.0);
        self.price.iter().for_each(|price| price.put(out));
        self.quantity.iter().for_each(|quantity| out.amount(quantity.0));
        self.cost.iter().for_each(|cost| out.amount(cost.0));
        out.amount(self.spend.0);
        self.dispute.iter().for_each(|&place| out.number(place));
        out.number(self.corrections);
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let [
            has_price,
            has_quantity,
            has_cost,
            is_disputed,
            is_settled,
            is_reversed,
            is_audit,
            is_released,
        ] = from.flags()?;
        Some(Self {
            time: from.time()?,
            day: from.signed()?,
            tariff: Tariff { markup: from.amount()?, fee_cpm: from.money()? },
            price: from.optional(has_price, Quote::take)?,
            quantity: from.quantity(has_quantity)?,
            cost: from.optional(has_cost, RecordDecoder::money)?,
            spend: from.money()?,
            dispute: from.optional(is_disputed, RecordDecoder::number)?,
            corrections: from.number()?,
            is_settled,
            is_reversed,
            is_audit,
            is_released,
        })
    }
}

impl Reserve {
    pub fn put(&self, out: &mut Writer) {
        out.time(self.time);
        out.signed(self.day);
        self.usage.put(out);
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        Some(Self { time: from.time()?, day: from.signed()?, usage: Usage::take(from)? })
    }
}

impl Record for Dispute {
    fn put(&self, out: &mut Writer) {
        out.flags([self.bid.is_some()]);
        out.bytes(&self.auction);
        out.bytes(&self.exchange);
        out.time(self.time.0);
        [self.price].iter().chain(&self.bid).for_each(|cpm| out.amount(cpm.0));
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [has_bid] = from.flags()?;
        (self.auction, self.exchange) = (from.text()?.into(), from.text()?.into());
        (self.time, self.price) = (Moment(from.time()?), from.money()?);
        self.bid = from.optional(has_bid, RecordDecoder::money)?;
        Some(())
    }
}
