//! What callers send to the books, and what they get back.

mod change;
mod entries;
mod id;
mod question;
mod schemas;
mod settings;
mod values;
mod views;

pub use change::{Catalog, CatalogAccount, Change, Refused};
pub use entries::{Adjustment, Deposit, Reversal, Settlement};
pub use question::{Answer, Candidate, Decision, Question, Reason, Stage};
pub use schemas::DateSchema;
pub use settings::{
    AccountSettings, Attribution, Budget, CampaignSettings, Cap, Model, Pacing, Pricing,
};
pub(crate) use settings::{ID_BYTES_MAX, time_zone};
pub(crate) use values::clip;
pub use values::{Moment, Money, Period, Quantity, Share, When};
pub use views::{
    AccountView, CampaignView, Dispute, Entry, EntryKind, EventCounts, Overview, Page, Statement,
    StatementDay, Status, Totals, WaitingView,
};
