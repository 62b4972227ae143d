//! What an impression costs, worked out from all that its auction's notices have said.
//!
//! The result depends on no order of arrival. When a later notice changes it, an adjustment row
//! books the difference.

use std::io;
use std::time::Duration;

use bidtally_expr::Nanos;

use super::posting::Posting;
use super::{Books, Rows, row_ids};
use crate::records::codec::{NEVER, expiry};
use crate::records::key::{Family, Key};
use crate::state::auction::Auction;
use crate::state::calendar::DayNumber;
use crate::state::claim::Standing;
use crate::state::device::Device;
use crate::state::sale::{Bid, Quote, Reserve, Sale};
use crate::state::usage::{Period, Usage};
use crate::{Dispute, Kind, Moment, Money, Page, Quantity, kept_fields};

/// How long an impression is kept for its price, if its spend depends on that.
pub const UNPRICED_FOR: Duration = Duration::from_hours(366 * 24);

/// How many places of a list of disputes one page or one step looks at.
const DISPUTE_PLACES_MAX: usize = 4096;

/// Which auction of which campaign, and the present.
#[derive(Clone, Copy)]
pub struct Lot<'a> {
    pub now: Nanos,
    pub campaign: u32,
    pub exchange: &'a str,
    pub auction: &'a str,
}

/// What an impression comes to.
pub struct Verdict {
    /// `None` if it is unpriced.
    pub cost: Option<Money>,
    pub spend: Money,
    /// The CPM that is not believed.
    pub disputed: Option<Money>,
}

fn dispute_key(campaign: u32, place: u64) -> Key {
    Key::numbered(Family::Dispute, campaign, 0, place)
}

impl Books {
    #[inline]
    fn max_cpm(&self, campaign: u32) -> Money {
        self.campaigns[campaign].settings.max_cpm.unwrap_or(self.max_cpm)
    }

    #[inline]
    pub(super) fn believes(&self, campaign: u32, cpm: Money, bid: Option<Bid>) -> bool {
        let fits_bid = bid.is_none_or(|bid| bid.cpm.is_zero() || cpm <= bid.cpm + bid.cpm);
        (fits_bid && cpm <= self.max_cpm(campaign)) || self.is_replaying_release()
    }

    /// Notes what a win or an impression says, and tells whether that is news. Of two copies the
    /// first counts, unless only the second can be believed.
    #[inline]
    pub(super) fn hear(
        &self,
        (campaign, kind): (u32, Kind),
        auction: &mut Auction,
        (price, quantity): (Option<Quote>, Option<Quantity>),
    ) -> bool {
        let bid = auction.bid;
        let (known_price, known_quantity) = match (kind, &mut auction.sale) {
            (Kind::Win, _) => (&mut auction.win_price, &mut auction.win_quantity),
            (Kind::Impression, Some(sale)) if !sale.is_settled => {
                (&mut sale.price, &mut sale.quantity)
            }
            _ => return false,
        };
        let believes = |quote: Quote| self.believes(campaign, quote.cpm, bid);
        let before = (*known_price, *known_quantity);
        if known_price.is_none_or(|known| price.is_some_and(believes) && !believes(known)) {
            *known_price = price;
        }
        *known_quantity = known_quantity.or(quantity);
        before != (*known_price, *known_quantity)
    }

    /// An impression's own word goes before its win's.
    #[inline]
    pub(super) fn verdict(&self, campaign: u32, auction: &Auction, sale: &Sale) -> Verdict {
        let quantity = sale.quantity.or(auction.win_quantity);
        let (cost, disputed) = match sale.price.or(auction.win_price) {
            None => (None, None),
            Some(price) if sale.is_settled || self.believes(campaign, price.cpm, auction.bid) => {
                (Some(price.cost(quantity)), None)
            }
            Some(price) => {
                let bid = auction.bid.filter(|bid| bid.cpm <= self.max_cpm(campaign));
                (bid.map(|bid| Bid { quantity, ..bid }.cost()), Some(price.cpm))
            }
        };
        Verdict { cost, spend: sale.tariff.spend(cost.unwrap_or_default(), quantity), disputed }
    }

