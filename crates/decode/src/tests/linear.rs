//! Inputs that would take hours if time grew with the square of their size.

use super::*;
use crate::{Chunks, Compression, Decoder, Inflater};

const LINES: usize = 300_000;

/// Checks how many records are accepted and rejected, as a body and as a file.
#[track_caller]
fn check_counts(plan: &Plan, input: &str, expected: [usize; 2]) {
    let body = read_body(plan, &mut Decoder::new(plan, 0), input.as_bytes());
    for outcome in [body, read_file(plan, input.as_bytes(), 4096)] {
        let counts = outcome.unwrap().report.counts;
        assert_eq!([counts.accepted, counts.rejected()].map(|count| count as usize), expected);
    }
}

fn nested() -> Plan {
    plan("", "'a[].b' = 'uint'\n'a[].a[]' = { type = 'string', on_error = 'null' }")
}

#[test]
fn many_broken_lines() {
    for line in ["{\n", "{\"a\":\n", "{\"a\":[\n", "{\"x\":[[{\"y\":\n", "{\"a\":\"\n", "{\"a\n"] {
        check_counts(&nested(), &line.repeat(LINES), [0, LINES]);
    }
}

#[test]
fn broken_lines_between_good_ones() {
    check_counts(&nested(), &"{\"x\":[\n{},\n".repeat(LINES), [LINES, LINES]);
    check_counts(&nested(), &"{},{\"x\":[\n".repeat(LINES), [LINES, LINES]);
    check_counts(&nested(), &"[{}\n{}\n".repeat(LINES), [2 * LINES, LINES]);
}

#[test]
fn broken_lines_that_run_on_past_max_inflated() {
    let plan = plan("", "a = 'uint'\n[server]\nmax_inflated = '1MiB'");
    let outcome = read_file(&plan, "{\"x\":\n".repeat(2 * LINES).as_bytes(), Chunks::BYTES);
    assert_eq!(outcome.unwrap().report.counts.rejected(), 2 * LINES as u64);
}

#[test]
fn deep_nesting() {
    let (open, close) = ("[".repeat(10 * LINES), "]".repeat(10 * LINES));
    check_counts(&nested(), &format!("{{\"a\":{open}{close}}}\n{{}}"), [1, 1]);
    check_counts(&nested(), &format!("{open}\n{{}}"), [1, 1]);
    check_counts(
        &nested(),
        &format!("{}1{}", "{\"a\":\n".repeat(LINES), "}".repeat(LINES)),
        [0, 1],
    );
}

#[test]
fn many_empty_elements() {
    let record = format!("{{\"a\":[{}{{}}]}}\n{{}}", "{},".repeat(10 * LINES));
    check_counts(&nested(), &record, [1, 1]);
}

#[test]
fn many_distinct_layouts() {
    let record = |index| format!("{{\"m{index}\":0,{}\"a\":{{\"b\":1}}}}", " ".repeat(index % 7));
    check_counts(&nested(), &(0..LINES).map(record).collect::<String>(), [LINES, 0]);
}

#[test]
fn many_repeats_and_misfits_in_one_record() {
    let elements = r#"{"b":"x","b":"y","a":[1],"a":[2]},"#.repeat(LINES / 2);
    let repeats = r#""a":{"b":"x"},"#.repeat(LINES);
    check_counts(&nested(), &format!("{{\"a\":[{elements}0],{repeats}\"a\":[]}}"), [1, 0]);
}

#[test]
fn huge_values() {
    let plan = plan("", "s = 'string'\nn = 'decimal'\nt = 'time'\n'u?p' = 'uint'");
    let [zeros, escapes, pairs] = ["0", "\\n", "p&"].map(|piece| piece.repeat(10 * LINES));
    let good = format!(r#"{{"x":"{escapes}","n":0.{zeros}1,"u":"?{pairs}"}}"#);
    check_counts(&plan, &format!(r#"{good} {{"s":"{escapes}"}} {{"t":1{zeros}}}"#), [1, 2]);
    assert_eq!(read_query(&plan, pairs.as_bytes()).report.counts.accepted, 1);
}

#[test]
fn many_unclosed_quotes_in_csv() {
    let plan = plan("format = 'csv'", "a = 'string'\nb = 'string'");
    for line in ["\"\n", "x,\"y\n", "x\",\"y\",\"z\n", "\"\"\"\n"] {
        let file = format!("a,b\n{}", line.repeat(LINES));
        let body = read_body(&plan, &mut Decoder::new(&plan, 0), file.as_bytes()).unwrap();
        assert!(body.report.counts.rejected() >= LINES as u64 / 4, "{line}");
        assert!(read_file(&plan, file.as_bytes(), 4096).unwrap() == body, "{line}");
    }
    check_counts(&plan, &format!("a,b\n{}\n1,2", "\"x\",".repeat(10 * LINES)), [1, 1]);
}

#[test]
fn many_members_and_frames() {
    let zstd = zstd::encode_all(&b"{}\n"[..], 1).unwrap();
    for (compression, member) in [(Compression::Gzip, gzip(b"{}\n")), (Compression::Zstd, zstd)] {
        let (body, mut inflater) = (member.repeat(LINES), Inflater::default());
        assert_eq!(inflater.inflate(compression, &body, 64 << 20).unwrap().len(), 3 * LINES);
        let outcome = read_file(&nested(), &body, Chunks::BYTES).unwrap();
        assert_eq!(outcome.report.counts.accepted, LINES as u64);
    }
}
