//! The records of the control topic. Each value is JSON with a `version`.
//!
//! | Key | Value | Which counts |
//! |---|---|---|
//! | `cluster/UNIQUE` | the id of the cluster that uses these topics | the first |
//! | `campaigns/UNIQUE` | campaigns, each with its account | the first for each campaign |
//! | `member/NAME` | what a node says of itself; none once it is forgotten | the last |
//! | `note/KEY` | text; none once it is removed | the last |
//!
//! A key that is used once is never compacted away, so every reader agrees on which came first.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Member;
use crate::kafka::fingerprint::Tables;

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Cluster(String),
    Campaigns(Vec<(String, String)>),
    Member(String, Option<Box<Announcement>>),
    Note(String, Option<String>),
}

/// A member, with what only its peers need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcement {
    /// Its `is_up` is false once the node has stopped.
    pub member: Member,
    /// New at each start.
    pub process: String,
    /// Its data folder's id.
    pub folder: String,
    pub host: String,
    pub tables: Tables,
}

#[derive(Serialize, Deserialize)]
struct Value<T> {
    version: u32,
    is: T,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Record {
    /// The key and the value.
    pub fn encode(&self, unique: &str) -> (String, Option<Vec<u8>>) {
        match self {
            Self::Cluster(id) => (format!("cluster/{unique}"), Some(write(id))),
            Self::Campaigns(pairs) => (format!("campaigns/{unique}"), Some(write(pairs))),
            Self::Member(node, said) => (format!("member/{node}"), said.as_ref().map(write)),
            Self::Note(key, text) => (format!("note/{key}"), text.as_ref().map(write)),
        }
    }

    /// Gives `None` for a kind that a later release has added.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, String> {
        let parts = str::from_utf8(key).ok().and_then(|key| key.split_once('/'));
        let Some((kind, name)) = parts else { return Err("another program wrote it".into()) };
        Ok(match kind {
            "cluster" => value.map(read).transpose()?.map(Self::Cluster),
            "campaigns" => value.map(read).transpose()?.map(Self::Campaigns),
            "member" => Some(Self::Member(name.into(), value.map(read).transpose()?)),
            "note" => Some(Self::Note(name.into(), value.map(read).transpose()?)),
            _ => None,
        })
    }
}

fn write(is: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Value { version: VERSION, is }).expect("every map has strings for keys")
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match serde_json::from_slice(bytes) {
        Ok(Value { version: VERSION, is }) => Ok(is),
        _ => Err(match serde_json::from_slice(bytes) {
            Ok(Versioned { version }) if version > VERSION => "a later release wrote it".into(),
            _ => "it is damaged, or another program wrote it".into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        let cases = [
            (Record::Cluster("c1".into()), "cluster/u", Some(r#"{"version":1,"is":"c1"}"#)),
            (
                Record::Campaigns(vec![("c/1".into(), "acme".into())]),
                "campaigns/u",
                Some(r#"{"version":1,"is":[["c/1","acme"]]}"#),
            ),
            (Record::Member("a".into(), None), "member/a", None),
            (
                Record::Note("a/b".into(), Some("x".into())),
                "note/a/b",
                Some(r#"{"version":1,"is":"x"}"#),
            ),
            (Record::Note("a".into(), None), "note/a", None),
        ];
        for (record, key, value) in cases {
            let value = value.map(str::as_bytes);
            assert_eq!(record.encode("u"), (key.into(), value.map(Vec::from)));
            assert_eq!(Record::decode(key.as_bytes(), value), Ok(Some(record)));
        }
    }

    #[test]
    fn a_members_record_is_read_with_what_it_lacks_left_empty() {
        let value = br#"{"version":1,"is":{"member":{"node":"a","is_up":true},"process":"p",
            "folder":"f","host":"h","tables":{"ledger":"1"},"added_later":1}}"#;
        let said = Announcement {
            member: Member { node: "a".into(), is_up: true, ..Member::default() },
            process: "p".into(),
            folder: "f".into(),
            host: "h".into(),
            tables: [("ledger".into(), "1".into())].into(),
        };
        let record = Record::Member("a".into(), Some(said.into()));
        assert_eq!(Record::decode(b"member/a", Some(value)), Ok(Some(record.clone())));
        let (key, value) = record.encode("u");
        assert_eq!(Record::decode(key.as_bytes(), value.as_deref()), Ok(Some(record)));
    }

    #[test]
    fn a_strange_record_is_named_as_such() {
        let fault = |key: &str, value: &str| {
            Record::decode(key.as_bytes(), Some(value.as_bytes())).unwrap_err()
        };
        assert!(fault("campaigns/u", r#"{"version":2,"is":{}}"#).contains("later release"));
        assert!(fault("campaigns/u", "[").contains("damaged"));
        assert!(fault("", "hello").contains("another program"));
        assert_eq!(Record::decode(b"later/u", Some(b"{}")), Ok(None));
    }
}
