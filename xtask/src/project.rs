//! Where the project is, and how to run its tools.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The workspace's folder.
pub fn root() -> PathBuf {
    // Read at run time when possible, since checkouts that share a target folder share this binary.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).parent().expect("xtask lies inside the workspace").to_owned()
}

/// Cargo's output folder, wherever the user has put it.
pub fn target_folder() -> Result<PathBuf> {
    folder_in_metadata("target_directory")
}

/// Where cargo keeps compiled crates: the target folder, unless the user has set another.
pub fn build_folder() -> Result<PathBuf> {
    folder_in_metadata("build_directory")
}

fn folder_in_metadata(key: &str) -> Result<PathBuf> {
    let metadata = output(&mut cargo(&["metadata", "--no-deps", "--format-version", "1"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let folder = metadata[key].as_str();
    Ok(folder.with_context(|| format!("cargo metadata has no {key}"))?.into())
}

/// Builds the release binary with every connector, and returns its path.
pub fn build_release() -> Result<PathBuf> {
    run(cargo(&["build", "--release", "--locked", "--package", "bidtally"]).arg("--all-features"))?;
    Ok(target_folder()?.join("release/bidtally"))
}

/// Builds the server that only inflates, as the release binary is built, and returns its path.
pub fn build_floor() -> Result<PathBuf> {
    let mut build = cargo(&["build", "--release", "--locked", "--all-features"]);
    // With the product's package selected too, the two share their compiled dependencies.
    build.args(["--package", "bidtally", "--package", "bidtally-floor"]);
    run(build.args(["--bin", "bidtally-floor"]))?;
    Ok(target_folder()?.join("release/bidtally-floor"))
}

/// The example config for generated traffic.
pub fn bids_config() -> Result<String> {
    example("bids")
}

/// The text of a config in `examples`.
pub fn example(name: &str) -> Result<String> {
    let example = root().join(format!("examples/{name}.toml"));
    fs::read_to_string(&example).with_context(|| format!("cannot read {}", example.display()))
}

/// The folder of public sample files, if the user has supplied it.
pub fn public_data() -> Option<PathBuf> {
    std::env::var_os("BIDTALLY_TEST_DATA").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Leaves an empty folder at a path.
pub fn empty_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}

/// The cargo that started this program, in the workspace's folder.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(arguments).current_dir(root());
    // These describe xtask. Build scripts that watch them would run again for no reason.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// git, in the workspace's folder.
pub fn git(arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(arguments).current_dir(root());
    // Inside a git hook, these would point every command at the hook's repository.
    command.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
    command
}

/// Whether any file differs from the last commit, or is new and not ignored.
pub fn has_uncommitted_changes() -> Result<bool> {
    Ok(!output(&mut git(&["status", "--porcelain", "--untracked-files=normal"]))?.is_empty())
}

/// Shows a command, runs it with its output visible, and fails if it does.
pub fn run(command: &mut Command) -> Result<()> {
    let text = describe(command);
    eprintln!("$ {text}");
    let status = command.status().with_context(|| format!("cannot start `{text}`"))?;
    ensure!(status.success(), "`{text}` failed ({status})");
    Ok(())
}

/// A command's standard output; its standard error stays visible.
pub fn output(command: &mut Command) -> Result<String> {
    let text = describe(command);
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start `{text}`"))?;
    ensure!(output.status.success(), "`{text}` failed ({})", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whether a command starts and exits with 0. It prints nothing.
pub fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// A command as it would be typed, less any quotes.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = std::iter::once(program).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
