//! Syncs a whole file system with `syncfs`, where that is as good as an `fsync` of each file.

use std::path::Path;
use std::sync::LazyLock;
use std::{fs, io};

use crate::FileSystem;

/// The magic numbers of ext4, XFS, Btrfs, tmpfs and overlayfs. Others, such as FUSE, may return
/// from `syncfs` before anything is durable.
const TRUSTED: [u32; 5] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630];
/// Earlier kernels do not pass every failure to write on to the caller of `syncfs`.
const KERNEL_MIN: (u32, u32) = (5, 17);

static REPORTS_FAILURES: LazyLock<bool> = LazyLock::new(|| {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= KERNEL_MIN
});

pub(super) struct Whole(fs::File);

impl Whole {
    /// A folder that is missing will be made on the file system of the nearest that is there.
    pub fn open(folder: &Path) -> Option<Self> {
        let nearest = folder.ancestors().map(super::or_current).find(|it| it.is_dir())?;
        let handle = fs::File::open(nearest).ok()?;
        let kind = rustix::fs::fstatfs(&handle).ok()?.f_type as u32;
        (*REPORTS_FAILURES && TRUSTED.contains(&kind)).then_some(Self(handle))
    }
}

impl FileSystem for Whole {
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.0)?)
    }
}
