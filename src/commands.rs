//! One module per command, and what they share.

pub mod apply;
mod backfill;
pub mod backup;
mod catalog;
pub mod check;
pub mod completions;
pub mod demo;
pub mod drain;
pub mod expire;
pub mod export;
mod findings;
pub mod import;
pub mod init;
mod inputs;
pub mod json_log;
pub mod load;
pub mod log;
mod lookup_file;
pub mod man;
mod paths;
pub mod query;
mod remote;
pub mod repair;
pub mod resend;
pub mod run;
pub mod schema;
pub mod serve;
mod service;
pub mod ship;
pub mod sign;
pub mod status;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::{env, fs};

use bidtally_plan::Config;
use encoding_rs::{Encoding, UTF_8};

/// A mistake in how a command was called. It exits with 2, as a fault in the config does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Reads and checks a config file and its lookups' files, less its sinks' own settings.
pub fn load_config(path: &Path) -> anyhow::Result<Config> {
    let text = read_text("config", path)?;
    Ok(Config::parse_with(&text, path, &|name| env::var(name).ok(), &mut lookup_file::load)?)
}

/// For a command that takes no new records, and so has no use for the lookups' files.
fn load_config_alone(path: &Path) -> anyhow::Result<Config> {
    Ok(Config::parse(&read_text("config", path)?, path, &|name| env::var(name).ok())?)
}

/// For a command that makes no sense without a ledger.
fn load_ledger_config(path: &Path) -> anyhow::Result<Config> {
    let config = load_config_alone(path)?;
    if config.plan.ledger.is_none() {
        return Err(Usage(format!("the config {} has no `[ledger]`", path.display())).into());
    }
    Ok(config)
}

/// Reads a file that a person wrote. `kind` is such as "config".
fn read_text(kind: &str, path: &Path) -> Result<String, Usage> {
    let refuse = |cause| Usage(format!("cannot read the {kind} {}: {cause}", path.display()));
    let bytes = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    // PowerShell and Notepad may save UTF-16, with a byte-order mark.
    let (encoding, mark_len) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_len..]);
    let text = text.filter(|text| !text.contains('\0'));
    Ok(text.ok_or_else(|| refuse("it is not UTF-8 text; save it as that".to_owned()))?.into())
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no failure.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write to standard output: {error}")
        }
        _ => Ok(()),
    }
}

/// A config that does not suit the data folder is the caller's mistake.
fn engine_error(error: bidtally_state::Error) -> anyhow::Error {
    if error.is_config() { Usage(error.to_string()).into() } else { error.into() }
}
