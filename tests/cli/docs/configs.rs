//! Gives every TOML block of the README and the docs to the binary, which connects to nothing.

use toml::{Table, Value};

use super::{Block, blocks_of};
use crate::support::{Finished, Folder, finish};

/// Blocks that are no config as they stand: the page, how the block starts, and the table that it
/// belongs in. Every other block is checked as it is, or joined to the base.
const LOOSE_KEYS: [(&str, &str, &str); 1] =
    [("docs/reference/output.md", "path = ", "[sinks.csv]")];

/// The base of a fragment is this example and `BASE_EXTRAS`, which has what fragments refer to.
const LEDGER: &str = include_str!("../../../examples/ledger.toml");
const BASE_EXTRAS: &str = r#"
[sinks.csv]
url = "base-out"

[streams]
bids.fields.campaign = "uint"
clicks.fields.campaign = "uint"
hits.fields.campaign = "uint"
log.fields.campaign = "uint"
pixels.fields.campaign = "uint"

[rollups.delivery]
stream = "log"
keys = ["campaign"]
"#;
/// For a source that names its node.
const CLUSTER: &str = r#"
[cluster]
brokers = "127.0.0.1:9092"
name = "docs"
state_url = "s3://bucket/state"
"#;

const HAS_EVERY_FEATURE: bool = cfg!(all(
    feature = "aerospike",
    feature = "kafka",
    feature = "kinesis",
    feature = "mysql",
    feature = "postgres",
    feature = "redis",
    feature = "zmq"
));

pub(super) fn toml_blocks() -> Vec<Block> {
    let mut pages = super::pages();
    pages.push("README.md".to_owned());
    let blocks = pages.iter().flat_map(|page| blocks_of(page));
    let blocks: Vec<_> = blocks.filter(|block| block.language == "toml").collect();
    assert!(blocks.len() >= 30, "only {} blocks were found", blocks.len());
    blocks
}

#[test]
fn every_config_in_the_docs_is_valid() {
    let (folder, mut faults) = (folder_with_certificates(), Vec::new());
    for block in &toml_blocks() {
        let Finished { code, stderr, .. } = check(&folder, &with_its_table(block));
        if code != Some(0) && !lacks_feature(&stderr) {
            faults.push(format!("{}: {stderr}", block.place));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_wrong_fragment_or_catalog_is_caught() {
    let folder = folder_with_certificates();
    check(&folder, "[sinks.csv]\nfromat = 'csv'").exits(2).says("fromat");
    check(&folder, "[rollups.spend.measures]\nspend = 'sum(spent)'").exits(2).says("spent");
    check(&folder, "[accounts.acme]\nprepayed = true").exits(2).says("prepayed");
}

pub(super) fn lacks_feature(stderr: &str) -> bool {
    !HAS_EVERY_FEATURE && stderr.contains("build it with `--features")
}

pub(super) fn with_its_table(block: &Block) -> String {
    let listed = LOOSE_KEYS
        .iter()
        .find(|(page, start, _)| block.place.starts_with(page) && block.text.starts_with(start));
    listed.map_or(block.text.clone(), |(_, _, table)| format!("{table}\n{}", block.text))
}

/// It has the files that the docs' configs name.
pub(super) fn folder_with_certificates() -> Folder {
    let folder = Folder::with_config("");
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    folder.write("ads.csv", "ad_id,campaign_id\n");
    folder.write("datacentres.csv", "range,owner\n");
    folder.write("bots.csv", "pattern,name\n");
    folder.write("GeoLite2-Country.mmdb", crate::lookup_kinds::database("SE"));
    folder.write("regexes.yaml", crate::lookup_kinds::RULES);
    folder.write("ca.pem", made.cert.pem());
    folder.write("tls/fullchain.pem", made.cert.pem());
    folder.write("tls/privkey.pem", made.signing_key.serialize_pem());
    folder
}

/// A whole config as it is, or a fragment joined to the base. A catalog gives `None`.
pub(super) fn as_config(text: &str) -> Option<String> {
    // The binary says what is wrong with text that is not TOML.
    let table: Option<Table> = text.parse().ok();
    let has = |key: &str| table.as_ref().is_some_and(|table| table.contains_key(key));
    if has("accounts") || has("campaigns") {
        return None;
    }
    let is_whole = has("streams") && has("rollups") && has("sinks");
    Some(table.filter(|_| !is_whole).map_or(text.into(), joined_to_base))
}

fn check(folder: &Folder, text: &str) -> Finished {
    let Some(config) = as_config(text) else {
        folder.write("config.toml", LEDGER);
        folder.write("catalog.toml", text);
        return folder.bidtally("run -c config.toml --catalog catalog.toml --print spend -");
    };
    check_whole(folder, &config)
}

/// Runs `check`, with a dummy value for each variable.
pub(super) fn check_whole(folder: &Folder, text: &str) -> Finished {
    folder.write("config.toml", text);
    let mut command = folder.command("check -c config.toml");
    command.env_clear().envs([
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_ENDPOINT_URL", "https://127.0.0.1:9"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    for (name, _) in text.split("${").skip(1).filter_map(|rest| rest.split_once('}')) {
        command.env(name, dummy_value(name));
    }
    finish(&mut command, b"")
}

fn dummy_value(variable: &str) -> String {
    if let Some(value) = variable.strip_prefix("IS_") {
        return value.to_owned();
    }
    if variable.ends_with("_URL") {
        return "postgres://dummy@127.0.0.1/dummy".to_owned();
    }
    // Long enough for a token, and 32 bytes in base64 for a price key.
    format!("{variable:A<43}=")
}

fn joined_to_base(fragment: Table) -> String {
    let mut base: Table = LEDGER.parse().unwrap();
    join(&mut base, BASE_EXTRAS.parse().unwrap());
    let sources = fragment.get("sources").and_then(Value::as_table);
    if sources.is_some_and(|sources| sources.values().any(|source| source.get("node").is_some())) {
        join(&mut base, CLUSTER.parse().unwrap());
    }
    join(&mut base, fragment);
    base.to_string()
}

/// Where both have a value, the fragment's stands.
fn join(base: &mut Table, fragment: Table) {
    for (key, value) in fragment {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => join(inner, more),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
