//! `bidtally import`: fills a stopped server's empty books from an export.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use super::inputs::counted;
use super::{Usage, engine_error, load_ledger_config};

/// Fill an empty ledger from an export, while its server is stopped
#[derive(clap::Args)]
pub struct Args {
    /// The config file, which names the data folder
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// What `bidtally export` wrote; - is standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let config = load_ledger_config(&args.config)?;
    if config.cluster.is_some() {
        bail!(Usage(
            "books enter a cluster with its first node: take `[cluster]` out of the config and \
             import into a new data folder, then put it back with a `name` that has never been \
             used, and start that node before any other"
                .into()
        ));
    }
    let spooled = (args.input == Path::new("-")).then(spool_input).transpose();
    let spooled = spooled.context("cannot copy standard input to a temporary file")?;
    let file = spooled.as_ref().map_or(&*args.input, NamedTempFile::path);
    let records = bidtally_engine::import(&config, file).map_err(engine_error)?;
    let _ = writeln!(io::stderr(), "imported {}", counted(records, "record"));
    Ok(())
}

/// An import needs a file that it can read more than once.
fn spool_input() -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("bidtally-import-")?;
    io::copy(&mut io::stdin().lock(), &mut file)?;
    Ok(file)
}
