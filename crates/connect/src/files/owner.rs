//! Who has written a window, and whether a revision may follow. Folders and buckets share this.

use std::collections::BTreeMap;
use std::io;

use bidtally_engine::{Revision, SinkError, Target};

use super::failed;
use super::manifest::Manifest;
use super::names::Names;

/// A look at the files of a folder or a bucket.
pub(super) trait Files {
    /// A name as an error shows it.
    fn show(&self, name: &str) -> String;

    fn exists(&self, name: &str) -> io::Result<bool>;

    /// The sorted names in a folder, which may be missing.
    fn names_in(&self, folder: &str) -> io::Result<Vec<String>>;
}

/// The file that shows a window to have been written.
pub(super) struct Claim {
    /// As an error shows it.
    pub place: String,
    /// For a data file with no manifest, this has a revision and nothing else.
    pub manifest: Manifest,
    /// Whether its writer may have stopped before the data file was in place.
    pub is_pending: bool,
}

impl Claim {
    fn taken(&self) -> SinkError {
        SinkError::Taken { revision: self.manifest.revision, place: self.place.clone() }
    }
}

/// It is an error for the claim to be someone else's.
pub(super) fn check_owner(claim: Option<Claim>, target: &Target) -> Result<(), SinkError> {
    let theirs = claim.filter(|claim| claim.manifest.writer != target.writer);
    theirs.map_or(Ok(()), |claim| Err(claim.taken()))
}

/// It is an error for the revision not to prevail over the claim.
pub(super) fn check_yields(claim: Option<&Claim>, revision: &Revision) -> Result<(), SinkError> {
    let Some(claim) = claim else { return Ok(()) };
    let prevails = if claim.manifest.writer == revision.target.writer {
        revision.number >= claim.manifest.revision
    } else {
        revision.replace && revision.number > claim.manifest.revision
    };
    if prevails { Ok(()) } else { Err(claim.taken()) }
}

/// A version is put in place once, even if a loader has taken it away since. If this one has been,
/// gives the manifest that describes it. `data_place` is its data file, if that is there.
pub(super) fn delivered_version(
    claim: Option<Claim>,
    manifest: &Manifest,
    data_place: Option<String>,
) -> Result<Option<Manifest>, SinkError> {
    let same_file = claim.filter(|claim| {
        claim.manifest.revision == manifest.revision && claim.manifest.file == manifest.file
    });
    match (same_file, data_place) {
        (Some(claim), place) if place.is_some() || !claim.is_pending => {
            Ok(Some(Manifest { closed: manifest.closed, ..claim.manifest }))
        }
        (None, Some(place)) => Err(SinkError::Taken { revision: manifest.revision, place }),
        _ => Ok(None),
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
    folder: Option<String>,
    names: Vec<String>,
}

impl Claims {
    /// The latest of the window's manifests or, if none names a writer, of its data files too.
    /// Of equals, the first counts.
    pub fn latest(
        &mut self,
        files: &dyn Files,
        rollup: &str,
        names: &Names,
        mut claims: Vec<Claim>,
    ) -> Result<Option<Claim>, SinkError> {
        if claims.iter().all(|claim| claim.manifest.writer.is_empty()) {
            let listed = self.list(files, rollup, &names.data_folder)?;
            let first = listed.partition_point(|name| *name < names.stem);
            let alike = listed[first..].iter().take_while(|name| name.starts_with(&names.stem));
            let ours = alike
                .filter_map(|name| Some((names.in_data_folder(name), names.revision_in(name)?)));
            for (name, revision) in ours.chain([(names.data_file(None), 0)]) {
                let place = files.show(&name);
                if files.exists(&name).map_err(failed("read", &place))? {
                    let manifest = Manifest { revision, ..Manifest::default() };
                    claims.push(Claim { place, manifest, is_pending: false });
                }
            }
        }
        Ok(claims.into_iter().rev().max_by_key(|claim| claim.manifest.revision))
    }

    fn list(
        &mut self,
        files: &dyn Files,
        rollup: &str,
        folder: &str,
    ) -> Result<&[String], SinkError> {
        let listing = self.listings.entry(rollup.to_owned()).or_default();
        if listing.folder.as_deref() != Some(folder) {
            let names = files.names_in(folder).map_err(failed("list", &files.show(folder)))?;
            *listing = Listing { folder: Some(folder.to_owned()), names };
        }
        Ok(&listing.names)
    }
}
