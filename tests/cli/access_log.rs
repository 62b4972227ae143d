//! Lines that nginx wrote become ledger events, from a file and from a request.

use serde_json::json;

use crate::server::*;
use crate::support::Folder;

const EXAMPLE: &str = include_str!("../../examples/access-log.toml");
const LOG: &str = include_str!("../../crates/decode/src/access_log/combined.log");

/// Dated in the past, whatever the clock says.
fn log() -> String {
    LOG.replace("/Dec/2026", "/Dec/2025")
}

#[test]
fn a_file_is_checked_and_booked() {
    let folder = Folder::with_config(EXAMPLE);
    folder.write("access.log", log());
    folder.write("catalog.toml", "[accounts.acme]\n[campaigns.c1]\naccount = 'acme'");
    let checked = folder.bidtally("check -c config.toml access.log").exits(0).stdout;
    assert!(checked.contains("stream pixels: an access log") && checked.contains("\"dé 2\""));
    let run = "run -c config.toml --strict --catalog catalog.toml --print spend access.log";
    let printed = folder.bidtally(run).exits(0).stdout;
    assert_eq!(printed.lines().nth(1), Some("2025-12-25T12:00:00Z,acme,c1,1,2,1,0.00375"));
}

#[test]
fn a_body_is_booked_and_replayed_after_a_crash() {
    let folder = folder_for(&EXAMPLE.replace("$status", "$${status}"), "");
    let server = Server::with_campaign(&folder, json!({}));
    let reply = server.post("pixels", log() + "not a log line\n").gives(200);
    assert_eq!(counts(&reply), [4, 3, 1]);
    assert!(reply.text().contains("does not match log_format"));
    server.kill();
    let totals = json!({ "wins": 1, "impressions": 2, "clicks": 1, "spend": "0.00375" });
    Server::start(&folder).has_totals(totals);
}
