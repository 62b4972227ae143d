//! `bidtally run`: counts files, publishes every window, and exits.

mod keyed;
mod losses;
mod period;
mod publish;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, bail};
use bidtally_batch::{Counted, Input, Options, Period, RunError};
use bidtally_connect::files::{Csv, Format};
use bidtally_connect::open_sinks;
use bidtally_expr::Nanos;
use bidtally_plan::{Plan, Rollup};
use bidtally_store::RealDisk;
use bidtally_store::machine::{default_memory_limit, default_threads};
use indicatif::{ProgressBar, ProgressStyle};

use super::backfill::{describe_booked, load_backfill};
use super::inputs::{counted, describe_summary, now, parse_input, parse_time, unknown};
use super::{Usage, findings, load_config};
use losses::MaxRejects;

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

    /// Fail, and publish nothing, if more records than this are rejected or left waiting. A share
    /// applies to each stream
    #[arg(long, value_name = "N|N%", default_value = "1%", conflicts_with = "strict")]
    max_rejects: MaxRejects,

    /// Publish only windows that start at or after this date or time, in each rollup's own zone
    #[arg(long, value_name = "TIME", value_parser = period::check_bound)]
    from: Option<String>,

    /// Publish only windows that start before this date or time
    #[arg(long, value_name = "TIME", value_parser = period::check_bound)]
    to: Option<String>,

    /// Discard the totals that another run or data folder wrote for a window, and publish these.
    /// Far fewer events replace a window only between --from and --to
    #[arg(long)]
    replace: bool,

    /// Say what would be written or replaced, and write nothing
    #[arg(long, conflicts_with = "print")]
    dry_run: bool,
}

/// Counts the inputs. Nothing is published or printed unless all of them could be read.
pub fn run(args: Args) -> anyhow::Result<()> {
    let start = Instant::now();
    let config = load_config(&args.config)?;
    // A fault in a sink's settings should not wait for the counting.
    open_sinks(&config, Arc::new(RealDisk))?;
    let inputs = parse_inputs(&config.plan, &args.inputs)?;
    let plan = Arc::new(plan_to_count(&config.plan, args.print.as_deref())?);
    let periods = period::periods(&plan, args.from.as_deref(), args.to.as_deref())?;
    let threads = args.threads.map(usize::from).or(config.server.threads);
    let publishes = args.print.is_none();
    let mut backfill = load_backfill(&config, args.catalog.as_deref(), &inputs, publishes)?;
    for &stream in config.sinks.iter().filter(|_| publishes).flat_map(|sink| &sink.streams) {
        let times = period::row_times(&plan, stream, args.from.as_deref(), args.to.as_deref())?;
        backfill.row_streams.insert(stream, times);
    }
    let options = Options {
        threads: threads.unwrap_or_else(default_threads),
        memory_limit: config.server.memory_limit.unwrap_or_else(default_memory_limit),
        arrival: args.at.unwrap_or_else(now),
        temp_folder: env::temp_dir(),
        backfill,
    };

    let totals = count_with_progress(plan.clone(), &inputs, &options)?;
    findings::describe(&totals.summary.findings, &plan, &inputs).iter().for_each(|line| say(line));
    say(&describe_summary(&totals.summary, &inputs));
    findings::check_currencies(&totals.summary.findings, &plan, &inputs)?;
    keyed::describe(&totals, &plan, &inputs).iter().for_each(|line| say(line));
    totals.booked.iter().for_each(|booked| say(&describe_booked(booked, &config)));
    check_losses(&totals, &plan, &args)?;
    let left_out = period::describe_left_out(&totals, &plan, &periods);
    left_out.context("cannot read the totals")?.iter().for_each(|line| say(line));

    if args.print.is_some() {
        return match print(&totals, &plan.rollups[0], periods[0]) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            printed => printed.context("cannot print the rollup"),
        };
    }
    if config.sinks.is_empty() {
        say("warning: the config has no sink, so nothing was published; try --print ROLLUP");
        return Ok(());
    }
    let windows = publish::publish(&totals, &config, &args, &periods)?;
    say(&match args.dry_run {
        true => format!("would publish {windows}; this was a dry run, so nothing was written"),
        false => format!("published {windows} in {:.2}s", start.elapsed().as_secs_f64()),
    });
    Ok(())
}

/// Fails if too many records are in no total.
fn check_losses(totals: &Counted, plan: &Plan, args: &Args) -> anyhow::Result<()> {
    let counts = totals.summary.counts;
    if counts.all_rejected() {
        bail!("every record was rejected, so nothing was published");
    }
    if args.strict && counts.rejected() > 0 {
        bail!("{} under --strict, so nothing was published", counted(counts.rejected(), "reject"));
    }
    let waiting = totals.booked.as_ref().map_or(0, |booked| booked.overview.events.waiting);
    let waiting = waiting + totals.decided.iter().map(|it| it.counts.unbooked).sum::<u64>();
    if args.strict && waiting > 0 {
        bail!("{} under --strict, so nothing was published", counted(waiting, "waiting event"));
    }
    args.max_rejects.check(totals, plan)
}

fn parse_inputs(plan: &Plan, arguments: &[OsString]) -> Result<Vec<Input>, Usage> {
    let inputs = arguments.iter().map(|argument| parse_input(plan, argument));
    let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    if inputs.iter().filter(|input| input.path.is_none()).count() > 1 {
        return Err(Usage("standard input (`-`) can be read only once".into()));
    }
    Ok(without_repeats(inputs))
}

/// Keeps the first name of a file that one stream has under several, as overlapping globs give.
fn without_repeats(mut inputs: Vec<Input>) -> Vec<Input> {
    let mut first_names = HashMap::new();
    inputs.retain(|input| {
        let path = input.path.as_deref().unwrap_or(Path::new("/dev/stdin"));
        // A file that cannot be read is reported when it is opened.
        let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { return true };
        let (identity, name) = ((input.stream, file.dev(), file.ino()), input.name());
        let Some(first) = first_names.get(&identity) else {
            first_names.insert(identity, name);
            return true;
        };
        let alias = if *first == name { String::new() } else { format!(", also as {name}") };
        say(&format!("warning: {first} is named twice{alias}; it is counted once"));
        false
    });
    inputs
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
        return bidtally_batch::count(plan, inputs, options, bytes_read);
    }
    thread::scope(|scope| {
        let (_counting, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                bar.set_position(bytes_read.load(Ordering::Relaxed));
            }
            bar.finish_and_clear();
        });
        bidtally_batch::count(plan, inputs, options, bytes_read)
    })
}

fn print(totals: &Counted, rollup: &Rollup, period: Period) -> io::Result<()> {
    let format = Format::Csv(Csv::default());
    let mut out = io::stdout().lock();
    out.write_all(&format.header(rollup))?;
    for window in totals.windows() {
        let window = window?;
        if period.selects(&window) {
            format.write_rows(rollup, window.start, &mut window.totals(), &mut out)?;
        }
    }
    out.flush()
}

/// A closed standard error is no reason to stop.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
