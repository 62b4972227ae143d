//! What a device's record notes of a cluster's shards, which each write some of its counts.
//!
//! It is stored as JSON text. `counts` has the shard of each count, in the order of their names.
//!
//! ```text
//! {"version":1,"revisions":{"3":1767614400000000},"counts":[null,3]}
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::Record;

/// The field that holds it.
pub const SHARDS: &str = "shards";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shards {
    /// By shard, the revision of its last news. Those of two shards cannot be compared.
    pub revisions: BTreeMap<u32, i64>,
    /// The shard that wrote each count, by the count's name. A lone node's counts are left out.
    pub of_counts: BTreeMap<String, u32>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    revisions: BTreeMap<u32, i64>,
    counts: Vec<Option<u32>>,
}

impl Record {
    /// `None` if no shard has written it.
    pub fn shards_text(&self) -> Option<String> {
        let Shards { revisions, of_counts } = &self.shards;
        revisions.first_key_value()?;
        let counts = self.counts.keys().map(|name| of_counts.get(name).copied()).collect();
        serde_json::to_string(&Stored { version: VERSION, revisions: revisions.clone(), counts })
            .ok()
    }

    /// To be called once it has its counts. `None` if the text has another shape.
    pub fn with_shards(self, text: Option<&str>) -> Option<Self> {
        let Some(text) = text else { return Some(self) };
        let Stored { version, revisions, counts } = serde_json::from_str(text).ok()?;
        let named = self.counts.keys().zip(counts);
        let of_counts = named.filter_map(|(name, shard)| Some((name.clone(), shard?))).collect();
        (version == VERSION).then_some(Self { shards: Shards { revisions, of_counts }, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_text_stays_as_it_is() {
        let text = r#"{"version":1,"revisions":{"3":17},"counts":[null,3]}"#;
        let counts = ["account:a", "campaign:c"].map(|name| (name.to_owned(), [1, 0, 9].into()));
        let bare = Record { counts: counts.into(), ..Record::default() };
        let read = bare.clone().with_shards(Some(text)).unwrap();
        assert_eq!(read.shards.of_counts, [("campaign:c".to_owned(), 3)].into());
        assert_eq!((read.shards_text().as_deref(), bare.shards_text()), (Some(text), None));
        assert_eq!(bare.with_shards(Some(&text.replace(":1,", ":2,"))), None);
    }
}
