//! `bidtally serve` under the meter, with the release binary's own load generator to drive it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use bidtally_load::Report;

use crate::meter::{Metered, Usage};
use crate::project;

const READY: &str = "bidtally: ready ";
const FLUSH_WAIT: Duration = Duration::from_secs(600);

pub struct Server {
    pub addresses: Addresses,
    process: Metered,
}

/// Where a server listens.
pub struct Addresses {
    bidtally: PathBuf,
    pub ingest: String,
    pub api: String,
}

/// Writes a config of `plan` on free loopback ports, and returns the command that serves it.
pub fn command(bidtally: &Path, plan: &str, server_keys: &str, folder: &Path) -> Result<Command> {
    let config = folder.join("config.toml");
    let listeners = "ingest_listen = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'";
    fs::write(&config, format!("{plan}\n[server]\n{listeners}\n{server_keys}\n"))?;
    let mut serve = Command::new(bidtally);
    serve.args(["serve", "-c"]).arg(config);
    Ok(serve)
}

impl Server {
    pub fn start(bidtally: &Path, plan: &str, server_keys: &str, folder: &Path) -> Result<Self> {
        Self::start_as(&command(bidtally, plan, server_keys, folder)?, folder)
    }

    /// Its log and its usage go to `folder`.
    pub fn start_as(serve: &Command, folder: &Path) -> Result<Self> {
        let (mut process, bidtally) =
            (Metered::start(serve, folder)?, serve.get_program().as_ref());
        let addresses = Addresses::parse(bidtally, &process.line_after(READY)?)?;
        Ok(Self { addresses, process })
    }

    /// Flushes, stops the server, and says what it used from start to exit.
    pub fn finish(self) -> Result<Usage> {
        self.addresses.flush()?;
        self.terminate()
    }

    /// The same with no flush.
    pub fn terminate(mut self) -> Result<Usage> {
        self.process.terminate()
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Result<()> {
        self.process.kill()
    }

    pub fn pid(&self) -> Result<nix::unistd::Pid> {
        self.process.pid()
    }

    /// User and system time so far.
    pub fn cpu_seconds(&self) -> Result<f64> {
        self.process.cpu_seconds()
    }

    /// The share of that time which its busiest thread has used.
    pub fn busiest_thread_share(&self) -> Result<f64> {
        Ok(self.process.busiest_thread_seconds()? / self.process.cpu_seconds()?)
    }
}

impl Addresses {
    /// `ready` is the server's line that names them.
    pub fn parse(bidtally: &Path, ready: &str) -> Result<Self> {
        let origin = |prefix| {
            let url = ready.split_whitespace().find_map(|word| word.strip_prefix(prefix));
            url.map(str::to_owned).with_context(|| format!("no {prefix} in {ready:?}"))
        };
        Ok(Self { bidtally: bidtally.into(), ingest: origin("ingest=")?, api: origin("api=")? })
    }

    /// `bidtally load`, since xtask itself is barely optimised. `flags` are split at spaces.
    pub fn load_command(&self, flags: &str, bodies: &Path) -> Command {
        self.load_command_at(&self.ingest, flags, bodies)
    }

    fn load_command_at(&self, url: &str, flags: &str, bodies: &Path) -> Command {
        let mut load = Command::new(&self.bidtally);
        load.args(["load", url, "--json"]).args(flags.split_whitespace());
        load.arg("--bodies").arg(bodies).env_remove("BIDTALLY_TOKEN");
        load
    }

    /// Runs a load in which some requests may fail.
    pub fn load(&self, flags: &str, bodies: &Path) -> Result<Report> {
        self.load_at(&self.ingest, flags, bodies)
    }

    fn load_at(&self, url: &str, flags: &str, bodies: &Path) -> Result<Report> {
        let output = project::output(&mut self.load_command_at(url, flags, bodies))?;
        serde_json::from_str(&output).context("the load generator gave no report")
    }

    /// Runs a load that must all succeed.
    pub fn load_all(&self, flags: &str, bodies: &Path) -> Result<Report> {
        self.load_all_at(&self.ingest, flags, bodies)
    }

    /// Runs a load that must all succeed, at a URL of this server.
    pub fn load_all_at(&self, url: &str, flags: &str, bodies: &Path) -> Result<Report> {
        let report = self.load_at(url, flags, bodies)?;
        ensure!(report.failed == 0 && report.succeeded > 0, "some requests failed:\n{report}");
        Ok(report)
    }

    /// Asks again while a large window is still being written.
    pub fn flush(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            let reply = Call::post(format!("{}/v1/flush", self.api)).timeout(FLUSH_WAIT).send()?;
            if reply.is_success() {
                return Ok(());
            }
            let is_writing = reply.describe().contains("still writing");
            ensure!(is_writing && start.elapsed() < FLUSH_WAIT, "flush: {}", reply.describe());
        }
    }

    /// `GET /v1/status`.
    pub fn whole_status(&self) -> Result<serde_json::Value> {
        Call::get(format!("{}/v1/status", self.api)).send()?.json()
    }

    /// A number in `GET /v1/status`, by its JSON pointer.
    pub fn status(&self, pointer: &str) -> Result<u64> {
        let number = self.whole_status()?.pointer(pointer).and_then(serde_json::Value::as_u64);
        number.with_context(|| format!("the status has no {pointer}"))
    }
}
