//! The ledger's routes in a cluster, where each account and its campaigns are in one shard.

mod asks;
mod changes;
mod decide;
mod reach;

use std::sync::Arc;

use bidtally_engine::ledger::routing::partition_of;
use bidtally_ledger::{Change, Overview, Question, Reason};
use bytes::Bytes;
use hyper::http::request::Parts;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{
    AccountList, Answer, Applied, CampaignList, DecisionCounts, edits, forgotten, ok, ok_aside,
};
use crate::api::input;
use crate::api::input::{Awaited, DisputePaging, Paging, Period, invalid, json};
use crate::api::route::Route;
use crate::peers;
use crate::peers::Peers;
use crate::reply::Failure;
pub(in crate::api) use asks::answer_node;
use asks::{Ask, Listing};
use reach::{Breaker, CaughtUp};

/// Of the edits in one call, as JSON. Each call waits for a save, so it is large.
const BATCH_BYTES_MAX: usize = 1 << 20;

/// The whole ledger, as one node reaches it.
pub(crate) struct Shards {
    peers: Arc<Peers>,
    batch_bytes_max: usize,
    /// By shard.
    breakers: Vec<Breaker>,
    caught_up: Mutex<CaughtUp>,
}

impl Shards {
    pub fn new(peers: Arc<Peers>, max_body: usize) -> Shards {
        Shards {
            batch_bytes_max: BATCH_BYTES_MAX.min(max_body / 2),
            breakers: (0..peers.config.partitions).map(|_| Breaker::default()).collect(),
            caught_up: Mutex::default(),
            peers,
        }
    }

    pub(in crate::api) async fn answer(
        &self,
        route: Route,
        head: &Parts,
        body: Bytes,
        decisions: &DecisionCounts,
    ) -> Answer {
        let uri = &head.uri;
        match route {
            Route::Decide => {
                ok(&decisions.count(json(&body)?, async |it| self.decide(it).await).await?)
            }
            Route::Overview => self.overview().await,
            Route::DropWaiting => {
                let Awaited { campaign } = input::query(uri)?;
                self.apply_to(&campaign.clone(), Change::DropWaiting { campaign }).await?;
                self.overview().await
            }
            Route::Catalog => {
                let changes = self.edit(edits::of_catalog(head, body).await?).await?;
                let ledger = self.gather(Ask::Overview {}, Overview::add).await?;
                ok_aside(Applied { ledger, changes }).await
            }
            Route::Accounts => self.accounts(input::query(uri)?).await,
            Route::Account(id) => self.account(id).await,
            Route::EditAccount(id, manner) => {
                self.edit(edits::of_account(&id, manner, head, &body)?).await?;
                self.account(id).await
            }
            Route::Deposit(id) => {
                let change = Change::Deposit { account: id.clone(), deposit: json(&body)? };
                change.check()?;
                self.apply(self.shard_of(&id), vec![change]).await?;
                self.account(id).await
            }
            Route::Adjustment(id) => {
                self.adjust(&id, json(&body)?).await?;
                self.account(id).await
            }
            Route::Statement(id) => {
                let days = input::query::<Period>(uri)?.days()?;
                self.ask(self.shard_of(&id), Ask::Statement(id, days)).await
            }
            Route::Campaigns => self.campaigns(input::query(uri)?).await,
            Route::Campaign(id) => self.campaign(id).await,
            Route::EditCampaign(id, manner) => {
                self.edit(edits::of_campaign(&id, manner, head, &body)?).await?;
                self.campaign(id).await
            }
            Route::Reversal(id) => {
                let change = Change::Reversal { campaign: id.clone(), reversal: json(&body)? };
                self.apply_to(&id, change).await?;
                self.campaign(id).await
            }
            Route::Settlement(id) => {
                let change = Change::Settlement { campaign: id.clone(), settlement: json(&body)? };
                self.apply_to(&id, change).await?;
                self.campaign(id).await
            }
            Route::Disputes(id) => {
                let page = input::query::<DisputePaging>(uri)?.page()?;
                self.ask(self.home_of(&id).await?, Ask::Disputes(id, page)).await
            }
            Route::ForgetDevice(id) => self.forget_device(id).await,
        }
    }

    async fn decide(&self, question: Question) -> Result<bidtally_ledger::Answer, Failure> {
        question.check().map_err(invalid)?;
        let cluster = &self.peers.cluster;
        let missing = match cluster.has_caught_up() {
            true => Reason::UnknownCampaign,
            false => Reason::Unavailable,
        };
        let shards = question.candidates.iter().map(|candidate| {
            let account = cluster.directory().account_of(&candidate.campaign);
            account.map(|account| self.shard_of(&account)).ok_or(missing)
        });
        let shards: Vec<_> = shards.collect();
        // Time for the probes and for one silent winner, after which the next may still be asked.
        let last_call = Instant::now() + self.peers.config.decide_timeout * 2;
        let consult = async |shard, part| self.consult(shard, part, last_call).await;
        decide::decide(&question, &shards, consult).await
    }

    async fn overview(&self) -> Answer {
        ok(&self.gather(Ask::Overview {}, Overview::add).await?)
    }

    async fn account(&self, id: String) -> Answer {
        self.ask(self.shard_of(&id), Ask::Account(id)).await
    }

    async fn campaign(&self, id: String) -> Answer {
        self.ask(self.home_of(&id).await?, Ask::Campaign(id)).await
    }

    async fn apply_to(&self, campaign: &str, change: Change) -> Result<(), Failure> {
        change.check()?;
        self.apply(self.home_of(campaign).await?, vec![change]).await
    }

    /// A campaign's shard. For an unknown one, it is the shard of its own id, where its events wait.
    async fn home_of(&self, campaign: &str) -> Result<u32, Failure> {
        Ok(self.shard_of(self.account_of(campaign).await?.as_deref().unwrap_or(campaign)))
    }

    async fn accounts(&self, paging: Paging) -> Answer {
        let limit = paging.limit_of_accounts()?;
        let ask = Ask::Accounts { after: paging.after, limit };
        let (accounts, next) =
            page(self.gather(ask, |all, one| Listing::merge(all, one, limit)).await?);
        ok_aside(AccountList { accounts, next }).await
    }

    async fn campaigns(&self, paging: Paging) -> Answer {
        let limit = paging.limit()?;
        let shard = paging.account.as_deref().map(|account| self.shard_of(account));
        let ask = Ask::Campaigns { after: paging.after, limit, account: paging.account };
        let listing = match shard {
            Some(shard) => self.read(shard, ask).await?,
            None => self.gather(ask, |all, one| Listing::merge(all, one, limit)).await?,
        };
        let (campaigns, next) = page(listing);
        ok_aside(CampaignList { campaigns, next }).await
    }

    /// The shards that can be reached forget it, even if another cannot.
    async fn forget_device(&self, id: String) -> Answer {
        let forget = |shard| self.apply(shard, vec![Change::ForgetDevice { id: id.clone() }]);
        let outcomes = peers::all((0..self.count()).map(forget).collect()).await;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        forgotten()
    }

    fn count(&self) -> u32 {
        self.peers.config.partitions
    }

    fn shard_of(&self, account: &str) -> u32 {
        shard_of(account, self.count())
    }
}

fn shard_of(account: &str, count: u32) -> u32 {
    partition_of(account.as_bytes(), count)
}

/// The items, and the `after` of the next page.
fn page(Listing { items, has_more }: Listing) -> (Vec<Box<RawValue>>, Option<String>) {
    let next = items.last().filter(|_| has_more).map(|(id, _)| id.clone());
    (items.into_iter().map(|(_, item)| item).collect(), next)
}
