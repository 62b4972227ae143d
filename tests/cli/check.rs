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
        report.contains("wrong found no element") && !report.contains("right found"),
        "{report}"
    );
}
