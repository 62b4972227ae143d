//! `examples/exchange.toml`, and the report that `init` writes, against an independent tally.

mod tally;

use std::io::Read;

use bidtally_load::workload::AuctionTraffic;
use serde_json::Value;

use crate::server::{Expect, Server, folder_for};
use crate::support::{Folder, public_data};
use tally::{KEYS, MEASURES, Rows, Slot, report, slots_of};

const EXAMPLE: &str = include_str!("../../examples/exchange.toml");
const EVERY_KEY: [usize; 4] = [0, 1, 2, 3];

/// What generated traffic lacks: apps, pages, other currencies and media, and broken requests.
const ODD_AUCTIONS: [&str; 9] = [
    r#""request": {"id": "a", "test": 1, "imp": [{"id": "1", "banner": {}}]},
        "seatbid": [{"bid": [{"impid": "1", "price": 9, "ext": {"won": true}}]}]"#,
    r#""request": {"id": "b", "imp": [{"id": "1", "banner": {}}, {"id": "1", "video": {}}]},
        "seatbid": [{"bid": [{"impid": "1", "price": 9, "ext": {"won": true}}]}]"#,
    r#""request": {"id": "c", "app": {"bundle": "com.Game"}, "cur": ["EUR"], "imp": [
        {"id": "1", "native": {}, "bidfloor": 3}, {"id": "2", "banner": {}, "video": {}},
        {"id": "3", "audio": {}, "video": null, "bidfloor": 1, "bidfloorcur": "EUR"},
        {"id": "4", "banner": {}}, {"id": "5"}]},
        "seatbid": [{"bid": [{"impid": "3", "price": 2, "ext": {"won": true}},
        {"impid": "3", "price": 2}, {"impid": "9", "price": 7, "ext": {"won": true}}]}]"#,
    r#""request": {"id": "d", "app": {"bundle": "com.Game"}, "imp": [{"id": "1", "audio": {}}]},
        "cur": "JPY", "seatbid": [{"bid": [{"impid": "1", "price": 300, "ext": {"won": true}}]}]"#,
    r#""request": {"id": "e", "site": {"domain": "", "page": "https://News.example/a?b"},
        "imp": [{"id": "1", "banner": {}}, {"id": "2", "banner": {}}]}"#,
    r#""request": {"id": "f", "site": {"domain": "http://news.example/"},
        "imp": [{"id": "1", "banner": {}}]}, "seatbid": []"#,
    r#""request": {"id": "g", "imp": []}"#,
    r#""request": {"imp": [{"id": "1", "banner": {}}, {"id": "2", "video": {}}]}"#,
    r#""request": {"id": "h", "imp": [{"banner": {}}, {"video": {}}, {"id": "1", "banner": {}}]},
        "seatbid": [{"bid": [{"price": 4, "ext": {"won": true}}, {"impid": "1", "price": 5}]}]"#,
];

fn auctions() -> String {
    let odd = ODD_AUCTIONS.map(|it| format!("{{\"ts\": 1767614400, {}}}\n", it.replace('\n', "")));
    // Each odd one is logged three times, and the last is counted by another process.
    let usual = AuctionTraffic::new(1).take(1500);
    odd.clone().into_iter().chain(odd.clone()).chain(usual).chain(odd).collect()
}

fn prebid_pairs() -> String {
    let file = std::fs::File::open(public_data("prebid/auctions.ndjson.gz")).unwrap();
    let mut log = String::new();
    flate2::read::MultiGzDecoder::new(file).read_to_string(&mut log).unwrap();
    log
}

#[test]
fn the_report_equals_a_tally_of_auction_logs() {
    check_run_and_serve("auctions", &auctions());
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn the_report_equals_a_tally_of_prebid_pairs() {
    check_run_and_serve("pairs", &prebid_pairs());
}

#[test]
fn the_report_that_init_writes_equals_the_tally() {
    let log = auctions();
    let rows = published(&inferred(&log), "log", ["property", "country", "media", "cur"]);
    assert_same(&rows, &report(&slots_of(&log), &EVERY_KEY, |_| true));
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn the_report_that_init_writes_for_prebid_pairs_equals_the_tally() {
    let log = prebid_pairs();
    let rows = published(&inferred(&log), "log", ["property", "country", "media", "cur"]);
    assert_same(&rows, &report(&slots_of(&log), &EVERY_KEY, |_| true));
}

fn inferred(log: &str) -> Folder {
    let folder = Folder::with_config("");
    folder.write("log", log);
    folder.write("config.toml", folder.bidtally("init log").exits(0).stdout);
    folder
}

fn check_run_and_serve(stream: &str, log: &str) {
    let slots = slots_of(log);
    let folder = Folder::with_config(EXAMPLE);
    folder.write("log", log);
    let rows = published(&folder, &format!("{stream}=log"), KEYS);
    assert!(rows.len() > 100, "only {} rows", rows.len());
    assert_same(&rows, &report(&slots, &EVERY_KEY, |_| true));

    // The second half is counted by another process, so queries merge stored states.
    let folder = folder_for(EXAMPLE, "threads = 2");
    let (first, second) = log.split_at(middle_of(log));
    let server = Server::start(&folder);
    server.post(stream, first).gives(200);
    server.kill();
    let server = Server::start(&folder);
    server.post(stream, second).gives(200);
    for by in [&EVERY_KEY[..], &[0, 3], &[0], &[1, 2], &[3], &[]] {
        check_query(&server, &slots, by, &[]);
    }
    check_query(&server, &slots, &[3], &["banner", "audio"]);
}

/// The start of a line that is about half way.
fn middle_of(log: &str) -> usize {
    log.split_inclusive('\n').take(log.lines().count() / 2).map(str::len).sum()
}

/// With no `media`, the query has no `where`.
fn check_query(server: &Server, slots: &[Slot], by: &[usize], media: &[&str]) {
    let keys: Vec<_> = by.iter().map(|&place| KEYS[place]).collect();
    let filter: Vec<_> = media.iter().map(|kind| format!("media%3D%27{kind}%27")).collect();
    let path = format!("/v1/rollups/report?by={}&where={}", keys.join(","), filter.join("+OR+"));
    let answer = server.api("GET", &path).gives(200).json().unwrap();
    let rows = rows_of(answer["rows"].as_array().unwrap(), &keys);
    assert_same(&rows, &report(slots, by, |kind| media.is_empty() || media.contains(&kind)));
}

/// Has `run` count an input, and gives the report's one window.
fn published(folder: &Folder, input: &str, keys: [&str; 4]) -> Rows {
    // The config ends in its sink.
    folder.write("config.toml", folder.read("config.toml") + "format = 'ndjson'\n");
    folder.bidtally(&format!("run -c config.toml --strict {input}")).exits(0);
    let [file] = folder.files("out/report").try_into().unwrap();
    let rows: Vec<Value> = folder.read(&file).lines().map(|row| row.parse().unwrap()).collect();
    rows_of(&rows, &keys)
}

fn rows_of(rows: &[Value], keys: &[&str]) -> Rows {
    let cells = |row: &Value, names: &[&str]| -> Vec<_> {
        let cell = |&name: &&str| match row.get(name).unwrap() {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            number => Some(number.to_string()),
        };
        names.iter().map(cell).collect()
    };
    rows.iter().map(|row| (cells(row, keys), cells(row, &MEASURES))).collect()
}

#[track_caller]
fn assert_same(rows: &Rows, expected: &Rows) {
    for keys in rows.keys().chain(expected.keys()) {
        assert_eq!(rows.get(keys), expected.get(keys), "{keys:?}");
    }
}
