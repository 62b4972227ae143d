//! `bidtally run`: counts files, publishes every window, and exits.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail};
use bidtally_connect::files::{Csv, Format};
use bidtally_connect::open_sinks;
use bidtally_engine::run::{self, Counted, Input, Options, Publication, RunError};
use bidtally_engine::{default_memory_limit, default_threads, random_seed};
use bidtally_expr::Nanos;
use bidtally_plan::{Config, Plan, Rollup};
use bidtally_store::RealDisk;
use indicatif::{ProgressBar, ProgressStyle};

use super::backfill::{describe_booked, load_backfill};
use super::inputs::{counted, describe_summary, now, parse_input, parse_time, unknown};
use super::{Usage, findings, load_config};

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Count files, publish every window and exit
#[derive(clap::Args)]
pub struct Args {
    /// The config file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Files to count, compressed or not; - is standard input. STREAM= is needed when the config
    /// has several streams
    #[arg(value_name = "[STREAM=]PATH", required = true)]
    inputs: Vec<OsString>,

    /// Threads to count with [default: the config's, or all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// Write this rollup to standard output as CSV, and nothing to the sinks
    #[arg(long, value_name = "ROLLUP")]
    print: Option<String>,

    /// The arrival time to assume, such as 2026-01-05T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Nanos>,

    /// The accounts and campaigns to book the ledger's streams under, in TOML
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,

    /// Fail, and publish nothing, if any record is rejected or any ad event is left waiting
    #[arg(long)]
    strict: bool,

    /// Publish over windows that another run or data folder wrote
    #[arg(long)]
    replace: bool,
}

/// Counts the inputs. Nothing is published or printed unless all of them could be read.
pub fn run(args: Args) -> anyhow::Result<()> {
    let start = Instant::now();
    let config = load_config(&args.config)?;
    // A fault in a sink's settings should not wait for the counting.
    open_sinks(&config, Arc::new(RealDisk))?;
    let inputs = parse_inputs(&config.plan, &args.inputs)?;
    let plan = Arc::new(plan_to_count(&config.plan, args.print.as_deref())?);
    let threads = args.threads.map(usize::from).or(config.server.threads);
    let options = Options {
        threads: threads.unwrap_or_else(default_threads),
        memory_limit: config.server.memory_limit.unwrap_or_else(default_memory_limit),
        arrival: args.at.unwrap_or_else(now),
        temp_folder: env::temp_dir(),
        backfill: load_backfill(&config, args.catalog.as_deref(), &inputs, args.print.is_none())?,
    };

    let totals = count_with_progress(plan.clone(), &inputs, &options)?;
    findings::describe(&totals.summary.findings, &plan, &inputs).iter().for_each(|line| say(line));
    say(&describe_summary(&totals.summary, &inputs));
    findings::check_currencies(&totals.summary.findings, &plan, &inputs)?;
    totals.booked.iter().for_each(|booked| say(&describe_booked(booked, &config)));
    let counts = totals.summary.counts;
    if counts.all_rejected() {
        bail!("every record was rejected, so nothing was published");
    }
    if args.strict && counts.rejected() > 0 {
        bail!("{} under --strict, so nothing was published", counted(counts.rejected(), "reject"));
    }
    let waiting = totals.booked.as_ref().map_or(0, |booked| booked.overview.events.waiting);
    if args.strict && waiting > 0 {
        bail!("{} under --strict, so nothing was published", counted(waiting, "waiting event"));
    }

    if args.print.is_some() {
        return match print(&totals, &plan.rollups[0]) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            printed => printed.context("cannot print the rollup"),
        };
    }
    if config.sinks.is_empty() {
        say("warning: the config has no sink, so nothing was published; try --print ROLLUP");
        return Ok(());
    }
    let windows = publish(&totals, &config, args.replace)?;
    say(&format!("published {windows} in {:.2}s", start.elapsed().as_secs_f64()));
    Ok(())
}

fn parse_inputs(plan: &Plan, arguments: &[OsString]) -> Result<Vec<Input>, Usage> {
    let inputs = arguments.iter().map(|argument| parse_input(plan, argument));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    if inputs.iter().filter(|input| input.path.is_none()).count() > 1 {
        return Err(Usage("standard input (`-`) can be read only once".into()));
    }
    Ok(inputs)
}

/// Leaves out the rollups that will not be printed. The same records are rejected either way.
fn plan_to_count(plan: &Plan, printed: Option<&str>) -> Result<Plan, Usage> {
    let mut plan = plan.clone();
    if let Some(name) = printed {
        let known = plan.rollups.iter().map(|rollup| rollup.name.as_str());
        let index = plan.rollup_index(name).ok_or_else(|| Usage(unknown("rollup", name, known)))?;
        plan.rollups = vec![plan.rollups.swap_remove(index)];
    }
    Ok(plan)
}

/// The bar shows only on a terminal.
fn count_with_progress(
    plan: Arc<Plan>,
    inputs: &[Input],
    options: &Options,
) -> Result<Counted, RunError> {
    let total_bytes = inputs.iter().map(Input::size).sum::<Result<Option<u64>, _>>()?;
    let (bar, template) = match total_bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read, {bytes_per_sec}"),
    };
    bar.set_style(ProgressStyle::with_template(template).expect("both templates are well formed"));
    let bytes_read = &AtomicU64::new(0);
    if bar.is_hidden() {
        return run::count(plan, inputs, options, bytes_read);
    }
    thread::scope(|scope| {
        let (_counting, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                bar.set_position(bytes_read.load(Ordering::Relaxed));
            }
            bar.finish_and_clear();
        });
        run::count(plan, inputs, options, bytes_read)
    })
}

fn print(totals: &Counted, rollup: &Rollup) -> io::Result<()> {
    let format = Format::Csv(Csv::default());
    let mut out = io::stdout().lock();
    out.write_all(&format.header(rollup))?;
    for window in totals.windows() {
        let window = window?;
        format.write_rows(rollup, window.start, &mut window.totals(), &mut out)?;
    }
    out.flush()
}

/// Returns what was published, in words.
fn publish(totals: &Counted, config: &Config, replace: bool) -> anyhow::Result<String> {
    let sinks = (0..totals.threads()).map(|_| open_sinks(config, Arc::new(RealDisk)));
    let mut sinks = sinks.collect::<Result<Vec<_>, _>>()?;
    let writer = &format!("run-{:016x}", random_seed());
    let published = totals.publish(&mut sinks, Publication { writer, now: now(), replace })?;

    let by_rollup = config.plan.rollups.iter().zip(&published.windows);
    let by_rollup = by_rollup.filter(|(_, windows)| **windows > 0);
    let mut parts: Vec<_> = by_rollup
        .map(|(rollup, windows)| format!("{} of {}", counted(*windows, "window"), rollup.name))
        .collect();
    parts.extend((published.events > 0).then(|| counted(published.events, "booked event")));
    Ok(if parts.is_empty() { "no window".to_owned() } else { parts.join(", ") })
}

/// A closed standard error is no reason to stop.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
