//! Files whose records outgrow `max_inflated`, and files that fail to read.

use std::io::{self, Read};

use super::*;
use crate::{BodyError, Chunk, Chunks};

fn limited(keys: &str) -> Plan {
    plan(keys, "a = 'uint'\n[server]\nmax_inflated = 100")
}

#[test]
fn max_inflated_applies_to_each_record_of_a_file() {
    let record = |len: usize| format!("{{\"a\":2,\"b\":\"{}\"}}", "x".repeat(len - 14));
    for size in [1, 50, 4096] {
        for (len, records, rejects) in [
            (100, &["1", "2", "NULL"][..], &["3: a: expected uint"][..]),
            (101, &["1", "NULL"], &["2: longer than max_inflated (100 bytes)", "3: a: expected"]),
            (9999, &["1", "NULL"], &["2: longer than max_inflated (100 bytes)", "3: a: expected"]),
        ] {
            let file = format!("{{\"a\":1}}\n{}\n{{\"a\":-1}}\n{{}}", record(len));
            check_outcome(
                &read_file(&limited(""), file.as_bytes(), size).unwrap(),
                records,
                rejects,
            );
        }
    }
}

#[test]
fn an_overlong_row_costs_only_itself() {
    let plan = limited("format = 'csv'");
    for (size, len) in [(1, 200), (50, 300_000), (4096, 600_000)] {
        let file = format!("a,b\n1,\n2,{}\nx,\n3,", "x".repeat(len));
        let rejects = ["3: longer than max_inflated", "4: a: expected uint"];
        check_outcome(&read_file(&plan, file.as_bytes(), size).unwrap(), &["1", "3"], &rejects);
    }
}

#[test]
fn a_long_skip_says_where_it_ended() {
    let file =
        format!("[\n  {{\"a\":1}},\n  {{oops}},\n{}]\n{{\"a\":3}}", "  {\"a\":2},\n".repeat(100));
    let outcome = read_file(&limited(""), file.as_bytes(), 16).unwrap();
    let bytes = file.rfind('{').unwrap() - file.find("{oops").unwrap();
    let reason = format!("(100 bytes), or broken; skipped {bytes} bytes, to line 105");
    check_outcome(&outcome, &["1", "3"], &[&reason]);
}

#[test]
fn what_is_left_open_holds_back_no_more_than_the_limit() {
    let json = format!("{{\"b\":[\n{}", "{\"a\":1},\n".repeat(500));
    let outcome = read_file(&limited(""), json.as_bytes(), 16).unwrap();
    check_outcome(&outcome, &["1"; 500], &["1: broken JSON"]);

    let csv = format!("a,b\n0,\"\n{}", "1,\n".repeat(100_000));
    let outcome = read_file(&limited("format = 'csv'"), csv.as_bytes(), 16).unwrap();
    check_outcome(&outcome, &vec!["1"; 100_000], &["2: a quoted cell"]);
}

#[test]
fn a_failed_read_is_an_error_and_not_the_end() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::from_raw_os_error(5))
        }
    }
    let plan = plan("", "a = 'uint'");
    let text: String = (0..500).map(|line| format!("{{\"a\":{line}}}\n")).collect();
    for start in [text.as_bytes(), &gzip(text.as_bytes())[..500]] {
        let file = start.chain(Failing);
        let mut chunks = Chunks::open(&plan.streams[0], &plan.limits, file, Chunks::BYTES).unwrap();
        assert!(matches!(chunks.next(&mut Chunk::default()), Err(BodyError::Io(_))));
    }
}
