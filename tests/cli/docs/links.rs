//! Every link of the manual leads to a file and a heading, and its index leads to every page.

use std::fs;

use super::{in_project, pages};

const INDEX: &str = "docs/README.md";

/// The lines of a page that are outside its fenced blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(str::lines)
}

/// A heading's anchor, as GitHub makes it.
fn anchor(line: &str) -> Option<String> {
    let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    Some(kept.collect::<String>().replace(' ', "-"))
}

#[test]
fn every_link_leads_somewhere() {
    let others = [INDEX, "README.md", "ARCHITECTURE.md", "CHANGELOG.md"].map(str::to_owned);
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(others) {
        let (path, text) = (in_project(&page), fs::read_to_string(in_project(&page)).unwrap());
        let links = prose(&text).flat_map(|line| line.split("](").skip(1));
        for link in links.filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { path.clone() } else { path.with_file_name("").join(file) };
            let has_heading =
                |text: String| prose(&text).filter_map(anchor).any(|it| it == heading);
            let is_there = match heading {
                "" => target.exists(),
                _ => fs::read_to_string(target).is_ok_and(has_heading),
            };
            broken.extend((!is_there && !link.contains("://")).then(|| format!("{page}: {link}")));
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_index_lists_every_page() {
    let index = fs::read_to_string(in_project(INDEX)).unwrap();
    for page in pages() {
        assert!(index.contains(&format!("]({})", &page["docs/".len()..])), "{page}");
    }
}
