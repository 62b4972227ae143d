//! What callers send to the books, and what they get back.

mod change;
mod id;
mod question;
mod schemas;
mod settings;
mod values;
mod views;

pub use change::{Adjustment, Catalog, CatalogAccount, Change, Deposit, Refused};
pub use question::{Answer, Candidate, Decision, Question, Reason, Stage};
pub use schemas::DateSchema;
pub use settings::{
    AccountSettings, Attribution, Budget, CampaignSettings, Cap, Model, Pacing, Pricing,
};
pub(crate) use settings::{ID_BYTES_MAX, time_zone};
pub(crate) use values::clip;
pub use values::{Moment, Money, Period, Share};
pub use views::{
    AccountView, CampaignView, Entry, EntryKind, EventCounts, Overview, Page, Statement,
    StatementDay, Status, Totals, WaitingView,
};
