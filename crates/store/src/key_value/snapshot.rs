//! Gives the store's files as of one manifest, while commits and merges go on.

use std::{fs, io};

use lsm_tree::AbstractTree;
use lsm_tree::file::{CURRENT_VERSION_FILE, TABLES_FOLDER};

use super::DiskStore;
use crate::{Disk, RealDisk, Snapshot};

const ATTEMPTS_MAX: usize = 100;

impl DiskStore {
    /// Adds them to a snapshot, under `folder`. `is_kept` says which are saved already.
    pub fn fill_snapshot(
        &self,
        folder: &str,
        snapshot: &mut Snapshot,
        is_kept: &dyn Fn(&str) -> bool,
    ) -> io::Result<()> {
        for _ in 0..ATTEMPTS_MAX {
            // It keeps its tables from being removed.
            let version = self.tree.current_version();
            let manifest_name = format!("v{}", version.id());
            let current = fs::read(self.folder.join(CURRENT_VERSION_FILE))?;
            let manifest = fs::read(self.folder.join(&manifest_name));
            let manifest = match manifest {
                Ok(manifest) if current.starts_with(&version.id().to_le_bytes()) => manifest,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                // A merge has just ended.
                _ => continue,
            };
            snapshot.small_files.insert(format!("{folder}/{CURRENT_VERSION_FILE}"), current);
            snapshot.small_files.insert(format!("{folder}/{manifest_name}"), manifest);
            for table in version.iter_tables() {
                let name = format!("{TABLES_FOLDER}/{}", table.id());
                match format!("{folder}/{name}") {
                    path if is_kept(&path) => drop(snapshot.kept.insert(path)),
                    path => {
                        drop(snapshot.files.insert(path, RealDisk.open(&self.folder.join(name))?))
                    }
                }
            }
            return Ok(());
        }
        Err(io::Error::other("its manifest keeps changing"))
    }
}
