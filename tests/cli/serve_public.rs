//! Public sample data, sent over HTTP, gives its known totals.

use std::fs;

use crate::run_totals::column_sum;
use crate::server::*;
use crate::support::public_data;

const PREBID: &str = r#"
[streams.auctions.fields]
domain = { type = "string", path = "request.site.domain" }
currency = { type = "string", path = "response.cur" }
seat = { type = "string", path = "response.seatbid[].seat" }
price = { type = "decimal", path = "response.seatbid[].bid[].price" }

[rollups.seats]
stream = "auctions"
each = "response.seatbid[].bid[]"
keys = ["seat", "currency"]

[rollups.seats.measures]
bids = "count(*)"
total_cpm = "sum(price)"
top_cpm = "max(price)"
domains = "count(DISTINCT domain)"

[sinks.csv]
type = "files"
url = "out"
"#;

const IPINYOU: &str = r#"
[streams.log]
format = "csv"
delimiter = "\t"
nulls = ["", "null"]
time = "ts"
keep = "forever"
columns = [
  "bidid", "timestamp", "logtype", "user", "useragent", "ip", "region", "city",
  "exchange", "domain", "url", "urlid", "slot", "width", "height", "visibility",
  "slotformat", "floor", "creative", "bidprice", "payprice", "keypage", "advertiser", "tags",
]

[streams.log.fields]
ts = { type = "time", path = "timestamp", format = "%Y%m%d%H%M%S%3f", timezone = "Asia/Shanghai" }
logtype = "uint"
advertiser = "uint"
device = { type = "string", path = "user" }
payprice = "decimal"

[rollups.delivery]
stream = "log"
window = "1h"
keys = ["advertiser"]

[rollups.delivery.measures]
impressions = "count(*) FILTER (WHERE logtype = 1)"
clicks = "count(*) FILTER (WHERE logtype = 2)"
cost = "sum(payprice / 1000) FILTER (WHERE logtype = 1)"
devices = "count(DISTINCT device)"

[sinks.csv]
type = "files"
url = "out"
"#;

/// Posts a file as one body, and returns the published rows.
fn rows_from(file: &str, plan: &str, stream: &str, records: u64) -> Vec<String> {
    let body = fs::read(public_data(file)).unwrap();
    let folder = folder_for(plan, "");
    let server = Server::start(&folder);
    assert_eq!(counts(&server.post(stream, body).gives(200)), [records, 0, 0]);
    server.flush();
    folder.rows("out")
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn prebid_auctions_give_their_known_totals() {
    let rows = rows_from("prebid/auctions.ndjson.gz", PREBID, "auctions", 1339);
    assert_eq!(rows.len(), 191);
    assert_eq!([column_sum(&rows, 3), column_sum(&rows, 2)], ["1418", "23492.345999738"]);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn ipinyou_impressions_give_their_known_totals() {
    let rows = rows_from("ipinyou/impressions.tsv.gz", IPINYOU, "log", 10_000);
    assert_eq!(rows.len(), 6);
    assert_eq!([column_sum(&rows, 3), column_sum(&rows, 1)], ["10000", "875.561"]);
}
