//! A `path`: the template for a data file's name, and the proof that no two files share one.

use std::time::Duration;

use bidtally_expr::{Nanos, format_time};
use bidtally_plan::{Length, Rollup};

use super::naming::{Naming, reading};

/// No rollup's name has a dot.
pub(super) const EVENTS_FOLDER: &str = "ledger.events";
/// Stands for any digit in a shape. No template can hold it.
const DIGIT: u8 = 0;
const NAME_BYTES_MAX: usize = 255;
const VERSION_BYTES_MAX: usize = 22;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Rollup,
    Part,
    Start,
    /// These characters of the window's start on its own clock, in RFC 3339. The year always has
    /// four digits.
    Time(usize, usize),
}

const PLACEHOLDERS: [(&str, Piece); 10] = [
    ("year", Piece::Time(0, 4)),
    ("month", Piece::Time(5, 7)),
    ("day", Piece::Time(8, 10)),
    ("hour", Piece::Time(11, 13)),
    ("minute", Piece::Time(14, 16)),
    ("second", Piece::Time(17, 19)),
    ("date", Piece::Time(0, 10)),
    ("start", Piece::Start),
    ("rollup", Piece::Rollup),
    ("part", Piece::Part),
];

/// A checked template. For one rollup, every name that it gives has the same length, but for the
/// `~2` that tells a window from a [namesake](Naming::namesakes).
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub text: String,
    stem: Vec<Piece>,
    /// From the first dot after the last placeholder. A version goes before it.
    pub ending: String,
}

impl Template {
    /// `extension` is for a template that has none, and `suffix` is that of the compression.
    pub fn parse(text: &str, extension: &str, suffix: &str) -> Result<Self, String> {
        check_parts(text)?;
        let tail = text.rfind(['}', '/']).map_or(0, |last| last + 1);
        let (mut rest, ending) = match text[tail..].find('.') {
            Some(dot) => (&text[..tail + dot], text[tail + dot..].to_owned()),
            None => (text, format!(".{extension}")),
        };
        if ending.contains('{') {
            return Err("a `{` has no `}`".into());
        }
        let mut stem = Vec::new();
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("a `{` has no `}`")?;
            let known = PLACEHOLDERS.into_iter().find(|(known, _)| *known == name);
            let (_, piece) = known.ok_or_else(|| unknown(name))?;
            stem.extend([Piece::Text(before.into()), piece]);
            rest = after;
        }
        stem.push(Piece::Text(rest.into()));
        if stem.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains('}'))) {
            return Err("a `}` has no `{`".into());
        }
        if !stem.contains(&Piece::Part) {
            return Err("it needs `{part}`, or the parts of a window would share a name".into());
        }
        let ending = format!("{}{suffix}", ending.strip_suffix(suffix).unwrap_or(&ending));
        Ok(Self { text: text.into(), stem, ending })
    }

    /// A window's path, up to its version and ending.
    pub fn stem(&self, rollup: &Rollup, window: Nanos, part: u32, naming: Naming) -> String {
        // A path that does without the hour has named no window in UTC, and could not.
        let is_local = naming.is_local || self.lacks(units_needed(rollup, true)).is_some();
        let time = format_time(if is_local { reading(rollup, window) } else { window });
        let stem = self.fill(rollup, &time, &stamp(rollup, window), &format!("{part:03}"));
        if naming.namesakes == 0 { stem } else { format!("{stem}~{}", naming.namesakes + 1) }
    }

    /// Whether its names hold the window's start in UTC, which no other window has.
    pub fn has_start(&self) -> bool {
        self.stem.contains(&Piece::Start)
    }

    fn fill(&self, rollup: &Rollup, time: &str, start: &str, part: &str) -> String {
        let texts = self.stem.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Rollup => &rollup.name,
            Piece::Part => part,
            Piece::Start => start,
            Piece::Time(from, to) => &time[*from..*to],
        });
        texts.collect()
    }

    /// Says why the template does not suit a rollup, if it does not.
    pub fn check(&self, rollup: &Rollup) -> Result<(), String> {
        let (stem, name) = (self.stem(rollup, 0, 0, Naming::default()), &rollup.name);
        let longest = NAME_BYTES_MAX.saturating_sub(VERSION_BYTES_MAX + self.ending.len());
        if stem.split('/').any(|part| part.len() > longest) {
            return Err(format!("a name for the rollup `{name}` would be too long"));
        }
        let Some(needs) = self.lacks(units_needed(rollup, false)) else { return Ok(()) };
        Err(format!("it needs {needs}, or windows of the rollup `{name}` would share a name"))
    }

    /// What it needs, in words, if it has neither the start nor so many units.
    fn lacks(&self, units: Option<usize>) -> Option<String> {
        if self.has_start() {
            return None;
        }
        let has_date = self.stem.contains(&Piece::Time(0, 10));
        let is_missing = |(unit, (_, piece)): &(usize, &(&str, Piece))| {
            !(self.stem.contains(piece) || has_date && *unit < 3)
        };
        let Some(units) = units else { return Some("`{start}`".into()) };
        let (_, (unit, _)) = PLACEHOLDERS[..units].iter().enumerate().find(is_missing)?;
        Some(format!("`{{{unit}}}` or `{{start}}`"))
    }

    /// What all of a rollup's stems look like below `root`. Some file systems ignore case.
    pub fn shape(&self, root: &str, rollup: &Rollup) -> Vec<u8> {
        let any = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "\0");
        let stem = self.fill(rollup, &any(&format_time(0)), &any(&stamp(rollup, 0)), &any("000"));
        [root.as_bytes(), b"/", stem.to_lowercase().as_bytes()].concat()
    }
}

