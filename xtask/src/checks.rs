//! `cargo xtask test`: sets the machine up, runs every check that it can, and sums up.
//!
//! No step ends the run. Each one adds a line to the [`Summary`], which decides the exit code.

mod console;
mod libtest;
mod needs;
mod packages;
mod rust_tests;
mod summary;
mod tools;

use std::process::Command;

use anyhow::{Result, ensure};
use clap::builder::FalseyValueParser;

use self::console::Console;
use self::packages::Packages;
use self::rust_tests::RustTests;
use self::summary::{Summary, Verdict};
use crate::installs;
use crate::project::{self, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Install nothing and start no test server: check formatting, and run the fast tests
    #[arg(long)]
    quick: bool,
    /// Fail if a suite could not run, unless it needs Aerospike or the public sample files
    #[arg(long, env = "CI", value_parser = FalseyValueParser::new())]
    ci: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut summary = Summary::new();
    match args.quick {
        true => quick(&mut summary),
        false => full(&mut summary),
    }
    summary.finish(args.ci)
}

fn quick(summary: &mut Summary) {
    check_formatting(summary, has_subcommand("fmt"));
    let has_all_features = can_build_all_features(summary);
    let tests = RustTests { has_all_features, may_install: false };
    if tests.build(summary) {
        tests.run_quick(summary);
    }
    let rest = "doc tests, the test servers' own tests, lints, the console and the installs";
    summary.add(rest, Verdict::LeftOut("--quick".into()));
}

/// The quickest checks come first.
fn full(summary: &mut Summary) {
    summary.announce("the system's packages");
    let mut packages = Packages::new();
    if let Err(error) = packages.install_missing() {
        summary.add_setup_problem(&error);
    }

    check_formatting(summary, add_component("rustfmt", "fmt"));
    summary.announce("Python's lints");
    summary.check_with("Python's lints", bidtally_testbed::ruff(), |ruff| {
        project::run(Command::new(ruff).args(["check", "--no-cache"]).arg(project::root()))
    });
    summary.announce("the console's lints");
    let console = Console::install();
    summary.check_with("the console's lints", console.as_ref(), Console::lint);

    summary.announce("the test servers");
    // Once an install has failed, each test that needs it would only try again.
    let may_install = tools::install(&mut packages, summary);
    let has_all_features = can_build_all_features(summary);
    check_lints(summary, has_all_features);

    let tests = RustTests { has_all_features, may_install };
    if !tests.build(summary) {
        let rest = "the Rust tests, the console's tests and the installs";
        return summary.add(rest, Verdict::CouldNotRun("the build failed".into()));
    }
    tests.run_all(summary);

    summary.announce("the console's tests");
    let console = console.and_then(Console::with_browser);
    summary.check_with("the console's tests", console, |console| console.test());

    summary.announce("the installs");
    summary.check_with("the installs", packages::require_for_installs(), |()| installs::run());
}

fn check_formatting(summary: &mut Summary, rustfmt: Result<()>) {
    summary.announce("formatting");
    summary.check_with("formatting", rustfmt, |()| {
        project::run(&mut cargo(&["fmt", "--all", "--check"]))
    });
}

fn check_lints(summary: &mut Summary, has_all_features: bool) {
    summary.announce("Rust's lints");
    summary.check_with("Rust's lints", add_component("clippy", "clippy"), |()| {
        let clippy = |features: &[&str]| {
            let mut clippy = cargo(&["clippy", "--workspace", "--all-targets", "--locked"]);
            project::run(clippy.args(features).args(["--", "-D", "warnings"]))
        };
        if has_all_features {
            clippy(&["--all-features"])?;
        }
        // This checks only the crates that differ in the default build.
        clippy(&[])
    });
}

/// If the optional connectors cannot be built, the default features are still tested.
fn can_build_all_features(summary: &mut Summary) -> bool {
    let Err(error) = packages::require_for_all_features() else { return true };
    let name = "lints and tests of the optional Cargo features, the cluster among them";
    summary.add(name, Verdict::CouldNotRun(error.to_string()));
    false
}

fn has_subcommand(subcommand: &str) -> Result<()> {
    let works = project::succeeds(&mut cargo(&[subcommand, "--version"]));
    ensure!(works, "`cargo {subcommand}` is missing: install it from where your Rust came from");
    Ok(())
}

/// Has rustup add a toolchain component, if its cargo subcommand does not work.
fn add_component(component: &str, subcommand: &str) -> Result<()> {
    if has_subcommand(subcommand).is_err() && bidtally_testbed::is_on_path("rustup") {
        project::run(Command::new("rustup").args(["component", "add", component]))?;
    }
    has_subcommand(subcommand)
}
