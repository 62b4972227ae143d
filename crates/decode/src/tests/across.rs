//! Aggregates across a record's arrays, and paths that pick an element by its key.

use std::fmt::Write;

use super::*;
use crate::Decoder;

const FIELDS: &str = "
    slot = { type = 'string', path = 'imp[].id' }
    seat = { type = 'string', path = 'seatbid[].seat' }
    impid = { type = 'string', path = 'seatbid[].bid[].impid' }
    price = { type = 'decimal', path = 'seatbid[].bid[].price' }
    deal = { type = 'string', path = 'seatbid[].bid[].deal' }";

const AUCTION: &str = r#"{"imp": [
        {"id": "1", "floor": 0.5, "deals": [{"id": "d", "floor": 4}]},
        {"id": 2, "floor": 1.5, "deals": [{"id": "d", "floor": 9}]},
        {"id": "3"}, {"floor": 7}, {"id": "1", "floor": 8}],
    "seatbid": [
        {"seat": "a", "bid": [{"impid": 1, "price": 3}, {"impid": "2", "price": 1, "deal": "d"}]},
        {"seat": "b", "bid": []},
        {"seat": "c", "bid": [{"impid": "1", "price": 2, "deal": "d"}, {"impid": "1", "price": 3},
            {"impid": "2"}, {"price": 10}, {"impid": "9", "price": 0.5}]}]}"#;

/// The values of the field `x` in each row of its level, and then each reject's reason.
fn values_of(plan: &Plan, body: &str) -> String {
    let column = plan.streams[0].fields.iter().find(|field| field.name == "x").unwrap().column;
    let mut values = Vec::new();
    let report = Decoder::new(plan, 0).body(body.as_bytes(), ORIGIN, &mut |batch| {
        values.extend((0..batch.rows(column.level).len()).map(|row| show(batch.get(&column, row))));
    });
    values.extend(report.unwrap().rejects.into_iter().map(|reject| reject.reason));
    values.join(" ")
}

fn with_x(x: &str) -> Plan {
    plan("", &format!("{FIELDS}\nx = {{ {x} }}"))
}

fn computed(ty: &str, per: &str, sql: &str) -> Plan {
    let per = if per.is_empty() { String::new() } else { format!("per = '{per}', ") };
    with_x(&format!("type = '{ty}', {per}expr = \"{sql}\""))
}

#[test]
fn an_aggregate_gives_one_value_a_record() {
    for (sql, expected) in [
        ("count(price)", "6 0 0"),
        ("count(*) FILTER (WHERE price IS NULL)", "1 0 0"),
        ("count(DISTINCT price)", "5 0 0"),
        ("count(DISTINCT upper(impid))", "3 0 0"),
        ("sum(price)", "19.5 NULL NULL"),
        ("avg(price)", "3.25 NULL NULL"),
        ("min(price) || '-' || max(seat)", "0.5-c NULL NULL"),
        ("nth_max(price, 3)", "3 NULL NULL"),
        ("nth_min(price, 2)", "1 NULL NULL"),
        ("nth_max(price, 7)", "NULL NULL NULL"),
        ("bool_or(price > 5) AND NOT bool_and(price > 5)", "true NULL NULL"),
        ("arg_max(seat, price) FILTER (WHERE impid = '1')", "a NULL NULL"),
        ("arg_min(impid, price)", "9 NULL NULL"),
        ("arg_max(deal, price)", "d NULL NULL"),
        ("arg_max_null(deal, price)", "NULL NULL NULL"),
        ("COALESCE(first(deal), '?') || any_value(deal) || last(impid)", "?d9 NULL NULL"),
        ("count(price) / count(slot)", "1.5 NULL NULL"),
        ("price = max(price)", "false false false false NULL true false"),
    ] {
        let body = format!("{AUCTION} {{}} {{\"imp\": [], \"seatbid\": [{{\"bid\": null}}]}}");
        assert_eq!(values_of(&computed("string", "", sql), &body), expected, "{sql}");
    }
}

