//! Windows, and their steps, which tile time with no gap or overlap in any time zone.

mod alignment;
mod length;
mod sliding;

use std::ops::Range;
use std::time::Duration;

use bidtally_expr::{Nanos, TimeFormat, nearest};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

pub use length::Length;

const SECOND: i128 = 1_000_000_000;
const DAY: i64 = 86_400 * 1_000_000_000;
/// 1970-01-05, the first Monday after the epoch.
const MONDAY: i64 = 4 * DAY;

/// How a rollup divides time.
///
/// Events are counted into steps. A tumbling window is one step, and a sliding one is several.
/// Steps start where the zone's clock shows a multiple of their length, counted from 1970-01-01,
/// from a Monday if the length is whole weeks, or from January if it is months.
///
/// ```
/// use std::time::Duration;
///
/// let windows = bidtally_plan::Windows::utc(Duration::from_secs(300));
/// assert_eq!(windows.containing(300_000_000_000), 300_000_000_000..600_000_000_000);
/// ```
#[derive(Clone, Debug)]
pub struct Windows {
    /// Of a step, unless that is months.
    length: i64,
    /// The months in a step, or 0.
    months: u32,
    /// The steps in a window.
    steps: u32,
    /// How far past a multiple of the length windows start.
    phase: i64,
    /// `None` for UTC, under any of its names.
    zone: Option<TimeZone>,
}

impl Windows {
    /// Windows in UTC.
    pub fn utc(length: Duration) -> Self {
        Self::new(length, TimeZone::UTC)
    }

    /// Windows on a zone's clock. The length is clamped to between 1 ms and 292 years.
    pub fn new(length: Duration, zone: TimeZone) -> Self {
        let length = i64::try_from(length.as_nanos()).unwrap_or(i64::MAX).max(1_000_000);
        let phase = if length % (7 * DAY) == 0 { MONDAY } else { 0 };
        Self { length, months: 0, steps: 1, phase, zone: (!is_utc(&zone)).then_some(zone) }
    }

    /// Tumbling windows of a length that has passed [`Length::check_tiling`].
    pub fn of(length: Length, zone: TimeZone) -> Self {
        match length {
            Length::Fixed(length) => Self::new(length, zone),
            Length::Months(months) => Self { months, ..Self::new(Duration::from_hours(24), zone) },
        }
    }

    /// The zone on whose clock windows start.
    pub fn zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or(TimeZone::UTC)
    }

    /// The time from one window's start to the next, as configured. A change of the zone's clock
    /// stretches or shrinks a step.
    pub fn step(&self) -> Length {
        match self.months {
            0 => Length::Fixed(Duration::from_nanos(self.length.unsigned_abs())),
            months => Length::Months(months),
        }
    }

    /// The zone's name.
    pub fn zone_name(&self) -> &str {
        self.zone.as_ref().and_then(TimeZone::iana_name).unwrap_or("UTC")
    }

    /// Reads a date, or a time with no offset, on the zone's clock.
    pub fn time_format(&self) -> TimeFormat {
        let zone = self.zone.clone().unwrap_or(TimeZone::UTC);
        TimeFormat::new(None, zone).expect("only a pattern can be wrong")
    }

    /// The first edge between two steps that is at or after an instant.
    pub fn edge_at_or_after(&self, time: Nanos) -> Nanos {
        let window = self.containing(time);
        if window.start == time { time } else { window.end }
    }

    /// The step that holds an instant. The first and last are cut off at the ends of [`Nanos`].
    #[inline]
    pub fn containing(&self, time: Nanos) -> Range<Nanos> {
        if self.zone.is_none() && self.months == 0 {
            let past = time.rem_euclid(self.length) - self.phase;
            let past = if past < 0 { past + self.length } else { past };
            return time.saturating_sub(past)..time.saturating_add(self.length - past);
        }
        let utc = TimeZone::UTC;
        let zone = self.zone.as_ref().unwrap_or(&utc);
        let clock = Clock { zone, length: self.length.into(), phase: self.phase.into() };
        let time = i128::from(time);
        let window = if self.months > 0 {
            let months = i128::from(self.months);
            let number = month_of(clock.reading(time)).div_euclid(months);
            clock.calendar_window(time, number, |number| start_of_month(number * months))
        } else if self.length % DAY == 0 {
            let number = clock.reading(time).div_euclid(clock.length);
            clock.calendar_window(time, number, |number| number * clock.length)
        } else {
            clock.start_at_or_before(time)..clock.start_after(time)
        };
        let saturate = |time: i128| time.clamp(Nanos::MIN.into(), Nanos::MAX.into()) as Nanos;
        saturate(window.start)..saturate(window.end)
    }
}

