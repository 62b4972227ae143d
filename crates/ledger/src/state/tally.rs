//! A campaign's totals, for all time and for each day.

use std::io;

use bidtally_expr::Nanos;

use super::calendar::{DayNumber, DaySet};
use super::uniques::{LIFETIME, Owner, Uniques};
use crate::records::codec::{Reader, Record, Writer};
use crate::records::key::{Family, Key};
use crate::records::{Records, damaged};
use crate::{Budget, Money, Totals};

/// Spend, in each of the periods that can have a budget.
#[derive(Clone, Copy)]
pub struct Spent {
    pub hour: Money,
    pub day: Money,
    pub lifetime: Money,
}

impl Spent {
    /// How far it is past the budget that it passes most.
    fn excess(self, budget: &Budget) -> Money {
        let past = |spent, limit: Option<Money>| limit.map_or(Money::ZERO, |limit| spent - limit);
        let excess = past(self.hour, budget.hourly).max(past(self.day, budget.daily));
        excess.max(past(self.lifetime, budget.lifetime)).max(Money::ZERO)
    }
}

#[derive(Default)]
pub struct Tally {
    campaign: u32,
    totals: Totals,
    uniques: Uniques,
    days: DaySet,
    /// The two days last used, since events of both come around midnight. The rest are stored.
    open: [OpenDay; 2],
    latest: usize,
}

#[derive(Default)]
struct OpenDay {
    number: Option<DayNumber>,
    is_dirty: bool,
    totals: Totals,
    uniques: Uniques,
    /// Spend by the start of its hour.
    hours: Vec<(Nanos, Money)>,
}

impl Tally {
    pub fn new(campaign: u32) -> Self {
        Self { campaign, ..Self::default() }
    }

    /// For all time, less the uniques.
    pub fn counts(&self) -> &Totals {
        &self.totals
    }

    pub fn lifetime_spend(&self) -> Money {
        self.totals.spend
    }

    /// Reads a word of each part that an event or a decision needs.
    #[inline]
    pub fn warm(&self) {
        let OpenDay { number, totals, hours, .. } = &self.open[self.latest];
        let counts = [self.totals.bids, totals.bids, totals.duplicates];
        std::hint::black_box((*number, counts, totals.spend, hours.last().copied()));
    }

    /// Makes `day` the latest of the open days.
    #[inline]
    fn open(&mut self, records: &mut Records, day: DayNumber) -> io::Result<()> {
        if self.open[self.latest].number == Some(day) {
            return Ok(());
        }
        self.latest ^= 1;
        let open = &mut self.open[self.latest];
        if open.number == Some(day) {
            return Ok(());
        }
        open.save(records, self.campaign);
        open.clear();
        let key = day_key(self.campaign, day);
        if self.days.contains(day) && !records.load(key, open)? {
            return Err(damaged(key));
        }
        open.number = Some(day);
        Ok(())
    }

    /// Opens a day that is about to change.
    #[inline]
    fn edit(&mut self, records: &mut Records, day: DayNumber) -> io::Result<()> {
        self.open(records, day)?;
        if !std::mem::replace(&mut self.open[self.latest].is_dirty, true) {
            self.days.insert(day);
        }
        Ok(())
    }

    /// Changes a day's counts, and the lifetime's alike.
    #[inline]
    pub fn count(
        &mut self,
        records: &mut Records,
        day: DayNumber,
        change: impl Fn(&mut Totals),
    ) -> io::Result<()> {
        self.edit(records, day)?;
        change(&mut self.totals);
        change(&mut self.open[self.latest].totals);
        Ok(())
    }

    pub fn add_spend(
        &mut self,
        records: &mut Records,
        (day, hour): (DayNumber, Nanos),
        spend: Money,
        budget: &Budget,
    ) -> io::Result<()> {
        self.edit(records, day)?;
        let before = self.spent(records, day, hour)?;
        let after = Spent {
            hour: before.hour + spend,
            day: before.day + spend,
            lifetime: before.lifetime + spend,
        };
        let open = &mut self.open[self.latest];
        match open.hours.iter_mut().rfind(|(start, _)| *start == hour) {
            Some((_, spent)) => *spent = after.hour,
            None => open.hours.push((hour, after.hour)),
        }
        (open.totals.spend, self.totals.spend) = (after.day, after.lifetime);

        let change = after.excess(budget) - before.excess(budget);
        let change = change.max(Money::ZERO - open.totals.overspend);
        open.totals.overspend += change;
        self.totals.overspend += change;
        Ok(())
    }

