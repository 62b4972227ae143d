//! Puts into words what `run` and `check` noticed in files, beyond the rejects.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::bail;
use bidtally_batch::{Findings, Input};
use bidtally_decode::{Head, Note, Topic};
use bidtally_plan::{FieldSource, Format, OnError, Plan, Stream};

use super::inputs::counted;
use super::paths::Paths;

/// A line for each kind of finding, with its first case.
pub fn describe(findings: &Findings, plan: &Plan, inputs: &[Input]) -> Vec<String> {
    let mut lines = unmatched(findings, plan, inputs);
    lines.extend(notes(findings, plan, inputs));
    let unended = findings.inputs.iter().filter_map(|(at, it)| Some((*at, it.unended_line?)));
    if let [(input, line), others @ ..] = &unended.collect::<Vec<_>>()[..] {
        let others = match others.len() as u64 {
            0 => String::new(),
            count => format!(", as in {}", counted(count, "other file")),
        };
        lines.push(format!(
            "warning: {}:{line}: the last line has no line end{others}; was the file cut short?",
            inputs[*input].name()
        ));
    }
    lines
}

/// Fails if two files give one field different currency signs, since their sum would mean nothing.
pub fn check_currencies(findings: &Findings, plan: &Plan, inputs: &[Input]) -> anyhow::Result<()> {
    let mut firsts = BTreeMap::new();
    for (&number, found) in &findings.inputs {
        let input = &inputs[number];
        for (field, &code) in found.currencies.iter().enumerate().filter(|(_, code)| **code != 0) {
            let (first_code, first) = *firsts.entry((input.stream, field)).or_insert((code, input));
            let stream = &plan.streams[input.stream];
            let field = &stream.fields[field];
            let is_checked = stream.currency_signs.is_none() && field.on_error != OnError::Ignore;
            if code != first_code && is_checked {
                bail!(
                    "{} has one currency sign in {} and another in {}, so nothing was published; \
                     count each currency in a run of its own, or list the stream's `currency_signs`",
                    field.name,
                    first.name(),
                    input.name()
                );
            }
        }
    }
    Ok(())
}

fn notes(findings: &Findings, plan: &Plan, inputs: &[Input]) -> Vec<String> {
    let mut merged: Vec<(&Input, Note)> = Vec::new();
    for (&number, found) in &findings.inputs {
        let input = &inputs[number];
        for note in &found.notes {
            let is_same = |(first, it): &&mut (&Input, Note)| {
                (first.stream, it.topic, &it.name) == (input.stream, note.topic, &note.name)
            };
            match merged.iter_mut().find(is_same) {
                Some((_, same)) => same.count += note.count,
                None => merged.push((input, note.clone())),
            }
        }
    }
    let line = |(input, note): &(&Input, Note)| {
        let is_harmless = matches!(note.topic, Topic::TotalsRow | Topic::Footer | Topic::BadValue);
        let level = if is_harmless { "note" } else { "warning" };
        format!("{level}: {}:{}: {note}", input.name(), note.line)
    };
    let mut lines: Vec<_> = merged.iter().map(line).collect();
    // A lookup's tally also has the ledger's booked rows, which are in no file.
    for lookup in &plan.lookups {
        let is_miss = |note: &Note| note.topic.is_of_lookup();
        let in_files = merged.iter().filter(|(_, note)| is_miss(note) && note.name == lookup.name);
        let tally = lookup.tally.counts();
        let booked = (tally.misses + tally.null_keys)
            .saturating_sub(in_files.map(|(_, note)| note.count).sum());
        if booked > 0 {
            let key =
                tally.recent_key.map(|key| format!(": it has no {key:?}")).unwrap_or_default();
            let (rows, name) = (counted(booked, "booked row"), &lookup.name);
            lines.push(format!("warning: {rows} missed the lookup {name}, and got NULL{key}"));
        }
    }
    lines
}

/// A line for each path and each `each` that found nothing.
fn unmatched(findings: &Findings, plan: &Plan, inputs: &[Input]) -> Vec<String> {
    let mut lines = Vec::new();
    for (&index, unmatched) in &findings.unmatched {
        let stream = &plan.streams[index];
        if unmatched.fields.is_empty() && unmatched.levels.is_empty() {
            continue;
        }
        let paths = survey(stream, inputs.iter().find(|input| input.stream == index));
        let has_records = !unmatched.levels.contains(&0);
        for field in unmatched.fields.iter().map(|field| &stream.fields[*field]) {
            if has_records && matches!(field.source, FieldSource::FirstOf { .. }) {
                lines.push(format!("warning: field {}: none of its paths had a value", field.name));
            }
            let FieldSource::Path(path) = &field.source else { continue };
            // CSV and access logs have no path that their header or `log_format` lacks.
            let fault = paths.field_fault(&path.steps).filter(|_| !paths.is_empty()).or_else(
                || match &path.parameter {
                    _ if !has_records => None,
                    Some(name) => Some(format!("`{}?{name}` never matched", path.text)),
                    None if stream.format == Format::Json && paths.is_empty() => {
                        Some(format!("`{}` never matched, or never had a value", path.text))
                    }
                    None => None,
                },
            );
            lines.extend(fault.map(|fault| format!("warning: field {}: {fault}", field.name)));
        }
        for rollup in plan.rollups.iter().filter(|_| has_records) {
            let mut reads = rollup.inputs.iter().filter(|read| read.stream == index);
            if let Some(read) = reads.find(|read| unmatched.levels.contains(&read.level)) {
                let help = paths.each_help(&stream.levels[read.level]);
                lines.push(format!("warning: rollup {} found no element{help}", rollup.name));
            }
        }
    }
    lines
}

/// The paths in the head of a JSON file, to suggest from. A pipe cannot be read again.
fn survey(stream: &Stream, input: Option<&Input>) -> Paths {
    let path = input.and_then(|input| input.path.as_deref());
    let path = path.filter(|path| stream.format == Format::Json && path.is_file());
    let head = path.and_then(|path| Head::read(File::open(path).ok()?, stream.encoding).ok());
    head.as_ref().map(Paths::of).unwrap_or_default()
}
