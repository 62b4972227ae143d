//! What edges tell each other of a pulled source, in the cluster's notes. These are stored forms.
//!
//! A source has one **slot**, `*`, or a slot for each partition of its share. A partition that has
//! no entry of its own has that of `*`, so a topic can be shared out at any time.
//!
//! ```text
//! reader/SLOT/IDENTITY              an Assignment
//! shared/IDENTITY                   set once any partition has an assignment
//! bookmark/NODE/IDENTITY            a Bookmark
//! piece/NODE/SIDE/INDEX/IDENTITY    some of that bookmark's positions, as JSON
//! ```

use std::collections::BTreeMap;

use bidtally_connector::Positions;
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Cluster, Setback};

pub const WHOLE: &str = "*";
const VERSION: u32 = 1;
/// Leaves room under Kafka's 1 MB, even if every byte is escaped.
const PIECE_BYTES_MAX: usize = if cfg!(test) { 16 } else { 256 << 10 };

/// The cluster's notes. An empty note is no note, and a failure to set one is passing.
pub trait Notes {
    fn get(&self, key: &str) -> Option<String>;
    fn set(&self, key: &str, value: &str) -> Result<(), String>;
}

impl Notes for std::sync::Arc<dyn Cluster> {
    fn get(&self, key: &str) -> Option<String> {
        self.note(key).filter(|value| !value.is_empty())
    }

    fn set(&self, key: &str, value: &str) -> Result<(), String> {
        self.set_note(key, value)
    }
}

/// Who is to read a slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub reader: String,
    /// Rises with each reader. 0 is a lone node that has just become an edge.
    pub turn: u64,
    /// Whose bookmark the reader starts from. With none, it starts as a new source does.
    pub from: Option<String>,
}

/// How far a node has read, in records that it has sent on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The last turn that the node took at each slot.
    pub turns: BTreeMap<String, u64>,
    pub pieces: usize,
    /// New pieces go on the other side, so a crash leaves the last bookmark whole.
    side: u8,
    sha256: String,
    /// Whether the node is lost, and has sent no record past these positions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_end: bool,
}

/// The notes of one identity.
#[derive(Clone, Copy)]
pub struct Board<'a> {
    pub notes: &'a dyn Notes,
    pub identity: &'a str,
}

impl Board<'_> {
    pub fn assignment(&self, slot: &str) -> Result<Option<Assignment>, Setback> {
        let get = |slot| self.notes.get(&format!("reader/{slot}/{}", self.identity));
        get(slot).or_else(|| get(WHOLE)).map(|text| decode(&text)).transpose()
    }

    pub fn assign(&self, slot: &str, assignment: &Assignment) -> Result<(), String> {
        if slot != WHOLE && !self.is_shared() {
            self.notes.set(&format!("shared/{}", self.identity), "true")?;
        }
        self.notes.set(&format!("reader/{slot}/{}", self.identity), &encode(assignment))
    }

    pub fn is_shared(&self) -> bool {
        self.notes.get(&format!("shared/{}", self.identity)).is_some()
    }

    pub fn bookmark(&self, node: &str) -> Result<Option<Bookmark>, Setback> {
        self.notes.get(&self.bookmark_key(node)).map(|text| decode(&text)).transpose()
    }

    /// The last turn that a node is known to have taken at a slot.
    pub fn turn_of(&self, node: &str, slot: &str) -> Result<Option<u64>, Setback> {
        Ok(self.bookmark(node)?.and_then(|bookmark| of_slot(&bookmark.turns, slot).copied()))
    }

    pub fn positions(&self, node: &str, slot: &str) -> Result<Positions, Setback> {
        let missing = || format!("the position that `{node}` left is not in the control topic");
        let bookmark = self.bookmark(node)?.filter(|it| of_slot(&it.turns, slot).is_some());
        let bookmark = bookmark.ok_or_else(missing)?;
        let pieces = self.piece_keys(node, &bookmark).map(|key| self.notes.get(&key));
        let text = pieces.collect::<Option<String>>().filter(|it| sha256(it) == bookmark.sha256);
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).ok_or_else(missing)?)
    }

    /// It writes nothing if nothing has changed.
    pub fn leave_bookmark(
        &self,
        node: &str,
        turns: BTreeMap<String, u64>,
        text: &str,
        is_end: bool,
    ) -> Result<(), Setback> {
        let (old, sha256) = (self.bookmark(node)?, sha256(text));
        let is_same =
            |old: &Bookmark| old.sha256 == sha256 && old.turns == turns && old.is_end == is_end;
        if old.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        let (mut pieces, mut rest) = (Vec::new(), text);
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES_MAX));
            pieces.push(piece);
            rest = after;
        }
        let side = u8::from(old.as_ref().is_some_and(|old| old.side == 0));
        let new = Bookmark { turns, pieces: pieces.len(), side, sha256, is_end };
        for (key, piece) in self.piece_keys(node, &new).zip(pieces) {
            self.notes.set(&key, piece)?;
        }
        self.notes.set(&self.bookmark_key(node), &encode(&new))?;
        old.map_or(Ok(()), |old| self.erase_pieces(node, &old))
    }

    pub fn erase_bookmark(&self, node: &str) -> Result<(), Setback> {
        let Some(bookmark) = self.bookmark(node)? else { return Ok(()) };
        self.erase_pieces(node, &bookmark)?;
        Ok(self.notes.set(&self.bookmark_key(node), "")?)
    }

    fn erase_pieces(&self, node: &str, bookmark: &Bookmark) -> Result<(), Setback> {
        Ok(self.piece_keys(node, bookmark).try_for_each(|key| self.notes.set(&key, ""))?)
    }

    fn bookmark_key(&self, node: &str) -> String {
        format!("bookmark/{node}/{}", self.identity)
    }

    fn piece_keys(&self, node: &str, bookmark: &Bookmark) -> impl Iterator<Item = String> {
        let (side, identity) = (bookmark.side, self.identity);
        (0..bookmark.pieces).map(move |index| format!("piece/{node}/{side}/{index}/{identity}"))
    }
}

impl Bookmark {
    pub fn is_of(&self, text: &str) -> bool {
        self.sha256 == sha256(text)
    }
}

/// A slot's own entry, or else that of the whole.
pub fn of_slot<'a, T>(by_slot: &'a BTreeMap<String, T>, slot: &str) -> Option<&'a T> {
    by_slot.get(slot).or_else(|| by_slot.get(WHOLE))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(&Versioned { version: VERSION, value }).expect("a note is plain data")
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, Setback> {
    let cause = "what is noted of it cannot be read; did a later release write it?";
    match serde_json::from_str(text) {
        Ok(Versioned { version: VERSION, value }) => Ok(value),
        _ => Err(Setback::Lasting(cause.into())),
    }
}

fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
