//! Holds the manual to the real binary: its tutorials are followed, and its configs are checked.

mod alerts;
mod clickhouse;
mod configs;
mod links;
mod schema;
mod tutorials;

use std::fs;
use std::path::{Path, PathBuf};

use crate::server::folder_for;
use crate::support::Folder;

/// A fenced block of a page.
struct Block {
    /// The page and the line of the opening fence.
    place: String,
    language: String,
    /// The last line of prose before it.
    lead: String,
    text: String,
}

impl Block {
    /// The name that the page gives it, in a lead that ends with "as `NAME`:".
    fn file_name(&self) -> Option<&str> {
        Some(self.lead.strip_suffix("`:")?.rsplit_once(" as `")?.1)
    }
}

/// A folder with the files that a page names, where `config.toml` is its config on free ports.
fn folder_of(page: &str) -> Folder {
    let blocks = blocks_of(page);
    let config = blocks.iter().find(|block| block.language == "toml").unwrap();
    let folder = folder_for(&config.text, "");
    for block in &blocks {
        block.file_name().inspect(|name| folder.write(name, &block.text));
    }
    folder
}

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The pages of the manual, by their paths from the project's folder.
fn pages() -> Vec<String> {
    let pages_in = |group: &str| {
        let folder = format!("docs/{group}");
        let entries = fs::read_dir(in_project(&folder)).unwrap();
        entries.map(move |entry| format!("{folder}/{}", entry.unwrap().file_name().display()))
    };
    let files = ["tutorials", "how-to", "reference", "design"].into_iter().flat_map(pages_in);
    files.filter(|name| name.ends_with(".md")).collect()
}

fn blocks_of(page: &str) -> Vec<Block> {
    let text = fs::read_to_string(in_project(page)).unwrap();
    let (mut blocks, mut lead) = (Vec::new(), "");
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            let inside = lines.by_ref().take_while(|(line, _)| line.trim() != "```");
            blocks.push(Block {
                place: format!("{page}:{number}"),
                language: language.to_owned(),
                lead: std::mem::take(&mut lead).to_owned(),
                text: inside.map(|(line, _)| format!("{line}\n")).collect(),
            });
        } else if !line.is_empty() {
            lead = line;
        }
    }
    blocks
}
