//! A backup that the released binary made of its books is dealt out to shards, whenever it is killed.

use std::fs;
use std::path::{Path, PathBuf};

use bidtally_expr::Nanos;
use bidtally_ledger::{Catalog, Store};
use bidtally_store::{Disk, DiskStore, SimDisk};
use serde_json::{Value, json};

use crate::node::Node;
use crate::{SECOND, Site};

/// A little after the backup was made.
const NOW: Nanos = 1_799_000_000 * SECOND;
const NEWCOMERS: usize = 8;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cli/golden/ledger-v1").join(name)
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

/// The backup on a simulated disk, with the records of its books in memory.
fn restored() -> Site {
    let text = fs::read_to_string(fixture("ledger.toml")).unwrap();
    let mut site = Site { now: NOW, disk: SimDisk::new(7), ..Site::new(&text) };
    site.budget.ledger_thread_events_min = 1;
    let books = tempfile::tempdir().unwrap();
    for path in files_under(&fixture("backup")) {
        let (name, bytes) =
            (path.strip_prefix(fixture("backup")).unwrap(), fs::read(&path).unwrap());
        if let Ok(name) = name.strip_prefix("ledger/books") {
            fs::create_dir_all(books.path().join(name).parent().unwrap()).unwrap();
            fs::write(books.path().join(name), bytes).unwrap();
            continue;
        }
        let path = Path::new("data").join(name);
        site.disk.create_folder(path.parent().unwrap()).unwrap();
        let file = site.disk.create(&path).unwrap();
        file.write_at(0, &bytes).and_then(|()| file.sync()).unwrap();
        site.disk.sync_folder(path.parent().unwrap()).unwrap();
    }
    let released = DiskStore::open(books.path(), 1 << 20).unwrap();
    site.books.commit(Nanos::MIN, &mut |put| released.scan(&[], put)).unwrap();
    site
}

fn view(node: &Node, campaign: &str) -> Value {
    let mut ledger = node.ledger.as_ref().unwrap().borrow_mut();
    json!(ledger.bookkeeper.shard.operator.books.campaign(campaign, NOW).unwrap())["totals"].take()
}

/// Sends all that the release had booked again, among the events of accounts in other shards.
fn assert_whole(site: &Site, node: &mut Node) {
    let ids = || (0..NEWCOMERS).map(|number| format!("new{number}"));
    let accounts = Value::from_iter(ids().map(|id| (id, json!({}))));
    let campaigns = Value::from_iter(ids().map(|id| (id.clone(), json!({ "account": id }))));
    let catalog = json!({ "accounts": accounts, "campaigns": campaigns });
    node.change(serde_json::from_value::<Catalog>(catalog).unwrap().changes(), NOW);
    let shown = |id| json!({ "type": "impression", "campaign": id, "auction": "a", "price": "2" });
    let mut body = String::from_iter(ids().map(|id| format!("{}\n", shown(id))));
    body.extend(
        ["stored.ndjson", "logged.ndjson"].map(|it| fs::read_to_string(fixture(it)).unwrap()),
    );
    site.post(node, &body);
    node.flush(NOW).unwrap();

    let (media, installs) = (view(node, "media"), view(node, "installs"));
    assert_eq!(
        json!([media["impressions"], media["unpriced"], media["spend"]]),
        json!([4, 1, "25.011"])
    );
    assert_eq!(
        json!([installs["clicks"], installs["conversions"], installs["spend"]]),
        json!([2, 3, "-1"])
    );
    ids().for_each(|id| assert_eq!(view(node, &id)["spend"], "0.002"));
}

#[test]
fn released_books_are_whole_in_any_shards_after_a_kill_at_any_step_of_their_first_start() {
    for step in 0.. {
        let mut site = restored();
        site.budget.ledger_threads = 4;
        site.disk.die_after(step);
        let has_started = site.try_start().is_ok() && !site.disk.is_dead();
        if step % 2 == 0 {
            site.disk.kill()
        } else {
            site.disk.power_loss()
        }
        site.budget.ledger_threads = [4, 1, 3][step as usize % 3];
        let mut node = site.start();
        assert_whole(&site, &mut node);
        if has_started {
            return assert!(step > 20, "a start has only {step} steps");
        }
    }
}
