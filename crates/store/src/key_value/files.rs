//! What `lsm-tree` leaves undone in its folder: checking the manifest, and removing stray files.
//!
//! ```text
//! current    the number of the manifest in force, and its XXH3-128
//! vN         a manifest: the tables of each run of each level
//! tables/N   a sorted table, with a checksum on each block
//! ```

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::{Disk, RealDisk};
use lsm_tree::TableId;
use lsm_tree::file::{CURRENT_VERSION_FILE, TABLES_FOLDER};
use xxhash_rust::xxh3::xxh3_128;

/// A sound table has fewer than ten sections.
const SECTIONS_MAX: u32 = 1000;

fn damaged(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged: {cause}"))
}

pub fn to_io(error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(cause) => match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::NotFound => damaged(cause.to_string()),
            // The system refuses to seek to where a damaged trailer points.
            ErrorKind::InvalidInput if cause.raw_os_error().is_some() => damaged(cause.to_string()),
            _ => cause,
        },
        lsm_tree::Error::ChecksumMismatch { .. } => damaged("a block fails its checksum".into()),
        lsm_tree::Error::Unrecoverable => damaged("a table is missing or unreadable".into()),
        other => damaged(format!("{other:?}")),
    }
}

/// The error with the folder's name, and of the same kind.
#[cold]
pub fn named(folder: &Path, error: lsm_tree::Error) -> io::Error {
    let cause = to_io(error);
    io::Error::new(cause.kind(), format!("the ledger's store in {}: {cause}", folder.display()))
}

/// The manifest's number and checksum.
pub fn manifest_in_force(folder: &Path) -> io::Result<(u64, u128)> {
    let bytes = fs::read(folder.join(CURRENT_VERSION_FILE))?;
    let parsed = bytes.split_first_chunk().and_then(|(number, rest)| {
        Some((u64::from_le_bytes(*number), u128::from_le_bytes(*rest.first_chunk()?)))
    });
    parsed.ok_or_else(|| damaged(format!("`{CURRENT_VERSION_FILE}` is cut short")))
}

/// The tree believes any manifest, and removes the tables that it does not name.
pub fn check(folder: &Path) -> io::Result<()> {
    let tables = match fs::read_dir(folder.join(TABLES_FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        tables => tables?.collect::<io::Result<_>>()?,
    };
    let is_unsafe = |path: &Path| path.is_dir() || section_count(path) > Some(SECTIONS_MAX);
    if let Some(table) = tables.iter().find(|table| is_unsafe(&table.path())) {
        return Err(damaged(format!("{} is not a table", table.path().display())));
    }
    let (number, checksum) = match manifest_in_force(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound && tables.is_empty() => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(damaged(format!("`{CURRENT_VERSION_FILE}` is missing")));
        }
        in_force => in_force?,
    };
    if xxh3_128(&fs::read(folder.join(format!("v{number}")))?) != checksum {
        return Err(damaged(format!("the manifest `v{number}` fails its checksum")));
    }
    Ok(())
}

/// The tree allocates for a table's list of sections before it checks the list.
fn section_count(table: &Path) -> Option<u32> {
    let (file, mut bytes) = (RealDisk.open(table).ok()?, [0; 8]);
    // A table ends with the list's offset and length.
    file.read_at(file.size().ok()?.checked_sub(16)?, &mut bytes).ok()?;
    file.read_at(u64::from_le_bytes(bytes), &mut bytes).ok()?;
    Some(u32::from_le_bytes(bytes.strip_prefix(b"TOC!")?.try_into().ok()?))
}

/// A crash can leave the next `current` under its temporary name.
pub fn remove_temporary(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

pub fn remove_tables_but(folder: &Path, used: &[TableId]) -> io::Result<()> {
    for entry in fs::read_dir(folder.join(TABLES_FOLDER))? {
        let entry = entry?;
        let id = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if id.is_some_and(|id| !used.contains(&id)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
