//! DuckDB on one thread: the uncompressed file in, sorted CSV out.
//!
//! Every query reads the file once, with typed columns and no detection. Which of the two for bids
//! is faster depends on the shape, so both race. Reading the file once per rollup is slower on
//! every shape. On Yahoo's, `UUID` columns are slower, and counting before the join gains nothing.

use std::path::Path;

use anyhow::Result;
use bidtally_load::workload::Shape;

use super::peer::Peer;
use super::{Contender, Role, peer};
use crate::bench::auctions::{Log, Report};
use crate::bench::input::Workload;

/// The ways to compute the exchange's report, by name. Each writes `report.csv`.
pub const EXCHANGE_QUERIES: [(&str, &str); 2] = [
    (
        "lists",
        concat!(
            include_str!("duckdb/exchange/lists.sql"),
            include_str!("duckdb/exchange/report.sql")
        ),
    ),
    (
        "join",
        concat!(
            include_str!("duckdb/exchange/join.sql"),
            include_str!("duckdb/exchange/report.sql")
        ),
    ),
];

/// Installs DuckDB unless it is there; one contender per query.
pub fn install(tools: &Path) -> Result<Vec<Box<dyn Contender>>> {
    let duckdb = with_setup(tools, include_str!("duckdb/setup.sql"))?;
    let query = |name, sql, workloads| duckdb.query(name, sql, workloads, Role::Baseline);
    let bids = Shape::ALL.map(Workload::Bids);
    let auctions = |name, log, kind| {
        duckdb.query(name, &auctions_sql(log, kind), &[Workload::Auctions(log)], Role::Baseline)
    };
    Ok(vec![
        auctions("views", Log::Auctions, "VIEW"),
        auctions("views", Log::Prebid, "VIEW"),
        auctions("views", Log::Ten, "VIEW"),
        auctions("tables", Log::Ten, "TABLE"),
        query("temporary table", include_str!("duckdb/temporary_table.sql"), &bids[..]),
        query("materialised CTE", include_str!("duckdb/materialised_cte.sql"), &bids),
        query("join", include_str!("duckdb/yahoo.sql"), &[Workload::Yahoo]),
    ])
}

/// `kind` says whether the slots and the bids are unnested for each report, as a `VIEW`, or once.
fn auctions_sql(log: Log, kind: &str) -> String {
    const SEATS: &str = "STRUCT(seat VARCHAR, \
        bid STRUCT(price DECIMAL(18, 9), adomain VARCHAR[], ext STRUCT(won BOOL))[])[]";
    let (seatbid, responses) = match log {
        Log::Prebid => ("response.seatbid", format!("response: 'STRUCT(seatbid {SEATS})'")),
        _ => ("seatbid", format!("seatbid: '{SEATS}'")),
    };
    let read = include_str!("duckdb/auctions.sql").replace("{kind}", kind);
    let copy = |it: &Report| format!("COPY ({}) TO 'out/{}/all.csv';", it.select(), it.name);
    let copies = String::from_iter(log.reports().iter().map(copy));
    read.replace("{seatbid}", seatbid).replace("{responses}", &responses) + &copies
}

/// Installs DuckDB unless it is there, set up for [`EXCHANGE_QUERIES`].
pub fn for_exchange(tools: &Path) -> Result<Peer> {
    with_setup(tools, include_str!("duckdb/exchange/setup.sql"))
}

fn with_setup(tools: &Path, setup: &'static str) -> Result<Peer> {
    Ok(Peer {
        name: "DuckDB 2.0.1",
        python: peer::install(&tools.join("duckdb-2.0.1"), &["duckdb==2.0.1"])?,
        driver: include_str!("duckdb/driver.py"),
        setup,
    })
}
