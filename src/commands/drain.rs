//! `bidtally drain`: retires an edge with nothing left on it, or forgets one that is lost.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bidtally_plan::{format_duration, parse_duration};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::remote::{Remote, json_of, printable};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// The least time between lines that differ only in their figures, and the most between any.
const FIGURES_EVERY: Duration = Duration::from_secs(5);
/// Long enough for a restart, or for a node that was killed to count as silent.
const UNANSWERED_MAX: Duration = Duration::from_secs(60);

/// Retire an edge of a cluster, with nothing left on it
#[derive(clap::Args)]
pub struct Args {
    /// The edge to retire [default: the one at --api]
    #[arg(value_name = "NODE")]
    node: Option<String>,

    /// The edge that takes its sources [default: one that is up, or with --lost none]
    #[arg(long, value_name = "EDGE")]
    to: Option<String>,

    /// Forget a node that is down for good, and lose what it had not sent
    #[arg(long, value_name = "NODE", conflicts_with = "node")]
    lost: Option<String>,

    /// With --lost, hand over even a source of which some records may then count twice
    #[arg(long, requires_all = ["lost", "to"])]
    allow_repeats: bool,

    /// Take an edge's lost data folder out of the status and the alerts, and retire nothing
    #[arg(long, value_name = "NODE", conflicts_with_all = ["node", "lost", "source", "to"])]
    acknowledge: Option<String>,

    /// Move only this source, and retire nothing
    #[arg(long, value_name = "NAME", requires = "to", conflicts_with_all = ["node", "lost"])]
    source: Option<String>,

    /// Stop waiting after this long, and exit with 1. The drain goes on
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    remote: Remote,
}

/// Succeeds only once the server says that nothing is left.
pub fn run(args: Args) -> Result<()> {
    let report = follow(&args)?;
    let lines = match (&args.lost, &args.source) {
        (Some(node), _) => describe_loss(node, &report),
        (_, Some(_)) => describe_moves(&report),
        _ if args.acknowledge.is_some() => vec![describe_progress(&report).0],
        _ => describe_drain(&report),
    };
    for line in lines {
        // The work is done, whether or not anyone reads this.
        let _ = writeln!(io::stdout(), "{}", printable(&line));
    }
    Ok(())
}

/// Repeats the order until it is done, and gives the last reply.
fn follow(args: &Args) -> Result<Value> {
    let node = args.lost.as_ref().or(args.acknowledge.as_ref()).or(args.node.as_ref());
    let lost = args.lost.is_some();
    let mut order = json!({ "node": node, "to": args.to, "source": args.source, "lost": lost });
    if args.acknowledge.is_some() {
        order["acknowledge"] = true.into();
    }
    if args.allow_repeats {
        order["allow_repeats"] = true.into();
    }
    let (start, mut shown) = (Instant::now(), None::<(String, Instant)>);
    let mut answered_at = None;
    loop {
        let outcome = args.remote.call("POST", "drain").body(order.to_string()).send();
        let (state, figures) = match outcome {
            Ok(reply) if reply.status != 503 => {
                let report = json_of(&reply)?;
                if report["done"] == true {
                    return Ok(report);
                }
                // Behind a balancer, the next call may reach another edge.
                order["node"] = report["node"].clone();
                answered_at = Some(Instant::now());
                describe_progress(&report)
            }
            Err(error) if answered_at.is_none() => return Err(error),
            outcome => {
                let cause = outcome.map_or_else(|error| format!("{error:#}"), |it| it.describe());
                if answered_at.unwrap_or(start).elapsed() >= UNANSWERED_MAX {
                    return Err(anyhow::Error::msg(cause))
                        .context("it is not done; run this again");
                }
                (format!("waiting: {cause}"), String::new())
            }
        };
        if shown.as_ref().is_none_or(|(last, at)| *last != state || at.elapsed() >= FIGURES_EVERY) {
            let _ = writeln!(io::stderr(), "{}{figures}", printable(&state));
            shown = Some((state, Instant::now()));
        }
        if let Some(timeout) = args.timeout.filter(|timeout| start.elapsed() >= *timeout) {
            let timeout = format_duration(timeout);
            bail!("it is not done after {timeout}; keep the data folder, and run this again");
        }
        thread::sleep(POLL_EVERY);
    }
}

fn describe_progress(report: &Value) -> (String, String) {
    let mut state = format!("{}: {}", text(&report["node"]), text(&report["stage"]));
    if let Some(error) = report["error"].as_str() {
        state += &format!(": {error}");
    }
    let unsent = report["unsent_bytes"].as_u64().filter(|&bytes| bytes > 0);
    (state, unsent.map(|bytes| format!(" ({} unsent)", HumanBytes(bytes))).unwrap_or_default())
}

fn describe_moves(report: &Value) -> Vec<String> {
    let sources = report["sources"].as_object().into_iter().flatten();
    sources.map(|(name, to)| format!("{} now reads the source {name}", text(to))).collect()
}

fn describe_drain(report: &Value) -> Vec<String> {
    let (node, mut lines) = (text(&report["node"]), describe_moves(report));
    lines.push(format!("{node} is drained: it has sent everything, and takes no more records"));
    if report["is_merger"] == true {
        lines.push("it goes on as a merger until it is stopped".into());
    }
    lines.push("once it is stopped, its data folder can be deleted".into());
    lines
}

fn describe_loss(node: &str, report: &Value) -> Vec<String> {
    let mut lines = vec![format!("{node} is forgotten: no window waits for it")];
    if let Some(bytes) = report["backlog"]["unsent_bytes"].as_u64() {
        lines.push(format!(
            "what it had acknowledged and not sent is lost: up to the {} that it last reported, \
             and whatever it took in the last few seconds before that report or after it, except \
             what its pulled sources still hold",
            HumanBytes(bytes)
        ));
    }
    for source in report["sources"].as_array().into_iter().flatten() {
        let name = text(&source["name"]);
        let is_exact = source["is_exact"] == true;
        let start = match source["has_position"] == true {
            true if is_exact => "from exactly where the counts end",
            true => "from the last position noted, so what was sent after that counts twice",
            false => "as a new source does, since no position was noted",
        };
        let consent = if is_exact { "" } else { " --allow-repeats" };
        lines.push(match source["to"].as_str() {
            Some(to) => format!("{to} reads the source {name} {start}"),
            None => format!(
                "nobody reads the source {name}; `bidtally drain --lost {node} --to EDGE{consent}` \
                 has EDGE read it {start}"
            ),
        });
    }
    lines
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
