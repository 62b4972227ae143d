//! Gets the bodies into memory before the clock starts.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use crate::workload::{self, Generator, Shape};

/// Distinct bodies when the run is a count of requests: the benchmark's whole workload.
const GENERATED_FOR_COUNT_MAX: u64 = 50_000;
/// Distinct bodies otherwise: few enough to start at once.
const GENERATED_FOR_TIME_MAX: u64 = 5_000;

/// Where the bodies come from.
#[derive(Clone, Debug)]
pub enum Source {
    /// Zlib bodies from a [`Generator`]: one for each of a count of requests, up to 50,000, or
    /// 5,000 for a run that only time bounds.
    Generated {
        /// The kind of traffic.
        shape: Shape,
        /// The generator's seed.
        seed: u64,
    },
    /// A file of bodies, each behind a little-endian u32 length.
    BodiesFile(PathBuf),
    /// A file that is one body.
    BodyFile(PathBuf),
    /// Bodies that the caller made.
    Bodies(Vec<Vec<u8>>),
}

pub(super) struct Body {
    pub(super) bytes: Bytes,
    pub(super) events: Option<u64>,
}

impl Source {
    /// Returns at least one body. `planned` is the most requests that the run can send.
    pub(super) fn prepare(
        &self,
        requested: Option<u64>,
        planned: u64,
        stop: &AtomicBool,
    ) -> Result<Vec<Body>> {
        let given = match self {
            Source::Generated { shape, seed } => {
                let most = requested.map_or(GENERATED_FOR_TIME_MAX, |_| GENERATED_FOR_COUNT_MAX);
                return Ok(generate(Generator::new(*shape, *seed), planned.min(most), stop));
            }
            Source::BodiesFile(path) => workload::read_bodies(path)?,
            Source::BodyFile(path) => {
                let content = std::fs::read(path);
                vec![content.with_context(|| format!("cannot read {}", path.display()))?.into()]
            }
            Source::Bodies(bodies) => bodies.iter().cloned().map(Bytes::from).collect(),
        };
        ensure!(!given.is_empty(), "there are no bodies to send");
        Ok(given.into_iter().map(|bytes| Body { bytes, events: None }).collect())
    }
}

fn generate(generator: Generator, count: u64, stop: &AtomicBool) -> Vec<Body> {
    let mut bodies = Vec::new();
    for request in generator {
        bodies.push(Body { bytes: request.zlib().into(), events: Some(request.events()) });
        if bodies.len() as u64 >= count || stop.load(Ordering::Relaxed) {
            break;
        }
    }
    bodies
}
