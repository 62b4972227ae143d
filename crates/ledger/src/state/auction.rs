//! What a campaign remembers of one auction.

use super::sale::{Bid, Quote, Reserve, Sale, Tariff};
use super::touch_history::TouchHistory;
use crate::records::codec::{Record, RecordDecoder, Seconds, Writer};
use crate::records::key::Key;
use crate::{Kind, Quantity};

#[derive(Default)]
pub struct Auction {
    /// Until when a bid, win, loss, impression or click is a duplicate. Zero if none came.
    seen: [Seconds; 5],
    /// The highest. It lasts until `bid_until`, and as long as a win or an impression does.
    pub bid: Option<Bid>,
    bid_until: Seconds,
    /// What the win said.
    pub win_price: Option<Quote>,
    pub win_quantity: Option<Quantity>,
    /// Until when it is known that a notice was priced `AUDIT`.
    pub audited_until: Seconds,
    /// An impression that the released format had priced has none.
    pub sale: Option<Sale>,
    /// The impression's fields, for the rows that correct it.
    pub fields: Vec<u8>,
    pub reserve: Option<Reserve>,
    /// An impression whose price is still open is kept until then, past its other memory.
    pub open_until: Seconds,
    /// The devices that its impression and its clicks named.
    pub sold_to: Option<Key>,
    pub clicked_by: Option<Key>,
    /// Of one that is stored under no exchange: a hash of the one that a later notice named.
    pub exchange: Option<u64>,
    /// Whether the released format counted a click for it, which may have had an unread id.
    pub has_released_click: bool,
    pub touch_history: TouchHistory,
}

impl Auction {
    /// For any kind up to a click.
    #[inline]
    pub fn has_seen(&self, kind: Kind) -> bool {
        self.seen[kind as usize] != 0 || (kind == Kind::Impression && self.sale.is_some())
    }

    #[inline]
    pub fn remember(&mut self, kind: Kind, until: Seconds) {
        self.seen[kind as usize] = self.seen[kind as usize].max(until);
    }

    /// Whether it is more than a place where claims wait.
    #[inline]
    pub fn has_notices(&self) -> bool {
        self.seen != [0; 5]
            || self.bid.is_some()
            || self.open_until != 0
            || self.audited_until != 0
            || self.touch_history.has_touches()
    }

    /// Says whether it is the highest so far. A bid of zero says nothing of the price.
    #[inline]
    pub fn add_bid(&mut self, bid: Bid, until: Seconds) -> bool {
        let rank = |bid: Bid| (bid.cpm, bid.quantity);
        let is_highest = !bid.cpm.is_zero() && Some(rank(bid)) > self.bid.map(rank);
        if is_highest {
            (self.bid, self.bid_until) = (Some(bid), self.bid_until.max(until));
        }
        is_highest
    }

    /// Whether an impression with this price of its own is of an exchange that was testing the ad.
    #[inline]
    pub fn is_audit(&self, price: Option<Quote>) -> bool {
        self.audited_until != 0 && price.is_none() && self.win_price.is_none()
    }

    /// Reads the two parts that only the released format wrote.
    fn take_released(
        &mut self,
        from: &mut RecordDecoder,
        [has_cost, is_unpriced]: [bool; 2],
    ) -> Option<()> {
        self.win_price = from.optional(has_cost, RecordDecoder::money)?.map(Quote::of_cost);
        if is_unpriced {
            let (time, day) = (from.time()?, from.signed()?);
            let tariff = Tariff { markup: from.amount()?, ..Tariff::default() };
            self.sale = Some(Sale { time, day, tariff, is_released: true, ..Sale::default() });
            self.fields.extend_from_slice(from.bytes()?);
        }
        Some(())
    }

