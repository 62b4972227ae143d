//! What the peers share: each comes from PyPI, and runs SQL under a small Python driver.
//!
//! A driver takes the records' file, the set-up and the query. Just before the query it prints
//! `start-up: SECONDS`, the CPU time that it and its children have used so far, which is left out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Contender, Role};
use crate::bench::auctions::Estimates;
use crate::bench::input::{Input, Workload};
use crate::meter::{Metered, Usage};
use crate::project;

/// A file that is written once an environment is whole.
const INSTALLED: &str = "installed";

/// An installed peer.
#[derive(Clone)]
pub struct Peer {
    /// With its version.
    pub name: &'static str,
    pub python: PathBuf,
    pub driver: &'static str,
    pub setup: &'static str,
}

struct Query {
    peer: Peer,
    name: &'static str,
    sql: String,
    workloads: Vec<Workload>,
    role: Role,
}

/// Makes a virtual environment unless it is there, and returns its Python.
pub fn install(environment: &Path, pip_arguments: &[&str]) -> Result<PathBuf> {
    let (python, wanted) = (environment.join("bin/python"), pip_arguments.join(" "));
    let marker = environment.join(INSTALLED);
    if python.exists() && fs::read_to_string(&marker).is_ok_and(|found| found == wanted) {
        return Ok(python);
    }
    if !python.exists() {
        project::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(environment))
            .context("the benchmark needs python3 with its venv module, to run the peers")?;
    }
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
    project::run(pip.args(pip_arguments))?;
    fs::write(marker, wanted)?;
    Ok(python)
}

impl Peer {
    /// Runs `sql` on a file of records, in the folder `scratch`.
    pub fn run(&self, sql: &str, records: &Path, scratch: &Path) -> Result<Usage> {
        let mut python = Command::new(&self.python);
        python.args(["-c", self.driver]).arg(records);
        python.args([self.setup, sql]);
        let mut process = Metered::start(&python, scratch)?;
        let usage = process.wait()?;
        let start_up_seconds: f64 = process.line_after("start-up: ")?.parse()?;
        Ok(Usage { cpu_seconds: usage.cpu_seconds - start_up_seconds, ..usage })
    }

    /// A contender that runs `sql` on some workloads.
    pub fn query(
        &self,
        name: &'static str,
        sql: &str,
        workloads: &[Workload],
        role: Role,
    ) -> Box<dyn Contender> {
        let (sql, workloads) = (sql.to_owned(), workloads.to_vec());
        Box::new(Query { peer: self.clone(), name, sql, workloads, role })
    }
}

impl Contender for Query {
    fn name(&self) -> String {
        format!("{}, {}", self.peer.name, self.name)
    }

    fn role(&self, workload: Workload) -> Option<Role> {
        self.workloads.contains(&workload).then_some(self.role)
    }

    fn count(&self, input: Input, scratch: &Path) -> Result<Usage> {
        self.peer.run(&self.sql, input.records(), scratch)
    }

    fn check(&self, input: Input, scratch: &Path) -> Result<()> {
        input.check(scratch, Estimates::Unchecked)
    }
}
