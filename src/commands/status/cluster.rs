//! The tables of a cluster's nodes, partitions and sources.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use serde_json::Value;

use super::page::{Page, cell, items};

const NAMES_SHOWN_MAX: usize = 4;

pub fn describe(page: &mut Page, cluster: &Value) {
    let nodes = items(&cluster["nodes"]).iter().map(|one| node(page, one, cluster)).collect();
    page.table(
        &["node", "roles", "state", "plan", "partitions", "unsent", "version", "url"],
        nodes,
    );
    partitions(page, cluster);
    let sources = items(&cluster["sources"]).iter().map(|one| source(page, one)).collect();
    page.table(&["source", "reader", "in the config"], sources);
    for loss in items(&cluster["losses"]) {
        let (cause, node) = (cell(&loss["cause"]), cell(&loss["node"]));
        page.problems.push(format!("{cause}; `bidtally drain --acknowledge {node}` clears this"));
    }
}

fn node(page: &mut Page, node: &Value, cluster: &Value) -> Vec<String> {
    let (name, is_up, edge) = (cell(&node["node"]), node["is_up"] == true, &node["edge"]);
    let (what, silence) = (format!("node {name}"), cell(&node["silent_seconds"]));
    let has_left = !is_up && holds_nothing(node);
    let state = match is_up {
        true => node["drain"].as_str().unwrap_or("up").to_owned(),
        false if has_left => "stopped".into(),
        false => format!("silent {silence}s"),
    };
    if is_up {
        let mut errors = items(&node["errors"]).to_vec();
        if !errors.contains(&edge["error"]) {
            errors.push(edge["error"].clone());
        }
        page.blame(&what, &errors.into());
    } else if !has_left {
        page.problems.push(format!("{what}: silent for {silence}s"));
    }
    let own = items(&cluster["nodes"]).iter().find(|it| it["node"] == cluster["node"]);
    let has_other_config = own.is_some_and(|own| own["plan"] != node["plan"]);
    // Other rows are usual during a roll-out. Once they outlast it, they are among the errors.
    let plan = match node["plan_agrees"] == true {
        true => "same".into(),
        false if has_other_config => "differs".into(),
        false => format!("differs in the rows of {}", cell(&node["differing_lookups"])),
    };
    if is_up && has_other_config {
        page.problems.push(format!("{what}: its plan differs from {}'s", cell(&cluster["node"])));
    }
    let owned = items(&cluster["partitions"]).iter().filter(|it| it["owner"] == node["node"]);
    let unsent = match (edge["unsent_bytes"].as_u64(), edge["unsent_seconds"].as_u64()) {
        (Some(bytes), Some(seconds @ 1..)) => format!("{}, {seconds}s old", HumanBytes(bytes)),
        (Some(bytes), _) => HumanBytes(bytes).to_string(),
        _ => "-".into(),
    };
    let (roles, version, url) = (cell(&node["roles"]), cell(&node["version"]), cell(&node["url"]));
    vec![name, roles, state, plan, owned.count().to_string(), unsent, version, url]
}

/// Whether the node is no edge, and has handed all its partitions over.
fn holds_nothing(node: &Value) -> bool {
    let mut partitions = node["partitions"].as_object().into_iter().flatten();
    !items(&node["roles"]).contains(&"edge".into()) && partitions.all(|it| it.1["phase"] == "ended")
}

/// A fault that many partitions share, such as a sink that is down, is one problem.
fn partitions(page: &mut Page, cluster: &Value) {
    const COLUMNS: [&str; 6] = ["owner", "phase", "lag", "offset", "saved_offset", "waiting_for"];
    let (mut rows, mut faults) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
    let mut add = |name: String, partition: &Value, causes: Vec<String>| {
        causes.into_iter().for_each(|cause| faults.entry(cause).or_default().push(name.clone()));
        let cells = COLUMNS.map(|column| cell(&partition[column]));
        rows.push([name].into_iter().chain(cells).collect::<Vec<_>>());
    };
    for partition in items(&cluster["partitions"]) {
        let mut causes: Vec<_> = items(&partition["errors"]).iter().map(cell).collect();
        if causes.is_empty() && partition["phase"] == "stopped" {
            causes.push("stopped".into());
        }
        add(cell(&partition["name"]), partition, causes);
    }
    for name in items(&cluster["unowned"]) {
        add(cell(name), &Value::Null, vec!["no owner".into()]);
    }
    rows.sort();
    page.table(&[&["partition"], &COLUMNS[..]].concat(), rows);
    for (cause, mut names) in faults {
        if let more @ 1.. = names.len().saturating_sub(NAMES_SHOWN_MAX) {
            names.truncate(NAMES_SHOWN_MAX);
            names.push(format!("and {more} more"));
        }
        page.problems.push(format!("{}: {cause}", names.join(", ")));
    }
}

fn source(page: &mut Page, source: &Value) -> Vec<String> {
    let (name, mut reader) = (cell(&source["name"]), cell(&source["reader"]));
    page.blame(&format!("source {name}"), &source["error"]);
    if source["is_taken"] != true {
        reader += " (not yet)";
    }
    vec![name, reader, cell(&source["node"])]
}
