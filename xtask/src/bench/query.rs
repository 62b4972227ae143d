//! The time to get the top 10 of a million keys.

use std::fmt::Write;
use std::time::Instant;

use anyhow::{Result, ensure};
use bidtally_client::http::Call;

use super::setup::{Setup, median};
use crate::server::Server;
use crate::targets::Targets;

const KEYS: u64 = 1_000_000;
const RECORDS_PER_REQUEST: usize = 10_000;
const MILLIS_MAX: f64 = 200.0;
const PLAN: &str = "streams.hits.fields.site = 'string'\n\
                    rollups.sites = { stream = 'hits', keys = ['site'], window = '1d' }";
const CASES: [&str; 3] = [
    "in an open window, at once after all of them came",
    "in an open window, after one more request",
    "in a stored window, after a restart",
];

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let keys = setup.scaled(KEYS);
    let rounds = (0..setup.args.rounds).map(|_| measure(setup, keys));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    for (index, case) in CASES.iter().enumerate() {
        let millis = median(rounds.iter().map(|times| times[index]).collect());
        let (what, target) =
            (format!("Top 10 of {keys} keys {case}"), format!("< {MILLIS_MAX} ms"));
        targets.report(&what, &format!("{millis:.0} ms"), &target, millis < MILLIS_MAX);
    }
    Ok(())
}

/// In no order, and each number gives another.
fn site(number: u64) -> String {
    format!("{:08x}.example", (number as u32).wrapping_mul(0x9e37_79b9))
}

fn measure(setup: &Setup, keys: u64) -> Result<[f64; 3]> {
    setup.clear()?;
    let start = || Server::start(&setup.bidtally, PLAN, "", &setup.scratch);
    let server = start()?;
    // The lower its number, the more often one of the ten comes.
    let leaders = (0..10).flat_map(|number| std::iter::repeat_n(number, 10 - number as usize));
    let numbers: Vec<u64> = (0..keys).chain(leaders).collect();
    numbers.chunks(RECORDS_PER_REQUEST).try_for_each(|some| send(&server, some))?;
    let first = time_top_ten(&server)?;
    send(&server, &[keys])?;
    let later = time_top_ten(&server)?;
    server.terminate()?;

    let server = start()?;
    let stored = time_top_ten(&server)?;
    server.terminate()?;
    setup.clear().map(|()| [first, later, stored])
}

fn send(server: &Server, numbers: &[u64]) -> Result<()> {
    let mut body = String::new();
    numbers.iter().try_for_each(|&number| writeln!(body, r#"{{"site":"{}"}}"#, site(number)))?;
    let url = format!("{}/v1/streams/hits", server.addresses.ingest);
    let reply = Call::post(url).body(body).send()?;
    ensure!(reply.is_success(), "ingest: {}", reply.describe());
    Ok(())
}

fn time_top_ten(server: &Server) -> Result<f64> {
    let path = "/v1/rollups/sites?by=site&order=-count&limit=10&format=csv";
    let start = Instant::now();
    let reply = Call::get(format!("{}{path}", server.addresses.api)).send()?;
    let millis = start.elapsed().as_secs_f64() * 1e3;
    let (text, row) = (reply.text(), |number| format!("{},{}", site(number), 11 - number));
    ensure!(text.lines().skip(1).eq((0..10).map(row)), "the answer is wrong:\n{text}");
    Ok(millis)
}
