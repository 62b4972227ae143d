//! What callers send to the books, and what they get back.

mod catalog;
mod change;
mod difference;
mod edit;
mod entries;
mod health;
mod id;
mod patch;
mod question;
mod schemas;
mod settings;
mod values;
mod views;

pub use catalog::{Catalog, CatalogAccount};
pub use change::{Change, Refused};
pub(crate) use difference::changed_settings;
pub use difference::{ChangedSetting, Difference, DifferenceKind};
pub use edit::{Condition, Edit, Edits, Manner, RefusedEdit, etag};
pub use entries::{Adjustment, Deposit, Reversal, Settlement};
pub use health::{Health, Trouble};
pub use patch::{AccountPatch, CampaignPatch};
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
