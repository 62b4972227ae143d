//! The name that a sink's folder or prefix keeps, so that a cluster's nodes can compare theirs.

use bidtally_engine::{SinkError, random_seed};

use super::marker::PATIENCE;
use super::owner::Files;

const FOLDER: &str = "_manifests";
const NAME: &str = "_manifests/.sink-id";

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
