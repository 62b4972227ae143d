//! Naming, listing and removing the files of lanes.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::Disk;

const NEXT_SUFFIX: &str = "next.tmp";

pub(super) fn log_path(folder: &Path, lane: u64, start: u64) -> PathBuf {
    folder.join(format!("{lane:016x}-{start:016x}.log"))
}

pub(super) fn next_path(folder: &Path, lane: u64) -> PathBuf {
    folder.join(format!("{lane:016x}-{NEXT_SUFFIX}"))
}

/// The lanes that have any file in `folder`, in rising order. A missing folder has none.
pub fn lanes(disk: &dyn Disk, folder: &Path) -> io::Result<Vec<u64>> {
    let mut lanes: Vec<u64> = list(disk, folder)?.into_iter().map(|(lane, _)| lane).collect();
    lanes.dedup();
    Ok(lanes)
}

/// Removes the files that lie wholly before `covered`, but never the newest.
///
/// This is safe beside the lane's live writer. A power loss may bring files back, which readers
/// from `covered` on pass over, and the next trim removes.
pub fn trim(disk: &dyn Disk, folder: &Path, lane: u64, covered: u64) -> io::Result<()> {
    for pair in starts(disk, folder, lane)?.windows(2) {
        if pair[1] == covered {
            // No entry proves that the next file's name is durable, and a lane must never have none.
            disk.sync_folder(folder)?;
        }
        if pair[1] <= covered {
            ignore_missing(disk.remove_paced(&log_path(folder, lane, pair[0])))?;
        }
    }
    Ok(())
}

/// Removes a whole lane, durably.
pub fn remove(disk: &dyn Disk, folder: &Path, lane: u64) -> io::Result<()> {
    for start in starts(disk, folder, lane)? {
        ignore_missing(disk.remove(&log_path(folder, lane, start)))?;
    }
    ignore_missing(disk.remove(&next_path(folder, lane)))?;
    ignore_missing(disk.sync_folder(folder))
}

/// The start position of each of a lane's files, in rising order.
pub(super) fn starts(disk: &dyn Disk, folder: &Path, lane: u64) -> io::Result<Vec<u64>> {
    let files = list(disk, folder)?.into_iter();
    Ok(files.filter(|file| file.0 == lane).filter_map(|(_, start)| start).collect())
}

/// Each file's lane and start. A file that was still being prepared has no start.
fn list(disk: &dyn Disk, folder: &Path) -> io::Result<Vec<(u64, Option<u64>)>> {
    let names = ignore_missing(disk.list(folder))?;
    Ok(names.iter().filter_map(|name| parse_name(name)).collect())
}

fn parse_name(name: &str) -> Option<(u64, Option<u64>)> {
    let (lane, rest) = name.split_once('-')?;
    if rest == NEXT_SUFFIX {
        return Some((parse_number(lane)?, None));
    }
    Some((parse_number(lane)?, Some(parse_number(rest.strip_suffix(".log")?)?)))
}

fn parse_number(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok().filter(|number| format!("{number:016x}") == text)
}

fn ignore_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}
