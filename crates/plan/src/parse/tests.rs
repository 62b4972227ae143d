//! Whole configs, from text to plan or to error.

mod definitions;
mod errors;
mod identity;
mod ledger;
mod lookups;
mod plans;
mod secrets;
mod settings;

use std::path::Path;

use crate::{Config, ConfigError};

fn parse(text: &str) -> Result<Config, ConfigError> {
    let env = |name: &str| match name {
        "PASSWORD" => Some("hunter2".to_owned()),
        "SPACED" => Some("hunter2 ".to_owned()),
        "MACRO" => Some("${PRICE}".to_owned()),
        "TWO" => Some("2".to_owned()),
        _ => None,
    };
    Config::parse(text, Path::new("etc/tally.toml"), &env)
}

/// Ends inside its rollup, so that a test can add keys.
const BASE: &str = r#"
[streams.log]
time = "ts"

[streams.log.fields]
ts = "time"
site = "string"
seat = { type = "string", path = "seatbid[].seat" }
price = { type = "decimal", path = "seatbid[].bid[].price" }
slot = { type = "uint", path = "imp[].id" }

[rollups.sites]
stream = "log"
keys = ["site"]
"#;

fn edit(text: &str, from: &str, to: &str) -> String {
    assert_eq!(text.matches(from).count(), 1, "{from}");
    text.replace(from, to)
}
