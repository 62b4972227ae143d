//! Changes whose checks cross shards: campaigns, catalogs and adjustments.
//!
//! The directory alone decides whose a campaign is. A shard is given a campaign only after the
//! directory has named its account, and the directory hears of it only after all else has passed.

mod batches;

use std::sync::Arc;

use bidtally_ledger::{Adjustment, Change, Difference, Edit, Edits, Refused, RefusedEdit};
use bidtally_routes::ledger::edits::{Verdict, failure};
use bidtally_routes::reply::{Failure, aside};
use futures_util::future::join_all;
use hyper::StatusCode;

use super::asks::Ask;
use super::{Shards, shard_of};
use batches::{Batch, Plan};

impl Shards {
    /// Makes a catalog's edits, or one. Every shard checks its part before any makes a change.
    pub(super) async fn edit_everywhere(&self, edits: Edits) -> Result<Vec<Difference>, Failure> {
        let edits = Arc::new(edits);
        let mut plan = self.plan(&edits).await?;
        if plan.has_unknown_campaign {
            self.catch_up().await?;
            let fresh = self.plan(&edits).await?;
            drop_aside(std::mem::replace(&mut plan, fresh));
        }
        let plan = Arc::new(plan);
        // One call to one shard is whole by itself.
        if edits.is_dry_run || !plan.is_one_call() {
            let differences = self.run(&edits, &plan, true).await?;
            if edits.is_dry_run {
                drop_aside((edits, plan));
                return Ok(differences);
            }
            drop_aside(differences);
        }
        self.register(&edits, &plan).await?;
        let outcome = self.run(&edits, &plan, false).await;
        drop_aside((edits, plan));
        outcome
    }

    pub(super) async fn adjust(
        &self,
        account: &str,
        adjustment: Adjustment,
    ) -> Result<(), Failure> {
        let campaign = adjustment.campaign.clone();
        let change = Change::Adjustment { account: account.into(), adjustment };
        match self.apply(self.shard_of(account), vec![change]).await {
            // The shard lacks the campaign, which another may have.
            Err(unknown) if unknown.status() == StatusCode::BAD_REQUEST => {
                let owner = self.account_of(&campaign).await?.filter(|owner| **owner != *account);
                Err(owner.map_or(unknown, |owner| Refused::owned_by(&campaign, &owner).into()))
            }
            outcome => outcome,
        }
    }

    async fn plan(&self, edits: &Arc<Edits>) -> Result<Plan, Failure> {
        let (edits, directory) = (edits.clone(), self.peers.cluster.directory().clone());
        let (count, bytes_max) = (self.count(), self.batch_bytes_max);
        let owner_of = move |campaign: &str| directory.account_of(campaign);
        aside(move || Ok(Plan::new(&edits.list, bytes_max, owner_of, |id| shard_of(id, count))))
            .await
    }

    /// Gives every shard its batches. Of several refusals it reports the first, as a lone node does.
    async fn run(
        &self,
        edits: &Arc<Edits>,
        plan: &Arc<Plan>,
        is_dry_run: bool,
    ) -> Result<Vec<Difference>, Failure> {
        let runs = plan.batches.iter().map(|(&shard, batches)| async move {
            // Each batch's list stays by itself, since joining them here would hold up bidders.
            let mut lists = Vec::new();
            for batch in batches {
                match self.run_batch(shard, edits, batch, is_dry_run).await? {
                    Ok(more) => lists.push(more),
                    Err(refusal) => return Ok(Err(refusal)),
                }
            }
            Ok::<_, Failure>(Ok(lists))
        });
        let verdicts = join_all(runs).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (edits, conflict) = (edits.clone(), plan.conflict.clone());
        aside(move || {
            let (mut differences, mut refusals) = (Vec::new(), Vec::from_iter(conflict));
            for verdict in verdicts {
                match verdict {
                    Ok(lists) => differences.extend(lists.into_iter().flatten()),
                    Err(refusal) => refusals.push(refusal),
                }
            }
            if let Some(first) = refusals.into_iter().min_by_key(|refusal| refusal.place) {
                return Err(failure(&edits, first));
            }
            differences.sort_by(|one, other| one.order().cmp(&other.order()));
            Ok(differences)
        })
        .await
    }

    async fn run_batch(
        &self,
        shard: u32,
        edits: &Arc<Edits>,
        batch: &Arc<Batch>,
        is_dry_run: bool,
    ) -> Result<Verdict, Failure> {
        let (whole, own) = (edits.clone(), batch.clone());
        let part = aside(move || Ok(own.edits(&whole, is_dry_run))).await?;
        let verdict: Verdict = self.read(shard, Ask::Edit(part)).await?;
        Ok(verdict.map_err(|RefusedEdit { place, refused }| RefusedEdit {
            place: batch.places.get(place).copied().unwrap_or(usize::MAX),
            refused,
        }))
    }

    /// Fails if another node was first with another account for one of the new campaigns.
    async fn register(&self, edits: &Arc<Edits>, plan: &Arc<Plan>) -> Result<(), Failure> {
        if plan.news.is_empty() {
            return Ok(());
        }
        let (edits, plan, cluster) = (edits.clone(), plan.clone(), self.peers.cluster.clone());
        aside(move || {
            let failed =
                |cause| Failure::unavailable(format!("cannot announce campaigns: {cause}"));
            cluster.register(&plan.news).map_err(failed)?;
            for (id, account) in &plan.news {
                match cluster.directory().account_of(id) {
                    Some(owner) if *owner == **account => {}
                    Some(owner) => {
                        let is_it =
                            |edit: &Edit| matches!(edit, Edit::Campaign(own, _) if own == id);
                        let place = edits.list.iter().position(is_it).unwrap_or(usize::MAX);
                        let refused = Refused::owned_by(id, &owner);
                        return Err(failure(&edits, RefusedEdit { place, refused }));
                    }
                    None => return Err(failed(format!("the news of {id:?} has not come back"))),
                }
            }
            Ok(())
        })
        .await
    }
}

/// A large catalog takes many milliseconds to free, which the thread that answers bidders lacks.
fn drop_aside(value: impl Send + 'static) {
    tokio::task::spawn_blocking(move || drop(value));
}
