//! Checks a strftime pattern once, and reads times by it.
//!
//! `jiff`'s reader ignores widths: it takes `2026115` for `%Y%m%d`, and any digits for `%3f`.
//! Here a number that touches another must have all its digits, so a short value is never misread.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Cursor, Parts, SECOND};
use crate::Nanos;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];
const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    text: String,
    pieces: Vec<Piece>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    Literal(u8),
    Spaces,
    Number {
        unit: Unit,
        digits_min: usize,
        digits_max: usize,
    },
    Fraction {
        places: Option<usize>,
    },
    /// A point and a fraction, or neither.
    PointFraction {
        places: Option<usize>,
    },
    MonthName,
    WeekdayName,
    Meridiem,
    Offset,
    UnixSeconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unit {
    Year,
    ShortYear,
    Month,
    Day,
    DayOfYear,
    Hour,
    Hour12,
    Minute,
    Second,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        push_pieces(text.trim_ascii(), &mut pieces)?;
        check_parts(&pieces)?;
        for index in 0..pieces.len() {
            let is_digits = |index: usize| pieces.get(index).is_some_and(Piece::is_digits);
            let digits_follow = is_digits(index + 1);
            let touches = digits_follow || index.checked_sub(1).is_some_and(is_digits);
            match &mut pieces[index] {
                Piece::Number { digits_min, digits_max, .. } if touches => {
                    *digits_min = *digits_max;
                }
                Piece::UnixSeconds
                | Piece::Fraction { places: None }
                | Piece::PointFraction { places: None }
                    if digits_follow =>
                {
                    return Err("`%s` and `%f` take every digit, so no number may follow".into());
                }
                _ => {}
            }
        }
        Ok(Self { text: text.to_owned(), pieces })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn parse(&self, text: &[u8], zone: &TimeZone) -> Option<Nanos> {
        let mut cursor = Cursor::new(text);
        let mut parts = Parts::default();
        let (mut day_of_year, mut unix, mut afternoon) = (None, None, false);
        for piece in &self.pieces {
            match *piece {
                Piece::Literal(byte) => _ = cursor.take(byte)?,
                Piece::Spaces => {
                    cursor.take_any(b" \t\r\n")?;
                    cursor.skip_spaces();
                }
                Piece::Number { unit, digits_min, digits_max } => {
                    let number = cursor.number(digits_min, digits_max)?;
                    match unit {
                        Unit::Year => parts.year = number,
                        Unit::ShortYear if number < 69 => parts.year = 2000 + number,
                        Unit::ShortYear => parts.year = 1900 + number,
                        Unit::Month => parts.month = number,
                        Unit::Day => parts.day = number,
                        Unit::DayOfYear => day_of_year = Some(number),
                        Unit::Hour => parts.hour = number,
                        Unit::Hour12 if (1..=12).contains(&number) => parts.hour = number % 12,
                        Unit::Hour12 => return None,
                        Unit::Minute => parts.minute = number,
                        Unit::Second => parts.second = number,
                    }
                }
                Piece::PointFraction { .. } if cursor.take(b'.').is_none() => {}
                Piece::Fraction { places } | Piece::PointFraction { places } => {
                    parts.nanosecond = cursor.fraction(places)?;
                }
                Piece::MonthName => parts.month = cursor.name(&MONTHS)?,
                Piece::WeekdayName => _ = cursor.name(&WEEKDAYS)?,
                Piece::Meridiem => afternoon = cursor.name(&["AM", "PM"])? == 2,
                Piece::Offset => parts.read_zone(&mut cursor)?,
                Piece::UnixSeconds => unix = Some(cursor.seconds()?),
            }
        }
        if !cursor.is_done() {
            return None;
        }
        if let Some((negative, seconds)) = unix {
            let nanos = seconds.checked_mul(SECOND)?.checked_add(parts.nanosecond.into())?;
            return Nanos::try_from(nanos).ok().map(|nanos| if negative { -nanos } else { nanos });
        }
        if let Some(day) = day_of_year {
            let january = Date::new(parts.year as i16, 1, 1).ok()?;
            let date = january.with().day_of_year(day as i16).build().ok()?;
            (parts.month, parts.day) = (date.month() as u32, date.day() as u32);
        }
        parts.hour += if afternoon { 12 } else { 0 };
        parts.resolve(zone)
    }
}

impl Piece {
    fn is_digits(&self) -> bool {
        matches!(self, Piece::Number { .. } | Piece::Fraction { .. } | Piece::UnixSeconds)
    }

