//! `bidtally export`: writes a stopped server's books to one file.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bidtally_plan::Config;

use super::inputs::counted;
use super::{Usage, engine_error, load_ledger_config};

/// Write the ledger's books to a file, while its server is stopped
#[derive(clap::Args)]
pub struct Args {
    /// The config file, which names the data folder
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Export even if a join that the ledger books holds records, which stay behind
    #[arg(long)]
    without_joins: bool,

    /// The file to write; - is standard output
    #[arg(value_name = "OUT")]
    out: PathBuf,
}

/// The file is written whole or not at all.
pub fn run(args: Args) -> Result<()> {
    let config = load_ledger_config(&args.config)?;
    if config.cluster.is_some() {
        bail!(Usage(
            "a cluster's books are not in a data folder, but under `state_url`: to back them up, \
             stop every node and copy that. To export a folder that has yet to move to the \
             cluster, take `[cluster]` out of the config"
                .into()
        ));
    }
    let cannot_write = || format!("cannot write {}", args.out.display());
    let records = if args.out == Path::new("-") {
        if io::stdout().is_terminal() {
            bail!(Usage("an export is not text: name a file, or redirect the output".into()));
        }
        write(&config, &args, io::stdout().lock())?
    } else {
        if args.out.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let cause = "it is not a plain file; `-` writes to standard output";
            bail!(Usage(format!("{}: {cause}", cannot_write())));
        }
        let folder = args.out.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".bidtally-export-").tempfile_in(folder);
        let draft = draft.with_context(cannot_write)?;
        let records = write(&config, &args, draft.as_file())?;
        let publish = || {
            draft.as_file().sync_all()?;
            draft.persist(&args.out)?;
            File::open(folder)?.sync_all()
        };
        publish().with_context(cannot_write)?;
        records
    };
    let _ = writeln!(io::stderr(), "exported {}", counted(records, "record"));
    Ok(())
}

fn write(config: &Config, args: &Args, out: impl Write) -> Result<u64> {
    let mut out = BufWriter::new(out);
    let records =
        bidtally_engine::export(config, args.without_joins, &mut out).map_err(engine_error)?;
    out.flush().context("cannot write the export")?;
    Ok(records)
}
