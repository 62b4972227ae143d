//! `bidtally check`, with and without a sample.

use crate::support::{BIDS, Folder, finish};

#[test]
fn a_config_is_described_and_nothing_is_written() {
    let folder = Folder::with_config(&format!("{BIDS}rollups = ['bids']"));
    let report = folder.bidtally("check -c config.toml").exits(0).stdout;
    for line in [
        "config.toml is valid\n",
        "stream auctions: JSON, 5 fields, timed by arrival\n",
        "rollup impressions: count of auctions, by ImpField1, ImpField2, ImpField3, per 5m (UTC)\n",
        "sink files: bids to csv files in /",
        "note: no sink gets the rollup impressions\n",
    ] {
        assert!(report.contains(line), "{report}");
    }
    assert_eq!(folder.files("."), ["./config.toml"]);
}

#[test]
fn a_fault_in_a_sink_is_shown_at_its_line() {
    let folder = Folder::with_config(&format!("{BIDS}formt = 'csv'"));
    let place = format!("config.toml:{}:1", BIDS.lines().count() + 1);
    let done = folder.bidtally("check -c config.toml").exits(2);
    assert_eq!(done.says(&place).says("did you mean `format`?").stdout, "");
}

#[test]
fn a_config_may_be_utf_16_but_not_broken_text() {
    let folder = Folder::with_config("");
    let units = format!("\u{feff}{BIDS}").encode_utf16().collect::<Vec<_>>();
    folder.write("wide.toml", units.iter().flat_map(|unit| unit.to_le_bytes()).collect::<Vec<_>>());
    folder.bidtally("check -c wide.toml").exits(0);
    folder.write("latin.toml", [b"# caf\xe9\n", BIDS.as_bytes()].concat());
    folder.bidtally("check -c latin.toml").exits(2).says("not UTF-8");
}

#[test]
fn a_sample_shows_each_fields_values_and_nulls_and_the_rejects() {
    let folder = Folder::with_config(
        r#"
        [streams.auctions.fields]
        site = "string"
        price = { type = "decimal", path = "bids[].price" }
        country = { type = "string", path = "geo.contry" }
        "#,
    );
    let sample =
        br#"{"site": "a\u001b[2J", "bids": [{"price": 1.50}, {}], "geo": {"country": "US"}}
{"site": "b", "bids": [{"price": "free"}]}
{"bids": [{"price": 2}, {"price": 3}, {"price": 4}]}"#;
    let report = finish(&mut folder.command("check -c config.toml -"), sample).exits(0).stdout;
    let expected = r#"
field    type     values  NULL  first values
site     string        1     1  "a\u{1b}[2J"
price    decimal       4     1  1.5, 2, 3
country  string        0     2  (none: is its path right?)

warning: field country: `geo.contry` never matched; did you mean `geo.country`?

standard input:2: price: expected decimal, found "free"
3 records: 2 accepted, 0 filtered, 1 rejected (type: 1)
"#;
    assert!(report.ends_with(expected), "{report}");
}

#[test]
fn a_sample_with_nothing_to_count_fails() {
    let folder = Folder::with_config(include_str!("../../examples/delivery.toml"));
    folder.write("other.csv", "Event Time,Event\n2026-01-05 07:00:00,click\n");
    folder.bidtally("check -c config.toml other.csv").exits(1).says("Campaign ID");
    folder.bidtally("check -c config.toml missing.csv").exits(1).says("cannot read missing.csv");

    folder.write("bad.csv", "Event Time,Event,Campaign ID,Country,User ID,CPM\nnoon,click,1,,,\n");
    let done = folder.bidtally("check -c config.toml events=bad.csv").exits(1);
    assert!(done.says("every record").stdout.contains("bad.csv:2: at: "));
}

#[test]
fn an_each_that_finds_nothing_is_pointed_out() {
    let folder = Folder::with_config(
        "streams.auctions.fields.site = 'string'
         rollups.wrong = { stream = 'auctions', each = 'bids[]', keys = [] }
         rollups.right = { stream = 'auctions', each = 'Bids[]', keys = [] }",
    );
    let report = finish(&mut folder.command("check -c config.toml -"), br#"{"Bids": [{}]}"#).stdout;
    assert!(
        report.contains("wrong found no element in `bids[]`; did you mean `Bids[]`?")
            && !report.contains("right found"),
        "{report}"
    );
}

#[test]
fn a_sample_shows_the_first_rows_of_each_rollup() {
    let folder = Folder::with_config(
        "streams.views.fields = { n = 'uint', cost = 'decimal' }
         rollups.by_n = { stream = 'views', keys = ['n', '_file'], measures.cost = 'sum(cost)' }
         rollups.none = { stream = 'views', keys = [], where = 'n > 9' }",
    );
    let sample = [1, 1, 2, 3, 4, 5, 6, 7].map(|n| format!(r#"{{"n": {n}, "cost": 0.25}}"#));
    let mut check = folder.command("check -c config.toml --at 2026-01-05T12:01:00Z -");
    let report = finish(&mut check, sample.concat().as_bytes()).exits(0).stdout;
    for part in [
        "rollup by_n would hold 7 rows in 1 window
window_start          n  _file  cost
2026-01-05T12:00:00Z  1  NULL    0.5
",
        "5  NULL   0.25\n... and 2 more rows\n",
        "rollup none would hold no row\n",
    ] {
        assert!(report.contains(part), "{report}");
    }
    assert_eq!(folder.files("."), ["./config.toml"]);
}

#[test]
fn a_stray_path_is_named_even_when_it_rejects_every_record() {
    let folder = Folder::with_config(
        "[streams.views.fields]
         price = { type = 'decimal', path = 'bids.price', required = true }
         first = { type = 'decimal', path = 'bids[0].price' }
         lone = { type = 'string', path = 'site[].domain' }
         domain = 'string'
         gone = 'string'
         other = 'string'",
    );
    let sample = br#"{"bids": [{"price": 1}], "site": {"domain": "a"}, "gone": null}"#;
    let report = finish(&mut folder.command("check -c config.toml -"), sample).exits(1).stdout;
    let expected = "

warning: field price: `bids.price` never matched; did you mean `bids[].price`?
warning: field domain: `domain` never matched; did you mean `site.domain`?
warning: field gone: `gone` is always null
warning: field other: `other` never matched

";
    assert!(report.contains(expected), "{report}");
}

#[test]
fn a_rollup_of_the_ledger_is_left_to_run() {
    let folder = Folder::with_config(
        "streams.events.fields = { type = 'string', campaign = 'string', auction = 'string' }
         ledger.streams = ['events']
         rollups.sent = { stream = 'events', keys = ['type'] }
         rollups.booked = { stream = 'ledger', keys = ['campaign'] }",
    );
    let sample = br#"{"type": "click", "campaign": "c", "auction": "a"}"#;
    let report = finish(&mut folder.command("check -c config.toml -"), sample).exits(0).stdout;
    assert!(report.contains("rollup sent would hold 1 row"), "{report}");
    assert!(report.contains("rollup booked needs campaigns"), "{report}");
}
