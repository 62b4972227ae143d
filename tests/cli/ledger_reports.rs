//! Rollups of `ledger` after an event is taken back, or its charge moves to another campaign.

use serde_json::{Value, json};

use crate::books::*;
use crate::server::*;

/// It keeps windows for a century, so that a fixed date stays in reach.
pub const REPORTS: &str = r#"
[streams.events]
time = "ts"
fields = { ts = "time", type = "string", campaign = "string", value = "decimal" }

[ledger]
streams = ["events"]

[rollups.days]
stream = "ledger"
window = "1d"
retain = "36500d"
keys = ["campaign"]

[rollups.days.measures]
installs = "count(*) FILTER (WHERE type = 'conversion')"
value = "sum(value)"
spend = "sum(spend)"

[sinks.files]
type = "files"
url = "out"
"#;

fn dated(kind: &str, campaign: &str, device: &str, minute: u8, value: Option<u8>) -> Value {
    let ts = format!("2026-01-05T12:{minute:02}:00Z");
    let fields = json!({ "campaign": campaign, "device": device, "ts": ts, "value": value });
    event(kind, format!("{campaign}-{device}"), fields)
}

/// Books three installs, reverses one and moves another. `expect` waits for the published rows.
pub fn take_back_and_move(server: &Server, expect: &dyn Fn(&[&str])) {
    let campaign =
        json!({ "account": "acme", "app": "game", "pricing": { "model": "cpi", "rate": "2" } });
    let campaigns = json!({ "c1": campaign, "c2": campaign });
    let catalog = json!({ "accounts": { "acme": {} }, "campaigns": campaigns });
    server.ask("POST", "catalog", catalog).gives(200);
    for (device, value) in [("d1", 1), ("d2", 10), ("d3", 100)] {
        server.book([
            dated("click", "c1", device, 0, None),
            dated("conversion", "c1", device, 30, Some(value)),
        ]);
    }
    expect(&["2026-01-05T00:00:00Z,c1,3,111,6"]);

    let reversal = json!({ "id": "fraud-7", "type": "conversion", "device": "d1" });
    server.ask("POST", "campaigns/c1/reversals", reversal).gives(200);
    expect(&["2026-01-05T00:00:00Z,c1,2,110,4"]);

    server.book([dated("click", "c2", "d2", 20, None)]);
    expect(&["2026-01-05T00:00:00Z,c1,1,100,2", "2026-01-05T00:00:00Z,c2,1,10,2"]);
    let whole = &server.get("rollups/days?by=")["rows"][0];
    assert_has(whole, json!({ "installs": 2, "value": "110", "spend": "4" }));
}

#[test]
fn a_published_day_loses_a_reversed_install_and_follows_one_that_moves() {
    let folder = folder_for(REPORTS, "");
    let server = Server::start(&folder);
    take_back_and_move(&server, &|rows| {
        server.flush();
        assert_eq!(folder.rows("out/days"), rows);
    });
    let before = server.get("rollups/days")["rows"].take();
    server.kill();
    let server = Server::start(&folder);
    assert_eq!(server.get("rollups/days")["rows"], before);
    assert_eq!(server.get("rollups")["rollups"][0]["retain"], "36500d");
}
