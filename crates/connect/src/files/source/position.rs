//! What is remembered of each object, under its name. This is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    /// The end of the last record that was counted, in the text once inflated and in UTF-8.
    pub offset: u64,
    /// How many of the object's own bytes had been fetched by then. They cover `offset`.
    pub fetched: u64,
    /// Their XXH3, which tells an object that has grown from one that was overwritten.
    pub hash: u64,
    /// The [version](super::objects::Object::version) that they came from.
    pub version: String,
    /// Whether all of that version has been counted.
    pub done: bool,
    /// The file system that it was last seen on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
    /// Since when it has been missing, in Unix milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone: Option<i64>,
}

/// A file's device, and the inode of the source's folder. Unmounting changes one or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Home(pub u64, pub u64);

impl Position {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|_| "its stored position cannot be read".into())
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a position is plain data")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let text =
            r#"{"offset":1,"fetched":2,"hash":3,"version":"v","done":true,"home":[4,5],"gone":6}"#;
        let (version, home, gone) = ("v".into(), Some(Home(4, 5)), Some(6));
        let position = Position { offset: 1, fetched: 2, hash: 3, version, done: true, home, gone };
        assert_eq!((position.to_text(), Position::parse(text)), (text.into(), Ok(position)));
    }
}
