//! Writes a backup's stream to a folder, which no command takes for a data folder until it is whole.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bidtally_store::{Disk, RealDisk};

use super::frame::{self, Kind, malformed};
use crate::folder::UNFINISHED;

/// All that a stream may write in.
const FOLDERS: [&str; 8] =
    ["catalog", "journal", "keyed", "keys", "ledger", "lookups", "outbox", "segments"];
const PATH_BYTES_MAX: usize = 200;
const NOTE: &str = "This backup is being taken, or was interrupted. It cannot be restored.\n";

/// Why there is no copy.
#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// Nothing in it has been touched.
    #[error("{} is not an empty folder; a backup needs one, or a name that is free", .0.display())]
    NotEmpty(PathBuf),
    /// The destination's disk refused.
    #[error("cannot write {}: {cause}", path.display())]
    Disk {
        /// The file or folder.
        path: PathBuf,
        /// What the disk said.
        cause: io::Error,
    },
    /// The stream broke off, or is not what a server sends.
    #[error("the backup did not arrive whole: {0}")]
    Stream(String),
    /// In its words.
    #[error("the server gave the backup up: {0}")]
    Server(String),
}

/// What a whole copy holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unpacked {
    /// How many.
    pub files: u64,
    /// In all of them.
    pub bytes: u64,
}

/// A folder that is to hold a copy. Unless that is finished, dropping it removes what it wrote.
pub struct Destination {
    root: PathBuf,
    is_new: bool,
    is_whole: bool,
    _lock: Box<dyn Send + Sync>,
}

impl Destination {
    /// Takes an empty folder, or makes one that only its owner may enter.
    pub fn claim(root: &Path) -> Result<Self, UnpackError> {
        let not_empty = || UnpackError::NotEmpty(root.to_owned());
        let parent = root.parent().unwrap_or(root);
        RealDisk.create_folder(parent).map_err(failed(parent))?;
        let is_new = match DirBuilder::new().mode(0o700).create(root) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true).map_err(failed(root))?,
        };
        if !root.is_dir() {
            return Err(not_empty());
        }
        let _lock = match RealDisk.lock(root, false) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(not_empty()),
            lock => lock.map_err(failed(root))?,
        };
        if !RealDisk.list(root).map_err(failed(root))?.is_empty() {
            return Err(not_empty());
        }
        let destination = Self { root: root.to_owned(), is_new, is_whole: false, _lock };
        let mark = || {
            fs::write(root.join(UNFINISHED), NOTE)?;
            RealDisk.sync_folder(root)?;
            if is_new { RealDisk.sync_folder(parent) } else { Ok(()) }
        };
        mark().map_err(failed(root))?;
        Ok(destination)
    }

    /// Reads the stream to its end, and returns once the copy is durable.
    pub fn unpack(mut self, mut stream: impl Read) -> Result<Unpacked, UnpackError> {
        let (paths, unpacked) = self.receive(&mut stream)?;
        // The server waits for no fsync of ours.
        drop(stream);
        let above = paths.iter().flat_map(|path| path.ancestors().skip(1));
        let folders: BTreeSet<_> = above.filter(|path| path.starts_with(&self.root)).collect();
        for path in paths.iter().map(PathBuf::as_path).chain(folders) {
            File::open(path).and_then(|file| file.sync_all()).map_err(failed(path))?;
        }
        let unmarked = fs::remove_file(self.root.join(UNFINISHED));
        unmarked.and_then(|()| RealDisk.sync_folder(&self.root)).map_err(failed(&self.root))?;
        self.is_whole = true;
        Ok(unpacked)
    }

    fn receive(&self, stream: &mut dyn Read) -> Result<(Vec<PathBuf>, Unpacked), UnpackError> {
        let (mut paths, mut bytes, mut payload) = (Vec::<PathBuf>::new(), 0, Vec::new());
        let mut file = None;
        frame::take_header(stream).map_err(broken)?;
        loop {
            match frame::take(stream, &mut payload).map_err(broken)? {
                Kind::File => {
                    let path = self.root.join(checked_path(&payload).map_err(broken)?);
                    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
                    let created = made.and_then(|()| File::create_new(&path));
                    file = Some(created.map_err(failed(&path))?);
                    paths.push(path);
                }
                Kind::Data => {
                    let Some((file, path)) = file.as_mut().zip(paths.last()) else {
                        return Err(broken(malformed("it has data before any file")));
                    };
                    file.write_all(&payload).map_err(failed(path))?;
                    bytes += payload.len() as u64;
                }
                Kind::Failed => {
                    return Err(UnpackError::Server(String::from_utf8_lossy(&payload).into()));
                }
                Kind::End => {
                    let files = paths.len() as u64;
                    if payload != frame::totals(files, bytes) {
                        return Err(broken(malformed("parts of it are missing")));
                    }
                    return Ok((paths, Unpacked { files, bytes }));
                }
            }
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if self.is_whole {
            return;
        }
        let marker = self.root.join(UNFINISHED);
        // It is gone if only the last fsync failed.
        if !marker.exists() {
            let _ = fs::write(&marker, NOTE);
        }
        let mut written = FOLDERS.iter().map(|name| self.root.join(name)).filter(|it| it.exists());
        let cleared = written.try_for_each(fs::remove_dir_all);
        let cleared = cleared.and_then(|()| RealDisk.sync_folder(&self.root));
        if cleared.and_then(|()| fs::remove_file(marker)).is_ok() && self.is_new {
            let _ = fs::remove_dir(&self.root);
        }
    }
}

