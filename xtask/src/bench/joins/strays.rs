//! A join in little memory, with one hot key or with keys that never match, and then with usual ones.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::{Instant, SystemTime};

use anyhow::{Result, ensure};
use bidtally_load::workload::write_body;

use super::traffic::{JOIN, Traffic};
use crate::bench::setup::Setup;
use crate::server::Server;
use crate::targets::Targets;

const STRAYS: u64 = 10_000_000;
const BATCH_RECORDS: u64 = 100;
const USUAL_AUCTIONS: u64 = 100_000;
const MEMORY_LIMIT_MIB: u64 = 256;
/// Rows reach queries about this soon when nothing waits.
const DELAY_SECONDS_MAX: f64 = 5.0;

pub fn run(setup: &Setup, targets: &mut Targets) -> Result<()> {
    let requests = setup.scaled(STRAYS).div_ceil(BATCH_RECORDS);
    let strays = requests * BATCH_RECORDS;
    for (kind, keys) in [("of one key", 1), ("that each have a key", strays)] {
        setup.clear()?;
        let settings = format!("threads = 1\nmemory_limit = '{MEMORY_LIMIT_MIB}MiB'");
        let server = Server::start(&setup.bidtally, JOIN, &settings, &setup.scratch)?;
        let (to, bodies) = (&server.addresses, setup.scratch.join("strays"));
        let ts = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
        let win = |number| format!(r#"{{"ts":{ts},"auction":"x{}","price":1}}"#, number % keys);
        let mut file = BufWriter::new(File::create(&bodies)?);
        for first in (0..strays).step_by(BATCH_RECORDS as usize) {
            let body = String::from_iter((first..first + BATCH_RECORDS).map(win));
            write_body(&mut file, body.as_bytes())?;
        }
        file.flush()?;
        let flags = format!("--connections 64 --requests {requests} --retry");
        to.load_all_at(&format!("{}/v1/streams/wins", to.ingest), &flags, &bodies)?;

        let (mut usual, start) = (Traffic::new(JOIN)?, Instant::now());
        usual.send(USUAL_AUCTIONS, to, &setup.scratch)?;
        while to.status("/keyed/won/matched")? < USUAL_AUCTIONS / 10 {
            ensure!(start.elapsed().as_secs() < 600, "the usual wins were never matched");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let seconds = start.elapsed().as_secs_f64();
        ensure!(to.status("/keyed/won/waiting")? == strays, "not all of the strays wait");
        let peak_mib = server.finish()?.peak_rss_bytes.div_ceil(1 << 20);
        usual.check(&setup.scratch.join("out/won"))?;
        targets.report(
            &format!("{} million unmatched wins {kind}", strays as f64 / 1e6),
            &format!("{peak_mib} MiB peak RSS; the next wins are matched in {seconds:.1} s"),
            &format!("≤ {MEMORY_LIMIT_MIB} MiB, ≤ {DELAY_SECONDS_MAX} s"),
            peak_mib <= MEMORY_LIMIT_MIB && seconds <= DELAY_SECONDS_MAX,
        );
    }
    setup.clear()
}
