//! Reads what Rust's test harness prints, to learn what became of each test.

use std::collections::BTreeMap;

use bidtally_testbed::NOT_INSTALLED;

/// How a test fails when an earlier one could not start the server that they share.
const POISONED: &str = "instance has previously been poisoned";

/// The outcome of one `cargo test`, over all its binaries.
#[derive(Debug, Default)]
pub struct Results {
    pub passed: usize,
    pub failed: Vec<String>,
    /// Tests that stopped because a program is not installed, by that program.
    pub lacking: BTreeMap<String, Vec<String>>,
    /// Ignored tests, by the reason that they give.
    pub ignored: BTreeMap<String, Vec<String>>,
    /// Whether every binary ran to its end, and each test that did not pass is named above.
    pub is_complete: bool,
}

pub fn read(stdout: &str) -> Results {
    let mut results = Results::default();
    let (mut started, mut ended, mut failed, mut ignored) = (0, 0, 0, 0);
    // Each failed test's name, and what it printed.
    let mut failures: Vec<(&str, String)> = Vec::new();
    let mut is_in_failure = false;
    for line in stdout.lines() {
        if let Some(counts) = line.strip_prefix("test result: ") {
            results.passed += count(counts, " passed");
            failed += count(counts, " failed");
            ignored += count(counts, " ignored");
            (ended, is_in_failure) = (ended + 1, false);
        } else if let Some(name) = between(line, "---- ", " stdout ----") {
            failures.push((name, String::new()));
            is_in_failure = true;
        } else if let (true, Some((_, printed))) = (is_in_failure, failures.last_mut()) {
            printed.extend([line, "\n"]);
        } else if between(line.trim_end_matches('s'), "running ", " test").is_some() {
            started += 1;
        } else if let Some((name, reason)) = ignored_test(line) {
            results.ignored.entry(reason.into()).or_default().push(name.into());
        }
    }
    let ignored_by_name: usize = results.ignored.values().map(Vec::len).sum();
    results.is_complete =
        started > 0 && started == ended && failed == failures.len() && ignored == ignored_by_name;

    let is_any_lacking = failures.iter().any(|(_, printed)| printed.contains(NOT_INSTALLED));
    for (name, printed) in &failures {
        let program = match printed.split_once(NOT_INSTALLED) {
            Some((_, rest)) => rest.lines().next(),
            None => (is_any_lacking && printed.contains(POISONED)).then_some("a shared server"),
        };
        match program {
            Some(program) => results.lacking.entry(program.into()).or_default(),
            None => &mut results.failed,
        }
        .push((*name).into());
    }
    results
}

/// The name and the reason in a line such as `test a::b ... ignored, needs curl`.
fn ignored_test(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix("test ")?.split_once(" ... ignored")?;
    Some((name, rest.strip_prefix(", ").unwrap_or("with no reason given")))
}

/// The number before `label` in a text such as `ok. 3 passed; 0 failed`.
fn count(counts: &str, label: &str) -> usize {
    let before = counts.split_once(label).map_or("", |(before, _)| before);
    before.rsplit(' ').next().and_then(|number| number.parse().ok()).unwrap_or(0)
}

fn between<'a>(line: &'a str, start: &str, end: &str) -> Option<&'a str> {
    line.strip_prefix(start)?.strip_suffix(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_gets_its_own_outcome() {
        let stdout = format!(
            "running 5 tests\n\
             test a::good ... ok\n\
             test a::data ... ignored, needs DATA\n\
             failures:\n\
             ---- a::bad stdout ----\nassertion failed\n\
             ---- b::first stdout ----\nCaused by:\n    1: {NOT_INSTALLED}kafka-4\n\n\
             ---- b::second stdout ----\nLazyLock {POISONED}\n\
             test result: FAILED. 1 passed; 3 failed; 1 ignored; 0 measured\n\
             running 1 test\n\
             test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured\n"
        );
        let results = read(&stdout);
        assert!(results.is_complete);
        assert_eq!(results.passed, 2);
        assert_eq!(results.failed, ["a::bad"]);
        assert_eq!(results.ignored["needs DATA"], ["a::data"]);
        assert_eq!(results.lacking["kafka-4"], ["b::first"]);
        assert_eq!(results.lacking["a shared server"], ["b::second"]);

        // A binary that crashes prints no result.
        assert!(!read(&format!("{stdout}running 2 tests\n")).is_complete);
        // With nothing lacking, a shared server that did not start is a failure.
        assert_eq!(read(&stdout.replace(NOT_INSTALLED, "")).failed.len(), 3);
    }
}
