//! Finds out who has written a window, and at which revision.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use bidtally_engine::SinkError;
use bidtally_store::Disk;

use super::failed;
use super::manifest::Manifest;
use super::names::Names;

/// The file that shows a window to have been written.
pub(super) struct Claim {
    pub path: PathBuf,
    /// For a data file with no manifest, this has a revision and nothing else.
    pub manifest: Manifest,
    /// Whether its writer may have stopped before the data file was in place.
    pub is_pending: bool,
}

impl Claim {
    pub fn taken(&self) -> SinkError {
        let place = self.path.display().to_string();
        SinkError::Taken { revision: self.manifest.revision, place }
    }
}

/// Looks up claims.
#[derive(Default)]
pub(super) struct Claims {
    /// By rollup, the data folder that was last listed. A folder may hold a day of one-second
    /// windows, so listing it for each would take quadratic time.
    listings: BTreeMap<String, Listing>,
}

#[derive(Default)]
struct Listing {
    folder: PathBuf,
    names: Vec<String>,
}

impl Claims {
    /// The window's latest claim. `usual_file` is its data file's path, if it has no version.
    pub fn find(
        &mut self,
        disk: &dyn Disk,
        rollup: &str,
        names: &Names,
        usual_file: &Path,
    ) -> Result<Option<Claim>, SinkError> {
        let read = |path: PathBuf, is_pending| -> Result<_, SinkError> {
            let manifest = Manifest::read(disk, &path).map_err(failed("read", &path))?;
            Ok(manifest.map(|manifest| Claim { path, manifest, is_pending }))
        };
        // In this order, a rename from one to the other cannot hide both.
        let mut claims = Vec::new();
        claims.extend(read(names.pending_manifest(), true)?);
        claims.extend(read(names.manifest(), false)?);

        if claims.iter().all(|claim| claim.manifest.writer.is_empty()) {
            let listed = self.list(disk, rollup, &names.data_folder)?;
            let first = listed.partition_point(|name| *name < names.stem);
            let ours = listed[first..].iter().take_while(|name| name.starts_with(&names.stem));
            let ours = ours.map(|name| (names.data_folder.join(name), names.revision_in(name)));
            for (path, revision) in ours.chain([(usual_file.to_owned(), 0)]) {
                if exists(disk, &path)? {
                    let manifest = Manifest { revision, ..Manifest::default() };
                    claims.push(Claim { path, manifest, is_pending: false });
                }
            }
        }
        Ok(claims.into_iter().rev().max_by_key(|claim| claim.manifest.revision))
    }

    fn list(
        &mut self,
        disk: &dyn Disk,
        rollup: &str,
        folder: &Path,
    ) -> Result<&[String], SinkError> {
        let listing = self.listings.entry(rollup.to_owned()).or_default();
        if listing.folder != folder {
            let names = match disk.list(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                listed => listed.map_err(failed("list", folder))?,
            };
            *listing = Listing { folder: folder.to_owned(), names };
        }
        Ok(&listing.names)
    }
}

pub(super) fn exists(disk: &dyn Disk, path: &Path) -> Result<bool, SinkError> {
    match disk.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        opened => opened.map(|_| true).map_err(failed("read", path)),
    }
}
