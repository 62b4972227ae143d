//! `bidtally check`: describes a config and, given a sample, shows what is read from it.

mod rollups;
mod sample;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, bail};
use bidtally_cluster::Settings;
use bidtally_connect::{open_sinks, open_sources};
use bidtally_connector::{NamedSink, NamedSource};
use bidtally_expr::{Column, Lookup, LookupKind, Nanos};
use bidtally_plan::{
    Config, Field, FieldSource, Ledger, Operator, Plan, Rollup, Stream, format_duration,
};
use bidtally_server::{check_certificates, check_peer_ca};
use bidtally_store::RealDisk;

use super::inputs::{counted, now, parse_input, parse_time};
use super::{Usage, load_config};

/// Check a config and, with a sample, show the fields read, each rollup's rows and the rejects
#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// A file of records, compressed or not; - is standard input. STREAM= is needed when the
    /// config has several streams
    #[arg(value_name = "[STREAM=]PATH")]
    sample: Option<OsString>,

    /// The arrival time to assume, such as 2026-01-05T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "sample")]
    at: Option<Nanos>,

    /// Also reach every source and sink, and a cluster's Kafka and state, and say what is wrong with each
    #[arg(long)]
    connect: bool,
}

/// Leaves no file. It fails if the sample cannot be read, or every record in it is rejected.
pub fn run(args: Args) -> anyhow::Result<()> {
    let config = load_config(&args.config)?;
    let plan = &config.plan;
    let mut sinks = open_sinks(&config, Arc::new(RealDisk))?;
    let mut sources = open_sources(&config)?;
    check_certificates(&config.server).map_err(|error| Usage(error.to_string()))?;
    check_peer_ca(&config).map_err(|error| Usage(error.to_string()))?;
    let cluster = Settings::read(&config)?;
    let sample = args.sample.map(|sample| parse_input(plan, &sample)).transpose()?;
    show(&format!(
        "{} is valid\n{}",
        args.config.display(),
        describe_config(&config, &sources, &sinks)
    ))?;
    if let Some(cluster) = &cluster {
        show(&cluster.describe())?;
    }
    if args.connect {
        connect(cluster.as_ref(), &mut sources, &mut sinks)?;
    }

    sample.map_or(Ok(()), |input| sample::report(&config, &input, args.at.unwrap_or_else(now)))
}

/// Tries them all at once, since each that is down takes its whole timeout.
fn connect(
    cluster: Option<&Settings>,
    sources: &mut [NamedSource],
    sinks: &mut [NamedSink],
) -> anyhow::Result<()> {
    thread::scope(|scope| {
        let mut attempts = Vec::new();
        if let Some(cluster) = cluster {
            let kafka = scope.spawn(|| cluster.try_kafka().map_err(|error| error.to_string()));
            let state = scope.spawn(|| cluster.try_state().map_err(|error| error.to_string()));
            attempts.extend([("cluster's Kafka".into(), kafka), ("cluster's state".into(), state)]);
        }
        for NamedSource { name, source, .. } in sources {
            let attempt = scope.spawn(|| source.connect().map_err(|error| error.to_string()));
            attempts.push((format!("source {name}"), attempt));
        }
        for NamedSink { name, sink, .. } in sinks {
            let attempt = scope.spawn(|| sink.connect().map_err(|error| error.to_string()));
            attempts.push((format!("sink {name}"), attempt));
        }
        let mut failures = Vec::new();
        for (name, attempt) in attempts {
            match attempt.join().expect("connecting does not panic") {
                Ok(()) => show(&format!("{name}: connected"))?,
                Err(cause) => failures.push(format!("{name}: {cause}")),
            }
        }
        if failures.is_empty() { Ok(()) } else { bail!("{}", failures.join("\n")) }
    })
}

fn show(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the report"),
    }
}

fn describe_lookup(Lookup { table, columns, .. }: &Lookup) -> String {
    let count = |noun| counted(table.row_count().unwrap_or(0) as u64, noun);
    match table.kind() {
        LookupKind::Exact(key) => format!("{}, by {}", count("row"), columns[key].name),
        LookupKind::Cidr(key) => format!("{}, by {}", count("network"), columns[key].name),
        LookupKind::Regex(key) => format!("{}, by {}", count("pattern"), columns[key].name),
        LookupKind::Mmdb => table.database().map(|it| it.edition()).unwrap_or_default(),
        LookupKind::Uap => format!("{} for user agents", count("rule")),
    }
}

