//! Deals edits out to their shards, in batches that each fit one call.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use bidtally_ledger::{Edit, Edits, Refused, RefusedEdit};

/// Where each edit goes.
#[derive(Default)]
pub(super) struct Plan {
    /// Each shard's, in order.
    pub batches: BTreeMap<u32, Vec<Arc<Batch>>>,
    /// The campaigns that the directory lacks, with the accounts that the edits give them.
    pub news: Vec<(String, String)>,
    /// Whether the directory lacks any campaign, even one that is given no account.
    pub has_unknown_campaign: bool,
    /// The first edit that gives a campaign another account than the directory does. The batches
    /// end before it.
    pub conflict: Option<RefusedEdit>,
}

/// Some edits for one shard.
#[derive(Default)]
pub(super) struct Batch {
    /// Among all the edits.
    pub places: Vec<usize>,
    /// The accounts that these edits need, and that an earlier batch makes if the books lack them.
    promised: BTreeSet<String>,
    /// As JSON.
    bytes: usize,
}

impl Plan {
    pub fn new(
        list: &[Edit],
        bytes_max: usize,
        owner_of: impl Fn(&str) -> Option<Arc<str>>,
        shard_of: impl Fn(&str) -> u32,
    ) -> Plan {
        let (mut plan, mut listed) = (Plan::default(), HashSet::new());
        let mut all = BTreeMap::<u32, Vec<Batch>>::new();
        for (place, edit) in list.iter().enumerate() {
            let account = match plan.account_for(edit, &owner_of) {
                Ok(account) => account,
                Err(refused) => {
                    plan.conflict = Some(RefusedEdit { place, refused });
                    break;
                }
            };
            let promised = listed.contains(&*account).then(|| account.to_string());
            // An id in JSON is at most twice as long, and has quotes and a comma.
            let promise_bytes = promised.as_ref().map_or(0, |id| 2 * id.len() + 3);
            let edit_bytes = serde_json::to_vec(edit).expect("an edit is plain data").len() + 1;
            let batches = all.entry(shard_of(&account)).or_default();
            let open = batches.pop_if(|last| last.bytes + edit_bytes + promise_bytes <= bytes_max);
            let mut batch = open.unwrap_or_default();
            let is_new_promise = promised.is_some_and(|id| batch.promised.insert(id));
            batch.bytes += edit_bytes + if is_new_promise { promise_bytes } else { 0 };
            batch.places.push(place);
            batches.push(batch);
            if let Edit::Account(id, _) = edit {
                listed.insert(id.as_str());
            }
        }
        let share = |(shard, batches): (u32, Vec<Batch>)| {
            (shard, batches.into_iter().map(Arc::new).collect())
        };
        Plan { batches: all.into_iter().map(share).collect(), ..plan }
    }

    /// Whether one shard can check and make all of it at once.
    pub fn is_one_call(&self) -> bool {
        let calls = self.batches.values().map(Vec::len).sum::<usize>();
        calls == 1 && self.news.is_empty() && self.conflict.is_none()
    }

    /// The id whose shard takes the edit. A campaign with no account goes by its own, to be refused.
    fn account_for(
        &mut self,
        edit: &Edit,
        owner_of: impl Fn(&str) -> Option<Arc<str>>,
    ) -> Result<Arc<str>, Refused> {
        let (id, named) = match edit {
            Edit::Account(id, _) | Edit::Deposit(id, _) => return Ok(id.as_str().into()),
            Edit::Campaign(id, patch) => (id, patch.account()),
        };
        match (owner_of(id), named) {
            (Some(owner), Some(named)) if *owner != *named => Err(Refused::owned_by(id, &owner)),
            (Some(owner), _) => Ok(owner),
            (None, _) => {
                self.has_unknown_campaign = true;
                self.news.extend(named.map(|account| (id.clone(), account.to_owned())));
                Ok(named.unwrap_or(id).into())
            }
        }
    }
}

impl Batch {
    /// Its part of the whole.
    pub fn edits(&self, whole: &Edits, is_dry_run: bool) -> Edits {
        Edits {
            list: self.places.iter().map(|&place| whole.list[place].clone()).collect(),
            manner: whole.manner,
            condition: whole.condition.clone(),
            is_dry_run,
            promised_accounts: self.promised.iter().filter(|_| is_dry_run).cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use bidtally_ledger::Catalog;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_large_catalog_is_cut_into_few_batches_in_order() {
        let campaign = |number: usize| {
            (format!("{number:0>200}"), json!({ "account": (["even", "odd"][number % 2]) }))
        };
        let campaigns = Value::from_iter((0..12_000).map(campaign));
        let catalog = json!({ "accounts": { "even": {}, "odd": {} }, "campaigns": campaigns });
        let list = serde_json::from_value::<Catalog>(catalog).unwrap().edits();
        let whole = Edits { list, ..Edits::default() };
        let plan = Plan::new(&whole.list, 1 << 20, |_| None, |id| u32::from(id == "odd"));
        assert_eq!((plan.news.len(), plan.batches.len()), (12_000, 2));
        for (shard, batches) in plan.batches {
            assert_eq!(batches.len(), 2);
            for batch in &batches {
                let part = batch.edits(&whole, true);
                assert!(serde_json::to_vec(&part.list).unwrap().len() <= 1 << 20);
                assert_eq!(part.promised_accounts, [["even", "odd"][shard as usize]]);
            }
            let places = batches.iter().flat_map(|batch| batch.places.iter().copied());
            assert!(places.eq((shard as usize..12_002).step_by(2)));
        }
    }
}
