//! `bidtally resend`: has a running server write stored windows to a sink again.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::Usage;
use super::inputs::counted;
use super::remote::{Remote, json_of, printable, refusal};

const POLL: Duration = Duration::from_millis(250);
/// A sink that shows an error is given up on once it has taken no window for this long.
const STALL_MAX: Duration = Duration::from_secs(10);
/// Longer than the server waits for a partition.
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// Have a running server write its stored windows to a sink again, and wait until it has
#[derive(clap::Args)]
pub struct Args {
    /// The name in `[sinks.NAME]`
    #[arg(value_name = "SINK")]
    sink: String,

    /// Only this rollup's windows
    #[arg(long, value_name = "NAME")]
    rollup: Option<String>,

    /// Only windows that start at or after this: a time, a date, or how long ago, as -1h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,

    /// Only windows that start before this
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,

    /// Send nothing, and end the report of booked events that the sink has lost
    #[arg(long, conflicts_with_all = ["rollup", "from", "to"])]
    accept_loss: bool,

    #[command(flatten)]
    remote: Remote,
}

/// It succeeds only once the sink has the windows.
pub fn run(Args { sink, rollup, from, to, accept_loss, remote }: Args) -> Result<()> {
    let order = json!({ "sink": sink, "rollup": rollup, "from": from, "to": to, "accept_loss": accept_loss });
    let reply =
        remote.call("POST", "resend").timeout(SILENCE_MAX).body(order.to_string()).send()?;
    ensure!(!matches!(reply.status, 400 | 404), Usage(refusal(&reply).to_string()));
    let report = json_of(&reply)?;
    let number = |name| report[name].as_u64().context("the reply is not that of a bidtally server");
    let said = match (accept_loss, number("lost_events")?, number("windows")?) {
        (true, 0, _) => format!("the sink {sink} has no loss to accept"),
        (true, events, _) => format!("accepted the loss of up to {}", counted(events, "event")),
        (false, _, 0) => format!("no stored window of the sink {sink} was selected"),
        (false, _, windows) => {
            wait(&remote, &sink)?;
            format!("wrote {} to the sink {sink} again", counted(windows, "window"))
        }
    };
    let _ = writeln!(io::stderr(), "{said}");
    Ok(())
}

fn wait(remote: &Remote, sink: &str) -> Result<()> {
    let path = format!("resend?sink={}", utf8_percent_encode(sink, NON_ALPHANUMERIC));
    let (mut last_left, mut last_moved) = (0, Instant::now());
    loop {
        let reply = remote.call("GET", &path).timeout(SILENCE_MAX).send();
        let progress = reply.and_then(|reply| json_of(&reply));
        let progress =
            progress.context("the server has the order, but cannot say how far it is")?;
        let left = progress["left"].as_u64().context("the reply lacks `left`")?;
        if left == 0 {
            return Ok(());
        }
        if std::mem::replace(&mut last_left, left) != left {
            last_moved = Instant::now();
        }
        if let Some(error) = progress["error"].as_str().filter(|_| last_moved.elapsed() > STALL_MAX)
        {
            let (left, error) = (counted(left, "window"), printable(error));
            bail!("the sink {sink} still lacks {left}, and the server keeps trying: {error}");
        }
        thread::sleep(POLL);
    }
}
