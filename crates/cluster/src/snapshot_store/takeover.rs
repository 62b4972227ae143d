//! Claims a partition, and fetches its latest state.

use std::collections::BTreeSet;
use std::path::Path;

use bidtally_store::Disk;

use super::format::{self, FileId, Object, State};
use super::snapshot_objects::{SnapshotObjects, unusable};
use super::{SnapshotError, SnapshotStore, transfer};

/// Each failed attempt at a claim means that another merger wrote in the meantime.
const ATTEMPTS_MAX: usize = 16;

/// Gives the claim's number, and the listing that showed it to be the highest.
pub(super) fn claim(
    objects: &SnapshotObjects,
    bytes: &[u8],
) -> Result<(u64, Vec<u64>), SnapshotError> {
    let mut highest = objects.numbers()?.last().copied().unwrap_or(0);
    for _ in 0..ATTEMPTS_MAX {
        highest += 1;
        if !objects.create(highest, bytes)? {
            continue;
        }
        let listed = objects.numbers()?;
        match listed.last() {
            Some(&last) if last == highest => return Ok((highest, listed)),
            Some(&last) if last > highest => highest = last,
            _ => {
                let name = objects.name(highest);
                return Err(SnapshotError::Failed(format!("the store does not list {name} yet")));
            }
        }
    }
    Err(SnapshotError::Failed("another merger keeps writing the partition's state".into()))
}

impl SnapshotStore {
    /// Writes the latest snapshot's files, if they are given a place, and gives its head.
    pub(super) fn load(
        &mut self,
        listed: &[u64],
        place: Option<(&dyn Disk, &Path)>,
    ) -> Result<Option<Vec<u8>>, SnapshotError> {
        let latest = self.latest_state()?;
        // Listing first also makes an NFS client look at the folder afresh.
        let stored = self.objects.file_ids()?;
        let mut head = None;
        if let Some((number, state)) = latest {
            place.map_or(Ok(()), |(disk, folder)| self.unpack(&state, disk, folder))?;
            let older = state.index.old_states.into_iter();
            self.old_states = older.filter(|old| listed.contains(old)).chain([number]).collect();
            (self.files, head) = (state.index.files, Some(state.head));
        }
        let used: BTreeSet<FileId> = self.files.values().map(|file| file.id).collect();
        let is_orphan = |id: &FileId| id.claim < self.claim && !used.contains(id);
        self.old_files = stored.into_iter().filter(is_orphan).collect();
        self.tidy();
        Ok(head)
    }

    fn latest_state(&self) -> Result<Option<(u64, State)>, SnapshotError> {
        for number in (1..self.claim).rev() {
            let name = self.objects.name(number);
            let bytes = self.objects.read(number)?.ok_or_else(|| unusable(&name, "is missing"))?;
            if let Object::State(state) = format::decode(&bytes).map_err(|f| unusable(&name, &f))? {
                return Ok(Some((number, state)));
            }
        }
        Ok(None)
    }

    fn unpack(&self, state: &State, disk: &dyn Disk, folder: &Path) -> Result<(), SnapshotError> {
        let paths = state.index.files.keys().chain(state.small_files.keys());
        let parents: BTreeSet<_> = paths.filter_map(|path| Path::new(path).parent()).collect();
        for parent in parents.into_iter().map(|parent| folder.join(parent)) {
            disk.create_folder(&parent).map_err(transfer::failed("create", &parent))?;
        }
        for (path, bytes) in &state.small_files {
            let path = folder.join(path);
            let written = disk.create(&path).and_then(|file| file.write_at(0, bytes));
            written.map_err(transfer::failed("write", &path))?;
        }
        let jobs: Vec<_> = state.index.files.iter().collect();
        let outcomes = transfer::each(&jobs, self.threads, |&(path, stored)| {
            transfer::download(&self.objects, stored, disk, &folder.join(path))
        });
        outcomes.into_iter().flatten().collect()
    }
}
