//! Builds and runs the workspace's tests, and then the ignored ones whose needs are met.
//!
//! Every command selects the whole workspace and the same features, so all share one build.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use bidtally_testbed::{NO_INSTALLS, is_on_path};

use super::summary::{Summary, Verdict};
use super::{libtest, needs, tools};
use crate::project::{self, cargo};

/// `--quick` leaves out the unit tests that have this anywhere in their names.
const SIMULATIONS: &str = "sim::";
/// `--quick` runs the end-to-end tests whose names start so. They are fast, and need no server.
const QUICK_END_TO_END: [&str; 5] =
    ["check::", "docs::links::", "ledger_api::", "run::", "serve_counts::"];
/// These tests run the tutorials' commands, which call curl.
const TUTORIALS: &str = "docs::tutorials::";

const UNIT_TARGETS: &[&str] = &["--lib", "--bins"];
const END_TO_END_TARGET: &[&str] = &["--test", "cli"];
const POLL_EVERY: Duration = Duration::from_millis(100);

pub struct RustTests {
    pub has_all_features: bool,
    /// Whether a test may install a server or a tool that it finds missing.
    pub may_install: bool,
}

impl RustTests {
    /// Returns whether the tests compiled.
    pub fn build(&self, summary: &mut Summary) -> bool {
        summary.announce("building the Rust tests");
        let Err(error) = project::run(&mut self.cargo_test(&["--no-run"])) else { return true };
        summary.add("building the Rust tests", Verdict::Failed(format!("{error:#}")));
        false
    }

    pub fn run_all(&self, summary: &mut Summary) {
        let mut filters = Vec::new();
        if !is_on_path("curl") {
            summary.add("the tutorials", Verdict::CouldNotRun("install curl".into()));
            filters = vec!["--skip", TUTORIALS];
        }
        self.run(summary, "Rust tests", &[], &filters);
        tools::list_steps_left_out(summary);
    }

    pub fn run_quick(&self, summary: &mut Summary) {
        self.run(summary, "unit tests", UNIT_TARGETS, &["--skip", SIMULATIONS]);
        let simulations = format!("the simulations (`{SIMULATIONS}` in a test's name)");
        summary.add(simulations, Verdict::LeftOut("--quick".into()));

        // The harness's own filters match anywhere in a name, so the prefixes are matched here.
        let list = match project::output(self.cargo_test(END_TO_END_TARGET).args(["--", "--list"]))
        {
            Ok(list) => list,
            Err(error) => {
                return summary.add("end-to-end tests", Verdict::Failed(format!("{error:#}")));
            }
        };
        let (chosen, others): (Vec<_>, Vec<_>) = list
            .lines()
            .filter_map(|line| line.strip_suffix(": test"))
            .partition(|name| QUICK_END_TO_END.iter().any(|prefix| name.starts_with(prefix)));
        // With no name to match, the harness would run every test.
        if !chosen.is_empty() {
            let filters = [&["--exact"], &chosen[..]].concat();
            self.run(summary, "end-to-end tests", END_TO_END_TARGET, &filters);
        }
        let why = format!("--quick runs only those in {}", QUICK_END_TO_END.join(" "));
        summary.add(format!("{} other end-to-end tests", others.len()), Verdict::LeftOut(why));
    }

    /// Runs the tests that `filters` select in cargo's `targets`, or in all targets if it is empty.
    fn run(&self, summary: &mut Summary, suite: &str, targets: &[&str], filters: &[&str]) {
        let ignored = self.run_once(summary, suite, targets, filters).ignored;
        let mut can_run = vec!["--ignored", "--exact"];
        let mut reasons = Vec::new();
        for (reason, names) in &ignored {
            match needs::obstacle(reason) {
                Some(verdict) => summary.add(describe(names), verdict),
                None => {
                    can_run.extend(names.iter().map(String::as_str));
                    reasons.push(reason.trim_start_matches("needs "));
                }
            }
        }
        if reasons.is_empty() {
            return;
        }
        // Doc tests are slow to start, and none of them has needs.
        let targets = if targets.is_empty() { &["--tests"] } else { targets };
        let suite = format!("{suite} that need {}", reasons.join(", "));
        self.run_once(summary, &suite, targets, &can_run);
    }

    /// Adds every test to the summary, except the ignored ones.
    fn run_once(
        &self,
        summary: &mut Summary,
        suite: &str,
        targets: &[&str],
        filters: &[&str],
    ) -> libtest::Results {
        summary.announce(suite);
        let mut command = self.cargo_test(targets);
        command.arg("--no-fail-fast");
        eprintln!("$ {}", project::describe(&command));
        // The output must keep the form that `libtest::read` knows.
        command.args(["--", "--format=pretty"]).args(filters).env_remove("RUST_TEST_NOCAPTURE");
        let (status, stdout) = match run_and_keep_stdout(&mut command) {
            Ok(ended) => ended,
            Err(error) => {
                summary.add(suite, Verdict::Failed(format!("{error:#}")));
                return libtest::Results::default();
            }
        };
        let results = libtest::read(&stdout);
        if results.passed > 0 {
            summary.add(format!("{} of the {suite}", results.passed), Verdict::Passed);
        }
        for (program, names) in &results.lacking {
            let why = format!("{program} is not installed");
            summary.add(describe(names), Verdict::CouldNotRun(why));
        }
        for name in &results.failed {
            summary.add(name, Verdict::Failed("its output is above".into()));
        }
        let is_status_explained =
            status.success() || !results.failed.is_empty() || !results.lacking.is_empty();
        if !results.is_complete || !is_status_explained {
            let why =
                format!("not every test is accounted for; a binary may have crashed ({status})");
            summary.add(suite, Verdict::Failed(why));
        }
        results
    }

    fn cargo_test(&self, arguments: &[&str]) -> Command {
        let mut command = cargo(&["test", "--workspace", "--locked"]);
        command.args(self.has_all_features.then_some("--all-features")).args(arguments);
        if !self.may_install {
            command.env(NO_INSTALLS, "1");
        }
        command
    }
}

/// A lone test's name, or else how many tests there are and in which modules.
fn describe(names: &[String]) -> String {
    if let [name] = names {
        return name.clone();
    }
    let module = |name: &String| {
        let path = name.rsplit_once("::").map_or(name.as_str(), |(path, _)| path);
        // The cluster's tests have too many modules to list.
        let depth = if path.starts_with("cluster::") { 1 } else { 2 };
        path.split("::").take(depth).collect::<Vec<_>>().join("::")
    };
    let modules: Vec<_> = names.iter().map(module).collect::<BTreeSet<_>>().into_iter().collect();
    format!("{} tests in {}", names.len(), modules.join(", "))
}

/// Runs a command with its output visible, and also returns its standard output.
///
/// The output goes through a file. A pipe would stay open for as long as any process that a failed
/// test left behind.
fn run_and_keep_stdout(command: &mut Command) -> Result<(ExitStatus, String)> {
    let file = tempfile::NamedTempFile::with_prefix("bidtally-tests-")?;
    let mut reader = File::open(file.path())?;
    let mut child = command.stdout(file.into_file()).spawn().context("cannot start cargo")?;
    let mut stdout = Vec::new();
    loop {
        let (status, shown) = (child.try_wait()?, stdout.len());
        reader.read_to_end(&mut stdout)?;
        // The tests' outcome counts even if nobody reads along.
        io::stdout().write_all(&stdout[shown..]).and_then(|()| io::stdout().flush()).ok();
        if let Some(status) = status {
            return Ok((status, String::from_utf8_lossy(&stdout).into_owned()));
        }
        thread::sleep(POLL_EVERY);
    }
}
