//! Prometheus's `promtool`: the machine's own, or else Debian's. conda-forge's package lacks it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{is_on_path, once};
use crate::output;

/// Installs it unless it is there, and gives the program.
pub fn promtool() -> Result<PathBuf> {
    if is_on_path("promtool") {
        return Ok("promtool".into());
    }
    let folder = once("promtool", "promtool", unpack)
        .context("cannot install promtool: run `apt-get update`, or put it on the PATH")?;
    Ok(folder.join("usr/bin/promtool"))
}

/// It needs only the C library, so none of the package's dependencies are fetched.
fn unpack(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    // Before Debian 13 it is part of the server's package.
    let download =
        |name| output(Command::new("apt-get").args(["download", name]).current_dir(folder));
    download("promtool").or_else(|_| download("prometheus"))?;
    for package in fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
        output(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(folder))?;
        fs::remove_file(package.path())?;
    }
    Ok(())
}
