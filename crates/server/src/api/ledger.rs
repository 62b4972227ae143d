//! The ledger's routes. `decide` is in the bid path, so they have no middleware.

mod sharded;

use std::collections::HashSet;

use bidtally_engine::{LedgerError, LedgerHandle};
use bidtally_ledger::{AccountView, CampaignView, Catalog, Change, Refused};
use bytes::Bytes;
use hyper::{Response, StatusCode, Uri};
use schemars::JsonSchema;
use serde::Serialize;

use super::input::{self, Days, Paging, Period, invalid, json};
use super::route::Route;
use crate::reply::{self, Failure};
pub(crate) use sharded::Shards;
pub(super) use sharded::answer_node;

type Answer = Result<Response<Bytes>, Failure>;

pub(super) async fn answer(ledger: &LedgerHandle, route: Route, uri: &Uri, body: Bytes) -> Answer {
    let change = |change| ledger.change(vec![change]);
    match route {
        Route::Decide => ok(&ledger.decide(json(&body)?).await?),
        Route::Overview => overview(ledger).await,
        Route::Catalog => {
            let changes = aside(move || read_catalog(&body)).await?;
            ledger.change(without_conflict(ledger, changes).await?).await?;
            overview(ledger).await
        }
        Route::Accounts => accounts(ledger, input::query(uri)?).await,
        Route::Account(id) => account(ledger, id).await,
        Route::PutAccount(id) => {
            change(Change::Account { id: id.clone(), settings: json(&body)? }).await?;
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
        Route::PutCampaign(id) => {
            change(Change::Campaign { id: id.clone(), settings: json(&body)? }).await?;
            campaign(ledger, id).await
        }
        Route::ForgetDevice(id) => {
            change(Change::ForgetDevice { id }).await?;
            forgotten()
        }
    }
}

/// Fails on any fault that shows without the books, so that such a catalog changes nothing.
fn read_catalog(body: &[u8]) -> Result<Vec<Change>, Failure> {
    let changes = json::<Catalog>(body)?.changes();
    let mut deposits = HashSet::new();
    for change in &changes {
        change.check().map_err(|refused| match change {
            Change::Campaign { id, .. } => invalid(format!("campaigns.{id}: {refused}")),
            Change::Account { id, .. } => invalid(format!("accounts.{id}: {refused}")),
            Change::Deposit { account, .. } => {
                invalid(format!("accounts.{account}.deposits: {refused}"))
            }
            _ => invalid(refused.to_string()),
        })?;
        // The second would count for nothing, even with the same amount.
        if let Change::Deposit { account, deposit } = change
            && !deposits.insert((account, &deposit.id))
        {
            let id = &deposit.id;
            return Err(invalid(format!(
                "accounts.{account}.deposits: the id {id:?} is listed twice"
            )));
        }
    }
    Ok(changes)
}

/// An account's settings go in before its deposits, which must not then be refused.
async fn without_conflict(
    ledger: &LedgerHandle,
    changes: Vec<Change>,
) -> Result<Vec<Change>, Failure> {
    let checked = ledger.read(move |books, _| {
        for change in &changes {
            if let Err(conflict @ Refused::Conflict(_)) = books.check(change)? {
                return Ok(Err(LedgerError::Refused(conflict)));
            }
        }
        Ok(Ok(changes))
    });
    Ok(checked.await??)
}

async fn overview(ledger: &LedgerHandle) -> Answer {
    ok(&ledger.read(|books, _| books.overview()).await?)
}

async fn account(ledger: &LedgerHandle, id: String) -> Answer {
    let missing = unknown("account", &id, "");
    ok(&ledger.read(move |books, now| books.account(&id, now)).await?.ok_or(missing)?)
}

async fn statement(ledger: &LedgerHandle, id: String, (from, to): Days) -> Answer {
    let missing = unknown("account", &id, "");
    let statement = ledger.read(move |books, _| books.statement(&id, from, to)).await?;
    ok_aside(statement.ok_or(missing)?).await
}

async fn campaign(ledger: &LedgerHandle, id: String) -> Answer {
    let found = ledger.read(move |books, now| {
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
    ok_aside(found.await??).await
}

async fn accounts(ledger: &LedgerHandle, paging: Paging) -> Answer {
    let limit = paging.limit_of_accounts()?;
    let page = ledger.read(move |books, now| books.accounts(paging.after.as_deref(), limit, now));
    let page = page.await?;
    ok_aside(AccountList { accounts: page.items, next: page.next }).await
}

async fn campaigns(ledger: &LedgerHandle, paging: Paging) -> Answer {
    let limit = paging.limit()?;
    let page = ledger.read(move |books, now| {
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
