//! The name that a sink's folder or prefix keeps, so that a cluster's nodes can compare theirs.
//!
//! A copy of a folder has the same name, so a folder also gets proofs: files that are newer than
//! any copy. Each has a new name, since a shared file system may cache an old file's content.

use bidtally_connector::SinkError;
use bidtally_store::random_seed;

use super::failed;
use super::marker::PATIENCE;
use super::owner::Files;

const FOLDER: &str = "_manifests";
const NAME: &str = "_manifests/.sink-id";
const PROOF_PREFIX: &str = ".sink-proof-";

/// Reads the name, or makes one up if there is none.
pub(super) fn read_or_make(files: &dyn Files) -> Result<Option<String>, SinkError> {
    let read = || {
        let found = files.fetch(NAME)?;
        Ok::<_, SinkError>(found.map(|(text, _)| String::from_utf8_lossy(&text).trim().to_owned()))
    };
    if let found @ Some(_) = read()? {
        return Ok(found);
    }
    // Nodes that start together must end up with one name.
    let _turn = files.take_turn(FOLDER, PATIENCE)?;
    if read()?.is_none() {
        files.store_if(NAME, format!("{:016x}\n", random_seed()).into_bytes(), &None)?;
    }
    read()
}

pub(super) fn leave_proof(files: &dyn Files, kept: Option<&str>) -> Result<String, SinkError> {
    let names = files.names_in(FOLDER).map_err(failed("list", &files.show(FOLDER)))?;
    let proofs = names.iter().filter_map(|name| name.strip_prefix(PROOF_PREFIX));
    proofs.filter(|&it| Some(it) != kept).try_for_each(|old| files.discard(&path_of(old)))?;
    let proof = format!("{:016x}", random_seed());
    files.store_if(&path_of(&proof), Vec::new(), &None).map(|_| proof)
}

pub(super) fn has_proof(files: &dyn Files, proof: &str) -> Result<bool, SinkError> {
    files.fetch(&path_of(proof)).map(|found| found.is_some())
}

fn path_of(proof: &str) -> String {
    format!("{FOLDER}/{PROOF_PREFIX}{proof}")
}
