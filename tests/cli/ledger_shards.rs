//! The ledger's shards follow `threads`, which may change at any start.

use std::time::SystemTime;

use bidtally_expr::Decimal;
use bidtally_load::workload::AdTraffic;
use serde_json::json;

use crate::books::*;
use crate::server::*;

#[test]
fn the_books_and_their_reports_are_exact_through_kills_and_changes_of_threads() {
    let plan = format!("{LEDGER}\n[sinks.rows]\ntype = 'files'\nurl = 'rows'\nevents = true");
    let folder = folder_for(&plan, "threads = 4");
    let (config, mut traffic) = (folder.read("config.toml"), AdTraffic::new(1, 200, 3000));
    for threads in [4, 1, 3, 2] {
        folder.write("config.toml", config.replace("threads = 4", &format!("threads = {threads}")));
        let server = Server::start(&folder);
        for catalog in traffic.catalogs() {
            server.api("POST", "/v1/catalog").body(catalog).gives(200);
        }
        for count in [5000, 30, 700, 4000] {
            let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
            server.post("events", traffic.next_batch(count, unix_ms)).gives(200);
        }
        server.kill();
    }
    let server = Server::start(&folder);
    server.flush();
    let reported = spend_by_campaign(&folder.rows("out"));
    for (index, expected) in traffic.tally().iter().enumerate() {
        let (id, spend) =
            (AdTraffic::campaign_id(index), Decimal(expected.spend_billionths.into()));
        assert_eq!(reported[&id], (expected.impressions, expected.clicks, spend.to_string()));
        let totals = json!({
            "bids": expected.bids, "wins": expected.wins, "conversions": expected.conversions,
            "duplicates": expected.duplicates, "spend": spend.to_string(),
        });
        assert_has(&server.get(&format!("campaigns/{id}"))["totals"], totals);
    }
    let booked = server.get("ledger")["events"]["booked"].as_u64().unwrap();
    assert_eq!(folder.rows("rows/ledger.events").len() as u64, booked);
}
