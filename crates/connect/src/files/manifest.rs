//! The manifest: what a window's data file holds, and who wrote it.

use std::io::{self, ErrorKind};
use std::path::Path;

use bidtally_store::{Disk, read_all};
use serde::{Deserialize, Serialize};

/// One revision of one window. A member that is absent reads as empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub rollup: String,
    pub window_start: String,
    pub window_end: String,
    /// From the sink's folder. `None`, as is `sha256`, if the window has no rows.
    pub file: Option<String>,
    pub revision: u64,
    pub rows: u64,
    pub sha256: Option<String>,
    pub closed: bool,
    pub part: u32,
    pub parts: u32,
    pub waiting_for: Vec<String>,
    pub writer: String,
}

impl Manifest {
    /// `None` if there is no such file. One that is no manifest reads as nobody's, at revision 0.
    pub fn read(disk: &dyn Disk, path: &Path) -> io::Result<Option<Self>> {
        match read_all(disk, path) {
            Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes).unwrap_or_default())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = serde_json::to_vec(self).expect("a manifest is plain strings and numbers");
        json.push(b'\n');
        json
    }
}
