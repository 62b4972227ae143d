//! Partitions of totals with a million keys: the cost of merging them, and the time to move them.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;

use super::FOR_SIZING;
use super::rig::{PARTITIONS, Servers, flush, wait_until_serving};
use crate::server::Server;
use crate::targets::Targets;

const KEYS: u64 = 1_000_000;
const REQUEST_ROWS: usize = 10_000;
const HANDOVER_SECONDS_MAX: f64 = 10.0;
const IDLE_FOR: Duration = Duration::from_secs(5);

/// Nothing but a flush has it publish.
const PLAN: &str = "
[streams.bids]
time = 'ts'
fields = { ts = 'time', site = 'string', campaign = 'uint', price = 'decimal' }
[rollups.bids]
stream = 'bids'
keys = ['site', 'campaign']
measures = { bids = 'count(*)', cost = 'sum(price)' }
window = '1h'
delay = '1h'
[sinks.files]
type = 'files'
url = 'out'
";

/// A pass has each key once, so each record is one partial row. Each pass is published, since a
/// merger leaves most of its work until then.
pub fn merging(servers: &Servers, percent: u64, targets: &mut Targets) -> Result<()> {
    let (rig, keys) = (servers.new_cluster(PLAN)?, Keys::new(KEYS * percent / 100)?);
    let (merger, edge) = (rig.start("merger", "merger")?, rig.start("edge", "edge")?);
    wait_until_serving(&merger, "merger", PARTITIONS)?;
    flush(&edge)?;

    let before = [merger.cpu_seconds()?, edge.cpu_seconds()?];
    thread::sleep(IDLE_FOR);
    let [idle_merger, idle_edge] =
        [merger.cpu_seconds()? - before[0], edge.cpu_seconds()? - before[1]]
            .map(|seconds| 100.0 * seconds / IDLE_FOR.as_secs_f64());
    let measured = format!("{idle_merger:.1}% of a core, and an idle edge {idle_edge:.1}%");
    targets.report(
        &format!("An idle merger of {PARTITIONS} partitions"),
        &measured,
        FOR_SIZING,
        true,
    );

    for kind in ["new keys", "keys that it holds"] {
        let before = merger.cpu_seconds()?;
        keys.send_to(&edge)?;
        flush(&edge)?;
        let cost = (merger.cpu_seconds()? - before) * 1e6 / keys.count as f64;
        let measured = format!("{cost:.2} CPU-seconds per million partial rows, published as CSV");
        targets.report(&format!("A merger, on {kind}"), &measured, FOR_SIZING, true);
    }
    keys.check(&servers.scratch.join("out/bids"), 2)
}

/// Two mergers hold a million keys each, and one leaves just after every key has changed.
pub fn moves(servers: &Servers, percent: u64, targets: &mut Targets) -> Result<()> {
    let rig = servers.new_cluster(PLAN)?;
    let (heir, edge) = (rig.start("heir", "merger")?, rig.start("edge", "edge")?);
    let keys = Keys::new(2 * KEYS * percent / 100)?;
    let what = format!("{} million rollup keys", keys.count as f64 / 2e6);
    let mut passes = 0;
    for is_planned in [true, false] {
        let leaver = rig.start("leaver", "merger")?;
        wait_until_serving(&leaver, "leaver", PARTITIONS / 2)?;
        wait_until_serving(&heir, "heir", PARTITIONS / 2)?;
        if passes == 0 {
            keys.send_to(&edge)?;
            flush(&edge)?;
            passes += 1;
        }
        keys.send_to(&edge)?;
        passes += 1;

        let start = Instant::now();
        if is_planned { leaver.terminate().map(drop) } else { leaver.kill() }?;
        wait_until_serving(&heir, "heir", PARTITIONS)?;
        let seconds = start.elapsed().as_secs_f64();
        flush(&edge)?;
        keys.check(&servers.scratch.join("out/bids"), passes)?;
        if is_planned {
            targets.report(
                &format!("A planned handover of {what}, through MinIO"),
                &format!("{seconds:.1} s from SIGTERM until they are served"),
                &format!("< {HANDOVER_SECONDS_MAX} s"),
                seconds < HANDOVER_SECONDS_MAX,
            );
        } else {
            let measured = format!("{seconds:.1} s from SIGKILL, the session's timeout included");
            targets.report(&format!("Failover of {what}"), &measured, FOR_SIZING, true);
        }
    }
    Ok(())
}

struct Keys {
    count: u64,
    bodies: Vec<String>,
}

impl Keys {
    fn new(count: u64) -> Result<Self> {
        let (time, mut bodies) = (SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), Vec::new());
        for first in (0..count).step_by(REQUEST_ROWS) {
            let mut body = String::new();
            for number in (first..count).take(REQUEST_ROWS) {
                let (site, campaign) = (number / 100, number % 100);
                let keys = format!(r#""site":"site{site}.example","campaign":{campaign}"#);
                writeln!(body, r#"{{"ts":{time},{keys},"price":{number}}}"#)?;
            }
            bodies.push(body);
        }
        Ok(Self { count, bodies })
    }

    fn send_to(&self, edge: &Server) -> Result<()> {
        for body in &self.bodies {
            let url = format!("{}/v1/streams/bids", edge.addresses.ingest);
            let reply = Call::post(url).body(body.as_str()).send()?;
            ensure!(reply.is_success(), "ingest: {}", reply.describe());
        }
        Ok(())
    }

    /// The files under `folder` have each key once, with the totals of so many passes.
    fn check(&self, folder: &Path, passes: u64) -> Result<()> {
        let mut is_seen = vec![false; self.count as usize];
        let day = fs::read_dir(folder)?.next().context("nothing was published")??;
        for file in fs::read_dir(day.path())? {
            for row in fs::read_to_string(file?.path())?.lines().skip(1) {
                let number = number_of(row, passes).and_then(|number| is_seen.get_mut(number));
                let was_seen =
                    std::mem::replace(number.with_context(|| format!("wrong: {row}"))?, true);
                ensure!(!was_seen, "repeated: {row}");
            }
        }
        ensure!(!is_seen.contains(&false), "some keys were not published");
        Ok(())
    }
}

/// The number of a row's key, if its totals are right.
fn number_of(row: &str, passes: u64) -> Option<usize> {
    let cell = |text: &str| text.trim_matches(|it: char| !it.is_ascii_digit()).parse::<u64>().ok();
    let mut cells = row.split(',').skip(1).map(cell);
    let number = cells.next()?? * 100 + cells.next()??;
    cells.eq([Some(passes), Some(passes * number)]).then_some(number as usize)
}
