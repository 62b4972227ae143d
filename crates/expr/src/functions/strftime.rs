//! `strftime`, with DuckDB's codes. Those of `jiff` differ in `%c`, `%f`, `%g`, `%n`, `%z` and more.

use std::fmt::Write;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Setup, time};
use crate::kernel::{Kernel, NULL, WRITTEN};
use crate::tree::Scalar::{Text, Time};
use crate::{CompileError, Nanos};

const FORMAT_BYTES_MAX: usize = 1024;

const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
];

pub(super) fn prepare(setup: &mut Setup) -> Result<Kernel, CompileError> {
    let format = setup.quoted(1);
    if format.len() > FORMAT_BYTES_MAX {
        return Err(CompileError::new("the format of STRFTIME is longer than 1024 bytes"));
    }
    Moment::new(0, &TimeZone::UTC).write(format, &mut String::new()).map_err(|code| {
        CompileError::new(format!("STRFTIME has no code `%{code}`"))
            .with_help("write a format like '%Y-%m-%d %H:%M:%S', with `%%` for a percent sign")
    })?;
    time::in_zone(setup, 2, |arguments, zone, out| {
        let &[Time(time), Text(format), ..] = arguments else { return NULL };
        Moment::new(time, zone).write(format, out).map_or(NULL, |()| WRITTEN)
    })
}

struct Moment<'a> {
    time: Nanos,
    zone: &'a TimeZone,
    local: DateTime,
}

impl<'a> Moment<'a> {
    fn new(time: Nanos, zone: &'a TimeZone) -> Self {
        Self { time, zone, local: time::local(time, zone) }
    }

    /// The error is the code that is not known.
    fn write<'f>(&self, mut format: &'f str, out: &mut String) -> Result<(), &'f str> {
        while let Some((plain, rest)) = format.split_once('%') {
            out.push_str(plain);
            let is_unpadded = rest.starts_with('-');
            let code;
            (code, format) = rest.split_at(rest.ceil_char_boundary(1 + usize::from(is_unpadded)));
            if let Some((number, width)) = self.number(&code[usize::from(is_unpadded)..]) {
                let mut digits = itoa::Buffer::new();
                let digits = digits.format(number);
                out.extend((digits.len()..width).filter(|_| !is_unpadded).map(|_| '0'));
                out.push_str(digits);
            } else {
                self.write_text(code, out).ok_or(code)?;
            }
        }
        out.push_str(format);
        Ok(())
    }

    /// The number that a code stands for, and how many digits it is padded to.
    fn number(&self, code: &str) -> Option<(i64, usize)> {
        let local = self.local;
        let week = |weekday: i8| (i64::from(local.day_of_year()) + 6 - i64::from(weekday)) / 7;
        let nanosecond = i64::from(local.subsec_nanosecond());
        Some(match code {
            "Y" => (local.year().into(), 4),
            "y" => ((local.year() % 100).into(), 2),
            "G" => (local.iso_week_date().year().into(), 4),
            "m" => (local.month().into(), 2),
            "V" => (local.iso_week_date().week().into(), 2),
            "U" => (week(local.weekday().to_sunday_zero_offset()), 2),
            "W" => (week(local.weekday().to_monday_zero_offset()), 2),
            "d" => (local.day().into(), 2),
            "j" => (local.day_of_year().into(), 3),
            "w" => (local.weekday().to_sunday_zero_offset().into(), 1),
            "u" => (local.weekday().to_monday_one_offset().into(), 1),
            "H" => (local.hour().into(), 2),
            "I" => (((local.hour() + 11) % 12 + 1).into(), 2),
            "M" => (local.minute().into(), 2),
            "S" => (local.second().into(), 2),
            "g" => (nanosecond / 1_000_000, 3),
            "f" => (nanosecond / 1_000, 6),
            "n" => (nanosecond, 9),
            "s" => (time::whole_second(self.time).as_second(), 1),
            _ => return None,
        })
    }

    fn write_text(&self, code: &str, out: &mut String) -> Option<()> {
        let weekday = || WEEKDAYS[self.local.weekday().to_sunday_zero_offset() as usize];
        let month = MONTHS[self.local.month() as usize - 1];
        let text = match code {
            "A" => weekday(),
            "a" => &weekday()[..3],
            "B" => month,
            "b" | "h" => &month[..3],
            "p" if self.local.hour() < 12 => "AM",
            "p" => "PM",
            "Z" => self.zone.iana_name().unwrap_or("UTC"),
            "%" => "%",
            "c" => return self.write("%F %T", out).ok(),
            "x" | "F" => return self.write("%Y-%m-%d", out).ok(),
            "X" | "T" => return self.write("%H:%M:%S", out).ok(),
            "z" => {
                let seconds = self.zone.to_offset(time::whole_second(self.time)).seconds();
                let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
                return match minutes % 60 {
                    0 => write!(out, "{sign}{:02}", minutes / 60).ok(),
                    past => write!(out, "{sign}{:02}:{past:02}", minutes / 60).ok(),
                };
            }
            _ => return None,
        };
        out.push_str(text);
        Some(())
    }
}
