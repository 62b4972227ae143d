//! De-duplication and joins, in `run` and on a lone node.

mod config;
pub mod day;
mod files;
pub mod ledger;
mod live;

use serde_json::Value;

use crate::server::{Server, wait_until};

/// Wins that take their country from auctions, counted by day. It ends inside the join.
pub const WON: &str = "
    sinks.files = { type = 'files', url = 'out' }
    rollups.won = { stream = 'won', window = '1d', keys = ['country'], measures.paid = 'sum(price)' }

    [streams.auctions]
    time = 'ts'
    keep = 'forever'
    fields = { ts = 'time', id = 'string', country = 'string', site = 'string' }

    [streams.wins]
    time = 'ts'
    keep = 'forever'
    dedup = { key = 'auction' }
    fields = { ts = 'time', auction = 'string', price = 'uint' }

    [joins.won]
    stream = 'wins'
    with = 'auctions'
    on = { auction = 'id' }
    take = ['country']
";

/// `time` is of 2026-01-05.
pub fn auction(time: &str, id: &str, country: &str) -> String {
    format!("{{\"ts\": \"2026-01-05T{time}:00Z\", \"id\": {id:?}, \"country\": {country:?}}}\n")
}

/// The same.
pub fn win(time: &str, auction: &str, price: u64) -> String {
    format!("{{\"ts\": \"2026-01-05T{time}:00Z\", \"auction\": {auction:?}, \"price\": {price}}}\n")
}

impl Server<'_> {
    /// What the status says of a `dedup` or a join.
    pub fn keyed(&self, name: &str) -> Value {
        self.get("status")["keyed"][name].take()
    }

    #[track_caller]
    pub fn wait_for_rows(&self, name: &str, rows: u64) {
        wait_until("the rows are there", || self.keyed(name)["rows"].as_u64() >= Some(rows));
    }
}
