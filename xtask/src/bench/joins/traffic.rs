//! Ten auctions to each win, and what their report must hold.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bidtally_load::workload::write_body;

use crate::server::Addresses;

pub const JOIN: &str = "
    sinks.files = { type = 'files', url = 'out' }
    streams.wins = { time = 'ts', fields = { ts = 'time', auction = 'string', price = 'uint' } }

    [streams.auctions]
    time = 'ts'
    fields = { ts = 'time', id = 'string', publisher = 'string', country = 'string' }

    [joins.won]
    stream = 'wins'
    with = 'auctions'
    on = { auction = 'id' }
    take = ['publisher', 'country']
    within = '2h'

    [rollups.won]
    stream = 'won'
    window = '1h'
    keys = ['publisher', 'country']
    measures = { wins = 'count(*)', paid = 'sum(price)' }
";
/// The report's rows come of the auctions themselves, of which 2% are sent twice.
pub const DEDUP: &str = "
    sinks.files = { type = 'files', url = 'out' }

    [streams.auctions]
    time = 'ts'
    dedup = { key = 'id' }
    fields = { ts = 'time', id = 'string', publisher = 'string', country = 'string', floor = 'uint' }

    [rollups.won]
    stream = 'auctions'
    window = '1h'
    keys = ['publisher', 'country']
    measures = { wins = 'count(*)', paid = 'sum(floor)' }
";

const BATCH_RECORDS: usize = 100;
/// The load generator holds a file of bodies in memory, so a long run is sent in parts.
const PART_AUCTIONS: u64 = 1_000_000;
const PUBLISHERS: u64 = 1000;
const COUNTRIES: [&str; 8] = ["USA", "CAN", "GBR", "DEU", "FRA", "JPN", "BRA", "IND"];

pub struct Traffic {
    has_wins: bool,
    random: fastrand::Rng,
    start_ms: u64,
    auctions: u64,
    pub records: u64,
    /// The count and the sum of each publisher and country.
    tally: BTreeMap<(u64, &'static str), [u64; 2]>,
}

impl Traffic {
    /// For [`JOIN`] or [`DEDUP`].
    pub fn new(plan: &str) -> Result<Self> {
        let start_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?;
        let (random, tally) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        Ok(Self { has_wins: plan == JOIN, random, start_ms, auctions: 0, records: 0, tally })
    }

    /// Sends so many auctions, and the wins of each part after it.
    pub fn send(&mut self, auctions: u64, to: &Addresses, scratch: &Path) -> Result<()> {
        let bodies = scratch.join("bodies");
        while self.auctions < auctions {
            for (stream, lines) in ["auctions", "wins"].into_iter().zip(self.part(auctions)) {
                let mut file = BufWriter::new(File::create(&bodies)?);
                for batch in lines.chunks(BATCH_RECORDS) {
                    write_body(&mut file, batch.concat().as_bytes())?;
                }
                file.flush()?;
                let requests = lines.len().div_ceil(BATCH_RECORDS);
                if requests > 0 {
                    let url = format!("{}/v1/streams/{stream}", to.ingest);
                    let flags = format!("--connections 64 --requests {requests} --retry");
                    to.load_all_at(&url, &flags, &bodies)?;
                }
            }
        }
        Ok(())
    }

    /// Writes so many auctions to a file, and their wins beside it.
    pub fn write(&mut self, auctions: u64, path: &Path) -> Result<()> {
        let mut files = [File::create(path)?, File::create(path.with_added_extension("wins"))?];
        while self.auctions < auctions {
            for (file, lines) in files.iter_mut().zip(self.part(auctions)) {
                file.write_all(lines.concat().as_bytes())?;
            }
        }
        Ok(())
    }

    /// A win or a repeat is of any auction so far, so no cache of recent keys would help.
    fn part(&mut self, auctions_max: u64) -> [Vec<String>; 2] {
        let (mut auctions, mut wins) = (Vec::new(), Vec::new());
        for number in self.auctions..auctions_max.min(self.auctions + PART_AUCTIONS) {
            auctions.push(self.auction(number));
            let earlier = self.random.u64(..=number);
            if !self.has_wins {
                self.count(number, number % 900);
                auctions.extend((number % 50 == 0).then(|| self.auction(earlier)));
            } else if number % 10 == 0 {
                let (ts, id, price) = (self.time(number), id(earlier), self.random.u64(..900));
                wins.push(format!("{{\"ts\":{ts},\"auction\":\"{id:032x}\",\"price\":{price}}}\n"));
                self.count(earlier, price);
            }
            self.auctions += 1;
        }
        self.records += (auctions.len() + wins.len()) as u64;
        [auctions, wins]
    }

    fn time(&self, number: u64) -> u64 {
        self.start_ms + number / 1000
    }

    fn auction(&self, number: u64) -> String {
        let (ts, id, (publisher, country)) = (self.time(number), id(number), place(number));
        format!(
            "{{\"ts\":{ts},\"id\":\"{id:032x}\",\"publisher\":\"p{publisher}\",\
             \"country\":\"{country}\",\"floor\":{}}}\n",
            number % 900
        )
    }

    fn count(&mut self, auction: u64, amount: u64) {
        let [count, sum] = self.tally.entry(place(auction)).or_default();
        (*count, *sum) = (*count + 1, *sum + amount);
    }

    /// Compares the tally with the CSV files below a folder, which end in the report's four columns.
    pub fn check(&self, folder: &Path) -> Result<()> {
        let (mut found, mut paths) = (BTreeMap::<String, [u64; 2]>::new(), vec![folder.to_owned()]);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                fs::read_dir(path)?.try_for_each(|it| it.map(|it| paths.push(it.path())))?;
                continue;
            }
            for row in fs::read_to_string(path)?.lines().skip(1) {
                let cells = Vec::from_iter(row.split(','));
                let [publisher, country, count, sum] = cells.last_chunk().context("a short row")?;
                let totals = found.entry(format!("{publisher},{country}")).or_default();
                *totals = [totals[0] + count.parse::<u64>()?, totals[1] + sum.parse::<u64>()?];
            }
        }
        let spell = |((publisher, country), totals): (&(u64, &str), &[u64; 2])| {
            (format!("p{publisher},{country}"), *totals)
        };
        ensure!(found == self.tally.iter().map(spell).collect(), "{} is wrong", folder.display());
        Ok(())
    }
}

/// An odd multiplier gives each number an id of its own.
fn id(number: u64) -> u128 {
    u128::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)
}

fn place(number: u64) -> (u64, &'static str) {
    let bits = (id(number) >> 80) as u64;
    (bits % PUBLISHERS, COUNTRIES[(bits / PUBLISHERS) as usize % COUNTRIES.len()])
}
