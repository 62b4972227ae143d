//! Reads and writes times.

mod cursor;
mod pattern;

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use crate::Nanos;
use crate::number::{parse_scaled, plain_digits};
use cursor::Cursor;
use pattern::Pattern;

const SECOND: u64 = 1_000_000_000;

/// The years 2000 to 2100. They span less than a factor of 1,000, so a number's size gives its unit.
const UNIX_SECONDS: Range<u64> = 946_684_800..4_133_980_800;

/// Seconds, milliseconds, microseconds and nanoseconds.
const UNITS_PER_SECOND: [u64; 4] = [1, 1_000, 1_000_000, SECOND];

/// How a field's times are written. The default detects the spelling, and assumes UTC.
///
/// ```
/// use bidtally_expr::{TimeFormat, format_time};
/// use jiff::tz::TimeZone;
///
/// let time = TimeFormat::default().parse(b"1767614400.25").unwrap();
/// assert_eq!(format_time(time), "2026-01-05T12:00:00.25Z");
///
/// let french = TimeFormat::new(Some("%d/%m/%Y %Hh"), TimeZone::get("Europe/Paris")?)?;
/// assert_eq!(format_time(french.parse(b"05/01/2026 13h").unwrap()), "2026-01-05T12:00:00Z");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TimeFormat {
    pattern: Option<Pattern>,
    zone: TimeZone,
}

impl Default for TimeFormat {
    fn default() -> Self {
        Self { pattern: None, zone: TimeZone::UTC }
    }
}

impl TimeFormat {
    /// Takes a strftime pattern, and the zone of times that have no offset. The error says what
    /// is wrong with the pattern.
    pub fn new(pattern: Option<&str>, zone: TimeZone) -> Result<TimeFormat, String> {
        Ok(Self { pattern: pattern.map(Pattern::new).transpose()?, zone })
    }

    /// Reads a time. `None` if it is spelled otherwise, does not exist, or lies outside what
    /// [`Nanos`] holds (1677 to 2262). Anything finer than a nanosecond is dropped.
    #[inline]
    pub fn parse(&self, text: &[u8]) -> Option<Nanos> {
        let text = text.trim_ascii();
        match &self.pattern {
            Some(pattern) => pattern.parse(text, &self.zone),
            None if matches!(text, [_, _, _, _, b'-' | b'/', ..]) => {
                // The dash may also belong to an exponent.
                parse_calendar(text, &self.zone).or_else(|| parse_unix(text))
            }
            None => parse_unix(text),
        }
    }

    /// What [`parse`](Self::parse) takes, to follow the word "expected".
    pub fn describe(&self) -> String {
        match &self.pattern {
            Some(pattern) if pattern.text().contains("%Z") => format!(
                "time in the format {:?}, with initials that the field's `timezone` used then",
                pattern.text()
            ),
            Some(pattern) => format!("time in the format {:?}", pattern.text()),
            None => "time (RFC 3339, or Unix time in the years 2000 to 2100; \
                     set `format` for other spellings)"
                .to_owned(),
        }
    }

    pub(crate) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub(crate) fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// The pattern and the zone as canonical text. Stored ids hash it, so it never changes.
    pub fn meaning(&self) -> String {
        let pattern = self.pattern.as_ref().map_or("", Pattern::text).replace('\'', "''");
        let zone = match (self.zone.iana_name(), self.zone.to_fixed_offset()) {
            (Some(name), _) => name.to_owned(),
            (None, Ok(offset)) => offset.seconds().to_string(),
            (None, Err(_)) => "unnamed".to_owned(),
        };
        format!("'{pattern}' {zone}")
    }
}

/// A time as RFC 3339 in UTC, such as `2026-01-05T12:00:00Z`, with a fraction only if it has one.
pub fn format_time(time: Nanos) -> String {
    timestamp(time).to_string()
}

pub(crate) fn write_time(time: Nanos, out: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new();
    PRINTER.print_timestamp(&timestamp(time), out).expect("writing to a Vec cannot fail");
}

pub(crate) fn timestamp(time: Nanos) -> Timestamp {
    Timestamp::from_duration(SignedDuration::from_nanos(time))
        .expect("64 bits of nanoseconds lie within the years 1677 to 2262")
}

