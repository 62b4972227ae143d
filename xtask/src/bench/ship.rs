//! The log shipper: its peak memory over a large backlog, and the time from a write to its count.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use crate::meter::Metered;
use crate::project;
use crate::server::Server;
use crate::targets::Targets;

const FILES: u64 = 8;
const BACKLOG_LINES: u64 = 2_000_000;
const TIMED_LINES: u64 = 300;
const COUNT_WAIT: Duration = Duration::from_secs(120);
const MIB: f64 = 1_048_576.0;

const PLAN: &str = r#"
streams.hits.fields = { site = "string", price = "decimal" }
rollups.sites = { stream = "hits", keys = ["site"] }
sources.logs.type = "zmq"
sources.logs.stream = "hits"
"#;

pub fn run(bidtally: &Path, folder: &Path, targets: &mut Targets) -> Result<()> {
    let folder = folder.join("ship");
    let (served, logs) = (folder.join("server"), folder.join("logs"));
    project::empty_folder(&served)?;
    project::empty_folder(&logs)?;
    let (mut rng, mut bytes) = (Rng::with_seed(1), 0);
    for index in 0..FILES {
        let mut file = BufWriter::new(File::create(logs.join(format!("{index}.json")))?);
        (0..BACKLOG_LINES / FILES).try_for_each(|_| file.write_all(line(&mut rng).as_bytes()))?;
        let file = file.into_inner()?;
        // Otherwise the journal's fsyncs would wait behind these writes.
        file.sync_all()?;
        bytes += file.metadata()?.len();
    }

    let url = format!("tcp://{}", TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let server =
        Server::start(bidtally, &format!("{PLAN}sources.logs.url = '{url}'"), "", &served)?;
    let mut ship = Command::new(bidtally);
    ship.args(["ship", "--to", &url, "--stream", "hits", "--state", "state", "*.json"]);
    let mut shipper = Metered::start(&ship, &logs)?;
    let backlog_time = wait_for(&server, BACKLOG_LINES, Duration::from_millis(20))?;

    let mut file = File::options().append(true).open(logs.join("0.json"))?;
    let mut times = Vec::new();
    for count in 1..=TIMED_LINES {
        // So that writes fall anywhere between the shipper's looks.
        thread::sleep(Duration::from_micros(rng.u64(..40_000)));
        file.write_all(line(&mut rng).as_bytes())?;
        times.push(wait_for(&server, BACKLOG_LINES + count, Duration::from_millis(1))?);
    }
    let peak = shipper.terminate()?.peak_rss_bytes as f64 / MIB;
    server.finish()?;
    fs::remove_dir_all(folder)?;

    times.sort();
    let [median, p99] = [50, 99].map(|rank| times[times.len() * rank / 100].as_secs_f64() * 1e3);
    let (size, seconds) = (bytes as f64 / MIB, backlog_time.as_secs_f64());
    let what = format!("Shipper: peak RSS over a backlog of {size:.0} MiB");
    let measured = format!("{peak:.1} MiB, at {:.0} MiB/s", size / seconds);
    targets.report(&what, &measured, "< 20 MiB", peak < 20.0);
    let measured = format!("{p99:.0} ms (median {median:.0} ms)");
    targets.report("Shipper: write to count, p99", &measured, "< 100 ms", p99 < 100.0);
    Ok(())
}

fn line(rng: &mut Rng) -> String {
    let (id, site, cents) = (rng.u128(..), rng.u32(..1000), rng.u32(..100));
    format!(
        "{{\"id\":\"{id:032x}\",\"site\":\"site{site}.example\",\"price\":1.{cents:02},\
         \"agent\":\"Mozilla/5.0 (X11; Linux x86_64)\"}}\n"
    )
}

/// How long it takes until the source has counted just so many lines.
fn wait_for(server: &Server, lines: u64, pause: Duration) -> Result<Duration> {
    let start = Instant::now();
    loop {
        let counted = server.addresses.status("/sources/logs/records")?;
        if counted == lines {
            return Ok(start.elapsed());
        }
        ensure!(counted < lines && start.elapsed() < COUNT_WAIT, "{counted} of {lines} counted");
        thread::sleep(pause);
    }
}
