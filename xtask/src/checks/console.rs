//! The console's lints and its tests in a browser, both run by npm.

use std::ffi::OsString;
use std::process::Command;
use std::{env, iter};

use anyhow::{Result, ensure};
use bidtally_testbed::is_on_path;

use super::needs::is_set;
use crate::project;

const NODE_VERSION_MIN: u32 = 20;

/// npm, with the console's packages installed.
pub struct Console {
    /// A `PATH` that leads to a recent Node.js.
    path: OsString,
}

impl Console {
    /// Node.js comes from conda-forge if need be, since Debian 12's is too old.
    pub fn install() -> Result<Self> {
        let mut path = env::var_os("PATH").unwrap_or_default();
        if !has_recent_node() {
            let folders = iter::once(bidtally_testbed::node()?).chain(env::split_paths(&path));
            path = env::join_paths(folders)?;
        }
        let console = Self { path };
        project::run(&mut console.npm(&["ci", "--ignore-scripts", "--no-audit", "--no-fund"]))?;
        Ok(console)
    }

    pub fn lint(&self) -> Result<()> {
        project::run(&mut self.npm(&["run", "lint"]))
    }

    /// Fails unless there is a browser for the tests.
    pub fn with_browser(self) -> Result<Self> {
        ensure!(has_browser(), "install chromium, or name one in BIDTALLY_TEST_CHROMIUM");
        Ok(self)
    }

    /// Tests the binary that was built for the end-to-end tests.
    pub fn test(&self) -> Result<()> {
        let binary = project::target_folder()?.join("debug/bidtally");
        project::run(self.npm(&["test"]).env("BIDTALLY_BINARY", binary))
    }

    fn npm(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("npm");
        command.args(arguments).env("PATH", &self.path).current_dir(project::root());
        command
    }
}

pub fn has_browser() -> bool {
    is_on_path("chromium") || is_set("BIDTALLY_TEST_CHROMIUM")
}

fn has_recent_node() -> bool {
    let version = project::output(Command::new("node").arg("--version")).unwrap_or_default();
    let major = version.trim_start_matches('v').split('.').next().unwrap_or_default();
    is_on_path("npm") && major.parse().is_ok_and(|major: u32| major >= NODE_VERSION_MIN)
}
