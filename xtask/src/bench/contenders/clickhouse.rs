//! ClickHouse, embedded by `chdb`, on one thread: the uncompressed file in, sorted CSV out.
//!
//! Each shape gets the faster of two ways to read the file once into typed columns; on `shuffled`
//! they are close, so both race. Reading it once per rollup is slower, as is `sumMap`, and one
//! `GROUP BY` for both rollups gains nothing.

use std::path::Path;

use anyhow::Result;
use bidtally_load::workload::Shape;

use super::peer::Peer;
use super::{Contender, Role, peer};
use crate::bench::auctions::{Log, Report};
use crate::bench::input::Workload;

const PACKAGES: [&str; 2] = ["chdb==4.5.1", "chdb-core==26.11.1"];

/// Installs ClickHouse unless it is there; one contender per query.
pub fn install(tools: &Path) -> Result<Vec<Box<dyn Contender>>> {
    let clickhouse = Peer {
        name: "ClickHouse 26.11",
        python: peer::install(&tools.join("chdb-4.5.1"), &PACKAGES)?,
        driver: include_str!("clickhouse/driver.py"),
        setup: include_str!("clickhouse/setup.sql"),
    };
    let bids = |name, read: &str, shapes: &[Shape]| {
        let workloads: Vec<_> = shapes.iter().copied().map(Workload::Bids).collect();
        let sql = format!("{read}{}", include_str!("clickhouse/rollups.sql"));
        clickhouse.query(name, &sql, &workloads, Role::Baseline)
    };
    let yahoo = include_str!("clickhouse/yahoo.sql");
    let auctions = |name, log| {
        let sql = auctions_sql(log, name == "JSONEachRow");
        clickhouse.query(name, &sql, &[Workload::Auctions(log)], Role::Baseline)
    };
    Ok(vec![
        auctions("JSONExtract", Log::Auctions),
        auctions("JSONEachRow", Log::Auctions),
        auctions("JSONExtract", Log::Ten),
        auctions("JSONEachRow", Log::Ten),
        // `JSONEachRow` stops at a bid whose `ext` is a text.
        auctions("JSONExtract", Log::Prebid),
        bids(
            "JSONExtract",
            include_str!("clickhouse/extract.sql"),
            &[Shape::Lean, Shape::Many, Shape::Shuffled],
        ),
        bids(
            "JSONEachRow",
            include_str!("clickhouse/each_row.sql"),
            &[Shape::Rich, Shape::Shuffled],
        ),
        // That shape's target is set against DuckDB.
        clickhouse.query("join", yahoo, &[Workload::Yahoo], Role::Shown),
    ])
}

fn auctions_sql(log: Log, is_each_row: bool) -> String {
    // `JSONExtract` drops an array whose elements have none of the members, so slots keep their `id`.
    const REQUEST: &str = "Tuple(site Tuple(domain String, publisher Tuple(id String)), \
        device Tuple(os String, geo Tuple(country String)), user Tuple(id String), \
        imp Array(Tuple(id String, bidfloor Decimal64(9))))";
    const SEATS: &str = "Array(Tuple(seat String, \
        bid Array(Tuple(price Decimal64(9), adomain Array(String), ext Tuple(won Bool)))))";
    let (seatbid, responses) = match log {
        Log::Prebid => ("response.seatbid", format!("response Tuple(seatbid {SEATS})")),
        _ => ("seatbid", format!("seatbid {SEATS}")),
    };
    let columns = format!("ts UInt64, request {REQUEST}, {responses}");
    let records = match is_each_row {
        true => format!(
            "SELECT CAST((ts, request, seatbid), 'Tuple({columns})') AS record \
             FROM file('records.ndjson', JSONEachRow, '{columns}')"
        ),
        false => format!(
            "SELECT JSONExtract(line, 'Tuple({columns})') AS record \
             FROM file('records.ndjson', LineAsString)"
        ),
    };
    let insert = |report: &Report| {
        let select = report.select().replace("approx_count_distinct", "uniq");
        format!("INSERT INTO FUNCTION file('out/{}/all.csv', CSVWithNames) {select};", report.name)
    };
    let read = include_str!("clickhouse/auctions.sql").replace("{seatbid}", seatbid);
    read.replace("{records}", &records) + &String::from_iter(log.reports().iter().map(insert))
}
