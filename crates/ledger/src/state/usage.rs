//! What has been drawn on the budget of an hour, a day or a lifetime.

use std::ops::Range;

use bidtally_expr::Nanos;

use crate::Money;
use crate::records::codec::{RecordDecoder, Writer};

/// A period's usage, or a change to it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Spend, less only the credits that are dated in the period.
    pub spend: Money,
    /// The spend that impressions with no price yet would add at their bids.
    pub unpriced: Money,
    /// Media cost, with those impressions at their bids.
    pub media_cost: Money,
    pub impressions: i64,
    /// The impressions with no price whose bids are not known either.
    pub blind: i64,
}

/// The shortest kind of period that a change is dated in. It counts in the longer ones too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Period {
    Hour,
    Day,
    Lifetime,
}

/// An hour or a day that was under way when the zone changed, in the old zone or the new. Its
/// budget holds until it ends.
#[derive(Clone)]
pub struct Carried {
    pub period: Period,
    pub span: Range<Nanos>,
    pub usage: Usage,
}

impl Usage {
    #[inline]
    pub fn add(&mut self, change: &Usage) {
        self.spend += change.spend;
        self.unpriced += change.unpriced;
        self.media_cost += change.media_cost;
        self.impressions += change.impressions;
        self.blind += change.blind;
    }

    /// As [`add`](Self::add), but a period is never freed of more than it has used.
    #[inline]
    pub fn add_floored(&mut self, change: &Usage) {
        self.add(change);
        *self = self.most(&Usage::default());
    }

    /// The greater of each part.
    #[inline]
    pub fn most(&self, other: &Usage) -> Usage {
        Usage {
            spend: self.spend.max(other.spend),
            unpriced: self.unpriced.max(other.unpriced),
            media_cost: self.media_cost.max(other.media_cost),
            impressions: self.impressions.max(other.impressions),
            blind: self.blind.max(other.blind),
        }
    }

    /// The change that undoes this one.
    pub fn undone(&self) -> Usage {
        Usage {
            spend: -self.spend,
            unpriced: -self.unpriced,
            media_cost: -self.media_cost,
            impressions: -self.impressions,
            blind: -self.blind,
        }
    }

    pub fn put(&self, out: &mut Writer) {
        [self.spend, self.unpriced, self.media_cost].iter().for_each(|sum| out.amount(sum.0));
        out.signed(self.impressions);
        out.signed(self.blind);
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        Some(Self {
            spend: from.money()?,
            unpriced: from.money()?,
            media_cost: from.money()?,
            impressions: from.signed()?,
            blind: from.signed()?,
        })
    }
}

impl Carried {
    pub fn put(&self, out: &mut Writer) {
        out.flags([self.period == Period::Hour]);
        out.time(self.span.start);
        out.time(self.span.end);
        self.usage.put(out);
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let period = if from.flags()? == [true] { Period::Hour } else { Period::Day };
        Some(Self { period, span: from.time()?..from.time()?, usage: Usage::take(from)? })
    }
}
