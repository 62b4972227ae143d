//! Follows log files, and ships each whole line once to a server's `zmq` source.
//!
//! The server stores each position with the lines that it covers, so the shipper keeps nothing that
//! a crash could spoil: every session starts from what the server has.

mod folders;
mod lines;
mod link;
mod log;
mod position;
mod state;
#[cfg(test)]
mod tests;
mod tracker;
mod wire;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use folders::Folders;
use link::{End, Link};
use log::Nanos;
use state::StateFolder;
pub use state::check_name;
use tracker::{Batch, Tracker, Waits};

const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// With many files, an idle shipper rests this many times as long as it looks.
const PAUSE_PER_LOOK: u32 = 9;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What to ship, and where.
pub struct Options {
    /// The source, as `tcp://HOST:PORT`.
    pub to: String,
    /// The stream that it feeds.
    pub stream: String,
    /// A token with the `ingest` scope.
    pub token: Option<String>,
    /// The state folder, which is made if it is missing.
    pub state: PathBuf,
    /// The shipper's name, for a new state folder. See [`check_name`].
    pub name: Option<String>,
    /// The files. See [`check_glob`].
    pub globs: Vec<String>,
    /// How long a file that only repeats the start of another is taken for a copy in the making.
    pub copy_wait: Duration,
    /// How long the position of a file that is gone is kept.
    pub forget_after: Duration,
}

/// Says what is wrong with a glob.
pub fn check_glob(pattern: &str) -> Result<(), &'static str> {
    glob::glob(pattern).map(drop).map_err(|error| error.msg)
}

/// Ships until `stop` is set. It waits out a server that is away, and fails if one refuses it.
pub fn run(options: &Options, stop: &AtomicBool) -> anyhow::Result<()> {
    let state = StateFolder::open(&options.state, options.name.as_deref())?;
    let mut shipper = Shipper {
        options,
        stop,
        context: zmq::Context::new(),
        folders: Folders::new(options.globs.clone()),
        trouble: None,
    };
    loop {
        let Err(end) = shipper.session(&state.name);
        match end {
            End::Stopped => return Ok(()),
            End::Fatal(error) => return Err(error),
            End::Retry(cause) if shipper.trouble.as_ref() == Some(&cause) => {}
            End::Retry(cause) => {
                tracing::warn!("{}: {cause}; trying again", options.to);
                shipper.trouble = Some(cause);
            }
        }
        thread::sleep(RETRY_PAUSE);
    }
}

struct Shipper<'a> {
    options: &'a Options,
    stop: &'a AtomicBool,
    context: zmq::Context,
    folders: Folders,
    /// What was last logged about the server, until it answers again.
    trouble: Option<String>,
}

impl Shipper<'_> {
    fn session(&mut self, name: &str) -> Result<Infallible, End> {
        let (options, context) = (self.options, self.context.clone());
        self.look()?;
        let (mut link, welcome) = Link::open(&context, options, name, &mut || self.look())?;
        tracing::info!("shipping to {} as {name}", options.to);
        self.trouble = None;

        let span = |time: Duration| time.as_nanos().try_into().unwrap_or(Nanos::MAX);
        let waits = Waits { copy: span(options.copy_wait), forget: span(options.forget_after) };
        let mut tracker =
            Tracker::new(welcome.positions, welcome.rules, waits).map_err(End::Fatal)?;
        self.look()?;
        self.folders.recover(tracker.positions());
        loop {
            let start = Instant::now();
            self.look()?;
            let mut batches = tracker.round(&mut self.folders.listing, &bidtally_store::now);
            if batches.is_empty() && link.is_due_a_probe() {
                batches.push(Batch::default());
            }
            if batches.is_empty() {
                thread::sleep((start.elapsed() * PAUSE_PER_LOOK).clamp(PAUSE_MIN, PAUSE_MAX));
            } else {
                link.deliver(batches, &mut || self.look())?;
            }
        }
    }

    /// It goes on while the server is away, so that files are open before rotation takes them.
    fn look(&mut self) -> Result<(), End> {
        if self.stop.load(Ordering::Relaxed) {
            return Err(End::Stopped);
        }
        self.folders.look();
        Ok(())
    }
}
