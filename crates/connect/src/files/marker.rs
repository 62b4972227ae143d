//! Who has a window as a whole, when a cluster writes it in parts.
//!
//! Before its first part, a cluster puts a hidden *marker* beside the manifests, which names its
//! writer and how many parts it has. The window then belongs to:
//!
//! 1. the marker's writer, while it is clearing away what someone else wrote;
//! 2. else whoever wrote part 0 as the whole window;
//! 3. else the marker's writer.

use std::thread;
use std::time::{Duration, Instant};

use bidtally_connector::SinkError;
use serde::{Deserialize, Serialize};

use super::bucket::Seen;
use super::owner::Claim;
use super::parts::Window;

pub(super) const MARKER_VERSION: u32 = 1;
/// After this, a writer that is clearing a window counts as dead or paused.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(20);
/// No cluster has more. It bounds the work that a damaged file can ask for.
const PARTS_MAX: u32 = 1000;

/// A member that is absent reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Marker {
    pub version: u32,
    pub writer: String,
    pub parts: u32,
    /// The highest revision of what this writer has replaced.
    pub above: u64,
    /// How many parts of that may still be there.
    pub clearing: u32,
    /// As in a manifest, so that all parts have their dates in one zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}

impl Window<'_> {
    pub fn is_ours(&self, marker: &Marker) -> bool {
        marker.writer == self.target.writer && marker.parts == self.target.part.count
    }

    pub fn marker(&self) -> Result<Option<(Marker, Seen)>, SinkError> {
        let found = self.files.fetch(&self.names(0).marker())?;
        Ok(found.map(|(json, seen)| (serde_json::from_slice(&json).unwrap_or_default(), seen)))
    }

    /// The marker, once another part of this writer has had time to clear the window.
    pub fn settled_marker(&self) -> Result<Option<(Marker, Seen)>, SinkError> {
        let start = Instant::now();
        loop {
            let found = self.marker()?;
            let is_busy = |(marker, _): &(Marker, _)| marker.clearing > 0 && self.is_ours(marker);
            if !found.as_ref().is_some_and(is_busy) || start.elapsed() > PATIENCE {
                return Ok(found);
            }
            thread::sleep(POLL);
        }
    }

    pub fn put_marker(&self, marker: &Marker, seen: &Seen) -> Result<bool, SinkError> {
        let json = serde_json::to_vec(marker).expect("a marker is plain strings and numbers");
        self.files.store_if(&self.names(0).marker(), json, seen)
    }

    /// The window's owner, by the rules in this module's documentation.
    pub fn owner(&self, marker: Option<&Marker>, first: Option<Claim>) -> Option<Claim> {
        let Some(marker) = marker else { return first };
        let is_whole =
            |first: &Claim| first.manifest.parts <= 1 && !first.manifest.writer.is_empty();
        if marker.clearing == 0 && first.as_ref().is_some_and(is_whole) {
            return first;
        }
        let mut claim =
            Claim { place: self.files.show(&self.names(0).marker()), ..Claim::default() };
        let manifest = &mut claim.manifest;
        (manifest.writer, manifest.parts) = (marker.writer.clone(), marker.parts);
        manifest.revision = marker.above;
        Some(claim)
    }
}

/// How many of the window's names may hold something.
pub(super) fn parts_in_use(marker: Option<&Marker>, first: Option<&Claim>) -> u32 {
    let marked = marker.map_or(0, |marker| marker.parts.max(marker.clearing));
    marked.max(first.map_or(0, |first| first.manifest.parts)).clamp(1, PARTS_MAX)
}
