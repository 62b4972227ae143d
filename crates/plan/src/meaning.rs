//! A rollup's meaning in parts, so that an error can say which part a config has changed.

use xxhash_rust::xxh3::xxh3_64;

pub(crate) const TIME: &str = "its stream's `time`";

/// One setting that goes into a rollup's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facet {
    /// The stream that it applies to. It is empty if the setting is the same for all streams.
    pub stream: String,
    /// The setting as a message names it, such as "the measure `cost`".
    pub label: String,
    /// A hash of the setting's canonical text.
    pub digest: u64,
}

impl Facet {
    pub(crate) fn new(stream: &str, label: impl Into<String>, text: &str) -> Self {
        Self { stream: stream.into(), label: label.into(), digest: xxh3_64(text.as_bytes()) }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.stream == other.stream && self.label == other.label && self.digest != other.digest
    }
}

/// The settings that go into a rollup's id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meaning(pub Vec<Facet>);

impl Meaning {
    /// Whether the rollup reads the stream with this name.
    pub fn reads(&self, stream: &str) -> bool {
        self.0.iter().any(|facet| facet.stream == stream)
    }

    /// Whether both rollups read a stream, and take its records' times from different places.
    pub fn dates_differently_from(&self, other: &Self) -> bool {
        let mut times = self.0.iter().filter(|facet| facet.label == TIME);
        times.any(|time| other.0.iter().any(|theirs| time.conflicts_with(theirs)))
    }

    /// Says what differs from an earlier meaning, as in "the key `site` is new".
    pub fn describe_change_from(&self, earlier: &Self) -> String {
        let mut changes = Vec::new();
        for facet in &self.0 {
            if !earlier.has(&facet.label) {
                changes.push(format!("{} is new", facet.label));
            } else if earlier.0.iter().any(|old| old.conflicts_with(facet)) {
                changes.push(format!("{} is defined differently", facet.label));
            }
        }
        let gone = earlier.0.iter().filter(|old| !self.has(&old.label));
        changes.extend(gone.map(|old| format!("{} is gone", old.label)));
        // A rollup of several streams has most labels once for each.
        let mut said = std::collections::BTreeSet::new();
        changes.retain(|change| said.insert(change.clone()));
        if changes.is_empty() {
            return "its keys or measures are in another order".into();
        }
        changes.join(", ")
    }

    fn has(&self, label: &str) -> bool {
        self.0.iter().any(|facet| facet.label == label)
    }
}
