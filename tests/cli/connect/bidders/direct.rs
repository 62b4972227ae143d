//! Cases that call a sink as the engine does, to choose the revisions.

use std::thread;
use std::time::{Duration, SystemTime};

use bidtally_connector::{BookRows, CapOwner, DeviceCount, DeviceRow, Part, Sink};
use bidtally_ledger::{AccountView, CampaignSettings, CampaignView, Money, Reason, Status};
use serde_json::json;

use super::{Shelf, assert_fails, open, plan};
use crate::books::assert_has;
use crate::server::wait_until;

pub const HOUR_MS: i64 = 3_600_000;
const REVISION_MAX: u64 = (1 << 53) - 1;

pub fn sink(keys: &str) -> Box<dyn Sink> {
    open(&plan(keys)).unwrap().sink
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// An account and a paused campaign under each id, both with this amount.
pub fn books(revision: u64, ids: &[impl AsRef<str>], amount: &str) -> BookRows {
    let amount: Money = amount.parse().unwrap();
    let mut rows = BookRows { revision, ..BookRows::default() };
    for id in ids.iter().map(AsRef::as_ref) {
        rows.accounts.push(AccountView {
            id: id.into(),
            settings: Default::default(),
            currency: "USD".into(),
            balance: amount,
            deposits: amount,
            spend: Money::ZERO,
            held: Money::ZERO,
            expected: Money::ZERO,
            unearned_media_cost: Money::ZERO,
            campaigns: 1,
        });
        rows.campaigns.push(CampaignView {
            id: id.into(),
            settings: CampaignSettings::new(id),
            status: Status::Stopped(Reason::Paused),
            held: Money::ZERO,
            expected: Money::ZERO,
            pass_rate: 0.25,
            planned: None,
            totals: bidtally_ledger::Totals { spend: amount, ..Default::default() },
            days: None,
        });
    }
    rows
}

/// One impression of a campaign, which fills no cap.
pub fn seen(device: &str, revision: u64, campaign: &str, expires_ms: i64) -> DeviceRow {
    let (owner, expires) = (CapOwner::Campaign(campaign.into()), expires_ms * 1_000_000);
    let count = DeviceCount { owner, impressions: 1, capped_until: None, expires };
    DeviceRow { device: device.into(), revision, count: Some(count) }
}

pub fn books_are_exact_and_never_go_back(shelf: &impl Shelf) {
    let (mut current, mut stale) = (sink(&shelf.keys()), sink(&shelf.keys()));
    current.connect().unwrap();
    assert_eq!(shelf.read("device", ""), None, "a check leaves nothing");
    let amount = "-99999999999999999999.999999999";
    current.write_books(&books(5, &["x"], "1")).unwrap();
    for _ in 0..2 {
        current.write_books(&books(REVISION_MAX, &["x"], amount)).unwrap();
    }
    stale.write_books(&books(REVISION_MAX - 1, &["x", "y"], "2")).unwrap();

    let revision = REVISION_MAX.to_string();
    let account = json!({
        "revision": revision, "balance": amount, "deposits": amount, "spend": "0",
        "currency": "USD", "prepaid": "0", "settings": r#"{"prepaid":false,"caps":[]}"#,
    });
    assert_eq!(shelf.read("account", "x"), Some(account));
    let campaign = json!({
        "revision": revision, "status": "paused", "account": "x", "pass_rate": "0.25",
        "spend": amount, "impressions": "0",
        "settings": serde_json::to_string(&CampaignSettings::new("x")).unwrap(),
    });
    assert_eq!(shelf.read("campaign", "x"), Some(campaign));
    assert_eq!(shelf.field("account", "y", "balance"), "2");
    assert_eq!(shelf.ttl("account", "x"), None);
}

pub fn any_text_is_an_id_of_its_own(shelf: &impl Shelf) {
    let long = "é".repeat(4096);
    let ids = ["a", "A", "a ", "a:b", "campaign:a", "{a}", "*", "revision", "'\"]]\r\n", &long];
    let (mut sink, expires) = (sink(&shelf.keys()), now_ms() + HOUR_MS);
    for (index, id) in ids.into_iter().enumerate() {
        sink.write_books(&books(1, &[id], &index.to_string())).unwrap();
        let mut of_account = seen(id, 2, id, expires + 1);
        let count = of_account.count.as_mut().unwrap();
        (count.owner, count.capped_until) = (CapOwner::Account(id.into()), Some(7_000_000));
        sink.write_devices(&[seen(id, 1, id, expires), of_account]).unwrap();
    }
    for (index, id) in ids.into_iter().enumerate() {
        assert_eq!(shelf.field("account", id, "balance"), index.to_string());
        assert_eq!(shelf.field("campaign", id, "account"), id);
        let device = json!({
            "revision": "2", "expires": (expires + 1).to_string(),
            format!("campaign:{id}"): [1, 0, expires], format!("account:{id}"): [1, 7, expires + 1],
        });
        assert_eq!(shelf.read("device", id), Some(device));
    }
}

pub fn a_forgotten_device_stays_forgotten(shelf: &impl Shelf) {
    let (mut current, mut stale) = (sink(&shelf.keys()), sink(&shelf.keys()));
    let expires = now_ms() + 100 * HOUR_MS;
    let before = [seen("d", 1, "a", expires), seen("d", 2, "b", expires)];
    current.write_devices(&before).unwrap();
    current.write_devices(&[DeviceRow { device: "d".into(), revision: 3, count: None }]).unwrap();
    stale.write_devices(&before).unwrap();
    let left = json!({ "revision": "3", "expires": expires.to_string() });
    assert_eq!(shelf.read("device", "d"), Some(left));
    assert!(shelf.ttl("device", "d").unwrap() > Duration::from_hours(99));

    current.write_devices(&[seen("d", 4, "b", expires)]).unwrap();
    stale.write_devices(&before).unwrap();
    let record = shelf.read("device", "d").unwrap();
    assert_has(&record, json!({ "campaign:a": null, "campaign:b": [1, 0, expires] }));
}

pub fn a_device_lasts_until_its_last_count(shelf: &impl Shelf) {
    let (mut sink, now) = (sink(&shelf.keys()), now_ms());
    sink.write_devices(&[seen("long", 1, "a", now + HOUR_MS)]).unwrap();
    let soon = now_ms() + 3000;
    sink.write_devices(&[seen("long", 2, "b", soon), seen("short", 1, "b", soon)]).unwrap();
    wait_until("the short record ends", || shelf.read("device", "short").is_none());
    // Aerospike's clock counts whole seconds.
    assert!(now_ms() >= soon - 1000);
    wait_until("its count has expired", || now_ms() > soon);

    let ttl = shelf.ttl("device", "long").unwrap();
    assert!((Duration::from_mins(58)..Duration::from_mins(61)).contains(&ttl), "{ttl:?}");
    sink.write_devices(&[seen("long", 3, "c", now + HOUR_MS)]).unwrap();
    let count = json!([1, 0, now + HOUR_MS]);
    let expected = json!({ "campaign:a": count, "campaign:b": null, "campaign:c": count });
    assert_has(&shelf.read("device", "long").unwrap(), expected);

    let many = (0..1200).map(|n| seen("busy", n + 1, &format!("{n:0256}"), now + HOUR_MS));
    sink.write_devices(&many.collect::<Vec<_>>()).unwrap();
    assert_eq!(shelf.read("device", "busy").unwrap().as_object().unwrap().len(), 1000 + 2);
}

pub fn racing_writers_lose_no_count(shelf: &impl Shelf) {
    let expires = now_ms() + HOUR_MS;
    let rows: Vec<_> =
        (0..1200).map(|n| seen(&(n % 30).to_string(), n + 1, &n.to_string(), expires)).collect();
    thread::scope(|scope| {
        for batch_rows in [35, 50, 400] {
            let (mut sink, rows) = (sink(&shelf.keys()), &rows);
            scope.spawn(move || {
                for batch in rows.chunks(batch_rows) {
                    wait_until("a batch is written", || sink.write_devices(batch).is_ok());
                }
            });
        }
    });
    for device in 0..30 {
        let record = shelf.read("device", &device.to_string()).unwrap();
        assert_eq!(record["revision"], (1171 + device).to_string());
        assert_eq!(record.as_object().unwrap().len(), 40 + 2);
    }
}

pub fn shards_share_a_device_and_each_keeps_its_own_time(shelf: &impl Shelf) {
    let shard = |index| {
        let mut sink = sink(&shelf.keys());
        sink.join(Part { index, count: 8 });
        sink
    };
    let expires = now_ms() + HOUR_MS;
    let counts = || {
        let record = shelf.read("device", "d").unwrap();
        let names = record.as_object().unwrap().keys();
        let mut names: Vec<_> = names.filter_map(|name| name.strip_prefix("campaign:")).collect();
        names.sort_unstable();
        names.concat()
    };
    sink(&shelf.keys()).write_devices(&[seen("d", 5, "L", expires)]).unwrap();
    thread::scope(|scope| {
        for index in 0..8 {
            let (mut sink, id) = (shard(index), index.to_string());
            scope.spawn(move || {
                sink.write_books(&books(1, &[&id], &id)).unwrap();
                sink.write_devices(&[seen("d", 100 - u64::from(index), &id, expires)]).unwrap();
            });
        }
    });
    assert_eq!(counts(), "01234567L");
    for id in (0..8).map(|index| index.to_string()) {
        assert_eq!(shelf.field("account", &id, "balance"), id);
    }

    // A shard that is late to forget leaves what another has seen since.
    let forget = [DeviceRow { device: "d".into(), revision: 200, count: None }];
    shard(0).write_devices(&forget).unwrap();
    shard(0).write_devices(&[seen("d", 201, "new", expires)]).unwrap();
    assert_eq!(counts(), "1234567new");
    (0..8).for_each(|index| shard(index).write_devices(&forget).unwrap());
    shard(3).write_devices(&[seen("d", 97, "3", expires)]).unwrap();
    assert_eq!(counts(), "new");
}

pub fn a_foreign_record_is_named_and_stops_no_other(shelf: &impl Shelf) {
    let mut sink = sink(&shelf.keys());
    let ids: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    shelf.spoil("account", "7");
    let error = assert_fails(sink.write_books(&books(1, &ids, "1")), "the account \"7\"");
    assert!(error.contains("of another type"), "{error}");
    assert_eq!(shelf.field("campaign", "299", "spend"), "1");

    shelf.spoil("device", "private");
    let rows = ["private", "other"].map(|device| seen(device, 1, "a", now_ms() + HOUR_MS));
    let error = assert_fails(sink.write_devices(&rows), "of another type");
    assert!(!error.contains("private"), "{error}");
    assert_eq!(shelf.field("device", "other", "revision"), "1");

    shelf.delete("account", "7");
    sink.write_books(&books(1, &ids, "1")).unwrap();
    assert_eq!(shelf.field("account", "7", "balance"), "1");
}

pub fn lost_and_old_books_are_put_back_unasked(shelf: &impl Shelf) {
    let mut current = sink(&shelf.keys());
    let ids: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    current.write_books(&books(1, &ids, "1")).unwrap();
    current.write_books(&books(2, &["99"], "2")).unwrap();
    shelf.delete("campaign", "98");
    wait_until("the lost one is back", || shelf.field("campaign", "98", "spend") == "1");

    // As after a failover to a replica that lagged.
    shelf.delete("campaign", "99");
    sink(&shelf.keys()).write_books(&books(1, &["99"], "1")).unwrap();
    wait_until("the old one is replaced", || shelf.field("campaign", "99", "spend") == "2");
}
