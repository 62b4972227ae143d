//! The length of a window or of a step: a duration, or calendar months.

use std::fmt;
use std::time::Duration;

use crate::{duration_pattern, format_duration, parse_duration};

/// A century, as for durations.
const MONTHS_MAX: u32 = 1200;

/// How long a window or a step lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// So much time on the zone's clock.
    Fixed(Duration),
    /// So many calendar months.
    Months(u32),
}

impl Length {
    /// Reads a duration, or months such as `3mo`. The error says how to write it.
    ///
    /// ```
    /// use bidtally_plan::Length;
    ///
    /// assert_eq!(Length::parse("1mo"), Ok(Length::Months(1)));
    /// assert_eq!(Length::parse("1 year").unwrap_err(), "did you mean `12mo`?");
    /// ```
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
        let count = text[..text.len() - unit.len()].parse::<u32>();
        let (unit, lower) = (unit.trim_start(), unit.trim_start().to_ascii_lowercase());
        match (count, lower.strip_suffix('s').unwrap_or(&lower)) {
            (Ok(count), _) if unit == "mo" && count <= MONTHS_MAX => Ok(Self::Months(count)),
            (Ok(_), _) if unit == "mo" => Err(format!("the longest is {MONTHS_MAX}mo")),
            (Ok(count), _) if unit == "M" => {
                Err(format!("write `{count}mo` for months, or `{count}m` for minutes"))
            }
            (Ok(count), "mo" | "mon" | "month") => Err(format!("did you mean `{count}mo`?")),
            (Ok(count), "y" | "yr" | "year") => {
                Err(format!("did you mean `{}mo`?", u64::from(count) * 12))
            }
            _ => parse_duration(text).map(Self::Fixed),
        }
    }

    /// A regular expression for what [`parse`](Self::parse) reads.
    pub fn pattern() -> String {
        format!(r"{}|^\s*[0-9]+\s*mo\s*$", duration_pattern())
    }

    /// Fails unless windows of this length can follow each other with no gap.
    pub fn check_tiling(self) -> Result<Self, &'static str> {
        match self {
            Self::Fixed(Duration::ZERO) | Self::Months(0) => Err("lasts at least 1ms"),
            Self::Months(months) if 12 % months != 0 => {
                Err("of months must divide a year: 1mo, 2mo, 3mo, 4mo, 6mo or 12mo")
            }
            _ => Ok(self),
        }
    }

    /// How many times `part` goes into it, if that is a whole number.
    pub(crate) fn divided_by(self, part: Self) -> Option<u128> {
        let (whole, part) = match (self, part) {
            (Self::Fixed(whole), Self::Fixed(part)) => (whole.as_nanos(), part.as_nanos()),
            (Self::Months(whole), Self::Months(part)) => (whole.into(), part.into()),
            _ => return None,
        };
        (whole.checked_rem(part)? == 0).then(|| whole / part)
    }

    pub(crate) fn times(self, count: u32) -> Self {
        match self {
            Self::Fixed(length) => Self::Fixed(length.saturating_mul(count)),
            Self::Months(months) => Self::Months(months.saturating_mul(count)),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => out.write_str(&format_duration(*length)),
            Self::Months(months) => write!(out, "{months}mo"),
        }
    }
}
