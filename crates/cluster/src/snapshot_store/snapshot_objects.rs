//! One partition's objects, by number.

use std::io::{Read, Write};
use std::sync::Arc;

use bidtally_connector::Objects;

use super::SnapshotError::{self, Failed};
use super::format::FileId;
use crate::protocol::Partition;

/// The digits in an object's name. All have as many, so that they sort as numbers do.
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

    /// The numbers of claims and states, in order.
    pub fn numbers(&self) -> Result<Vec<u64>, SnapshotError> {
        let names = self.objects.list(&self.partition.to_string()).map_err(Failed)?;
        let names = names.iter().filter(|name| name.len() == DIGITS);
        Ok(names.filter_map(|name| name.parse().ok()).collect())
    }

    pub fn file_ids(&self) -> Result<Vec<FileId>, SnapshotError> {
        let names = self.objects.list(&format!("{}/files", self.partition)).map_err(Failed)?;
        let id = |name: &String| {
            let (claim, serial) = name.split_once('-')?;
            Some(FileId { claim: claim.parse().ok()?, serial: serial.parse().ok()? })
        };
        Ok(names.iter().filter_map(id).collect())
    }

    /// Whether the number now holds these bytes, from this attempt or an earlier one.
    pub fn create(&self, number: u64, bytes: &[u8]) -> Result<bool, SnapshotError> {
        if self.objects.create(&self.name(number), bytes).map_err(Failed)? {
            return Ok(true);
        }
        // S3 also refuses a create while another is under way, which may yet fail.
        let busy = || Failed(format!("another request is writing {}", self.name(number)));
        Ok(self.read(number)?.ok_or_else(busy)? == bytes)
    }

    pub fn read(&self, number: u64) -> Result<Option<Vec<u8>>, SnapshotError> {
        self.objects.fetch(&self.name(number)).map_err(Failed)
    }

    pub fn upload(&self, id: FileId, from: &mut dyn Read) -> Result<(), SnapshotError> {
        self.objects.upload(&self.file_name(id), from).map_err(Failed)
    }

    pub fn download(&self, id: FileId, to: &mut dyn Write) -> Result<bool, SnapshotError> {
        self.objects.download(&self.file_name(id), to).map_err(Failed)
    }

    pub fn remove_state(&self, number: u64) -> Result<(), SnapshotError> {
        self.objects.remove(&[self.name(number)]).map_err(Failed)
    }

    pub fn remove_files(&self, ids: &[FileId]) -> Result<(), SnapshotError> {
        if ids.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = ids.iter().map(|&id| self.file_name(id)).collect();
        self.objects.remove(&names).map_err(Failed)
    }
}

pub(super) fn unusable(name: &str, fault: &str) -> SnapshotError {
    SnapshotError::Unusable(format!("the saved state's object {name} {fault}"))
}
