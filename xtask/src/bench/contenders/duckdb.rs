//! DuckDB from PyPI on one thread: the uncompressed file in, sorted CSV out.
//!
//! Both queries read the file once, with typed columns and no detection. Which is faster depends
//! on the shape, so both race. Reading the file once per rollup is slower on every shape.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use bidtally_client::workload::{Rollup, Shape};

use super::{Contender, Role};
use crate::bench::dataset::Dataset;
use crate::meter::{Metered, Usage};
use crate::project;

const VERSION: &str = "2.0.1";
const QUERIES: [(&str, &str); 2] = [
    ("temporary table", include_str!("duckdb/temporary_table.sql")),
    ("materialised CTE", include_str!("duckdb/materialised_cte.sql")),
];
/// Prints the CPU time spent before the query, and exits without tidying up after it.
const DRIVER: &str = "
import duckdb, os, sys, time
connection = duckdb.connect(config={'threads': 1})
connection.execute('SET VARIABLE records = ?', [sys.argv[1]])
connection.execute(sys.argv[2])
print('start-up:', time.process_time(), flush=True)
connection.execute(sys.argv[3])
os._exit(0)
";

struct DuckDb {
    python: PathBuf,
    query_name: &'static str,
    query: &'static str,
}

/// Installs DuckDB into a virtual environment unless it is there; one contender per query.
pub fn install(tools: &Path) -> Result<Vec<Box<dyn Contender>>> {
    let environment = tools.join(format!("duckdb-{VERSION}"));
    let python = environment.join("bin/python");
    if !project::succeeds(Command::new(&python).args(["-c", "import duckdb"])) {
        project::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))
            .context("the benchmark needs python3 with its venv module, to run DuckDB")?;
        let mut pip = Command::new(&python);
        pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]);
        project::run(pip.arg(format!("duckdb=={VERSION}")))?;
    }
    let contender = |(query_name, query)| -> Box<dyn Contender> {
        Box::new(DuckDb { python: python.clone(), query_name, query })
    };
    Ok(QUERIES.map(contender).into())
}

impl Contender for DuckDb {
    fn name(&self) -> String {
        format!("DuckDB {VERSION}, {}", self.query_name)
    }

    fn role(&self, _: Shape) -> Role {
        Role::Baseline
    }

    fn count(&self, dataset: &Dataset, scratch: &Path) -> Result<Usage> {
        for rollup in Rollup::ALL {
            fs::create_dir_all(scratch.join("out").join(rollup.name()))?;
        }
        let mut python = Command::new(&self.python);
        python.args(["-c", DRIVER]).arg(&dataset.records);
        python.args([include_str!("duckdb/setup.sql"), self.query]);
        let mut process = Metered::start(&python, scratch)?;
        let usage = process.wait()?;
        let start_up_seconds: f64 = process.line_after("start-up: ")?.parse()?;
        Ok(Usage { cpu_seconds: usage.cpu_seconds - start_up_seconds, ..usage })
    }
}