    /// Books what has changed in an impression's price. `row_id` is that of an operator's entry.
    /// Gives the change in spend.
    pub(super) fn reprice(
        &mut self,
        lot: Lot,
        auction: &mut Auction,
        row_id: Option<u128>,
        rows: Rows,
    ) -> io::Result<Money> {
        let Some(mut sale) = auction.sale.filter(|sale| !sale.is_reversed) else {
            return Ok(Money::ZERO);
        };
        if self.is_replaying_release() && sale.cost.is_some() {
            return Ok(Money::ZERO);
        }
        let Verdict { cost, spend, disputed } = self.verdict(lot.campaign, auction, &sale);
        let is_audit = auction.is_audit(sale.price);
        let (spend, mut posted) = (if is_audit { Money::ZERO } else { spend }, Money::ZERO);
        if (cost, spend, is_audit) != (sale.cost, sale.spend, sale.is_audit) {
            let recount = i8::from(sale.is_audit) - i8::from(is_audit);
            self.recount(
                (lot.campaign, sale.day),
                Kind::Impression,
                Standing::Billed,
                recount.into(),
            )?;
            self.head.events.audits = self.head.events.audits.saturating_sub_signed(recount.into());
            let more = i64::from(cost.is_none() && !is_audit) - i64::from(sale.is_unpriced());
            self.count(lot.campaign, sale.day, |totals| {
                totals.unpriced = totals.unpriced.saturating_add_signed(more);
            })?;
            let id = row_id.unwrap_or_else(|| match self.extras.row_ids {
                true => row_ids::of_late_price(&self.campaigns[lot.campaign].id, lot, &sale),
                false => 0,
            });
            let fields = &self.sale_fields(lot, auction)?;
            let posting = Posting {
                media_cost: cost.unwrap_or_default() - sale.cost.unwrap_or_default(),
                spend: spend - sale.spend,
                recount,
                impressions: recount.into(),
                ..Posting::adjustment(id, (sale.time, sale.day), fields)
            };
            posted = self.post(lot.now, lot.campaign, &posting, rows)?;
            sale = Sale { cost, spend, is_audit, corrections: sale.corrections + 1, ..sale };
        }
        self.close_sale(lot, auction, sale, disputed)?;
        self.remember_sale(lot.now, auction);
        Ok(posted)
    }

    /// Keeps an impression that was just corrected as long as one that just came.
    pub(super) fn remember_sale(&self, now: Nanos, auction: &mut Auction) {
        auction.remember(Kind::Impression, expiry(self.present(now), self.terms.dedup_for));
    }

    /// The fields of an auction's impression, as they came.
    pub(super) fn sale_fields(&mut self, lot: Lot, auction: &Auction) -> io::Result<Vec<u8>> {
        let device = self.device_id_of(lot.campaign, auction.sold_to)?;
        Ok(kept_fields::restore(&auction.fields, &device, lot.auction))
    }

    /// A device's id as it was sent, or nothing if it is forgotten.
    pub(super) fn device_id_of(
        &mut self,
        campaign: u32,
        device: Option<Key>,
    ) -> io::Result<Vec<u8>> {
        let Some(device) = device else { return Ok(Vec::new()) };
        Ok(self.records.find::<Device>(device.in_campaign(campaign))?.unwrap_or_default().id)
    }

    /// Puts a sale that has been charged in its auction, with its dispute and its reserve.
    #[inline]
    pub(super) fn close_sale(
        &mut self,
        lot: Lot,
        auction: &mut Auction,
        mut sale: Sale,
        disputed: Option<Money>,
    ) -> io::Result<()> {
        if disputed.is_some() || sale.dispute.is_some() {
            let bid = auction.bid.filter(|_| sale.cost.is_some()).map(|bid| bid.cpm);
            self.list_dispute(lot, &mut sale, disputed, bid)?;
        }
        let is_unpriced = sale.is_unpriced();
        let quantity = sale.quantity.or(auction.win_quantity);
        let reserve =
            is_unpriced.then(|| self.reserve(lot, auction, (sale.time, sale.day), quantity));
        if let Some(cost) = sale.cost.filter(|_| !sale.is_reversed) {
            self.campaigns.edit(lot.campaign).last_cost = cost;
        }
        auction.open_until = match sale.dispute {
            Some(_) => NEVER,
            None if is_unpriced && sale.tariff.markup.0 != 0 => {
                expiry(self.present(lot.now), UNPRICED_FOR)
            }
            None => 0,
        };
        auction.sale = Some(sale);
        self.set_reserve(lot.campaign, auction, reserve)
    }

