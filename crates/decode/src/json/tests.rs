//! The JSON reader against `serde_json`, and how it finds records.

mod arrays;
mod automaton;
mod oracle;
mod random;

use fastrand::Rng;

use crate::tests::*;
use crate::{Cause, Decoder};

#[test]
fn the_reader_agrees_with_serde_json_on_every_path() {
    let (mut checked, mut with_values, mut rejected) = (0, 0, [0; Cause::ALL.len()]);
    for seed in 0..1000 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let plan = random::paths(rng);
        // They keep what they learned from earlier bodies.
        let mut decoders = [Decoder::new(&plan, 0), Decoder::new(&plan, 0).portable()];
        for round in 0..6 {
            let mut body = random::body(rng);
            let is_damaged = round % 2 == 1;
            if is_damaged {
                random::damage(rng, &mut body);
            }
            let outcome = read_body(&plan, &mut decoders[0], &body).unwrap();
            assert_eq!(read_body(&plan, &mut decoders[1], &body).unwrap(), outcome);
            let is_checked = oracle::check(&plan, &body, &outcome);
            assert!(is_checked || is_damaged);

            checked += usize::from(is_checked);
            let has_value = |record: &&String| record.contains(|digit: char| digit.is_numeric());
            with_values += outcome.records.iter().filter(has_value).count();
            outcome.report.rejects.iter().for_each(|reject| rejected[reject.cause as usize] += 1);
        }
    }
    assert!(checked > 5500 && with_values > 3000, "{checked} {with_values}");
    for cause in [Cause::Syntax, Cause::Limit, Cause::Type] {
        assert!(rejected[cause as usize] > 1000, "{rejected:?}");
    }
}

#[test]
fn any_chunk_size_reads_as_one_piece() {
    for seed in 0..1500 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (plan, mut body) = (random::paths(rng), random::body(rng));
        for _ in 0..rng.usize(..4) {
            random::damage(rng, &mut body);
        }
        let sizes = [1, rng.usize(2..40), rng.usize(40..400), body.len()];
        read_every_way(&plan, &body, &sizes).unwrap();
    }
}

#[test]
fn records_come_in_any_spacing_or_in_an_array() {
    let plan = plan("", "a = 'uint'");
    for body in [
        "{\"a\":1}\n{\"a\":2}\n",
        "\r\n{\"a\":1}\r\n\r\n{\"a\":2}",
        r#"{"a":1}{"a":2}"#,
        "{\n\t\"a\" : 1\n} {\n  \"a\": 2\n}",
        r#"[{"a":1},{"a":2}]"#,
        "[\n{\"a\":1},\n{\"a\":2}\n]\n",
        "[{\"a\":1}]\n[{\"a\":2}]",
        r#",{"a":1},,{"a":2},]"#,
    ] {
        check(&plan, body, &["1", "2"], &[]);
    }
    for body in ["", " \n", "[]", "[ ]\n"] {
        check(&plan, body, &[], &[]);
    }
}

#[test]
fn reading_goes_on_at_the_next_line_that_starts_with_a_brace() {
    let plan = plan("", "a = 'uint'");
    for (broken, reason) in [
        (r#"{"a":1"#, "expected `,` or `}`, found the end of the record"),
        (r#"{"a":"#, "expected `,` or `}`, found the end of the record"),
        (r#"{"a":"x"#, "expected the string's closing quote, found the end of the line"),
        (r#"{"a":01} {"a":5}"#, r#"expected `,` or `}`, found `1} {"a":5}`"#),
        ("{'a':1}", "expected a member's name in double quotes"),
        (r#"{"a":NaN}"#, "expected a value, found `NaN}`"),
        ("[2026-01-05 12:00:00] started", "expected `,` or `]`, found `-01-05 12"),
        ("a,b", "expected `{` to start a record"),
        (
            "{\n  \"a\": ?,\n  \"b\":\n  {\"a\":5}\n}",
            "expected a value, found `?,`; skipped 30 bytes, to the end of line 6",
        ),
    ] {
        let body = format!("{{\"a\":7}}\n{broken}\n{{\"a\":8}}\n{{\"a\":9}}");
        check(&plan, body, &["7", "8", "9"], &[&format!("2: broken JSON: {reason}")]);
    }
}

#[test]
fn a_bad_element_of_the_array_is_one_reject() {
    let plan = plan("", "a = 'uint'");
    let not_object = "1: a record must be a JSON object";
    check(&plan, r#"[{"a":1},5,[{"a":6}],{"a":2}]"#, &["1", "2"], &[not_object; 2]);
    check(&plan, "[\n{\"a\":1},\n{\"a\":},\n{\"a\":2}\n]", &["1", "2"], &["3: broken JSON"]);
    check(&plan, "[{\"a\":1},\n{\"a\":2}\n\n", &["1", "2"], &["2: broken JSON: the array"]);
    check(&plan, "[{\"a\":1}\n{\"a\":2}", &["1", "2"], &["1: broken JSON: the array"]);
    check(&plan, r#"[{"a":1},{"a":2"#, &["1"], &["found the end of the record"]);
}

#[test]
fn a_reject_reads_the_same_wherever_a_chunk_ends() {
    let plan = plan("", "a = 'uint'");
    let body = format!("{{\"a\":\n{}", r#"{"a":1} "#.repeat(6));
    let outcome = read_every_way(&plan, body.as_bytes(), &Vec::from_iter(1..body.len())).unwrap();
    check_outcome(&outcome, &["1"; 6], &[r#"found `{"a":1} {"a":1} {"a":1} `"#]);
}

#[test]
fn repeats_are_told_apart_among_more_than_64_members() {
    let fields: String = (0..70).map(|index| format!("m{index} = 'uint'\n")).collect();
    let members =
        (0..70).chain([1]).enumerate().map(|(value, name)| format!("\"m{name}\":{value}"));
    let body = format!("{{{}}}\n", members.collect::<Vec<_>>().join(","));
    let values = (0..70).map(|index| if index == 1 { 70 } else { index }.to_string());
    let record = values.collect::<Vec<_>>().join(",");
    check(&plan("", &fields), body.repeat(2), &[&record, &record], &[]);
}

#[test]
fn a_skip_that_may_hold_other_records_gives_its_size() {
    let plan = plan("", "a = 'uint'");
    for rest in [r#"{"a":},{"a":2}]"#, r#"{"a":"x},{"a":2}]"#, r#"{"a":3,{"a":2}]"#, "?,{}]"] {
        let reason = format!("; skipped {} bytes, to the end of line 1", rest.len());
        check(&plan, format!("[{{\"a\":1}},{rest}\n{{\"a\":4}}"), &["1", "4"], &[&reason]);
    }
    for alone in [r#"{"a":}"#, r#"{"a":?,"b": {"c":1}}"#] {
        let rejects = read_every_way(&plan, alone.as_bytes(), &[1]).unwrap().rejects();
        assert!(!rejects[0].contains("skipped"), "{rejects:?}");
    }
}
