//! `bidtally sign`: adds an expiry and a signature to a stream's URLs.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use bidtally_plan::{Config, parse_duration};
use bidtally_server::Signer;

use super::{Usage, load_config_alone};

/// Sign URLs for a stream that demands it
#[derive(clap::Args)]
pub struct Args {
    /// The config file, with a table `[signing.STREAM]`
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// How long the URLs stay good
    #[arg(long = "for", value_name = "DURATION", default_value = "24h")]
    #[arg(value_parser = parse_duration)]
    duration: Duration,

    /// URLs or paths, such as '/v1/streams/pixels.gif?campaign=17'; - reads them from standard
    /// input, one to a line
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,
}

/// Prints each URL with its expiry and signature added.
pub fn run(args: Args) -> anyhow::Result<()> {
    let config = load_config_alone(&args.config)?;
    let signers: Vec<_> =
        (0..config.plan.streams.len()).map(|stream| Signer::of(&config, stream)).collect();
    let print_signed = |url: &str| {
        let expiry = (SystemTime::now() + args.duration).duration_since(UNIX_EPOCH)?;
        let signed = sign(&config, &signers, url, expiry.as_secs()).map_err(Usage)?;
        writeln!(io::stdout(), "{signed}").context("cannot print the URL")
    };
    for url in &args.urls {
        if url != "-" {
            print_signed(url)?;
            continue;
        }
        for line in io::stdin().lines() {
            match line.context("cannot read standard input")?.trim() {
                "" => {}
                url => print_signed(url)?,
            }
        }
    }
    Ok(())
}

fn sign(
    config: &Config,
    signers: &[Option<Signer>],
    url: &str,
    expiry_secs: u64,
) -> Result<String, String> {
    if url.contains(|c: char| c == '#' || c.is_whitespace() || c.is_control()) {
        return Err("a URL cannot carry a space or `#`: write `%20` or `%23`".into());
    }
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let (_, last) =
        path.rsplit_once("/v1/streams/").ok_or("the URL's path must end in /v1/streams/NAME")?;
    let name = last.strip_suffix(".gif").unwrap_or(last);
    let stream = config.plan.stream_index(name);
    let stream = stream.ok_or_else(|| format!("the config has no stream `{name}`"))?;
    let signer = signers[stream].as_ref();
    let signer = signer.ok_or_else(|| format!("the config has no `[signing.{name}]`"))?;
    let query = signer.sign(query, expiry_secs).map_err(|error| error.to_string())?;
    Ok(format!("{path}?{query}"))
}
