//! Paths, types, and the other keys of a field.

use super::*;

#[track_caller]
fn check_values(field: &str, fitting: &[(&str, &str)], unfit: &[&str]) {
    let plan = plan("", &format!("a = {field}"));
    for (json, value) in fitting {
        check(&plan, format!("{{\"a\":{json},\"padding\":\"for a whole vector\"}}"), &[value], &[]);
        check(&plan, format!("{{\"a\":{json}}}"), &[value], &[]);
    }
    for json in unfit {
        check(&plan, format!("{{\"a\":{json}}}"), &[], &["1: a: "]);
    }
}

#[test]
fn numbers_are_exact() {
    let ids = ["9007199254740992", "9007199254740993", "18446744073709551615"].map(|id| (id, id));
    check_values("'uint'", &ids, &["18446744073709551616", "-1", "12.5", "true", "[1]", "{}"]);
    check_values("'uint'", &[("\"12\"", "12"), ("12.0", "12"), ("null", "NULL")], &["\" \""]);
    check_values("'decimal'", &[("\"\"", "NULL"), ("\"-\"", "NULL"), ("\" --\"", "NULL")], &[]);
    let least = "-9223372036854775808";
    check_values("'int'", &[(least, least)], &["9223372036854775808"]);
    let halves = [("0.0000000015", "0.000000002"), ("0.0000000025", "0.000000002")];
    check_values("'decimal'", &halves, &["1e20", "\"NaN\"", "\"1,5\""]);
}