#[inline]
fn parse_unix(text: &[u8]) -> Option<Nanos> {
    let (whole, billionths) = match plain_digits(text) {
        Some(whole) => (whole, 0),
        None => {
            let scaled = parse_scaled(text, 9).filter(|scaled| !scaled.negative)?.magnitude;
            (u64::try_from(scaled / u128::from(SECOND)).ok()?, (scaled % u128::from(SECOND)) as u64)
        }
    };
    for units in UNITS_PER_SECOND {
        if (UNIX_SECONDS.start * units..UNIX_SECONDS.end * units).contains(&whole) {
            return Some((whole * (SECOND / units) + billionths / units) as Nanos);
        }
    }
    None
}

/// RFC 3339 and its looser kin. The year comes first, so day and month cannot be confused.
fn parse_calendar(text: &[u8], zone: &TimeZone) -> Option<Nanos> {
    let mut cursor = Cursor::new(text);
    let mut parts = Parts { year: cursor.number(4, 4)?, ..Parts::default() };
    let separator = cursor.take_any(b"-/")?;
    parts.month = cursor.number(1, 2)?;
    cursor.take(separator)?;
    parts.day = cursor.number(1, 2)?;
    if cursor.is_done() {
        return parts.resolve(zone);
    }

    cursor.take_any(b"T t")?;
    parts.hour = cursor.number(1, 2)?;
    cursor.take(b':')?;
    parts.minute = cursor.number(2, 2)?;
    if cursor.take(b':').is_some() {
        parts.second = cursor.number(2, 2)?;
        if cursor.take_any(b".,").is_some() {
            parts.nanosecond = cursor.fraction(None)?;
        }
    }
    if !cursor.is_done() {
        cursor.skip_spaces();
        parts.read_zone(&mut cursor)?;
    }
    // Go prints times as `2026-01-05 12:00:00 +0000 UTC`.
    let is_done = cursor.is_done() || (cursor.rest() == b" UTC" && parts.offset?.is_zero());
    is_done.then(|| parts.resolve(zone))?
}

/// What a calendar and a clock show. The year has at most four digits, and the rest two.
struct Parts<'a> {
    year: u32,
    month: u32,
    day: u32,
    hour: u32,
    minute: u32,
    second: u32,
    nanosecond: u32,
    offset: Option<Offset>,
    /// Such as `PST`. Several zones may share them, so only the field's own zone is asked.
    initials: Option<&'a [u8]>,
}

impl Default for Parts<'_> {
    fn default() -> Self {
        let (hour, minute, second, nanosecond) = (0, 0, 0, 0);
        let (offset, initials) = (None, None);
        Self { year: 1970, month: 1, day: 1, hour, minute, second, nanosecond, offset, initials }
    }
}

impl<'a> Parts<'a> {
    #[inline]
    fn read_zone(&mut self, cursor: &mut Cursor<'a>) -> Option<()> {
        self.initials = cursor.initials();
        if self.initials.is_none() {
            self.offset = Some(cursor.offset()?);
        }
        Some(())
    }

    /// A local time that a change of clocks repeats or skips takes the offset before the change.
    #[inline]
    fn resolve(&self, zone: &TimeZone) -> Option<Nanos> {
        // A leap second stays in its own minute, and so in its own window.
        let second = if self.second == 60 { 59 } else { self.second };
        let local = DateTime::new(
            self.year as i16,
            self.month as i8,
            self.day as i8,
            self.hour as i8,
            self.minute as i8,
            second as i8,
            self.nanosecond as i32,
        )
        .ok()?;
        let instant = match (self.offset, self.initials) {
            (Some(offset), _) => offset.to_timestamp(local).ok(),
            (None, Some(initials)) => under_initials(local, initials, zone),
            (None, None) => zone.to_timestamp(local).ok(),
        };
        instant?.as_nanosecond().try_into().ok()
    }
}

/// The instant at which the zone's clocks showed `local` and went by these initials, if they did.
#[cold]
fn under_initials(local: DateTime, initials: &[u8], zone: &TimeZone) -> Option<Timestamp> {
    let shown = zone.to_ambiguous_timestamp(local);
    [shown.earlier(), shown.later()].into_iter().flatten().find(|&instant| {
        let info = zone.to_offset_info(instant);
        info.offset().to_datetime(instant) == local
            && info.abbreviation().as_bytes().eq_ignore_ascii_case(initials)
    })
}
