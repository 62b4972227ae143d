//! One partition's objects, by number.

use std::io::{Read, Write};
use std::sync::Arc;

use bidtally_connector::Objects;

use super::SnapshotStoreError;
use super::SnapshotStoreError::Failed;
use super::format::FileId;
use crate::protocol::Partition;

/// Names have this many, so that they sort as numbers do.
const DIGITS: usize = 16;

pub(super) struct SnapshotObjects {
    objects: Arc<dyn Objects>,
    partition: Partition,
}

impl SnapshotObjects {
    pub fn new(objects: Arc<dyn Objects>, partition: Partition) -> Self {
        Self { objects, partition }
    }

    pub fn name(&self, number: u64) -> String {
        format!("{}/{number:0DIGITS$}", self.partition)
    }

    pub fn file_name(&self, id: FileId) -> String {
        format!("{}/files/{}-{}", self.partition, id.claim, id.serial)
    }

    /// Of claims and states, in order.
    pub fn numbers(&self) -> Result<Vec<u64>, SnapshotStoreError> {
        let names = self.objects.list(&self.partition.to_string()).map_err(Failed)?;
        let names = names.iter().filter(|name| name.len() == DIGITS);
        Ok(names.filter_map(|name| name.parse().ok()).collect())
    }

    pub fn file_ids(&self) -> Result<Vec<FileId>, SnapshotStoreError> {
        let names = self.objects.list(&format!("{}/files", self.partition)).map_err(Failed)?;
        let id = |name: &String| {
            let (claim, serial) = name.split_once('-')?;
            Some(FileId { claim: claim.parse().ok()?, serial: serial.parse().ok()? })
        };
        Ok(names.iter().filter_map(id).collect())
    }

    /// Whether the number now holds these bytes, from this attempt or an earlier one.
    pub fn create(&self, number: u64, bytes: &[u8]) -> Result<bool, SnapshotStoreError> {
        if self.objects.create(&self.name(number), bytes).map_err(Failed)? {
            return Ok(true);
        }
        // S3 also refuses a create while another is under way, which may yet fail.
        let busy = || Failed(format!("another request is writing {}", self.name(number)));
        Ok(self.read(number)?.ok_or_else(busy)? == bytes)
    }

    pub fn read(&self, number: u64) -> Result<Option<Vec<u8>>, SnapshotStoreError> {
        let mut bytes = Vec::new();
        let is_found = self.objects.download(&self.name(number), &mut bytes).map_err(Failed)?;
        Ok(is_found.then_some(bytes))
    }

    pub fn upload(&self, id: FileId, from: &mut dyn Read) -> Result<(), SnapshotStoreError> {
        self.objects.upload(&self.file_name(id), from).map_err(Failed)
    }

    pub fn download(&self, id: FileId, to: &mut dyn Write) -> Result<bool, SnapshotStoreError> {
        self.objects.download(&self.file_name(id), to).map_err(Failed)
    }

    pub fn remove_state(&self, number: u64) -> Result<(), SnapshotStoreError> {
        self.objects.remove(&[self.name(number)]).map_err(Failed)
    }

    pub fn remove_files(&self, ids: &[FileId]) -> Result<(), SnapshotStoreError> {
        if ids.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = ids.iter().map(|&id| self.file_name(id)).collect();
        self.objects.remove(&names).map_err(Failed)
    }
}

pub(super) fn unusable(name: &str, fault: &str) -> SnapshotStoreError {
    SnapshotStoreError::Unusable(format!("the saved state's object {name} {fault}"))
}
