//! An open log file, as the logic sees it. Tests put a simulated one behind it.

use std::collections::BTreeMap;
use std::io;

/// Nanoseconds: a time since 1970, or a span.
pub type Nanos = i64;
pub const SECOND: Nanos = 1_000_000_000;

/// Another process may change the file between any two calls.
pub trait Log {
    fn facts(&self) -> io::Result<Facts>;

    /// Gives fewer bytes only at the file's end.
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>>;
}

/// While these stay the same, so do the file's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub len: u64,
    /// The last write.
    pub modified: Nanos,
    /// The last write, rename or deletion.
    pub changed: Nanos,
    pub is_deleted: bool,
}

/// No other file can have it while this one is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub inode: u64,
    pub device: u64,
}

pub struct Open<L> {
    pub log: L,
    /// When it was made, if the file system says.
    pub born: Option<Nanos>,
    /// The last name, less its folder, under which a glob matched it.
    pub name: String,
    /// Whether a glob still does.
    pub is_matched: bool,
}

/// What the last look at the folders found.
pub struct Listing<L> {
    pub open: BTreeMap<FileId, Open<L>>,
    /// The inodes of files that match, but could not be opened.
    pub shut: Vec<u64>,
    /// Whether a folder could not be listed, so that any file may still be there.
    pub is_partial: bool,
}

impl<L> Default for Listing<L> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), shut: Vec::new(), is_partial: false }
    }
}
