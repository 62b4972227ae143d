//! Derived measures and quantiles, in `run`, in `serve` and in queries.

use serde_json::{Value, json};

use crate::query::path_of;
use crate::server::{Expect, Server, folder_for};
use crate::support::Folder;

const REPORT: &str = r#"
[sinks.files]
type = "files"
url = "out"

[streams.slots]
time = "at"
keep = "forever"
fields = { at = "time", site = "string", bids = "uint", price = "decimal" }

[rollups.report]
stream = "slots"
keys = ["site"]
window = "1h"

[rollups.report.measures]
slots = "count(*)"
bid_rate = "count(*) FILTER (WHERE bids > 0) / slots"
ecpm = "1000 * sum(price / 1000) / count(price)"
median = "approx_quantile(price, 0.5)"
"#;

const RECORDS: &str = r#"
{"at": "2026-01-05T12:10:00Z", "site": "news", "bids": 2, "price": 2.5}
{"at": "2026-01-05T12:20:00Z", "site": "sport", "bids": 0}
{"at": "2026-01-05T13:10:00Z", "site": "news", "bids": 1, "price": 12.34}
{"at": "2026-01-05T13:20:00Z", "site": "news", "bids": 3, "price": 0.16}
{"at": "2026-01-05T13:30:00Z", "site": "news", "bids": 0}
{"at": "2026-01-05T13:40:00Z", "site": "news", "bids": 0}
"#;

const ROWS: [&str; 3] = [
    "2026-01-05T12:00:00Z,news,1,1,2.5,2.5",
    "2026-01-05T12:00:00Z,sport,1,0,,",
    "2026-01-05T13:00:00Z,news,4,0.5,6.25,0.16",
];

#[test]
fn a_run_publishes_only_the_named_measures() {
    let sink = "[sinks.json]\ntype = 'files'\nurl = 'json'\nformat = 'ndjson'";
    let folder = Folder::with_config(&format!("{REPORT}{sink}"));
    folder.write("in.json", RECORDS);
    folder.bidtally("run -c config.toml --strict in.json").exits(0);
    assert_eq!(folder.rows("out"), ROWS);
    let header = folder.read(&folder.files("out/report")[0]);
    assert_eq!(header.lines().next(), Some("window_start,site,slots,bid_rate,ecpm,median"));
    let expected = json!({
        "window_start": "2026-01-05T13:00:00Z", "site": "news",
        "slots": 4, "bid_rate": "0.5", "ecpm": "6.25", "median": "0.16",
    });
    assert_eq!(folder.read_json(&folder.files("json/report")[1]), expected);
}

#[test]
fn a_query_derives_measures_after_it_merges_rows() {
    let folder = folder_for(REPORT, "");
    let mut server = Server::start(&folder);
    for (index, record) in RECORDS.trim().lines().enumerate() {
        server.post("slots", record).gives(200);
        if index == 2 {
            server.kill();
            server = Server::start(&folder);
        }
    }
    let rows = |parameters: &str| {
        let path = path_of("report", &format!("{parameters}&format=csv"));
        let text = server.api("GET", &path).gives(200).text().to_string();
        text.lines().skip(1).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(rows("by=site&order=bid_rate"), ["sport,1,0,,", "news,5,0.6,5,2.5"]);
    assert_eq!(rows("by="), ["6,0.5,5,2.5"]);
    assert_eq!(rows("by=&where=site = 'none'"), ["0,,,"]);
    assert_eq!(rows("where=ecpm > 3 AND median < 1"), [ROWS[2]]);
    assert_eq!(rows("per=site&where=bid_rate = 0.6"), [ROWS[0], ROWS[2]]);

    let list: Value = server.api("GET", "/v1/rollups").gives(200).json().unwrap();
    let expected = json!([
        { "name": "slots", "function": "count", "type": "uint" },
        { "name": "bid_rate", "function": "derived", "type": "decimal" },
        { "name": "ecpm", "function": "derived", "type": "decimal" },
        { "name": "median", "function": "approx_quantile", "type": "decimal" },
    ]);
    assert_eq!(list["rollups"][0]["measures"], expected);
    server.flush();
    assert_eq!(folder.rows("out"), ROWS);
}
