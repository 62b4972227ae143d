//! The system's packages: which are missing, and installing them with apt-get.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use bidtally_testbed::is_on_path;

use super::console;
use crate::project;

/// Installs Debian's packages, if this user may.
pub struct Packages {
    /// What goes before `apt-get`, or `None` if it cannot be run.
    launcher: Option<&'static [&'static str]>,
    has_updated: bool,
}

impl Packages {
    pub fn new() -> Self {
        let is_root = || project::output(Command::new("id").arg("-u")).is_ok_and(|id| id == "0\n");
        let has_sudo = || project::succeeds(Command::new("sudo").args(["-n", "true"]));
        let launcher: Option<&[&str]> = match is_on_path("apt-get") {
            true if is_root() => Some(&["env"]),
            true if has_sudo() => Some(&["sudo", "-n", "env"]),
            _ => None,
        };
        Self { launcher, has_updated: false }
    }

    /// The error names the packages that are still missing.
    pub fn install_missing(&mut self) -> Result<()> {
        let wanted = missing();
        if wanted.is_empty() {
            eprintln!("None is missing.");
            return Ok(());
        }
        if self.launcher.is_none() {
            let why = "installing takes apt-get, and root or a sudo that asks for no password";
            return require(&wanted).context(why);
        }
        self.update_lists();
        if !self.install(&wanted) && wanted.len() > 1 {
            // One package that this system does not offer should not keep out the others.
            for package in wanted {
                self.install(&[package]);
            }
        }
        require(&missing()).context("apt-get could not install everything")
    }

    /// Fetches the lists of packages, once a run. Returns whether this call has tried to.
    pub fn update_lists(&mut self) -> bool {
        if self.launcher.is_none() || self.has_updated {
            return false;
        }
        self.has_updated = true;
        // If one source fails, the lists of the others may still do.
        self.apt_get(&["update"]);
        true
    }

    fn install(&self, packages: &[&str]) -> bool {
        let options = ["install", "--yes", "--no-install-recommends", "--no-remove"];
        self.apt_get(&[&options, packages].concat())
    }

    /// Returns whether it succeeded. It prints its own errors.
    fn apt_get(&self, arguments: &[&str]) -> bool {
        let Some([program, words @ ..]) = self.launcher else { return false };
        let mut command = Command::new(program);
        command.args(words).args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments);
        project::run(command.stdin(Stdio::null())).is_ok()
    }
}

/// Fails unless the C libraries of the optional connectors can be built.
pub fn require_for_all_features() -> Result<()> {
    require(&missing_for_all_features())
}

/// Fails unless bidtally can be built with every feature, and installed from git.
pub fn require_for_installs() -> Result<()> {
    require(&[missing_for_all_features(), lacking(&[("git", is_on_path("git"))])].concat())
}

fn require(missing: &[&str]) -> Result<()> {
    ensure!(missing.is_empty(), "install Debian's {}, or the like", missing.join(" "));
    Ok(())
}

fn missing_for_all_features() -> Vec<&'static str> {
    lacking(&[
        ("build-essential", ["cc", "c++", "make"].into_iter().all(is_on_path)),
        ("pkg-config", is_on_path("pkg-config")),
        ("libssl-dev", has_header("openssl/ssl.h")),
        ("zlib1g-dev", has_header("zlib.h")),
    ])
}

fn missing() -> Vec<&'static str> {
    let has_venv =
        project::succeeds(Command::new("python3").args(["-c", "import ensurepip, venv"]));
    let for_tests = lacking(&[
        ("git", is_on_path("git")),
        ("curl", is_on_path("curl")),
        ("default-jdk-headless", is_on_path("java") && is_on_path("javac")),
        ("maven", is_on_path("mvn")),
        ("python3-venv", has_venv),
        ("chromium", console::has_browser()),
        ("fonts-dejavu-core", console::has_browser()),
        // It checks the unit file. This package alone does not change how the machine boots.
        ("systemd", is_on_path("systemd-analyze")),
    ]);
    [missing_for_all_features(), for_tests].concat()
}

fn lacking(packages: &[(&'static str, bool)]) -> Vec<&'static str> {
    packages.iter().filter(|(_, is_there)| !is_there).map(|&(name, _)| name).collect()
}

fn has_header(name: &str) -> bool {
    project::succeeds(Command::new("cc").args(["-E", "-x", "c", "-include", name, "/dev/null"]))
}
