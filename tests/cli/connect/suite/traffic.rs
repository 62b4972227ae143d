//! Records in numbered batches, and the tally of what the first so many must add up to.

use std::collections::BTreeMap;

use bidtally_expr::Value;
use serde_json::json;

use super::{Case, Row};

const HITS_PER_BATCH: u64 = 500;
pub const IMPRESSIONS_PER_BATCH: u64 = 100;
/// Keys that a careless collation or a signed column would merge or spoil.
const SITES: [Option<&str>; 6] =
    [None, Some("a"), Some("A"), Some("a "), Some("ä"), Some("it's; --")];
const SLOTS: [u64; 5] = [0, 1, 2, (1 << 53) + 1, u64::MAX];
/// Each batch has one impression on one of these, in turn.
pub const REGULARS: [&str; 3] = ["regular0", "regular1", "regular2"];

const ROLLUP_TIMES: &str = "window = '5m'\ndelay = '1s'\nrevise_every = '1s'";

pub fn hits_plan(case: &Case) -> String {
    format!(
        "[streams.hits]\ntime = 'ts'\n\
         fields = {{ ts = 'time', site = 'string', slot = 'uint', price = 'decimal' }}\n\
         [rollups.{}]\nstream = 'hits'\nkeys = ['site', 'slot']\n{ROLLUP_TIMES}\n\
         measures = {{ hits = 'count(*)', cost = 'sum(price)' }}\n",
        case.name
    )
}

struct Hit {
    time: u64,
    site: Option<&'static str>,
    slot: u64,
    price_nanos: u64,
}

/// Each batch changes only some of the keys, in each of three windows.
fn hits(case: &Case, batch: u64) -> impl Iterator<Item = Hit> {
    let (mut random, start) = (fastrand::Rng::with_seed(batch), case.start);
    (0..HITS_PER_BATCH).map(move |_| Hit {
        time: start + random.u64(..900),
        site: SITES[random.usize(..SITES.len())],
        slot: SLOTS[(batch as usize + random.usize(..2)) % SLOTS.len()],
        price_nanos: random.u64(..5_000_000_000),
    })
}

pub fn decimal(nanos: u64) -> String {
    format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
}

pub fn hit_records(case: &Case, batch: u64) -> Vec<String> {
    let record = |Hit { time, site, slot, price_nanos }| {
        json!({ "ts": time, "site": site, "slot": slot, "price": decimal(price_nanos) }).to_string()
    };
    hits(case, batch).map(record).collect()
}

pub fn hit_totals(case: &Case, batches: u64) -> Vec<Row> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for hit in (0..batches).flat_map(|batch| hits(case, batch)) {
        let sum = sums.entry((hit.time / 300 * 300, hit.site, hit.slot)).or_default();
        *sum = (sum.0 + 1, sum.1 + hit.price_nanos);
    }
    let row = |((window, site, slot), (hits, cost)): ((u64, Option<&str>, u64), (u64, u64))| {
        let start = Value::Time(window as i64 * 1_000_000_000).to_string();
        json!({ "window_start": start, "site": site, "slot": slot, "hits": hits, "cost": decimal(cost) })
    };
    sums.into_iter().map(row).collect()
}

/// The account and its one campaign are both named `case.name`.
pub fn ledger_plan(case: &Case) -> String {
    format!(
        "[streams.events]\ntime = 'ts'\n\
         [streams.events.fields]\nts = 'time'\ntype = 'string'\ncampaign = 'string'\n\
         auction = 'string'\ndevice = 'string'\nprice = 'decimal'\n\
         [ledger]\nstreams = ['events']\n\
         [rollups.{}]\nstream = 'ledger'\nkeys = ['campaign']\n{ROLLUP_TIMES}\n",
        case.name
    )
}

/// Of the impression with this number. Its CPM is a thousand times as much.
pub fn spend_nanos(impression: u64) -> u64 {
    1_000_000 + impression * 7
}

/// A batch ends with a duplicate of the very first impression.
pub fn impression_records(case: &Case, batch: u64) -> Vec<String> {
    let record = |number: u64| {
        let device = match number % IMPRESSIONS_PER_BATCH {
            0 => REGULARS[(number / IMPRESSIONS_PER_BATCH) as usize % REGULARS.len()].to_owned(),
            _ => format!("d{number}"),
        };
        let event = json!({
            "ts": case.start + number % 900, "type": "impression", "campaign": case.name,
            "auction": format!("a{number}"), "device": format!("{}-{device}", case.name),
            "price": decimal(spend_nanos(number) * 1000),
        });
        event.to_string()
    };
    let first = batch * IMPRESSIONS_PER_BATCH;
    (first..first + IMPRESSIONS_PER_BATCH).chain([0]).map(record).collect()
}

pub fn booked_events(case: &Case, batches: u64) -> Vec<Row> {
    let row = |number| {
        let spend = decimal(spend_nanos(number));
        json!({ "auction": format!("a{number}"), "campaign": case.name, "spend": spend })
    };
    (0..batches * IMPRESSIONS_PER_BATCH).map(row).collect()
}
