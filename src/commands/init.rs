//! `bidtally init`: prints a config inferred from a sample, once it has read the sample with it.

mod access_log;
mod csv;
mod derived;
mod draft;
mod generic;
mod names;
mod numbers;
mod openrtb;
mod sample;
mod times;
mod types;
mod verdict;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use bidtally_batch::{Findings, Input, RunError, Summary};
use bidtally_decode::{Decoder, Head};
use bidtally_plan::{Config, DecimalMark, format_size};
use encoding_rs::Encoding;

use super::findings;
use super::inputs::{describe_summary, now};
use draft::{Draft, quoted};
use sample::Sample;

/// Print a working config inferred from a sample of JSON, CSV or an access log
#[derive(clap::Args)]
pub struct Args {
    /// A file of records, compressed or not; - is standard input. Only its first 4 MiB of text
    /// are read
    #[arg(value_name = "SAMPLE")]
    sample: PathBuf,

    /// The sample's encoding, such as windows-1252. A byte-order mark overrides it
    #[arg(long, value_name = "LABEL", default_value = "utf-8", value_parser = parse_encoding)]
    encoding: &'static Encoding,

    /// The decimal mark of a CSV sample [default: detected]
    #[arg(long, value_name = "MARK", value_parser = [".", ","])]
    decimal_mark: Option<String>,
}

/// The config goes to standard output, and what it made of the sample to standard error.
pub fn run(args: Args) -> anyhow::Result<()> {
    let input = Input { stream: 0, path: (args.sample != Path::new("-")).then_some(args.sample) };
    let head = read_head(&input, args.encoding)?;
    let is_utf8 = str::from_utf8(head.text()).is_ok();
    let encoding_help = "the sample is not all UTF-8; name its encoding with --encoding";
    let mark = |text: &str| if text == "." { DecimalMark::Point } else { DecimalMark::Comma };
    let mut sample = Sample::of(&head, args.decimal_mark.as_deref().map(mark))
        .map_err(|cause| if is_utf8 { cause } else { anyhow!("{cause}; {encoding_help}") })
        .with_context(|| format!("cannot infer a config from {}", input.name()))?;
    if args.encoding != encoding_rs::UTF_8 {
        sample.settings.push(format!("encoding = {}", quoted(args.encoding.name())));
    }

    let draft = openrtb::draft(&sample).unwrap_or_else(|| generic::draft(&sample));
    let text = draft.to_toml();
    let (summary, notes) = try_out(&text, &head, &input)?;
    if head.is_partial {
        say(&format!("read the first {} of {}", size_read(), input.name()));
    }
    notes.iter().for_each(|note| say(note));
    say(&describe_summary(&summary, std::slice::from_ref(&input)));
    if !is_utf8 {
        say(&format!("warning: {encoding_help}"));
    }
    let losses = verdict::judge(&summary.counts)?;
    for warning in draft.warnings().iter().chain(&losses) {
        say(&format!("warning: {warning}"));
    }
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        written => written.context("cannot print the config")?,
    }
    say(&next_step(&draft));
    Ok(())
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected an encoding such as utf-16le or windows-1252")
}

fn read_head(input: &Input, encoding: &'static Encoding) -> Result<Head, RunError> {
    input.size()?;
    let head = match &input.path {
        Some(path) => Head::read(File::open(path).map_err(|error| input.error(error))?, encoding),
        None => Head::read(io::stdin(), encoding),
    };
    head.map_err(|error| input.error(error))
}

/// Parses the config as any command would, and reads the sample with it. Returns what became of the
/// records, and a line for each thing that was passed over.
fn try_out(text: &str, head: &Head, input: &Input) -> anyhow::Result<(Summary, Vec<String>)> {
    // No longer a `ConfigError`, since the fault is not in a file of the user's.
    let config = Config::parse(text, Path::new("inferred.toml"), &|_| None)
        .map_err(|error| anyhow!("the config inferred from the sample is not valid:\n{error}"))?;
    let report = Decoder::new(&config.plan, 0).body(&head.body(), input.origin(now()), &mut |_| {});
    let mut report = report.map_err(|error| input.error(error))?;
    let (mut summary, mut found) = (Summary::default(), Findings::default());
    found.inputs.entry(0).or_default().notes = std::mem::take(&mut report.notes);
    summary.add(0, report);
    Ok((summary, findings::describe(&found, &config.plan, std::slice::from_ref(input))))
}

fn size_read() -> String {
    format_size(Head::BYTES_MAX as u64)
}

fn next_step(draft: &Draft) -> String {
    let rollup = &draft.rollups[0].name;
    format!("next: save the config as FILE, and try `bidtally run -c FILE --print {rollup} SAMPLE`")
}

/// A closed standard error is no reason to stop.
fn say(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}
