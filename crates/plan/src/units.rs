//! Durations and sizes as people write them: `5m`, `1h30m`, `16MiB`.

use std::time::Duration;

const DAY_MS: u64 = 86_400_000;
/// A century, so that any duration can be added to the present in 64-bit nanoseconds.
const DURATION_MS_MAX: u64 = 36_500 * DAY_MS;

/// Each unit, its milliseconds, and other spellings that it is suggested for.
const DURATION_UNITS: [(&str, u64, &[&str]); 6] = [
    ("w", 7 * DAY_MS, &["wk", "week"]),
    ("d", DAY_MS, &["day"]),
    ("h", 3_600_000, &["hr", "hour"]),
    ("m", 60_000, &["min", "minute"]),
    ("s", 1_000, &["sec", "second"]),
    ("ms", 1, &["msec", "milli", "millisecond"]),
];

const SIZE_UNITS: [(&str, u64); 10] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
    ("kB", 1_000),
    ("KB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

/// Reads whole numbers of `ms`, `s`, `m`, `h`, `d` and `w`. The error says how to write it.
///
/// ```
/// use bidtally_plan::parse_duration;
///
/// assert_eq!(parse_duration("1h30m").unwrap().as_secs(), 5400);
/// assert_eq!(parse_duration("5 minutes").unwrap_err(), "did you mean `5m`?");
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const USAGE: &str = "write a whole number and one of `ms`, `s`, `m`, `h`, `d` or `w`, \
                         such as \"5m\" or \"1h30m\"";
    const NO_MONTHS: &str = "months and years vary in length, so they have no unit: write days, \
                             such as \"30d\" (minutes are a lower-case `m`)";
    let mut total_ms = 0u64;
    let mut corrected = String::new();
    let mut is_exact = true;
    let mut rest = text.trim();
    loop {
        let (count, unit, after) = quantity(rest).ok_or(USAGE)?;
        let lower = unit.to_ascii_lowercase();
        let singular = lower.strip_suffix('s').unwrap_or(&lower);
        let is_month = unit == "M" && !corrected.ends_with('h');
        if is_month || ["mo", "mon", "month", "y", "yr", "year"].contains(&singular) {
            return Err(NO_MONTHS.into());
        }
        let known = DURATION_UNITS
            .iter()
            .find(|(name, _, spellings)| *name == lower || spellings.contains(&singular));
        let (name, unit_ms, _) = known.ok_or(USAGE)?;
        is_exact &= *name == unit;
        corrected += &format!("{count}{name}");
        total_ms = total_ms.saturating_add(count.saturating_mul(*unit_ms));
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    if !is_exact {
        return Err(format!("did you mean `{corrected}`?"));
    }
    if total_ms > DURATION_MS_MAX {
        return Err(format!("the longest duration is {}d", DURATION_MS_MAX / DAY_MS));
    }
    Ok(Duration::from_millis(total_ms))
}

/// Reads a whole number of bytes, with or without a unit. The error says how to write it.
///
/// ```
/// assert_eq!(bidtally_plan::parse_size("16MiB"), Ok(16 << 20));
/// ```
pub fn parse_size(text: &str) -> Result<u64, String> {
    const USAGE: &str = "write a whole number and one of `B`, `KiB`, `MiB`, `GiB`, `TiB`, `kB`, \
                         `MB`, `GB` or `TB`, such as \"16MiB\"";
    let Some((count, unit, "")) = quantity(text.trim()) else { return Err(USAGE.into()) };
    let unit = if unit.is_empty() { "B" } else { unit };
    if let Some((_, bytes)) = SIZE_UNITS.iter().find(|(name, _)| *name == unit) {
        return count.checked_mul(*bytes).ok_or_else(|| "it does not fit in 64 bits".into());
    }
    let near = SIZE_UNITS.iter().find(|(name, _)| {
        name.get(..unit.len()).is_some_and(|start| start.eq_ignore_ascii_case(unit))
    });
    Err(near.map_or(USAGE.into(), |(name, _)| format!("did you mean `{count}{name}`?")))
}

/// A regular expression for what [`parse_duration`] reads, whatever its length.
pub fn duration_pattern() -> String {
    let units = DURATION_UNITS.map(|(name, ..)| name).join("|");
    format!(r"^\s*([0-9]+\s*({units})\s*)+$")
}

/// A regular expression for what [`parse_size`] reads, however large.
pub fn size_pattern() -> String {
    let units = SIZE_UNITS.map(|(name, _)| name).join("|");
    format!(r"^\s*[0-9]+\s*({units})?\s*$")
}

/// Splits off a leading number and the letters after it.
fn quantity(text: &str) -> Option<(u64, &str, &str)> {
    let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count = text[..text.len() - after_digits.len()].parse().ok()?;
    let unit = after_digits.trim_start();
    let rest = unit.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    Some((count, &unit[..unit.len() - rest.len()], rest.trim_start()))
}

/// Writes whole milliseconds in the largest unit, up to days, that divides them.
pub fn format_duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    let unit = DURATION_UNITS[1..].iter().find(|unit| ms.is_multiple_of(u128::from(unit.1)));
    match unit {
        Some((name, unit_ms, _)) if ms > 0 => format!("{}{name}", ms / u128::from(*unit_ms)),
        _ => "0s".into(),
    }
}

/// Writes bytes in the largest binary unit that divides them.
pub fn format_size(bytes: u64) -> String {
    match SIZE_UNITS.iter().find(|unit| bytes >= unit.1 && bytes.is_multiple_of(unit.1)) {
        Some((name, unit_bytes)) => format!("{}{name}", bytes / unit_bytes),
        None => "0B".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip() {
        for text in ["0s", "500ms", "90s", "5m", "36h", "7d", "36500d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
        assert_eq!(parse_duration("1w"), parse_duration("6d 24h"));
    }

    #[test]
    fn refuses_what_is_not_a_duration() {
        for text in ["", "5", "m", "-5m", "1.5h", "1mo", "10us", "36501d", "9999999999999999999w"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(parse_duration("2hrs 5S").unwrap_err(), "did you mean `2h5s`?");
    }

    #[test]
    fn a_month_is_not_taken_for_a_minute() {
        for text in ["1M", "3 months", "1mo", "1Y", "1M15d"] {
            assert!(parse_duration(text).unwrap_err().starts_with("months and years"), "{text}");
        }
        assert_eq!(parse_duration("1H30M").unwrap_err(), "did you mean `1h30m`?");
    }

    #[test]
    fn reads_sizes() {
        for text in ["0B", "1000B", "8KiB", "1536MiB", "2TiB"] {
            assert_eq!(format_size(parse_size(text).unwrap()), text);
        }
        assert_eq!(parse_size("2 MB"), Ok(2_000_000));
        assert_eq!(parse_size("512"), Ok(512));
        assert_eq!(parse_size("16m").unwrap_err(), "did you mean `16MiB`?");
        assert!(parse_size("99999999999TiB").is_err());
    }
}
