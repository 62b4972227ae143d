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
    Ok(vec![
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
