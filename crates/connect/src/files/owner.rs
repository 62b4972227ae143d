//! Who has written a window, and whether a revision may follow. Folders and buckets share this.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use bidtally_connector::{Holder, Revision, SinkError, Target};

use super::bucket::Seen;
use super::failed;
use super::manifest::Manifest;
use super::names::{MANIFESTS, Names};

/// The files of a folder or a bucket.
pub(super) trait Files {
    /// A name as an error shows it.
    fn show(&self, name: &str) -> String;

    fn exists(&self, name: &str) -> io::Result<bool>;

    /// Like [`Self::exists`], with an error that names the file.
    fn has(&self, name: &str) -> Result<bool, SinkError> {
        self.exists(name).map_err(failed("read", &self.show(name)))
    }

    /// What tells a file from any other that has had its name, if it is there.
    fn tag(&self, name: &str) -> io::Result<Option<String>>;

    /// The sorted names in a folder, which may be missing.
    fn names_in(&self, folder: &str) -> io::Result<Vec<String>>;

    /// The names of the folders in a folder, which may be missing. Files may be among them.
    fn folders_in(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Copies a file of any size, and says whether it is there.
    fn copy(&self, name: &str, to: &mut dyn Write) -> io::Result<bool>;

    /// Reads a small file, if it is there.
    fn fetch(&self, name: &str) -> Result<Option<(Vec<u8>, Seen)>, SinkError>;

    /// Writes a small file. A bucket gives `false` if it is no longer as it was seen.
    fn store_if(&self, name: &str, bytes: Vec<u8>, seen: &Seen) -> Result<bool, SinkError>;

    /// Removes a file, if it is there.
    fn discard(&self, name: &str) -> Result<(), SinkError>;

    /// Where a manifest goes before its data file has its name.
    fn claim_name(&self, names: &Names) -> String;

    /// Whether a data file that is missing under a manifest was removed by a writer.
    fn was_cleared(&self, _names: &Names) -> Result<bool, SinkError> {
        Ok(false)
    }

    /// Where [`Self::store_if`] has no condition: locks a folder, or waits a while in vain.
    fn take_turn(&self, _folder: &str, _patience: Duration) -> Result<Option<Lock>, SinkError> {
        Ok(None)
    }
}

pub(super) type Lock = Box<dyn Send + Sync>;

/// The file that shows a window to have been written.
#[derive(Default)]
pub(super) struct Claim {
    /// The file's path or URL, for errors.
    pub place: String,
    /// For a data file with no manifest, this has a revision and nothing else.
    pub manifest: Manifest,
    /// Whether its writer may have stopped before the data file was in place.
    pub is_pending: bool,
    /// Only for a data file with no manifest: the manifest of another rollup that names the file,
    /// or else one that has its name and nothing else.
    pub origin: Option<Box<Manifest>>,
}

impl Claim {
    pub fn of_manifest(place: String, json: &[u8], is_pending: bool) -> Self {
        Self { place, manifest: Manifest::parse(json), is_pending, origin: None }
    }

    pub fn taken(&self, target: &Target) -> SinkError {
        let Manifest { writer, parts, .. } = self.origin.as_deref().unwrap_or(&self.manifest);
        let other_rollup = self.origin.as_ref().map(|origin| origin.rollup.clone());
        let holder = Holder {
            writer: writer.clone(),
            is_own: writer == target.writer,
            is_cluster: *parts > 1,
            other_rollup: other_rollup.filter(|name| !name.is_empty()),
        };
        SinkError::Taken { revision: self.manifest.revision, place: self.place.clone(), holder }
    }

    /// Whether the same writer made it, with the same number of parts.
    pub fn is_of(&self, target: &Target) -> bool {
        self.manifest.writer == target.writer && self.manifest.parts.max(1) == target.part.count
    }

    /// A lone node's window yields to the cluster that the node has become.
    pub fn yields_to(&self, revision: &Revision) -> bool {
        let Manifest { writer, parts, revision: stored, .. } = &self.manifest;
        let (target, is_no_lower) = (&revision.target, revision.number >= *stored);
        if self.is_of(target) {
            return is_no_lower;
        }
        (writer == target.writer && *parts <= 1 && is_no_lower)
            || (revision.replace && (target.part.count > 1 || revision.number > *stored))
    }
}

pub(super) fn manifest_at(
    files: &dyn Files,
    name: &str,
    is_pending: bool,
) -> Result<Option<Claim>, SinkError> {
    Ok(files.fetch(name)?.map(|(json, _)| Claim::of_manifest(files.show(name), &json, is_pending)))
}

/// Reads the pending manifest before the final one, so that a rename cannot hide both.
pub(super) fn claims_on(files: &dyn Files, names: &Names) -> Result<Vec<Claim>, SinkError> {
    let pending = manifest_at(files, &files.claim_name(names), true)?;
    Ok(pending.into_iter().chain(manifest_at(files, &names.manifest(), false)?).collect())
}

/// The claim with the highest revision. Of several, it is the first.
pub(super) fn latest_of(claims: Vec<Claim>) -> Option<Claim> {
    claims.into_iter().rev().max_by_key(|claim| claim.manifest.revision)
}

/// A revision on its way in.
pub(super) struct Entry<'a> {
    pub revision: &'a Revision<'a>,
    /// Whether it comes from a partition of a cluster.
    pub is_joined: bool,
    /// For one part of several, the highest revision that another writer has had there.
    pub above: u64,
}

