//! Reads a sample with a config, and reports its fields, rollups, stray paths and rejects.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::slice;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, bail};
use bidtally_batch::{Input, RunError, Summary};
use bidtally_decode::Chunk;
use bidtally_engine::ledger::decoder_for;
use bidtally_expr::{Batch, Nanos, Value};
use bidtally_plan::{Config, Field, FieldSource, Stream};
use indicatif::HumanCount;
use tempfile::TempDir;

use super::{rollups, show};
use crate::commands::findings;
use crate::commands::inputs::describe_summary;

const VALUES_SHOWN: usize = 3;
const VALUE_CHARS_MAX: usize = 32;

pub fn report(config: &Config, named: &Input, at: Nanos) -> anyhow::Result<()> {
    let copy = if named.size()?.is_none() { Some(copy_pipe(named)?) } else { None };
    let input = copy.as_ref().map_or(named, |(_, input)| input);
    let sample = read_sample(config, input, at).map_err(|error| match error {
        RunError::Input { cause, .. } => named.error(cause),
        other => other,
    })?;
    // Before the rollups read the sample again, which would count the lookups' misses twice.
    let warnings =
        findings::describe(&sample.summary.findings, &config.plan, slice::from_ref(input));
    let warnings: Vec<_> =
        warnings.iter().map(|it| it.replace(&input.name(), &named.name())).collect();
    if sample.summary.counts.accepted > 0 {
        show(&format!("\n{}", describe_fields(&config.plan.streams[input.stream], &sample.seen)))?;
        for paragraph in rollups::describe(config, input, at)? {
            show(&format!("\n{paragraph}"))?;
        }
    }
    if !warnings.is_empty() {
        show(&format!("\n{}", warnings.join("\n")))?;
    }
    show(&format!("\n{}", describe_summary(&sample.summary, slice::from_ref(named))))?;
    if sample.summary.counts.all_rejected() {
        bail!("every record of the sample was rejected");
    }
    Ok(())
}

/// The sample is read more than once, which a pipe cannot be.
fn copy_pipe(pipe: &Input) -> anyhow::Result<(TempDir, Input)> {
    let copy = || -> io::Result<_> {
        let folder = tempfile::Builder::new().prefix("bidtally-sample-").tempdir()?;
        // `_file` stays as it would be: a name that is not UTF-8 gives NULL, as standard input does.
        let name = pipe.path.as_deref().and_then(Path::file_name);
        let path = folder.path().join(name.unwrap_or(OsStr::from_bytes(b"stdin\xff")));
        let mut file = File::create(&path)?;
        match &pipe.path {
            Some(path) => io::copy(&mut File::open(path)?, &mut file)?,
            None => io::copy(&mut io::stdin(), &mut file)?,
        };
        Ok((folder, Input { stream: pipe.stream, path: Some(path) }))
    };
    copy().with_context(|| format!("cannot copy {} to a file in TMPDIR", pipe.name()))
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
pub fn spell(value: Value) -> String {
    let Value::String(text) = value else { return value.to_string() };
    let start: String = text.chars().take(VALUE_CHARS_MAX).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

struct Sample {
    summary: Summary,
    /// By field.
    seen: Vec<Seen>,
}

fn read_sample(config: &Config, input: &Input, at: Nanos) -> Result<Sample, RunError> {
    let plan = &config.plan;
    let fields = &plan.streams[input.stream].fields;
    let (mut summary, mut seen) = (Summary::default(), vec![Seen::default(); fields.len()]);
    summary.findings.of_stream(input.stream, &plan.streams[input.stream]);
    let bytes_read = AtomicU64::new(0);
    let mut chunks = input.open(plan, &bytes_read)?;
    let mut decoder = decoder_for(plan, input.stream, &config.price_keys);
    let mut chunk = Chunk::default();
    while chunks.next(&mut chunk).map_err(|error| input.error(error))? {
        let report = decoder.chunk(&chunk, input.origin(at), &mut |batch| {
            fields.iter().zip(&mut seen).for_each(|(field, seen)| seen.add(field, batch));
            summary.findings.add_batch(input.stream, &plan.streams[input.stream], batch);
        });
        summary.findings.add_chunk(0, &chunk, &report.notes);
        summary.add(0, report);
    }
    Ok(Sample { summary, seen })
}

fn describe_fields(stream: &Stream, seen: &[Seen]) -> String {
    let mut rows = vec![["field", "type", "values", "NULL", "first values"].map(str::to_owned)];
    for (field, seen) in stream.fields.iter().zip(seen) {
        let first = match seen.values {
            _ if field.candidate.is_some() => continue,
            0 if field.is_implied => continue,
            0 if matches!(field.source, FieldSource::Expr(_)) => "(none)".to_owned(),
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
