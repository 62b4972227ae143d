//! The files of a folder at one moment, ready to be copied while the folder goes on changing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::File;

/// Paths are from the folder's root.
#[derive(Default)]
pub struct Snapshot {
    /// The catalog.
    pub head: Vec<u8>,
    /// Small files that may differ from one snapshot to the next.
    pub small_files: BTreeMap<String, Vec<u8>>,
    /// Files that never change. Each is uploaded once, by its path.
    pub files: BTreeMap<String, Arc<dyn File>>,
    /// Files of that kind which the destination has already, and so need not be opened.
    pub kept: BTreeSet<String>,
}
