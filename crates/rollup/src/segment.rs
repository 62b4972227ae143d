//! The segment: an immutable file of rows sorted by key.
//!
//! # Layout
//!
//! Fixed-width numbers are little-endian. Checksums are CRC-32.
//!
//! ```text
//! segment  magic "BTSG", version u32, section*, entry*, entry count u64, checksum u32, magic
//! entry    rollup u64, window i64, offset u64, length u64, rows u64, events u64
//! section  version u32, rollup u64, window i64, block+
//! block    length u32 (top bit: last block), checksum u32, row*, if last: rows u64, events u64
//! row      shared varint, suffix length varint, value length varint, suffix, value
//! ```
//!
//! A row's key is the first `shared` bytes of the key before it, and then its suffix.
//!
//! In a rollup's section, a key is each key column in an encoding that sorts in output order. A
//! value is the state of each accumulator in turn:
//!
//! | Aggregate | State |
//! |---|---|
//! | `count` | a varint |
//! | `sum`, `avg` | a varint count of values (all ones after an overflow), a zigzag varint total |
//! | `min`, `max` | the value, encoded as in a key |
//! | `approx_count_distinct` | a HyperLogLog, sparse or dense |
//! | `approx_quantile` | a count for each bucket of values, as `quantiles.rs` says |
//! | `count(DISTINCT)` | nothing: each value is a further row, with an empty value, whose key is the row's key, a byte for the accumulator's number, and the value |
//!
//! A count is below zero where a section takes back more events than it adds. It is then stored
//! in 64-bit two's complement: one lower for `sum` and `avg`, and as it is for the others.
//!
//! # Invariants
//!
//! - Within a section keys strictly ascend, and `shared` is as large as it can be. Merging relies
//!   on both to order most rows without reading their keys.
//! - A block's checksum covers its section up to the block's end, checksums aside. So a block that
//!   is lost, repeated or moved fails just as a changed one does.
//! - No row is read before its block is checked, and a section ends only at a block marked last.
//! - A section holds no offsets. It can be copied or sent on its own.
//! - The last checksum covers the entries and their count.

mod index;
mod reader;
mod writer;

pub use index::{Section, read_index};
pub use reader::SectionReader;
pub use writer::{SectionWriter, SegmentWriter};

const MAGIC: [u8; 4] = *b"BTSG";
const VERSION: u32 = 1;

const SEGMENT_HEAD_BYTES: usize = 8;
const SECTION_HEAD_BYTES: usize = 20;
const SECTION_TAIL_BYTES: usize = 16;
const BLOCK_HEAD_BYTES: usize = 8;
/// A block ends with the row that takes it past this size.
const BLOCK_BYTES: usize = 32 << 10;
const LAST_BLOCK: u32 = 1 << 31;

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte]))
}

fn check_version(version: u32) -> std::io::Result<()> {
    if version == VERSION {
        return Ok(());
    }
    let message = format!(
        "segment has format version {version}, and this build reads version {VERSION}: \
         it is damaged, or a newer build wrote it"
    );
    Err(std::io::Error::new(std::io::ErrorKind::InvalidData, message))
}

/// Reports the end of the input as damage, and passes other errors on.
fn truncated(error: std::io::Error) -> std::io::Error {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => crate::bytes::damaged("it ends too soon"),
        _ => error,
    }
}
