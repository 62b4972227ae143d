//! Changes whose checks cross shards: campaigns, catalogs and adjustments.
//!
//! The directory alone decides whose a campaign is. A shard is given a campaign only after the
//! directory has named its account, and the directory hears of it only after all else has passed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bidtally_ledger::{Adjustment, Change, Refused};
use futures_util::future::{join_all, try_join_all};
use hyper::StatusCode;

use super::asks::Ask;
use super::{Shards, shard_of};
use crate::api::ledger::aside;
use crate::reply::Failure;

/// Changes for one shard, each with its place among all.
#[derive(Default)]
struct Batch {
    places: Vec<usize>,
    changes: Vec<Change>,
    bytes: usize,
}

/// Each shard's batches, in order.
type Batches = BTreeMap<u32, Vec<Batch>>;

impl Shards {
    /// Makes a catalog's changes, or one campaign. As on a lone node, a conflict changes nothing,
    /// and a campaign of an unknown account stops it after what came before.
    pub(super) async fn put(&self, changes: Vec<Change>) -> Result<(), Failure> {
        let changes = Arc::new(changes);
        if !self.unregistered(&changes).await?.is_empty() {
            self.catch_up().await?;
        }
        let refusals = self.check(&changes).await?;
        let (count, stop) = {
            let (changes, directory) = (changes.clone(), self.peers.cluster.directory().clone());
            aside(move || Ok(judge(&changes, refusals, |id| directory.account_of(id))?)).await?
        };
        let changes = aside(move || {
            let mut changes = Arc::unwrap_or_clone(changes);
            changes.truncate(count);
            Ok(Arc::new(changes))
        });
        let changes = changes.await?;
        self.register(&changes).await?;

        let apply = async |(shard, batches): (u32, Vec<Batch>)| {
            for batch in batches {
                self.apply(shard, batch.changes).await?;
            }
            Ok::<(), Failure>(())
        };
        let outcomes = join_all(self.batches(&changes).await?.into_iter().map(apply)).await;
        outcomes.into_iter().collect::<Result<(), Failure>>()?;
        stop.map_or(Ok(()), |refused| Err(refused.into()))
    }

    pub(super) async fn adjust(
        &self,
        account: &str,
        adjustment: Adjustment,
    ) -> Result<(), Failure> {
        let campaign = adjustment.campaign.clone();
        let change = Change::Adjustment { account: account.into(), adjustment };
        change.check()?;
        match self.apply(self.shard_of(account), vec![change]).await {
            // The shard lacks the campaign, which another may have.
            Err(unknown) if unknown.status() == StatusCode::BAD_REQUEST => {
                let owner = self.account_of(&campaign).await?.filter(|owner| **owner != *account);
                Err(owner.map_or(unknown, |owner| Refused::owned_by(&campaign, &owner).into()))
            }
            outcome => outcome,
        }
    }

    /// What each change's own shard has against it.
    async fn check(&self, changes: &Arc<Vec<Change>>) -> Result<Vec<Option<Refused>>, Failure> {
        let check = async |(shard, batches): (u32, Vec<Batch>)| {
            let mut found = Vec::new();
            for batch in batches {
                let refusals: Vec<Option<Refused>> =
                    self.read(shard, Ask::Check(batch.changes)).await?;
                found.extend(batch.places.into_iter().zip(refusals));
            }
            Ok::<_, Failure>(found)
        };
        let found = try_join_all(self.batches(changes).await?.into_iter().map(check)).await?;
        let mut refusals = vec![None; changes.len()];
        found.into_iter().flatten().for_each(|(place, refusal)| refusals[place] = refusal);
        Ok(refusals)
    }

    /// Fails if another node was first with another account for one of the campaigns.
    async fn register(&self, changes: &Arc<Vec<Change>>) -> Result<(), Failure> {
        let news = self.unregistered(changes).await?;
        let (changes, cluster) = (changes.clone(), self.peers.cluster.clone());
        aside(move || {
            let failed =
                |cause| Failure::unavailable(format!("cannot announce campaigns: {cause}"));
            if !news.is_empty() {
                cluster.register(&news).map_err(failed)?;
            }
            for (id, account) in changes.iter().filter_map(campaign_of) {
                match cluster.directory().account_of(id) {
                    Some(owner) if *owner == *account => {}
                    Some(owner) => return Err(Refused::owned_by(id, &owner).into()),
                    None => return Err(failed(format!("the news of {id:?} has not come back"))),
                }
            }
            Ok(())
        })
        .await
    }

