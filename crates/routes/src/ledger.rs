//! The ledger's routes. `decide` is in the bid path, so they have no middleware.

mod decisions;
pub mod edits;
mod gauges;
mod local;
mod route;

use bidtally_engine::Subject;
use bidtally_ledger::{
    AccountView, CampaignView, Change, Difference, Dispute, Edits, Overview, Question,
};
use bytes::Bytes;
use hyper::http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;

use crate::input::{self, Awaited, Days, DisputePage, DisputePaging, Paging, Period, json};
use crate::reply::{self, Answer, Failure, ok_aside};
pub use decisions::DecisionCounts;
pub use edits::{CatalogOptions, inflated};
pub use local::{account_page, campaign_page};
pub use route::Route;

/// The books as the routes see them: a lone node's one shard, or all the shards of a cluster.
#[allow(async_fn_in_trait, reason = "callers know the type, and so whether its futures are `Send`")]
pub trait Ledger {
    /// Says which candidates may be bid for.
    async fn decide(&self, question: Question) -> Result<bidtally_ledger::Answer, Failure>;

    /// Sums up the whole ledger.
    async fn overview(&self) -> Result<Overview, Failure>;

    /// Makes all of the edits or none, and gives the differences that they made.
    async fn edit(&self, edits: Edits) -> Result<Vec<Difference>, Failure>;

    /// Makes a change in the books that have its subject, and returns once it is durable.
    async fn change(&self, subject: Subject, change: Change) -> Result<(), Failure>;

    /// The reply that shows it. A shard's reply is passed on as it is, so this gives no value.
    async fn show(&self, item: Item) -> Answer;

    /// The reply with an [`AccountList`].
    async fn accounts(&self, after: Option<String>, limit: usize) -> Answer;

    /// The reply with a [`CampaignList`], of one account or of all.
    async fn campaigns(
        &self,
        after: Option<String>,
        limit: usize,
        account: Option<String>,
    ) -> Answer;
}

/// Something that lies in one shard, by the id of its account or campaign.
pub enum Item {
    /// An account's settings and figures.
    Account(String),
    /// An account's statement.
    Statement(String, Days),
    /// A campaign's settings and figures.
    Campaign(String),
    /// A page of a campaign's disputes.
    Disputes(String, DisputePage),
}

/// Answers a request whose token has been checked.
pub async fn answer(
    ledger: &impl Ledger,
    route: Route,
    head: &Parts,
    body: Bytes,
    decisions: &DecisionCounts,
) -> Answer {
    let uri = &head.uri;
    let shown = match route {
        Route::Decide => {
            let ask = async |question| ledger.decide(question).await;
            return Ok(reply::ok(&decisions.count(json(&body)?, ask).await?));
        }
        Route::Overview => return Ok(reply::ok(&ledger.overview().await?)),
        Route::DropWaiting => {
            let Awaited { campaign } = input::query(uri)?;
            let subject = Subject::Campaign(campaign.clone());
            ledger.change(subject, Change::DropWaiting { campaign }).await?;
            return Ok(reply::ok(&ledger.overview().await?));
        }
        Route::Catalog => {
            let changes = ledger.edit(edits::of_catalog(head, body).await?).await?;
            return ok_aside(Applied { ledger: ledger.overview().await?, changes }).await;
        }
        Route::ForgetDevice(id) => {
            ledger.change(Subject::All, Change::ForgetDevice { id }).await?;
            return Ok(reply::ok(&Forgotten { forgotten: true }));
        }
        Route::Accounts => {
            let paging: Paging = input::query(uri)?;
            let limit = paging.limit_of_accounts()?;
            if paging.wants_gauges()? {
                return gauges::ACCOUNTS.answer(|after, limit| ledger.accounts(after, limit)).await;
            }
            return ledger.accounts(paging.after, limit).await;
        }
        Route::Campaigns => {
            let paging: Paging = input::query(uri)?;
            let limit = paging.limit()?;
            if paging.wants_gauges()? {
                let page = |after, limit| ledger.campaigns(after, limit, paging.account.clone());
                return gauges::CAMPAIGNS.answer(page).await;
            }
            return ledger.campaigns(paging.after, limit, paging.account).await;
        }
        Route::Account(id) => Item::Account(id),
        Route::Statement(id) => Item::Statement(id, input::query::<Period>(uri)?.days()?),
        Route::Campaign(id) => Item::Campaign(id),
        Route::Disputes(id) => Item::Disputes(id, input::query::<DisputePaging>(uri)?.page()?),
        Route::EditAccount(id, manner) => {
            ledger.edit(edits::of_account(&id, manner, head, &body)?).await?;
            Item::Account(id)
        }
        Route::Deposit(id) => {
            let change = Change::Deposit { account: id.clone(), deposit: json(&body)? };
            ledger.change(Subject::Account(id.clone()), change).await?;
            Item::Account(id)
        }
        Route::Adjustment(id) => {
            let change = Change::Adjustment { account: id.clone(), adjustment: json(&body)? };
            ledger.change(Subject::Account(id.clone()), change).await?;
            Item::Account(id)
        }
        Route::EditCampaign(id, manner) => {
            ledger.edit(edits::of_campaign(&id, manner, head, &body)?).await?;
            Item::Campaign(id)
        }
        Route::Reversal(id) => {
            let change = Change::Reversal { campaign: id.clone(), reversal: json(&body)? };
            ledger.change(Subject::Campaign(id.clone()), change).await?;
            Item::Campaign(id)
        }
        Route::Settlement(id) => {
            let change = Change::Settlement { campaign: id.clone(), settlement: json(&body)? };
            ledger.change(Subject::Campaign(id.clone()), change).await?;
            Item::Campaign(id)
        }
    };
    ledger.show(shown).await
}

/// A page of accounts, in order of id.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AccountList")]
pub struct AccountList<T = AccountView> {
    #[allow(missing_docs, reason = "a comment would go into the OpenAPI description")]
    pub accounts: Vec<T>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<String>,
}

/// A page of campaigns, in order of id.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CampaignList")]
pub struct CampaignList<T = CampaignView> {
    #[allow(missing_docs, reason = "a comment would go into the OpenAPI description")]
    pub campaigns: Vec<T>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<String>,
}

/// A page of a campaign's disputes, oldest first.
#[derive(Serialize, JsonSchema)]
pub struct DisputeList {
    disputes: Vec<Dispute>,
    /// The `after` that gives the next page, if there is one.
    next: Option<String>,
}

/// The ledger after a catalog, and what the catalog changed.
#[derive(Serialize, JsonSchema)]
pub struct Applied {
    #[serde(flatten)]
    ledger: Overview,
    /// One for each entry that made a difference, or in a dry run would.
    changes: Vec<Difference>,
}

/// The device is forgotten, or was never known.
#[derive(Serialize, JsonSchema)]
pub struct Forgotten {
    forgotten: bool,
}
