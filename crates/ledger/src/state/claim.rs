//! Clicks, conversions and actions as they are kept after they came: to tell their copies, to be
//! attributed later, and to be taken back.

use bidtally_expr::Nanos;

use super::calendar::DayNumber;
use super::touch_history::TouchHistory;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};
use crate::records::key::Key;
use crate::{Kind, Money};

/// The click or the impression that a conversion is owed to. A better one is greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub is_click: bool,
    pub time: Nanos,
    pub campaign: u32,
}

/// Which count a claim is in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// In none yet.
    #[default]
    New,
    Unattributed,
    Duplicate,
    Billed,
    Reversed,
}

/// An install that counts, as the actions that follow it need it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Credit {
    pub campaign: u32,
    pub time: Nanos,
    /// The time of the touch that it is owed to.
    pub touched: Option<Nanos>,
}

/// A click, a conversion or an action as one sender told it. It holds no device's id.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Claim {
    /// Names its record. It is not stored in it.
    pub serial: u64,
    pub until: Seconds,
    pub kind: Kind,
    /// The one that it names.
    pub campaign: u32,
    pub time: Nanos,
    pub is_timed_by_arrival: bool,
    pub exchange: String,
    pub auction: String,
    pub event_id: String,
    pub name: String,
    pub currency: String,
    pub device: Option<Key>,
    pub fields: Vec<u8>,

    /// The device that its auction was shown to.
    pub shown_to: Option<Key>,
    /// Whether its auction is known only by notices that name no exchange.
    pub has_bare_auction: bool,
    /// Whether its device was forgotten. It then only tells its own copies.
    pub is_forgotten: bool,
    /// Whether it repeats the install of another device, whose actions are then not its own.
    pub is_stranger: bool,
    /// The best so far. It is kept here, since the touch histories forget sooner.
    pub touch: Option<Touch>,
    /// Of a conversion: the install that it tells of.
    pub credit: Option<Credit>,

    pub standing: Standing,
    /// The campaign and the day that count it.
    pub counted_in: (u32, DayNumber),
    pub spend: Money,
    /// Whether it has had a row, so that any more are adjustments.
    pub has_row: bool,
}

impl Claim {
    pub fn any_device(&self) -> Option<Key> {
        self.device.or(self.shown_to)
    }

    /// The device that it names, and the one that its auction was shown to if that is another.
    pub fn devices(&self) -> impl Iterator<Item = Key> + use<> {
        self.device.into_iter().chain(self.shown_to.filter(|&shown| Some(shown) != self.device))
    }

    pub fn shares_event_id(&self, other: &Claim) -> bool {
        !self.event_id.is_empty() && self.event_id == other.event_id
    }

    pub fn shares_auction(&self, other: &Claim) -> bool {
        let is_open = |claim: &Claim| claim.exchange.is_empty() || claim.has_bare_auction;
        !self.auction.is_empty()
            && (self.campaign, &self.auction) == (other.campaign, &other.auction)
            && (self.exchange == other.exchange || is_open(self) || is_open(other))
    }

    /// Two that each name a device of their own are not one for having been shown to a third.
    pub fn shares_device(&self, other: &Claim) -> bool {
        let has = |a: &Claim, b: &Claim| a.devices().any(|device| Some(device) == b.any_device());
        has(self, other) || has(other, self)
    }

    /// Everything but the time by which its sender could tell it from another.
    pub fn ids(&self) -> (u32, &str, &str, Option<Key>, &str) {
        (self.campaign, &self.exchange, &self.auction, self.device, &self.event_id)
    }
}

const STANDINGS: [Standing; 5] = {
    use Standing::*;
    [New, Unattributed, Duplicate, Billed, Reversed]
};

impl Record for Claim {
    fn expiry(&self) -> Seconds {
        self.until
    }

    fn put(&self, out: &mut Writer) {
        out.flags([
            self.is_timed_by_arrival,
            self.has_bare_auction,
            self.is_forgotten,
            self.has_row,
            self.is_stranger,
        ]);
        out.flags([
            self.device.is_some(),
            self.shown_to.is_some(),
            self.touch.is_some(),
            self.touch.is_some_and(|touch| touch.is_click),
            self.credit.is_some(),
            self.credit.is_some_and(|credit| credit.touched.is_some()),
        ]);
        out.number(self.kind as u8);
        out.number(self.standing as u8);
        out.number(self.campaign);
        out.time(self.time);
        for text in [&self.exchange, &self.auction, &self.event_id, &self.name, &self.currency] {
            out.bytes(text);
        }
        out.bytes(&self.fields);
        self.device.iter().chain(&self.shown_to).for_each(|&device| out.device(device));
        if let Some(touch) = self.touch {
            out.time(touch.time);
            out.number(touch.campaign);
        }
        if let Some(credit) = self.credit {
            out.number(credit.campaign);
            [credit.time].iter().chain(&credit.touched).for_each(|&time| out.time(time));
        }
        out.number(self.counted_in.0);
        out.signed(self.counted_in.1);
        out.amount(self.spend.0);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        [
            self.is_timed_by_arrival,
            self.has_bare_auction,
            self.is_forgotten,
            self.has_row,
            self.is_stranger,
        ] = from.flags()?;
        let [has_device, was_shown, has_touch, is_click, has_credit, was_touched] = from.flags()?;
        self.kind = *Kind::ALL.get(from.count()?)?;
        self.standing = *STANDINGS.get(from.count()?)?;
        (self.until, self.campaign, self.time) = (from.expiry(), from.number()?, from.time()?);
        let Self { exchange, auction, event_id, name, currency, .. } = self;
        for text in [exchange, auction, event_id, name, currency] {
            *text = from.text()?.into();
        }
        self.fields = from.bytes()?.into();
        self.device = from.optional(has_device, RecordDecoder::device)?;
        self.shown_to = from.optional(was_shown, RecordDecoder::device)?;
        self.touch = from.optional(has_touch, |from| {
            Some(Touch { is_click, time: from.time()?, campaign: from.number()? })
        })?;
        self.credit = from.optional(has_credit, |from| {
            let (campaign, time) = (from.number()?, from.time()?);
            Some(Credit {
                campaign,
                time,
                touched: from.optional(was_touched, RecordDecoder::time)?,
            })
        })?;
        (self.counted_in, self.spend) = ((from.number()?, from.signed()?), from.money()?);
        Some(())
    }
}

/// Points to the claims that share an id which is neither an auction nor a device.
#[derive(Default)]
pub struct Link(pub TouchHistory);

impl Record for Link {
    fn expiry(&self) -> Seconds {
        self.0.expiry()
    }

    fn put(&self, out: &mut Writer) {
        self.0.put(out);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.0.take(from)
    }
}
