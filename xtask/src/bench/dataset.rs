//! One shape's input files, generated once and kept, with the counts that they must give.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bidtally_load::workload::{Generator, Shape, Tally, write_body};

const SEED: u64 = 1;
const RECORDS: &str = "records.ndjson";
const BODIES: &str = "bodies.bin";

pub struct Dataset {
    pub shape: Shape,
    pub requests: u64,
    /// Every record, uncompressed.
    pub records: PathBuf,
    /// The same records as one zlib body per request.
    pub bodies: PathBuf,
    pub tally: Tally,
}

/// Records as one zlib body per request.
pub struct Requests<'a> {
    pub count: u64,
    pub bodies: &'a Path,
}

impl Dataset {
    pub fn prepare(shape: Shape, requests: u64, cache: &Path) -> Result<Dataset> {
        // The first request is part of the name, so that a changed generator misses the cache.
        let mut first = DefaultHasher::new();
        Generator::new(shape, SEED).next_request().zlib().hash(&mut first);
        let folder = cache.join(format!("{shape}-{requests}-{:08x}", first.finish() as u32));
        if !folder.exists() {
            eprintln!("generating {requests} {shape} requests");
            generate(shape, requests, &folder)
                .with_context(|| format!("cannot write {}", folder.display()))?;
        }
        let records = folder.join(RECORDS);
        warm(&records)?;
        let tally = Tally::of(shape, SEED, requests);
        Ok(Dataset { shape, requests, records, bodies: folder.join(BODIES), tally })
    }
}

/// A file of the first `count` lines of a run, which `lines` starts afresh at each call.
pub fn log_file<Lines: Iterator<Item = String>>(
    name: &str,
    count: u64,
    cache: &Path,
    lines: impl Fn() -> Lines,
) -> Result<PathBuf> {
    // The first lines are part of the name, so that a changed generator misses the cache.
    let mut first = DefaultHasher::new();
    lines().take(1000).for_each(|line| line.hash(&mut first));
    let path = cache.join(format!("{name}-{count}-{:08x}.ndjson", first.finish() as u32));
    if !path.exists() {
        eprintln!("generating {count} records of {name}");
        fs::create_dir_all(cache)
            .and_then(|()| write_lines(lines().take(count as usize), &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    warm(&path)?;
    Ok(path)
}

/// Reads a file, so that the first contender does not pay for filling the page cache.
fn warm(path: &Path) -> Result<()> {
    let read = File::open(path).and_then(|mut file| io::copy(&mut file, &mut io::sink()));
    read.map(drop).with_context(|| format!("cannot read {}", path.display()))
}

/// The file appears whole or not at all.
fn write_lines(lines: impl Iterator<Item = String>, path: &Path) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = BufWriter::with_capacity(1 << 20, File::create(&partial)?);
    for line in lines {
        file.write_all(line.as_bytes())?;
    }
    file.into_inner()?.sync_all()?;
    fs::rename(partial, path)
}

/// The folder appears whole or not at all.
fn generate(shape: Shape, requests: u64, folder: &Path) -> io::Result<()> {
    let partial = folder.with_extension("partial");
    fs::create_dir_all(&partial)?;
    let create = |name| File::create(partial.join(name));
    let mut records = BufWriter::with_capacity(1 << 20, create(RECORDS)?);
    let mut bodies = BufWriter::with_capacity(1 << 20, create(BODIES)?);
    let mut generator = Generator::new(shape, SEED);
    for _ in 0..requests {
        let request = generator.next_request();
        records.write_all(&request.text)?;
        write_body(&mut bodies, &request.zlib())?;
    }
    // Syncing now also keeps the write-back out of the measurements.
    for file in [records, bodies] {
        file.into_inner()?.sync_all()?;
    }
    fs::rename(partial, folder)
}
