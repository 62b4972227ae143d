//! Corrections of one booked event by hand: taking it back, or giving an impression its price.

use std::io;

use super::changes::unchecked;
use super::claims::claim_key;
use super::posting::Posting;
use super::pricing::Lot;
use super::{Books, Rows};
use crate::api::clip;
use crate::placeholder::id_or_empty;
use crate::records::key::Key;
use crate::state::auction::Auction;
use crate::state::claim::{Claim, Standing};
use crate::state::sale::{Quote, Sale};
use crate::{Entry, Event, Kind, Moment, Money, Refused, Reversal, Settlement, device_id};

/// A booked event, and the key of its record.
pub enum Booked {
    Impression(Key, Box<Sold>),
    Claim(Key, Box<Claim>),
}

pub struct Sold {
    exchange: String,
    auction: Auction,
    sale: Sale,
}

type Found<T> = io::Result<Result<T, Refused>>;

/// The one event that was named. `is_reversed` tells those that were taken back before.
fn only<T>(
    mut found: Vec<T>,
    (campaign, kind): (&str, Kind),
    is_reversed: impl Fn(&T) -> bool,
) -> Result<T, Refused> {
    let (campaign, kind, was_any) = (clip(campaign), kind.name(), !found.is_empty());
    found.retain(|event| !is_reversed(event));
    match (found.pop(), found.len()) {
        (Some(event), 0) => Ok(event),
        (Some(_), others) => Err(Refused::Conflict(format!(
            "{campaign:?} has {} events of type {kind} that fit; add `exchange`, `event_id`, `name` or `time`",
            others + 1
        ))),
        (None, _) if was_any => {
            Err(Refused::Conflict(format!("that {kind} of {campaign:?} was already reversed")))
        }
        (None, _) => Err(Refused::NotFound(format!(
            "{campaign:?} has no such {kind} among the booked events that the ledger still remembers; \
             correct an older one with a dated adjustment"
        ))),
    }
}

impl Books {
    /// The exchanges that an event may be from.
    fn exchanges_for(&self, campaign: u32, exchange: &str) -> Vec<String> {
        if !exchange.is_empty() {
            return vec![exchange.into(), String::new()];
        }
        let known = self.campaigns[campaign].exchanges.iter().map(|known| known.name.to_string());
        [String::new()].into_iter().chain(known).collect()
    }

