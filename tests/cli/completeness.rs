//! What a server's manifests, queries and errors say after its rollups have changed.

use std::time::{SystemTime, UNIX_EPOCH};

use bidtally_expr::format_time;
use serde_json::{Value, json};

use crate::server::{Expect, PATIENCE, Server, folder_for};

pub const DATED: &str = "
    sinks.files = { type = 'files', url = 'out' }
    streams.hits = { time = 'at', keep = 'forever', fields = { at = 'time', site = 'string' } }
    rollups.sites = { stream = 'hits', keys = ['site'], window = '1d' }
";
pub const ADDED: &str = "rollups.added = { stream = 'hits', keys = ['site'], window = '1d' }\n";
pub const HIT: &str = r#"{"at": "2026-01-05T12:00:00Z", "site": "a"}"#;
pub const NEXT_DAY: &str = r#"{"at": "2026-01-06T00:00:00Z", "site": "a"}"#;

pub fn complete_from(server: &Server, rollup: &str) -> Value {
    server.api("GET", &format!("/v1/rollups/{rollup}")).gives(200).json().unwrap()["complete_from"]
        .take()
}

#[test]
fn a_rollup_that_a_reload_adds_does_not_call_an_earlier_day_whole() {
    let folder = folder_for(DATED, "");
    let coverage = |rollup: &str, day: &str| {
        let name =
            format!("out/_manifests/{rollup}/date=2026-01-{day}/202601{day}T000000Z-p000.json");
        let manifest = folder.read_json(&name);
        json!([manifest["events"], manifest["closed"], manifest["complete"]])
    };
    let server = Server::start(&folder);
    server.post("hits", HIT.repeat(301)).gives(200);
    folder.write("config.toml", format!("{ADDED}{}", folder.read("config.toml")));
    assert_eq!(server.hang_up(), None);
    server.post("hits", format!("{HIT}{NEXT_DAY}")).gives(200);
    server.flush();
    assert_eq!(coverage("sites", "05"), json!([302, true, true]));
    assert_eq!(coverage("added", "05"), json!([1, true, false]));
    assert_eq!(coverage("added", "06"), json!([1, true, true]));
    server.kill();

    let server = Server::start(&folder);
    server.post("hits", HIT).gives(200);
    server.flush();
    assert_eq!(coverage("added", "05"), json!([2, true, false]));
    assert_eq!(complete_from(&server, "added"), "2026-01-06T00:00:00Z");
    assert_eq!(complete_from(&server, "sites"), "1970-01-01T00:00:00Z");
}

#[test]
fn a_rollup_of_the_ledger_lacks_what_was_booked_before_it() {
    let plan = "ledger.streams = ['events']\nsinks.files = { type = 'files', url = 'out' }\n\
        [streams.events]\ntime = 'ts'\n\
        fields = { ts = 'time', type = 'string', campaign = 'string', auction = 'string', price = 'uint' }";
    let folder = folder_for(plan, "");
    let hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 / 3600 - 2;
    let [start, end] = [hour, hour + 1].map(|hour| format_time(hour * 3_600_000_000_000));
    let book = |server: &Server, auction: &str| {
        let event = json!({ "ts": start, "type": "impression", "campaign": "c", "auction": auction, "price": 1 });
        server.post("events", event.to_string()).gives(200);
        server.flush();
    };
    let server = Server::start(&folder);
    folder.write("catalog.toml", "[accounts.a]\n[campaigns.c]\naccount = 'a'");
    folder.bidtally(&format!("apply --api {} catalog.toml", server.api)).exits(0);
    book(&server, "first");
    let spend = "rollups.spend = { stream = 'ledger', keys = [], window = '1h' }";
    folder.write("config.toml", format!("{spend}\n{}", folder.read("config.toml")));
    assert_eq!(server.hang_up(), None);
    book(&server, "second");
    let manifest = folder.read_json(&folder.files("out/_manifests/spend")[0]);
    assert_eq!(json!([manifest["events"], manifest["complete"]]), json!([1, false]));
    assert_eq!(complete_from(&server, "spend"), end);
}

#[test]
fn a_file_that_was_written_under_another_rollups_name_is_said_to_be() {
    let folder = folder_for(&DATED.replace("'out'", "'out', path = '{start}-{part}'"), "");
    let server = Server::start(&folder);
    server.post("hits", HIT.repeat(3)).gives(200);
    server.terminate();
    folder.write("config.toml", folder.read("config.toml").replace("sites", "renamed"));
    let server = Server::start(&folder);
    server.post("hits", HIT).gives(200);
    let cause = "20260105T000000Z-000.csv was written by this data folder, for the rollup `sites`";
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, cause);

    folder.write("log", HIT);
    let refused = folder.bidtally("run -c config.toml log").exits(1);
    refused.says("the server of the data folder `").says("discards the totals of `sites`");
    folder.bidtally("run -c config.toml --replace log").exits(1).says("1 event in place of 3");
}
