//! What the archive holds: the binary, files from the checkout, and files that the binary prints.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::project::{self, git};

/// Only what git tracks of these, so that a stray data folder or secret stays out.
const TRACKED: &[&str] = &["ARCHITECTURE.md", "LICENSE", "README.md", "deploy", "docs", "examples"];
const CHART_LICENCE: &str = "crates/server/console/vendor/uplot/LICENSE";
/// Each file, and the arguments that print it.
const PRINTED: &[(&str, &[&str])] = &[
    ("bidtally.schema.json", &["schema"]),
    ("completions/_bidtally", &["completions", "zsh"]),
    ("completions/bidtally.bash", &["completions", "bash"]),
    ("completions/bidtally.fish", &["completions", "fish"]),
    ("man/man1/bidtally.1", &["man"]),
];

/// Fills `folder`. `description` says how the binary was built.
pub fn gather(binary: &Path, description: &str, notices: &str, folder: &Path) -> Result<()> {
    let root = project::root();
    copy(binary, folder, "bidtally")?;
    copy(&root.join(CHART_LICENCE), folder, "LICENSE-uPlot")?;
    fs::write(place(folder, "LICENSE-crates")?, notices)?;
    fs::write(place(folder, "BUILD.txt")?, description)?;

    let tracked = project::output(git(&["ls-files", "-z", "--error-unmatch"]).args(TRACKED))?;
    let deleted = project::output(git(&["ls-files", "-z", "--deleted"]).args(TRACKED))?;
    for name in tracked.split_terminator('\0') {
        if !deleted.split('\0').any(|gone| gone == name) {
            copy(&root.join(name), folder, name)?;
        }
    }
    for (name, arguments) in PRINTED {
        let text = project::output(Command::new(binary).args(*arguments))?;
        ensure!(text.contains("bidtally"), "the binary printed nothing fit for {name}");
        fs::write(place(folder, name)?, text)?;
    }
    Ok(())
}

fn copy(source: &Path, folder: &Path, name: &str) -> Result<()> {
    let copied = fs::copy(source, place(folder, name)?);
    copied.map(drop).with_context(|| format!("cannot copy {}", source.display()))
}

/// The path of `name` in `folder`, with the folders above it made.
fn place(folder: &Path, name: &str) -> Result<PathBuf> {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    Ok(path)
}