    fn take_money(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [
            has_bid,
            has_price,
            has_quantity,
            has_sale,
            has_reserve,
            is_open,
            was_sold,
            was_clicked,
        ] = from.flags()?;
        if has_bid {
            (self.bid, self.bid_until) = (Some(Bid::take(from)?), from.until()?);
        }
        self.win_price = from.optional(has_price, Quote::take)?;
        self.win_quantity = from.quantity(has_quantity)?;
        if has_sale {
            self.sale = Some(Sale::take(from)?);
            self.fields.extend_from_slice(from.bytes()?);
        }
        self.reserve = from.optional(has_reserve, Reserve::take)?;
        self.open_until = from.optional(is_open, RecordDecoder::until)?.unwrap_or_default();
        self.sold_to = from.optional(was_sold, RecordDecoder::device)?;
        self.clicked_by = from.optional(was_clicked, RecordDecoder::device)?;
        let [is_audited, has_exchange, has_released_click] =
            if from.rest().is_empty() { [false; 3] } else { from.flags()? };
        self.audited_until = from.optional(is_audited, RecordDecoder::until)?.unwrap_or_default();
        (self.exchange, self.has_released_click) =
            (from.optional(has_exchange, RecordDecoder::number)?, has_released_click);
        Some(())
    }
}

impl Record for Auction {
    #[inline]
    fn expiry(&self) -> Seconds {
        let rest = self
            .touch_history
            .expiry()
            .max(self.bid_until)
            .max(self.open_until)
            .max(self.audited_until);
        self.seen.into_iter().fold(rest, Seconds::max)
    }

    fn put(&self, out: &mut Writer) {
        let [bid, win, loss, impression, click] = self.seen.map(|until| until != 0);
        let has_touch_history = self.touch_history.expiry() != 0;
        out.flags([bid, win, loss, impression, click, false, false, has_touch_history]);
        self.seen.into_iter().filter(|&until| until != 0).for_each(|until| out.until(until));
        if has_touch_history {
            self.touch_history.put(out);
        }
        let parts = [
            self.bid.is_some(),
            self.win_price.is_some(),
            self.win_quantity.is_some(),
            self.sale.is_some(),
            self.reserve.is_some(),
            self.open_until != 0,
            self.sold_to.is_some(),
            self.clicked_by.is_some(),
        ];
        let rare = [self.audited_until != 0, self.exchange.is_some(), self.has_released_click];
        // A record with a click and nothing after its touch history is of the released format.
        if !parts.contains(&true) && !rare.contains(&true) && !click {
            return;
        }
        out.flags(parts);
        if let Some(bid) = &self.bid {
            bid.put(out);
            out.until(self.bid_until);
        }
        self.win_price.iter().for_each(|price| price.put(out));
        self.win_quantity.iter().for_each(|quantity| out.amount(quantity.0));
        if let Some(sale) = &self.sale {
            sale.put(out);
            out.bytes(&self.fields);
        }
        self.reserve.iter().for_each(|reserve| reserve.put(out));
        if self.open_until != 0 {
            out.until(self.open_until);
        }
        self.sold_to.iter().chain(&self.clicked_by).for_each(|&device| out.device(device));
        if rare.contains(&true) {
            out.flags(rare);
        }
        if self.audited_until != 0 {
            out.until(self.audited_until);
        }
        self.exchange.iter().for_each(|&hash| out.number(hash));
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [seen @ .., has_cost, is_unpriced, has_touch_history] = from.flags::<8>()?;
        for (until, is_stored) in self.seen.iter_mut().zip(seen) {
            *until = if is_stored { from.until()? } else { 0 };
        }
        self.take_released(from, [has_cost, is_unpriced])?;
        if has_touch_history {
            self.touch_history.take(from)?;
        }
        if from.rest().is_empty() {
            self.has_released_click = self.has_seen(Kind::Click);
        } else {
            self.take_money(from)?;
        }
        if self.seen[Kind::Impression as usize] == 0 && self.open_until == 0 {
            (self.sale, self.reserve) = (None, None);
            if !self.has_seen(Kind::Win) {
                (self.win_price, self.win_quantity) = (None, None);
                self.bid = self.bid.filter(|_| self.bid_until != 0);
            }
        }
        Some(())
    }

    #[inline]
    fn clear(&mut self) {
        (self.seen, self.bid, self.bid_until, self.open_until) = ([0; 5], None, 0, 0);
        (self.win_price, self.win_quantity, self.audited_until) = (None, None, 0);
        (self.sale, self.reserve, self.sold_to, self.clicked_by) = (None, None, None, None);
        (self.exchange, self.has_released_click) = (None, false);
        self.fields.clear();
        self.touch_history.clear();
    }
}
