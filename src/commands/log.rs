//! The log of a command that runs for long. A thread of its own writes it to standard error, so
//! that a reader who has stalled holds up nobody. Lines that find no room are dropped and counted.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use anyhow::Context;
use bidtally_store::lock;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use super::json_log;

const WAITING_BYTES_MAX: usize = 1 << 20;
/// How long the process waits for standard error before it goes on or exits without it.
const FLUSH_WAIT_MAX: Duration = Duration::from_secs(2);

static IS_ON: AtomicBool = AtomicBool::new(false);
static BACKLOG: Mutex<Backlog> =
    Mutex::new(Backlog { lines: Vec::new(), bytes: 0, dropped: 0, is_writing: false });
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

struct Backlog {
    lines: Vec<Vec<u8>>,
    bytes: usize,
    /// How many lines have found no room since the writer last looked.
    dropped: u64,
    is_writing: bool,
}

/// Hands each line to the writer's thread.
#[derive(Clone, Copy)]
struct Queue {
    /// The line that tells why the process ends always has room, and is waited for.
    is_last: bool,
}

/// Sends all that `tracing` is told, and any panic, to the log.
pub fn start(format: Format, level: Level) -> anyhow::Result<()> {
    let writer = thread::Builder::new().name("log".into()).spawn(write_lines);
    writer.context("cannot start a thread for the log")?;
    IS_ON.store(true, Ordering::Relaxed);
    let logger = tracing_subscriber::fmt().with_max_level(level).with_target(false);
    // The subscriber would report its own errors straight to standard error.
    let logger = logger.with_writer(Queue { is_last: false }).log_internal_errors(false);
    // It notes each retry, and a failure reaches the log by another way.
    let buckets = if level > Level::INFO { level } else { level.min(Level::WARN) };
    let targets = Targets::new().with_default(level).with_target("object_store", buckets);
    match format {
        Format::Text => logger.finish().with(targets).init(),
        Format::Json => logger.event_format(json_log::turn_on()).finish().with(targets).init(),
    }
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        tracing::error!(thread = thread::current().name(), %backtrace, "{panic}");
    }));
    Ok(())
}

/// Writes the error that ends a command, after any lines that still wait.
pub fn write_last(text: &str) {
    let line = format!("{text}\n");
    // With standard error closed, the exit code is all that can be said.
    let _ = match IS_ON.load(Ordering::Relaxed) {
        true => Queue { is_last: true }.write_all(line.as_bytes()),
        false => io::stderr().write_all(line.as_bytes()),
    };
}

/// Waits a little for the lines so far to be written. No request may wait for its caller.
pub fn flush() {
    let is_busy = |backlog: &mut Backlog| backlog.is_writing || !backlog.lines.is_empty();
    drop(IS_WRITTEN.wait_timeout_while(lock(&BACKLOG), FLUSH_WAIT_MAX, is_busy));
}

fn write_lines() {
    loop {
        let waited = HAS_LINES.wait_while(lock(&BACKLOG), |backlog| backlog.lines.is_empty());
        let mut waiting = waited.unwrap_or_else(PoisonError::into_inner);
        let (lines, dropped) = (mem::take(&mut waiting.lines), mem::take(&mut waiting.dropped));
        (waiting.bytes, waiting.is_writing) = (0, true);
        drop(waiting);
        if dropped > 0 {
            tracing::error!(
                "{dropped} lines of the log were dropped, as standard error was not read"
            );
        }
        // One write for each line keeps it whole in a pipe that other processes write to.
        lines.iter().for_each(|line| _ = io::stderr().write_all(line));
        lock(&BACKLOG).is_writing = false;
        IS_WRITTEN.notify_all();
    }
}

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        *self
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let has = |name| event.fields().field(name).is_some();
        Self { is_last: has("exit_code") || has("backtrace") }
    }
}

impl Write for Queue {
    /// Each call has one whole line.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut waiting = lock(&BACKLOG);
        if waiting.bytes < WAITING_BYTES_MAX || self.is_last {
            waiting.bytes += line.len();
            waiting.lines.push(line.to_vec());
        } else {
            waiting.dropped += 1;
        }
        drop(waiting);
        HAS_LINES.notify_one();
        if self.is_last {
            flush();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