#[test]
fn strings_and_truths_fit_as_written() {
    let strings = [("1.50e1", "1.50e1"), ("\"\"", ""), (r#""\u00e9\ud83d\ude00\n""#, "é😀\n")];
    check_values("'string'", &strings, &[r#""\u0000""#, r#""\ud83d""#, "true", "[\"x\"]"]);
    check_values("'bool'", &[("true", "true"), ("0", "false"), ("\"TRUE\"", "true")], &["2"]);
}

#[test]
fn times_are_told_apart_by_shape_and_size() {
    let spellings = [
        "\"2026-01-05T13:00:00.25+01:00\"",
        "\"2026-01-05 12:00:00.250\"",
        "1767614400.25",
        "\"1767614400250\"",
        "1767614400250000",
        "1767614400250000000",
    ];
    let fitting = spellings.map(|json| (json, "2026-01-05T12:00:00.25Z"));
    check_values("'time'", &fitting, &["0", "946684799", "4133980800", "\"01/05/2026\""]);
    let tokyo = "{ type = 'time', format = '%Y%m%d%H%M%S%3f', timezone = 'Asia/Tokyo' }";
    check_values(tokyo, &[("20260105210000250", "2026-01-05T12:00:00.25Z")], &["1767614400"]);
}

#[test]
fn a_misfit_names_the_field_and_what_was_found() {
    let body = "{\"a\":1}\n\n{\"a\":\"abc\"}\n{\"a\":\"\u{9b}2J\"}";
    let outcome = read_every_way(&plan("", "a = 'uint'"), body.as_bytes(), &[3]).unwrap();
    let rejects =
        [r#"3: a: expected uint, found "abc""#, r#"4: a: expected uint, found "\u{9b}2J""#];
    assert_eq!(outcome.rejects(), rejects);
    assert_eq!(outcome.report.rejects[0].record, r#"{"a":"abc"}"#);
}

#[test]
fn paths_enter_objects_arrays_and_urls() {
    let body = r#"{"a":{"b":1,"x.y":2},"c":[3,4],"d":5,"u":"GET /w?p=6&q=%37#p=8 HTTP/1.1",
        "r":"GET /?p=9 HTTP/1.1","s":[{"t":[1,2]},{"t":3},{"t":null},{"t":[null]}]}"#;
    for (path, record) in [
        ("a.b", "1"),
        (r#"a["x.y"]"#, "2"),
        ("a.none", "NULL"),
        ("d.b", "NULL"),
        ("c[1]", "4"),
        ("c[2]", "NULL"),
        ("c[]", "[3;4]"),
        ("d[]", "[5]"),
        ("d[0]", "5"),
        ("none[]", "[]"),
        ("s[].t[]", "[[1;2];[3];[];[NULL]]"),
        ("u?p", "6"),
        ("u?q", "7"),
        ("u?none", "NULL"),
        ("r?p", "9"),
    ] {
        let plan = plan("", &format!("f = {{ type = 'uint', path = '{path}' }}"));
        check(&plan, body, &[record], &[]);
    }
}

#[test]
fn of_repeated_members_the_last_counts() {
    let plan = plan("", "a = 'uint'\n'o.x' = 'uint'\n'e[]' = 'uint'");
    check(&plan, r#"{"a":"bad","e":[1,"bad"],"a":2,"e":[3]}"#, &["2,NULL,[3]"], &[]);
    check(&plan, r#"{"a":1,"o":{"x":1},"e":1,"a":null,"o":{},"e":[]}"#, &["NULL,NULL,[]"], &[]);
    check(&plan, r#"{"a":1,"a":"bad"}"#, &[], &["a: expected uint"]);
}

#[test]
fn one_bad_element_rejects_the_whole_record_unless_it_becomes_null() {
    let body = "{\"a\":[1]}\n{\"a\":[2,\"x\",3]}\n{\"a\":[4]}";
    check(&plan("", "'a[]' = 'uint'"), body, &["[1]", "[4]"], &["2: a[]: expected uint"]);
    let lenient = plan("", "'a[]' = { type = 'uint', on_error = 'null' }");
    check(&lenient, body, &["[1]", "[2;NULL;3]", "[4]"], &[]);
}

#[test]
fn a_required_field_may_not_be_null() {
    let plan = plan("", "'a[].b' = { type = 'uint', required = true, on_error = 'null' }");
    let body = r#"{"a":[{"b":1}]} {} {"a":[{"b":1},{}]} {"a":{"b":null}} {"a":{"b":"x"}}"#;
    check(&plan, body, &["[1]", "[]"], &["a[].b: required, but missing"; 3]);
}

#[test]
fn computed_fields_see_earlier_ones_and_the_origin() {
    let fields = "rate = 'uint'
        bid = { type = 'uint', path = 'bids[]' }
        half = { type = 'uint', expr = 'rate * bid / 2' }
        third = { type = 'uint', expr = 'bid / 3', on_error = 'null' }
        origin = { type = 'string', expr = \"_stream || COALESCE(_file, '-')\" }
        at = { type = 'time', expr = '_arrival' }";
    let body = "{\"rate\":3,\"bids\":[2,6]}\n{\"rate\":3,\"bids\":[1]}";
    check(&plan("", fields), body, &["3,s-,2026-01-05T12:00:00Z,[2,3,NULL;6,9,2]"], &["2: half: "]);
}

#[test]
fn max_string_applies_to_declared_fields_only() {
    let plan = plan("", "a = 'string'\n[server]\nmax_string = 4");
    let body = r#"{"a":"\u0061bcd","b":"abcde"} {"a":"abcde"}"#;
    check(&plan, body, &["abcd"], &["a: longer than max_string (4 bytes)"]);
}

#[test]
fn max_depth_counts_the_record_and_undeclared_members() {
    let plan = plan("", "'a[].b' = 'uint'\n[server]\nmax_depth = 3");
    let body = r#"{"a":[{"b":1}],"c":[[]]} {"a":[{"c":{}}]} {"c":[[[]]]} {}"#;
    check(&plan, body, &["[1]", "[]"], &["nested deeper than max_depth (3)"; 2]);
}

#[test]
fn a_streams_nulls_apply_to_json_strings_that_fit_no_type() {
    let plan = plan("nulls = ['n/a']", "a = 'uint'\ns = 'string'");
    check(&plan, r#"{"a":"n/a","s":"n/a"} {"a":""}"#, &["NULL,n/a"], &["a: expected uint"]);
}

#[test]
fn a_path_goes_through_a_string_that_holds_json() {
    let plan = plan("", "'log.c' = 'string'\n'log.bids[].p' = 'uint'\n'tags[]' = 'string'");
    let body = r#"{"log":" {\"c\":\"a\\\"\",\"bids\":[{\"p\":1},{\"p\":2}]}\n","tags":"[1]"}
        {"log":"{\"c\":\"b\",\"bids\":\"[{\\\"p\\\":3}]\"}"}
        {"log":"plain text"}
        {"log":"{\"c\":\"cut"}
        {"log":"{\"bids\":[{\"p\":\"bad\"}]}"}"#;
    let records = ["a\",[1;2],[[1]]", "b,[3],[]", "NULL,[],[]", "NULL,[],[]"];
    let outcome = read_every_way(&plan, body.as_bytes(), &[1, 50]).unwrap();
    check_outcome(&outcome, &records, &["5: log.bids[].p: expected uint, found bad"]);
    assert_eq!(
        outcome.notes()[0],
        r#"4: 1 BadValue log.c: it lies in broken JSON, in the text `{"c":"cut`"#
    );
}

#[test]
fn a_path_reads_a_member_whose_name_was_flattened() {
    let plan = plan("", "'a.b.c' = 'uint'\n'a.id' = 'uint'\n'a.e[].x.y' = 'uint'");
    for (body, record) in [
        (r#"{"a.b.c":1,"a.id":2,"a.e":[{"x.y":3},{"x.y":4},{"x":{"y":5}}]}"#, "1,2,[3;4;5]"),
        (r#"{"a.b":{"c":1},"a":{"id":2}}"#, "1,2,[]"),
        (r#"{"a.id":2,"a":{"b.c":1}}"#, "1,2,[]"),
        (r#"{"a.e":[{"x.y":3}],"a":{"e":[{"x.y":4}]}}"#, "NULL,NULL,[4]"),
    ] {
        check(&plan, body, &[record], &[]);
    }
    let elements = r#"{"x.y":7},"#.repeat(99);
    let record = format!("NULL,NULL,[{}7]", "7;".repeat(99));
    check(&plan, format!(r#"{{"a.e":[{elements}{{"x.y":7}}]}}"#), &[&record], &[]);
}

#[test]
fn a_url_may_lack_its_mark_or_have_escaped_ampersands() {
    let plan = plan("", "'u?p' = 'uint'");
    for url in ["p=1", "a=/?p=2&p=1", "/i?a=2&amp;p=1", "GET /i?a&amp;amp;p=1 HTTP/1.1"] {
        check(&plan, format!("{{\"u\":\"{url}\"}}"), &["1"], &[]);
    }
    check(&plan, r#"{"u":"/i;a=2&p=1"}"#, &["NULL"], &[]);
    let outcome = read_query(&super::plan("", "p = 'uint'"), b"a=2&amp;p=1");
    check_outcome(&outcome, &["1"], &[]);
}

#[test]
fn a_zones_initials_are_read_in_that_zone() {
    let field = "{ type = 'time', format = '%F %T %Z', timezone = 'America/Los_Angeles' }";
    let fitting = [
        ("\"2026-01-05 04:00:00 PST\"", "2026-01-05T12:00:00Z"),
        ("\"2026-07-05 05:00:00 PDT\"", "2026-07-05T12:00:00Z"),
        ("\"2026-11-01 01:30:00 PDT\"", "2026-11-01T08:30:00Z"),
        ("\"2026-11-01 01:30:00 PST\"", "2026-11-01T09:30:00Z"),
        ("\"2026-01-05 12:00:00 GMT\"", "2026-01-05T12:00:00Z"),
    ];
    let unfit = ["\"2026-07-05 05:00:00 PST\"", "\"2026-01-05 07:00:00 EST\""];
    check_values(field, &fitting, &unfit);
    check_values("{ type = 'time', timezone = 'America/Los_Angeles' }", &fitting, &unfit);
    check_values("'time'", &[], &["\"2026-01-05 04:00:00 PST\""]);
}

#[test]
fn nuls_before_a_line_are_skipped_however_many() {
    for (keys, line) in [
        ("", "{\"a\":1}\n"),
        ("format = 'csv'\ncolumns = ['a', 'b']", "1\t2\n"),
        ("format = 'access_log'\nlog_format = '$a'", "1\n"),
    ] {
        let plan = plan(keys, "a = 'uint'\n[server]\nmax_inflated = 64");
        let file = format!("{0}{line}{0}{line}{line}{0}", "\0".repeat(1000));
        check_outcome(&read_file(&plan, file.as_bytes(), 16).unwrap(), &["1"; 3], &[]);
        check(&plan, format!("\0\0\0{line}\0{line}"), &["1"; 2], &[]);
    }
}