fn describe_config(config: &Config, sources: &[NamedSource], sinks: &[NamedSink]) -> String {
    let (plan, mut lines) = (&config.plan, Vec::new());
    for lookup in &plan.lookups {
        lines.push(format!("lookup {}: {}", lookup.name, describe_lookup(lookup)));
    }
    for stream in plan.input_streams() {
        let format = stream.format.describe();
        let fields = counted(stream.declared_fields().len() as u64, "field");
        let time = stream.time.map_or("arrival", |field| &stream.fields[field].name);
        lines.push(format!("stream {}: {format}, {fields}, timed by {time}", stream.name));
    }
    lines.extend(plan.operators.iter().map(|operator| describe_operator(plan, operator)));
    for (source, settings) in sources.iter().zip(&config.sources) {
        let stream = &plan.streams[settings.stream].name;
        lines.push(format!("source {}: {stream} from {}", source.name, source.place));
    }
    lines.extend(plan.ledger.iter().map(|ledger| describe_ledger(config, ledger)));
    lines.extend(plan.rollups.iter().map(|rollup| describe_rollup(plan, rollup)));
    for sink in sinks {
        let (wants, has_ledger) = (sink.wants, plan.ledger.is_some());
        if let Some(stream) = wants.stream {
            let stream = &plan.streams[stream].name;
            lines.push(format!("sink {}: each row of {stream} to {}", sink.name, sink.place));
            continue;
        }
        let feeds = [(wants.events, "events"), (wants.books, "books"), (wants.devices, "devices")];
        let feeds = feeds.iter().filter(|(is_wanted, _)| *is_wanted && has_ledger);
        let feeds: Vec<_> = feeds.map(|(_, feed)| format!("the ledger's {feed}")).collect();
        let rollups = sink.rollups.iter().map(|&rollup| &plan.rollups[rollup].name);
        let sent = listed(rollups.chain(&feeds));
        lines.push(format!("sink {}: {sent} to {}", sink.name, sink.place));
    }
    let is_sent = |rollup: &usize| sinks.iter().any(|sink| sink.rollups.contains(rollup));
    for rollup in (0..plan.rollups.len()).filter(|rollup| !is_sent(rollup)) {
        lines.push(format!("note: no sink gets the rollup {}", plan.rollups[rollup].name));
    }
    lines.extend(plan.streams.iter().flat_map(fraction_warnings));
    lines.join("\n")
}

/// A division gives a decimal, so `micros / 1000` fits an integer field only by luck.
fn fraction_warnings(stream: &Stream) -> impl Iterator<Item = String> {
    let is_at_risk = |field: &&Field| matches!(&field.source, FieldSource::Expr(expr) if expr.needs_whole_decimal());
    stream.fields.iter().filter(is_at_risk).map(|field| {
        let (name, ty) = (&field.name, field.column.ty);
        format!(
            "warning: field {name} of {}: its expr gives a decimal, and one with a fraction does \
             not fit {ty}; set `type = \"decimal\"`, or round it with `CAST(... AS {ty})`",
            stream.name
        )
    })
}

fn describe_operator(plan: &Plan, operator: &Operator) -> String {
    let name = |stream: usize| &plan.streams[stream].name;
    let fields = |stream: usize, columns: &[Column]| {
        let field =
            |column: &Column| plan.streams[stream].fields.iter().find(|it| it.column == *column);
        listed(columns.iter().filter_map(field).map(|field| &field.name))
    };
    let (key, within) = (fields(operator.source, &operator.key), format_duration(operator.within));
    let Some(join) = &operator.join else {
        return format!(
            "dedup {}: the first record for each {key}, within {within}",
            name(operator.stream)
        );
    };
    let taken = Vec::from_iter(join.taken.iter().map(|(_, column)| *column));
    format!(
        "join {}: {} ({key}) with {} ({}), takes {}, within {within}, waits {}",
        name(operator.stream),
        name(operator.source),
        name(join.with),
        fields(join.with, &join.key),
        fields(operator.stream, &taken),
        format_duration(join.wait),
    )
}

fn describe_ledger(config: &Config, ledger: &Ledger) -> String {
    let terms = &ledger.terms;
    let streams = listed(ledger.streams.iter().map(|&stream| &config.plan.streams[stream].name));
    let mut text = format!("ledger: books {streams} in {}", terms.currency);
    let rates: Vec<_> = terms.rates.iter().map(|(code, rate)| format!("{code} {rate}")).collect();
    if !rates.is_empty() {
        text += &format!(", with rates {}", listed(rates.iter()));
    }
    let durations = [
        ("dedup_for", terms.dedup_for),
        ("click_window", terms.click_window),
        ("view_window", terms.view_window),
        ("action_window", terms.action_window),
        ("hold_for", terms.hold_for),
        ("billing_wait", terms.billing_wait),
        ("bids_for", terms.bids_for),
    ];
    let durations = durations.map(|(key, duration)| format!("{key} {}", format_duration(duration)));
    text += &format!("\nledger: {}", listed(durations.iter()));
    let exchanges: BTreeSet<_> = config.price_keys.iter().map(|key| &key.exchange).collect();
    if !exchanges.is_empty() {
        text += &format!("\nledger: decrypts prices from {}", listed(exchanges.into_iter()));
    }
    text
}

fn describe_rollup(plan: &Plan, rollup: &Rollup) -> String {
    format!(
        "rollup {}: {} of {}, by {}, per {} ({})",
        rollup.name,
        listed(rollup.measures.iter().map(|measure| &measure.name)),
        listed(rollup.inputs.iter().map(|input| &plan.streams[input.stream].name)),
        listed(rollup.keys.iter().map(|key| &key.name)),
        match rollup.windows.slides() {
            true => format!("{}, every {}", rollup.windows.length(), rollup.windows.step()),
            false => rollup.windows.length().to_string(),
        },
        rollup.windows.zone_name(),
    )
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.map(String::as_str).collect();
    if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
}
