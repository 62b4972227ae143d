//! Runs a cargo build, and reads from its messages what it made and what it reused.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::project;

/// The outputs of one crate.
#[derive(Deserialize)]
pub struct Artifact {
    package_id: String,
    pub manifest_path: PathBuf,
    pub features: Vec<String>,
    pub filenames: Vec<PathBuf>,
    pub executable: Option<PathBuf>,
    #[serde(rename = "fresh")]
    pub was_reused: bool,
}

impl Artifact {
    /// Whether it is of this workspace, and not from a registry.
    pub fn is_ours(&self) -> bool {
        self.package_id.starts_with("path+")
    }
}

/// What a build made, even if it then failed.
pub struct Build {
    pub artifacts: Vec<Artifact>,
    pub outcome: Result<()>,
}

/// Shows and runs `cargo build` or `cargo install`, with its progress and errors visible.
pub fn build(cargo: &mut Command) -> Result<Build> {
    let text = project::describe(cargo);
    eprintln!("$ {text}");
    cargo.args(["--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit());
    let output = cargo.output().with_context(|| format!("cannot start `{text}`"))?;
    // Messages of other kinds lack these fields.
    let messages = String::from_utf8_lossy(&output.stdout);
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let succeeded = || {
        ensure!(output.status.success(), "`{text}` failed ({})", output.status);
        Ok(())
    };
    Ok(Build { artifacts, outcome: succeeded() })
}
