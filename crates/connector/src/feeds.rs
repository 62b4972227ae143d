//! What a sink may get of the ledger, beside totals: booked events, the books, and device counts.

use bidtally_expr::{Nanos, Type, Value};
use bidtally_ledger::{AccountView, CampaignView};
use bidtally_plan::Plan;
use serde::{Deserialize, Serialize};

/// One column of a booked event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventColumn {
    /// No two are the same.
    pub name: String,
    /// Any value but the first two may also be NULL.
    pub ty: Type,
}

impl EventColumn {
    /// `row_id`, 32 hexadecimal digits that never change for a row; `event_time`; and then the
    /// fields of the stream, which by default is `ledger`. There are none if there is no such stream.
    pub fn all(plan: &Plan, stream: Option<usize>) -> Vec<Self> {
        let stream = stream.or(plan.ledger.as_ref().map(|ledger| ledger.stream));
        let Some(fields) = stream.map(|it| plan.streams[it].fields_of_row()) else {
            return Vec::new();
        };
        let own = [("row_id", Type::String), ("event_time", Type::Time)];
        let columns = own.into_iter().chain(fields.map(|field| (&*field.name, field.column.ty)));
        columns.map(|(name, ty)| Self { name: name.into(), ty }).collect()
    }

    /// The field, if there is one, whose name is that of one of the first two columns. Databases
    /// take no account of case.
    pub fn clash(plan: &Plan, stream: Option<usize>) -> Option<String> {
        let columns = Self::all(plan, stream);
        let (own, fields) = columns.split_at_checked(2)?;
        let is_taken = |name: &&String| own.iter().any(|own| own.name.eq_ignore_ascii_case(name));
        fields.iter().map(|field| &field.name).find(is_taken).cloned()
    }
}

/// Some rows of the `ledger` stream or of a join, at least one, in the order that they were made.
///
/// Each row is in one batch. A batch may be written again, and then has the same number and rows.
#[derive(Clone, Copy, Debug)]
pub struct EventBatch<'a> {
    /// Names the data folder or the run, and no other.
    pub writer: &'a str,
    /// Higher than that of any earlier batch from this writer to this sink.
    pub number: u64,
    /// When the first row was booked.
    pub booked_at: Nanos,
    /// Whether a run booked them, so that the sink may have them already from another.
    pub is_backfill: bool,
    /// Whether they take the place of stored rows with the same ids, where the sink can do that.
    pub replace: bool,
    /// As [`EventColumn::all`] gives them.
    pub columns: &'a [EventColumn],
    /// Row after row.
    pub values: &'a [Value<'a>],
}

impl<'a> EventBatch<'a> {
    /// Each has a value for each column.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &'a [Value<'a>]> + Clone + use<'a> {
        self.values.chunks_exact(self.columns.len())
    }
}

/// Booked events that a sink has taken, by which it can tell that it has lost some. This is a
/// stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventMark {
    /// The writer of the last batch.
    pub writer: String,
    /// The number of the last batch.
    pub number: u64,
    /// When the first row of the last batch was booked.
    pub booked_at: Nanos,
    /// The newest row of any batch, which is the last to go when old rows are deleted.
    pub row_id: String,
    /// That row's `event_time`, or when it was booked if that is earlier.
    pub row_time: Nanos,
}

/// The accounts and campaigns that have changed since the sink last took some.
#[derive(Clone, Debug, Default)]
pub struct BookRows {
    /// Below 2^53. A stored row with a higher one must be left as it is.
    pub revision: u64,
    /// Whole, not as differences.
    pub accounts: Vec<AccountView>,
    /// The same, with no `days`.
    pub campaigns: Vec<CampaignView>,
}

/// News of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRow {
    /// As the books spell it, and never anonymous.
    pub device: String,
    /// Below 2^53. It rises from row to row of one device. What is stored under a higher one must
    /// be left as it is.
    pub revision: u64,
    /// `None` if the device is to be forgotten, under every campaign and account.
    pub count: Option<DeviceCount>,
}

/// What a device has seen of a campaign or an account that has caps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceCount {
    /// Whose caps.
    pub owner: CapOwner,
    /// Those within the longest cap's period when the last was booked, up to the highest cap.
    pub impressions: u64,
    /// Until when they fill a cap, if they do.
    pub capped_until: Option<Nanos>,
    /// When the last of them stops counting, so that this may be dropped.
    pub expires: Nanos,
}

/// A campaign or an account, by its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CapOwner {
    /// A campaign.
    Campaign(String),
    /// An account.
    Account(String),
}
