//! Books that the released binary stored open whole, with their memory of duplicates.
//!
//! That binary was sent `stored.ndjson` and restarted. It was then given a credit of 7 and sent
//! `logged.ndjson`, and backed up before its next checkpoint. So those are only in the backup's log,
//! though its spend report has them, and today's rules would bill them otherwise.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::books::*;
use crate::server::*;
use crate::support::Folder;

const CONFIG: &str = include_str!("golden/ledger-v1/ledger.toml");
const SENT: [&str; 2] = [
    include_str!("golden/ledger-v1/stored.ndjson"),
    include_str!("golden/ledger-v1/logged.ndjson"),
];

fn folder_with(fixture: &str, name: &str) -> Folder {
    let folder = folder_for(CONFIG, "");
    let from =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/golden/ledger-v1").join(fixture);
    assert!(
        Command::new("cp").arg("-R").arg(from).arg(folder.path(name)).status().unwrap().success()
    );
    folder
}

/// Sends everything again, and then what the books were waiting for.
fn goes_on(folder: &Folder) {
    let server = Server::start(folder);
    let has = |campaign, totals| {
        assert_has(&server.get(&format!("campaigns/{campaign}"))["totals"], totals)
    };
    assert_has(
        &server.get("ledger")["events"],
        json!({ "booked": 11, "duplicates": 1, "waiting": 2 }),
    );
    for sent in ["", SENT[0], SENT[1]] {
        if !sent.is_empty() {
            server.post("events", sent).gives(200);
        }
        has("media", json!({ "impressions": 4, "unpriced": 1, "disputed": 0, "spend": "25.011" }));
        has(
            "installs",
            json!({ "clicks": 2, "conversions": 3, "actions": 1, "unattributed": 1, "spend": "-1" }),
        );
    }
    let ts = "2026-01-05T12:00:00Z";
    server.book([
        event("win", "m2", json!({ "campaign": "media", "exchange": "x", "price": "3" })),
        event("click", "i3", json!({ "campaign": "installs", "device": "d3", "ts": ts })),
    ]);
    assert_has(&server.put_campaign("later", json!({}))["totals"], json!({ "spend": "0.006" }));
    server.kill();

    folder.write(
        "config.toml",
        folder.read("config.toml").replace("[ledger]", "[ledger]\nrates = { EUR = '2' }"),
    );
    let server = Server::start(folder);
    assert_has(&server.get("accounts/acme"), json!({ "spend": "26.028", "balance": "473.972" }));
    assert_has(&server.get("ledger")["events"], json!({ "waiting": 0, "unattributed": 0 }));
    server.flush();
}

#[test]
fn a_released_backup_replays_its_log_as_it_was_first_booked() {
    let folder = folder_with("backup", "data");
    goes_on(&folder);
    let server = Server::start(&folder);
    let report =
        server.api("GET", "/v1/rollups/spend?by=account&from=2026-01-01T00:00:00Z&format=csv");
    let report = report.gives(200);
    let report = report.text();
    assert!(report.contains("acme,6,3,26.028,"), "{report}");
}

#[test]
fn a_released_export_is_imported() {
    let folder = folder_with("books.export", "books.export");
    folder.bidtally("import -c config.toml books.export").exits(0);
    goes_on(&folder);
}
