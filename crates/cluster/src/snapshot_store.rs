//! Keeps a partition's state in the object store, where only its latest owner can add to it.
//!
//! ```text
//! totals-003/0000000000000007         a claim
//! totals-003/0000000000000052         the latest state
//! totals-003/files/7-31               the 31st file that the owner with claim 7 uploaded
//! ```
//!
//! Claims and states share one run of numbers, and each is created only if its number is free.
//!
//! - An owner's next number is that of its next state, or else that of its successor's claim.
//!   Claims are never removed, so a former owner finds its number taken however long it slept.
//! - A state is removed once there is a later one, which frees its number. A claim therefore counts
//!   only if nothing is listed above it afterwards.
//! - For the same reason, a create whose outcome is unknown is repeated with the same bytes. If
//!   that succeeds because a successor has read and removed the first, it tells no lie.
//! - Above the latest state there are only claims, with no gap. A gap means that it was lost.
//! - No file's name is used twice, so a late removal harms nothing.

mod format;
pub mod memory;
mod snapshot_objects;
mod takeover;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bidtally_connector::Objects;
use bidtally_store::{Disk, File, Snapshot};

use crate::protocol::Partition;
use format::{FileId, Index, StoredFile};
use snapshot_objects::SnapshotObjects;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    /// This owner must stop.
    #[error("another merger has taken the partition over")]
    Fenced,
    /// It may be tried again.
    #[error("{0}")]
    Failed(String),
    /// What is stored is damaged, or a later release wrote it.
    #[error("{0}")]
    Unusable(String),
}

/// One owner's hold on a partition's saved state.
pub struct SnapshotStore {
    objects: SnapshotObjects,
    claim: u64,
    threads: usize,
    /// The number of the next state.
    next: u64,
    /// That state, from when it is first sent until it is known to be stored.
    unsettled: Option<Vec<u8>>,
    /// Uploads begun.
    serial: u64,
    /// What the store has for each path of the last snapshot.
    files: BTreeMap<String, StoredFile>,
    /// States and files that may be in the store, to remove once a later state is.
    old_states: BTreeSet<u64>,
    old_files: Vec<FileId>,
}

impl SnapshotStore {
    /// Shuts out every earlier owner, and then writes the files of the latest snapshot under
    /// `folder`, which is empty. Gives that snapshot's head, or `None` if there has never been one.
    ///
    /// With one thread, neither this nor a save starts any. The files are not synced.
    pub fn take_over(
        objects: Arc<dyn Objects>,
        partition: Partition,
        node: &str,
        (disk, folder): (&dyn Disk, &Path),
        threads: usize,
        seed: u64,
    ) -> Result<(Self, Option<Vec<u8>>), SnapshotError> {
        Self::open(
            SnapshotObjects::new(objects, partition),
            node,
            Some((disk, folder)),
            threads,
            seed,
        )
    }

    /// As [`take_over`](Self::take_over), for an owner whose first snapshot owes nothing to the
    /// latest.
    pub fn start_over(
        objects: Arc<dyn Objects>,
        partition: Partition,
        node: &str,
        threads: usize,
        seed: u64,
    ) -> Result<Self, SnapshotError> {
        let (mut store, _) =
            Self::open(SnapshotObjects::new(objects, partition), node, None, threads, seed)?;
        store.old_files.extend(std::mem::take(&mut store.files).into_values().map(|file| file.id));
        Ok(store)
    }

    fn open(
        objects: SnapshotObjects,
        node: &str,
        place: Option<(&dyn Disk, &Path)>,
        threads: usize,
        seed: u64,
    ) -> Result<(Self, Option<Vec<u8>>), SnapshotError> {
        let (claim, listed) = takeover::claim(&objects, &format::encode_claim(node, seed))?;
        let mut store = Self {
            objects,
            claim,
            threads,
            next: claim + 1,
            unsettled: None,
            serial: 0,
            files: BTreeMap::new(),
            old_states: BTreeSet::new(),
            old_files: Vec::new(),
        };
        match store.load(&listed, place) {
            Ok(head) => Ok((store, head)),
            // A successor removes what it no longer needs, even while this owner reads it.
            Err(_) if store.objects.numbers()?.last() > Some(&claim) => Err(SnapshotError::Fenced),
            Err(error) => Err(error),
        }
    }

