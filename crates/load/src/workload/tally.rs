//! The right counts for generated traffic, kept with plain maps and compared with CSV output.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;

use super::traffic::Traffic;
use super::{Impression, Shape};

const KEY_NAMES: [&str; 5] = ["ImpField1", "ImpField2", "ImpField3", "BidField1", "BidField2"];

/// A rollup's key columns, then zeros.
type Key = [u64; 5];
type Counts = HashMap<Key, u64>;

/// The two rollups that a [`Tally`] knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollup {
    /// Records by placement.
    Impressions,
    /// Bids by placement, buyer and status.
    Bids,
}

impl Rollup {
    /// Both rollups.
    pub const ALL: [Rollup; 2] = [Rollup::Impressions, Rollup::Bids];

    /// The rollup's name in a config, which is also its folder in the output.
    pub fn name(self) -> &'static str {
        match self {
            Rollup::Impressions => "impressions",
            Rollup::Bids => "bids",
        }
    }

    fn key_names(self) -> &'static [&'static str] {
        match self {
            Rollup::Impressions => &KEY_NAMES[..3],
            Rollup::Bids => &KEY_NAMES,
        }
    }
}

/// Counts per key. It shares no code with the engine, so it can judge the engine's output.
///
/// ```
/// use bidtally_load::workload::{Impression, Rollup, Tally};
///
/// let mut tally = Tally::default();
/// tally.add(&[Impression { placement: [1, 2, 3], bids: vec![] }]);
/// assert_eq!((tally.events(), tally.keys(Rollup::Impressions)), (1, 1));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    impressions: Counts,
    bids: Counts,
    events: u64,
}

impl Tally {
    /// The counts of the first `requests` requests of a [`Generator`](super::Generator).
    pub fn of(shape: Shape, seed: u64, requests: u64) -> Tally {
        let mut traffic = Traffic::new(shape, seed);
        let mut tally = Tally::default();
        for _ in 0..requests {
            tally.add(&traffic.next_request());
        }
        tally
    }

    /// Counts some records and their bids.
    pub fn add(&mut self, impressions: &[Impression]) {
        for impression in impressions {
            let [first, second, third] = impression.placement;
            *self.impressions.entry([first, second, third, 0, 0]).or_default() += 1;
            for bid in &impression.bids {
                *self.bids.entry([first, second, third, bid.buyer, bid.status]).or_default() += 1;
            }
            self.events += 1 + impression.bids.len() as u64;
        }
    }

    /// Impressions plus bids.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The counts of the same traffic, sent `passes` times.
    pub fn times(&self, passes: u64) -> Tally {
        let mut tally = self.clone();
        let counts = tally.impressions.values_mut().chain(tally.bids.values_mut());
        counts.chain([&mut tally.events]).for_each(|count| *count *= passes);
        tally
    }

    /// How many distinct keys a rollup has.
    pub fn keys(&self, rollup: Rollup) -> usize {
        self.counts(rollup).len()
    }

    /// Compares both rollups with a `files` sink's folder: every `.csv` file under
    /// `impressions/` and `bids/`. Each revision must have replaced the one before.
    pub fn check_folder(&self, folder: &Path) -> Result<()> {
        for rollup in Rollup::ALL {
            let mut found = Counts::default();
            for path in csv_files(&folder.join(rollup.name()))? {
                add_rows(rollup, &path, &mut found)
                    .with_context(|| format!("cannot read {}", path.display()))?;
            }
            self.compare(rollup, &found)?;
        }
        Ok(())
    }

    fn counts(&self, rollup: Rollup) -> &Counts {
        match rollup {
            Rollup::Impressions => &self.impressions,
            Rollup::Bids => &self.bids,
        }
    }

    /// The error describes the first difference in key order.
    fn compare(&self, rollup: Rollup, found: &Counts) -> Result<()> {
        let expected = self.counts(rollup);
        if expected == found {
            return Ok(());
        }
        let wrong = expected.keys().filter(|key| expected.get(*key) != found.get(*key));
        let extra = found.keys().filter(|key| !expected.contains_key(*key));
        let differing: Vec<&Key> = wrong.chain(extra).collect();
        let first = *differing.iter().min().expect("unequal maps differ in some key");
        let describe = |counts: &Counts| counts.get(first).map_or("no row".into(), u64::to_string);
        let total = |counts: &Counts| counts.values().map(|&n| u128::from(n)).sum::<u128>();
        bail!(
            "{}: key {:?}: expected {}, found {} (keys that differ: {}; events expected: {}, \
             found: {})",
            rollup.name(),
            &first[..rollup.key_names().len()],
            describe(expected),
            describe(found),
            differing.len(),
            total(expected),
            total(found),
        )
    }
}

fn add_rows(rollup: Rollup, path: &Path, counts: &mut Counts) -> Result<()> {
    let (mut csv, mut line) = (BufReader::new(File::open(path)?), String::new());
    csv.read_line(&mut line)?;
    let header = line.trim_end();
    let expected = format!("{},count", rollup.key_names().join(","));
    let after_window = header.strip_prefix("window_start,");
    ensure!(
        after_window.unwrap_or(header) == expected,
        "{}: expected the columns {expected}, found {header:?}",
        rollup.name()
    );
    let skipped_cells = usize::from(after_window.is_some());
    for number in 2_u64.. {
        line.clear();
        if csv.read_line(&mut line)? == 0 {
            break;
        }
        let row = line.trim_end();
        let (key, count) = parse_row(row, skipped_cells, rollup.key_names().len())
            .with_context(|| format!("line {number} is not a row of {}: {row:?}", rollup.name()))?;
        let sum = counts.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }
    Ok(())
}

fn parse_row(row: &str, skipped_cells: usize, key_cells: usize) -> Option<(Key, u64)> {
    let mut cells = row.split(',').skip(skipped_cells);
    let mut key = Key::default();
    for value in &mut key[..key_cells] {
        *value = cells.next()?.parse().ok()?;
    }
    let count = cells.next()?.parse().ok()?;
    cells.next().is_none().then_some((key, count))
}

/// A folder that is missing has no files: the comparison then says what should be there.
pub fn csv_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if !folder.exists() {
        return Ok(files);
    }
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?
    {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(csv_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "csv") {
            files.push(path);
        }
    }
    Ok(files)
}