impl Entry<'_> {
    /// It is an error for the revision not to prevail over the claim on its part.
    pub fn check(&self, claim: Option<&Claim>) -> Result<(), SinkError> {
        let Self { revision, is_joined, .. } = *self;
        let Some(claim) = claim else { return Ok(()) };
        let (target, place) = (&revision.target, claim.place.clone());
        if target.part.count > 1 && !claim.is_of(target) {
            if claim.manifest.parts == 1 {
                return Err(SinkError::Failed(format!("{place} changed while it was written")));
            }
            // The window is this writer's, so any other claim on the part is a stray.
            return Ok(());
        }
        if claim.yields_to(revision) {
            Ok(())
        } else if is_joined && claim.is_of(target) {
            Err(SinkError::Superseded { revision: claim.manifest.revision, place })
        } else {
            Err(claim.taken(target))
        }
    }

    /// Whether a revision with no rows must remove a data file. A part loses no rows, and so a
    /// former owner must not remove what may by now be a later one's.
    pub fn removes_data(&self, claim: Option<&Claim>) -> bool {
        !self.is_joined
            || claim.is_some_and(|claim| {
                claim.manifest.file.is_some() || !claim.is_of(&self.revision.target)
            })
    }

    /// A version is put in place once, even if a loader has taken it away since. If this one has
    /// been, gives the manifest that describes it. `data_place` is its data file, if that is there.
    pub fn delivered_version(
        &self,
        claim: Option<Claim>,
        manifest: &Manifest,
        data_place: Option<String>,
    ) -> Result<Option<Manifest>, SinkError> {
        // A former owner may have replaced the manifest that named the file.
        let is_own_file = self.is_joined
            && match self.revision.target.part.count {
                1 => claim.as_ref().is_some_and(|claim| claim.is_of(&self.revision.target)),
                _ => manifest.revision > self.above,
            };
        let same_file = claim.filter(|claim| {
            claim.manifest.revision == manifest.revision && claim.manifest.file == manifest.file
        });
        match (same_file, data_place) {
            (Some(claim), place) if place.is_some() || !claim.is_pending => {
                Ok(Some(claim.manifest.restated_as(manifest)))
            }
            (None, Some(_)) if is_own_file => Ok(Some(manifest.clone())),
            (None, Some(place)) => Err(SinkError::Taken {
                revision: manifest.revision,
                place,
                holder: Holder::default(),
            }),
            _ => Ok(None),
        }
    }
}

/// The manifest of another rollup that names a data file, as after a rename under a `path` without
/// `{rollup}`. The file is in the way whoever wrote it, so what cannot be read is passed over.
fn origin_of(files: &dyn Files, target: &Target, names: &Names, file: &str) -> Option<Manifest> {
    let rollups = files.folders_in(MANIFESTS).ok()?;
    let others = rollups.iter().filter(|rollup| **rollup != target.rollup.name);
    let candidates = others.flat_map(|rollup| names.manifests_of(rollup, target.window));
    let mut manifests =
        candidates.filter_map(|name| Some(Manifest::parse(&files.fetch(&name).ok()??.0)));
    manifests.find(|manifest| manifest.file.as_deref() == Some(file))
}

/// Looks up claims.
#[derive(Default)]
pub(super) struct Claims {
    /// By rollup and part, the data folder that was last listed. A folder may hold a day of one-second
    /// windows, so listing it for each would take quadratic time.
    listings: BTreeMap<(String, u32), Listing>,
}

#[derive(Default)]
struct Listing {
    folder: Option<String>,
    names: Vec<String>,
}

impl Claims {
    /// The latest of the window's manifests or, if none names a writer, of its data files too.
    pub fn latest(
        &mut self,
        files: &dyn Files,
        target: &Target,
        part: u32,
        names: &Names,
        mut claims: Vec<Claim>,
    ) -> Result<Option<Claim>, SinkError> {
        if claims.iter().all(|claim| claim.manifest.writer.is_empty()) {
            let listed = self.list(files, (&target.rollup.name, part), &names.data_folder)?;
            let first = listed.partition_point(|name| *name < names.stem);
            let alike = listed[first..].iter().take_while(|name| name.starts_with(&names.stem));
            let ours = alike
                .filter_map(|name| Some((names.in_data_folder(name), names.revision_in(name)?)));
            for (name, revision) in ours.chain([(names.data_file(None), 0)]) {
                if files.has(&name)? {
                    let place = files.show(&name);
                    let manifest = Manifest { revision, ..Manifest::default() };
                    let origin = origin_of(files, target, names, &name);
                    let unnamed = Manifest { file: Some(name), ..Manifest::default() };
                    let origin = Some(Box::new(origin.unwrap_or(unnamed)));
                    claims.push(Claim { place, manifest, is_pending: false, origin });
                }
            }
        }
        Ok(latest_of(claims))
    }

    fn list(
        &mut self,
        files: &dyn Files,
        (rollup, part): (&str, u32),
        folder: &str,
    ) -> Result<&[String], SinkError> {
        let listing = self.listings.entry((rollup.to_owned(), part)).or_default();
        if listing.folder.as_deref() != Some(folder) {
            let names = files.names_in(folder).map_err(failed("list", &files.show(folder)))?;
            *listing = Listing { folder: Some(folder.to_owned()), names };
        }
        Ok(&listing.names)
    }
}
