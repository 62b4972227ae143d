//! Public sample data as ledger events: iPinYou's logs, and Google's encrypted prices.

use std::fs;

use bidtally_client::http::Call;
use bidtally_expr::Decimal;
use serde_json::json;

use crate::books::*;
use crate::server::*;
use crate::support::public_data;

pub const IPINYOU: &str = r#"
[streams.log]
format = "csv"
delimiter = "\t"
nulls = ["", "null"]
time = "ts"
columns = [
  "bidid", "timestamp", "logtype", "user", "useragent", "ip", "region", "city",
  "exchange", "domain", "url", "urlid", "slot", "width", "height", "visibility",
  "slotformat", "floor", "creative", "bidprice", "payprice", "keypage", "advertiser", "tags",
]

[streams.log.fields]
ts = { type = "time", path = "timestamp", format = "%Y%m%d%H%M%S%3f", timezone = "Asia/Shanghai" }
logtype = "uint"
type = { type = "string", expr = "CASE logtype WHEN 1 THEN 'impression' WHEN 2 THEN 'click' END" }
campaign = { type = "uint", path = "advertiser" }
auction = { type = "string", path = "bidid" }
device = { type = "string", path = "user" }
price = { type = "decimal", path = "payprice" }
region = "uint"

[ledger]
streams = ["log"]
currency = "CNY"

[rollups.spend]
stream = "ledger"
window = "1h"
keys = ["account", "campaign", "region"]

[rollups.spend.measures]
impressions = "count(*) FILTER (WHERE type = 'impression')"
clicks = "count(*) FILTER (WHERE type = 'click')"
spend = "sum(spend)"

[sinks.csv]
type = "files"
url = "out"
"#;

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn ipinyou_gives_its_known_books_from_files_and_over_http() {
    let samples = public_data("ipinyou");
    let folder = folder_for(IPINYOU, "");
    let files = ["impressions.tsv.gz", "clicks.tsv"];
    files.iter().for_each(|file| folder.write(file, fs::read(samples.join(file)).unwrap()));
    folder.write("catalog.toml", "[accounts.acme]\n[campaigns.2821]\naccount = 'acme'");

    let run = "run -c config.toml --catalog catalog.toml --strict --print spend";
    let done = folder.bidtally(&format!("{run} {}", files.join(" "))).exits(0);
    let done = done.says("10,393 booked, 49 duplicates").says("spend 873.434 CNY");
    let rows: Vec<_> = done.stdout.lines().skip(1).map(str::to_owned).collect();
    assert_eq!(spend_by_campaign(&rows)["2821"], (9960, 433, "873.434".into()));

    let server = Server::start(&folder);
    folder.bidtally(&format!("apply catalog.toml --api {}", server.api)).exits(0);
    for (file, records) in files.into_iter().zip([10_000, 442]) {
        let reply = server.post("log", fs::read(folder.path(file)).unwrap()).gives(200);
        assert_eq!(counts(&reply), [records, 0, 0]);
    }
    let totals = json!({ "impressions": 9960, "clicks": 433, "media_cost": "873.434" });
    assert_has(&server.get("campaigns/2821")["totals"], totals);
    server.flush();
    assert_eq!(folder.rows("out"), rows);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn googles_prices_are_decrypted_and_the_keys_are_never_shown() {
    let path = public_data("encrypted-prices.tsv");
    let table = fs::read_to_string(path).unwrap();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    let pair = |row: &Vec<&str>| {
        let keys = format!("encryption_key = '{}'\nintegrity_key = '{}'", row[0], row[1]);
        format!("[[ledger.price_keys]]\nexchange = 'google'\n{keys}\n")
    };
    let folder = folder_for(&format!("{LEDGER}{}", String::from_iter(rows.iter().map(pair))), "");
    let server = Server::with_campaign(&folder, json!({}));
    let notice = |exchange: &str, auction: usize, price: &str| {
        let query = format!("campaign=c1&exchange={exchange}&auction={auction}&price={price}");
        Call::get(server.stream(&format!("events?type=impression&{query}")))
    };

    let mut cost = Decimal(0);
    for (auction, row) in rows.iter().enumerate() {
        notice("google", auction, row[2]).gives(204);
        cost.0 += row[3].parse::<i128>().unwrap() * 1000;
        server.has_totals(json!({ "impressions": auction + 1, "media_cost": cost.to_string() }));
    }
    let good = rows[0][2];
    let tampered = format!("{}A{}", &good[..25], &good[26..]);
    let mut shown = Vec::new();
    for (exchange, price, cause) in [
        ("google", &*tampered, "no key of its exchange signed it"),
        ("google", "0.01", "expected an encrypted price"),
        ("other", good, "no `[[ledger.price_keys]]`"),
    ] {
        let reply = notice(exchange, 99, price).gives(400);
        assert!(reply.text().contains(cause), "{}", reply.text());
        shown.push(reply.body.to_vec());
    }
    for path in ["status", "ledger", "streams/events/rejects"] {
        shown.push(server.get(path).to_string().into());
    }

    // Replay must decrypt again, though the data folder has no key.
    server.kill();
    let server = Server::start(&folder);
    server.has_totals(json!({ "impressions": 4, "duplicates": 0, "media_cost": "1.2047" }));
    server.terminate();
    shown.push(folder.bidtally("check -c config.toml").exits(0).stdout.into());
    folder.bidtally("export -c config.toml books").exits(0);
    let files = folder.files(".").into_iter().filter(|name| name != "./config.toml");
    shown.extend(files.map(|name| fs::read(folder.path(&name)).unwrap()));
    for key in rows.iter().flat_map(|row| &row[..2]) {
        let mut buffer = [0; 64];
        let raw = bidtally_plan::decode_base64(key, &mut buffer).unwrap();
        for secret in [&key.as_bytes()[..16], &raw[..16]] {
            assert!(!shown.iter().any(|bytes| bytes.windows(16).any(|some| some == secret)));
        }
    }
}
