//! How a claim enters and leaves the counts, with its charge and its rows.

use std::io;

use bidtally_expr::Nanos;

use super::posting::{Posting, count_of};
use super::{Books, Rows};
use crate::records::codec::Seconds;
use crate::state::calendar::DayNumber;
use crate::state::claim::{Claim, Standing};
use crate::{Event, Kind, Money, Totals, device_id, kept_fields};

impl Books {
    /// Adds to the count that a standing has, in a campaign's day and in the ledger.
    pub(super) fn recount(
        &mut self,
        (campaign, day): (u32, DayNumber),
        kind: Kind,
        standing: Standing,
        more: i64,
    ) -> io::Result<()> {
        let events = &mut self.head.events;
        let (count, of): (_, fn(&mut Totals, Kind) -> Option<&mut u64>) = match standing {
            Standing::New => return Ok(()),
            Standing::Unattributed => {
                (&mut events.unattributed, |totals, _| Some(&mut totals.unattributed))
            }
            Standing::Duplicate => {
                (&mut events.duplicates, |totals, _| Some(&mut totals.duplicates))
            }
            Standing::Billed => (&mut events.booked, |totals, kind| Some(count_of(totals, kind))),
            Standing::Reversed => (&mut events.reversed, |_, _| None),
        };
        *count = count.saturating_add_signed(more);
        self.count(campaign, day, |totals| {
            if let Some(count) = of(totals, kind) {
                *count = count.saturating_add_signed(more);
            }
        })
    }

    /// Moves a claim to another count, or a billed one to another campaign, with its charge.
    /// `row_id` is that of an operator's entry. `price` takes the place of the campaign's own.
    /// Gives the change in spend of taking its old charge back.
    pub(super) fn set_standing(
        &mut self,
        (now, row_id): (Nanos, Option<u128>),
        claim: &mut Claim,
        (standing, campaign): (Standing, u32),
        price: Option<Money>,
        rows: Rows,
    ) -> io::Result<Money> {
        let mut taken_back = Money::ZERO;
        if (claim.standing, claim.counted_in.0) == (standing, campaign) {
            return Ok(taken_back);
        }
        self.recount(claim.counted_in, claim.kind, claim.standing, -1)?;
        if claim.standing == Standing::Billed {
            taken_back = self.post_claim((now, row_id), claim, -1, rows)?;
        }
        let day = self.campaigns.edit(campaign).calendar.day(claim.time);
        (claim.standing, claim.counted_in, claim.spend) = (standing, (campaign, day), Money::ZERO);
        self.recount(claim.counted_in, claim.kind, standing, 1)?;
        if standing == Standing::Billed {
            let fee = || self.campaigns[campaign].fee(claim.kind, &claim.name);
            claim.spend = price.unwrap_or_else(fee);
            self.post_claim((now, None), claim, 1, rows)?;
            claim.has_row = true;
        }
        Ok(taken_back)
    }

    /// Writes the row by which a claim enters its campaign's reports, or with -1 leaves them.
    fn post_claim(
        &mut self,
        (now, row_id): (Nanos, Option<u128>),
        claim: &Claim,
        sign: i8,
        rows: Rows,
    ) -> io::Result<Money> {
        let ((campaign, day), is_adjustment) = (claim.counted_in, claim.has_row || sign < 0);
        let device = self.device_id_of(claim.campaign, claim.device)?;
        let id = match row_id {
            None if self.extras.row_ids => self.claim_row_id(claim, &device, is_adjustment)?,
            _ => row_id.unwrap_or_default(),
        };
        let fields = &kept_fields::restore(&claim.fields, &device, &claim.auction);
        let posting = Posting {
            is_adjustment,
            recount: if is_adjustment { sign } else { 0 },
            spend: claim.spend.times(sign.into()),
            ..Posting::adjustment(id, (claim.time, day), fields)
        };
        self.post(now, campaign, &posting, rows)
    }

    fn claim_row_id(
        &mut self,
        claim: &Claim,
        device: &[u8],
        is_adjustment: bool,
    ) -> io::Result<u128> {
        let (campaign, mut uuid) = (claim.counted_in.0, [0; 36]);
        let event = Event {
            kind: claim.kind,
            time: claim.time,
            campaign: &self.campaigns[campaign].id.clone(),
            exchange: &claim.exchange,
            auction: &claim.auction,
            device: device_id(str::from_utf8(device).unwrap_or_default(), &mut uuid),
            currency: &claim.currency,
            event_id: &claim.event_id,
            name: &claim.name,
            ..Event::default()
        };
        let more = Seconds::try_from(self.terms.dedup_for.as_secs()).unwrap_or(Seconds::MAX);
        self.event_row_id((&event, campaign), is_adjustment, claim.until.saturating_add(more))
    }

    /// Teaches the forecast of a claim's campaign what it was just billed for.
    pub(super) fn learn_outcome(&mut self, now: Nanos, claim: &Claim, touched: Option<Nanos>) {
        if !claim.spend.is_zero() {
            self.campaigns.edit(claim.counted_in.0).prospects.add_outcome(now, touched, claim.time);
        }
    }
}