#[test]
fn per_gives_one_value_an_element() {
    for (per, sql, expected) in [
        ("imp[]", "count(price) FILTER (WHERE impid = slot)", "3 1 0 0 3"),
        ("imp[]", "count(*) FILTER (WHERE slot = impid)", "3 2 0 0 3"),
        ("imp[]", "nth_max(price, 2) FILTER (WHERE impid = slot)", "3 NULL NULL NULL 3"),
        ("imp[]", "sum(price) FILTER (WHERE seat = 'c' AND impid = slot)", "5 NULL NULL NULL 5"),
        ("imp[]", "count(*) FILTER (WHERE impid::int = slot::decimal)", "3 2 0 0 3"),
        ("imp[]", "count(*) FILTER (WHERE impid > slot)", "3 1 1 0 3"),
        ("imp[]", "count(*) FILTER (WHERE impid = slot OR impid IS NULL)", "4 3 1 1 4"),
        ("imp[]", "slot || max(price)", "110 210 310 NULL 110"),
        ("imp[]", "max(seat || slot)", "c1 c2 c3 NULL c1"),
        ("seatbid[]", "count(price)", "2 0 4"),
        ("seatbid[]", "max(price)", "3 NULL 10"),
        ("seatbid[].bid[]", "count(*) FILTER (WHERE slot = impid)", "2 1 2 2 1 0 0"),
    ] {
        // The second record's rows are not the batch's first.
        let found = values_of(&computed("string", per, sql), &AUCTION.repeat(2));
        assert_eq!(found, format!("{expected} {expected}"), "{sql}");
    }
}

#[test]
fn a_path_picks_the_first_element_that_matches() {
    for (path, expected) in [
        ("imp[id = impid].floor", "0.5 1.5 0.5 0.5 1.5 NULL NULL"),
        ("imp[id=impid::uint].floor", "0.5 1.5 0.5 0.5 1.5 NULL NULL"),
        ("imp[id = impid].deals[id = deal].floor", "NULL 9 4 NULL NULL NULL NULL"),
        ("imp[deals[0].id = deal].deals[0].floor", "NULL 4 4 NULL NULL NULL NULL"),
        ("imp[id = 2].floor", "1.5"),
        ("imp[id = ']'].floor", "NULL"),
        ("seatbid[].bid[impid = '1'].price", "3 NULL 2"),
        ("seatbid[].bid[impid = slot].price", "3 1 NULL NULL 3"),
        ("seatbid[].bid[deal = deal].price", "NULL 1 2 NULL NULL NULL NULL"),
    ] {
        let plan = with_x(&format!("type = 'decimal', path = \"{path}\""));
        assert_eq!(values_of(&plan, AUCTION), expected, "{path}");
    }
    let floors = "['imp[id = impid].deals[id = deal].floor', 'imp[id = impid].floor']";
    let plan = with_x(&format!("type = 'decimal', path = {floors}"));
    assert_eq!(values_of(&plan, AUCTION), "0.5 9 4 0.5 1.5 NULL NULL");
    let plan = with_x("type = 'bool', path = 'imp[id = impid]', exists = true");
    assert_eq!(values_of(&plan, AUCTION), "true true true true true false false");
    let by_number = with_x("type = 'decimal', path = 'imp[id = 2].floor'");
    let body = r#"{"imp": [{"id": "top"}, {"id": "2", "floor": 1}]} {"imp": [{"floor": "x"}]}"#;
    assert_eq!(values_of(&by_number, body), "1 x (imp[].floor): expected decimal, found \"x\"");
}

#[test]
fn a_filter_guards_and_a_failure_costs_one_record() {
    let bid = |impid| {
        format!(
            r#"{{"imp":[{{"id":"1"}}],"seatbid":[{{"bid":[{{"impid":{impid},"deal":"x"}}]}}]}}"#
        )
    };
    let body = [bid("2"), bid("1"), bid("\"x\"")].concat();
    let refusal = "x: cannot CAST \"x\" to int";
    for (sql, expected) in [
        ("count(deal::int) FILTER (WHERE impid = slot)", format!("0 0 {refusal}")),
        ("count(*) FILTER (WHERE impid::int = slot::int)", format!("0 1 {refusal}")),
        ("count(*) FILTER (WHERE impid <> 'x' AND impid::int = slot::int)", "0 1 0".into()),
        ("CASE WHEN slot = '2' THEN count(deal::int) ELSE 5 END", "5 5 5".into()),
    ] {
        assert_eq!(values_of(&computed("uint", "imp[]", sql), &body), expected, "{sql}");
    }
}

