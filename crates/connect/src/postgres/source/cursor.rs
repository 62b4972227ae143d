//! How far the source has read its table, and on which server. The JSON is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The rows of all lower transactions have been read.
    pub transaction: u64,
    /// If some of this one's have too, the last one's primary key: each column's name and text.
    pub after: Vec<(String, String)>,
    /// `None` before the first read, and in a position that was stored with no marks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// The server that gave out a cursor's transaction ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Origin {
    /// The system identifier, which physical copies share. Empty if the server does not tell it.
    pub system: String,
    /// Each promotion and each recovery from an archive starts a higher timeline.
    pub timeline: u64,
    /// When the server was started.
    pub started: String,
    /// Each transaction from this one on that gave rows has a mark.
    pub marked_from: u64,
    /// The server was seen not to have reached this id. That is stored, since it soon catches up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reissued_from: Option<u64>,
    /// The `resume_at` that has been used, and must not also settle a later doubt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<u64>,
}

impl Cursor {
    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a cursor is plain data")
    }

    pub fn parameters(&self) -> Vec<String> {
        let key = self.after.iter().map(|(_, text)| text.clone());
        [self.transaction.to_string()].into_iter().chain(key).collect()
    }

    /// The lowest transaction of which no row has been read.
    pub fn end(&self) -> u64 {
        self.transaction.saturating_add(u64::from(!self.after.is_empty()))
    }

    /// Moves on from a transaction that has no more rows, and says whether it was in one.
    pub fn leave_transaction(&mut self) -> bool {
        let was_inside = !self.after.is_empty();
        self.transaction = self.end();
        self.after.clear();
        was_inside
    }

    /// Goes back to the start of a transaction, unless none of its rows has been read.
    pub fn rewind(&mut self, transaction: u64) {
        if transaction < self.end() {
            self.transaction = transaction;
            self.after.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_position_stays_as_it_is() {
        let text = r#"{"transaction":7,"after":[["id","41"]]}"#;
        let mut cursor: Cursor = serde_json::from_str(text).unwrap();
        assert_eq!(cursor.to_text(), text);
        assert!(cursor.leave_transaction());
        assert!(!cursor.leave_transaction());
        assert_eq!(cursor.to_text(), r#"{"transaction":8,"after":[]}"#);

        let text = r#"{"transaction":8,"after":[],"origin":{"system":"71","timeline":2,"started":"9.5","marked_from":3,"reissued_from":6,"resumed_at":4}}"#;
        assert_eq!(serde_json::from_str::<Cursor>(text).unwrap().to_text(), text);
    }
}