    /// The campaigns that the directory lacks, with their accounts.
    async fn unregistered(
        &self,
        changes: &Arc<Vec<Change>>,
    ) -> Result<Vec<(String, String)>, Failure> {
        let (changes, directory) = (changes.clone(), self.peers.cluster.directory().clone());
        aside(move || {
            let campaigns = changes.iter().filter_map(campaign_of);
            let news = campaigns.filter(|(id, _)| directory.account_of(id).is_none());
            Ok(news.map(|(id, account)| (id.to_owned(), account.to_owned())).collect())
        })
        .await
    }

    async fn batches(&self, changes: &Arc<Vec<Change>>) -> Result<Batches, Failure> {
        let (changes, count, bytes_max) = (changes.clone(), self.count(), self.batch_bytes_max);
        aside(move || Ok(batches(&changes, bytes_max, |account| shard_of(account, count)))).await
    }
}

/// How many changes to make, and the refusal that stops the rest. A conflict is an error.
fn judge(
    changes: &[Change],
    refusals: Vec<Option<Refused>>,
    account_of: impl Fn(&str) -> Option<Arc<str>>,
) -> Result<(usize, Option<Refused>), Refused> {
    let (mut made, mut stop) = (HashSet::new(), None);
    for (place, (change, refusal)) in changes.iter().zip(refusals).enumerate() {
        if let Change::Account { id, .. } = change {
            made.insert(id.as_str());
        }
        if let Some((id, account)) = campaign_of(change)
            && let Some(owner) = account_of(id).filter(|owner| **owner != *account)
        {
            return Err(Refused::owned_by(id, &owner));
        }
        match refusal {
            Some(conflict @ Refused::Conflict(_)) => return Err(conflict),
            Some(unknown) if !made.contains(account_in(change)) => {
                stop = stop.or(Some((place, unknown)));
            }
            _ => {}
        }
    }
    Ok(stop.map_or((changes.len(), None), |(place, refused)| (place, Some(refused))))
}

fn batches(changes: &[Change], bytes_max: usize, shard_of: impl Fn(&str) -> u32) -> Batches {
    let mut all = Batches::new();
    for (place, change) in changes.iter().enumerate() {
        let bytes = serde_json::to_vec(change).expect("a change is plain data").len() + 1;
        let batches = all.entry(shard_of(account_in(change))).or_default();
        let open = batches.pop_if(|batch| batch.bytes + bytes <= bytes_max);
        let mut batch = open.unwrap_or_default();
        batch.places.push(place);
        batch.changes.push(change.clone());
        batch.bytes += bytes;
        batches.push(batch);
    }
    all
}

fn campaign_of(change: &Change) -> Option<(&str, &str)> {
    match change {
        Change::Campaign { id, settings } => Some((id, &settings.account)),
        _ => None,
    }
}

fn account_in(change: &Change) -> &str {
    match change {
        Change::Account { id, .. } => id,
        Change::Campaign { settings, .. } => &settings.account,
        Change::Deposit { account, .. } | Change::Adjustment { account, .. } => account,
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use bidtally_ledger::CampaignSettings;

    use super::*;

    #[test]
    fn a_large_catalog_is_cut_into_few_batches_in_order() {
        let campaign = |number: usize| Change::Campaign {
            id: format!("{number:0>200}"),
            settings: CampaignSettings::new(["even", "odd"][number % 2]),
        };
        let changes: Vec<_> = (0..8000).map(campaign).collect();
        for (shard, batches) in batches(&changes, 1 << 20, |account| u32::from(account == "odd")) {
            assert_eq!(batches.len(), 2);
            for batch in &batches {
                assert!(serde_json::to_vec(&batch.changes).unwrap().len() <= (1 << 20) + 1);
                assert!(batch.places.iter().map(|&place| &changes[place]).eq(&batch.changes));
            }
            let places = batches.into_iter().flat_map(|batch| batch.places);
            assert!(places.eq((shard as usize..8000).step_by(2)));
        }
    }
}
