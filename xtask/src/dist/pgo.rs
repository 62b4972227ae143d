//! Profile-guided optimisation: builds a binary that counts its branches, and trains it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::bench::training;
use crate::project;

/// Gives the flag that optimises by the profile. `build` makes the binary with one more flag for
/// the compiler.
pub fn train(build: impl FnOnce(&str) -> Result<PathBuf>) -> Result<String> {
    // Before the long build.
    let profdata = find_profdata()?;
    let folder = project::target_folder()?.join("pgo");
    let (counts, merged) = (folder.join("counts"), folder.join("merged.profdata"));
    let binary = build(&format!("-Cprofile-generate={}", counts.display()))?;
    // Build scripts are instrumented too, and have left counts of their own.
    project::empty_folder(&counts)?;
    training::run(&binary)?;
    project::run(Command::new(profdata).args(["merge", "--output"]).arg(&merged).arg(counts))?;
    Ok(format!("-Cprofile-use={}", merged.display()))
}

fn find_profdata() -> Result<PathBuf> {
    let program = match env::var_os("LLVM_PROFDATA") {
        Some(program) => program.into(),
        None => {
            let mut rustc = Command::new("rustc");
            let libraries = project::output(rustc.args(["--print", "target-libdir"]))?;
            Path::new(libraries.trim()).with_file_name("bin").join("llvm-profdata")
        }
    };
    ensure!(
        project::succeeds(Command::new(&program).args(["merge", "--help"])),
        "--pgo cannot run {}: use `rustup component add llvm-tools`, or set LLVM_PROFDATA to an \
         llvm-profdata of the LLVM version that `rustc -vV` shows",
        program.display()
    );
    Ok(program)
}
