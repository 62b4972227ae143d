//! `bidtally check`: describes a config and, given a sample, shows what is read from it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread;

use anyhow::{Context, bail};
use bidtally_cluster::Settings;
use bidtally_connect::{open_sinks, open_sources};
use bidtally_decode::Chunk;
use bidtally_engine::ledger::decoder_for;
use bidtally_engine::run::{Input, RunError, Summary};
use bidtally_engine::{NamedSink, NamedSource};
use bidtally_expr::{Batch, Nanos, Value};
use bidtally_plan::{Config, Field, Ledger, Plan, Rollup, Stream, format_duration};
use bidtally_server::{check_certificates, check_peer_ca};
use bidtally_store::RealDisk;
use indicatif::HumanCount;

use super::inputs::{counted, describe_summary, now, parse_input, parse_time};
use super::{Usage, load_config};

const VALUES_SHOWN: usize = 3;
const VALUE_CHARS_MAX: usize = 32;

/// Check a config and, with a sample, show the fields read and the rejects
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

/// Writes no file. It fails if the sample cannot be read, or every record in it is rejected.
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

    let Some(sample) = sample else { return Ok(()) };
    let Sample { summary, seen, rows_by_level } =
        read_sample(&config, &sample, args.at.unwrap_or_else(now))?;
    if summary.counts.accepted > 0 {
        show(&format!("\n{}", describe_fields(&plan.streams[sample.stream], &seen)))?;
        for rollup in &plan.rollups {
            let mut inputs = rollup.inputs.iter().filter(|input| input.stream == sample.stream);
            if inputs.any(|input| rows_by_level[input.level] == 0) {
                show(&format!(
                    "note: the rollup {} found no element: is its `each` right?",
                    rollup.name
                ))?;
            }
        }
    }
    show(&format!("\n{}", describe_summary(&summary, &[sample])))?;
    if summary.counts.all_rejected() {
        bail!("every record of the sample was rejected");
    }
    Ok(())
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

fn describe_config(config: &Config, sources: &[NamedSource], sinks: &[NamedSink]) -> String {
    let (plan, mut lines) = (&config.plan, Vec::new());
    for stream in plan.input_streams() {
        let format = stream.format.describe();
        let fields = counted(stream.fields.len() as u64, "field");
        let time = stream.time.map_or("arrival", |field| &stream.fields[field].name);
        lines.push(format!("stream {}: {format}, {fields}, timed by {time}", stream.name));
    }
    for (source, settings) in sources.iter().zip(&config.sources) {
        let stream = &plan.streams[settings.stream].name;
        lines.push(format!("source {}: {stream} from {}", source.name, source.place));
    }
    lines.extend(plan.ledger.iter().map(|ledger| describe_ledger(config, ledger)));
    lines.extend(plan.rollups.iter().map(|rollup| describe_rollup(plan, rollup)));
    for sink in sinks {
        let (wants, has_ledger) = (sink.wants, plan.ledger.is_some());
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
    lines.join("\n")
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
        format_duration(rollup.windows.length()),
        rollup.windows.zone_name(),
    )
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.map(String::as_str).collect();
    if names.is_empty() { "nothing".to_owned() } else { names.join(", ") }
}

/// What one field held in the accepted records.
#[derive(Clone, Default)]
struct Seen {
    values: u64,
    nulls: u64,
    /// The first values that are not NULL.
    first: Vec<String>,
}

impl Seen {
    fn add(&mut self, field: &Field, batch: &Batch) {
        for row in 0..batch.rows(field.column.level).len() {
            match batch.get(&field.column, row) {
                Value::Null => self.nulls += 1,
                value => {
                    self.values += 1;
                    if self.first.len() < VALUES_SHOWN {
                        self.first.push(spell(value));
                    }
                }
            }
        }
    }
}

/// Strings are quoted and escaped, so that none can act on a terminal.
fn spell(value: Value) -> String {
    let Value::String(text) = value else { return value.to_string() };
    let start: String = text.chars().take(VALUE_CHARS_MAX).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

struct Sample {
    summary: Summary,
    /// By field.
    seen: Vec<Seen>,
    /// Records, and then the elements of each array.
    rows_by_level: Vec<usize>,
}

fn read_sample(config: &Config, input: &Input, at: Nanos) -> Result<Sample, RunError> {
    let plan = &config.plan;
    let fields = &plan.streams[input.stream].fields;
    let (mut summary, mut seen) = (Summary::default(), vec![Seen::default(); fields.len()]);
    let mut rows_by_level = vec![0; plan.streams[input.stream].levels.len()];
    let bytes_read = AtomicU64::new(0);
    let mut chunks = input.open(plan, &bytes_read)?;
    let mut decoder = decoder_for(plan, input.stream, &config.price_keys);
    let mut chunk = Chunk::default();
    while chunks.next(&mut chunk).map_err(|error| input.error(error))? {
        let report = decoder.chunk(&chunk, input.origin(at), &mut |batch| {
            fields.iter().zip(&mut seen).for_each(|(field, seen)| seen.add(field, batch));
            for (level, rows) in rows_by_level.iter_mut().enumerate() {
                *rows += batch.rows(level).len();
            }
        });
        summary.add(0, report);
    }
    Ok(Sample { summary, seen, rows_by_level })
}

fn describe_fields(stream: &Stream, seen: &[Seen]) -> String {
    let mut rows = vec![["field", "type", "values", "NULL", "first values"].map(str::to_owned)];
    for (field, seen) in stream.fields.iter().zip(seen) {
        let first = match seen.values {
            0 => "(none: is its path right?)".to_owned(),
            _ => seen.first.join(", "),
        };
        let [values, nulls] = [seen.values, seen.nulls].map(|count| HumanCount(count).to_string());
        rows.push([field.name.clone(), field.column.ty.to_string(), values, nulls, first]);
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let [name_width, type_width, values_width, nulls_width] =
        std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |[name, ty, values, nulls, first]: &[String; 5]| {
        format!(
            "{name:name_width$}  {ty:type_width$}  {values:>values_width$}  \
             {nulls:>nulls_width$}  {first}"
        )
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
