//! `bidtally query`: asks a running server for a rollup's rows, or for the list of rollups.

mod gaps;
mod period;
mod rows;
mod table;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bidtally_client::http::{Call, Reply};
use bidtally_plan::{format_duration, parse_duration};
use clap::builder::NonEmptyStringValueParser;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::remote::{Remote, json_of};
use super::{Usage, print};

/// The server's own default.
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
/// On top of the server's time, so that its own error comes first and a large answer can arrive.
const TRANSFER_TIME_MAX: Duration = Duration::from_secs(30);

/// Print a rollup's rows from a running server, or list its rollups
#[derive(clap::Args)]
pub struct Args {
    /// The rollup to read. Without one, the rollups are listed
    #[arg(value_name = "ROLLUP", value_parser = NonEmptyStringValueParser::new())]
    rollup: Option<String>,

    /// Take windows from this time: RFC 3339, a date, Unix time, now, -90m or closed-15m
    #[arg(long, value_name = "TIME", requires = "rollup", allow_hyphen_values = true)]
    from: Option<String>,

    /// Take windows that start before this
    #[arg(long, value_name = "TIME", requires = "rollup", allow_hyphen_values = true)]
    to: Option<String>,

    /// Regroup window_start into windows of this length, such as 1h, 1d or 1mo
    #[arg(long, value_name = "LENGTH", requires = "rollup")]
    step: Option<String>,

    /// The IANA zone of --step and of dates [default: the rollup's]
    #[arg(long, value_name = "ZONE", requires = "rollup")]
    timezone: Option<String>,

    /// Give zeros where a group has no row. --fill=7d looks back that far for groups, and not 24h
    #[arg(long, value_name = "DURATION", requires = "rollup")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    fill: Option<String>,

    /// A SQL condition on window_start, the keys and the measures
    #[arg(long = "where", value_name = "SQL", requires = "rollup", allow_hyphen_values = true)]
    filter: Option<String>,

    /// The keys to keep, or window_start, between commas. An empty list gives the grand total
    #[arg(long, value_name = "COLUMNS", requires = "rollup")]
    by: Option<String>,

    /// Test the measures of --where on the totals of these keys, and keep those groups' rows
    #[arg(long, value_name = "KEYS", requires = "rollup")]
    per: Option<String>,

    /// The columns to sort by, between commas. -spend descends
    #[arg(long, value_name = "COLUMNS", requires = "rollup", allow_hyphen_values = true)]
    order: Option<String>,

    /// Print only the first rows
    #[arg(long, value_name = "N", requires = "rollup")]
    limit: Option<u64>,

    /// How to print the answer
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    format: Format,

    /// In CSV, put a ' before text that a spreadsheet would run [default: true]
    #[arg(long, value_name = "BOOL", requires = "rollup")]
    escape_formulas: Option<bool>,

    /// In a cluster, print what there is even if a partition is missing. It still exits with 1
    #[arg(long, requires = "rollup")]
    partial: bool,

    /// How long the server may take, up to 5m [default: 30s]
    #[arg(long, value_name = "DURATION", requires = "rollup", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Prometheus,
}

/// Fails if the answer is partial, after printing it.
pub fn run(args: Args) -> Result<()> {
    let Some(rollup) = &args.rollup else { return list(&args) };
    let patience = args.timeout.unwrap_or(TIMEOUT_DEFAULT).saturating_add(TRANSFER_TIME_MAX);
    let reply = send(args.remote.call("GET", &args.path(rollup)).timeout(patience))?;
    let is_truncated =
        reply.header("bidtally-truncated").context("the reply is not a rollup's rows")? == "true";
    let mut warnings = Vec::new();
    if matches!(args.format, Format::Csv | Format::Prometheus) {
        print_verbatim(&reply)?;
    } else if args.format == Format::Json {
        warnings = rows::warnings_of(&reply.body)?;
        print_verbatim(&reply)?;
    } else {
        let answer = rows::Answer::read(&reply.body)?;
        print(|out| answer.rows.write_aligned(out))?;
        if answer.rows.is_empty() {
            note("no rows");
        } else if is_truncated {
            note("--limit left more rows out");
        }
        warnings = answer.warnings;
    }
    let period = period::Period::of(&reply)
        .context("the reply does not say what period it covers; is the server an older release?")?;
    period.notes().iter().for_each(|line| note(line));
    let mut gaps = gaps::find(&reply);
    gaps.extend(period.gap());
    if !gaps.is_empty() {
        gaps.extend(warnings);
        let lines: Vec<_> = gaps.iter().map(|gap| table::escape(gap)).collect();
        bail!("the answer is partial:\n  {}", lines.join("\n  "));
    }
    Ok(())
}

fn list(args: &Args) -> Result<()> {
    ensure!(args.format != Format::Prometheus, Usage("--format prometheus needs a rollup".into()));
    let reply = send(args.remote.call("GET", "rollups"))?;
    let rollups = rows::of_rollups(&reply.json()?)?;
    match args.format {
        Format::Json | Format::Prometheus => print_verbatim(&reply),
        Format::Csv => print(|out| rollups.write_csv(out)),
        Format::Table => print(|out| rollups.write_aligned(out)),
    }
}

impl Args {
    /// What follows `/v1/`.
    fn path(&self, rollup: &str) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let format = match self.format {
            Format::Table | Format::Json => "json",
            Format::Csv => "csv",
            Format::Prometheus => "prometheus",
        };
        let parameters = [
            ("from", self.from.clone()),
            ("to", self.to.clone()),
            ("step", self.step.clone()),
            ("timezone", self.timezone.clone()),
            ("fill", self.fill.clone()),
            ("where", self.filter.clone()),
            ("by", self.by.clone()),
            ("per", self.per.clone()),
            ("order", self.order.clone()),
            ("limit", self.limit.map(|limit| limit.to_string())),
            ("format", Some(format.into())),
            ("escape_formulas", self.escape_formulas.map(|escapes| escapes.to_string())),
            ("partial", self.partial.then(|| "true".into())),
            ("timeout", self.timeout.map(format_duration)),
        ];
        let given = parameters
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name}={}", encode(&value?))));
        format!("rollups/{}?{}", encode(rollup), given.collect::<Vec<_>>().join("&"))
    }
}

/// Gives only a success.
fn send(call: Call) -> Result<Reply> {
    let reply = call.send()?;
    ensure!(reply.status != 400, Usage(format!("the API answered {}", reply.describe())));
    if !reply.is_success() {
        json_of(&reply)?;
    }
    Ok(reply)
}

/// A program gets the server's bytes. A terminal would obey the control codes among them.
fn print_verbatim(reply: &Reply) -> Result<()> {
    if !io::stdout().is_terminal() {
        return print(|out| out.write_all(&reply.body));
    }
    print(|out| reply.text().lines().try_for_each(|line| writeln!(out, "{}", table::escape(line))))
}

fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
