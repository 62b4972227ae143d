//! Seeded events in the Yahoo Streaming Benchmark's shape, and the counts that they must give.
//!
//! A record has seven strings. A third of the records are views, which are counted per campaign
//! and ten seconds of event time. `examples/yahoo.toml` is the job.
//!
//! ```
//! use bidtally_load::workload::YahooTraffic;
//!
//! let mut traffic = YahooTraffic::new(1);
//! assert_eq!(traffic.ads_csv().lines().count(), 1 + 1000);
//! assert!(traffic.next_line().starts_with("{\"user_id\": "));
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

use super::tally::csv_files;

const CAMPAIGNS: usize = 100;
const ADS_PER_CAMPAIGN: usize = 10;
const AD_TYPES: [&str; 5] = ["banner", "modal", "sponsored-search", "mail", "mobile"];
const EVENT_TYPES: [&str; 3] = ["view", "click", "purchase"];
const EVENTS_PER_MS: u64 = 10;
const WINDOW_MS: u64 = 10_000;
/// 2026-01-01T00:00:00Z.
const START_UNIX_MS: u64 = 1_767_225_600_000;
const HEADER: &str = "window_start,campaign_id,count";

/// Views by a window's start, as it is printed, and a campaign.
type Counts = BTreeMap<(String, String), u64>;

/// An endless run of events, 10,000 to a second of event time. The same seed gives the same bytes.
pub struct YahooTraffic {
    rng: Rng,
    campaigns: Vec<String>,
    ads: Vec<String>,
    events: u64,
}

struct Event {
    user: u128,
    page: u128,
    ad: usize,
    ad_type: &'static str,
    event_type: &'static str,
    elapsed_ms: u64,
}

impl YahooTraffic {
    /// The most events that a [`YahooTally`] takes: a day's, so that it needs no calendar.
    pub const EVENTS_MAX: u64 = 86_400_000 * EVENTS_PER_MS;

    /// Starts the run that `seed` names.
    pub fn new(seed: u64) -> YahooTraffic {
        let mut rng = Rng::with_seed(seed);
        let mut ids = |count| (0..count).map(|_| uuid(rng.u128(..))).collect();
        let (campaigns, ads) = (ids(CAMPAIGNS), ids(CAMPAIGNS * ADS_PER_CAMPAIGN));
        YahooTraffic { rng, campaigns, ads, events: 0 }
    }

    /// Each ad's campaign, under the header `ad_id,campaign_id`.
    pub fn ads_csv(&self) -> String {
        let row = |(index, ad)| format!("{ad},{}\n", self.campaigns[index / ADS_PER_CAMPAIGN]);
        format!("ad_id,campaign_id\n{}", self.ads.iter().enumerate().map(row).collect::<String>())
    }

    /// The next event as a line of JSON.
    pub fn next_line(&mut self) -> String {
        let Event { user, page, ad, ad_type, event_type, elapsed_ms } = self.next_event();
        let (user, page, ad) = (uuid(user), uuid(page), &self.ads[ad]);
        let unix_ms = START_UNIX_MS + elapsed_ms;
        format!(
            "{{\"user_id\": \"{user}\", \"page_id\": \"{page}\", \"ad_id\": \"{ad}\", \
             \"ad_type\": \"{ad_type}\", \"event_type\": \"{event_type}\", \
             \"event_time\": \"{unix_ms}\", \"ip_address\": \"1.2.3.4\"}}\n"
        )
    }

    fn next_event(&mut self) -> Event {
        let elapsed_ms = self.events / EVENTS_PER_MS;
        self.events += 1;
        Event {
            user: self.rng.u128(..),
            page: self.rng.u128(..),
            ad: self.rng.usize(..self.ads.len()),
            ad_type: AD_TYPES[self.rng.usize(..AD_TYPES.len())],
            event_type: EVENT_TYPES[self.rng.usize(..EVENT_TYPES.len())],
            elapsed_ms,
        }
    }
}