    /// What an impression with no price draws on the limits: its cost at its bid.
    pub(super) fn reserve(
        &self,
        lot: Lot,
        auction: &Auction,
        (time, day): (Nanos, DayNumber),
        quantity: Option<Quantity>,
    ) -> Reserve {
        let campaign = &self.campaigns[lot.campaign];
        let bid = auction.bid.filter(|bid| bid.cpm <= self.max_cpm(lot.campaign));
        let cost = bid.map(|bid| Bid { quantity: quantity.or(bid.quantity), ..bid }.cost());
        let (tariff, media_cost) = (campaign.tariff(), cost.unwrap_or_default());
        let is_blind = cost.is_none() && (tariff.markup.0 != 0 || campaign.sells_outcomes());
        let unpriced = tariff.marked_up(media_cost);
        Reserve {
            time,
            day,
            usage: Usage { unpriced, media_cost, blind: is_blind.into(), ..Usage::default() },
        }
    }

    #[inline]
    pub(super) fn set_reserve(
        &mut self,
        campaign: u32,
        auction: &mut Auction,
        reserve: Option<Reserve>,
    ) -> io::Result<()> {
        if auction.reserve == reserve {
            return Ok(());
        }
        if let Some(Reserve { time, day, usage }) = std::mem::replace(&mut auction.reserve, reserve)
        {
            self.draw(campaign, (time, day, Period::Hour), &usage.undone())?;
        }
        let Some(Reserve { time, day, usage }) = reserve else { return Ok(()) };
        self.draw(campaign, (time, day, Period::Hour), &usage)
    }

    #[cold]
    fn list_dispute(
        &mut self,
        lot: Lot,
        sale: &mut Sale,
        disputed: Option<Money>,
        bid: Option<Money>,
    ) -> io::Result<()> {
        let more = i64::from(disputed.is_some()) - i64::from(sale.dispute.is_some());
        self.count(lot.campaign, sale.day, |totals| {
            totals.disputed = totals.disputed.saturating_add_signed(more);
        })?;
        let places = &mut self.campaigns.edit(lot.campaign).disputes;
        let place = sale.dispute.unwrap_or(places.end);
        sale.dispute = disputed.and(Some(place));
        if let Some(price) = disputed {
            places.end = places.end.max(place + 1);
            let (auction, exchange) = (lot.auction.into(), lot.exchange.into());
            let dispute = Dispute { auction, exchange, time: Moment(sale.time), price, bid };
            self.records.save(dispute_key(lot.campaign, place), &dispute);
            return Ok(());
        }
        self.records.remove(dispute_key(lot.campaign, place));
        for first in places.clone().take(DISPUTE_PLACES_MAX) {
            if self.records.find::<Dispute>(dispute_key(lot.campaign, first))?.is_some() {
                break;
            }
            places.start = first + 1;
        }
        Ok(())
    }

    /// How many disputes all campaigns have. It visits each.
    pub fn disputed(&self) -> u64 {
        let numbers = (0..self.campaigns.len()).filter(|&number| self.campaigns.has(number));
        numbers.map(|number| self.campaigns[number].tally.counts().disputed).sum()
    }

    /// Up to `limit` of a campaign's disputes, oldest first. `after` is a page's `next`.
    pub fn disputes(
        &mut self,
        campaign: &str,
        after: Option<u64>,
        limit: usize,
    ) -> io::Result<Option<Page<Dispute>>> {
        let Some(campaign) = self.campaigns.find(campaign) else { return Ok(None) };
        let mut places = self.campaigns[campaign].disputes.clone();
        places.start = places.start.max(after.map_or(0, |after| after.saturating_add(1)));
        let mut items = Vec::new();
        for place in places.by_ref().take(DISPUTE_PLACES_MAX) {
            items.extend(self.records.find(dispute_key(campaign, place))?);
            if items.len() >= limit.max(1) {
                break;
            }
        }
        Ok(Some(Page { items, next: (!places.is_empty()).then(|| (places.start - 1).to_string()) }))
    }
}
