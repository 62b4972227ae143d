//! What `run`, `check` and a server say of the losses that reject no record.

use serde_json::json;

use crate::books::assert_has;
use crate::server::{Expect, Server, folder_for};
use crate::support::{Finished, Folder, finish};

const SALES: &str = r#"
[lookups.fx]
path = "fx.csv"
key = "code"
columns = { code = "string", rate = "decimal" }

[streams.sales.fields]
w = "uint"
code = "string"
price = { type = "decimal", path = "items[].price", on_error = "skip" }

[rollups.t]
stream = "sales"
each = "items[]"
keys = []
measures = { n = "count(*)", usd = "sum(price * LOOKUP(fx.rate, code))" }
"#;
const RECORDS: &str = r#"{"code": "EUR", "w": "300px", "items": [{"price": 5}, {"price": "free"}]}
{"code": "GBP", "w": 1, "items": [{"price": 1}, {"price": 2}]}
"#;
const REPORT: &str = "
[streams.e]
format = 'csv'
fields = { campaign = 'string', cost = 'decimal' }

[rollups.t]
stream = 'e'
keys = []
measures = { n = 'count(*)', cost = 'sum(cost)' }
";

fn run(folder: &Folder, inputs: &str) -> Finished {
    folder.bidtally(&format!("run -c config.toml --at 2026-01-05T12:00:00Z --print t {inputs}"))
}

#[track_caller]
fn gives(finished: Finished, rows: &[&str]) -> Finished {
    assert_eq!(finished.stdout.lines().skip(1).collect::<Vec<_>>(), rows, "{}", finished.stderr);
    finished.exits(0)
}

#[test]
fn run_counts_bad_values_skipped_elements_and_misses() {
    let folder = Folder::with_config(SALES);
    folder.write("fx.csv", "code,rate\nEUR,2\n");
    ["a.json", "b.json"].iter().for_each(|name| folder.write(name, RECORDS));
    gives(run(&folder, "a.json b.json"), &["2026-01-05T12:00:00Z,6,20"])
        .says("note: a.json:1: 2 bad values of w became NULL: expected uint, found \"300px\"")
        .says("warning: a.json:1: 2 elements were skipped for a bad price: expected decimal")
        .says("warning: a.json:2: 2 records missed the lookup fx, and got NULL: it has no \"GBP\"")
        .says("4 records: 4 accepted");
    let report = folder.bidtally("check -c config.toml a.json").exits(0).stdout;
    assert!(
        report.contains("1 record missed the lookup fx") && !report.contains("booked"),
        "{report}"
    );
}

#[test]
fn a_server_counts_them_too() {
    let folder = folder_for(SALES, "");
    folder.write("fx.csv", "code,rate\nEUR,2\n");
    let server = Server::start(&folder);
    let reply = server.post("sales", RECORDS).gives(200).text().into_owned();
    assert!(reply.contains("1 bad value of w became NULL") && !reply.contains("GBP"), "{reply}");
    let streams =
        json!({ "sales": { "bad_values": { "w": 1 }, "skipped_elements": { "price": 1 } } });
    let lookups = json!({ "fx": { "rows": 1, "misses": 1, "null_keys": 0, "recent_miss": "GBP" } });
    assert_has(&server.get("status"), json!({ "streams": streams, "lookups": lookups }));
    let page = server.api("GET", "/metrics").gives(200).text().into_owned();
    for line in [
        r#"bidtally_bad_values_total{stream="sales",field="w"} 1"#,
        r#"bidtally_elements_skipped_total{stream="sales",field="price"} 1"#,
        r#"bidtally_lookup_misses_total{lookup="fx"} 1"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in:\n{page}");
    }
    let status = folder.bidtally(&format!("status --api {}", server.api)).stdout;
    assert!(status.contains("fx      1     1       0          GBP"), "{status}");
}

