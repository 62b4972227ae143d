//! The shapes that are logs of OpenRTB auctions: their files, made once and kept, and their totals.

mod reports;
mod tally;
mod totals;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::{AuctionTraffic, write_body, zlib};
use flate2::read::MultiGzDecoder;

use super::dataset::{Requests, log_file};
use crate::project;
pub use reports::{Each, Report};
pub use totals::Estimates;
use totals::Totals;

const SEED: u64 = 1;
/// A file of 500 MB at the default of `--requests`, about as large as the other shapes' files.
const AUCTIONS_PER_REQUEST_FLAG: u64 = 6;
const AUCTIONS_PER_BODY: usize = 10;

/// A log, and the reports that are made of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Log {
    /// Generated auctions, and the two reports of `examples/auctions.toml`.
    Auctions,
    /// The same auctions, and eight more reports.
    Ten,
    /// Prebid Server's requests and responses, over and over, and the two reports.
    Prebid,
}

impl Log {
    pub fn name(self) -> &'static str {
        match self {
            Log::Auctions => "auctions",
            Log::Ten => "ten",
            Log::Prebid => "prebid",
        }
    }

    pub fn reports(self) -> &'static [Report] {
        if self == Log::Ten { &reports::TEN } else { &reports::TEN[..reports::IN_EXAMPLE] }
    }

    pub fn config(self) -> Result<String> {
        let example = project::example("auctions")?;
        let more = self.reports()[reports::IN_EXAMPLE..].iter().map(Report::config);
        Ok(match self {
            Log::Prebid => example.replace("\"seatbid[]", "\"response.seatbid[]"),
            _ => example + &String::from_iter(more),
        })
    }
}

pub struct AuctionDataset {
    pub log: Log,
    pub records: PathBuf,
    pub events: u64,
    auctions: u64,
    bodies: PathBuf,
    expected: Vec<Totals>,
}

impl AuctionDataset {
    /// `requests` is the size of the other shapes.
    pub fn prepare(log: Log, requests: u64, cache: &Path) -> Result<AuctionDataset> {
        let auctions = requests.saturating_mul(AUCTIONS_PER_REQUEST_FLAG);
        let records = if log == Log::Prebid {
            let pairs = prebid_pairs()?;
            log_file("prebid", auctions, cache, || pairs.iter().cloned().cycle())?
        } else {
            log_file("auctions", auctions, cache, || AuctionTraffic::new(SEED))?
        };
        let (bodies, tally) =
            (records.with_extension("bodies"), records.with_extension(log.name()));
        make_once(&bodies, |path| Ok(write_bodies(&records, path)?))?;
        make_once(&tally, |folder| tally::write(&records, log.reports(), folder))?;
        let read = |report| Totals::read(report, &tally);
        let expected = log.reports().iter().map(read).collect::<Result<Vec<_>>>()?;
        let events = expected[..reports::IN_EXAMPLE].iter().map(Totals::events).sum();
        Ok(AuctionDataset { log, records, events, auctions, bodies, expected })
    }

    pub fn requests(&self) -> Requests<'_> {
        Requests { count: self.auctions.div_ceil(AUCTIONS_PER_BODY as u64), bodies: &self.bodies }
    }

    /// Compares the CSV files under `out` with the tally.
    pub fn check(&self, out: &Path, estimates: Estimates) -> Result<()> {
        for (report, expected) in self.log.reports().iter().zip(&self.expected) {
            let compared = Totals::read(report, out)?.compare(expected, estimates);
            compared.with_context(|| format!("in the report {}", report.name))?;
        }
        Ok(())
    }

    /// The same for the log sent `passes` times, over any number of windows.
    pub fn check_passes(&self, out: &Path, passes: u64) -> Result<()> {
        for (report, once) in self.log.reports().iter().zip(&self.expected) {
            let compared =
                Totals::read(report, out)?.compare(&once.times(passes), Estimates::Unchecked);
            compared.with_context(|| format!("in the report {}", report.name))?;
        }
        Ok(())
    }
}

/// The pairs have no time of their own, so each is given one.
fn prebid_pairs() -> Result<Vec<String>> {
    let folder = project::public_data().context("the shape prebid needs BIDTALLY_TEST_DATA")?;
    let path = folder.join("prebid/auctions.ndjson.gz");
    let text = File::open(&path).and_then(|file| io::read_to_string(MultiGzDecoder::new(file)));
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let dated = |line: &str| line.replacen('{', "{\"ts\":1767614400000,", 1) + "\n";
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text.lines().map(dated).collect())
}

/// The file or folder appears whole or not at all.
fn make_once(path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    eprintln!("writing {}", path.display());
    let partial = path.with_added_extension("partial");
    let made = make(&partial).and_then(|()| Ok(fs::rename(&partial, path)?));
    made.with_context(|| format!("cannot write {}", path.display()))
}

fn write_bodies(records: &Path, path: &Path) -> io::Result<()> {
    let (mut records, mut bodies) = (BufReader::new(File::open(records)?), Vec::new());
    while !records.fill_buf()?.is_empty() {
        let mut text = Vec::new();
        for _ in 0..AUCTIONS_PER_BODY {
            records.read_until(b'\n', &mut text)?;
        }
        write_body(&mut bodies, &zlib(&text))?;
    }
    let mut file = File::create(path)?;
    file.write_all(&bodies)?;
    // Syncing now keeps the write-back out of the measurements.
    file.sync_all()
}
