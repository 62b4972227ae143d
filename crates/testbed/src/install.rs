//! Installs programs through their package managers, once for all the processes that want them.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};

use crate::{System, note, output};

/// While this variable is set, asking for a program that is not installed yet fails at once.
pub const NO_INSTALLS: &str = "BIDTALLY_TEST_NO_INSTALLS";
/// In the error for such a program, these words come before its name, which ends the line.
/// `cargo xtask test` looks for them, to tell a test that could not run from one that failed.
pub const NOT_INSTALLED: &str = "installs are turned off, and this is not installed: ";

const PYTHON_PACKAGES: [&str; 3] = ["moto[server]==5.2.7", "pyzmq==27.3.0", "duckdb==2.0.1"];
const CHDB: [&str; 2] = ["chdb==4.5.1", "chdb-core==26.11.1"];
const JSONSCHEMA: &str = "jsonschema==4.26.0";
const RUFF: &str = "ruff==0.17.8";
/// Hypothesis is pinned too, since it decides which cases a seed gives.
const SCHEMATHESIS: [&str; 2] = ["schemathesis==4.32.5", "hypothesis==6.177.3"];

/// An installed program, such as `psql`, `mysql` or `valkey-cli`.
pub fn program(system: System, name: &str) -> Result<PathBuf> {
    Ok(system.install()?.join("bin").join(name))
}

/// A Python that has moto, boto3, pyzmq and duckdb.
pub fn python() -> Result<PathBuf> {
    let folder = python_packages().context("cannot install moto, pyzmq and duckdb")?;
    Ok(folder.join("bin/python"))
}

/// A Python that has chdb, which is ClickHouse as a library, and pandas.
pub fn chdb() -> Result<PathBuf> {
    Ok(venv("chdb", &CHDB).context("cannot install chdb")?.join("bin/python"))
}

/// A Python that has jsonschema.
pub fn jsonschema() -> Result<PathBuf> {
    Ok(venv("jsonschema", &[JSONSCHEMA]).context("cannot install jsonschema")?.join("bin/python"))
}

/// The linter for the tests' Python.
pub fn ruff() -> Result<PathBuf> {
    Ok(venv("ruff", &[RUFF]).context("cannot install ruff")?.join("bin/ruff"))
}

/// Tests a server against its OpenAPI document.
pub fn schemathesis() -> Result<PathBuf> {
    let folder = venv("schemathesis", &SCHEMATHESIS).context("cannot install schemathesis")?;
    Ok(folder.join("bin/schemathesis"))
}

/// The folder of Redis 6.2.
pub fn redis_6() -> Result<PathBuf> {
    conda("redis-6", &["redis-server=6.2"]).context("cannot install Redis 6")
}

/// A folder that holds `node` and `npm`, for a machine whose own are missing or too old.
pub fn node() -> Result<PathBuf> {
    Ok(conda("node-22", &["nodejs=22"]).context("cannot install Node.js")?.join("bin"))
}

pub fn python_packages() -> Result<PathBuf> {
    venv("python", &PYTHON_PACKAGES)
}

fn venv(name: &str, packages: &[&str]) -> Result<PathBuf> {
    once(name, &packages.join(" "), |folder| {
        require("python3", "install Python 3 with its venv module")?;
        output(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        let mut pip = Command::new(folder.join("bin/python"));
        pip.args(["-m", "pip", "install", "--quiet", "--no-compile"]);
        output(pip.arg("--disable-pip-version-check").args(packages)).map(drop)
    })
}

pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    once(name, &packages.join(" "), |folder| conda_create(folder, packages))
}

pub fn conda_create(folder: &Path, packages: &[&str]) -> Result<()> {
    require("micromamba", "install it as its manual says")?;
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
    output(create.arg("--prefix").arg(folder).args(packages)).map(drop)
}

/// Whether a folder of the `PATH` holds a program.
pub fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// Fails with `advice` unless a program is on the `PATH`.
pub fn require(program: &str, advice: &str) -> Result<()> {
    if !is_on_path(program) {
        refuse_if_installs_are_off(program)?;
        bail!("`{program}` is missing: {advice}");
    }
    Ok(())
}

fn refuse_if_installs_are_off(name: &str) -> Result<()> {
    ensure!(env::var_os(NO_INSTALLS).is_none(), "{NOT_INSTALLED}{name}");
    Ok(())
}

/// Has `make` create the folder `name`, unless it was made from the same `recipe`.
///
/// Installed programs hold their own paths, so the folder cannot be renamed into place. It counts
/// only once its receipt is written, and what an interrupted install left is removed.
pub fn once(name: &str, recipe: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let root = root()?;
    let folder = root.join(name);
    let receipt = folder.join(".installed");
    let lock = File::create(root.join(format!("{name}.lock")))?;
    lock.lock()?;
    if fs::read_to_string(&receipt).is_ok_and(|text| text == recipe) {
        return Ok(folder);
    }
    refuse_if_installs_are_off(name)?;
    note(&format!("installing {}", folder.display()));
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        removed => removed?,
    }
    make(&folder)?;
    fs::write(receipt, recipe)?;
    Ok(folder)
}

fn root() -> Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let target = workspace.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let root = env::var_os("BIDTALLY_SERVERS_DIR").map_or(target.join("servers"), PathBuf::from);
    let root = path::absolute(root)?;
    fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
    Ok(root.canonicalize()?)
}

/// Copies a folder to a path that does not exist yet.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    output(Command::new("cp").arg("-RP").arg(from).arg(to)).map(drop)
}
