//! Reads input in every way that must give one answer, and shows the answer as text.
//!
//! The fuzz targets use this file too.

use bidtally_expr::{Batch, Nanos, Value};
use bidtally_plan::{Plan, Stream};

use crate::{BodyError, Chunk, Chunks, Decoded, Decoder, Note, Origin, Report};

/// 2026-01-05T12:00:00Z.
pub const NOON: Nanos = 1_767_614_400_000_000_000;
pub const ORIGIN: Origin = Origin { arrival: NOON, file: None, any_age: false, ledger_began: None };

/// What became of some input.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Each accepted record: its values and then its arrays, as in `a,NULL,[1;2]`.
    pub records: Vec<String>,
    pub report: Report,
}

impl Outcome {
    /// Each reject as `line: reason`.
    pub fn rejects(&self) -> Vec<String> {
        let rejects = self.report.rejects.iter();
        rejects.map(|reject| format!("{}: {}", reject.line, reject.reason)).collect()
    }

    /// Each note as `line: count Topic name: example`.
    pub fn notes(&self) -> Vec<String> {
        let show = |it: &Note| {
            format!("{}: {} {:?} {}: {}", it.line, it.count, it.topic, it.name, it.example)
        };
        self.report.notes.iter().map(show).collect()
    }

    fn add(&mut self, stream: &Stream, batch: &Batch) {
        let mut next_rows = vec![0; stream.levels.len()];
        for _ in 0..batch.rows(0).len() {
            self.records.push(show_row(stream, batch, 0, &mut next_rows));
        }
        let is_shown = |(level, next): (usize, &usize)| *next == batch.rows(level).len();
        assert!(next_rows.iter().enumerate().all(is_shown), "a row belongs to no record");
    }
}

fn show_row(stream: &Stream, batch: &Batch, level: usize, next_rows: &mut [usize]) -> String {
    let row = next_rows[level];
    next_rows[level] += 1;
    let fields =
        stream.fields.iter().filter(|it| it.column.level == level && it.candidate.is_none());
    let mut parts: Vec<_> = fields.map(|field| show(batch.get(&field.column, row))).collect();
    for inner in inner_levels(stream, level) {
        let (rows, mut elements) = (batch.rows(inner), Vec::new());
        while next_rows[inner] < rows.len() && rows.row(next_rows[inner])[0] == row as u64 {
            elements.push(show_row(stream, batch, inner, next_rows));
        }
        parts.push(format!("[{}]", elements.join(";")));
    }
    parts.join(",")
}

pub fn inner_levels(stream: &Stream, level: usize) -> impl Iterator<Item = usize> {
    (1..stream.levels.len()).filter(move |inner| stream.layout.parent(*inner) == level)
}

pub fn show(value: Value) -> String {
    if value == Value::Null { "NULL".to_owned() } else { value.to_string() }
}

/// A plan whose stream has these keys and fields. The fields may be followed by other tables.
pub fn plan(keys: &str, fields: &str) -> Plan {
    let config = format!("[streams.s]\n{keys}\n[streams.s.fields]\n{fields}");
    Plan::from_stored(&config).unwrap_or_else(|error| panic!("{error}\n{config}"))
}

pub fn read_body(plan: &Plan, decoder: &mut Decoder, body: &[u8]) -> Result<Outcome, BodyError> {
    let mut outcome = Outcome::default();
    let report = decoder.body(body, ORIGIN, &mut |batch| outcome.add(&plan.streams[0], batch))?;
    Ok(Outcome { report, ..outcome })
}

pub fn read_message(plan: &Plan, message: &[u8]) -> Result<Outcome, BodyError> {
    let mut outcome = Outcome::default();
    let mut add = |batch: &Decoded| outcome.add(&plan.streams[0], batch);
    let report = Decoder::new(plan, 0).message(message, ORIGIN, &mut add)?;
    Ok(Outcome { report, ..outcome })
}

pub fn read_query(plan: &Plan, query: &[u8]) -> Outcome {
    let mut outcome = Outcome::default();
    let mut add = |batch: &Decoded| outcome.add(&plan.streams[0], batch);
    let report = Decoder::new(plan, 0).query(query, ORIGIN, &mut add);
    Outcome { report, ..outcome }
}

/// Two decoders take the chunks in turn, as two threads would. One is handed them packed.
pub fn read_file(plan: &Plan, file: &[u8], chunk_bytes: usize) -> Result<Outcome, BodyError> {
    let stream = &plan.streams[0];
    let mut chunks = Chunks::open(stream, &plan.limits, file, chunk_bytes)?;
    let mut decoders = [Decoder::new(plan, 0), Decoder::new(plan, 0).portable()];
    let (mut chunk, mut outcome, mut turn) = (Chunk::default(), Outcome::default(), 0);
    while chunks.next(&mut chunk)? {
        turn = 1 - turn;
        let mut add = |batch: &Decoded| outcome.add(stream, batch);
        let report = match turn {
            0 => decoders[0].chunk(&chunk, ORIGIN, &mut add),
            _ => decoders[1].message(&chunks.body(&chunk, 0), ORIGIN, &mut add)?,
        };
        outcome.report.absorb(report);
    }
    Ok(outcome)
}

/// Reads a body on each kernel, with and without a learned layout, and as a file in chunks.
pub fn read_every_way(plan: &Plan, input: &[u8], chunk_sizes: &[usize]) -> Result<Outcome, String> {
    let in_words = |result: Result<Outcome, BodyError>| result.map_err(|error| error.to_string());
    let shown = || String::from_utf8_lossy(&input[..input.len().min(2000)]);
    let (mut best, mut portable) = (Decoder::new(plan, 0), Decoder::new(plan, 0).portable());
    let first = in_words(read_body(plan, &mut best, input));
    assert_eq!(in_words(read_body(plan, &mut best, input)), first, "again: {}", shown());
    assert_eq!(in_words(read_body(plan, &mut portable, input)), first, "portable: {}", shown());
    if input.starts_with(b"\0\0chunk ") {
        // A source's message that starts like this is unpacked, which must not panic.
        let _ = read_message(plan, input);
    }
    for &size in chunk_sizes {
        assert_eq!(in_words(read_file(plan, input, size)), first, "chunks of {size}: {}", shown());
    }
    first
}
