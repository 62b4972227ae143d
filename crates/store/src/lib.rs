//! Logs, files and the key-value store, behind a disk that tests can fail.
//!
//! ```
//! use bidtally_store::{Disk, SimDisk, read_all};
//! use std::path::Path;
//!
//! let disk = SimDisk::new(7);
//! let (folder, path) = (Path::new("data"), Path::new("data/totals"));
//! disk.create_folder(folder)?;
//! let file = disk.create(path)?;
//! file.write_at(0, b"42")?;
//! file.sync()?;
//! disk.sync_folder(folder)?;
//!
//! disk.power_loss();
//! assert_eq!(read_all(&disk, path)?, b"42");
//! # Ok::<(), std::io::Error>(())
//! ```

mod backoff;
pub mod codec;
mod disk;
pub mod journal;
pub mod key_value;
pub mod machine;
mod real;
mod sim;
mod snapshot;
mod stream;
mod system;
#[cfg(test)]
mod tests;
mod unsynced;
pub mod waits;

pub use backoff::Backoff;
pub use disk::{Disk, File, FileSystem};
pub use key_value::DiskStore;
pub use real::RealDisk;
pub use sim::SimDisk;
pub use snapshot::Snapshot;
pub use stream::{FileReader, FileWriter, read_all};
pub use system::{Moment, lock, now, random_seed};
pub use unsynced::Unsynced;
