//! Moves that fail and are begun again, with a real folder.

use std::path::Path;
use std::sync::Arc;

use bidtally_connector::Objects;
use bidtally_engine::recovery::{Start, recover};
use bidtally_ledger::Catalog as Entries;
use bidtally_ledger::routing::partition_of;
use bidtally_plan::Config;
use bidtally_state::Error;
use bidtally_state::manifest::{StoredRollup, Window};
use bidtally_store::{RealDisk, random_seed};
use serde_json::json;

use super::Moving;
use super::seeds::heir_of;
use crate::partition::open::open_partition;
use crate::protocol::{Partition, Topic};
use crate::snapshot_store::SnapshotStore;
use crate::snapshot_store::memory::MemoryObjects;

const PLAN: &str = r#"
    server = { threads = 1, memory_limit = "1GiB" }
    streams.ads.fields = { type = "string", campaign = "string", auction = "string", price = "string" }
"#;
const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const PARTITIONS: u32 = 2;

fn config(folder: &Path, ledger_keys: Option<&str>) -> Config {
    let ledger = ledger_keys.map(|keys| format!("[ledger]\nstreams = ['ads']\n{keys}"));
    let text = PLAN.to_owned() + &ledger.unwrap_or_default();
    Config::parse(&text, &folder.join("config.toml"), &|_| None).unwrap()
}

fn start(config: &Config) -> Start {
    Start::new(config, Arc::new(RealDisk), random_seed())
}

/// Serves alone, and pays 1 into each account. The books have that only in their log.
fn deposit(config: &Config, id: u32) -> Result<(), Error> {
    let start = start(config);
    let mut node = recover(&start, &[])?;
    let ledger = node.ledger.as_mut().unwrap();
    for account in ACCOUNTS {
        let deposits = json!([{"id": id.to_string(), "amount": "1"}]);
        let entries = json!({"accounts": {account: {"deposits": deposits}}});
        for change in serde_json::from_value::<Entries>(entries).unwrap().changes() {
            ledger.change(&node.window_store, start.now, &change)?;
        }
    }
    ledger.sync()
}

/// The accounts of a shard's saved state, each with its balance.
fn balances(config: &Config, objects: &Arc<dyn Objects>, shard: Partition) -> Vec<String> {
    let (folder, mut start) = (tempfile::tempdir().unwrap(), start(config));
    start.folder.root = folder.path().into();
    let place = (&RealDisk as _, folder.path());
    let (_, head) = SnapshotStore::take_over(objects.clone(), shard, "b", place, 1, 1).unwrap();
    let (_, ledger, _) = open_partition(&start, (shard, "id"), head.as_deref(), &[]).unwrap();
    let accounts =
        ledger.unwrap().shard.operator.books.accounts(None, 10, start.now).unwrap().items;
    accounts.iter().map(|account| format!("{}={}", account.id, account.balance)).collect()
}

#[test]
fn a_node_may_serve_alone_between_attempts_and_the_last_one_counts() {
    let (folder, store) = (tempfile::tempdir().unwrap(), MemoryObjects::new(5));
    let (config, objects) = (&config(folder.path(), Some("")), &(Arc::new(store.clone()) as _));
    let open = || Moving::open(config).unwrap();
    assert!(open().is_none());
    let mut failures = 0;
    // Attempts stop at any call to the store, or after the last.
    for (id, chance) in (1..).zip([0.03, 0.0, 0.03, 0.03, 0.1, 0.0]) {
        deposit(config, id).unwrap();
        store.fail(chance);
        failures += u32::from(open().unwrap().seed(objects, PARTITIONS, "a").is_err());
    }
    assert!(failures > 0);

    open().unwrap().mark().unwrap();
    assert!(deposit(config, 7).unwrap_err().to_string().contains("a cluster's node"));
    let moving = open().unwrap();
    assert!(moving.is_marked());
    moving.finish().unwrap();
    assert!(open().is_none() && !folder.path().join("data/ledger").exists());
    for shard in Topic::Ledger.partitions(PARTITIONS) {
        let owned =
            ACCOUNTS.iter().filter(|id| partition_of(id.as_bytes(), PARTITIONS) == shard.index);
        let expected: Vec<_> = owned.map(|id| format!("{id}=6")).collect();
        assert!(!expected.is_empty());
        assert_eq!(balances(config, objects, shard), expected);
    }
}

#[test]
fn books_move_only_under_a_config_that_keeps_them() {
    let folder = tempfile::tempdir().unwrap();
    let open = |keys| Moving::open(&config(folder.path(), keys));
    drop(recover(&start(&config(folder.path(), Some(""))), &[]).unwrap());
    assert!(open(Some("")).unwrap().unwrap().is_empty());

    deposit(&config(folder.path(), Some("")), 1).unwrap();
    assert!(open(None).err().unwrap().to_string().contains("only with `[ledger]`"));
    assert!(matches!(open(Some("currency = 'EUR'")), Err(Error::CurrencyChanged(_))));
    assert!(!open(Some("")).unwrap().unwrap().is_empty());
}

#[test]
fn a_partition_takes_every_stored_window_and_passes_its_revisions() {
    let window = |end, revision| (end - 10, Window { end, revision, ..Window::default() });
    let rollup = StoredRollup {
        name: "sites".into(),
        plan: String::new(),
        sinks: Vec::new(),
        lifetime: Some(10),
        shortening: None,
        revision_floor: 7,
        closed_through: 90,
        expired_through: 50,
        expired_events: 3,
        posted_through: None,
        missed: Default::default(),
        windows: [window(30, 2), window(100, 5000)].into(),
    };
    let heir = heir_of(&rollup);
    assert_eq!((heir.revision_floor, heir.closed_through, heir.windows.len()), (5000, 90, 0));
    assert!(heir.has_expired(10, 20) && !heir.has_expired(20, 30));
}
