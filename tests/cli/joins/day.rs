//! A generated day of auctions, wins and clicks, and what DuckDB makes of it.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::SystemTime;

use bidtally_testbed::{output, python};
use serde_json::{Value, json};

use crate::support::Folder;

pub const EXAMPLE: &str = include_str!("../../../examples/joins.toml");
pub const STREAMS: [&str; 3] = ["auctions", "wins", "clicks"];
/// The day is sent in this many turns.
pub const TURNS: usize = 12;

/// Of the notices, 5% come before what they match, 2% come again, and 1% match nothing.
pub struct Day {
    /// By turn, the lines of each stream.
    pub turns: Vec<[String; 3]>,
    pub wins: u64,
    pub unmatched_wins: u64,
    pub repeated_wins: u64,
}

impl Day {
    pub fn new(auctions: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(auctions);
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 25 * 3600;
        let turns = vec![Default::default(); TURNS];
        let mut day = Self { turns, wins: 0, unmatched_wins: 0, repeated_wins: 0 };
        for number in 0..auctions {
            let (ts, id) = (start + number * 86_400 / auctions, format!("{:x}", random.u128(..)));
            let turn = (number * TURNS as u64 / auctions) as usize;
            let slots = 1..=random.u32(1..=3);
            let imp = slots.clone().map(|slot| json!({ "id": slot.to_string(), "bidfloor": slot }));
            let request = json!({
                "id": id, "imp": Vec::from_iter(imp),
                "site": { "publisher": { "id": format!("p{}", random.u32(..9)) } },
                "device": { "geo": { "country": random.choice(["USA", "FRA", "JPN"]) } },
            });
            day.turns[turn][0] += &format!("{}\n", json!({ "ts": ts, "request": request }));
            for slot in slots {
                if random.bool() {
                    continue;
                }
                let is_stray = random.u32(..100) == 0;
                let auction = if is_stray { format!("{id}?") } else { id.clone() };
                let mut notice = json!({ "auction": auction, "slot": slot.to_string() });
                if random.u32(..4) == 0 {
                    let mut click = notice.clone();
                    click["ts"] = (ts + random.u64(60..3000)).into();
                    if random.u32(..100) == 0 {
                        click["slot"] = "9".into();
                    }
                    day.send(2, turn, &click, random);
                }
                notice["ts"] = (ts + random.u64(..60)).into();
                notice["price"] = (f64::from(random.u32(1..900)) / 100.0).into();
                day.repeated_wins += day.send(1, turn, &notice, random);
                day.wins += 1;
                day.unmatched_wins += u64::from(is_stray);
            }
        }
        day
    }

    /// Says how many times it was repeated.
    fn send(&mut self, stream: usize, turn: usize, notice: &Value, rng: &mut fastrand::Rng) -> u64 {
        let first = if rng.u32(..20) == 0 { turn.saturating_sub(rng.usize(1..4)) } else { turn };
        let again = (rng.u32(..50) == 0).then(|| rng.usize(first..TURNS));
        for turn in [first].into_iter().chain(again) {
            self.turns[turn][stream] += &format!("{notice}\n");
        }
        again.is_some().into()
    }

    /// Writes each stream's file, and gives the sorted rows of the example's rollups, by name.
    pub fn by_duckdb(&self, folder: &Folder) -> Value {
        for (place, stream) in STREAMS.iter().enumerate() {
            let lines = self.turns.iter().map(|turn| turn[place].as_str());
            folder.write(&format!("{stream}.json"), String::from_iter(lines));
        }
        let mut script = Command::new(python().unwrap());
        script.current_dir(folder.path("")).args(["-c", include_str!("day.py")]);
        output(&mut script).unwrap().parse().unwrap()
    }

    /// Whether the sink has one row of `won` for each win, each under an id of its own.
    pub fn check_rows(&self, folder: &Folder) -> Result<(), String> {
        let rows = folder.rows("out/won.rows");
        let ids = BTreeSet::from_iter(rows.iter().map(|row| row.split(',').next()));
        let wins = BTreeSet::from_iter(rows.iter().map(|row| row.split_once(',').unwrap().1));
        let counts = [rows.len(), ids.len(), wins.len()];
        (counts == [self.wins as usize; 3]).then_some(()).ok_or(format!("{counts:?} rows"))
    }
}

/// The config, with no wait in one join. A wait is no part of a join's meaning.
pub fn without_wait(config: &str, join: &str) -> String {
    config.replace(&format!("[joins.{join}]\n"), &format!("[joins.{join}]\nwait = '0s'\n"))
}

/// In the form of [`Day::by_duckdb`].
pub fn report(rows_of: impl Fn(&str) -> Vec<String>) -> Value {
    let sorted = |rollup| {
        let mut rows = rows_of(rollup);
        rows.sort();
        rows
    };
    json!({ "revenue": sorted("revenue"), "clicks": sorted("clicks") })
}
