//! What `run` and `check` share: naming files and times, and saying what became of the records.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bidtally_batch::{Input, Summary};
use bidtally_decode::Cause;
use bidtally_expr::{Nanos, TimeFormat, nearest};
use bidtally_plan::Plan;
pub use bidtally_store::now;
use indicatif::HumanCount;

use super::Usage;

/// Reads `[STREAM=]PATH`. A path may hold `=` too, as `date=2026-01-05/log.gz` does.
pub fn parse_input(plan: &Plan, argument: &OsStr) -> Result<Input, Usage> {
    let streams = || plan.input_streams().iter().map(|stream| stream.name.as_str());
    let named = argument.as_bytes().iter().position(|&byte| byte == b'=').map(|at| {
        let (name, path) = argument.as_bytes().split_at(at);
        (String::from_utf8_lossy(name), OsStr::from_bytes(&path[1..]))
    });
    let (stream, path) = match named {
        Some((name, path)) if let Some(stream) = plan.stream_index(&name) => (stream, path),
        Some((name, path)) if !Path::new(argument).exists() && names_a_file(path) => {
            return Err(Usage(unknown("stream", &name, streams())));
        }
        _ if plan.input_streams().len() == 1 => (0, argument),
        _ => {
            return Err(Usage(format!(
                "the config has several streams ({}), so name one before each file, as in `{}={}`",
                streams().collect::<Vec<_>>().join(", "),
                plan.streams[0].name,
                argument.display(),
            )));
        }
    };
    if path.is_empty() {
        return Err(Usage(format!("`{}` names no file", argument.display())));
    }
    Ok(Input { stream, path: (path != "-").then(|| path.into()) })
}

fn names_a_file(path: &OsStr) -> bool {
    path == "-" || Path::new(path).exists()
}

/// The message for a name that the config does not have. `kind` is such as "stream".
pub fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let help = match nearest(name, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "the config has none".to_owned(),
        None => format!("the config has {}", known.join(", ")),
    };
    format!("unknown {kind} `{}`; {help}", name.escape_debug())
}

/// Reads `--at`.
pub fn parse_time(text: &str) -> Result<Nanos, &'static str> {
    let time = TimeFormat::default().parse(text.as_bytes());
    time.ok_or("expected a time such as 2026-01-05T12:00:00Z")
}

/// A count and its noun: `1 record`, `1,200 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A line for each of the first rejects, and then a line of counts.
pub fn describe_summary(summary: &Summary, inputs: &[Input]) -> String {
    let mut text = String::new();
    for (input, reject) in &summary.rejects {
        text += &format!("{}:{}: {}\n", inputs[*input].name(), reject.line, reject.reason);
    }
    let counts = summary.counts;
    let unlisted = counts.rejected() - summary.rejects.len() as u64;
    if unlisted > 0 {
        text += &format!("... and {}\n", counted(unlisted, "more reject"));
    }
    text += &format!(
        "{}: {} accepted, {} filtered, {} rejected",
        counted(counts.accepted + counts.filtered + counts.rejected(), "record"),
        HumanCount(counts.accepted),
        HumanCount(counts.filtered),
        HumanCount(counts.rejected()),
    );
    let causes = Cause::ALL.iter().zip(counts.rejected_by_cause).filter(|(_, count)| *count > 0);
    let causes: Vec<_> =
        causes.map(|(cause, count)| format!("{}: {}", cause.name(), HumanCount(count))).collect();
    if !causes.is_empty() {
        text += &format!(" ({})", causes.join(", "));
    }
    text
}
