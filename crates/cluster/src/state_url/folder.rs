//! Objects as files in a folder that every node has mounted.
//!
//! An object is written and synced under a hidden name, and then gets its own. To create one is to
//! link it, which fails if the name is taken, on NFS as on a local disk. Nothing is ever locked, so
//! a paused process holds nobody up. Only the user that the nodes run as may read the files.

use std::fs::{self, DirEntry, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bidtally_connector::Objects;
use bidtally_store::{Disk, RealDisk, random_seed};

const DRAFT_PREFIX: &str = ".draft-";
/// An older draft was left by a crash. If its writer is only paused, that write fails.
const DRAFT_AGE_MAX: Duration = Duration::from_secs(3600);
const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct SharedFolder {
    root: PathBuf,
}

/// A synced file under a hidden name, which is removed when this is dropped.
struct Draft(PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl SharedFolder {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Does something with a name's path, and adds both to an error.
    fn at<T>(
        &self,
        verb: &str,
        name: &str,
        act: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, String> {
        if name.split('/').any(|step| step.is_empty() || step.starts_with('.')) {
            return Err(format!("cannot {verb} `{name}`, which is not an object's name"));
        }
        let path = self.root.join(name);
        act(&path).map_err(|error| format!("cannot {verb} {}: {error}", path.display()))
    }
}

impl Objects for SharedFolder {
    fn create(&self, name: &str, mut bytes: &[u8]) -> Result<bool, String> {
        self.at("create", name, |path| {
            let draft = write_draft(folder_of(path), &mut bytes)?;
            let is_new = match fs::hard_link(&draft.0, path) {
                Ok(()) => true,
                // NFS repeats a request whose reply was lost, and reports the repeat's failure.
                Err(_) if fs::metadata(&draft.0).is_ok_and(|draft| draft.nlink() == 2) => true,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
                Err(error) => return Err(error),
            };
            drop(draft);
            // Whoever took the name may have died before this step.
            RealDisk.sync_folder(folder_of(path))?;
            Ok(is_new)
        })
    }

    fn upload(&self, name: &str, from: &mut dyn Read) -> Result<(), String> {
        self.at("write", name, |path| {
            let draft = write_draft(folder_of(path), from)?;
            fs::rename(&draft.0, path)?;
            RealDisk.sync_folder(folder_of(path))
        })
    }

    fn download(&self, name: &str, to: &mut dyn Write) -> Result<bool, String> {
        self.at("read", name, |path| {
            let Some(file) = if_found(File::open(path))? else { return Ok(false) };
            io::copy(&mut io::BufReader::with_capacity(BUFFER_BYTES, file), to).map(|_| true)
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<String>, String> {
        self.at("list", folder, |path| {
            let mut names = Vec::new();
            for entry in if_found(fs::read_dir(path))?.into_iter().flatten() {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.starts_with(DRAFT_PREFIX) {
                    remove_if_old(&entry);
                } else if !name.starts_with('.') && !entry.file_type().is_ok_and(|it| it.is_dir()) {
                    names.push(name);
                }
            }
            names.sort_unstable();
            Ok(names)
        })
    }

    fn remove(&self, names: &[String]) -> Result<(), String> {
        for (index, name) in names.iter().enumerate() {
            self.at("remove", name, |path| {
                if_found(fs::remove_file(path))?;
                let next = names.get(index + 1).map(|next| self.root.join(next));
                if next.is_none_or(|next| folder_of(&next) != folder_of(path)) {
                    if_found(RealDisk.sync_folder(folder_of(path)))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn write_draft(folder: &Path, from: &mut dyn Read) -> io::Result<Draft> {
    let path = folder.join(format!("{DRAFT_PREFIX}{:016x}", random_seed()));
    let open = || File::options().write(true).create_new(true).mode(0o600).open(&path);
    let file = match if_found(open())? {
        Some(file) => file,
        None => RealDisk.create_folder(folder).and_then(|()| open())?,
    };
    let draft = Draft(path);
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, &file);
    io::copy(from, &mut writer)?;
    writer.flush()?;
    file.sync_all()?;
    Ok(draft)
}

fn remove_if_old(draft: &DirEntry) {
    let age = draft.metadata().and_then(|draft| draft.modified()).map(|time| time.elapsed());
    if matches!(age, Ok(Ok(age)) if age > DRAFT_AGE_MAX) {
        let _ = fs::remove_file(draft.path());
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
