//! The suite that every connector passes, through the real binary and against an outside tally.
//!
//! A connector implements [`Connector`] and the trait of each thing that it does, and a test calls
//! [`totals`], [`events`], [`books`], [`devices`] or [`source`]. `folder.rs` is an example. Each
//! call goes through these steps, and the connector must agree with the tally after the last three:
//!
//! 1. `check --connect` succeeds, and names each [`Fault`].
//! 2. bidtally is killed in mid-write, several times.
//! 3. The server goes down. The status shows an error, and ingest and another sink carry on.
//! 4. Late records revise what was written.
//!
//! What a reader returns is polled until it agrees, so it returns what is there now, and nothing
//! if its table or file is still missing.

mod case;
mod rows;
mod sinks;
mod sources;
mod traffic;

pub use case::{Case, eventually};
pub use rows::{Row, TOTAL_COLUMNS, csv_totals, latest_revisions, split_rows};
pub use sinks::{books, devices, events, totals};
pub use sources::source;

/// A source or a sink, with its server.
pub trait Connector {
    /// Makes an empty place for the case, such as a topic named `case.name`, and returns the keys
    /// of the config table, one to a line. The suite adds `events = true` or `stream`.
    ///
    /// A sink that batches sets a short `batch_wait`. A source reads from the first record.
    fn create(&mut self, case: &Case) -> String;

    /// Wrong versions of that `table`: with a wrong password, a missing target and the like.
    fn faults(&mut self, case: &Case, table: &str) -> Vec<Fault>;

    /// Stops the server, calls `while_down`, and starts it again, as `Service::outage` does.
    fn outage(&mut self, case: &Case, while_down: &mut dyn FnMut());

    /// Variables for bidtally, such as `Service::aws_env`.
    fn env(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// False for a source that only listens, and so cannot tell that its sender is down.
    fn notices_outage(&self) -> bool {
        true
    }
}

/// A config table for which `check --connect` must fail.
pub struct Fault {
    pub table: String,
    /// What the error must say, in any case.
    pub cause: String,
    /// Variables that override those of [`Connector::env`].
    pub env: Vec<(String, String)>,
}

/// For a [`Fault`]. Neither it nor the right password may be printed.
pub const WRONG_PASSWORD: &str = "not-the-right-one";

impl Fault {
    pub fn new(table: impl Into<String>, cause: &str) -> Self {
        Self { table: table.into(), cause: cause.into(), env: Vec::new() }
    }
}

/// Takes the rollup named `case.name`.
pub trait TotalsSink: Connector {
    /// One row per window and key, with [`TOTAL_COLUMNS`]. A log of messages is first put through
    /// [`latest_revisions`].
    fn totals(&mut self, case: &Case) -> Vec<Row>;
}

/// Takes `events = true`. It is also sent a rollup named `case.name`.
pub trait EventsSink: Connector {
    /// Every row, with `row_id`, `auction`, `campaign` and `spend`.
    fn events(&mut self, case: &Case) -> Vec<Row>;
}

/// Takes accounts and campaigns.
pub trait BooksSink: Connector {
    /// As a decimal.
    fn balance(&mut self, case: &Case, account: &str) -> Option<String>;

    /// `active`, or the reason why not.
    fn status(&mut self, case: &Case, campaign: &str) -> Option<String>;
}

/// Takes device counts.
pub trait DevicesSink: Connector {
    /// `None` if the device has no count under the campaign.
    fn impressions(&mut self, case: &Case, campaign: &str, device: &str) -> Option<u64>;
}

/// Gives records to the stream `hits`.
pub trait Source: Connector {
    /// Stores JSON objects, which have no line ends, whether bidtally is running or not.
    fn produce(&mut self, case: &Case, records: &[String]);
}
