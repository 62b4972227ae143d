//! The archive's `BUILD.txt`: what the binary was built from, and what it needs to run.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::project::{self, git};

/// The checkout's commit, with a remark if the tree differs from it.
pub fn commit() -> Result<String> {
    let commit = project::output(&mut git(&["rev-parse", "HEAD"]));
    let commit = commit.context("an archive is made from a git checkout")?;
    let remark = if project::has_uncommitted_changes()? { " with uncommitted changes" } else { "" };
    Ok(format!("{}{remark}", commit.trim()))
}

pub fn describe(commit: &str, profile: &str, features: &[String], binary: &Path) -> Result<String> {
    let mut readelf = Command::new("readelf");
    readelf.env("LC_ALL", "C").args(["--dynamic", "--version-info", "--wide"]).arg(binary);
    let tables = project::output(&mut readelf).context("readelf comes with binutils")?;
    let features: Vec<_> =
        features.iter().map(String::as_str).filter(|name| *name != "default").collect();
    let mut text = format!("commit: {commit}\nprofile: {profile}\n");
    text += &format!("features: {}\n", list(&features));
    text += &format!("shared libraries: {}\n", list(&shared_libraries(&tables)));
    if let Some((major, minor)) = glibc_needed(&tables) {
        text += &format!("glibc: {major}.{minor} or later\n");
    }
    Ok(text)
}

fn list(names: &[&str]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn shared_libraries(tables: &str) -> Vec<&str> {
    let needed = tables.lines().filter(|line| line.contains("(NEEDED)"));
    needed.filter_map(|line| line.split_once('[')?.1.strip_suffix(']')).collect()
}

/// The newest version that any of the binary's symbols asks for.
fn glibc_needed(tables: &str) -> Option<(u32, u32)> {
    let versions = tables.split_whitespace().filter_map(|word| {
        let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(|part| part.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    });
    versions.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_libraries_and_the_newest_glibc() {
        let tables = "\
 0x0000000000000001 (NEEDED)             Shared library: [libssl.so.3]
 0x0000000000000001 (NEEDED)             Shared library: [libc.so.6]
 0x000000000000001d (RUNPATH)            Library runpath: [/opt/lib]
  0x0010:   Name: GLIBC_2.2.5  Flags: none  Version: 4
  0x0020:   Name: GLIBC_2.34  Flags: none  Version: 3
  0x0030:   Name: GLIBC_2.9  Flags: none  Version: 2
  0x0040:   Name: GLIBC_ABI_DT_RELR  Flags: none  Version: 5
  0x0050:   Name: GLIBCXX_3.4.29  Flags: none  Version: 6";
        assert_eq!(shared_libraries(tables), ["libssl.so.3", "libc.so.6"]);
        assert_eq!(glibc_needed(tables), Some((2, 34)));
        assert_eq!(glibc_needed("There is no dynamic section in this file."), None);
    }
}