    /// What `find` finds under the exchange as it was named, or else under any that it may mean.
    fn by_exchange<T>(
        &mut self,
        (campaign, exchange): (u32, &str),
        mut find: impl FnMut(&mut Self, String) -> io::Result<Option<T>>,
    ) -> io::Result<Vec<T>> {
        let mut found = Vec::new();
        for (place, exchange) in self.exchanges_for(campaign, exchange).into_iter().enumerate() {
            found.extend(find(self, exchange)?);
            if place == 0 && !found.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    fn find_impression(
        &mut self,
        id: &str,
        exchange: &str,
        auction: &str,
    ) -> Found<(Key, Box<Sold>)> {
        let campaign = self.campaign_number(id).map_err(unchecked)?;
        let found = self.by_exchange((campaign, exchange), |books, exchange| {
            let key = books.auction_key(campaign, &exchange, auction);
            let auction = books.records.find::<Auction>(key)?.unwrap_or_default();
            Ok(auction
                .sale
                .filter(|sale| !sale.is_audit)
                .map(|sale| (key, Box::new(Sold { exchange, auction, sale }))))
        })?;
        Ok(only(found, (id, Kind::Impression), |(_, sold)| sold.sale.is_reversed))
    }

    pub(super) fn find_settled(
        &mut self,
        campaign: &str,
        settlement: &Settlement,
    ) -> Found<(Key, Box<Sold>)> {
        let found =
            self.find_impression(campaign, id_or_empty(&settlement.exchange), &settlement.auction)?;
        Ok(found.and_then(|(key, sold)| match sold.sale {
            Sale { cost: Some(cost), dispute: None, is_settled: false, .. } => {
                Err(Refused::Conflict(format!(
                    "that impression cost {cost}, and is neither disputed nor unpriced"
                )))
            }
            _ => Ok((key, sold)),
        }))
    }

    pub(super) fn find_reversed(&mut self, id: &str, reversal: &Reversal) -> Found<Booked> {
        let campaign = self.campaign_number(id).map_err(unchecked)?;
        let (kind, mut uuid) = (reversal.event_kind().map_err(io::Error::other)?, [0; 36]);
        let event = Event {
            kind,
            exchange: id_or_empty(&reversal.exchange),
            auction: id_or_empty(&reversal.auction),
            device: device_id(id_or_empty(&reversal.device), &mut uuid),
            event_id: id_or_empty(&reversal.event_id),
            name: reversal.name.as_deref().unwrap_or_default(),
            ..Event::default()
        };
        let (ids, needed) = match kind {
            Kind::Impression => ([event.auction, "", ""], "`auction`"),
            Kind::Click => ([event.auction, event.event_id, ""], "`event_id` or `auction`"),
            _ => {
                ([event.auction, event.event_id, event.device], "`event_id`, `device` or `auction`")
            }
        };
        if ids == [""; 3] {
            return Ok(Err(Refused::Invalid(format!(
                "a reversal of type {} needs {needed}",
                kind.name()
            ))));
        }
        if kind == Kind::Impression {
            let found = self.find_impression(id, event.exchange, event.auction)?;
            return Ok(found.and_then(|(key, sold)| match sold.sale.is_released {
                true => only(Vec::new(), (id, kind), |_| false),
                false => Ok(Booked::Impression(key, sold)),
            }));
        }
        let mut found = if kind == Kind::Click {
            self.by_exchange((campaign, event.exchange), |books, exchange| {
                let key = books.click_key(campaign, &Event { exchange: &exchange, ..event });
                Ok(books.records.find::<Claim>(key)?.map(|click| (key, click)))
            })?
        } else {
            let booking = self.booking(0, campaign, &event);
            let named = self.new_claim(&booking).0;
            let found = if kind == Kind::Action {
                self.find_actions(named)?
            } else {
                self.find_installs(named)?
            };
            found.into_iter().map(|claim| (claim_key(claim.serial), claim)).collect()
        };
        found.retain(|(_, claim)| matches!(claim.standing, Standing::Billed | Standing::Reversed));
        if let Some(Moment(time)) =
            reversal.time.filter(|_| kind == Kind::Action || found.len() > 1)
        {
            found.retain(|(_, claim)| claim.time == time);
        }
        let found = only(found, (id, kind), |(_, claim)| claim.standing == Standing::Reversed);
        Ok(found.map(|(key, claim)| Booked::Claim(key, Box::new(claim))))
    }

    /// The conversions of each install that `named` could be a copy of. An `event_id` goes first.
    fn find_installs(&mut self, named: Claim) -> io::Result<Vec<Claim>> {
        let mut claims = vec![named];
        self.gather(&mut claims)?;
        let named = claims.remove(0);
        let has_id = claims.iter().any(|claim| claim.shares_event_id(&named));
        let fits = |claim: &Claim| {
            if has_id { claim.shares_event_id(&named) } else { self.share_subject(claim, &named) }
        };
        let installs = self.installs(&claims).into_iter();
        let installs = installs.filter(|install| install.iter().any(|&place| fits(&claims[place])));
        Ok(installs.flatten().map(|place| claims[place].clone()).collect())
    }

    /// With no name, an `event_id` is taken to be of the action that the campaign pays for.
    fn find_actions(&mut self, mut named: Claim) -> io::Result<Vec<Claim>> {
        let (name, mut serials) = (named.name.to_lowercase(), Vec::new());
        if let Some(paid) = self.campaigns[named.campaign]
            .settings
            .pricing
            .action
            .as_ref()
            .filter(|_| name.is_empty())
        {
            named.name.clone_from(paid);
        }
        for key in [self.anchors(&named), self.action_links(&named)].concat() {
            serials.extend(self.touch_history(key)?.serials(true));
        }
        let mut found = self.load_claims(serials)?;
        found.retain(|action| {
            let is_named = if named.event_id.is_empty() {
                self.share_subject(action, &named)
            } else {
                action.shares_event_id(&named)
            };
            is_named && (name.is_empty() || action.name.to_lowercase() == name)
        });
        Ok(found)
    }

    /// Takes an event back, and fills in the entry's amount and time. `id` is that of its row.
    pub(super) fn reverse(
        &mut self,
        reversal: &Reversal,
        (entry, id): (&mut Entry, u128),
        rows: Rows,
    ) -> io::Result<()> {
        let (now, campaign) =
            (entry.booked_at.0, self.campaign_number(&entry.campaign).map_err(unchecked)?);
        match self.find_reversed(&entry.campaign, reversal)? {
            Ok(Booked::Claim(key, mut claim)) => {
                let payer = claim.counted_in.0;
                entry.amount = self.set_standing(
                    (now, Some(id)),
                    &mut claim,
                    (Standing::Reversed, payer),
                    None,
                    rows,
                )?;
                (entry.campaign, entry.time) =
                    (self.campaigns[payer].id.to_string(), Some(Moment(claim.time)));
                self.records.save(key, &*claim);
                if claim.kind == Kind::Conversion {
                    // No later action is billed for an install that was taken back.
                    self.review(now, &mut [claim.serial].into(), rows)?;
                }
            }
            Ok(Booked::Impression(key, sold)) => {
                let Sold { exchange, mut auction, sale } = *sold;
                let lot = Lot {
                    now,
                    campaign,
                    exchange: &exchange,
                    auction: id_or_empty(&reversal.auction),
                };
                self.recount((campaign, sale.day), Kind::Impression, Standing::Billed, -1)?;
                self.recount((campaign, sale.day), Kind::Impression, Standing::Reversed, 1)?;
                self.count(campaign, sale.day, |totals| {
                    totals.unpriced = totals.unpriced.saturating_sub(sale.cost.is_none().into());
                })?;
                let fields = &self.sale_fields(lot, &auction)?;
                let posting = Posting {
                    recount: -1,
                    impressions: -1,
                    media_cost: -sale.cost.unwrap_or_default(),
                    spend: -sale.spend,
                    ..Posting::adjustment(id, (sale.time, sale.day), fields)
                };
                (entry.amount, entry.time) =
                    (self.post(now, campaign, &posting, rows)?, Some(Moment(sale.time)));
                self.close_sale(lot, &mut auction, Sale { is_reversed: true, ..sale }, None)?;
                self.remember_sale(now, &mut auction);
                self.records.save(key, &auction);
            }
            // It was forgotten in the moment since it was checked.
            Err(_) => {}
        }
        Ok(())
    }

    /// Gives an impression its price, and fills in the entry's amount and time.
    pub(super) fn settle(
        &mut self,
        settlement: &Settlement,
        (entry, id): (&mut Entry, u128),
        rows: Rows,
    ) -> io::Result<()> {
        let (now, campaign) =
            (entry.booked_at.0, self.campaign_number(&entry.campaign).map_err(unchecked)?);
        let Ok((key, sold)) = self.find_settled(&entry.campaign, settlement)? else {
            return Ok(());
        };
        let Sold { exchange, mut auction, sale } = *sold;
        auction.sale = Some(Sale {
            price: Some(Quote::new(settlement.price, None)),
            is_settled: true,
            ..sale
        });
        let lot = Lot { now, campaign, exchange: &exchange, auction: &settlement.auction };
        let amount: Money = self.reprice(lot, &mut auction, Some(id), rows)?;
        (entry.amount, entry.time) = (amount, Some(Moment(sale.time)));
        self.records.save(key, &auction);
        Ok(())
    }
}
