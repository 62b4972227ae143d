//! The ledger's routes in a cluster, where each account and its campaigns are in one shard.

mod asks;
mod changes;
mod decide;
mod reach;

use std::sync::Arc;

use bidtally_engine::cluster::partition_of;
use bidtally_ledger::{Change, Overview, Question, Reason};
use bytes::Bytes;
use hyper::Uri;
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{AccountList, Answer, CampaignList, aside, forgotten, ok, ok_aside, read_catalog};
use crate::api::input::{self, Paging, Period, invalid, json};
use crate::api::route::Route;
use crate::peers::{self, Peers};
pub(in crate::api) use asks::answer_node;
use asks::{Ask, Listing};
use reach::{Breaker, CaughtUp};

/// Of the changes in one call, as JSON. Each call waits for a save, so it is large.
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

    pub(in crate::api) async fn answer(&self, route: Route, uri: &Uri, body: Bytes) -> Answer {
        match route {
            Route::Decide => self.decide(json(&body)?).await,
            Route::Overview => self.overview().await,
            Route::Catalog => {
                self.put(aside(move || read_catalog(&body)).await?).await?;
                self.overview().await
            }
            Route::Accounts => self.accounts(input::query(uri)?).await,
            Route::Account(id) => self.account(id).await,
            Route::PutAccount(id) => {
                let change = Change::Account { id: id.clone(), settings: json(&body)? };
                self.change_account(id, change).await
            }
            Route::Deposit(id) => {
                let change = Change::Deposit { account: id.clone(), deposit: json(&body)? };
                self.change_account(id, change).await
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
            Route::PutCampaign(id) => {
                let change = Change::Campaign { id: id.clone(), settings: json(&body)? };
                change.check()?;
                self.put(vec![change]).await?;
                self.campaign(id).await
            }
            Route::ForgetDevice(id) => self.forget_device(id).await,
        }
    }

    async fn decide(&self, question: Question) -> Answer {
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
        ok(&decide::decide(&question, &shards, consult).await?)
    }

    async fn overview(&self) -> Answer {
        ok(&self.gather(Ask::Overview {}, Overview::add).await?)
    }

    async fn account(&self, id: String) -> Answer {
        self.ask(self.shard_of(&id), Ask::Account(id)).await
    }

    async fn change_account(&self, id: String, change: Change) -> Answer {
        change.check()?;
        self.apply(self.shard_of(&id), vec![change]).await?;
        self.account(id).await
    }

    /// An unknown campaign's events wait in the shard of its own id, whose 404 counts them.
    async fn campaign(&self, id: String) -> Answer {
        let account = self.account_of(&id).await?;
        self.ask(self.shard_of(account.as_deref().unwrap_or(&id)), Ask::Campaign(id)).await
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
