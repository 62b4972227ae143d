//! `INTERVAL`, which is not a value of its own but something to add to a time.

use jiff::Span;
use jiff::tz::TimeZone;

use super::time::{self, Unit};
use crate::kernel::{Arguments, Kernel, NULL, Nulls};
use crate::tree::Scalar::{Integer, Time};
use crate::{CompileError, Decimal, Nanos, parse_decimal};

const DAY: i128 = 86_400 * Decimal::SCALE;

/// Months, days and nanoseconds, which are added in that order.
pub(crate) type Interval = [i64; 3];

/// Reads counts with their units, such as `1 day 12 hours`, `1.5h` or `01:30:00`.
pub(crate) fn parse(text: &str) -> Result<Interval, CompileError> {
    let invalid = || {
        CompileError::new(format!("'{text}' is not an interval"))
            .with_help("write it like INTERVAL '5 minutes' or INTERVAL '1 day 12 hours'")
    };
    let mut total = [0; 3];
    let mut add = |count: &str, unit: &str| {
        let (_, unit) = time::unit(unit)?;
        let sum = parse_decimal(count.as_bytes()).and_then(|count| add_to(total, count, unit));
        total = sum.ok_or_else(invalid)?;
        Ok(())
    };
    let mut rest = text.trim_ascii();
    loop {
        let count = take(&mut rest, |byte| b"0123456789+-.:".contains(byte));
        let unit = take(&mut rest, u8::is_ascii_alphabetic);
        match (count.matches(':').count(), unit) {
            (1 | 2, "") => {
                let (sign, clock) = count.strip_prefix('-').map_or(("", count), |rest| ("-", rest));
                for (count, unit) in clock.split(':').zip(["hour", "minute", "second"]) {
                    add(&format!("{sign}{count}"), unit)?;
                }
            }
            (_, "") => return Err(invalid()),
            _ => add(count, unit)?,
        }
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// Takes a run of ASCII bytes from the front, and the spaces after it.
fn take<'a>(text: &mut &'a str, is_taken: fn(&u8) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.bytes().take_while(is_taken).count());
    *text = rest.trim_ascii_start();
    taken
}

/// `None` on overflow, or for a fraction of a month, which has no one length.
fn add_to([months, days, nanos]: Interval, count: Decimal, unit: Unit) -> Option<Interval> {
    let (Unit::Months(length) | Unit::Days(length) | Unit::Nanos(length)) = unit;
    let billionths = count.0.checked_mul(length.into())?;
    let (whole, fraction) = (billionths / Decimal::SCALE, billionths % Decimal::SCALE);
    let plus = |sum: i64, more: i128| i64::try_from(i128::from(sum) + more).ok();
    Some(match unit {
        Unit::Months(_) if fraction != 0 => return None,
        Unit::Months(_) => [plus(months, whole)?, days, nanos],
        Unit::Days(_) => {
            [months, plus(days, whole)?, plus(nanos, fraction * DAY / Decimal::SCALE)?]
        }
        Unit::Nanos(_) => [months, days, plus(nanos, whole)?],
    })
}

/// Takes a time, how many times to add the interval, and the interval's three numbers.
pub(crate) fn kernel(zone: TimeZone) -> Kernel {
    Kernel::new(Nulls::Strict, move |arguments: Arguments, _| {
        let &[Time(time), Integer(count), Integer(months), Integer(days), Integer(nanos)] =
            arguments
        else {
            return NULL;
        };
        let scaled = [months, days, nanos].map(|part| i64::try_from(part.checked_mul(count)?).ok());
        time::time_or_overflow(add(time, scaled, &zone))
    })
}

fn add(time: Nanos, [months, days, nanos]: [Option<i64>; 3], zone: &TimeZone) -> Option<i128> {
    let start = match (months?, days?) {
        (0, 0) => time.into(),
        (months, days) => {
            let local = time::local(time, zone);
            let local = local.checked_add(Span::new().try_months(months).ok()?).ok()?;
            let local = local.checked_add(Span::new().try_days(days).ok()?).ok()?;
            zone.to_timestamp(local).ok()?.as_nanosecond()
        }
    };
    Some(start + i128::from(nanos?))
}
