//! `bidtally expire`: shows what only an earlier config still keeps, and lets it go.

use anyhow::{Result, ensure};

use super::inputs::counted;
use super::remote::{Remote, json_of, printable};
use super::{Usage, print};

/// Show the windows and events that a change of config would drop, and with --yes drop them
#[derive(clap::Args)]
pub struct Args {
    /// Only the windows of this rollup
    #[arg(long, value_name = "NAME")]
    rollup: Option<String>,

    /// Only the booked events that are kept for sinks which have left the config
    #[arg(long)]
    events: bool,

    /// Drop them for good
    #[arg(long)]
    yes: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn run(Args { rollup, events, yes, remote }: Args) -> Result<()> {
    let mut path = format!("expire?events={events}&confirm={yes}");
    if let Some(name) = rollup {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        ensure!(is_plain, Usage("a rollup's name has only letters, digits, `_` and `-`".into()));
        path += &format!("&rollup={name}");
    }
    let held = json_of(&remote.call("POST", &path).send()?)?;
    ensure!(held["confirmed"] == yes, "the reply is not that of a bidtally server");
    let (verb, mut lines) = (if yes { "dropping" } else { "would drop" }, Vec::new());
    for (name, one) in held["rollups"].as_object().into_iter().flatten() {
        let [windows, events] = [("windows", "window"), ("events", "event")]
            .map(|(member, noun)| counted(one[member].as_u64().unwrap_or(0), noun));
        let [promised, wanted] = ["promised", "wanted"].map(|it| one[it].as_str().unwrap_or("?"));
        lines.push(format!(
            "{name}: {verb} {windows} with {events} now, and the rest after {wanted} in place of \
             {promised}"
        ));
    }
    if let Some(rows @ 1..) = held["booked_events"].as_u64() {
        lines.push(format!("{verb} {} that a removed sink lacks", counted(rows, "booked event")));
    }
    if lines.is_empty() {
        lines.push("nothing is kept beyond what the config says".into());
    } else if !yes {
        lines.push("nothing has changed; pass --yes to drop them for good".into());
    }
    print(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))))
}
