//! Rows a second into MySQL and PostgreSQL: the time of a flush that inserts a window's rows, and
//! of one that then changes them all.

use std::fmt::Write;
use std::path::Path;
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use bidtally_client::http::Call;
use bidtally_testbed::{Service, System, output};

use crate::project;
use crate::server::Server;
use crate::targets::Targets;

const ROWS: u64 = 400_000;
const REQUEST_ROWS: u64 = 10_000;
const ROWS_PER_SECOND_MIN: f64 = 50_000.0;

/// Nothing but a flush has it write.
const PLAN: &str = "
[streams.bids]
time = 'ts'
fields = { ts = 'time', site = 'string', campaign = 'uint', price = 'decimal' }
[rollups.bench_bids]
stream = 'bids'
keys = ['site', 'campaign']
measures = { bids = 'count(*)', cost = 'sum(price)' }
window = '1h'
delay = '1h'
[sinks.database]
batch_rows = 1000000
batch_wait = '1h'
";

pub fn run(bidtally: &Path, folder: &Path, targets: &mut Targets) -> Result<()> {
    let scratch = folder.join("scratch");
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    for (system, name, flag) in
        [(System::Mysql, "MySQL", "-e"), (System::Postgres, "PostgreSQL", "-c")]
    {
        let service = Service::start(system)?;
        let ask = |sql: &str| output(service.client()?.args([flag, sql]));
        ask("DROP TABLE IF EXISTS bench_bids")?;
        project::empty_folder(&scratch)?;
        let plan = format!("{PLAN}type = '{}'\nurl = '{}'", system.name(), service.url());
        let server = Server::start(bidtally, &plan, "", &scratch)?;

        for (round, what) in [(1, "new"), (2, "changed")] {
            send_every_key(&server, now)?;
            let start = Instant::now();
            server.addresses.flush()?;
            let rate = ROWS as f64 / start.elapsed().as_secs_f64();

            let found = ask("SELECT count(*), min(bids), max(bids), sum(cost) FROM bench_bids")?;
            let micros = round * (0..ROWS).sum::<u64>();
            let cost = format!("{}.{:06}000", micros / 1_000_000, micros % 1_000_000);
            let expected = format!("{ROWS}\t{round}\t{round}\t{cost}\n");
            ensure!(found == expected, "{name} holds {found:?}, and should hold {expected:?}");
            targets.report(
                &format!("{name}, {what} rows"),
                &format!("{rate:.0} rows a second, of {ROWS}"),
                &format!("≥ {ROWS_PER_SECOND_MIN:.0}"),
                rate >= ROWS_PER_SECOND_MIN,
            );
        }
        server.finish()?;
    }
    Ok(())
}

/// A record's price is its number, in millionths.
fn send_every_key(server: &Server, time: u64) -> Result<()> {
    for first in (0..ROWS).step_by(REQUEST_ROWS as usize) {
        let mut body = String::new();
        for number in first..first + REQUEST_ROWS {
            let (site, campaign) = (number / 100, number % 100);
            let keys = format!(r#""site":"site{site}.example","campaign":{campaign}"#);
            writeln!(body, r#"{{"ts":{time},{keys},"price":0.{number:06}}}"#)?;
        }
        let url = format!("{}/v1/streams/bids", server.addresses.ingest);
        let reply = Call::post(url).body(body).send()?;
        ensure!(reply.is_success(), "ingest: {}", reply.describe());
    }
    Ok(())
}
