//! `cargo xtask test`: formatting, lints, tests and installs, the quickest first.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::project::{self, cargo};
use crate::{installs, servers};

pub fn run() -> Result<()> {
    require("rustfmt", "fmt")?;
    require("clippy", "clippy")?;
    project::run(&mut cargo(&["fmt", "--all", "--check"]))?;
    let mut ruff = Command::new(bidtally_testbed::ruff()?);
    project::run(ruff.args(["check", "--no-cache"]).arg(project::root()))?;
    project::run(&mut npm(&["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))
        .context("the console's checks need Node.js 20 or later, with npm")?;
    project::run(&mut npm(&["run", "lint"]))?;
    servers::install()?;
    // The second run checks only the crates that differ in the default build.
    for features in [&["--all-features"][..], &[]] {
        let mut clippy = cargo(&["clippy", "--workspace", "--all-targets", "--locked"]);
        project::run(clippy.args(features).args(["--", "-D", "warnings"]))?;
    }
    project::run(&mut cargo(&["test", "--workspace", "--all-features", "--locked"]))?;
    // The end-to-end tests have just built it.
    let binary = project::target_folder()?.join("debug/bidtally");
    project::run(npm(&["test"]).env("BIDTALLY_BINARY", binary))?;
    installs::run()
}

fn npm(arguments: &[&str]) -> Command {
    let mut command = Command::new("npm");
    command.args(arguments).current_dir(project::root());
    command
}

/// Installs a toolchain component whose cargo subcommand does not work.
fn require(component: &str, subcommand: &str) -> Result<()> {
    if project::succeeds(&mut cargo(&[subcommand, "--version"])) {
        return Ok(());
    }
    ensure!(
        project::succeeds(Command::new("rustup").arg("--version")),
        "{component} is missing, and so is rustup, which could add it: install {component} from \
         where your Rust came from"
    );
    project::run(Command::new("rustup").args(["component", "add", component]))
        .with_context(|| format!("{component} is missing, and rustup could not add it"))
}
