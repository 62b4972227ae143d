//! `cargo install --git`, compiling only the workspace's own crates, and those afresh.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::snapshot::Snapshot;
use crate::artifacts::{self, Artifact};
use crate::project::{self, cargo};

/// These reach only our crates: Cargo.toml overrides the first two for all others, which are
/// never incremental.
const CHEAPEST: [&str; 3] =
    ["profile.dev.opt-level=0", "profile.dev.debug=false", "profile.dev.incremental=false"];

/// Returns the installed binary.
pub fn install(folder: &Path) -> Result<PathBuf> {
    let snapshot = Snapshot::take(&project::root(), folder)?;
    // Cargo never looks for changes in a git checkout of its own, and gives a crate one name in
    // the target folder whatever its commit. It would install the last run's code, so each run
    // removes our libraries. The second try is for when the last run was interrupted.
    for _ in 0..2 {
        let build = artifacts::build(&mut command(&snapshot.url(), folder)?)?;
        let ours: Vec<_> = build.artifacts.into_iter().filter(Artifact::is_ours).collect();
        // The binary is rebuilt whenever a library is.
        let libraries = ours.iter().filter(|artifact| artifact.executable.is_none());
        for file in libraries.flat_map(|library| &library.filenames) {
            fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))?;
        }
        if !ours.iter().any(|artifact| artifact.was_reused) {
            build.outcome?;
            ensure!(!ours.is_empty(), "cargo reported none of the workspace's crates");
            return Ok(folder.join("bin/bidtally"));
        }
        eprintln!("note: cargo reused crates from an earlier install, so installing again");
    }
    bail!("cargo keeps reusing crates from an earlier install")
}

fn command(url: &str, folder: &Path) -> Result<Command> {
    // The README's command. It must name the package, since xtask and fuzz have binaries too.
    let mut install = cargo(&["install", "--locked", "--all-features", "--git", url, "bidtally"]);
    install.args(["--debug", "--force", "--root"]).arg(folder);
    // Crates are compiled in the shared folder. Only the binary lands in this one, so that
    // target/debug/bidtally is left alone.
    install.env("CARGO_BUILD_BUILD_DIR", project::build_folder()?);
    install.arg("--target-dir").arg(folder.join("target"));
    for setting in CHEAPEST {
        install.args(["--config", setting]);
    }
    // It would override the profile.
    install.env_remove("CARGO_INCREMENTAL");
    Ok(install)
}