#[test]
fn an_element_that_is_skipped_is_in_no_aggregate() {
    let fields = "
        n = { type = 'uint', path = 'a[].n', on_error = 'skip' }
        x = { type = 'uint', expr = 'sum(n)' }
        half = { type = 'uint', expr = 'n / 2', on_error = 'skip' }
        known = { type = 'uint', path = 'b[n = n].n', required = true, on_error = 'skip' }
        t = { type = 'time', path = 'a[].t', on_error = 'skip' }";
    let body = r#"{"b": [{"n": 2}, {"n": 3}, {"n": 8}], "a": [{"n": "bad"}, {"n": 8},
        {"n": 2, "t": 1767614400}, {"n": 3, "t": 1767614400}, {"n": 4, "t": 1767614400}]}"#;
    assert_eq!(values_of(&plan("time = 't'", fields), body), "2");
}

fn large_auction(count: usize, id: impl Fn(usize) -> String) -> String {
    let slots: Vec<_> = (0..count).map(|at| format!(r#"{{"id":"{}","n":{at}}}"#, id(at))).collect();
    let bid = |at| format!(r#"{{"impid":"{}","price":{at}}}"#, id(at));
    let bids: Vec<_> = (0..count).rev().map(bid).collect();
    format!(r#"{{"imp":[{}],"seatbid":[{{"bid":[{}]}}]}}"#, slots.join(","), bids.join(","))
}

/// Each would take many minutes if it tested every pair.
#[test]
fn large_arrays_are_joined_or_refused() {
    const COUNT: usize = 40_000;
    let list = |value: &dyn Fn(usize) -> usize| {
        (0..COUNT).map(|at| value(at).to_string()).collect::<Vec<_>>().join(" ")
    };
    let distinct = large_auction(COUNT, |at| format!("slot-number-{at}"));
    let joined = computed("uint", "imp[]", "sum(price) FILTER (WHERE upper(impid) = upper(slot))");
    assert!(values_of(&joined, &distinct) == list(&|at| at));
    let whole = computed("uint", "", "max(price) - price");
    assert!(values_of(&whole, &distinct) == list(&|at| at));

    let alike = large_auction(COUNT, |_| "one-id-for-all".into());
    let picked = with_x("type = 'uint', path = 'imp[id = impid].n'");
    assert!(values_of(&picked, &alike) == list(&|_| 0));
    let unequal = computed("uint", "imp[]", "count(*) FILTER (WHERE impid < slot)");
    let small = large_auction(2, |at| at.to_string());
    for (plan, body) in [(&joined, alike), (&unequal, distinct)] {
        let found = values_of(plan, &(body + &small));
        assert!(found.starts_with("0 1 x: an aggregate would test more than 100 pairs"), "{found}");
    }
}

#[test]
fn random_auctions_agree_with_a_plain_tally() {
    let mut rng = Rng::with_seed(1);
    let sql = "count(*) FILTER (WHERE impid = slot) || '/' \
        || COALESCE(nth_max(price, 2) FILTER (WHERE impid = slot AND price > 1), 0)";
    let (mut body, mut expected) = (String::new(), Vec::new());
    for _ in 0..400 {
        let ids = pick(&mut rng, &[&["1", "2", ""], &["1", "a-long-id", "another-long-id"]]);
        let slots: Vec<_> = (0..rng.usize(..4)).map(|_| pick(&mut rng, ids)).collect();
        let count = pick(&mut rng, &[0, 1, 3, 5, 150]);
        let bids: Vec<_> = (0..count).map(|_| (pick(&mut rng, ids), rng.u32(..50))).collect();
        for slot in &slots {
            let mut own: Vec<_> = bids.iter().filter(|it| it.0 == *slot).map(|it| it.1).collect();
            own.sort();
            let second = own.iter().rev().filter(|price| **price > 1).nth(1).unwrap_or(&0);
            expected.push(format!("{}/{second}", own.len()));
        }
        let slots: Vec<_> = slots.iter().map(|id| format!(r#"{{"id":"{id}"}}"#)).collect();
        let seat =
            |(id, price): &(&str, u32)| format!(r#"{{"bid":{{"impid":"{id}","price":{price}}}}}"#);
        let seats: Vec<_> = bids.iter().map(seat).collect();
        writeln!(body, r#"{{"imp":[{}],"seatbid":[{}]}}"#, slots.join(","), seats.join(","))
            .unwrap();
    }
    assert_eq!(values_of(&computed("string", "imp[]", sql), &body), expected.join(" "));
}

#[test]
fn mistakes_in_the_config_are_explained() {
    for (x, cause) in [
        ("expr = 'count(*)'", "reads no field of an array"),
        ("expr = 'count(price) FILTER (WHERE impid = slot)'", "name that one in `per`"),
        ("expr = 'sum(max(price))'", "inside another aggregate"),
        ("expr = 'sum(seat)'", "takes a number"),
        ("expr = 'nth_max(price, 0)'", "takes a rank"),
        ("expr = 'nth_max(price)'", "takes two arguments"),
        ("per = 'imp[]', expr = 'count(slot)'", "no array that is inside or beside `imp[]`"),
        ("per = 'imp[]', expr = 'price + count(price)'", "has no single `price`"),
        ("per = 'imp[]', expr = '1'", "this `expr` has none"),
        ("per = 'imp', expr = 'count(price)'", "did you mean `imp[]`?"),
        ("per = 'imp[]', path = 'a'", "only for a field that has an `expr`"),
        ("path = 'imp[impid = id].floor'", "after the `=` comes an earlier field"),
        ("path = 'imp[id >= impid].floor'", "only by `=`"),
        ("path = 'imp[id = impid].format[].w'", "`[]` cannot follow"),
    ] {
        let config = format!("[streams.s.fields]\n{FIELDS}\nx = {{ type = 'uint', {x} }}");
        let error = Plan::from_stored(&config).unwrap_err().to_string();
        assert!(error.contains(cause), "{x}: {error}");
    }
}

#[test]
fn per_and_the_match_are_part_of_a_rollups_meaning() {
    let sources = [
        "expr = 'max(price)'",
        "per = 'seatbid[]', expr = 'max(price)'",
        "expr = 'nth_max(price, 2)'",
        "expr = 'nth_max(price, 3)'",
        "expr = 'count(price)'",
        "expr = 'count(DISTINCT price)'",
        "expr = 'count(price) FILTER (WHERE price > 1)'",
        "path = 'imp[id = impid].floor'",
        "path = 'imp[id = deal].floor'",
        "path = 'imp[tag = impid].floor'",
    ];
    let id_of = |x: &&str| {
        let rollup = "[rollups.r]\nstream = 's'\neach = 'seatbid[].bid[]'\nkeys = ['x']";
        let plan = plan("", &format!("{FIELDS}\nx = {{ type = 'decimal', {x} }}\n{rollup}"));
        let stored = Plan::from_stored(plan.stored_text()).unwrap();
        assert_eq!(stored.rollups[0].id, plan.rollups[0].id);
        plan.rollups[0].id
    };
    let ids: std::collections::HashSet<_> = sources.iter().map(id_of).collect();
    assert_eq!(ids.len(), sources.len());
}

#[test]
fn is_first_marks_the_first_element_of_an_array_or_of_a_value() {
    let long = "slot || ' and too long to be its own key'";
    for (per, sql, expected) in [
        ("imp[]", "is_first()", "true false false false false"),
        ("imp[]", "is_first(slot)", "true true true NULL false"),
        ("imp[]", &format!("is_first({long})"), "true true true NULL false"),
        ("seatbid[].bid[]", "is_first(impid)", "true true true false true NULL true"),
    ] {
        let found = values_of(&computed("bool", per, sql), &AUCTION.repeat(2));
        assert_eq!(found, format!("{expected} {expected}"), "{sql}");
    }
    let crowd = format!(r#"{{"imp": [{}]}}"#, [r#"{"id": "1"}"#; 300].join(","));
    let found = values_of(&computed("bool", "imp[]", &format!("is_first({long})")), &crowd);
    assert_eq!(found, format!("true{}", " false".repeat(299)));
}
