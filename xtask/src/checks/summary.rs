//! What became of each suite, and the list that ends the run.

use std::fmt::Display;
use std::time::Instant;

use anyhow::{Result, ensure};

/// What became of a suite. The text says why.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Passed,
    Failed(String),
    /// The machine lacks something that the suite needs. Under CI, that is a failure.
    CouldNotRun(String),
    /// The suite needs a server or files that only the user can supply.
    NotSupplied(String),
    /// The suite was not asked for.
    LeftOut(String),
}

pub struct Summary {
    start: Instant,
    suites: Vec<(String, Verdict)>,
    setup_problems: Vec<String>,
}

impl Summary {
    pub fn new() -> Self {
        Self { start: Instant::now(), suites: Vec::new(), setup_problems: Vec::new() }
    }

    /// Prints the heading of the next step, with the time since the start.
    pub fn announce(&self, step: &str) {
        eprintln!("\n== [{}] {step}", self.clock());
    }

    pub fn add(&mut self, suite: impl Into<String>, verdict: Verdict) {
        self.suites.push((suite.into(), verdict));
    }

    /// Runs a suite, unless `needed`, which is what it needs, could not be had.
    pub fn check_with<T>(
        &mut self,
        suite: &str,
        needed: Result<T, impl Display>,
        check: impl FnOnce(T) -> Result<()>,
    ) {
        let verdict = match needed.map(check) {
            Ok(Ok(())) => Verdict::Passed,
            Ok(Err(error)) => Verdict::Failed(show(&error)),
            Err(error) => Verdict::CouldNotRun(show(&error)),
        };
        self.add(suite, verdict);
    }

    /// Notes a failed install. The suites that needed it get their own lines later.
    pub fn add_setup_problem(&mut self, error: &anyhow::Error) {
        self.setup_problems.push(show(error));
    }

    /// Prints the list, and fails if the run has.
    pub fn finish(self, is_ci: bool) -> Result<()> {
        self.announce("summary");
        eprint!("{}", self.list());
        self.outcome(is_ci)
    }

    fn list(&self) -> String {
        let mut groups = [
            ("Passed", Vec::new()),
            ("Left out", Vec::new()),
            ("Not run, since only you can supply what they need", Vec::new()),
            ("Could not be set up", self.setup_problems.clone()),
            ("Could not run", Vec::new()),
            ("Failed", Vec::new()),
        ];
        for (suite, verdict) in &self.suites {
            let (group, line) = match verdict {
                Verdict::Passed => (0, suite.clone()),
                Verdict::LeftOut(why) => (1, format!("{suite}: {why}")),
                Verdict::NotSupplied(why) => (2, format!("{suite}: {why}")),
                Verdict::CouldNotRun(why) => (4, format!("{suite}: {why}")),
                Verdict::Failed(why) => (5, format!("{suite}: {why}")),
            };
            groups[group].1.push(line);
        }
        let groups = groups.iter().filter(|(_, lines)| !lines.is_empty());
        groups.map(|(title, lines)| format!("{title}:\n  - {}\n", lines.join("\n  - "))).collect()
    }

    fn outcome(&self, is_ci: bool) -> Result<()> {
        let any = |is: fn(&Verdict) -> bool| self.suites.iter().any(|(_, verdict)| is(verdict));
        ensure!(!any(|it| matches!(it, Verdict::Failed(_))), "some checks failed");
        ensure!(
            !is_ci || !any(|it| matches!(it, Verdict::CouldNotRun(_))),
            "some checks could not run, and under CI that is a failure"
        );
        Ok(())
    }

    fn clock(&self) -> String {
        let seconds = self.start.elapsed().as_secs();
        format!("{}:{:02}", seconds / 60, seconds % 60)
    }
}

/// Prints the whole of an error now, and returns its first line for the list.
fn show(error: &impl Display) -> String {
    let text = format!("{error:#}");
    eprintln!("{text}");
    text.lines().next().unwrap_or_default().trim_end_matches(':').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_that_could_not_run_fails_only_under_ci() {
        for (verdict, passes) in [
            (Verdict::Passed, [true, true]),
            (Verdict::LeftOut("why".into()), [true, true]),
            (Verdict::NotSupplied("why".into()), [true, true]),
            (Verdict::CouldNotRun("why".into()), [true, false]),
            (Verdict::Failed("why".into()), [false, false]),
        ] {
            let mut summary = Summary::new();
            let has_passed = verdict == Verdict::Passed;
            summary.add("a suite", verdict);
            assert_eq!([false, true].map(|is_ci| summary.outcome(is_ci).is_ok()), passes);
            assert_eq!(summary.list().contains("Passed"), has_passed);
        }
    }
}
