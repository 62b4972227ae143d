//! micromamba, which installs from conda-forge: the machine's own, or else a pinned copy.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::install::{is_on_path, once, require};
use crate::output;

const CHANNEL: &str = "https://conda.anaconda.org/conda-forge";
const ARCHIVE: &str = "micromamba-2.9.0-0.tar.bz2";

/// Installs it unless it is there, and gives the command that runs it.
pub fn micromamba() -> Result<Command> {
    if is_on_path("micromamba") {
        return Ok(Command::new("micromamba"));
    }
    let (platform, sha256) = match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => {
            ("linux-64", "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd")
        }
        ("linux", "aarch64") => {
            ("linux-aarch64", "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f")
        }
        (system, processor) => {
            bail!("no micromamba is pinned for {system} on {processor}: put one on the PATH")
        }
    };
    let url = format!("{CHANNEL}/{platform}/{ARCHIVE}");
    let folder = once("micromamba", sha256, |folder| unpack(&url, sha256, folder))
        .context("cannot install micromamba")?;
    let mut command = Command::new(folder.join("bin/micromamba"));
    // It would keep its downloads in the user's home.
    command.env("MAMBA_ROOT_PREFIX", folder.join("root"));
    Ok(command)
}

/// Downloads the archive, and unpacks the program only if the archive's hash is `sha256`.
fn unpack(url: &str, sha256: &str, folder: &Path) -> Result<()> {
    require("curl", "install it")?;
    require("bzip2", "install it")?;
    fs::create_dir(folder)?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3"]);
    output(curl.args(["--max-time", "600", "--output", ARCHIVE, url]).current_dir(folder))?;
    let listing = output(Command::new("sha256sum").arg(ARCHIVE).current_dir(folder))?;
    let found = listing.split(' ').next().unwrap_or_default();
    ensure!(found == sha256, "the SHA-256 of {url} is {found}, and should be {sha256}");
    output(Command::new("tar").args(["-xjf", ARCHIVE, "bin/micromamba"]).current_dir(folder))?;
    Ok(fs::remove_file(folder.join(ARCHIVE))?)
}
