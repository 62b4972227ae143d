//! What a bad value or a lookup's miss costs, and the note that it leaves.

use bidtally_plan::{Config, LookupFile};

use super::*;

const SUM: &str = "[rollups.r]\nstream = 's'\nkeys = []\nmeasures.total = 'sum(price)'";

#[track_caller]
fn check_notes(plan: &Plan, input: &str, records: &[&str], rejects: &[&str], notes: &[&str]) {
    let outcome = read_every_way(plan, input.as_bytes(), &[1, 7, 64]).unwrap();
    check_outcome(&outcome, records, rejects);
    assert_eq!(outcome.notes(), notes);
}

#[test]
fn a_value_that_nothing_reads_rejects_nothing_and_is_counted() {
    let fields =
        format!("price = 'decimal'\nw = 'uint'\nhalf = {{ type = 'uint', expr = 'w / 2' }}\n{SUM}");
    let body = "{\"price\":\"x\",\"w\":[]}\n{\"price\":5,\"w\":\"300px\"}\n{\"price\":1,\"w\":-1}\n{\"w\":3}";
    let notes = [
        "2: 2 BadValue w: expected uint, found \"300px\"",
        "4: 1 BadValue half: expected uint, found 1.5",
    ];
    let records = ["5,NULL,NULL", "1,NULL,NULL", "NULL,3,NULL"];
    check_notes(&plan("", &fields), body, &records, &["1: price: "], &notes);
    check(&plan("format = 'csv'", &fields), "price;w\n5;1,234", &["5,NULL,NULL"], &[]);
}

#[test]
fn a_value_rejects_if_anything_reads_it_or_the_config_asks() {
    let ledger = "type = 'string'\ncampaign = 'string'\n[ledger]\nstreams = ['s']";
    let booked = format!("{ledger}\n[rollups.b]\nstream = 'ledger'\nkeys = ['w']");
    for (keys, w, rest, is_rejected) in [
        ("", "'uint'", "", false),
        ("", "'uint'", ledger, false),
        ("on_error = 'skip'", "'uint'", "", false),
        ("on_error = 'null'\nwhere = 'w IS NULL'", "'uint'", "", false),
        ("", "'uint'", &booked[..], true),
        ("where = 'w > 0'", "'uint'", "", true),
        ("on_error = 'reject'", "'uint'", "", true),
        ("on_error = 'null'", "{ type = 'uint', on_error = 'reject' }", "", true),
        ("", "{ type = 'uint', required = true }", "", true),
        (
            "",
            "'uint'",
            "v = { type = 'uint', expr = 'w' }\n[rollups.k]\nstream = 's'\nkeys = ['v']",
            true,
        ),
        ("", "'uint'", "[rollups.k]\nstream = 's'\nkeys = []\nwhere = 'w > 1'", true),
    ] {
        let plan = plan(keys, &format!("price = 'decimal'\nw = {w}\n{rest}\n{SUM}"));
        let outcome = read_every_way(&plan, br#"{"price":5,"w":"300px"}"#, &[]).unwrap();
        assert_eq!(outcome.report.counts.rejected(), u64::from(is_rejected), "{keys} {w} {rest}");
    }
}

#[test]
fn skip_drops_one_element_and_what_lies_in_it() {
    let fields = "'a[].n' = 'uint'\n'a[].b[]' = 'uint'";
    let body = r#"{"a":[{"n":1,"b":[1,"x",2]},{"n":"y","b":[3]},{"n":3,"b":[4,5]}]}
        {"a":[{"n":"z"},{"n":"z","n":6,"b":["z"],"b":[7]}]}
        {"a":[{"n":"z"}],"a":[{"n":8}]}"#;
    let records = ["[1,[1;2];3,[4;5]]", "[6,[7]]", "[8,[]]"];
    let notes = [
        "1: 1 SkippedElement a[].b[]: expected uint, found \"x\"",
        "1: 2 SkippedElement a[].n: expected uint, found \"y\"",
    ];
    check_notes(&plan("on_error = 'skip'", fields), body, &records, &[], &notes);
}

#[test]
fn skip_applies_to_computed_and_required_fields() {
    let fields = "n = { type = 'uint', path = 'a[].n', required = true, on_error = 'skip' }
        half = { type = 'uint', expr = 'n / 2', on_error = 'skip' }
        sixth = { type = 'uint', expr = 'n / 6' }";
    let notes = [
        "1: 1 SkippedElement n: required, but missing",
        "1: 1 SkippedElement half: expected uint, found 1.5",
    ];
    check_notes(&plan("", fields), r#"{"a":[{},{"n":3},{"n":6}]}"#, &["[6,3,1]"], &[], &notes);
}

#[test]
fn skip_drops_the_same_elements_from_a_long_run() {
    let plan = plan("on_error = 'skip'", "'a[].n' = 'uint'");
    for seed in 0..50 {
        let rng = &mut Rng::with_seed(seed);
        let values: Vec<_> = (0..300).map(|n| (rng.u8(..9) > 0).then_some(n)).collect();
        let spelt = |value: &Option<u32>| value.map_or("\"x\"".into(), |n| n.to_string());
        let elements: Vec<_> = values.iter().map(|it| format!("{{\"n\":{}}}", spelt(it))).collect();
        let kept: Vec<_> = values.iter().flatten().map(u32::to_string).collect();
        let (body, record) =
            (format!("{{\"a\":[{}]}}", elements.join(",")), format!("[{}]", kept.join(";")));
        check(&plan, body.repeat(2), &[&record, &record], &[]);
    }
}

#[test]
fn each_elements_own_time_is_checked() {
    let body = r#"{"a":[1767614400,1767700800]} {"a":[null]} {"a":[]}"#;
    let strict = plan("time = 't'", "t = { type = 'time', path = 'a[]' }");
    check(&strict, body, &["[]"], &["ahead of the clock", "time is missing"]);
    let lenient = plan("time = 't'", "t = { type = 'time', path = 'a[]', on_error = 'skip' }");
    let note = "1: 2 SkippedElement t: 2026-01-06T12:00:00Z is more than max_future (1h) ahead of the clock";
    check_notes(&lenient, body, &["[2026-01-05T12:00:00Z]", "[]", "[]"], &[], &[note]);
}

#[test]
fn a_lookups_misses_are_counted_once_a_record() {
    let config =
        "lookups.fx = { path = 'fx', key = 'code', columns = { code = 'string', rate = 'uint' } }
        [streams.s.fields]
        n = 'uint'
        code = 'string'
        direct = { type = 'uint', expr = 'LOOKUP(fx.rate, code)' }
        walked = { type = 'uint', expr = 'n * LOOKUP(fx.rate, upper(code))' }";
    let mut load =
        |file: &LookupFile| crate::read_lookup(file, b"code,rate\nEUR,2\nTotal: all,2\n".into());
    let plan = Config::parse_with(config, "a.toml".as_ref(), &|_| None, &mut load).unwrap().plan;
    assert_eq!(plan.lookups[0].table.row_count(), Some(2));
    let body = "{\"code\":\"EUR\",\"n\":1}\n{\"code\":\"GBP\"}\n{\"code\":\"JPY\"}\n{}";
    let records = ["1,EUR,2,2", "NULL,GBP,NULL,NULL", "NULL,JPY,NULL,NULL", "NULL,NULL,NULL,NULL"];
    check_notes(&plan, body, &records, &[], &["2: 2 LookupMiss fx: GBP", "4: 1 LookupNull fx: "]);
}
