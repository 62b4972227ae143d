//! HAProxy: the machine's own, or else Debian's, unpacked beside the other servers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::install::{is_on_path, once};
use crate::output;
use crate::process::{Launch, Process, Ready};

/// It is killed when dropped.
pub struct Haproxy {
    process: Process,
    _folder: TempDir,
}

impl Haproxy {
    /// Runs a config with some environment variables, and returns once `port` is open.
    pub fn start(config: &Path, variables: &[(&str, String)], port: u16) -> Result<Self> {
        let mut command = Self::install()?;
        command.args(["-db", "-f"]).arg(config).envs(variables.iter().cloned());
        let folder = TempDir::with_prefix("bidtally-haproxy-")?;
        let mut launch = Launch::new(command, String::new(), Ready::Listens(port));
        let process = Process::start(&mut launch, folder.path()).context("cannot start haproxy")?;
        Ok(Self { process, _folder: folder })
    }

    /// Installs it unless it is there, and gives the command that runs it.
    pub fn install() -> Result<Command> {
        if is_on_path("haproxy") {
            return Ok(Command::new("haproxy"));
        }
        let folder = once("haproxy", "haproxy", unpack)
            .context("cannot install haproxy: run `apt-get update`, or put it on the PATH")?;
        let libraries = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let mut command = Command::new(folder.join("usr/sbin/haproxy"));
        command.env("LD_LIBRARY_PATH", folder.join(libraries));
        Ok(command)
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        self.process.log()
    }
}

/// Unlike installing, this needs no privilege and starts no service.
fn unpack(folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    let mut simulate = Command::new("apt-get");
    simulate.args(["install", "--simulate", "--reinstall", "--no-install-recommends", "haproxy"]);
    let steps = output(&mut simulate)?;
    let lacking = steps.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    output(Command::new("apt-get").arg("download").args(lacking).current_dir(folder))?;
    for package in fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
        output(Command::new("dpkg-deb").arg("--extract").arg(package.path()).arg(folder))?;
    }
    Ok(())
}
