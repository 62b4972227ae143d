//! Functions that read a time on the calendar and the clock of a zone.

use std::cell::RefCell;
use std::collections::HashMap;

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

use super::Setup;
use crate::kernel::{Arguments, Computed, Kernel, NULL, Nulls};
use crate::time::timestamp;
use crate::tree::Scalar::{self, Integer, Text, Time};
use crate::tree::{Kind, Node};
use crate::{CompileError, Decimal, EvalError, Nanos, Type, nearest};

const SECOND: i64 = 1_000_000_000;

/// A length of time. Days and months are as long as a calendar makes them.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Months(i64),
    Days(i64),
    Nanos(i64),
}

/// The units, each with its other spellings. Any spelling may also end in `s`.
const UNITS: [(&str, &[&str], Unit); 10] = [
    ("year", &["yr", "y"], Unit::Months(12)),
    ("quarter", &[], Unit::Months(3)),
    ("month", &["mon"], Unit::Months(1)),
    ("week", &["w"], Unit::Days(7)),
    ("day", &["d", "dayofmonth"], Unit::Days(1)),
    ("hour", &["hr", "h"], Unit::Nanos(3600 * SECOND)),
    ("minute", &["min", "m"], Unit::Nanos(60 * SECOND)),
    ("second", &["sec", "s"], Unit::Nanos(SECOND)),
    ("millisecond", &["msec", "ms"], Unit::Nanos(1_000_000)),
    ("microsecond", &["usec", "us"], Unit::Nanos(1_000)),
];

type Part = fn(DateTime, Offset) -> i64;

/// What `date_part` gives, besides `epoch`.
const PARTS: [(&str, Part); 19] = [
    ("year", |local, _| local.year().into()),
    ("quarter", |local, _| i64::from(local.month() + 2) / 3),
    ("month", |local, _| local.month().into()),
    ("week", |local, _| local.iso_week_date().week().into()),
    ("day", |local, _| local.day().into()),
    ("hour", |local, _| local.hour().into()),
    ("minute", |local, _| local.minute().into()),
    ("second", |local, _| local.second().into()),
    ("millisecond", |local, _| past_the_minute(local) / 1_000_000),
    ("microsecond", |local, _| past_the_minute(local) / 1_000),
    ("dow", |local, _| local.weekday().to_sunday_zero_offset().into()),
    ("dayofweek", |local, _| local.weekday().to_sunday_zero_offset().into()),
    ("weekday", |local, _| local.weekday().to_sunday_zero_offset().into()),
    ("isodow", |local, _| local.weekday().to_monday_one_offset().into()),
    ("doy", |local, _| local.day_of_year().into()),
    ("dayofyear", |local, _| local.day_of_year().into()),
    ("isoyear", |local, _| local.iso_week_date().year().into()),
    ("yearweek", |local, _| {
        let date = local.iso_week_date();
        i64::from(date.year()) * 100 + i64::from(date.week())
    }),
    ("timezone", |_, offset| offset.seconds().into()),
];

fn past_the_minute(local: DateTime) -> i64 {
    i64::from(local.second()) * SECOND + i64::from(local.subsec_nanosecond())
}

/// The unit that `written` spells, and its full name.
pub(super) fn unit(written: &str) -> Result<(&'static str, Unit), CompileError> {
    let named =
        |word: &str| UNITS.iter().find(|(name, others, _)| *name == word || others.contains(&word));
    let word = written.to_ascii_lowercase();
    let found = named(&word).or_else(|| named(word.strip_suffix('s')?));
    found.map(|&(name, _, unit)| (name, unit)).ok_or_else(|| {
        let names = UNITS.map(|(name, ..)| name).join(", ");
        CompileError::new(format!("unknown unit of time '{written}'"))
            .with_help(format!("the units are {names}"))
    })
}

/// A kernel that is also handed a zone: the one that the argument at `index` names, if the call
/// has that argument.
pub(super) fn in_zone(
    setup: &Setup,
    index: usize,
    compute: impl Fn(Arguments, &TimeZone, &mut String) -> Computed + Send + Sync + 'static,
) -> Result<Kernel, CompileError> {
    let zone = match setup.literal(index) {
        Some(Text(name)) => zone_named(name).ok_or_else(|| unknown_zone(name))?,
        _ if setup.arguments.len() <= index => setup.zone.clone(),
        _ => {
            return Ok(Kernel::new(Nulls::Strict, move |arguments, out| {
                let Text(name) = arguments[index] else { return NULL };
                with_zone_named(name, |zone| compute(arguments, zone, out))
            }));
        }
    };
    Ok(Kernel::new(Nulls::Strict, move |arguments, out| compute(arguments, &zone, out)))
}

/// Zones come from the binary, so that every machine gives the same results.
fn zone_named(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())
}

/// The start of a name that may be as long as any text.
fn shown(name: &str) -> &str {
    &name[..name.floor_char_boundary(60)]
}

fn unknown_zone(name: &str) -> CompileError {
    let known: Vec<_> = TimeZoneDatabase::bundled().available().map(|it| it.to_string()).collect();
    let help = match nearest(shown(name), known.iter().map(String::as_str)) {
        Some(near) if name.contains('/') => format!("did you mean '{near}'?"),
        _ => "use an IANA name, such as 'UTC' or 'America/New_York'".to_owned(),
    };
    CompileError::new(format!("unknown time zone '{}'", shown(name))).with_help(help)
}

