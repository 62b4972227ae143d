//! `bidtally ship`: follows log files, and ships their lines to a server's `zmq` source.

use std::path::PathBuf;
use std::time::Duration;

use bidtally_plan::parse_duration;
use tracing::Level;

use super::Usage;

/// Follow log files, and ship each line once over ZeroMQ
#[derive(clap::Args)]
#[cfg_attr(not(feature = "zmq"), allow(dead_code, reason = "the help stays in every build"))]
pub struct Args {
    /// The server's `zmq` source
    #[arg(long, value_name = "tcp://HOST:PORT", value_parser = parse_address)]
    to: String,

    /// The stream that the source feeds
    #[arg(long, value_name = "NAME")]
    stream: String,

    /// A folder of this shipper's own, for its name and a lock
    #[arg(long, value_name = "DIR")]
    state: PathBuf,

    /// The files, rotated ones included. Quote each, so that the shell leaves it alone
    #[arg(value_name = "GLOB", required = true)]
    globs: Vec<String>,

    /// A file that holds a token with the ingest scope [default: the variable BIDTALLY_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// What the server keeps its positions under [default: made from the machine and --state]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,

    /// How long a file that only repeats the start of another is held back as a possible copy
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    copy_wait: Duration,

    /// How long the position of a file that is gone is kept
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration)]
    forget_after: Duration,

    /// The least serious messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "BIDTALLY_LOG", default_value = "info")]
    log: Level,
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    let parts = text.strip_prefix("tcp://").and_then(|rest| rest.rsplit_once(':'));
    let is_valid = parts.is_some_and(|(host, port)| {
        !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0)
    });
    is_valid.then(|| text.to_owned()).ok_or("write it like tcp://127.0.0.1:5555")
}

/// Ships until SIGTERM or SIGINT.
#[cfg(feature = "zmq")]
pub fn run(args: Args) -> anyhow::Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering};

    use bidtally_ship::{Options, check_glob, check_name};
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    static STOP: AtomicBool = AtomicBool::new(false);

    let Args { to, stream, state, globs, token_file, name, copy_wait, forget_after, log } = args;
    for glob in &globs {
        check_glob(glob).map_err(|cause| Usage(format!("`{glob}` is no glob: {cause}")))?;
    }
    name.as_deref().map(check_name).transpose().map_err(|cause| Usage(cause.into()))?;
    let token = match token_file {
        Some(path) => Some(super::read_text("token file", &path)?),
        None => std::env::var("BIDTALLY_TOKEN").ok(),
    };
    let token = token.map(|token| token.trim().to_owned());

    super::log::start(super::log::Format::Text, log)?;
    super::serve::on_signal(|| STOP.store(true, Ordering::Relaxed))?;
    // Each file stays open. If this fails, those past the limit are logged as unreadable.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let options = Options { to, stream, token, state, name, globs, copy_wait, forget_after };
    bidtally_ship::run(&options, &STOP)
}

/// Says which feature it needs.
#[cfg(not(feature = "zmq"))]
pub fn run(_: Args) -> anyhow::Result<()> {
    let cause = "this build of bidtally lacks the Cargo feature `zmq`, which `ship` needs; \
                 build it with `--features zmq`, or with `--all-features`";
    Err(Usage(cause.into()).into())
}
