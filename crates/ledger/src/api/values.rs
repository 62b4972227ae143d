//! Money, times and durations, as JSON and TOML spell them.

use std::fmt;
use std::ops::{Add, AddAssign, Neg, Sub};
use std::str::FromStr;
use std::time::Duration;

use bidtally_expr::{Decimal, Nanos, format_time, parse_decimal};
use bidtally_plan::parse_duration;
use jiff::civil::Date;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// An exact amount, written as a decimal string. A whole number is read too, but no float.
///
/// Sums stop at the ends of 128 bits, which no real books come near.
///
/// ```
/// use bidtally_ledger::Money;
///
/// let sum = "0.1".parse::<Money>()? + "0.20".parse()?;
/// assert_eq!(sum.to_string(), "0.3");
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Money(pub Decimal);

impl Money {
    /// Nothing.
    pub const ZERO: Money = Money::whole(0);

    /// So many units of the currency.
    pub const fn whole(units: i64) -> Money {
        Money(Decimal(units as i128 * Decimal::SCALE))
    }

    /// Whether it is nothing.
    pub fn is_zero(&self) -> bool {
        *self == Money::ZERO
    }

    /// Times `factor` and over `divisor`, rounded once, half to even.
    #[inline]
    pub(crate) fn scaled(self, factor: Decimal, divisor: u32) -> Money {
        let divisor = u64::from(divisor) * Decimal::SCALE as u64;
        Money(Decimal(self.0.0.saturating_mul(factor.0)).div_count(divisor))
    }

    pub(crate) fn times(self, count: i64) -> Money {
        Money(Decimal(self.0.0.saturating_mul(count.into())))
    }

    /// The price of one, from that of a thousand.
    #[inline]
    pub(crate) fn per_mille(self) -> Money {
        Money(self.0.div_count(1000))
    }
}

impl Add for Money {
    type Output = Money;

    #[inline]
    fn add(self, other: Money) -> Money {
        Money(Decimal(self.0.0.saturating_add(other.0.0)))
    }
}

impl AddAssign for Money {
    #[inline]
    fn add_assign(&mut self, other: Money) {
        *self = *self + other;
    }
}

impl Sub for Money {
    type Output = Money;

    #[inline]
    fn sub(self, other: Money) -> Money {
        Money(Decimal(self.0.0.saturating_sub(other.0.0)))
    }
}

impl Neg for Money {
    type Output = Money;

    fn neg(self) -> Money {
        Money::ZERO - self
    }
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("expected a decimal such as \"12.50\", found {:?}", clip(text));
        parse_decimal(text.as_bytes()).map(Money).ok_or_else(wrong)
    }
}

impl Serialize for Money {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Number { takes_floats: false })
    }
}

/// A part of a whole, such as 0.25, written as a number or a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share(pub Decimal);

impl Share {
    /// The whole.
    pub const ALL: Share = Share(Decimal(Decimal::SCALE));
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Share(deserializer.deserialize_any(Number { takes_floats: true })?.0))
    }
}

/// OpenRTB's multiplier: how many billable impressions one showing is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Share", into = "Share")]
pub struct Quantity(pub Decimal);

impl Quantity {
    /// What an impression is worth when it has no multiplier.
    pub const ONE: Quantity = Quantity(Decimal(Decimal::SCALE));
    /// Far above the audience of any one screen.
    pub const MAX: Quantity = Quantity(Decimal(1_000_000 * Decimal::SCALE));
}

impl From<Share> for Quantity {
    fn from(number: Share) -> Self {
        Self(number.0)
    }
}

impl From<Quantity> for Share {
    fn from(number: Quantity) -> Self {
        Self(number.0)
    }
}

struct Number {
    takes_floats: bool,
}

impl Visitor<'_> for Number {
    type Value = Money;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a decimal string such as \"12.50\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Money, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, units: i64) -> Result<Money, E> {
        Ok(Money::whole(units))
    }

    fn visit_u64<E: de::Error>(self, units: u64) -> Result<Money, E> {
        Ok(Money(Decimal(i128::from(units) * Decimal::SCALE)))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Money, E> {
        if self.takes_floats {
            return self.visit_str(&number.to_string());
        }
        Err(E::custom(format!("a float is not exact, so put it in quotes: \"{number:?}\"")))
    }
}

/// The whole seconds that 64 bits of nanoseconds reach.
const MOMENT_RANGE: &str = "from 1677-09-21T00:12:44Z to 2262-04-11T23:47:16Z";

/// An instant, written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub Nanos);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = text.parse::<jiff::Timestamp>().ok();
        let nanos = time.and_then(|time| time.as_nanosecond().try_into().ok());
        // One error for both: the usual "never", 9999-12-31, is past what even parses.
        nanos.map(Moment).ok_or_else(|| {
            let (example, text) = ("2026-01-05T12:00:00Z", clip(text));
            format!("expected a time such as {example:?}, {MOMENT_RANGE}, found {text:?}")
        })
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_time(self.0))
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Instant)
    }
}

struct Instant;

impl<'de> Visitor<'de> for Instant {
    type Value = Moment;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a time such as \"2026-01-05T12:00:00Z\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Moment, E> {
        text.parse().map_err(E::custom)
    }

    /// TOML hands over a time without quotes as a map of one entry.
    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Moment, M::Error> {
        match map.next_entry::<String, String>()? {
            Some((key, text)) if key.starts_with("$__toml") => self.visit_str(&text),
            _ => Err(de::Error::invalid_type(de::Unexpected::Map, &self)),
        }
    }
}

/// A day in a campaign's zone, or an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "String")]
pub enum When {
    /// Written as `2026-01-05`.
    Day(Date),
    /// Written as RFC 3339.
    Instant(Moment),
}

impl TryFrom<String> for When {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Date::strptime("%F", &text) {
            // Any zone's day then lies within the range of a `Moment`.
            Ok(date) if (1678..2262).contains(&date.year()) => Ok(When::Day(date)),
            _ => text.parse().map(When::Instant).map_err(|_| {
                let forms =
                    r#"a day such as "2026-01-05" or a time such as "2026-01-05T12:00:00Z""#;
                format!("expected {forms}, from 1678 to 2261, found {:?}", clip(&text))
            }),
        }
    }
}

/// A duration such as `24h`, which keeps its spelling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period {
    text: String,
    duration: Duration,
}

impl Period {
    /// How long it is.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |advice: String| format!("{:?} is no duration: {advice}", clip(text));
        if clip(text) != text {
            return Err(wrong("it is too long".into()));
        }
        Ok(Self { text: text.into(), duration: parse_duration(text).map_err(wrong)? })
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        period.text
    }
}

/// As much of a user's text as an error needs.
pub(crate) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(64)]
}