    /// Higher than that of every earlier owner.
    pub fn claim(&self) -> u64 {
        self.claim
    }

    /// Whether the store has this file, from the takeover or from the last snapshot given to a
    /// save.
    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// Forgets the files that someone has deleted, so that the next save uploads them again. Says
    /// how many there were.
    pub fn recheck(&mut self) -> Result<usize, SnapshotError> {
        let listed = BTreeSet::from_iter(self.objects.file_ids()?);
        Ok(self.files.extract_if(.., |_, stored| !listed.contains(&stored.id)).count())
    }

    /// Makes a snapshot the latest. After [`SnapshotError::Failed`] the latest is this one or
    /// the one before, and the next call may bring a newer one.
    pub fn save(&mut self, snapshot: &Snapshot) -> Result<(), SnapshotError> {
        let mut paths = snapshot.files.keys().chain(snapshot.small_files.keys());
        if let Some(path) = paths.find(|path| !format::is_inside(path)) {
            return Err(SnapshotError::Unusable(format!("cannot save a file named {path:?}")));
        }
        if let Some(path) = snapshot.kept.iter().find(|path| !self.has(path)) {
            return Err(SnapshotError::Failed(format!("{path} was never uploaded")));
        }
        self.settle()?;
        self.upload_new_files(snapshot)?;
        let index = Index {
            claim: self.claim,
            old_states: self.old_states.clone(),
            files: self.files.clone(),
        };
        self.unsettled = Some(format::encode_state(&index, snapshot)?);
        self.settle()?;
        self.tidy();
        Ok(())
    }

    /// Stores the unsettled state, if there is one.
    fn settle(&mut self) -> Result<(), SnapshotError> {
        let Some(bytes) = &self.unsettled else { return Ok(()) };
        if !self.objects.create(self.next, bytes)? {
            return Err(SnapshotError::Fenced);
        }
        self.old_states.insert(self.next);
        (self.next, self.unsettled) = (self.next + 1, None);
        Ok(())
    }

    /// Brings `files` to those of the snapshot. What has arrived is kept even if the rest fails.
    fn upload_new_files(&mut self, snapshot: &Snapshot) -> Result<(), SnapshotError> {
        let is_gone = |path: &String, stored: &mut StoredFile| {
            let is_same = |file: &Arc<dyn File>| file.size().is_ok_and(|len| len == stored.len);
            !snapshot.kept.contains(path) && !snapshot.files.get(path).is_some_and(is_same)
        };
        self.old_files.extend(self.files.extract_if(.., is_gone).map(|(_, stored)| stored.id));

        let new = snapshot.files.iter().filter(|(path, _)| !self.files.contains_key(*path));
        let ids = (self.serial + 1..).map(|serial| FileId { claim: self.claim, serial });
        let jobs: Vec<_> = new.zip(ids).collect();
        let outcomes = transfer::each(&jobs, self.threads, |&((_, file), id)| {
            transfer::upload(&self.objects, id, file)
        });
        self.serial += jobs.len() as u64;
        let mut failure = None;
        for (((path, _), id), outcome) in jobs.into_iter().zip(outcomes) {
            match outcome {
                Some(Ok(stored)) => drop(self.files.insert(path.clone(), stored)),
                Some(Err(error)) => {
                    self.old_files.push(id);
                    failure.get_or_insert(error);
                }
                None => {}
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Removes what the latest state has no use for. What stays is tried again after the next save.
    fn tidy(&mut self) {
        let mut remove = || -> Result<(), SnapshotError> {
            while self.old_states.len() > 1
                && let Some(&oldest) = self.old_states.first()
            {
                self.objects.remove_state(oldest)?;
                self.old_states.remove(&oldest);
            }
            self.objects.remove_files(&self.old_files)?;
            self.old_files.clear();
            Ok(())
        };
        if let Err(error) = remove() {
            tracing::warn!("old saved state stays for now: {error}");
        }
    }
}
