//! What a sender hands in, and what it is told.

use bidtally_decode::{BodyError, Compression, Note, Reject, Report};
use bidtally_state::idempotency::KeyRecord;

/// Some records for one stream.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// An index into the plan's streams.
    pub stream: usize,
    /// The records.
    pub payload: Payload<'a>,
    /// The idempotency key, which may be any bytes.
    pub key: Option<&'a [u8]>,
}

/// Records as they were sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// Any number of records in the stream's format.
    Body {
        /// Still compressed.
        bytes: &'a [u8],
        /// How.
        compression: Compression,
    },
    /// One record, as a query string less its `?`.
    Query(&'a [u8]),
    /// What a source gave, in its stored form.
    Delivery(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        let (Self::Body { bytes, .. } | Self::Query(bytes) | Self::Delivery(bytes)) = self;
        bytes
    }
}

/// What became of a request's records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// Stored, and sure to be counted.
    pub accepted: u64,
    /// Left out by the stream's `where`.
    pub filtered: u64,
    /// Rejected, each with a reason.
    pub rejected: u64,
    /// The first of those. A repeat has none.
    pub rejects: Vec<Reject>,
    /// What was passed over in the others. A repeat has none.
    pub notes: Vec<Note>,
    /// Whether the key had been seen, so that these are the first reply's counts.
    pub repeated: bool,
}

impl Receipt {
    /// Whether there were records, and every one was rejected. The key is then not remembered.
    pub fn all_rejected(&self) -> bool {
        self.accepted + self.filtered == 0 && self.rejected > 0
    }
}

impl From<Report> for Receipt {
    fn from(Report { counts, rejects, notes }: Report) -> Self {
        let (accepted, filtered, rejected) = (counts.accepted, counts.filtered, counts.rejected());
        Self { accepted, filtered, rejected, rejects, notes, repeated: false }
    }
}

/// Why nothing of a request was counted.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The body cannot be read.
    #[error(transparent)]
    Body(#[from] BodyError),
    /// There is too much work in hand. Try again.
    #[error("the server is overloaded; try again")]
    Overloaded,
    /// The disk takes no more. Try again.
    #[error("the server's disk is full or failing; try again")]
    DiskFull,
    /// An edge holds as much as it may until Kafka is back. Try again.
    #[error("what this edge has yet to send has reached its backlog_limit; try again")]
    BacklogFull,
    /// The engine is stopping. Try again.
    #[error("the server is stopping; try again")]
    Stopping,
}

/// The reply to a repeat of the request that left this record.
impl From<KeyRecord> for Receipt {
    fn from(record: KeyRecord) -> Self {
        let [accepted, filtered, rejected] = record.counts.map(u64::from);
        Self { accepted, filtered, rejected, repeated: true, ..Self::default() }
    }
}
