//! Which of the ledger's routes a request is for, and what it may send.

use bidtally_ledger::Manner;

/// Bodies are parsed on the thread that answers bidders, so only a catalog may be large.
const BODY_BYTES_MAX: usize = 64 << 10;

/// Each id is decoded.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the table of operations describes each route")]
pub enum Route {
    Decide,
    Overview,
    DropWaiting,
    Catalog,
    Accounts,
    Account(String),
    EditAccount(String, Manner),
    Deposit(String),
    Adjustment(String),
    Statement(String),
    Campaigns,
    Campaign(String),
    EditCampaign(String, Manner),
    Reversal(String),
    Settlement(String),
    Disputes(String),
    ForgetDevice(String),
}

impl Route {
    /// The most that its body may have, besides `max_body`.
    pub fn body_bytes_max(&self) -> usize {
        if *self == Route::Catalog { usize::MAX } else { BODY_BYTES_MAX }
    }
}
