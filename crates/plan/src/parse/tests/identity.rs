//! Which edits change a rollup's id, and that a stored plan keeps it.

use std::collections::HashSet;

use super::*;
use crate::{FieldSource, Plan};

const CONFIG: &str = r#"
[streams.log]
time = "ts"
where = "kind <> 'test'"

[streams.log.fields]
ts = { type = "time", format = "%Y%m%d", timezone = "Asia/Tokyo" }
kind = "string"
site = "string"
cpm = { type = "decimal", path = "bids[].price" }
cost = { type = "decimal", expr = "cpm / 1000" }
spare = "int"

[rollups.spend]
stream = "log"
each = "bids[]"
keys = ["site", "_stream"]
where = "cost > 0"
window = "1h"
measures = { total = "sum(cost)", wins = "count(*) FILTER (WHERE kind = 'win')" }
"#;

fn id(text: &str) -> u64 {
    parse(text).unwrap().plan.rollups.last().unwrap().id
}

/// If this fails, every stored window of every user would be orphaned.
#[test]
fn the_id_is_pinned() {
    assert_eq!(id(CONFIG), 0x696951b8c914908c);
}

#[test]
fn edits_that_keep_the_meaning_keep_the_id() {
    for (from, to) in [
        ("spare = \"int\"", ""),
        ("ts = {", "early = { type = 'decimal', path = 'imp[].floor' }\nts = {"),
        ("kind = \"string\"\nsite = \"string\"", "site = 'string'\nkind = 'string'"),
        ("site = \"string\"", "site = { type = 'string', path = '[\"site\"]', required = true }"),
        ("cpm / 1000", "( cpm/1000 )"),
        ("FILTER (WHERE kind = 'win')", "filter(where kind='win')"),
        ("\"1h\"", "'60m'\ntimezone = 'Etc/UTC'\ndelay = '1s'\nrevise_every = '0s'\nretain = '9d'"),
        ("time = \"ts\"", "time = 'ts'\nkeep = '1d'\npublic = true\nmax_future = '0s'"),
        ("[streams.log]", "[server]\nmax_depth = 9\n[sinks.a]\n[streams.first]\n[streams.log]"),
        ("[rollups.spend]", "[rollups.a]\nstream = 'log'\nkeys = ['_file']\n[rollups.spend]"),
    ] {
        assert_eq!(id(&edit(CONFIG, from, to)), id(CONFIG), "{to}");
    }
}

#[test]
fn every_change_of_meaning_gives_a_new_id() {
    let mut ids = HashSet::from([id(CONFIG)]);
    assert!(ids.insert(id(&CONFIG.replace("log", "other"))));
    for (from, to) in [
        ("rollups.spend", "rollups.cost"),
        ("time = \"ts\"", ""),
        ("'test'", "'TEST'"),
        ("%Y%m%d", "%Y%d%m"),
        ("Asia/Tokyo", "Asia/Dubai"),
        ("site = \"string\"", "site = 'uint'"),
        ("site = \"string\"", "site = { type = 'string', on_error = 'null' }"),
        ("site = \"string\"", "site = { type = 'string', path = 'site?id' }"),
        ("bids[].price", "bids[].cpm"),
        ("cpm / 1000", "cpm / 100"),
        ("\"bids[]\"", "'bids[].ads[]'"),
        ("\"site\", \"_stream\"", "'_stream', 'site'"),
        ("cost > 0", "cost >= 0"),
        ("\"1h\"", "'2h'"),
        ("\"1h\"", "'1h'\ntimezone = 'Asia/Kolkata'"),
        ("total =", "spent ="),
        ("sum(cost)", "max(cost)"),
        ("sum(cost)", "sum(cpm)"),
        ("'win'", "'loss'"),
    ] {
        assert!(ids.insert(id(&edit(CONFIG, from, to))), "{to}");
    }
}

#[test]
fn a_change_of_meaning_is_named() {
    let meaning = |text: &str| parse(text).unwrap().plan.rollups.remove(0).meaning;
    for (from, to, expected) in [
        ("sum(cost)", "max(cost)", "the measure `total` is defined differently"),
        ("total =", "spent =", "the measure `spent` is new, the measure `total` is gone"),
        ("site = \"string\"", "site = 'uint'", "the key `site` is defined differently"),
        ("\"site\", \"_stream\"", "'site'", "the key `_stream` is gone"),
        ("\"site\", \"_stream\"", "'_stream', 'site'", "its keys or measures are in another order"),
        ("\"1h\"", "'2h'", "its `window` is defined differently"),
        ("Asia/Tokyo", "Asia/Dubai", "its stream's `time` is defined differently"),
        (
            "cpm / 1000",
            "cpm / 100",
            "its `where` is defined differently, the measure `total` is defined differently",
        ),
    ] {
        let changed = meaning(&edit(CONFIG, from, to));
        assert_eq!(changed.describe_change_from(&meaning(CONFIG)), expected);
        assert_eq!(changed.dates_differently_from(&meaning(CONFIG)), to == "Asia/Dubai");
    }
}

