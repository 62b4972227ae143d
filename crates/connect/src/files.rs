//! The `files` sink and source, each for a folder or a bucket.
//!
//! The sink writes a data file and then a manifest, for each window and each batch of events.

mod bucket;
mod columnar;
mod encode;
mod encoding;
mod folder;
mod group;
mod identity;
mod location;
mod manifest;
mod marker;
mod names;
mod naming;
mod owner;
mod parts;
mod relay;
mod settings;
mod source;
mod staging;
mod state_place;
mod template;
#[cfg(test)]
mod tests;
mod to_bucket;
mod to_folder;
mod weight;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bidtally_connector::{Sink, SinkError, Wants};
use bidtally_plan::ConfigError;

use crate::{OpenSink, SinkOpening};
#[cfg(feature = "kafka")]
pub(crate) use bucket::aws_credentials;
#[cfg(any(feature = "kafka", feature = "kinesis"))]
pub(crate) use encode::column_names;
pub use encode::{Csv, Format};
use location::Location;
use settings::Settings;
pub(crate) use source::source;
pub use state_place::StatePlace;
use to_bucket::BucketSink;
use to_folder::FolderSink;

pub(crate) fn sink(opening: &mut SinkOpening) -> Result<OpenSink, ConfigError> {
    let mut settings = Settings::read(&mut opening.section)?;
    if let Some(stream) = opening.stream_name() {
        settings.events_folder = format!("{stream}.rows");
    }
    settings.check_names(opening)?;
    let wants = Wants { new_revisions: settings.keeps_versions, ..settings::wants(opening)? };
    let (place, destination) = (settings.place(), settings.location.place());
    let sink: Box<dyn Sink> = match settings.location.clone() {
        Location::Folder(root) => Box::new(FolderSink::new(settings, root, opening.disk.clone())),
        Location::Bucket(address) => Box::new(BucketSink::new(settings, address)),
    };
    Ok(OpenSink { sink, place, destination, wants })
}

/// Adds to an error what was being done, and to which path or URL.
fn failed<'a, P: AsRef<Path> + ?Sized>(
    verb: &'a str,
    place: &'a P,
) -> impl FnOnce(io::Error) -> SinkError + 'a {
    move |error| SinkError::Failed(format!("cannot {verb} {}: {error}", place.as_ref().display()))
}

/// A hidden name for a trial write, which no other sink or process is using.
fn probe_name() -> String {
    static PROBES: AtomicU64 = AtomicU64::new(0);
    let (now, count) = (jiff::Timestamp::now(), PROBES.fetch_add(1, Ordering::Relaxed));
    format!(".bidtally-probe-{}-{}-{count}", now.as_nanosecond(), std::process::id())
}

/// Turns the error for a missing file or object into `None`.
fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
