//! Hidden files that are written whole and synced before they get their real names.
//!
//! A writer locks the first free folder of `.staging/0`, `.staging/1` and so on. Names are thus
//! fixed, writers never share a file, and the next write reuses what a crash left behind.
//!
//! The nodes of a cluster may not see each other's locks. Each of their files has a new name in
//! `.staging/parts`, and what a crash left there is removed once it is a day old.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use bidtally_connector::SinkError;
use bidtally_store::{Disk, FileWriter, random_seed};

use super::failed;

/// Past this many writers at once, the next waits.
const SLOTS: usize = 256;
const APART: &str = ".staging/parts";
const ABANDONED_AFTER_SECONDS: i64 = 24 * 60 * 60;

/// Two names that no other writer has. Dropping it removes what was not renamed.
pub(super) struct Staging<'a> {
    disk: &'a dyn Disk,
    pub data: PathBuf,
    pub manifest: PathBuf,
    lock: Option<Box<dyn Send + Sync>>,
}

impl<'a> Staging<'a> {
    pub fn lock(disk: &'a dyn Disk, root: &Path) -> Result<Self, SinkError> {
        let mut slot = 0;
        loop {
            let folder = root.join(format!(".staging/{slot}"));
            slot += 1;
            let mut locked = disk.lock(&folder, slot == SLOTS);
            // Making sure of a folder costs an fsync, so it is done only when needed.
            if locked.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                disk.create_folder(&folder).map_err(failed("create", &folder))?;
                locked = disk.lock(&folder, slot == SLOTS);
            }
            match locked {
                Err(error) if error.kind() == ErrorKind::WouldBlock && slot < SLOTS => {}
                Err(error) => return Err(failed("lock", &folder)(error)),
                Ok(lock) => {
                    let (data, manifest) = (folder.join(".data"), folder.join(".manifest"));
                    return Ok(Self { disk, data, manifest, lock: Some(lock) });
                }
            }
        }
    }

    /// Makes up two names in `.staging/parts`, for a node of a cluster. It takes no lock.
    pub fn apart(disk: &'a dyn Disk, root: &Path) -> Result<Self, SinkError> {
        let (folder, now) = (root.join(APART), jiff::Timestamp::now());
        disk.create_folder(&folder).map_err(failed("create", &folder))?;
        let stem = format!(".{}-{:016x}{:016x}", now.as_second(), random_seed(), random_seed());
        let [data, manifest] = ["data", "manifest"].map(|end| folder.join(format!("{stem}.{end}")));
        Ok(Self { disk, data, manifest, lock: None })
    }

    /// Two more names that no other writer has, for one window of a group.
    pub fn numbered(&self, index: usize) -> [PathBuf; 2] {
        [&self.data, &self.manifest].map(|path| {
            let mut name = path.clone().into_os_string();
            name.push(format!("-{index}"));
            PathBuf::from(name)
        })
    }

    /// Removes the files that a crash during a group has left in a locked folder.
    pub fn clear(&self) {
        let Some(folder) = self.data.parent().filter(|_| self.lock.is_some()) else { return };
        for name in self.disk.list(folder).unwrap_or_default() {
            let _ = self.disk.remove(&folder.join(name));
        }
    }

    /// Fills the data file, and returns what `fill` does.
    pub fn write_data<T>(
        &self,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut out = FileWriter::paced(self.disk.create(&self.data)?);
        let filled = fill(&mut out)?;
        out.file().sync()?;
        Ok(filled)
    }

    pub fn write_manifest(&self, json: &[u8]) -> io::Result<()> {
        let file = self.disk.create(&self.manifest)?;
        file.write_at(0, json)?;
        file.sync()
    }
}

/// Removes what crashes have left. Should its writer be alive after all, it fails and tries again.
pub(super) fn sweep(disk: &dyn Disk, root: &Path) {
    let (folder, now) = (root.join(APART), jiff::Timestamp::now().as_second());
    let made = |name: &str| name.strip_prefix('.')?.split_once('-')?.0.parse::<i64>().ok();
    for name in disk.list(&folder).unwrap_or_default() {
        if made(&name).is_some_and(|made| made < now - ABANDONED_AFTER_SECONDS) {
            let _ = disk.remove(&folder.join(name));
        }
    }
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        // Usually both are gone. After a failure, this gives a full disk its space back.
        for path in [&self.data, &self.manifest] {
            let _ = self.disk.remove(path);
        }
    }
}
