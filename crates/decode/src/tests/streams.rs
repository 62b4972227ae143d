//! A stream's filter and times, and what a report holds.

use super::*;
use crate::{Cause, Decoder, Origin, Report};

const ROLLUP: &str = "[rollups.r]\nstream = 's'\nkeys = []";

fn dated(times: &[&str]) -> String {
    times.iter().map(|time| format!("{{\"at\":\"{time}\"}}\n")).collect()
}

#[test]
fn every_record_is_accepted_filtered_or_rejected() {
    let body = br#"{"a":2} {"a":1} {} {"a":"x"} {"a":3}"#;
    let outcome = read_every_way(&plan("where = 'a > 1'", "a = 'uint'"), body, &[1]).unwrap();
    check_outcome(&outcome, &["2", "3"], &["a: expected uint"]);
    assert_eq!(outcome.report.counts.filtered, 2);
}

#[test]
fn all_are_rejected_only_if_there_were_some_and_none_was_filtered() {
    let plan = plan("where = 'a > 1'", "a = 'uint'");
    for (body, expected) in [("", false), ("{} x", false), ("{\"a\":2} x", false), ("x", true)] {
        let counts = read_every_way(&plan, body.as_bytes(), &[]).unwrap().report.counts;
        assert_eq!(counts.all_rejected(), expected, "{body}");
    }
}

#[test]
fn rejects_past_the_limit_are_only_counted() {
    let body = format!("{{\"a\":\"{}\"}}\n", "x".repeat(5000)).repeat(150);
    let report = read_every_way(&plan("", "a = 'uint'"), body.as_bytes(), &[9999]).unwrap().report;
    assert_eq!(report.counts.rejected_by_cause[Cause::Type as usize], 150);
    let lines: Vec<_> = report.rejects.iter().map(|reject| reject.line).collect();
    assert_eq!(lines, Vec::from_iter(1..=Report::REJECTS_MAX as u64));
    assert!(report.rejects[0].reason.len() < 200 && report.rejects[0].record.len() == 4096);
}

#[test]
fn a_record_is_placed_by_its_time_or_else_by_its_arrival() {
    for (keys, expected) in [("time = 'at'", NOON - 1_000_000_000), ("", NOON)] {
        let mut times = Vec::new();
        let mut decoder = Decoder::new(&plan(keys, "at = 'time'"), 0);
        let body = br#"{"at":"2026-01-05T11:59:59Z"}"#;
        decoder.body(body, ORIGIN, &mut |batch| times.push(batch.event_time(0))).unwrap();
        assert_eq!(times, [expected]);
    }
    check(&plan("time = 'at'", "at = 'time'"), "{}", &[], &["at: the record's time is missing"]);
}

#[test]
fn a_record_dated_2099_is_rejected_and_its_neighbours_count() {
    let [now, edge] = ["2026-01-05T12:00:00Z", "2026-01-05T13:00:00Z"];
    let body = dated(&[now, "2099-01-01T00:00:00Z", edge, "2026-01-05T13:00:01Z"]);
    let rejects = ["2: at: 2099-01-01T00:00:00Z is more than max_future (1h) ahead", "4: at: "];
    check(&plan("time = 'at'", "at = 'time'"), body, &[now, edge], &rejects);
}

#[test]
fn keep_runs_from_the_end_of_the_window() {
    let (in_time, late) = ("2026-01-05T10:00:00Z", "2026-01-05T09:59:59Z");
    let body = dated(&[in_time, late]);
    let fields = format!("at = 'time'\n{ROLLUP}\nwindow = '1h'");
    let strict = plan("time = 'at'\nkeep = '90m'", &fields);
    check(&strict, &body, &[in_time], &["2: at: 2026-01-05T09:59:59Z is too late"]);
    check(&plan("time = 'at'\nkeep = 'forever'", &fields), &body, &[in_time, late], &[]);

    let origin = Origin { any_age: true, ..ORIGIN };
    let report = Decoder::new(&strict, 0).body(body.as_bytes(), origin, &mut |_| {}).unwrap();
    assert_eq!(report.counts.accepted, 2);
}

#[test]
fn a_measure_that_fails_rejects_the_record() {
    let plan = plan("", &format!("a = 'string'\n{ROLLUP}\nmeasures.n = 'sum(CAST(a AS INT))'"));
    check(&plan, r#"{"a":"1"} {"a":"x"}"#, &["1"], &["rollups.r.measures.n: "]);
}

#[test]
fn the_file_is_known_to_expressions() {
    let plan = plan("where = \"_file = 'a.json'\"", "");
    for (file, accepted) in [(Some("a.json"), 1), (Some("b.json"), 0), (None, 0)] {
        let report = Decoder::new(&plan, 0).body(b"{}", Origin { file, ..ORIGIN }, &mut |_| {});
        assert_eq!(report.unwrap().counts.accepted, accepted);
    }
}

#[test]
fn batches_hold_whole_records_and_nothing_of_rejected_ones() {
    let record = |index: usize| match index % 3 {
        0 => format!("{{\"s\":\"lost\",\"a\":[{index},-1]}}\n"),
        _ => format!("{{\"s\":\"s{index}\",\"a\":[{index},1]}}\n"),
    };
    let body: String = (0..5000).map(record).collect();
    let plan = plan("", "s = 'string'\n'a[]' = 'uint'");
    let kept = (0..5000).filter(|index| index % 3 > 0);
    let expected: Vec<_> = kept.map(|index| format!("s{index},[{index};1]")).collect();
    assert!(read_every_way(&plan, body.as_bytes(), &[50_000]).unwrap().records == expected);
}
