//! The append-only log of accepted input, in lanes.
//!
//! A lane is one log of opaque entries. Its [`Appender`] gathers them in memory, its [`Writer`]
//! puts them on disk a batch at a time, and after a restart a [`LaneReader`] gives them back.
//!
//! # Invariants
//!
//! 1. One process start writes a lane. Nothing reopens it for writing, so a torn tail is never
//!    overwritten or followed.
//! 2. A batch is written only once all before it is synced, and so is a new file. Either one
//!    proves that everything before its position was durable.
//! 3. A file gets its name only when its header is durable and it holds all the room promised so
//!    far. From then on the file before it is never written. The name is durable before any entry
//!    in the file is reported as synced.
//! 4. Space is reserved, durably, before an entry is appended, and is never taken back. At least
//!    a batch header's worth of it follows the last batch.
//!
//! # Layout
//!
//! A position counts the bytes of a lane's batches. Files are named `LANE-START.log`, each number
//! in 16 hex digits, and position `p` lies at offset `40 + p - START`. A file holds a header, whole
//! batches and then reserved zeros. The next file is prepared as `LANE-next.tmp`. Numbers are
//! little-endian and checksums are CRC-32.
//!
//! ```text
//! file header   "bidtjrnl" | version u32 | lane u64 | start u64 | salt u64 | checksum u32
//! batch header  salt u64 | synced u64 | body length u64 | body checksum u32 | checksum u32
//! batch body    any number of: length u64 | bytes
//! ```
//!
//! A header's last field covers the rest of it. Later versions must keep the file header's shape,
//! which tells a newer file from a damaged one. `synced` is the last synced position, and by
//! invariant 2 also the batch's own. The salt is random for each file and senders never see it, so
//! bytes inside an entry cannot pass for a batch. A batch with an empty body is a seal.
//!
//! # Recovery
//!
//! The reader checks a whole batch before it yields any entry of it. At a bad batch it looks for a
//! later batch header or file. With none, this is the torn tail, which was never acknowledged, and
//! the lane ends. With one, synced bytes were lost: that is [`Error::Damaged`], unless they all lie
//! before the position that reading began at.
//!
//! A newest file that ends without its reserved zeros was cut short, which is damage too.
//!
//! Two losses leave no evidence: damage to the very last batch, which [`Appender::seal`] guards
//! against, and the deletion of a lane's newest files.
//!
//! ```
//! use bidtally_store::SimDisk;
//! use bidtally_store::journal::{self, LaneReader, Options};
//! use std::{path::Path, sync::Arc};
//!
//! let (disk, folder) = (Arc::new(SimDisk::new(1)), Path::new("journal"));
//! let (mut appender, mut writer) = journal::create(disk.clone(), folder, 1, Options::default(), 9);
//! appender.want_room(5);
//! let batch = appender.take_batch().expect("room is wanted");
//! appender.finish_batch(writer.write(batch)?);
//!
//! assert!(appender.has_room(5));
//! let position = appender.append(&[b"he", b"llo"]);
//! let batch = appender.take_batch().expect("an entry is pending");
//! appender.finish_batch(writer.write(batch)?);
//! assert_eq!(appender.synced(), position);
//!
//! disk.power_loss();
//! let mut reader = LaneReader::open(disk, folder, 1, 0)?;
//! assert_eq!(reader.next_entry()?, Some((&b"hello"[..], position)));
//! assert_eq!(reader.next_entry()?, None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod appender;
mod copy;
mod files;
mod format;
mod log_file;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::PathBuf;

pub use appender::{Appender, Batch, Synced};
pub use copy::{Extent, extents, whole_lane};
pub use files::{lanes, remove, trim};
pub use reader::{LaneReader, Lost};
pub use writer::{Writer, create};

/// The sizes of a lane's files.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A new file starts once the current one holds this much.
    pub file_bytes: u64,
    /// The room kept ahead of the last entry. It is topped up when half is gone.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { file_bytes: 64 << 20, reserve_bytes: 4 << 20 }
    }
}

/// Why a lane cannot be read further.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk failed.
    #[error("cannot read {}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the disk said.
        source: io::Error,
    },
    /// Bytes that had been synced are changed or gone. [`LaneReader::skip_damage`] goes past them.
    #[error("the journal file {} is damaged at offset {offset}: {reason}", path.display())]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where in the file the damaged header or batch starts.
        offset: u64,
        /// What is wrong there.
        reason: &'static str,
    },
    /// A later release wrote the file.
    #[error(
        "the journal file {} has format version {version}, and this release reads up to {}",
        path.display(),
        format::VERSION
    )]
    NewerVersion {
        /// The file.
        path: PathBuf,
        /// The version that it declares.
        version: u32,
    },
}