    /// The parts of a time that it gives.
    fn parts(&self) -> &'static [&'static str] {
        match self {
            Piece::Number { unit: Unit::Year | Unit::ShortYear, .. } => &["year"],
            Piece::Number { unit: Unit::Month, .. } | Piece::MonthName => &["month"],
            Piece::Number { unit: Unit::Day, .. } => &["day"],
            Piece::Number { unit: Unit::DayOfYear, .. } => &["month", "day"],
            Piece::Number { unit: Unit::Hour | Unit::Hour12, .. } => &["hour"],
            Piece::Number { unit: Unit::Minute, .. } => &["minute"],
            Piece::Number { unit: Unit::Second, .. } => &["second"],
            Piece::Fraction { .. } | Piece::PointFraction { .. } => &["fraction"],
            Piece::UnixSeconds => &["year", "month", "day", "hour", "minute", "second"],
            _ => &[],
        }
    }
}

fn push_pieces(mut pattern: &str, pieces: &mut Vec<Piece>) -> Result<(), String> {
    loop {
        let (literal, rest) = pattern.split_at(pattern.find('%').unwrap_or(pattern.len()));
        for byte in literal.bytes() {
            if !byte.is_ascii_whitespace() {
                pieces.push(Piece::Literal(byte));
            } else if pieces.last() != Some(&Piece::Spaces) {
                pieces.push(Piece::Spaces);
            }
        }
        let Some(rest) = rest.strip_prefix('%') else { return Ok(()) };
        let mut letters = rest.trim_start_matches(|c: char| "-_:.0123456789".contains(c)).chars();
        letters.next();
        pattern = letters.as_str();
        match &rest[..rest.len() - pattern.len()] {
            "F" => push_pieces("%Y-%m-%d", pieces)?,
            "D" => push_pieces("%m/%d/%y", pieces)?,
            "T" => push_pieces("%H:%M:%S", pieces)?,
            "R" => push_pieces("%H:%M", pieces)?,
            "n" | "t" => push_pieces(" ", pieces)?,
            code => pieces.push(piece_for(code).ok_or_else(|| {
                format!(
                    "`%{code}` is not a time code; use %Y %y %m %b %d %j %a %H %I %p %M %S %f \
                     %3f %.f %z %s %F %T or %%"
                )
            })?),
        }
    }
}

fn piece_for(code: &str) -> Option<Piece> {
    let number = |unit, digits_min, digits_max| Piece::Number { unit, digits_min, digits_max };
    let places = |digit: &u8| Some(usize::from(digit - b'0'));
    // Padding flags matter only to writers.
    Some(match code.strip_prefix(['-', '_', '0']).unwrap_or(code).as_bytes() {
        b"Y" => number(Unit::Year, 4, 4),
        b"y" => number(Unit::ShortYear, 2, 2),
        b"m" => number(Unit::Month, 1, 2),
        b"d" | b"e" => number(Unit::Day, 1, 2),
        b"j" => number(Unit::DayOfYear, 1, 3),
        b"H" | b"k" => number(Unit::Hour, 1, 2),
        b"I" | b"l" => number(Unit::Hour12, 1, 2),
        b"M" => number(Unit::Minute, 1, 2),
        b"S" => number(Unit::Second, 1, 2),
        b"f" | b"N" => Piece::Fraction { places: None },
        [digit @ b'1'..=b'9', b'f' | b'N'] => Piece::Fraction { places: places(digit) },
        b".f" => Piece::PointFraction { places: None },
        [b'.', digit @ b'1'..=b'9', b'f'] => Piece::PointFraction { places: places(digit) },
        b"b" | b"B" | b"h" => Piece::MonthName,
        b"a" | b"A" => Piece::WeekdayName,
        b"p" | b"P" => Piece::Meridiem,
        b"z" | b":z" | b"Z" => Piece::Offset,
        b"s" => Piece::UnixSeconds,
        b"%" => Piece::Literal(b'%'),
        _ => return None,
    })
}

/// Refuses the slips that would misplace every time, such as `%M` for `%m`.
fn check_parts(pieces: &[Piece]) -> Result<(), String> {
    const HINT: &str = "(`%m` is the month, `%M` the minute, `%S` the second)";
    let count = |part| pieces.iter().filter(|piece| piece.parts().contains(&part)).count();
    if count("year") == 0 {
        return Err("the format has no year; write it like `%Y-%m-%d %H:%M:%S`".into());
    }
    for part in ["year", "month", "day", "hour", "minute", "second", "fraction"] {
        if count(part) > 1 {
            return Err(format!("the format gives the {part} twice {HINT}"));
        }
    }
    if count("day") > count("month") {
        return Err(format!("the format has a day but no month {HINT}"));
    }
    let is_hour12 = |piece: &Piece| matches!(piece, Piece::Number { unit: Unit::Hour12, .. });
    if pieces.iter().any(is_hour12) != pieces.contains(&Piece::Meridiem) {
        return Err("`%I` (hours 1 to 12) and `%p` (AM or PM) go together; `%H` is 0 to 23".into());
    }
    Ok(())
}
