//! Runs a server's process, and sees that it does not outlive this one.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Reached only by a server that is failing, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(240);
const POLL_EVERY: Duration = Duration::from_millis(50);
const LOG_LINES_SHOWN: usize = 30;

/// Runs a command to its end and returns its standard output, or fails with all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot start `{name}`"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    ensure!(output.status.success(), "`{name}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// How to run one server.
pub struct Launch {
    pub command: Command,
    pub url: String,
    pub ready: Ready,
    /// Asks for a clean end, without waiting for clients to leave.
    pub stop: Signal,
    /// Ends it as a crash would.
    pub kill: Signal,
}

impl Launch {
    pub fn new(command: Command, url: String, ready: Ready) -> Self {
        Self { command, url, ready, stop: Signal::TERM, kill: Signal::KILL }
    }
}

/// How a server shows that it takes requests.
pub enum Ready {
    Logs(&'static str),
    Listens(u16),
    Answers { port: u16, path: &'static str },
}

impl Ready {
    fn holds(&self, log: &str) -> bool {
        match *self {
            Self::Logs(text) => log.contains(text),
            Self::Listens(port) => TcpStream::connect(("127.0.0.1", port)).is_ok(),
            Self::Answers { port, path } => http_status(port, path).is_ok_and(|it| &it == b"200"),
        }
    }
}

fn http_status(port: u16, path: &str) -> Result<[u8; 3]> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").as_bytes())?;
    let mut start = [0; "HTTP/1.0 200".len()];
    socket.read_exact(&mut start)?;
    let [.., hundreds, tens, ones] = start;
    Ok([hundreds, tens, ones])
}

/// It is killed when dropped.
pub struct Process {
    child: Child,
    /// A shell that kills the server and removes its folder if its standard input closes, as it
    /// does when this process ends without dropping anything.
    watchdog: Option<Child>,
    kill: Signal,
    log: PathBuf,
}

impl Process {
    /// Returns once the server is ready. Its output replaces `server.log` in `folder`.
    pub fn start(launch: &mut Launch, folder: &Path) -> Result<Self> {
        let log = folder.join("server.log");
        let file = File::create(&log)?;
        // In groups of their own, so that Ctrl-C reaches neither before the watchdog can act.
        let command = launch.command.current_dir(folder).process_group(0).stdin(Stdio::null());
        let child = command.stdout(file.try_clone()?).stderr(file).spawn()?;
        let mut process = Self { child, watchdog: None, kill: launch.kill, log };

        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", r#"read -r _; kill "-$1" "$2"; sleep 2; rm -rf "$3""#, "watchdog"]);
        watchdog.args([launch.kill.as_raw().to_string(), process.child.id().to_string()]);
        watchdog.arg(folder).process_group(0).stdin(Stdio::piped());
        process.watchdog = Some(watchdog.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        process.wait_until(|log| launch.ready.holds(log))?;
        Ok(process)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a condition, which is shown the log, and fails if the server exits first.
    pub fn wait_until(&mut self, is_true: impl Fn(&str) -> bool) -> Result<()> {
        let start = Instant::now();
        while !is_true(&self.log()) {
            if let Some(status) = self.child.try_wait()? {
                self.dismiss_watchdog();
                bail!("it exited ({status}):\n{}", self.end_of_log());
            }
            ensure!(start.elapsed() < PATIENCE, "it took too long:\n{}", self.end_of_log());
            thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its id may be another process's.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), signal)?;
        }
        Ok(())
    }

    pub fn end(mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        let start = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(start.elapsed() < PATIENCE, "it does not stop:\n{}", self.end_of_log());
            thread::sleep(POLL_EVERY);
        }
        Ok(())
    }

    fn end_of_log(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    fn dismiss_watchdog(&mut self) {
        if let Some(mut watchdog) = self.watchdog.take() {
            watchdog.kill().ok();
            watchdog.wait().ok();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.kill).ok();
        self.dismiss_watchdog();
        self.child.wait().ok();
    }
}
