//! Days and hours in a zone, and sets of days.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use bidtally_expr::Nanos;
use bidtally_plan::Windows;
use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use crate::records::codec::{RecordDecoder, SECOND, Writer};
use crate::warm::warm;

/// Days since 1970-01-01.
pub type DayNumber = i32;

const DAY_SECONDS: i64 = 86_400;
const EPOCH: Date = date(1970, 1, 1);

#[inline]
pub fn utc_day(time: Nanos) -> DayNumber {
    time.div_euclid(DAY_SECONDS * SECOND) as DayNumber
}

pub fn date_of(day: DayNumber) -> Date {
    EPOCH.saturating_add(jiff::SignedDuration::from_hours(i64::from(day) * 24))
}

pub fn day_of(date: Date) -> DayNumber {
    (date.duration_since(EPOCH).as_secs() / DAY_SECONDS) as DayNumber
}

/// A time, with its day and the start of its hour.
#[derive(Clone, Copy)]
pub struct Place {
    pub time: Nanos,
    pub day: DayNumber,
    pub hour: Nanos,
}

/// A zone's days and hours. It keeps the last of each, since nearly every event falls in them.
pub struct Calendar {
    day: Range<Nanos>,
    day_number: DayNumber,
    hour: Range<Nanos>,
    zone: TimeZone,
    days: Windows,
    hours: Windows,
}

impl Calendar {
    pub fn new(zone: TimeZone) -> Self {
        let days = Windows::new(Duration::from_hours(24), zone.clone());
        let hours = Windows::new(Duration::from_hours(1), zone.clone());
        Self { day: 0..0, day_number: 0, hour: 0..0, zone, days, hours }
    }

    /// Starts loading the last day and hour.
    #[inline]
    pub fn warm(&self) {
        warm(&self.day);
        warm(&self.day_number);
        warm(&self.hour);
    }

    #[inline]
    pub fn day(&mut self, time: Nanos) -> DayNumber {
        if !self.day.contains(&time) {
            self.day = self.days.containing(time);
            let start = self.day.start.div_euclid(SECOND);
            let instant = Timestamp::from_second(start).expect("jiff holds every `Nanos`");
            let local = start + i64::from(self.zone.to_offset(instant).seconds());
            self.day_number = local.div_euclid(DAY_SECONDS) as DayNumber;
        }
        self.day_number
    }

    pub fn day_span(&mut self, time: Nanos) -> Range<Nanos> {
        self.day(time);
        self.day.clone()
    }

    /// When the hour began.
    #[inline]
    pub fn hour(&mut self, time: Nanos) -> Nanos {
        if !self.hour.contains(&time) {
            self.hour = self.hours.containing(time);
        }
        self.hour.start
    }

    pub fn hour_span(&mut self, time: Nanos) -> Range<Nanos> {
        self.hour(time);
        self.hour.clone()
    }

    #[inline]
    pub fn place(&mut self, time: Nanos) -> Place {
        Place { time, day: self.day(time), hour: self.hour(time) }
    }

    /// The middle of a date, which most other zones give the same date.
    pub fn noon(&self, date: Date) -> Nanos {
        let noon = self.zone.to_timestamp(date.at(12, 0, 0, 0));
        noon.map_or(0, |noon| noon.as_second().saturating_mul(SECOND))
    }
}

/// The days that have a record, as ascending runs.
#[derive(Default)]
pub struct DaySet {
    runs: Vec<RangeInclusive<DayNumber>>,
}

impl DaySet {
    pub fn contains(&self, day: DayNumber) -> bool {
        let place = self.runs.partition_point(|run| *run.end() < day);
        self.runs.get(place).is_some_and(|run| run.contains(&day))
    }

    pub fn insert(&mut self, day: DayNumber) {
        let from = self.runs.partition_point(|run| *run.end() < day - 1);
        let to = self.runs.partition_point(|run| *run.start() <= day + 1);
        let joined = self.runs.drain(from..to).fold(day..=day, |joined, run| {
            *joined.start().min(run.start())..=*joined.end().max(run.end())
        });
        self.runs.insert(from, joined);
    }

    pub fn to_vec(&self) -> Vec<DayNumber> {
        self.runs.iter().cloned().flatten().collect()
    }

    pub fn put(&self, out: &mut Writer) {
        out.count(self.runs.len());
        for run in &self.runs {
            out.signed(*run.start());
            out.signed(*run.end());
        }
    }

    pub fn take(from: &mut RecordDecoder) -> Option<Self> {
        let runs = (0..from.count()?).map(|_| Some(from.signed()?..=from.signed()?));
        Some(Self { runs: runs.collect::<Option<_>>()? })
    }
}
