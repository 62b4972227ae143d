//! Hashes of what a node counts, so that nodes can tell where their configs differ.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_plan::Config;
use xxhash_rust::xxh3::xxh3_64;

/// By table, such as `rollups.by_site`.
pub type Tables = BTreeMap<String, String>;

/// Covers streams, rollups, the ledger's terms, and what each sink gets. No address or secret goes
/// in, and the order of tables and of their keys does not matter.
pub fn tables(config: &Config) -> Tables {
    let mut tables = Tables::new();
    for table in config.plan.stored_text().split("\n\n") {
        let mut lines: Vec<&str> = table.lines().collect();
        let name = lines.remove(0).replace(['[', ']', '"'], "");
        lines.sort_unstable();
        tables.insert(name, hash(&lines.join("\n")));
    }
    tables.remove("server");
    for sink in &config.sinks {
        let rollups = sink.rollups.iter().map(|&rollup| config.plan.rollups[rollup].name.as_str());
        let rollups = Vec::from_iter(rollups.collect::<BTreeSet<_>>()).join(",");
        let streams = sink.streams.iter().map(|&it| format!(" {}", config.plan.streams[it].name));
        let sent =
            format!("{rollups} {}{}", sink.events, String::from_iter(BTreeSet::from_iter(streams)));
        tables.insert(format!("sinks.{}", sink.name), hash(&sent));
    }
    tables
}

/// The rows of each lookup. They are apart from the tables, since they differ in every roll-out.
pub fn lookups(config: &Config) -> Tables {
    let rows = config.plan.lookups.iter().map(|it| (it.name.clone(), it.table.unordered_digest()));
    rows.map(|(name, digest)| (name, format!("{digest:016x}"))).collect()
}

/// One hash for them all.
pub fn of(tables: &Tables) -> String {
    hash(&tables.iter().map(|(name, hash)| format!("{name} {hash}\n")).collect::<String>())
}

/// The tables that one lacks, or that differ.
pub fn differences<'a>(ours: &'a Tables, theirs: &'a Tables) -> BTreeSet<&'a str> {
    let names = ours.keys().chain(theirs.keys());
    names.filter(|name| ours.get(*name) != theirs.get(*name)).map(String::as_str).collect()
}

fn hash(text: &str) -> String {
    format!("{:016x}", xxh3_64(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "[streams.a.fields]\nb = 'uint'\n\
                          [rollups.r]\nstream = 'a'\nkeys = ['b']\n\
                          [sinks.out]\ntype = 'files'\nurl = 'out'\n";

    fn differing(text: &str) -> String {
        let read = |text| tables(&Config::parse(text, "a.toml".as_ref(), &|_| None).unwrap());
        let (ours, theirs) = (read(CONFIG), read(text));
        let found = Vec::from_iter(differences(&ours, &theirs)).join(" ");
        assert_eq!(found.is_empty(), of(&ours) == of(&theirs));
        found
    }

    #[test]
    fn only_what_is_counted_matters() {
        assert_eq!(differing(&format!("{CONFIG}[server]\nmax_depth = 9")), "");
        assert_eq!(differing(&CONFIG.replace("url = 'out'", "url = 'there'")), "");
        let reordered = CONFIG.replace("stream = 'a'\nkeys = ['b']", "keys = ['b']\nstream = 'a'");
        assert_eq!(differing(&reordered), "");
        assert_eq!(differing(&CONFIG.replace("'uint'", "'int'")), "streams.a");
        assert_eq!(differing(&CONFIG.replace("['b']", "[]")), "rollups.r");
        assert_eq!(differing(&CONFIG.replace("sinks.out", "sinks.o")), "sinks.o sinks.out");
    }
}
