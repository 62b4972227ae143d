//! `cargo xtask installs`: installs bidtally outside the checkout in both ways, and runs each.
//!
//! Both use the dev profile and every feature, so that they reuse what the tests have compiled.

mod demo;
mod from_git;
mod snapshot;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{dist, project};

/// One of each kind of file that docs/how-to/install.md promises.
const PROMISED: &[&str] = &[
    "BUILD.txt",
    "LICENSE",
    "LICENSE-crates",
    "LICENSE-uPlot",
    "README.md",
    "bidtally.schema.json",
    "completions/bidtally.bash",
    "deploy/bidtally.service",
    "docs/reference/config.md",
    "examples/bids.toml",
    "man/man1/bidtally.1",
];

pub fn run() -> Result<()> {
    if project::has_uncommitted_changes()? {
        eprintln!("note: the tree has uncommitted changes, and both installs include them");
    }
    check("the archive", from_archive)?;
    check("git", from_git::install)
}

/// `install` is given an empty folder, and returns the binary that it put there.
fn check(source: &str, install: fn(&Path) -> Result<PathBuf>) -> Result<()> {
    let start = Instant::now();
    let folder = tempfile::Builder::new().prefix("bidtally-install-").tempdir()?;
    ensure!(
        !folder.path().canonicalize()?.starts_with(project::root().canonicalize()?),
        "{} is inside the checkout: set TMPDIR to a folder outside it",
        folder.path().display()
    );
    let binary = install(folder.path()).with_context(|| format!("cannot install from {source}"))?;
    let rows = demo::check(&binary, &folder.path().join("demo"));
    let rows = rows.with_context(|| format!("the demo fails when installed from {source}"))?;
    eprintln!(
        "Installed from {source}, the demo served its console and published {rows} rows ({} s).",
        start.elapsed().as_secs()
    );
    Ok(())
}

/// Does as docs/how-to/install.md says.
fn from_archive(folder: &Path) -> Result<PathBuf> {
    let args =
        dist::Args { profile: "dev".into(), features: None, pgo: false, out: Some(folder.into()) };
    let archive = dist::make(&args)?;
    project::run(Command::new("sha256sum").arg("-c").arg(&archive.checksum).current_dir(folder))?;
    project::run(Command::new("tar").arg("-xzf").arg(&archive.path).current_dir(folder))?;
    let unpacked = folder.join(archive.top_folder);
    for name in PROMISED {
        let has_text = fs::metadata(unpacked.join(name)).is_ok_and(|file| file.len() > 0);
        ensure!(has_text, "the archive lacks {name}");
    }
    Ok(unpacked.join("bidtally"))
}
