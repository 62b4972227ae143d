//! One module per command, and what they share.

pub mod check;
pub mod demo;
mod inputs;
pub mod load;
pub mod repair;
pub mod run;
pub mod serve;
pub mod sign;

use std::path::Path;
use std::{env, fs};

use bidtally_plan::Config;
use encoding_rs::{Encoding, UTF_8};

/// A mistake in how a command was called. It exits with 2, as a fault in the config does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reads and checks a config file, less its sinks' own settings.
pub fn load_config(path: &Path) -> anyhow::Result<Config> {
    let refuse = |cause| Usage(format!("cannot read the config {}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    // PowerShell and Notepad may save UTF-16, with a byte-order mark.
    let (encoding, mark_len) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..]);
    let text = text.filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| refuse("it is not UTF-8 text; save it as that".to_owned()))?;
    Ok(Config::parse(&text, path, &|name| env::var(name).ok())?)
}
