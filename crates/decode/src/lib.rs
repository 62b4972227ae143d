//! Bytes to typed columns: decompression, JSON, CSV, access logs and query strings.
//!
//! A request goes through an [`Inflater`] and then its stream's [`Decoder`]. A file goes through
//! [`Chunks`], and each chunk through any thread's decoder.

mod access_log;
mod ascii;
mod bounds;
mod chunks;
mod csv;
mod decoder;
mod fields;
mod form;
mod format;
mod head;
mod inflate;
mod json;
mod keyed;
mod lookup;
mod notes;
mod packed;
mod query;
mod records;
mod reject;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod text;

pub use chunks::{Chunk, Chunks};
pub use csv::{SignStore, Table, TableRow};
pub use decoder::{Decoder, Origin};
pub use form::as_form;
pub use head::Head;
pub use inflate::{Compression, Inflater};
pub use json::Found;
pub use keyed::{Decoded, KeyedStep};
pub use lookup::read_lookup;
pub use notes::{Note, Topic};
pub use query::{form_decoded, parameter_name};
pub use records::is_missing_number;
pub use reject::{Cause, Counts, Reject, Report, excerpt};

/// Why a whole body or file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It does not inflate.
    #[error("cannot inflate: the data is cut short, damaged, or not {}", .0.name())]
    Damaged(Compression),
    /// It inflates past the limit.
    #[error("the body holds more than max_inflated ({bytes_max} bytes)")]
    TooLarge {
        /// The limit.
        bytes_max: usize,
    },
    /// It is a kind of file that is not read.
    #[error("the data is {0}")]
    Unreadable(&'static str),
    /// Its CSV header does not suit the stream, or its delimiter cannot be told.
    #[error("{0}")]
    Header(String),
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