/// The zone of an IANA name, or else advice. Zones come from the binary, so that every machine
/// cuts the same windows.
pub fn find_zone(name: &str) -> Result<TimeZone, String> {
    // No zone's name is this long, and finding the nearest takes time in proportion to the length.
    const NAME_BYTES_MAX: usize = 64;
    let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
    let database = TimeZoneDatabase::bundled();
    if let Some(zone) = database.get(name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(if is_utc(&zone) { TimeZone::UTC } else { zone });
    }
    let known: Vec<_> = database.available().map(|name| name.to_string()).collect();
    let city = |name: &str| name.rsplit('/').next().unwrap_or(name).replace(' ', "_");
    let same_city = known.iter().find(|known| city(known).eq_ignore_ascii_case(&city(name)));
    Err(same_city
        .map(String::as_str)
        .or_else(|| nearest(name, known.iter().map(String::as_str)).filter(|_| name.contains('/')))
        .map_or("use an IANA name, such as `UTC` or `America/New_York`".into(), |near| {
            format!("did you mean `{near}`?")
        }))
}

/// The month that a clock shows, counted from January of the year 0.
fn month_of(reading: i128) -> i128 {
    let date = Offset::UTC.to_datetime(timestamp(reading));
    i128::from(date.year()) * 12 + i128::from(date.month()) - 1
}

/// What a clock shows at the start of a month, which is counted as in [`month_of`].
fn start_of_month(month: i128) -> i128 {
    let date = Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1);
    let start = date.and_then(|date| Offset::UTC.to_timestamp(date.at(0, 0, 0, 0)));
    start.expect("64 bits of nanoseconds are within the calendar").as_nanosecond()
}

/// Whether the zone is UTC under some name.
fn is_utc(zone: &TimeZone) -> bool {
    zone.to_offset(Timestamp::UNIX_EPOCH) == Offset::UTC
        && zone.following(timestamp(Nanos::MIN.into())).next().is_none()
}

/// Rounds down to the second, which is as finely as zones change.
fn timestamp(time: i128) -> Timestamp {
    let second = i64::try_from(time.div_euclid(SECOND)).ok();
    let timestamp = second.and_then(|second| Timestamp::from_second(second).ok());
    timestamp.unwrap_or(if time < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// A zone's clock, marked off in lengths. Its arithmetic is wide, so that nothing overflows.
struct Clock<'a> {
    zone: &'a TimeZone,
    length: i128,
    phase: i128,
}

impl Clock<'_> {
    /// What the clock shows, counted from a mark.
    fn reading(&self, time: i128) -> i128 {
        time + i128::from(self.zone.to_offset(timestamp(time)).seconds()) * SECOND - self.phase
    }

    fn change_after(&self, time: i128) -> Option<i128> {
        self.zone.following(timestamp(time)).next().map(|next| next.timestamp().as_nanosecond())
    }

    fn change_at_or_before(&self, time: i128) -> Option<i128> {
        let mut changes = self.zone.preceding(timestamp(time + SECOND));
        changes.next().map(|last| last.timestamp().as_nanosecond())
    }

    /// A change of the clock starts a window if it lands on a mark or jumps over one.
    fn starts_window(&self, change: i128) -> bool {
        let (before, after) = (self.reading(change - 1), self.reading(change));
        after % self.length == 0 || before.div_euclid(self.length) != after.div_euclid(self.length)
    }

    fn start_at_or_before(&self, mut time: i128) -> i128 {
        loop {
            let mark = time - self.reading(time).rem_euclid(self.length);
            match self.change_at_or_before(time).filter(|&change| change > mark) {
                None => return mark,
                Some(change) if self.starts_window(change) => return change,
                Some(change) => time = change - 1,
            }
        }
    }

    fn start_after(&self, mut time: i128) -> i128 {
        loop {
            let mark = time - self.reading(time).rem_euclid(self.length) + self.length;
            match self.change_after(time).filter(|&change| change <= mark) {
                None => return mark,
                Some(change) if self.starts_window(change) => return change,
                Some(change) => time = change,
            }
        }
    }

    /// A date starts only once, even where its midnight comes twice or not at all. `mark` gives the
    /// reading at which each window starts, and `number` is that of the one which the clock shows.
    fn calendar_window(
        &self,
        time: i128,
        mut number: i128,
        mark: impl Fn(i128) -> i128,
    ) -> Range<i128> {
        let mut start = self.first_reaching(mark(number));
        loop {
            number += 1;
            let end = self.first_reaching(mark(number));
            if time < end {
                return start..end;
            }
            // The clock was set back over midnight, into a date that had already ended.
            start = end;
        }
    }

    /// The first instant at which the clock shows `mark` or more.
    fn first_reaching(&self, mark: i128) -> i128 {
        // No zone is two days ahead of UTC.
        let mut time = mark + self.phase - 2 * i128::from(DAY);
        loop {
            let reached = time + (mark - self.reading(time)).max(0);
            match self.change_after(time).filter(|&change| change <= reached) {
                None => return reached,
                Some(change) => time = change,
            }
        }
    }
}

#[cfg(test)]
mod tests;
