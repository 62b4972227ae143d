//! Keeps a partition's state in the object store, where only its latest owner can add to it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bidtally_store::{Disk, File};

use super::{Objects, Partition};

/// A partition's state at one moment. Paths are from the partition's folder.
#[derive(Default)]
pub(crate) struct Image {
    /// The catalog.
    pub head: Vec<u8>,
    /// Small files that may differ from one image to the next.
    pub small_files: BTreeMap<String, Vec<u8>>,
    /// Files that never change. Each is uploaded once, by its path.
    pub files: BTreeMap<String, Arc<dyn File>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum VaultError {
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
pub(crate) struct Vault {}

impl Vault {
    /// Shuts out every earlier owner, and then writes the files of the latest image under `folder`,
    /// which is empty. Gives that image's head, or `None` if there has never been one.
    ///
    /// With one thread, neither this nor a save starts any.
    pub fn take_over(
        _objects: Arc<dyn Objects>,
        _partition: Partition,
        _node: &str,
        (_disk, _folder): (&dyn Disk, &Path),
        _threads: usize,
        _seed: u64,
    ) -> Result<(Self, Option<Vec<u8>>), VaultError> {
        Err(VaultError::Unusable("unwritten".into()))
    }

    /// Higher than that of every earlier owner.
    pub fn claim(&self) -> u64 {
        0
    }

    /// Makes an image the latest. After [`VaultError::Failed`] the latest is this one or the one
    /// before, and the next call may bring a newer one.
    pub fn save(&mut self, _image: &Image) -> Result<(), VaultError> {
        Err(VaultError::Unusable("unwritten".into()))
    }
}
