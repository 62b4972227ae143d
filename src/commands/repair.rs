//! `bidtally repair`: salvages a damaged data folder, and says what was lost.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bidtally_engine::repair;
use bidtally_store::{RealDisk, random_seed};

use super::load_config;

/// Salvage a damaged data folder while its server is stopped, and say what was lost
#[derive(clap::Args)]
pub struct Args {
    /// The config file, which names the data folder
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
}

/// It succeeds whenever the folder is left fit to start from, whatever was lost.
pub fn run(args: Args) -> anyhow::Result<()> {
    let config = load_config(&args.config)?;
    let losses = repair(&config, Arc::new(RealDisk), random_seed())?;
    let folder = config.server.data_dir.display();
    let mut out = io::stdout().lock();
    if losses.is_empty() {
        return Ok(writeln!(out, "{folder} is whole: nothing was lost")?);
    }
    for loss in &losses {
        writeln!(out, "lost: {loss}")?;
    }
    Ok(writeln!(out, "the rest of {folder} is salvaged, and the server can start")?)
}
