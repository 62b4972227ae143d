//! Recognises columns of times, and picks the one that dates a record.

use std::cmp::Reverse;
use std::sync::LazyLock;

use bidtally_expr::{Nanos, TimeFormat, parse_decimal};
use jiff::tz::TimeZone;

use super::names::{Role, Words};
use super::sample::{Column, Sample, Source};
use crate::commands::inputs::now;

const SECOND: Nanos = 1_000_000_000;
const DAY: Nanos = 86_400 * SECOND;
/// The years 1990 to 2100.
const PLAUSIBLE: std::ops::Range<Nanos> = 631_152_000 * SECOND..4_102_444_800 * SECOND;

/// Tried before the default, which would take `2026010512` for Unix seconds.
const COMPACT: [&str; 5] = ["%Y%m%d%H%M%S%3f", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d"];
const WORDY: [&str; 11] = [
    "%d/%b/%Y:%T %z",
    "%d/%b/%Y:%T%.f",
    "%a, %d %b %Y %T %z",
    "%d %b %Y %T",
    "%d %b %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%a, %b %d, %Y",
    "%b %d, %Y %T",
    "%b %d, %Y %I:%M:%S %p",
];
const DATES: [&str; 8] = [
    "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%y", "%m/%d/%y", "%d/%m/%y",
];
const CLOCKS: [&str; 5] = ["", " %T%.f", " %R", " %I:%M:%S %p", " %I:%M %p"];

static DATES_WITH_CLOCKS: LazyLock<Vec<String>> = LazyLock::new(|| {
    DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}"))).collect()
});

pub enum Spelling {
    /// The field's `format`, if it needs one.
    Known(Option<&'static str>),
    /// Every value reads both ways, as `01/02/2026` does.
    DayOrMonthFirst,
}

/// The column that places a record in its window.
pub struct EventTime<'a> {
    pub column: &'a Column,
    /// Whether every time is at midnight, so that shorter windows would say nothing.
    pub is_daily: bool,
    /// Whether neither the times nor the column's name give a zone.
    pub is_local: bool,
    times: Vec<Nanos>,
}

pub fn spelling(column: &Column) -> Option<Spelling> {
    let fitting = |pattern: Option<&str>| {
        let format = format_in(pattern, TimeZone::UTC);
        let fits = |value: &[u8]| format.parse(value).is_some_and(|time| PLAUSIBLE.contains(&time));
        // Most columns are no times, and show it at once.
        let is_likely = column.values.iter().take(10).any(|value| fits(value));
        let count = is_likely.then(|| column.values.iter().filter(|value| fits(value)).count());
        count.filter(|count| is_nearly_all(*count, column.values.len()))
    };
    let is_numeric = column.share(|value| parse_decimal(value).is_some()) > 50;
    let is_named = Words::of(&column.steps).time_rank().is_some();
    if is_numeric && !is_named && !column.is_unnamed {
        return None;
    }
    let mut patterns = COMPACT.map(Some).into_iter().chain([None]).chain(WORDY.map(Some));
    if let Some(pattern) = patterns.find(|pattern| fitting(*pattern).is_some()) {
        // With no name to go by, ids are told from times by how far apart they lie.
        let times = parsed(column, pattern);
        let span = times.iter().max()?.saturating_sub(*times.iter().min()?);
        return (!is_numeric || is_named || span < 31 * DAY).then_some(Spelling::Known(pattern));
    }
    let dates = DATES_WITH_CLOCKS.iter().map(String::as_str);
    let mut dates: Vec<_> = dates.filter_map(|date| Some((fitting(Some(date))?, date))).collect();
    dates.sort_unstable();
    match dates[..] {
        [] => None,
        [.., (next, _), (best, _)] if next == best => Some(Spelling::DayOrMonthFirst),
        [.., (_, date)] => Some(Spelling::Known(Some(date))),
    }
}

/// The column that is likeliest to say when each event happened.
pub fn event_time(sample: &Sample) -> Option<EventTime<'_>> {
    let mut candidates: Vec<_> =
        sample.filled().filter_map(|column| EventTime::of(sample, column)).collect();
    let rank = |time: &EventTime| {
        let words = Words::of(&time.column.steps);
        let is_copy =
            words.has("local") || candidates.iter().any(|other| time.is_local_copy(other));
        // Of a click's time and its conversion's, the later is the time of the record.
        let latest = words.time_rank().and(time.times.iter().max().copied());
        (
            time.times.iter().all(|other| *other == time.times[0]),
            time.is_daily,
            is_copy,
            time.column.steps.len(),
            !words.has("event"),
            words.time_rank().unwrap_or(usize::MAX),
            time.is_local,
            words.count(),
            Reverse(latest),
        )
    };
    let best = (0..candidates.len()).min_by_key(|at| rank(&candidates[*at]))?;
    Some(candidates.swap_remove(best))
}

impl<'a> EventTime<'a> {
    /// `None` if the column cannot date the sample's records.
    fn of(sample: &Sample, column: &'a Column) -> Option<Self> {
        let words = Words::of(&column.steps);
        // A record that lacks its time is rejected, so the column must be in nearly all of them.
        let is_everywhere =
            column.level().is_empty() && is_nearly_all(column.values.len(), sample.records);
        // A time in a URL is the client's word, or only there to defeat caches.
        if !is_everywhere
            || column.source == Source::Parameter
            || words.is_time_of_something_else()
            || matches!(words.role(), Role::Id | Role::Money)
        {
            return None;
        }
        let Spelling::Known(pattern) = spelling(column)? else { return None };
        let times = parsed(column, pattern);
        let latest = now().saturating_add(3600 * SECOND);
        if 2 * times.iter().filter(|time| **time > latest).count() > times.len() {
            return None;
        }
        let [here, there] =
            [0, 1].map(|hours| format_in(pattern, TimeZone::fixed(jiff::tz::offset(hours))));
        let has_offset = column.all(|value| here.parse(value) == there.parse(value));
        let is_daily = !has_offset && times.iter().all(|time| time % DAY == 0);
        let is_local = !has_offset && !words.has("utc gmt") && !sample.is_utc;
        Some(Self { column, is_daily, is_local, times })
    }

    /// Whether these are the other column's times again, as a clock in some zone shows them.
    fn is_local_copy(&self, other: &Self) -> bool {
        let is_offset = |(own, other): (&Nanos, &Nanos)| {
            let seconds = own / SECOND - other / SECOND;
            seconds % (15 * 60) == 0 && seconds.abs() <= 14 * 3600
        };
        self.is_local && !other.is_local && self.times.iter().zip(&other.times).all(is_offset)
    }
}

/// Nine in ten, or all but one of a few. The rest are rejected, as bad records are.
fn is_nearly_all(count: usize, all: usize) -> bool {
    10 * count >= 9 * all || (all > 3 && count + 1 == all)
}

/// A column that is named like a time but holds none that can be read, such as a spreadsheet's
/// serial numbers.
pub fn unreadable(sample: &Sample) -> Option<&Column> {
    sample.filled().find(|column| {
        let words = Words::of(&column.steps);
        // OpenRTB's `at` is the type of the auction.
        let is_named = words.count() == 1 && words.time_rank().is_some() && !words.has("at");
        is_named && spelling(column).is_none()
    })
}

fn format_in(pattern: Option<&str>, zone: TimeZone) -> TimeFormat {
    TimeFormat::new(pattern, zone).expect("the patterns of this file are valid")
}

fn parsed(column: &Column, pattern: Option<&str>) -> Vec<Nanos> {
    let format = format_in(pattern, TimeZone::UTC);
    column.values.iter().filter_map(|value| format.parse(value)).collect()
}
