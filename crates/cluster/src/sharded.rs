//! The ledger of a cluster, where each account and its campaigns are in one shard.

mod asks;
mod changes;
mod decide;
mod reach;

use std::sync::Arc;

use bidtally_engine::Subject;
use bidtally_ledger::routing::partition_of;
use bidtally_ledger::{Change, Difference, Edits, Overview, Question, Reason};
use bidtally_routes::ledger::{AccountList, CampaignList, Item, Ledger};
use bidtally_routes::reply::{Answer, Failure, invalid, ok_aside};
use serde_json::value::RawValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::peers::{self, Peers};
pub use asks::answer_node;
use asks::{Ask, Listing};
use reach::{Breaker, CaughtUp};

/// The size of the edits in one call, as JSON. Each call waits for a save, so it is large.
const BATCH_BYTES_MAX: usize = 1 << 20;

/// The whole ledger, as one node reaches it.
pub struct Shards {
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

    /// A campaign's shard. For an unknown one, it is the shard of its own id, where its events wait.
    async fn home_of(&self, campaign: &str) -> Result<u32, Failure> {
        Ok(self.shard_of(self.account_of(campaign).await?.as_deref().unwrap_or(campaign)))
    }

    fn count(&self) -> u32 {
        self.peers.config.partitions
    }

    fn shard_of(&self, account: &str) -> u32 {
        shard_of(account, self.count())
    }
}

impl Ledger for Shards {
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

    async fn overview(&self) -> Result<Overview, Failure> {
        self.gather(Ask::Overview {}, Overview::add).await
    }

    async fn edit(&self, edits: Edits) -> Result<Vec<Difference>, Failure> {
        self.edit_everywhere(edits).await
    }

    async fn change(&self, subject: Subject, change: Change) -> Result<(), Failure> {
        change.check()?;
        match (subject, change) {
            (_, Change::Adjustment { account, adjustment }) => {
                self.adjust(&account, adjustment).await
            }
            (Subject::Account(id), change) => self.apply(self.shard_of(&id), vec![change]).await,
            (Subject::Campaign(id), change) => {
                self.apply(self.home_of(&id).await?, vec![change]).await
            }
            // The shards that can be reached make the change, even if another cannot.
            (Subject::All, change) => {
                let apply = |shard| self.apply(shard, vec![change.clone()]);
                peers::all((0..self.count()).map(apply).collect()).await.into_iter().collect()
            }
        }
    }

    async fn show(&self, item: Item) -> Answer {
        let (shard, ask) = match item {
            Item::Account(id) => (self.shard_of(&id), Ask::Account(id)),
            Item::Statement(id, days) => (self.shard_of(&id), Ask::Statement(id, days)),
            Item::Campaign(id) => (self.home_of(&id).await?, Ask::Campaign(id)),
            Item::Disputes(id, page) => (self.home_of(&id).await?, Ask::Disputes(id, page)),
        };
        self.ask(shard, ask).await
    }

    async fn accounts(&self, after: Option<String>, limit: usize) -> Answer {
        let ask = Ask::Accounts { after, limit };
        let (accounts, next) =
            page(self.gather(ask, |all, one| Listing::merge(all, one, limit)).await?);
        ok_aside(AccountList { accounts, next }).await
    }

    async fn campaigns(
        &self,
        after: Option<String>,
        limit: usize,
        account: Option<String>,
    ) -> Answer {
        let shard = account.as_deref().map(|account| self.shard_of(account));
        let ask = Ask::Campaigns { after, limit, account };
        let listing = match shard {
            Some(shard) => self.read(shard, ask).await?,
            None => self.gather(ask, |all, one| Listing::merge(all, one, limit)).await?,
        };
        let (campaigns, next) = page(listing);
        ok_aside(CampaignList { campaigns, next }).await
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