#[test]
fn misses_in_a_rollup_of_the_ledger_are_counted() {
    let folder = Folder::with_config(
        "lookups.fx = { path = 'fx.csv', key = 'id', columns = { id = 'string', rate = 'decimal' } }
         streams.e.fields = { type = 'string', campaign = 'string', auction = 'string' }
         ledger.streams = ['e']
         rollups.t = { stream = 'ledger', keys = [], measures.x = 'sum(spend * LOOKUP(fx.rate, account))' }",
    );
    folder.write("fx.csv", "id,rate\nother,2\n");
    folder.write("books.toml", "[accounts.acme]\n[campaigns.c1]\naccount = 'acme'\n");
    folder
        .write("e.json", r#"{"type": "impression", "campaign": "c1", "auction": "a", "price": 2}"#);
    run(&folder, "--catalog books.toml e.json")
        .exits(0)
        .says("warning: 1 booked row missed the lookup fx, and got NULL: it has no \"acme\"");
}

#[test]
fn run_warns_of_a_path_that_never_matched() {
    let folder = Folder::with_config(
        "streams.e.fields = { price = { type = 'decimal', path = 'bid.prise' }, 'url?id' = 'string' }
         rollups.t = { stream = 'e', keys = [], measures.total = 'sum(price)' }",
    );
    let record = r#"{"bid": {"price": 1}, "url": "/?ID=1"}"#;
    folder.write("a.json", record);
    run(&folder, "a.json")
        .exits(0)
        .says("warning: field price: `bid.prise` never matched; did you mean `bid.price`?")
        .says("warning: field url?id: `url?id` never matched");
    finish(&mut folder.command("run -c config.toml --print t -"), record.as_bytes())
        .says("warning: field price: `bid.prise` never matched");
    folder.write("b.json", r#"{"bid": {"prise": 1}, "url": "/?id=1"}"#);
    assert!(!run(&folder, "a.json b.json").exits(0).stderr.contains("warning"));
}

#[test]
fn a_report_is_counted_without_its_totals_and_a_cut_one_is_named() {
    let folder = Folder::with_config(REPORT);
    let rows = "Campaign,Clicks,Cost\nBrand,\"1,030\",\"$1,212.50\"\nGeneric,10,$7.50\n";
    folder.write("whole.csv", format!("{rows}Total,\"1,040\",\"$1,220.00\"\n"));
    let whole = gives(run(&folder, "whole.csv"), &["2026-01-05T12:00:00Z,2,1220"])
        .says("note: whole.csv:4: 1 row of totals was left out: \"Total\"");
    assert!(!whole.stderr.contains("warning"), "{}", whole.stderr);

    folder.write("site.csv", format!("{rows}Total,3,$1"));
    gives(run(&folder, "site.csv"), &["2026-01-05T12:00:00Z,3,1221"])
        .says("warning: site.csv:4: 1 row labelled like totals has other sums")
        .says("warning: site.csv:4: the last line has no line end; was the file cut short?");

    folder.write("euros.csv", rows.replace('$', "€"));
    let mixed = run(&folder, "whole.csv euros.csv").exits(1);
    assert_eq!(
        mixed.says("cost has one currency sign in whole.csv and another in euros.csv").stdout,
        ""
    );
}

#[test]
fn each_element_falls_in_the_window_of_its_own_time() {
    let stream = "[streams.e]\ntime = 'ts'\nfields = { site = 'string', \
        ts = { type = 'time', path = 'events[].ts' }, n = { type = 'uint', path = 'events[].n[]' } }";
    let rollup =
        |each: &str| format!("{stream}\n[rollups.t]\nstream = 'e'\nkeys = ['site']\n{each}");
    let folder = Folder::with_config(&rollup("each = 'events[]'"));
    let events = [(0, "[1, 1]"), (600, "[1]"), (1, "[1]"), (1200, "[]")]
        .map(|(seconds, n)| format!(r#"{{"ts": {}, "n": {n}}}"#, 1_767_607_200 + seconds));
    folder.write(
        "a.json",
        format!("{{\"site\": \"a\", \"events\": [{}]}}\n", events.join(",")).repeat(2),
    );
    let rows = ["2026-01-05T10:00:00Z,a,4", "2026-01-05T10:10:00Z,a,2", "2026-01-05T10:20:00Z,a,2"];
    gives(run(&folder, "a.json"), &rows);
    folder.write("config.toml", rollup("each = 'events[].n[]'"));
    gives(run(&folder, "a.json"), &["2026-01-05T10:00:00Z,a,6", "2026-01-05T10:10:00Z,a,2"]);
    folder.write("config.toml", rollup(""));
    run(&folder, "a.json")
        .exits(2)
        .says("is in each of `events[]`")
        .says("set `each = \"events[]\"`");
}

#[test]
fn check_warns_of_a_decimal_result_in_an_integer_field() {
    let folder = Folder::with_config(
        "[streams.e.fields]
         micros = 'uint'
         cost = { type = 'uint', expr = 'micros / 1000' }
         rounded = { type = 'uint', expr = 'CAST(micros / 1000 AS uint)' }
         doubled = { type = 'int', expr = 'micros * 2' }",
    );
    let report = folder.bidtally("check -c config.toml").exits(0).stdout;
    let warnings: Vec<_> = report.lines().filter(|line| line.starts_with("warning")).collect();
    assert!(
        matches!(warnings[..], [only] if only.contains("field cost of e: its expr gives a decimal"))
    );
}
