//! The reports that are made of an auction log. The config, the peers' SQL and the tally follow them.

/// What a report counts, which also decides its measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Each {
    Slot,
    Bid,
}

pub struct Report {
    pub name: &'static str,
    pub each: Each,
    pub keys: &'static [&'static str],
}

/// How many of [`TEN`], from the first, `examples/auctions.toml` has.
pub const IN_EXAMPLE: usize = 2;

pub const TEN: [Report; 10] = [
    Report { name: "offers", each: Each::Slot, keys: &["publisher", "domain", "country", "os"] },
    Report { name: "bids", each: Each::Bid, keys: &["publisher", "seat", "brand"] },
    Report { name: "publishers", each: Each::Slot, keys: &["publisher"] },
    Report { name: "domains", each: Each::Slot, keys: &["domain"] },
    Report { name: "devices", each: Each::Slot, keys: &["country", "os"] },
    Report { name: "markets", each: Each::Slot, keys: &["country", "publisher"] },
    Report { name: "seats", each: Each::Bid, keys: &["seat"] },
    Report { name: "brands", each: Each::Bid, keys: &["brand", "country"] },
    Report { name: "demand", each: Each::Bid, keys: &["seat", "country", "os"] },
    Report { name: "supply", each: Each::Bid, keys: &["domain", "seat"] },
];

impl Each {
    /// Each measure's name and its aggregate, which DuckDB reads as bidtally does.
    pub fn measures(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Each::Slot => &[
                ("slots", "count(*)"),
                ("floors", "sum(floor)"),
                ("users", "approx_count_distinct(user)"),
            ],
            Each::Bid => &[
                ("bids", "count(*)"),
                ("wins", "count(*) FILTER (WHERE won)"),
                ("revenue", "sum(price) FILTER (WHERE won)"),
                ("top", "max(price)"),
            ],
        }
    }
}

impl Report {
    pub fn config(&self) -> String {
        let Report { name, each, keys } = self;
        let path = if *each == Each::Slot { "request.imp[]" } else { "seatbid[].bid[]" };
        let measures = each.measures().iter().map(|(name, sql)| format!("{name} = {sql:?}"));
        let measures = Vec::from_iter(measures).join(", ");
        format!(
            "\n[rollups.{name}]\nstream = 'auctions'\neach = '{path}'\nkeys = {keys:?}\n\
             measures = {{ {measures} }}\n"
        )
    }

    /// The query of a peer that has the tables or views `slot_rows` and `bid_rows`.
    pub fn select(&self) -> String {
        let table = if self.each == Each::Slot { "slot_rows" } else { "bid_rows" };
        let measures = self.each.measures().iter().map(|(name, sql)| format!("{sql} AS {name}"));
        let (keys, measures) = (self.keys.join(", "), Vec::from_iter(measures).join(", "));
        format!(
            "SELECT window_start, {keys}, {measures} FROM {table} \
             GROUP BY ALL ORDER BY window_start, {keys}"
        )
    }
}
