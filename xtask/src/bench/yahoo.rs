//! The Yahoo shape's input file, generated once and kept, with the counts that it must give.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bidtally_load::workload::{YahooTally, YahooTraffic};

const SEED: u64 = 1;
/// It makes the file about as large as the other shapes' files.
const EVENTS_PER_REQUEST: u64 = 40;

pub struct YahooDataset {
    pub events: u64,
    pub records: PathBuf,
    pub ads_csv: String,
    pub tally: YahooTally,
}

impl YahooDataset {
    /// `requests` is the size of the other shapes.
    pub fn prepare(requests: u64, cache: &Path) -> Result<YahooDataset> {
        let events = requests.saturating_mul(EVENTS_PER_REQUEST);
        let tally = YahooTally::of(SEED, events)?;
        // The first events are part of the name, so that a changed generator misses the cache.
        let (mut traffic, mut first) = (YahooTraffic::new(SEED), DefaultHasher::new());
        (0..1000).for_each(|_| traffic.next_line().hash(&mut first));
        let records = cache.join(format!("yahoo-{events}-{:08x}.ndjson", first.finish() as u32));
        if !records.exists() {
            eprintln!("generating {events} yahoo events");
            fs::create_dir_all(cache)
                .and_then(|()| generate(events, &records))
                .with_context(|| format!("cannot write {}", records.display()))?;
        }
        // Otherwise the first contender would pay for filling the page cache.
        File::open(&records)
            .and_then(|mut file| io::copy(&mut file, &mut io::sink()))
            .with_context(|| format!("cannot read {}", records.display()))?;
        Ok(YahooDataset { events, records, ads_csv: traffic.ads_csv(), tally })
    }
}

/// The file appears whole or not at all.
fn generate(events: u64, path: &Path) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let mut file = BufWriter::with_capacity(1 << 20, File::create(&partial)?);
    let mut traffic = YahooTraffic::new(SEED);
    for _ in 0..events {
        file.write_all(traffic.next_line().as_bytes())?;
    }
    file.into_inner()?.sync_all()?;
    fs::rename(partial, path)
}
