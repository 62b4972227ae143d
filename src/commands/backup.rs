//! `bidtally backup`: writes a running lone node's data folder to a folder on this machine.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bidtally_state::{Destination, UnpackError, Unpacked};

use super::Usage;
use super::inputs::counted;
use super::remote::{Remote, printable, refusal};

/// Longer than the server waits for its counts to be stored.
const SILENCE_MAX: Duration = Duration::from_secs(150);

/// Copy a running lone node's data folder; to restore the copy, make it the data_dir
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the copy, on this machine: a new folder, or an empty one
    #[arg(value_name = "FOLDER")]
    folder: PathBuf,

    #[command(flatten)]
    remote: Remote,
}

/// It succeeds only once the whole copy is durable.
pub fn run(args: Args) -> Result<()> {
    let not_stdout = Usage("a backup is a folder, so it cannot go to standard output".into());
    ensure!(args.folder.as_os_str() != "-", not_stdout);
    let destination = Destination::claim(&args.folder).map_err(explain)?;
    let call = args.remote.call("POST", "backup").timeout(SILENCE_MAX);
    let stream = call.download()?.map_err(|reply| refusal(&reply))?;
    let Unpacked { files, bytes } = destination.unpack(stream).map_err(explain)?;
    let (files, mebibytes) = (counted(files, "file"), bytes as f64 / f64::from(1 << 20));
    let folder = args.folder.display();
    let _ = writeln!(io::stderr(), "backed up {files}, {mebibytes:.1} MiB, to {folder}");
    Ok(())
}

fn explain(error: UnpackError) -> anyhow::Error {
    match error {
        UnpackError::NotEmpty(_) => Usage(error.to_string()).into(),
        _ => anyhow!(printable(&error.to_string())),
    }
}
