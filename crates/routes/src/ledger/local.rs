//! The ledger's routes against one shard in this process.

use bidtally_engine::{LedgerHandle, Subject};
use bidtally_ledger::{
    AccountView, CampaignView, Change, Difference, Draft, Edits, Overview, Page, Question, etag,
};
use hyper::StatusCode;
use hyper::header::{ETAG, HeaderValue};
use serde::Serialize;

use super::{AccountList, CampaignList, DisputeList, Item, Ledger, edits};
use crate::input::{Days, DisputePage};
use crate::reply::{self, Answer, Failure, aside, ok_aside};

impl Ledger for LedgerHandle {
    async fn decide(&self, question: Question) -> Result<bidtally_ledger::Answer, Failure> {
        Ok(LedgerHandle::decide(self, question).await?)
    }

    async fn overview(&self) -> Result<Overview, Failure> {
        Ok(self.read(|books, _| books.overview()).await?)
    }

    async fn edit(&self, edits: Edits) -> Result<Vec<Difference>, Failure> {
        let draft = LedgerHandle::edit(self, Draft::new(edits)).await?;
        aside(move || {
            let (edits, verdict) = draft.finish();
            verdict.map_err(|refusal| edits::failure(&edits, refusal))
        })
        .await
    }

    async fn change(&self, _: Subject, change: Change) -> Result<(), Failure> {
        Ok(LedgerHandle::change(self, vec![change]).await?)
    }

    async fn show(&self, item: Item) -> Answer {
        match item {
            Item::Account(id) => account(self, id).await,
            Item::Statement(id, days) => statement(self, id, days).await,
            Item::Campaign(id) => campaign(self, id).await,
            Item::Disputes(id, page) => disputes(self, id, page).await,
        }
    }

    async fn accounts(&self, after: Option<String>, limit: usize) -> Answer {
        let Page { items, next } = account_page(self, after, limit).await?;
        ok_aside(AccountList { accounts: items, next }).await
    }

    async fn campaigns(
        &self,
        after: Option<String>,
        limit: usize,
        account: Option<String>,
    ) -> Answer {
        let Page { items, next } = campaign_page(self, after, limit, account).await?;
        ok_aside(CampaignList { campaigns: items, next }).await
    }
}

/// A page of one shard's accounts.
pub async fn account_page(
    ledger: &LedgerHandle,
    after: Option<String>,
    limit: usize,
) -> Result<Page<AccountView>, Failure> {
    Ok(ledger.read(move |books, now| books.accounts(after.as_deref(), limit, now)).await?)
}

/// A page of one shard's campaigns.
pub async fn campaign_page(
    ledger: &LedgerHandle,
    after: Option<String>,
    limit: usize,
    account: Option<String>,
) -> Result<Page<CampaignView>, Failure> {
    let subject = account.clone().map_or(Subject::All, Subject::Account);
    let page = ledger.read_about(subject, move |books, now| {
        books.campaigns(after.as_deref(), limit, account.as_deref(), now)
    });
    Ok(page.await?)
}

async fn account(ledger: &LedgerHandle, id: String) -> Answer {
    let missing = unknown("account", &id, "");
    let subject = Subject::Account(id.clone());
    let view = ledger.read_about(subject, move |books, now| books.account(&id, now));
    let view = view.await?.ok_or(missing)?;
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

/// A view, with the `ETag` of its settings. Its figures change too often to be part of that.
fn tagged(view: &impl Serialize, settings: &impl Serialize) -> Answer {
    let tag = HeaderValue::try_from(format!("\"{}\"", etag(settings))).expect("it is hexadecimal");
    let mut response = reply::ok(view);
    response.headers_mut().insert(ETAG, tag);
    Ok(response)
}

fn unknown(kind: &str, id: &str, note: &str) -> Failure {
    Failure::new(StatusCode::NOT_FOUND, format!("unknown {kind} `{id}`{note}"))
}