/// A version 4 UUID.
fn uuid(random: u128) -> String {
    let hex = format!("{:032x}", random & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Views per window and campaign. It shares no code with the engine.
pub struct YahooTally {
    views: Counts,
}

impl YahooTally {
    /// The counts of the first `events` events of a [`YahooTraffic`].
    pub fn of(seed: u64, events: u64) -> Result<YahooTally> {
        ensure!(events <= YahooTraffic::EVENTS_MAX, "{events} events are more than a day's");
        let mut traffic = YahooTraffic::new(seed);
        let mut counts = BTreeMap::<_, u64>::new();
        for _ in 0..events {
            let event = traffic.next_event();
            if event.event_type == "view" {
                let key = (event.elapsed_ms / WINDOW_MS, event.ad / ADS_PER_CAMPAIGN);
                *counts.entry(key).or_default() += 1;
            }
        }
        let spell = |((window, campaign), count): ((u64, usize), u64)| {
            let seconds = window * WINDOW_MS / 1000;
            let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
            let start = format!("2026-01-01T{hour:02}:{minute:02}:{second:02}Z");
            ((start, traffic.campaigns[campaign].clone()), count)
        };
        Ok(YahooTally { views: counts.into_iter().map(spell).collect() })
    }

    /// Compares every window with the `.csv` files under `views/` in a `files` sink's folder.
    pub fn check_folder(&self, folder: &Path) -> Result<()> {
        let mut found = Counts::new();
        for path in csv_files(&folder.join("views"))? {
            add_rows(&path, &mut found)
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        let mut keys = self.views.keys().chain(found.keys());
        let Some(key) = keys.find(|key| self.views.get(key) != found.get(key)) else {
            return Ok(());
        };
        let describe = |counts: &Counts| counts.get(key).map_or("no row".into(), u64::to_string);
        bail!("views: key {key:?}: expected {}, found {}", describe(&self.views), describe(&found))
    }
}

fn add_rows(path: &Path, counts: &mut Counts) -> Result<()> {
    let text = fs::read_to_string(path)?;
    let mut lines = text.lines();
    let header = lines.next().unwrap_or_default();
    ensure!(header == HEADER, "expected the columns {HEADER}, found {header:?}");
    for row in lines {
        let cells: Vec<_> = row.split(',').collect();
        let [start, campaign, count] = cells[..] else { bail!("{row:?} is not a row of views") };
        let count = count.parse().with_context(|| format!("{row:?} has no count"))?;
        let earlier = counts.insert((start.into(), campaign.into()), count);
        ensure!(earlier.is_none(), "{row:?} repeats a key");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_tally_is_what_the_text_says_in_every_window() {
        let mut traffic = YahooTraffic::new(7);
        let ads = traffic.ads_csv();
        let ads: BTreeMap<_, _> = ads.lines().filter_map(|row| row.split_once(',')).collect();
        let mut counts = BTreeMap::<_, u64>::new();
        for _ in 0..103_000 {
            let event: Value = serde_json::from_str(&traffic.next_line()).unwrap();
            assert_eq!(event.as_object().unwrap().len(), 7);
            let field = |name: &str| event[name].as_str().unwrap();
            if field("event_type") == "view" {
                let tens = field("event_time").parse::<u64>().unwrap() % 60_000 / 10_000;
                *counts.entry((tens, ads[field("ad_id")])).or_default() += 1;
            }
        }
        assert_eq!(counts.len(), 2 * CAMPAIGNS);
        let row = |((tens, id), count)| format!("2026-01-01T00:00:{tens}0Z,{id},{count}\n");
        let rows: String = counts.into_iter().map(row).collect();

        let (tally, out) = (YahooTally::of(7, 103_000).unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir(out.path().join("views")).unwrap();
        let check = |rows: &str| {
            fs::write(out.path().join("views/all.csv"), format!("{HEADER}\n{rows}")).unwrap();
            tally.check_folder(out.path()).map_err(|error| format!("{error:#}"))
        };
        check(&rows).unwrap();
        for (wrong, message) in [
            (rows.replacen(":10Z", ":20Z", 1), "found no row"),
            (rows.replacen('\n', "0\n", 1), "expected"),
            (format!("{rows}2026-01-01T00:00:00Z,,1\n"), "expected no row, found 1"),
            (rows.repeat(2), "repeats a key"),
        ] {
            assert!(check(&wrong).unwrap_err().contains(message), "{message}");
        }
    }
}
