//! Measures a whole process: its user and system time, and its peak resident memory.
//!
//! On Linux a child's peak starts at that of the process that spawned it, and the benchmark
//! holds millions of keys. So a small process in between, `xtask meter`, spawns the program and
//! reads the rusage of its only child. When its standard input closes it sends the program
//! SIGTERM, which also means that no server outlives the benchmark.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const USAGE: &str = "usage.json";
const PID: &str = "pid";
const LOG: &str = "output.log";
const READY_WAIT: Duration = Duration::from_secs(60);
/// From SIGTERM to SIGKILL.
const STOP_WAIT: Duration = Duration::from_secs(120);
/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
const RSS_UNIT_BYTES: u64 = if cfg!(target_os = "macos") { 1 } else { 1024 };

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_rss_bytes: u64,
}

#[derive(clap::Args)]
pub struct Args {
    program: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// The process in between.
pub fn run(args: &Args) -> Result<()> {
    let program = args.program.display();
    let start = Instant::now();
    let child = Command::new(&args.program).args(&args.arguments).stdin(Stdio::null()).spawn();
    let mut child = child.with_context(|| format!("cannot start {program}"))?;
    let id = Pid::from_raw(child.id().try_into()?);
    fs::write(PID, id.to_string())?;
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        kill(id, Signal::SIGTERM).ok();
        thread::sleep(STOP_WAIT);
        kill(id, Signal::SIGKILL).ok();
    });
    let status = child.wait()?;
    ensure!(status.success(), "{program} failed ({status})");

    let used = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let usage = Usage {
        cpu_seconds: (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6,
        wall_seconds: start.elapsed().as_secs_f64(),
        peak_rss_bytes: u64::try_from(used.max_rss())? * RSS_UNIT_BYTES,
    };
    Ok(fs::write(USAGE, serde_json::to_string(&usage)?)?)
}

/// A program that runs under the meter. Dropping it stops the program.
pub struct Metered {
    meter: Child,
    folder: PathBuf,
}

impl Metered {
    /// Starts `command`'s program, arguments and variables in `folder`, where its output is logged.
    pub fn start(command: &Command, folder: &Path) -> Result<Metered> {
        let log = File::create(folder.join(LOG))?;
        let meter = Command::new(env::current_exe()?)
            .arg("meter")
            .arg(command.get_program())
            .arg("--")
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot start the meter")?;
        Ok(Metered { meter, folder: folder.to_owned() })
    }

    /// Waits for a whole line of output that starts with `prefix`, and returns the rest of it.
    pub fn line_after(&mut self, prefix: &str) -> Result<String> {
        let start = Instant::now();
        loop {
            let running = self.meter.try_wait()?.is_none();
            let log = self.log();
            let mut lines = log.split_inclusive('\n');
            if let Some(rest) = lines.find_map(|line| line.strip_prefix(prefix)?.strip_suffix('\n'))
            {
                return Ok(rest.to_owned());
            }
            ensure!(running && start.elapsed() < READY_WAIT, "it never printed {prefix:?}:\n{log}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits for the program to end by itself, with 0.
    pub fn wait(&mut self) -> Result<Usage> {
        // `Child::wait` would close it, which is the signal to stop.
        let _kept_open = self.meter.stdin.take();
        ensure!(self.meter.wait()?.success(), "it printed:\n{}", self.log().trim_end());
        Ok(serde_json::from_slice(&fs::read(self.folder.join(USAGE))?)?)
    }

    /// Sends SIGTERM, and waits for the program to end with 0.
    pub fn terminate(&mut self) -> Result<Usage> {
        self.meter.stdin = None;
        self.wait()
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        // Once the program has ended, its id may be another's.
        ensure!(self.meter.try_wait()?.is_none(), "it has ended:\n{}", self.log().trim_end());
        Ok(kill(self.pid()?, Signal::SIGKILL)?)
    }

    /// User and system time so far. It needs Linux.
    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds_of(format!("/proc/{}", self.pid()?).as_ref())
    }

    /// The same for the thread that has used most.
    pub fn busiest_thread_seconds(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid()?))?;
        // A thread may end before it is read.
        let seconds = threads.filter_map(|thread| cpu_seconds_of(&thread.ok()?.path()).ok());
        seconds.reduce(f64::max).context("it has no thread")
    }

    pub fn pid(&self) -> Result<Pid> {
        Ok(Pid::from_raw(fs::read_to_string(self.folder.join(PID))?.parse()?))
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(LOG)).unwrap_or_default()).into_owned()
    }
}

/// `folder` is that of a process or a thread in `/proc`.
fn cpu_seconds_of(folder: &Path) -> Result<f64> {
    let text = fs::read_to_string(folder.join("stat"));
    let text = text.with_context(|| format!("cannot read {}", folder.display()))?;
    let after_name = text.rsplit(") ").next().unwrap_or_default();
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.meter.stdin = None;
        self.meter.wait().ok();
    }
}
