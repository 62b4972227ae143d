//! Tests of whole bodies and files, and the checks that all of the crate's tests share.

mod across;
mod bad_values;
mod batches;
mod candidates;
mod chunks;
mod encodings;
mod fields;
mod forms;
mod implied;
mod linear;
mod memory;
mod packed;
mod public_data;
mod queries;
mod streams;
mod wide;

use std::io::Write;

use bidtally_plan::Plan;
use fastrand::Rng;

pub(crate) use crate::testing::*;

/// Checks the accepted records, and a part of each reject's `line: reason`.
#[track_caller]
pub(crate) fn check(plan: &Plan, input: impl AsRef<[u8]>, records: &[&str], rejects: &[&str]) {
    let outcome = read_every_way(plan, input.as_ref(), &[1, 7, 64]).unwrap();
    check_outcome(&outcome, records, rejects);
}

#[track_caller]
pub(crate) fn check_outcome(outcome: &Outcome, records: &[&str], rejects: &[&str]) {
    let found = outcome.rejects();
    assert_eq!(outcome.records, records, "rejects: {found:?}");
    let is_alike = found.iter().zip(rejects).all(|(found, part)| found.contains(part));
    assert!(is_alike && found.len() == rejects.len(), "found {found:?}, expected {rejects:?}");
    let counts = outcome.report.counts;
    assert_eq!([counts.accepted, counts.rejected()], [records.len() as u64, found.len() as u64]);
}

/// Checks that the whole input is refused, in these words.
#[track_caller]
pub(crate) fn check_refused(plan: &Plan, input: impl AsRef<[u8]>, part: &str) {
    let error = read_every_way(plan, input.as_ref(), &[64]).unwrap_err();
    assert!(error.contains(part), "{error}");
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Cuts, inserts or replaces a few bytes.
pub(crate) fn mutate(rng: &mut Rng, text: &mut Vec<u8>, pieces: &[&[u8]]) {
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=text.len());
        let end = (start + pick(rng, &[0, 0, 1, 1, 3, 30])).min(text.len());
        text.splice(start..end, pick(rng, pieces).iter().copied());
    }
}

pub(crate) fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}
