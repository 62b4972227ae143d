//! Which clock gives the dates in a window's names.
//!
//! Dates are those of the rollup's zone, and each manifest and marker then has a `timezone`. One
//! that lacks it was named in UTC. Its window keeps those names for good, whoever writes it next,
//! since a second file for the window would be counted twice.

use bidtally_connector::{Part, SinkError, Target};
use bidtally_expr::Nanos;
use bidtally_plan::Rollup;
use jiff::Timestamp;

use super::Settings;
use super::manifest::Manifest;
use super::names::Names;
use super::owner::Files;

/// How one window is named. The default is in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Naming {
    /// Whether dates are those of a zone other than UTC.
    pub is_local: bool,
    /// How many other windows may have the name that the template gives its data files.
    pub namesakes: u8,
}

impl Naming {
    /// It reads nothing for a rollup in UTC.
    pub fn find(
        files: &dyn Files,
        settings: &Settings,
        target: &Target,
    ) -> Result<Self, SinkError> {
        let &Target { rollup, window, .. } = target;
        if rollup.windows.zone_name() == "UTC" || is_named_in_utc(files, settings, target)? {
            return Ok(Self::default());
        }
        let mut naming = Self { is_local: true, namesakes: 0 };
        if settings.template.has_start() {
            return Ok(naming);
        }
        // A window that was named in UTC may have started at the time that the zone's clock shows.
        let stem = settings.template.stem(rollup, window, 0, naming);
        let near = rollup.windows.containing(reading(rollup, window));
        for other in [near.start, near.end] {
            if other != window
                && settings.template.stem(rollup, other, 0, Self::default()) == stem
                && is_named_in_utc(files, settings, &Target { window: other, ..*target })?
            {
                naming.namesakes = 1;
            }
        }
        naming.namesakes += u8::from(is_repeated(rollup, window));
        Ok(naming)
    }

    /// What a manifest or a marker records of it.
    pub fn timezone(self, rollup: &Rollup) -> Option<String> {
        self.is_local.then(|| rollup.windows.zone_name().to_owned())
    }
}

fn is_named_in_utc(
    files: &dyn Files,
    settings: &Settings,
    target: &Target,
) -> Result<bool, SinkError> {
    let first = Target { part: Part { index: 0, ..target.part }, ..*target };
    let names = Names::of_window(settings, &first, Naming::default());
    // A writer adds one of these before it removes another. In this order, it cannot hide them all.
    for name in [names.marker(), files.claim_name(&names), names.manifest(), names.marker()] {
        if let Some((json, _)) = files.fetch(&name)? {
            return Ok(Manifest::parse(&json).timezone.is_none());
        }
    }
    // A data file may have outlived its manifest. Only `{start}` shows which window it is of.
    let local = Names::of_window(settings, &first, Naming { is_local: true, namesakes: 0 });
    let file = names.data_file(None);
    Ok(settings.template.has_start() && file != local.data_file(None) && files.has(&file)?)
}

fn timestamp(time: Nanos) -> Timestamp {
    Timestamp::from_nanosecond(time.into()).expect("64 bits of nanoseconds are within its range")
}

/// What the rollup's clock shows at a time, as the instant at which a clock in UTC shows the same.
pub(super) fn reading(rollup: &Rollup, time: Nanos) -> Nanos {
    let offset = rollup.windows.zone().to_offset(timestamp(time));
    time.saturating_add(Nanos::from(offset.seconds()) * 1_000_000_000)
}

/// Whether the rollup's clock has shown this time before, and has been set back since.
fn is_repeated(rollup: &Rollup, time: Nanos) -> bool {
    let (zone, time) = (rollup.windows.zone(), timestamp(time));
    zone.to_ambiguous_timestamp(zone.to_datetime(time)).earlier().is_ok_and(|first| first < time)
}
