//! Decides whether a test that is marked `#[ignore = "needs X and Y"]` can run on this machine.
//!
//! A need is a variable whose name starts with `BIDTALLY_`, or else a program.

use std::env;

use super::summary::Verdict;

/// No machine can have these by itself, so CI does without them.
const SUPPLIED_BY_USER: [&str; 3] =
    ["BIDTALLY_TEST_AEROSPIKE", "BIDTALLY_TEST_AEROSPIKE_NO_TTL", "BIDTALLY_TEST_DATA"];

/// Why the tests that are ignored for `reason` stay so, or `None` if they can run.
pub fn obstacle(reason: &str) -> Option<Verdict> {
    obstacle_given(reason, is_met)
}

fn obstacle_given(reason: &str, is_met: fn(&str) -> bool) -> Option<Verdict> {
    let Some(needs) = reason.strip_prefix("needs ") else {
        return Some(Verdict::LeftOut(format!("ignored, {reason}")));
    };
    let unmet: Vec<_> = needs.split(" and ").filter(|need| !is_met(need)).collect();
    if unmet.is_empty() {
        return None;
    }
    Some(match unmet.iter().all(|need| SUPPLIED_BY_USER.contains(need)) {
        true => Verdict::NotSupplied(format!("set {}", unmet.join(" and "))),
        false => Verdict::CouldNotRun(format!("this machine lacks {}", unmet.join(" and "))),
    })
}

fn is_met(need: &str) -> bool {
    match need {
        variable if variable.starts_with("BIDTALLY_") => is_set(variable),
        program => bidtally_testbed::is_on_path(program),
    }
}

/// An empty variable counts as one that is not set.
pub fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ci_does_without_only_what_the_user_must_supply() {
        let obstacle = |reason| obstacle_given(reason, |need| need == "here");
        assert_eq!(obstacle("needs here"), None);
        let data = Verdict::NotSupplied("set BIDTALLY_TEST_DATA".into());
        assert_eq!(obstacle("needs here and BIDTALLY_TEST_DATA"), Some(data));
        for reason in ["needs BIDTALLY_TEST_TYPO", "needs BIDTALLY_TEST_DATA and strace"] {
            assert!(matches!(obstacle(reason), Some(Verdict::CouldNotRun(_))));
        }
        assert!(matches!(obstacle("it measures"), Some(Verdict::LeftOut(_))));
    }
}