/// Whether a file of one shape, with its version and ending, could pass for one of the other.
pub(super) fn may_collide(first: &[u8], second: &[u8]) -> bool {
    let is_digit = |byte: &u8| *byte == DIGIT || byte.is_ascii_digit();
    let may_equal = |(a, b): (&u8, &u8)| a == b || is_digit(a) && is_digit(b) && *a.min(b) == DIGIT;
    let longer = if first.len() > second.len() { first } else { second };
    let is_ending = match &longer[first.len().min(second.len())..] {
        [] | [b'.', ..] => true,
        [b'~', digit, ..] => is_digit(digit),
        [b'-', b'r', digit, ..] => is_digit(digit),
        _ => false,
    };
    is_ending && first.iter().zip(second).all(may_equal)
}

/// A time in UTC, to the second: `20260105T120000`.
pub(super) fn compact(time: Nanos) -> String {
    format_time(time)[..19].replace(['-', ':'], "")
}

/// What `{start}` gives.
pub(super) fn stamp(rollup: &Rollup, window: Nanos) -> String {
    match rollup.windows.step() {
        Length::Fixed(step) if step.subsec_nanos() > 0 => {
            format!("{}.{:03}Z", compact(window), window.rem_euclid(1_000_000_000) / 1_000_000)
        }
        _ => format!("{}Z", compact(window)),
    }
}

/// How many units, from the year down, tell a rollup's windows apart, on its own clock or in UTC.
fn units_needed(rollup: &Rollup, is_in_utc: bool) -> Option<usize> {
    let length = match rollup.windows.step() {
        Length::Fixed(length) => length,
        // In UTC, London's March and April both start in March.
        Length::Months(_) if is_in_utc && rollup.windows.zone_name() != "UTC" => return Some(3),
        Length::Months(12) => return Some(1),
        Length::Months(_) => return Some(2),
    };
    let is_multiple =
        |seconds| length.subsec_nanos() == 0 && length.as_secs().is_multiple_of(seconds);
    let units = match rollup.windows.zone_name() {
        "UTC" => [86_400, 3600, 60, 1].map(|seconds| length >= Duration::from_secs(seconds)),
        // A change of the clock shortens a window: London has two days that start on one UTC date.
        _ => [
            is_multiple(86_400) && !is_in_utc,
            is_multiple(86_400),
            is_multiple(60),
            is_multiple(1),
        ],
    };
    units.iter().position(|is_enough| *is_enough).map(|finest| 3 + finest)
}

fn check_parts(text: &str) -> Result<(), &'static str> {
    if text.contains(|c: char| c.is_control() || c == '\\') {
        return Err("it cannot hold a backslash or a control character");
    }
    if text.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
        return Err("it must stay in the folder, so no part may be empty or start with a dot");
    }
    if text.starts_with('_') || text.to_lowercase().starts_with(EVENTS_FOLDER) {
        return Err("names that start with `_` or `ledger.events` are the sink's own");
    }
    Ok(())
}

fn unknown(name: &str) -> String {
    if matches!(name, "revision" | "version") {
        return "with `publish = \"versions\"`, `-r` and the revision are added to the name".into();
    }
    let known = PLACEHOLDERS.map(|(name, _)| format!("{{{name}}}")).join(", ");
    format!("`{{{name}}}` is not one of {known}")
}