#[test]
fn a_field_is_unknown_only_if_all_of_a_rollups_streams_lack_it() {
    for setting in
        ["keys = ['cost']", "keys = []\nwhere = 'cost > 0'", "keys = []\nmeasures.n = 'sum(cost)'"]
    {
        let text = format!(
            "streams.wins.fields.cost = 'uint'\nstreams.clicks.fields.id = 'uint'\n\
             [rollups.both]\nstream = ['clicks', 'wins']\n{setting}"
        );
        let plan = parse(&text).unwrap().plan;
        let stored = Plan::from_stored(&plan.stored_text_of(&plan.rollups[0])).unwrap();
        assert_eq!(stored.rollups[0].id, plan.rollups[0].id);
        let error = parse(&edit(&text, "fields.cost", "fields.price")).err().unwrap();
        assert_eq!(error.message(), "unknown field `cost` in the stream `clicks`");
        let alone = format!("{text}\n[rollups.alone]\nstream = 'clicks'\n{setting}");
        assert!(parse(&alone).err().unwrap().message().starts_with("unknown field `cost`"));
    }
}

#[test]
fn the_order_of_paths_exists_and_a_lookups_kind_are_part_of_the_meaning() {
    let read = |field: &str, lookup: &str| {
        parse(&format!(
            "lookups.t = {{ path = 't', {lookup} }}\n\
             streams.s.fields = {{ k = 'string', f = {{ type = 'bool', {field} }} }}\n\
             rollups.r = {{ stream = 's', keys = ['f'] }}"
        ))
    };
    let id = |field: &str, lookup: &str| read(field, lookup).unwrap().plan.rollups[0].id;
    let csv = "key = 'k', columns = { k = 'string', v = 'bool' }";
    let paths =
        ["path = 'a'", "path = ['a', 'b']", "path = ['b', 'a']", "path = 'a', exists = true"];
    let mut ids = paths.map(|field| id(field, csv)).to_vec();
    assert_eq!(ids[0], id("path = ['a'], exists = false", csv));
    let lookups = [
        format!("{csv}, match = 'exact'"),
        format!("{csv}, match = 'cidr'"),
        format!("{csv}, match = 'regex'"),
        "format = 'mmdb', columns.v = 'bool'".into(),
        "format = 'mmdb', columns.v = { type = 'bool', path = 'w' }".into(),
    ];
    ids.extend(lookups.iter().map(|lookup| id("expr = 'LOOKUP(t.v, k)'", lookup)));
    assert_eq!(ids[4], id("expr = 'LOOKUP(t.v, k)'", csv));
    assert!((1..ids.len()).all(|at| !ids[..at].contains(&ids[at])), "{ids:?}");

    for (field, lookup, cause) in [
        ("path = []", csv, "from 1 to 16 paths"),
        ("path = ['a[].x', 'b[].x']", csv, "`a[]` and `b[]` are different arrays"),
        ("expr = 'TRUE', exists = true", csv, "`exists` is about a `path`"),
        ("path = 'a'", "format = 'uap', key = 'k'", "only for a lookup from CSV"),
        ("path = 'a'", "format = 'mmdb', columns.'a[]' = 'int'", "only names and indexes"),
        ("path = 'a'", "key = 'k', match = 'cidr', columns.k = 'int'", "are text"),
    ] {
        let error = read(field, lookup).err().unwrap();
        assert!(error.message().contains(cause), "{}", error.message());
    }
}

#[test]
fn a_stored_plan_reads_back_the_same() {
    let odd = r#"
        "a \"b\" ${TWO}" = { type = "string", path = "${MACRO}.$${x}.$$${y}" }
        site = { type = "string", expr = "\"a \"\"b\"\" ${TWO}\" || '${AUCTION_PRICE} $${'\n" }
    "#;
    let text = edit(CONFIG, "site = \"string\"", odd)
        + "[server]\nmax_string = '${TWO}KiB'\ndata_dir = 'elsewhere'\n[sinks.a]\nurl = 'elsewhere'";
    let plan = parse(&text).unwrap().plan;
    let FieldSource::Path(path) = &plan.streams[0].fields[2].source else { panic!("not a path") };
    assert_eq!(path.text, "${PRICE}.${x}.$${y}");
    assert!(!plan.stored_text().contains("elsewhere"));

    let again = Plan::from_stored(plan.stored_text()).unwrap();
    assert_eq!(again.rollups[0].id, plan.rollups[0].id);
    assert_eq!(format!("{again:?}"), format!("{plan:?}"));
}