/// Whoever answers for the server must not choose where this process writes.
fn checked_path(bytes: &[u8]) -> io::Result<&str> {
    let is_plain = |name: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        !matches!(name, "" | "." | "..") && name.bytes().all(is_allowed)
    };
    let is_inside = |path: &&str| {
        let parts = path.split_once('/').filter(|_| path.len() <= PATH_BYTES_MAX);
        parts.is_some_and(|(first, rest)| FOLDERS.contains(&first) && rest.split('/').all(is_plain))
    };
    let path = str::from_utf8(bytes).ok().filter(is_inside);
    path.ok_or_else(|| malformed("it names a file that no data folder has"))
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> UnpackError {
    move |cause| UnpackError::Disk { path: path.to_owned(), cause }
}

fn broken(cause: io::Error) -> UnpackError {
    UnpackError::Stream(match cause.kind() {
        ErrorKind::UnexpectedEof => "it ends early".to_owned(),
        _ => cause.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "4254424b010000000106000000d283d3606b6579732f6102020000002f358f65686904100000009e40aa5601000000000000000200000000000000";

    fn stream_of(path: &str, files: u64) -> Vec<u8> {
        let mut stream = frame::HEADER.to_vec();
        frame::put(&mut stream, Kind::File, path.as_bytes());
        frame::put(&mut stream, Kind::Data, b"hi");
        frame::put(&mut stream, Kind::End, &frame::totals(files, 2));
        stream
    }

    #[test]
    fn a_backup_stream_keeps_its_bytes() {
        let (folder, stream) = (tempfile::tempdir().unwrap(), stream_of("keys/a", 1));
        assert_eq!(stream.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), VERSION_1);
        let unpacked = Destination::claim(folder.path()).unwrap().unpack(&stream[..]).unwrap();
        assert_eq!(unpacked, Unpacked { files: 1, bytes: 2 });
        assert_eq!(RealDisk.list(folder.path()).unwrap(), ["keys"]);
        assert_eq!(fs::read(folder.path().join("keys/a")).unwrap(), b"hi");
    }

    #[test]
    fn a_backup_that_is_cut_changed_or_strays_leaves_nothing() {
        let (folder, whole) = (tempfile::tempdir().unwrap(), stream_of("keys/a", 1));
        let mut streams = vec![stream_of("keys/a", 2)];
        let absolute = folder.path().join("a").display().to_string();
        let strays = ["../a", "keys/../../a", &absolute, "keys//a", "keys", "node.json", "x/a"];
        streams.extend(strays.map(|path| stream_of(path, 1)));
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            streams.extend([changed, whole[..index].to_vec()]);
        }
        for stream in streams {
            let destination = Destination::claim(&folder.path().join("copy")).unwrap();
            assert!(matches!(destination.unpack(&stream[..]), Err(UnpackError::Stream(_))));
            assert_eq!(RealDisk.list(folder.path()).unwrap(), [""; 0]);
        }
    }
}
