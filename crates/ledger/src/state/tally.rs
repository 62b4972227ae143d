//! A campaign's totals, for all time and for each day, and what it has drawn on its budgets.

use std::io;
use std::ops::Range;

use bidtally_expr::Nanos;

use super::calendar::{DayNumber, DaySet, Place};
use super::uniques::{LIFETIME, Owner, Uniques};
use super::usage::{Carried, Period, Usage};
use crate::records::codec::{Record, RecordDecoder, SECOND, Writer};
use crate::records::key::{Family, Key};
use crate::records::{Records, damaged};
use crate::warm::warm;
use crate::{Budget, Money, Totals};

pub const HOUR: Nanos = 3600 * SECOND;

/// How far the spend of an hour, a day and a lifetime is past the budget that it passes most.
fn excess(spent: [Money; 3], budget: &Budget) -> Money {
    let limits = [budget.hourly, budget.daily, budget.lifetime];
    let past = spent.into_iter().zip(limits).filter_map(|(spent, limit)| Some(spent - limit?));
    past.fold(Money::ZERO, Money::max)
}

#[derive(Default)]
pub struct Tally {
    campaign: u32,
    totals: Totals,
    usage: Usage,
    carried: Vec<Carried>,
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
    usage: Usage,
    /// Each by its start.
    hours: Vec<(Nanos, Usage)>,
}

impl Tally {
    pub fn new(campaign: u32) -> Self {
        Self { campaign, ..Self::default() }
    }

    /// For all time, less the uniques.
    pub fn counts(&self) -> &Totals {
        &self.totals
    }

    pub fn lifetime(&self) -> &Usage {
        &self.usage
    }

