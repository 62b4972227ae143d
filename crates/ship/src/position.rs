//! How far a file has been read, with enough about it to know it again. The server stores this.

use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::log::{FileId, Log, Nanos, Open};

const HEAD_BYTES: u64 = 16 << 10;
const TAIL_BYTES: u64 = 4 << 10;
const MARKED_LINES: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

/// Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub name: String,
    /// Devices are left out, since their numbers change between boots.
    pub inode: u64,
    pub born: Option<Nanos>,
    /// All that has been sent or skipped.
    pub read: Fingerprint,
    #[serde(default)]
    pub state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// At the start of a line.
    #[default]
    Reading,
    /// Inside an overlong line.
    Skipping,
    /// The file was found truncated at this time. Only a copy of it can take the position on.
    Truncated(Nanos),
    /// The file is a copy that holds less than was read from its original, so nothing in it is new.
    Spent,
}

/// Stands for a file's first `len` bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub len: u64,
    head: u64,
    tail: u64,
    /// Hashes of the first line, the first two, and so on, as far as they lie in the head.
    marks: Vec<u32>,
}

impl Position {
    /// Whether this is the very file that was read, whatever it holds now.
    pub fn is_of<L>(&self, id: FileId, file: &Open<L>) -> bool {
        self.inode == id.inode && self.born.zip(file.born).is_none_or(|(was, is)| was == is)
    }
}

impl Fingerprint {
    /// `None` if the file is shorter.
    pub fn of(log: &impl Log, len: u64) -> io::Result<Option<Self>> {
        let (head_len, tail_len) = (len.min(HEAD_BYTES) as usize, len.min(TAIL_BYTES) as usize);
        let (head, tail) = (log.read(0, head_len)?, log.read(len - tail_len as u64, tail_len)?);
        if head.len() < head_len || tail.len() < tail_len {
            return Ok(None);
        }
        let ends = (1..).zip(memchr::memchr_iter(b'\n', &head));
        let marked = ends.filter(|(line, _)| MARKED_LINES.contains(line)).take(MARKED_LINES.len());
        let marks = marked.map(|(_, end)| xxh3_64(&head[..end]) as u32).collect();
        Ok(Some(Self { len, head: xxh3_64(&head), tail: xxh3_64(&tail), marks }))
    }

    /// Whether the file starts with these bytes.
    pub fn starts(&self, log: &impl Log) -> io::Result<bool> {
        Ok(Self::of(log, self.len)?.as_ref() == Some(self))
    }

    /// Whether these bytes may be the start of those, as far as can be told with no file to read.
    pub fn may_start(&self, longer: &Self) -> bool {
        self.len <= longer.len
            && longer.marks.starts_with(&self.marks)
            && (self.len < HEAD_BYTES || self.head == longer.head)
    }

    /// Whether it covers so many whole lines, up to four, or else the whole head.
    pub fn has_lines(&self, count: usize) -> bool {
        self.marks.len() >= count || self.len >= HEAD_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let read = Fingerprint::of(&b"a\nb\nc".to_vec(), 4).unwrap().unwrap();
        let (name, state) = ("app.log".into(), State::Truncated(9));
        let position = Position { name, inode: 7, born: Some(8), read, state };
        let stored = r#"{"name":"app.log","inode":7,"born":8,"read":{"len":4,"head":2969072758092331486,"tail":2969072758092331486,"marks":[513166879,1975627062]},"state":{"truncated":9}}"#;
        assert_eq!(serde_json::to_string(&position).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Position>(stored).unwrap(), position);
    }
}
