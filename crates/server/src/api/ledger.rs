//! The ledger's routes. `decide` is in the bid path, so they have no middleware.

mod decisions;
mod edits;
mod sharded;

use bidtally_engine::{LedgerError, LedgerHandle, Subject};
use bidtally_ledger::{
    AccountView, CampaignView, Change, Difference, Dispute, Overview, Refused, etag,
};
use bytes::Bytes;
use hyper::header::{ETAG, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

use super::input::{
    self, Awaited, Days, DisputePage, DisputePaging, Paging, Period, invalid, json,
};
use super::route::Route;
use crate::reply::{self, Failure};
pub(crate) use decisions::DecisionCounts;
pub(super) use edits::{CatalogOptions, inflated};
pub(crate) use sharded::Shards;
pub(super) use sharded::answer_node;

type Answer = Result<Response<Bytes>, Failure>;

pub(super) async fn answer(
    ledger: &LedgerHandle,
    route: Route,
    head: &Parts,
    body: Bytes,
    decisions: &DecisionCounts,
) -> Answer {
    let (change, uri) = (|change| ledger.change(vec![change]), &head.uri);
    match route {
        Route::Decide => {
            let ask = async |question| Ok(ledger.decide(question).await?);
            ok(&decisions.count(json(&body)?, ask).await?)
        }
        Route::Overview => overview(ledger).await,
        Route::DropWaiting => {
            let Awaited { campaign } = input::query(uri)?;
            change(Change::DropWaiting { campaign }).await?;
            overview(ledger).await
        }
        Route::Catalog => {
            let changes = edits::make(ledger, edits::of_catalog(head, body).await?).await?;
            let ledger = ledger.read(|books, _| books.overview()).await?;
            ok_aside(Applied { ledger, changes }).await
        }
        Route::Accounts => accounts(ledger, input::query(uri)?).await,
        Route::Account(id) => account(ledger, id).await,
        Route::EditAccount(id, manner) => {
            edits::make(ledger, edits::of_account(&id, manner, head, &body)?).await?;
            account(ledger, id).await
        }
        Route::Deposit(id) => {
            change(Change::Deposit { account: id.clone(), deposit: json(&body)? }).await?;
            account(ledger, id).await
        }
        Route::Adjustment(id) => {
            change(Change::Adjustment { account: id.clone(), adjustment: json(&body)? }).await?;
            account(ledger, id).await
        }
        Route::Statement(id) => statement(ledger, id, input::query::<Period>(uri)?.days()?).await,
        Route::Campaigns => campaigns(ledger, input::query(uri)?).await,
        Route::Campaign(id) => campaign(ledger, id).await,
        Route::EditCampaign(id, manner) => {
            edits::make(ledger, edits::of_campaign(&id, manner, head, &body)?).await?;
            campaign(ledger, id).await
        }
        Route::Reversal(id) => {
            change(Change::Reversal { campaign: id.clone(), reversal: json(&body)? }).await?;
            campaign(ledger, id).await
        }
        Route::Settlement(id) => {
            change(Change::Settlement { campaign: id.clone(), settlement: json(&body)? }).await?;
            campaign(ledger, id).await
        }
        Route::Disputes(id) => {
            disputes(ledger, id, input::query::<DisputePaging>(uri)?.page()?).await
        }
        Route::ForgetDevice(id) => {
            change(Change::ForgetDevice { id }).await?;
            forgotten()
        }
    }
}

async fn overview(ledger: &LedgerHandle) -> Answer {
    ok(&ledger.read(|books, _| books.overview()).await?)
}

async fn account(ledger: &LedgerHandle, id: String) -> Answer {
    let missing = unknown("account", &id, "");
    let view = ledger
        .read_about(Subject::Account(id.clone()), move |books, now| books.account(&id, now))
        .await?
        .ok_or(missing)?;
    tagged(&view, &view.settings)
}

async fn statement(ledger: &LedgerHandle, id: String, (from, to): Days) -> Answer {
    let missing = unknown("account", &id, "");
    let statement = ledger
        .read_about(Subject::Account(id.clone()), move |books, _| books.statement(&id, from, to))
        .await?;
    ok_aside(statement.ok_or(missing)?).await
}

async fn campaign(ledger: &LedgerHandle, id: String) -> Answer {
    let found = ledger.read_about(Subject::Campaign(id.clone()), move |books, now| {
        if let Some(view) = books.campaign(&id, now)? {
            return Ok(Ok(view));
        }
        let note = match books.overview()?.waiting.campaigns.get(&id) {
            None => String::new(),
            Some(1) => "; 1 event waits for it".into(),
            Some(count) => format!("; {count} events wait for it"),
        };
        Ok(Err(unknown("campaign", &id, &note)))
    });
    let view = found.await??;
    aside(move || tagged(&view, &view.settings)).await
}

async fn disputes(ledger: &LedgerHandle, id: String, (after, limit): DisputePage) -> Answer {
    let missing = unknown("campaign", &id, "");
    let page = ledger.read_about(Subject::Campaign(id.clone()), move |books, _| {
        books.disputes(&id, after, limit)
    });
    let page = page.await?.ok_or(missing)?;
    ok_aside(DisputeList { disputes: page.items, next: page.next }).await
}

async fn accounts(ledger: &LedgerHandle, paging: Paging) -> Answer {
    let limit = paging.limit_of_accounts()?;
    let page = ledger.read(move |books, now| books.accounts(paging.after.as_deref(), limit, now));
    let page = page.await?;
    ok_aside(AccountList { accounts: page.items, next: page.next }).await
}

async fn campaigns(ledger: &LedgerHandle, paging: Paging) -> Answer {
    let limit = paging.limit()?;
    let subject = paging.account.clone().map_or(Subject::All, Subject::Account);
    let page = ledger.read_about(subject, move |books, now| {
        books.campaigns(paging.after.as_deref(), limit, paging.account.as_deref(), now)
    });
    let page = page.await?;
    ok_aside(CampaignList { campaigns: page.items, next: page.next }).await
}

/// A page of accounts, in order of id.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "AccountList")]
pub(super) struct AccountList<T = AccountView> {
    accounts: Vec<T>,
    /// The `after` that gives the next page, if there is one.
    next: Option<String>,
}

/// A page of campaigns, in order of id.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "CampaignList")]
pub(super) struct CampaignList<T = CampaignView> {
    campaigns: Vec<T>,
    /// The `after` that gives the next page, if there is one.
    next: Option<String>,
}

/// A page of a campaign's disputes, oldest first.
#[derive(Serialize, JsonSchema)]
pub(super) struct DisputeList {
    disputes: Vec<Dispute>,
    /// The `after` that gives the next page, if there is one.
    next: Option<String>,
}

/// The ledger after a catalog, and what the catalog changed.
#[derive(Serialize, JsonSchema)]
pub(super) struct Applied {
    #[serde(flatten)]
    ledger: Overview,
    /// One for each entry that made a difference, or in a dry run would.
    changes: Vec<Difference>,
}

/// The device is forgotten, or was never known.
#[derive(Serialize, JsonSchema)]
pub(super) struct Forgotten {
    forgotten: bool,
}

fn forgotten() -> Answer {
    ok(&Forgotten { forgotten: true })
}

fn ok(value: &impl Serialize) -> Answer {
    Ok(reply::json(StatusCode::OK, value))
}

/// A view, with the `ETag` of its settings. Its figures change too often to be part of that.
fn tagged(view: &impl Serialize, settings: &impl Serialize) -> Answer {
    let tag = HeaderValue::try_from(format!("\"{}\"", etag(settings))).expect("it is hexadecimal");
    let mut response = ok(view)?;
    response.headers_mut().insert(ETAG, tag);
    Ok(response)
}

async fn ok_aside(value: impl Serialize + Send + 'static) -> Answer {
    aside(move || ok(&value)).await
}

/// Keeps work that may take milliseconds off the thread that answers bidders.
pub(super) async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let stopping = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping");
    tokio::task::spawn_blocking(work).await.map_err(stopping)?
}

fn unknown(kind: &str, id: &str, note: &str) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, format!("unknown {kind} `{id}`{note}"))
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Failure {
        match refused {
            Refused::Invalid(cause) => invalid(cause),
            Refused::NotFound(cause) => Failure::new(StatusCode::NOT_FOUND, cause),
            Refused::Conflict(cause) => Failure::new(StatusCode::CONFLICT, cause),
            Refused::Stale(cause) => Failure::new(StatusCode::PRECONDITION_FAILED, cause),
        }
    }
}

impl From<LedgerError> for Failure {
    fn from(error: LedgerError) -> Failure {
        match error {
            LedgerError::Refused(refused) => refused.into(),
            LedgerError::Unavailable(why) => Failure::unavailable(why.to_string()),
        }
    }
}
