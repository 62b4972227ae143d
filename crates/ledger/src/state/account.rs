//! An account in memory, and its statement.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;

use super::calendar::{DayNumber, DaySet, date_of, utc_day};
use super::device::History;
use super::holds::Held;
use crate::records::Records;
use crate::records::codec::{Record, RecordDecoder, Writer};
use crate::records::key::{Family, Key};
use crate::warm::warm;
use crate::{AccountSettings, Entry, EntryKind, Moment, Money, StatementDay};

pub struct Account {
    pub id: Arc<str>,
    pub number: u32,
    pub settings: AccountSettings,
    /// How often they were set since the books were opened.
    pub settings_edits: u64,
    pub history: History,
    pub campaigns: BTreeSet<Arc<str>>,
    pub deposits: Money,
    pub spend: Money,
    pub held: Held,
    /// The sum of its campaigns'. It is not stored.
    pub owed: Owed,
    days: DaySet,
    /// The day on which money last moved.
    open: Option<(DayNumber, Movements)>,
}

/// What stands against a balance beside spend and holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Owed {
    /// The spend that is still to come.
    pub expected: Money,
    /// The media cost beyond the spend and what is expected.
    pub unearned: Money,
}

impl Owed {
    /// Of a sum: changes one of its terms.
    pub fn replace(&mut self, old: Owed, new: Owed) {
        self.expected += new.expected - old.expected;
        self.unearned += new.unearned - old.unearned;
    }
}

/// One day of the statement.
#[derive(Default)]
struct Movements {
    deposits: Money,
    spend: Money,
    entries: u64,
}

impl Account {
    pub fn new(id: Arc<str>, number: u32, settings: AccountSettings) -> Self {
        Self {
            id,
            number,
            history: History::new(&settings.caps),
            settings,
            settings_edits: 0,
            campaigns: BTreeSet::new(),
            deposits: Money::ZERO,
            spend: Money::ZERO,
            held: Held::default(),
            owed: Owed::default(),
            days: DaySet::default(),
            open: None,
        }
    }

    pub fn configure(&mut self, settings: AccountSettings) {
        self.history = History::new(&settings.caps);
        self.settings = settings;
        self.settings_edits += 1;
    }

    /// Starts loading the parts that an event or a decision needs.
    #[inline(always)]
    pub fn warm(&self, is_priced: bool) {
        warm(&self.id);
        if is_priced {
            warm(&self.settings);
            warm(&self.spend);
            warm(&self.deposits);
            warm(&self.held);
            warm(&self.owed);
            warm(&self.open);
        }
    }

    pub fn balance(&self) -> Money {
        self.deposits - self.spend
    }

    fn day_key(&self, day: DayNumber) -> Key {
        Key::numbered(Family::StatementDay, self.number, day, 0)
    }

    fn entry_key(&self, day: DayNumber, index: u64) -> Key {
        Key::numbered(Family::StatementEntry, self.number, day, index)
    }

    #[inline]
    fn movements(&mut self, records: &mut Records, now: Nanos) -> io::Result<&mut Movements> {
        let day = utc_day(now);
        if self.open.as_ref().is_none_or(|(open, _)| *open != day) {
            self.save_day(records);
            let stored = self.days.contains(day).then(|| records.require(self.day_key(day)));
            self.open = Some((day, stored.transpose()?.unwrap_or_default()));
            self.days.insert(day);
        }
        Ok(&mut self.open.as_mut().expect("it was just opened").1)
    }

    #[inline]
    pub fn add_spend(&mut self, records: &mut Records, now: Nanos, spend: Money) -> io::Result<()> {
        self.spend += spend;
        self.movements(records, now)?.spend += spend;
        Ok(())
    }

    /// Lists an entry. A deposit is added too; an adjustment is spend like any other.
    pub fn add_entry(&mut self, records: &mut Records, entry: &Entry) -> io::Result<()> {
        let deposit = if entry.kind == EntryKind::Deposit { entry.amount } else { Money::ZERO };
        self.deposits += deposit;
        let movements = self.movements(records, entry.booked_at.0)?;
        movements.deposits += deposit;
        movements.entries += 1;
        let index = movements.entries - 1;
        records.save(self.entry_key(utc_day(entry.booked_at.0), index), entry);
        Ok(())
    }

    /// The balance before `from`, and the days from it up to `to`.
    pub fn statement(
        &mut self,
        records: &mut Records,
        from: DayNumber,
        to: DayNumber,
    ) -> io::Result<(Money, Vec<StatementDay>)> {
        self.save_day(records);
        // Backwards from the present, so that a recent statement reads only recent days.
        let (mut balance, mut days) = (self.balance(), Vec::new());
        for day in self.days.to_vec().into_iter().rev().take_while(|&day| day >= from) {
            let Movements { deposits, spend, entries } = records.require(self.day_key(day))?;
            if day < to {
                let entries = (0..entries).map(|index| records.require(self.entry_key(day, index)));
                let entries = entries.collect::<io::Result<_>>()?;
                days.push(StatementDay { date: date_of(day), deposits, spend, balance, entries });
            }
            balance = balance - deposits + spend;
        }
        days.reverse();
        Ok((balance, days))
    }

    fn save_day(&mut self, records: &mut Records) {
        if let Some((day, movements)) = &self.open {
            records.save(self.day_key(*day), movements);
        }
    }

    pub fn save(&mut self, records: &mut Records) {
        self.save_day(records);
        records.save(Key::of(Family::Account, self.number), self);
    }
}

/// Its settings are a record of their own, since they seldom change.
impl Record for Account {
    fn put(&self, out: &mut Writer) {
        out.amount(self.deposits.0);
        out.amount(self.spend.0);
        self.held.put(out);
        self.days.put(out);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.deposits, self.spend) = (Money(from.amount()?), Money(from.amount()?));
        self.held = Held::take(from)?;
        self.days = DaySet::take(from)?;
        Some(())
    }
}

impl Record for Movements {
    fn put(&self, out: &mut Writer) {
        out.amount(self.deposits.0);
        out.amount(self.spend.0);
        out.number(self.entries);
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        (self.deposits, self.spend) = (Money(from.amount()?), Money(from.amount()?));
        self.entries = from.number()?;
        Some(())
    }
}

impl Record for Entry {
    fn put(&self, out: &mut Writer) {
        out.flags([self.kind == EntryKind::Adjustment, self.time.is_some(), self.subject != 0]);
        out.amount(self.amount.0);
        out.time(self.booked_at.0);
        [&self.id, &self.campaign, &self.reason].into_iter().for_each(|text| out.bytes(text));
        self.time.iter().for_each(|time| out.time(time.0));
        if self.subject != 0 {
            out.number(self.subject);
        }
    }

    fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let [is_adjustment, is_dated, has_subject] = from.flags()?;
        self.kind = if is_adjustment { EntryKind::Adjustment } else { EntryKind::Deposit };
        (self.amount, self.booked_at) = (Money(from.amount()?), Moment(from.time()?));
        for text in [&mut self.id, &mut self.campaign, &mut self.reason] {
            *text = from.text()?.into();
        }
        self.time = from.optional(is_dated, RecordDecoder::time)?.map(Moment);
        self.subject = from.optional(has_subject, RecordDecoder::number)?.unwrap_or_default();
        Some(())
    }
}
