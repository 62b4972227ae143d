//! The licences of the crates that a build took from a registry, and of the C code that they hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const NAME_STARTS: [&str; 6] =
    ["copying", "copyright", "licence", "license", "notice", "unlicense"];
/// A crate keeps a C library's licence in that library's folder.
const DEPTH_MAX: usize = 2;

/// Lists the crates whose sources are in `folders`, and then gives each distinct text once.
pub fn write(folders: &BTreeSet<PathBuf>) -> Result<String> {
    let mut notices = "bidtally is built with these crates, not all of which it contains. \
                       Their sources are at https://crates.io.\n\n"
        .to_owned();
    let mut places: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for folder in folders {
        let name = Path::new(folder.file_name().unwrap_or_default());
        let manifest = read(&folder.join("Cargo.toml"))?;
        let licence = manifest.lines().find_map(|line| line.strip_prefix("license = "));
        let licence = licence.map_or("see its text below", |quoted| quoted.trim_matches('"'));
        notices += &format!("{}: {licence}\n", name.display());
        for file in licence_files(folder, DEPTH_MAX)? {
            let place = name.join(file.strip_prefix(folder)?).display().to_string();
            places.entry(read(&file)?.trim().to_owned()).or_default().push(place);
        }
    }
    let mut texts = Vec::from_iter(places.into_iter().map(|(text, places)| (places, text)));
    texts.sort();
    for (places, text) in texts {
        notices += &format!("\n{}\n{}\n\n{text}\n", "=".repeat(80), places.join("\n"));
    }
    Ok(notices)
}

fn licence_files(folder: &Path, depth: usize) -> Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if !path.is_dir() {
            let is_licence = NAME_STARTS.iter().any(|start| name.starts_with(start));
            files.extend((is_licence && !name.ends_with(".rs")).then_some(path));
        } else if depth > 0 {
            files.extend(licence_files(&path, depth - 1)?);
        }
    }
    Ok(files)
}

fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_crate_is_listed_and_a_shared_text_stands_once() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a-1.0.0/Cargo.toml", "[package]\nlicense = \"MIT\"\n"),
            ("a-1.0.0/LICENSE-MIT", "shared\n"),
            ("a-1.0.0/src/license.rs", "code"),
            ("b-sys-2.0.0/Cargo.toml", "[package]\n"),
            ("b-sys-2.0.0/License.txt", "shared"),
            ("b-sys-2.0.0/b/COPYING", "of the C library"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let folders = ["a-1.0.0", "b-sys-2.0.0"].map(|name| root.path().join(name));
        let notices = write(&folders.into()).unwrap().replace(&"=".repeat(80), "=");
        let expected = "a-1.0.0: MIT\nb-sys-2.0.0: see its text below\n\
                        \n=\na-1.0.0/LICENSE-MIT\nb-sys-2.0.0/License.txt\n\nshared\n\
                        \n=\nb-sys-2.0.0/b/COPYING\n\nof the C library\n";
        assert_eq!(notices.split_once("\n\n").unwrap().1, expected);
    }
}