    #[inline]
    pub fn spent(
        &mut self,
        records: &mut Records,
        day: DayNumber,
        hour: Nanos,
    ) -> io::Result<Spent> {
        self.open(records, day)?;
        let open = &self.open[self.latest];
        let hour = open.hours.iter().rfind(|(start, _)| *start == hour);
        let hour = hour.map_or(Money::ZERO, |&(_, spent)| spent);
        Ok(Spent { hour, day: open.totals.spend, lifetime: self.totals.spend })
    }

    /// Adds a device to a day. `is_known` spares the lifetime's set one that it is sure to have.
    pub fn add_device(
        &mut self,
        records: &mut Records,
        day: DayNumber,
        entry: u32,
        is_known: bool,
    ) -> io::Result<()> {
        self.edit(records, day)?;
        self.open[self.latest].uniques.insert(records, Owner(self.campaign, day), entry)?;
        if is_known {
            return Ok(());
        }
        self.uniques.insert(records, Owner(self.campaign, LIFETIME), entry)
    }

    pub fn totals(&mut self, records: &mut Records) -> io::Result<Totals> {
        let uniques = self.uniques.estimate(records, Owner(self.campaign, LIFETIME))?;
        Ok(Totals { uniques, ..self.totals })
    }

    pub fn days(&mut self, records: &mut Records) -> io::Result<Vec<(DayNumber, Totals)>> {
        let mut days = Vec::new();
        for day in self.days.to_vec() {
            self.open(records, day)?;
            let open = &mut self.open[self.latest];
            let was_estimated = open.uniques.is_estimated();
            let uniques = open.uniques.estimate(records, Owner(self.campaign, day))?;
            if !was_estimated {
                // A past day seldom changes again, so its estimate is worth storing.
                records.save(day_key(self.campaign, day), open);
            }
            days.push((day, Totals { uniques, ..open.totals }));
        }
        Ok(days)
    }

    pub fn save_days(&mut self, records: &mut Records) {
        self.open.iter_mut().for_each(|open| open.save(records, self.campaign));
    }

    pub fn put(&self, out: &mut Writer) {
        put_totals(&self.totals, out);
        self.uniques.put(out);
        self.days.put(out);
    }

    pub fn take(&mut self, from: &mut Reader) -> Option<()> {
        self.totals = take_totals(from)?;
        self.uniques.take(from)?;
        self.days = DaySet::take(from)?;
        Some(())
    }
}

fn day_key(campaign: u32, day: DayNumber) -> Key {
    Key::numbered(Family::CampaignDay, campaign, day, 0)
}

impl OpenDay {
    fn save(&mut self, records: &mut Records, campaign: u32) {
        if let (true, Some(day)) = (std::mem::take(&mut self.is_dirty), self.number) {
            records.save(day_key(campaign, day), self);
        }
    }
}

impl Record for OpenDay {
    fn put(&self, out: &mut Writer) {
        put_totals(&self.totals, out);
        self.uniques.put(out);
        out.count(self.hours.len());
        for &(start, spent) in &self.hours {
            out.time(start);
            out.amount(spent.0);
        }
    }

    fn take(&mut self, from: &mut Reader) -> Option<()> {
        self.totals = take_totals(from)?;
        self.uniques.take(from)?;
        for _ in 0..from.count()? {
            self.hours.push((from.time()?, Money(from.amount()?)));
        }
        Some(())
    }

    fn clear(&mut self) {
        (self.number, self.totals) = (None, Totals::default());
        self.uniques.clear();
        self.hours.clear();
    }
}

fn put_totals(totals: &Totals, out: &mut Writer) {
    let Totals { bids, wins, losses, impressions, clicks, conversions, actions, .. } = *totals;
    let counts = [bids, wins, losses, impressions, clicks, conversions, actions];
    for count in counts.into_iter().chain([totals.duplicates, totals.unpriced, totals.unattributed])
    {
        out.number(count);
    }
    for amount in [totals.media_cost, totals.spend, totals.overspend] {
        out.amount(amount.0);
    }
}

fn take_totals(from: &mut Reader) -> Option<Totals> {
    Some(Totals {
        bids: from.number()?,
        wins: from.number()?,
        losses: from.number()?,
        impressions: from.number()?,
        clicks: from.number()?,
        conversions: from.number()?,
        actions: from.number()?,
        duplicates: from.number()?,
        unpriced: from.number()?,
        unattributed: from.number()?,
        uniques: 0,
        disputed: 0,
        media_cost: Money(from.amount()?),
        spend: Money(from.amount()?),
        overspend: Money(from.amount()?),
    })
}