/// Finds a zone that a record names. Each thread remembers its own, since the database has a lock.
fn with_zone_named(name: &str, compute: impl FnOnce(&TimeZone) -> Computed) -> Computed {
    /// More than there are zones. Records can still spell their names in any case.
    const REMEMBERED_MAX: usize = 1024;
    thread_local!(static ZONES: RefCell<HashMap<Box<str>, TimeZone>> = RefCell::default());
    ZONES.with_borrow_mut(|zones| {
        if let Some(zone) = zones.get(name) {
            return compute(zone);
        }
        let unknown = || EvalError::new(format!("unknown time zone {:?}", shown(name)));
        let zone = zone_named(name).ok_or_else(unknown)?;
        if zones.len() == REMEMBERED_MAX {
            zones.clear();
        }
        compute(zones.entry(name.into()).or_insert(zone))
    })
}

/// A result that is a time, given in nanoseconds. `None` is one too far off to work out.
pub(super) fn time_or_overflow(nanos: Option<i128>) -> Computed {
    let time = nanos.and_then(|nanos| Nanos::try_from(nanos).ok());
    time.map(Time).ok_or_else(|| EvalError::new("overflow: a time outside the years 1677 to 2262"))
}

pub(super) fn type_of_part(arguments: &[Node]) -> Type {
    match &arguments[0].kind {
        Kind::Literal(Text(part)) if part.eq_ignore_ascii_case("epoch") => Type::Decimal,
        _ => Type::Int,
    }
}

pub(super) fn date_part(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let written = setup.quoted(0);
    let name = unit(written).map_or(written, |(name, _)| name);
    let part = PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    if part.is_none() && !name.eq_ignore_ascii_case("epoch") {
        let names = PARTS.map(|(name, _)| name).join(", ");
        return Err(CompileError::new(format!("unknown part of a time '{written}'"))
            .with_help(format!("the parts are {names}, epoch")));
    }
    let part = part.map(|&(_, part)| part);
    in_zone(setup, 2, move |arguments, zone, _| {
        let &[_, Time(time), ..] = arguments else { return NULL };
        // A nanosecond is a billionth of a second, which is what a decimal counts.
        let Some(part) = part else { return Ok(Scalar::Decimal(Decimal(time.into()))) };
        let instant = timestamp(time);
        let offset = zone.to_offset(whole_second(time));
        Ok(Integer(part(offset.to_datetime(instant), offset).into()))
    })
}

/// The second that holds a time. Zones change their clocks only between seconds.
pub(super) fn whole_second(time: Nanos) -> Timestamp {
    Timestamp::from_second(time.div_euclid(SECOND)).expect("`Nanos` spans only 585 years")
}

/// What the zone's calendar and clock show.
pub(super) fn local(time: Nanos, zone: &TimeZone) -> DateTime {
    zone.to_offset(whole_second(time)).to_datetime(timestamp(time))
}

pub(super) fn date_trunc(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let (_, unit) = unit(setup.quoted(0))?;
    in_zone(setup, 2, move |arguments, zone, _| {
        let &[_, Time(time), ..] = arguments else { return NULL };
        time_or_overflow(truncate(time, unit, zone))
    })
}

fn truncate(time: Nanos, unit: Unit, zone: &TimeZone) -> Option<i128> {
    let start = match unit {
        Unit::Nanos(length) => {
            let offset = zone.to_offset(whole_second(time));
            let past = (time % length + i64::from(offset.seconds()) * SECOND).rem_euclid(length);
            let start = time.checked_sub(past)?;
            // An hour that the clock repeats is two hours, and each has a start of its own.
            if zone.to_offset(whole_second(start)) == offset {
                return Some(start.into());
            }
            offset.to_datetime(timestamp(start))
        }
        Unit::Days(length) => {
            let date = local(time, zone).date();
            let past = i64::from(date.weekday().to_monday_zero_offset()) % length;
            date.checked_sub(SignedDuration::from_hours(24 * past)).ok()?.into()
        }
        Unit::Months(length) => {
            let date = local(time, zone).date();
            let month = date.month() - (date.month() - 1) % length as i8;
            Date::new(date.year(), month, 1).ok()?.into()
        }
    };
    Some(zone.to_timestamp(start).ok()?.as_nanosecond())
}

pub(super) fn date_diff(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let (_, unit) = unit(setup.quoted(0))?;
    in_zone(setup, 3, move |arguments, zone, _| {
        let &[_, Time(from), Time(to), ..] = arguments else { return NULL };
        let date = |time| local(time, zone).date();
        let count = match unit {
            Unit::Nanos(length) => {
                let (Some(from), Some(to)) = (truncate(from, unit, zone), truncate(to, unit, zone))
                else {
                    return time_or_overflow(None);
                };
                return Ok(Integer((to - from) / i128::from(length)));
            }
            Unit::Days(length) => date(to).duration_since(date(from)).as_hours() / 24 / length,
            Unit::Months(length) => {
                let months = |date: Date| i64::from(date.year()) * 12 + i64::from(date.month()) - 1;
                months(date(to)) / length - months(date(from)) / length
            }
        };
        Ok(Integer(count.into()))
    })
}

/// Rounds to the nearest millisecond, as DuckDB does.
pub(super) fn to_epoch_ms(arguments: Arguments, _: &mut String) -> Computed {
    let &[Time(time)] = arguments else { return NULL };
    Ok(Integer((time / 1_000_000 + time % 1_000_000 / 500_000).into()))
}

pub(super) fn from_epoch_ms(arguments: Arguments, _: &mut String) -> Computed {
    let &[Integer(milliseconds)] = arguments else { return NULL };
    time_or_overflow(Some(milliseconds * 1_000_000))
}
