//! The senders' own books. They know what was sent and what each reply said, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bidtally_engine::Receipt;
use bidtally_expr::Nanos;
use fastrand::Rng;

use crate::recorder::Recorded;
use crate::{MINUTE, SECOND};

/// `requests` shows which requests were counted. `sites` joins them, so it shows wrong merges.
pub const CONFIG: &str = r#"
    [streams.live]
    keep = "30m"
    where = "site <> 'skip'"
    fields = { id = "uint", site = "string", price = "uint" }

    [streams.dated]
    keep = "30m"
    where = "site <> 'skip'"
    time = "at"
    fields = { id = "uint", site = "string", price = "uint", at = "time" }

    [rollups.requests]
    stream = ["live", "dated"]
    window = "10m"
    keys = ["id"]

    [rollups.sites]
    stream = ["live", "dated"]
    window = "10m"
    keys = ["site"]
    measures = { n = "count(*)", spend = "sum(price)", requests = "count(DISTINCT id)" }
"#;
const WINDOW: Nanos = 10 * MINUTE;

pub struct Sent {
    pub stream: usize,
    pub body: String,
    pub key: Option<String>,
    /// By the running clock.
    pub first_sent_ms: u64,
    /// The good records, as site and price.
    records: Vec<(String, u64)>,
    /// All of them, good or not.
    lines: u64,
    /// Where its records belong, if they carry a time.
    window: Option<Nanos>,
    /// Whether an attempt was read that got no reply.
    may_count: bool,
    /// What the first reply that stored anything said.
    pub reply: Option<[u64; 3]>,
}

#[derive(Default)]
pub struct Tally {
    pub sent: Vec<Sent>,
}

impl Tally {
    /// Makes a request, and returns its id.
    pub fn compose(&mut self, rng: &mut Rng, now: Nanos, running_ms: u64) -> usize {
        let (id, stream) = (self.sent.len(), rng.usize(..2));
        let at = now / SECOND - if rng.bool() { rng.i64(0..60) } else { rng.i64(-300..3000) };
        let (mut body, mut records) = (String::new(), Vec::new());
        let lines = if rng.u8(..20) == 0 { rng.u64(50..200) } else { rng.u64(1..6) };
        for _ in 0..lines {
            let (site, price) = match rng.u8(..12) {
                0 => ("skip".to_owned(), "1".to_owned()),
                1 => ("bad".to_owned(), "\"free\"".to_owned()),
                _ => (format!("s{}", rng.u8(..20)), rng.u64(..1000).to_string()),
            };
            writeln!(body, r#"{{"id":{id},"site":"{site}","price":{price},"at":{at}}}"#).unwrap();
            records
                .extend(price.parse().ok().filter(|_| site != "skip").map(|price| (site, price)));
        }
        self.sent.push(Sent {
            stream,
            body,
            key: rng.bool().then(|| format!("key-{id}")),
            first_sent_ms: running_ms,
            records,
            lines,
            window: (stream == 1).then(|| at * SECOND / WINDOW * WINDOW),
            may_count: false,
            reply: None,
        });
        id
    }

    /// Makes a source's message for the first stream, and returns its id.
    pub fn compose_message(&mut self, rng: &mut Rng, now: Nanos) -> usize {
        let id = self.compose(rng, now, 0);
        let sent = &mut self.sent[id];
        (sent.stream, sent.key, sent.window) = (0, None, None);
        id
    }

    /// Notes that a source's position has passed a message.
    pub fn passed(&mut self, id: usize) {
        let sent = &mut self.sent[id];
        sent.reply = Some([sent.records.len() as u64, 0, 0]);
    }

    pub fn unanswered(&mut self, id: usize) {
        self.sent[id].may_count = true;
    }

    pub fn answered(&mut self, id: usize, receipt: &Receipt) -> Result<(), String> {
        let sent = &mut self.sent[id];
        let counts = [receipt.accepted, receipt.filtered, receipt.rejected];
        if counts.iter().sum::<u64>() != sent.lines {
            return Err(format!("request {id} had {} records, and got {receipt:?}", sent.lines));
        }
        match sent.reply {
            Some(first) if first != counts || !receipt.repeated => {
                Err(format!("request {id} got {first:?}, and its repeat got {receipt:?}"))
            }
            _ if receipt.all_rejected() => Ok(()),
            _ => {
                sent.reply = Some(counts);
                Ok(())
            }
        }
    }

    /// Holds a sink that has been flushed against every acknowledgement. `expired_events` is what
    /// the engine owns up to having set aside, in `requests` and in `sites`.
    pub fn check(&self, sink: &Recorded, expired_events: [u64; 2]) -> Result<(), String> {
        if let Some(breach) = sink.breaches.first() {
            return Err(breach.clone());
        }
        let (mut counted, mut sites) = (BTreeMap::new(), BTreeMap::new());
        for ((rollup, window), got) in
            sink.windows.iter().filter(|((rollup, _), _)| rollup != "spend")
        {
            for (key, measures) in &got.rows {
                let measures: Vec<u64> =
                    measures.iter().map(|text| text.parse().unwrap()).collect();
                if rollup == "sites" {
                    sites.insert((*window, key.as_str()), measures);
                } else if counted
                    .insert(key.parse::<usize>().unwrap(), (*window, measures[0]))
                    .is_some()
                {
                    return Err(format!("request {key} is in two windows"));
                }
            }
        }

        let mut expected = BTreeMap::<_, (u64, u64, BTreeSet<usize>)>::new();
        let mut missing_events = 0;
        for (id, sent) in self.sent.iter().enumerate() {
            let accepted = sent.reply.map(|[accepted, ..]| accepted);
            let Some(&(window, count)) = counted.get(&id) else {
                missing_events += accepted.unwrap_or(0);
                if missing_events > expired_events[0] {
                    return Err(format!("request {id} was acknowledged, and is not in the output"));
                }
                continue;
            };
            let whole = sent.records.len() as u64;
            let due = accepted.unwrap_or(if sent.may_count { whole } else { 0 });
            if count != due || count != whole || sent.window.is_some_and(|own| own != window) {
                return Err(format!("request {id} is due {due}, and has {count} at {window}"));
            }
            for (site, price) in &sent.records {
                let (count, spend, ids) = expected.entry((window, site.as_str())).or_default();
                (*count, *spend) = (*count + 1, *spend + price);
                ids.insert(id);
            }
        }
        let expected = expected
            .into_iter()
            .map(|(at, (n, spend, ids))| (at, vec![n, spend, ids.len() as u64]));
        // The two rollups expire apart, so they need not have set the same events aside.
        if expired_events == [0, 0] && sites != expected.collect() {
            return Err("the totals by site do not add up to the requests that were counted".into());
        }
        Ok(())
    }
}