    /// As `Campaign::warm`.
    #[inline(always)]
    pub fn warm(&self, stage: usize, is_priced: bool) {
        if stage == 0 {
            warm(&self.latest);
            warm(&self.totals);
            if is_priced {
                warm(&self.usage);
                warm(&self.carried);
                warm(&self.uniques);
            }
            return;
        }
        let open = &self.open[self.latest];
        if stage == 1 {
            warm(&open.number);
            warm(&open.totals);
            if is_priced {
                warm(&open.usage);
                warm(&open.hours);
                warm(&open.uniques);
            }
        } else if is_priced {
            open.hours.last().into_iter().for_each(warm);
            [&self.uniques, &open.uniques].into_iter().for_each(Uniques::warm);
        }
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

    /// Draws on the budgets of `period` and of the longer ones, or frees them.
    pub fn draw(
        &mut self,
        records: &mut Records,
        (place, period): (Place, Period),
        change: &Usage,
        budget: &Budget,
    ) -> io::Result<()> {
        self.edit(records, place.day)?;
        let open = &mut self.open[self.latest];
        let known = open.hours.iter().rposition(|&(start, _)| start == place.hour);
        let at = known.unwrap_or_else(|| {
            open.hours.push((place.hour, Usage::default()));
            open.hours.len() - 1
        });
        let hour = &mut open.hours[at].1;
        let before = excess([hour.spend, open.usage.spend, self.usage.spend], budget);
        if period == Period::Hour {
            hour.add_floored(change);
        }
        if period <= Period::Day {
            open.usage.add_floored(change);
        }
        self.usage.add(change);
        for carried in &mut self.carried {
            if period <= carried.period && carried.span.contains(&place.time) {
                carried.usage.add_floored(change);
            }
        }

        let more = excess([hour.spend, open.usage.spend, self.usage.spend], budget) - before;
        let more = more.max(-open.totals.overspend);
        open.totals.overspend += more;
        self.totals.overspend += more;
        Ok(())
    }

    /// The usage of a time's hour, of its day and of the lifetime.
    #[inline]
    pub fn usage(&mut self, records: &mut Records, place: Place) -> io::Result<[Usage; 3]> {
        self.open(records, place.day)?;
        let open = &self.open[self.latest];
        let hour = open.hours.iter().rfind(|&&(start, _)| start == place.hour);
        let mut usage = [hour.map_or_else(Usage::default, |hour| hour.1), open.usage, self.usage];
        for carried in self.carried.iter().filter(|carried| carried.span.contains(&place.time)) {
            let own = &mut usage[carried.period as usize];
            *own = own.most(&carried.usage);
        }
        Ok(usage)
    }

    /// The most that can be taken back from a day, with no spend going below zero.
    pub fn creditable(&mut self, records: &mut Records, day: DayNumber) -> io::Result<Money> {
        self.open(records, day)?;
        Ok(self.open[self.latest].usage.spend.min(self.usage.spend).max(Money::ZERO))
    }

    /// The starts of a day's hours that have spend. The zone may have changed since.
    pub fn spent_hours(&mut self, records: &mut Records, day: DayNumber) -> io::Result<Vec<Nanos>> {
        self.open(records, day)?;
        let hours = self.open[self.latest].hours.iter();
        Ok(hours.filter(|(_, usage)| usage.spend > Money::ZERO).map(|&(start, _)| start).collect())
    }

    /// For a change of zone at `now`, which is placed in the old one. `spans` are the hour and the
    /// day that are under way, in the old zone and in the new.
    pub fn carry(
        &mut self,
        records: &mut Records,
        now: Place,
        [old, new]: [[Range<Nanos>; 2]; 2],
    ) -> io::Result<()> {
        self.carried.retain(|carried| carried.span.end > now.time);
        let current = self.usage(records, now)?;
        for (period, (old, new)) in
            [Period::Hour, Period::Day].into_iter().zip(old.into_iter().zip(new))
        {
            // The new one began in the past, and is charged with every hour that it overlaps.
            let mut overlapped = Usage::default();
            for day in now.day - 2..=now.day + 2 {
                self.open(records, day)?;
                let hours = self.open[self.latest].hours.iter();
                let hours = hours.filter(|(start, _)| {
                    *start < new.end && new.start < start.saturating_add(HOUR)
                });
                hours.for_each(|(_, usage)| overlapped.add(usage));
            }
            for (span, usage) in [(old, current[period as usize]), (new, overlapped)] {
                if self.carried.iter().all(|carried| carried.span != span) {
                    self.carried.push(Carried { period, span, usage });
                }
            }
        }
        Ok(())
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

    /// One day's totals, less the uniques.
    pub fn of_day(&mut self, records: &mut Records, day: DayNumber) -> io::Result<Totals> {
        if !self.days.contains(day) {
            return Ok(Totals::default());
        }
        self.open(records, day)?;
        Ok(self.open[self.latest].totals)
    }

    pub fn save_days(&mut self, records: &mut Records) {
        self.open.iter_mut().for_each(|open| open.save(records, self.campaign));
    }

    pub fn put(&self, out: &mut Writer) {
        put_totals(&self.totals, out);
        self.uniques.put(out);
        self.days.put(out);
    }

    pub fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.totals = take_totals(from)?;
        self.uniques.take(from)?;
        self.days = DaySet::take(from)?;
        self.usage = usage_of(&self.totals);
        Some(())
    }

    /// The part that the released format lacks.
    pub fn put_usage(&self, out: &mut Writer) {
        out.number(self.totals.disputed);
        self.usage.put(out);
        out.count(self.carried.len());
        self.carried.iter().for_each(|carried| carried.put(out));
    }

    pub fn take_usage(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.totals.disputed, self.usage) = (from.number()?, Usage::take(from)?);
        self.carried = (0..from.count()?).map(|_| Carried::take(from)).collect::<Option<_>>()?;
        Some(())
    }
}

/// As far as totals tell it, for the released format, which kept nothing else.
fn usage_of(totals: &Totals) -> Usage {
    let Totals { spend, media_cost, impressions, .. } = *totals;
    Usage { spend, media_cost, impressions: impressions.cast_signed(), ..Usage::default() }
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
        for (start, usage) in &self.hours {
            out.time(*start);
            out.amount(usage.spend.0);
        }
        out.number(self.totals.disputed);
        self.usage.put(out);
        self.hours.iter().for_each(|(_, usage)| Usage { spend: Money::ZERO, ..*usage }.put(out));
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        self.totals = take_totals(from)?;
        self.uniques.take(from)?;
        for _ in 0..from.count()? {
            let (start, spend) = (from.time()?, from.money()?.max(Money::ZERO));
            self.hours.push((start, Usage { spend, ..Usage::default() }));
        }
        if from.rest().is_empty() {
            // In the released format every credit freed its day. Its hours still show the spend.
            let spend = self.hours.iter().fold(Money::ZERO, |sum, (_, usage)| sum + usage.spend);
            self.usage = Usage { spend, ..usage_of(&self.totals) };
            return Some(());
        }
        (self.totals.disputed, self.usage) = (from.number()?, Usage::take(from)?);
        for (_, usage) in &mut self.hours {
            *usage = Usage { spend: usage.spend, ..Usage::take(from)? };
        }
        Some(())
    }

    fn clear(&mut self) {
        (self.number, self.totals, self.usage) = <_>::default();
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

fn take_totals(from: &mut RecordDecoder) -> Option<Totals> {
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
