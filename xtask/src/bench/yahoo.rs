//! The Yahoo shape's input file, generated once and kept, with the counts that it must give.

use std::iter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bidtally_load::workload::{YahooTally, YahooTraffic};

use super::dataset::log_file;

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
        let lines = || {
            let mut traffic = YahooTraffic::new(SEED);
            iter::repeat_with(move || traffic.next_line())
        };
        let records = log_file("yahoo", events, cache, lines)?;
        Ok(YahooDataset { events, records, ads_csv: YahooTraffic::new(SEED).ads_csv(), tally })
    }
}
