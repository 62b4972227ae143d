//! The operating system's disk.

#[cfg(target_os = "linux")]
mod direct;
#[cfg(target_os = "linux")]
mod whole;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Disk, File};

const REMOVAL_PAUSE_MAX: Duration = Duration::from_millis(10);

/// The real file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(create(path)?))
    }

    #[cfg(target_os = "linux")]
    fn create_log(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = create(path)?;
        Ok(match direct::open(&file, path) {
            Some(direct) => Arc::new(direct::Log::new(file, direct)),
            None => Arc::new(file),
        })
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(fs::File::open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    /// Removing is slow where the device discards the blocks at once, and then no fsync gets by.
    fn remove_paced(&self, path: &Path) -> io::Result<()> {
        let start = Instant::now();
        self.remove(path)?;
        std::thread::sleep(start.elapsed().min(REMOVAL_PAUSE_MAX));
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(or_current(folder))? {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        names.sort_unstable();
        Ok(names)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let Some(parent) = folder.parent() else { return Ok(()) };
        if folder.is_dir() {
            // A process may have died between making this folder and syncing its parent. It may
            // also be an old one whose parent we may not open, so a failure here is no error.
            let _ = self.sync_folder(parent);
            return Ok(());
        }
        self.create_folder(parent)?;
        match fs::create_dir(folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            Err(_) if !folder.is_dir() => Err(ErrorKind::NotADirectory.into()),
            _ => self.sync_folder(parent),
        }
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        fs::File::open(or_current(folder))?.sync_all()
    }

    #[cfg(target_os = "linux")]
    fn file_system(&self, folder: &Path) -> Option<Box<dyn crate::FileSystem>> {
        Some(Box::new(whole::Whole::open(or_current(folder))?))
    }

    fn lock(&self, folder: &Path, wait: bool) -> io::Result<Box<dyn Send + Sync>> {
        let handle = fs::File::open(or_current(folder))?;
        loop {
            let outcome = if wait { handle.lock() } else { handle.try_lock().map_err(Into::into) };
            match outcome {
                Ok(()) => return Ok(Box::new(handle)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// The parent of a bare name is the empty path, which the system does not take.
fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

fn create(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).write(true).create(true).truncate(true).open(path)
}

impl File for fs::File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    #[cfg(target_os = "linux")]
    fn read_cached_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        match preadv2(self, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT) {
            Ok(count) if count == buffer.len() => Ok(count),
            Ok(_) | Err(Errno::AGAIN) => Err(ErrorKind::WouldBlock.into()),
            // Some file systems cannot tell what is cached.
            Err(_) => File::read_at(self, offset, buffer),
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn tag(&self) -> io::Result<String> {
        let facts = self.metadata()?;
        let (seconds, nanos) = (facts.mtime(), facts.mtime_nsec());
        Ok(format!("{:x}-{:x}-{seconds:x}-{nanos:x}", facts.ino(), facts.len()))
    }

    fn reserve(&self, len: u64) -> io::Result<()> {
        let size = self.size()?;
        if len <= size {
            return Ok(());
        }
        allocate(self, size, len).inspect_err(|_| {
            // A failed attempt may keep what it got, which is the last free space on the disk.
            let _ = self.set_len(size);
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

#[cfg(target_os = "linux")]
fn allocate(file: &fs::File, from: u64, to: u64) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::{Errno, retry_on_intr};

    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), from, to - from)) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => write_zeros(file, from, to),
        outcome => Ok(outcome?),
    }
}

#[cfg(not(target_os = "linux"))]
use write_zeros as allocate;

fn write_zeros(file: &fs::File, from: u64, to: u64) -> io::Result<()> {
    let zeros = vec![0; 64 << 10];
    for offset in (from..to).step_by(zeros.len()) {
        let count = (to - offset).min(zeros.len() as u64) as usize;
        file.write_all_at(&zeros[..count], offset)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_stand_in_for_fallocate() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, b"kept").unwrap();
        write_zeros(&fs::File::options().write(true).open(&path).unwrap(), 4, 100_000).unwrap();
        let mut expected = b"kept".to_vec();
        expected.resize(100_000, 0);
        assert_eq!(fs::read(&path).unwrap(), expected);
    }

    #[test]
    fn a_file_in_the_way_of_a_folder_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("file"), b"").unwrap();
        let error = RealDisk.create_folder(&folder.path().join("file/below")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotADirectory);
    }
}
