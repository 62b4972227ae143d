//! `bidtally status`: how a server or its cluster is doing, as short tables.

mod cluster;
mod ledger;
mod page;
mod refusals;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use indicatif::HumanDuration;
use serde_json::Value;

use super::inputs::counted;
use super::remote::{Remote, json_of, printable};
use page::{Page, cell, items};

/// Show how a server or its cluster is doing, and exit with 1 if something is wrong
#[derive(clap::Args)]
pub struct Args {
    /// Print the server's JSON, with its recent `refusals` and a list of `problems`
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

/// Fails if anything is wrong, after printing it.
pub fn run(args: Args) -> Result<()> {
    let mut status = json_of(&args.remote.call("GET", "status").send()?)?;
    ensure!(status["streams"].is_object(), "the reply is not the status of a bidtally server");
    let refused = args.remote.call("GET", "refusals").send().and_then(|reply| json_of(&reply));
    let warning = match refused {
        Ok(list) => {
            status["refusals"] = list["refusals"].clone();
            refusals::warning(&list["refusals"])
        }
        Err(error) => Some(format!("its refusals cannot be read: {error:#}")),
    };
    let Page { mut text, problems } = describe(&status);
    if args.json {
        status["problems"] = problems.clone().into();
        text = format!("{status:#}\n");
    } else if problems.is_empty() {
        let rest = warning.map(|it| format!(" with the server, but {}", printable(&it)));
        text += &format!("\nnothing is wrong{}\n", rest.unwrap_or_default());
    } else {
        text += "\n";
        text.extend(problems.iter().map(|problem| format!("problem: {}\n", printable(problem))));
    }
    // The exit code says the rest, whether or not anyone reads this.
    let _ = io::stdout().write_all(text.as_bytes());
    if !problems.is_empty() {
        bail!("found {}", counted(problems.len() as u64, "problem"));
    }
    Ok(())
}

fn describe(status: &Value) -> Page {
    let (mut page, cluster) = (Page::default(), &status["cluster"]);
    let uptime = HumanDuration(Duration::from_secs(status["uptime_seconds"].as_u64().unwrap_or(0)));
    page.text = match cluster.is_object() {
        true => {
            format!("node {} of the cluster {}", cell(&cluster["node"]), cell(&cluster["name"]))
        }
        false => "a lone node".into(),
    } + &format!(", up for {uptime}\n");
    page.blame("the data folder", &status["errors"]);
    let here = if cluster.is_object() { " here" } else { "" };
    let mut section = |noun: &str, suffix: &str, columns: &[&str]| {
        let named = status[format!("{noun}s")].as_object().into_iter().flatten();
        let mut rows = Vec::new();
        for (name, one) in named {
            let figures = columns.iter().map(|&column| match column {
                "lag" => describe_lag(&one["lag"]),
                _ => cell(&one[column]),
            });
            rows.push([name.clone()].into_iter().chain(figures).collect());
            page.blame(&format!("{noun} {name}"), &one["error"]);
            page.blame(&format!("{noun} {name}"), &one["loss"]);
            if let Some(first) = items(&one["taken"]).first() {
                page.problems.push(format!("{noun} {name}: {}", cell(first)));
            }
        }
        page.table(&[&[format!("{noun}{suffix}").as_str()], columns].concat(), rows);
    };
    section("stream", here, &["accepted", "filtered", "rejected", "refused_requests"]);
    section("lookup", here, &["rows", "misses", "null_keys", "recent_miss"]);
    section("source", here, &["records", "lag"]);
    if cluster.is_object() {
        // They are among this node's errors there.
        page.problems.clear();
        cluster::describe(&mut page, cluster);
    } else {
        section("rollup", "", &["windows", "events"]);
        section("sink", "", &["writes", "failures", "losses", "windows_due", "events_due"]);
    }
    describe_keyed(&mut page, &status["keyed"]);
    describe_held(&mut page, status);
    describe_bad_values(&mut page, &status["streams"], here);
    describe_late_events(&mut page, &status["streams"], here);
    ledger::describe(&mut page, &status["ledger"]);
    refusals::describe(&mut page, &status["refusals"]);
    page.blame("the last reload was refused", &status["reloads"]["error"]);
    page
}

/// A table of the streams that have `dedup`, and one of the joins.
fn describe_keyed(page: &mut Page, keyed: &Value) {
    let all = || keyed.as_object().into_iter().flatten();
    let dedups: &[&str] = &["dedup", "rows", "repeats", "keys"];
    let joins: &[&str] = &["join", "matched", "unmatched", "waiting", "keys"];
    for (is_join, columns) in [(false, dedups), (true, joins)] {
        let rows = all().filter(|(_, one)| one["is_join"] == is_join).map(|(name, one)| {
            [name.clone()].into_iter().chain(columns[1..].iter().map(|it| cell(&one[it]))).collect()
        });
        page.table(columns, rows.collect());
    }
    for (name, one) in all() {
        if let Some(rows @ 1..) = one["unbooked"].as_u64() {
            let (rows, reason) = (counted(rows, "row"), printable(&cell(&one["why_unbooked"])));
            page.text +=
                &format!("\nthe ledger has not taken {rows} of {name}; the last: {reason}\n");
        }
        if let Some(values @ 1..) = one["failed_values"].as_u64() {
            let values = counted(values, "value");
            page.text +=
                &format!("\n{values} in rollups of {name} could not be computed, and are NULL\n");
        }
    }
}

/// What is kept against the config takes disk without end, until an operator decides.
fn describe_held(page: &mut Page, status: &Value) {
    let stores = || items(&status["cluster"]["partitions"]).iter().chain([status]);
    let counts =
        |member| stores().filter_map(move |store: &Value| store.get::<&str>(member)?.as_u64());
    // Each partition has a part of a window, so the most that one holds is a lower bound.
    if let Some(windows @ 1..) = counts("held_windows").max() {
        let least = if status["cluster"].is_object() { "at least " } else { "" };
        page.problems.push(format!(
            "a shortened retention would drop {least}{}; undo it, or see `bidtally expire`",
            counted(windows, "stored window")
        ));
    }
    if let rows @ 1.. = counts("held_events").fold(0, u64::saturating_add) {
        page.problems.push(format!(
            "a sink has left the config without {}; put it back, or see `bidtally expire`",
            counted(rows, "booked event")
        ));
    }
}

/// A row for each field that has had bad values which rejected no record.
fn describe_bad_values(page: &mut Page, streams: &Value, here: &str) {
    let mut rows = Vec::new();
    for (name, stream) in streams.as_object().into_iter().flatten() {
        for (key, fate) in [("bad_values", "NULL"), ("skipped_elements", "skipped")] {
            for (field, count) in stream[key].as_object().into_iter().flatten() {
                rows.push(vec![name.clone(), printable(field), cell(count), fate.into()]);
            }
        }
    }
    page.table(&[format!("stream{here}").as_str(), "field", "bad_values", "became"], rows);
}

/// A row for each rollup that has skipped events which came after its `keep`.
fn describe_late_events(page: &mut Page, streams: &Value, here: &str) {
    let mut rows = Vec::new();
    for (name, stream) in streams.as_object().into_iter().flatten() {
        for (rollup, count) in stream["late_events"].as_object().into_iter().flatten() {
            rows.push(vec![name.clone(), printable(rollup), cell(count)]);
        }
    }
    page.table(&[format!("stream{here}").as_str(), "rollup", "late_events"], rows);
}

fn describe_lag(lag: &Value) -> String {
    match (&lag["items"], lag["seconds"].as_f64()) {
        (Value::Null, Some(seconds)) => format!("{seconds:.0}s"),
        (items, _) => cell(items),
    }
}
