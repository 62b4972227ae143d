//! A rollup's windows, how long they take late records, and how long they stay.

use std::time::Duration;

use super::stream::Draft;
use super::values;
use crate::{ConfigError, Ledger, Length, Section, Windows, format_duration};

pub(super) fn windows(section: &mut Section) -> Result<Windows, ConfigError> {
    let length = section.length("window")?.ok_or_else(|| section.missing("window"))?;
    let every = section.length("every")?;
    let (key, noun) = if every.is_some() { ("every", "step") } else { ("window", "window") };
    let step = every.unwrap_or(length).check_tiling();
    let step = step.map_err(|rule| section.error(key, format!("a {noun} {rule}")))?;
    let Some(steps) = length.divided_by(step).filter(|&steps| steps > 0) else {
        let help = match (length, step) {
            (Length::Months(_), Length::Fixed(_)) => {
                "months vary in length, so write days, such as `window = \"30d\"`"
            }
            _ => "a window is made of whole steps, as with `window = \"1h\"` and `every = \"5m\"`",
        };
        let message = format!("`window` ({length}) is not a multiple of `every` ({step})");
        return Err(section.error(key, message).with_help(help));
    };
    let most = Windows::STEPS_MAX;
    if steps > most.into() {
        return Err(section
            .error(key, format!("a window may have at most {most} steps, and this has {steps}"))
            .with_help("lengthen `every`, or shorten `window`"));
    }
    Ok(Windows::of(step, values::time_zone(section)?).sliding(steps as u32))
}

/// Whether a stream is one that the ledger reads, or the one that it makes.
fn is_of(ledger: &Ledger, stream: usize) -> bool {
    stream == ledger.stream || ledger.streams.contains(&stream)
}

/// An event may be `dedup_for` old when it comes, and may then wait as long again to be booked.
/// A join may date a row by a record that came long before it.
pub(super) fn open_for(
    streams: &[usize],
    keep: Option<Duration>,
    drafts: &[Draft],
    ledger: Option<&Ledger>,
) -> Duration {
    let ledger = ledger.filter(|ledger| streams.iter().any(|&stream| is_of(ledger, stream)));
    let joins = streams.iter().map(|&it| &drafts[it]).filter(|draft| draft.joined_from.is_some());
    let joins = joins.filter_map(|draft| Some(keep.or(draft.stream.keep)? + draft.lag));
    joins.fold(ledger.map_or(Duration::ZERO, |it| 2 * it.terms.dedup_for), Duration::max)
}

/// Orders time limits, of which `None` is the longest.
fn rank(limit: Option<Duration>) -> Duration {
    limit.unwrap_or(Duration::MAX)
}

fn spell(limit: Option<Duration>) -> String {
    limit.map_or("forever".into(), format_duration)
}

/// The one with the longest `keep`, of some streams.
fn longest<'a>(streams: impl Iterator<Item = &'a usize>, drafts: &[Draft]) -> Option<&Draft> {
    streams.map(|&stream| &drafts[stream]).max_by_key(|draft| rank(draft.stream.keep))
}

/// The rollup's own `keep`.
pub(super) fn keep(
    section: &mut Section,
    streams: &[usize],
    drafts: &[Draft],
    ledger: Option<&Ledger>,
) -> Result<Option<Duration>, ConfigError> {
    if !section.contains("keep") {
        return Ok(None);
    }
    let keep = values::time_limit(section, "keep", None)?;
    if keep.is_some() && ledger.is_some_and(|it| streams.iter().any(|&stream| is_of(it, stream))) {
        return Err(section
            .error("keep", "a rollup of the ledger's streams takes every event, and has no `keep`")
            .with_help("write `retain` to say how long its windows stay"));
    }
    let stream = &longest(streams.iter(), drafts).expect("a rollup has a stream").stream;
    if rank(keep) > rank(stream.keep) {
        let (name, its_keep) = (&stream.name, spell(stream.keep));
        return Err(section
            .error("keep", format!("`keep` is longer than the `keep` of `{name}` ({its_keep})"))
            .with_help(format!(
                "write `keep = \"{}\"` for the stream, and a shorter one for its other rollups",
                spell(keep)
            )));
    }
    Ok(keep)
}

pub(super) fn retain(
    section: &mut Section,
    keep: Option<Duration>,
    streams: &[usize],
    drafts: &[Draft],
    ledger: Option<&Ledger>,
) -> Result<Option<Duration>, ConfigError> {
    let implied = keep.or_else(|| longest(streams.iter(), drafts)?.stream.keep);
    let retain = values::time_limit(section, "retain", implied)?;
    if keep.is_some() {
        if rank(retain) >= rank(keep) {
            return Ok(retain);
        }
        let keep = spell(keep);
        return Err(section
            .error("retain", format!("`retain` is shorter than the rollup's `keep` ({keep})"))
            .with_help("remove `retain`, or shorten `keep`"));
    }
    // The ledger's streams have no `keep` to shorten, and `open_for` guards their late rows.
    let others = streams.iter().filter(|&&it| !ledger.is_some_and(|ledger| is_of(ledger, it)));
    if let Some(longest) = longest(others, drafts).filter(|it| rank(retain) < rank(it.stream.keep))
    {
        let (name, keep) = (&longest.stream.name, spell(longest.stream.keep));
        return Err(section
            .error("retain", format!("`retain` is shorter than the `keep` of `{name}` ({keep})"))
            .with_help(format!(
                "write `retain = \"{keep}\"`, or give the rollup or the stream a shorter `keep`"
            )));
    }
    Ok(retain)
}
