//! Cases that go through the binary or its config.

use std::net::TcpListener;

use serde_json::json;

use super::direct::{HOUR_MS, books, now_ms, sink};
use super::{Shelf, assert_fails, assert_refused, open, plan};
use crate::books::event;
use crate::server::{HITS, Server, folder_for, wait_until};

pub fn a_bidder_sees_caps_and_budgets_fill(shelf: &impl Shelf) {
    const DEVICE: &str = "6D92078A-8246-4BA4-AE5B-76104861E7DC";
    let folder = folder_for(&plan(&shelf.keys()), "");
    let checked = folder.bidtally("check -c config.toml").exits(0).stdout;
    assert!(checked.contains("bidders: the ledger's books, the ledger's devices to"), "{checked}");
    let settings =
        json!({ "budget": { "lifetime": "0.004" }, "caps": [{ "impressions": 2, "per": "1h" }] });
    let server = Server::with_campaign(&folder, settings);
    server.put("accounts/acme", json!({ "caps": [{ "impressions": 5, "per": "2h" }] }));
    wait_until("it is active", || shelf.field("campaign", "c1", "status") == "active");

    let before = now_ms();
    server.book((0..2).map(|n| event("impression", n, json!({ "device": DEVICE, "price": "2" }))));
    let after = now_ms() + 1000;
    wait_until("it stops", || shelf.field("campaign", "c1", "status") == "lifetime_budget");
    wait_until("it is billed", || shelf.field("account", "acme", "balance") == "-0.004");
    let count = |name| shelf.field("device", &DEVICE.to_lowercase(), name);
    wait_until("both counts come", || {
        count("campaign:c1")[0] == 2 && count("account:acme")[0] == 2
    });
    let capped_until = count("campaign:c1")[1].as_i64().unwrap();
    assert!((before - 1000..=after).contains(&(capped_until - HOUR_MS)));
    assert_eq!(count("account:acme")[1], 0);
    server.terminate();
}

pub fn a_silent_server_times_out(kind: &str, path: &str, cause: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut sink =
        sink(&format!("type = '{kind}'\nurl = '{kind}://{address}/{path}'\ntimeout = '200ms'"));
    assert_fails(sink.connect(), &address.to_string());
    assert_fails(sink.write_books(&books(1, &["a"], "1")), cause);
}

/// Nothing here connects.
pub fn bad_settings_are_refused(kind: &str, path: &str) {
    let url = format!("{kind}://me:hunter2@127.0.0.1/{path}");
    let keys = |url: &str, more: &str| format!("type = '{kind}'\nurl = '{url}'\n{more}");
    let good = open(&plan(&keys(&url, ""))).unwrap();
    assert!(!good.place.contains("hunter2") && good.rollups.is_empty());
    assert_eq!(good.wants.batching.wait.as_secs(), 1);

    assert_refused(&format!("{HITS}\n[sinks.b]\n{}", keys(&url, "")), "needs a `[ledger]`");
    for (more, cause) in [
        ("rollups = ['spend']", "takes no rollups"),
        ("prefix = 'a b'", "a prefix has"),
        ("prefix = ''", "a prefix has"),
        ("password = 'hunter2'", "give only one"),
        ("timeout = '1h'", "from 1ms to 10m"),
        ("prefx = 'a'", "unknown key"),
    ] {
        assert_refused(&plan(&keys(&url, more)), cause);
    }
    for url in [url.replace(kind, "http"), format!("{url}?a=1"), format!("{kind}://")] {
        assert_refused(&plan(&keys(&url, "")), "expected a URL like");
    }
}
