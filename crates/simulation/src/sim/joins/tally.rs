//! Auctions, wins and clicks, and the rows that they must give by nothing but their arrival times.

use std::collections::{BTreeMap, BTreeSet};

use bidtally_expr::Nanos;
use fastrand::Rng;

use crate::MINUTE;
use crate::recorder::Recorded;

/// Each record has a number `n`, so a rollup by that shows every row by itself.
pub const CONFIG: &str = r#"
    [streams.auctions.fields]
    id = "string"
    n = "uint"
    campaign = { type = "string", expr = "'c'" }
    slot = { type = "uint", path = "imp[].id" }

    [streams.wins]
    dedup = { key = ["auction", "slot"], within = "20m" }
    [streams.wins.fields]
    auction = "string"
    slot = "string"
    n = "uint"
    type = { type = "string", expr = "'conversion'" }
    event_id = { type = "uint", expr = "n" }

    [streams.clicks.fields]
    auction = "string"
    slot = "uint"
    n = "uint"

    [joins.won]
    stream = "wins"
    with = "auctions"
    each = "imp[]"
    on = { auction = "id", slot = "slot" }
    take = { offer = "n", campaign = "campaign" }
    within = "10m"
    wait = "2m"

    [joins.clicked]
    stream = "clicks"
    with = "won"
    on = { auction = "auction", slot = "slot" }
    take = { win = "n", offer = "offer" }
    within = "15m"
    wait = "1m"

    [rollups.wins]
    stream = "wins"
    keys = ["n"]

    [rollups.won]
    stream = "won"
    keys = ["n"]
    measures = { rows = "count(*)", offer = "sum(coalesce(offer, 0))" }

    [rollups.clicked]
    stream = "clicked"
    keys = ["n"]
    measures = { rows = "count(*)", win = "sum(coalesce(win, 0))", offer = "sum(coalesce(offer, 0))" }
"#;
const AUCTIONS: usize = 0;
const WINS: usize = 1;
const CLICKS: usize = 2;

#[derive(Clone, Copy)]
struct Sent {
    stream: usize,
    n: u64,
    /// `None` is a macro that was never replaced.
    auction: Option<u64>,
    slot: u64,
    arrival: Nanos,
}

/// One request.
pub struct Body {
    pub stream: usize,
    pub text: String,
    records: Vec<Sent>,
}

#[derive(Default)]
pub struct Tally {
    /// In the order of their arrival.
    sent: Vec<Sent>,
    numbers: u64,
    auctions: u64,
    /// If it is there, a stream gets a key in only one request, which may then be sent again.
    used: Option<BTreeSet<(usize, u64)>>,
    /// The start and the end of each time that counts towards no `within` and no `wait`.
    pub outages: BTreeSet<(Nanos, Nanos)>,
}

impl Tally {
    /// For a world in which nobody can say which of two differing copies was the first.
    pub fn with_alike_copies() -> Self {
        Self { used: Some(BTreeSet::new()), ..Self::default() }
    }

    /// Mostly a few records about recent auctions, in any order of their kinds.
    pub fn compose(&mut self, rng: &mut Rng) -> Body {
        let mut body = Body { stream: rng.usize(..3), text: String::new(), records: Vec::new() };
        for _ in 0..if rng.u8(..40) == 0 { rng.usize(100..400) } else { rng.usize(1..5) } {
            self.auctions += u64::from(rng.u8(..3) == 0);
            self.numbers += 1;
            let id = self.auctions.saturating_sub(rng.u64(..64) >> rng.u8(..6));
            if self.used.as_mut().is_some_and(|used| !used.insert((body.stream, id))) {
                continue;
            }
            let auction = Some(id).filter(|_| self.used.is_some() || rng.u8(..30) > 0);
            let id = auction.map_or("${AUCTION_ID}".into(), |id| format!("a{id}"));
            let (stream, n, slot) = (body.stream, self.numbers, rng.u64(1..=2));
            let slots = if stream == AUCTIONS { 1..=slot } else { slot..=slot };
            let imp =
                Vec::from_iter(slots.clone().map(|slot| format!(r#"{{"id":{slot}}}"#))).join(",");
            body.text += &match stream {
                AUCTIONS => format!(r#"{{"id":"{id}","n":{n},"imp":[{imp}]}}"#),
                _ => format!(r#"{{"auction":"{id}","n":{n},"slot":{slot}}}"#),
            };
            body.records.extend(slots.map(|slot| Sent { stream, n, auction, slot, arrival: 0 }));
        }
        body
    }

    pub fn acknowledged(&mut self, body: &Body, arrival: Nanos) {
        self.sent.extend(body.records.iter().map(|&sent| Sent { arrival, ..sent }));
    }

    /// Those of a stream, with their arrivals by a clock that stands still in each outage.
    fn all(&self, stream: usize) -> impl Iterator<Item = Sent> {
        self.sent.iter().filter(move |sent| sent.stream == stream).map(|&sent| {
            let (mut lost, mut counted_to) = (0, Nanos::MIN);
            for &(from, to) in &self.outages {
                lost += (to.min(sent.arrival) - from.max(counted_to)).max(0);
                counted_to = counted_to.max(to);
            }
            Sent { arrival: sent.arrival - lost, ..sent }
        })
    }

    /// The records of a stream that are no repeats.
    fn firsts(&self, stream: usize, within: Nanos) -> Vec<Sent> {
        let mut last_kept = BTreeMap::new();
        let is_first = |sent: &Sent| {
            let Some(auction) = sent.auction else { return true };
            let last = last_kept.entry((auction, sent.slot)).or_insert(Nanos::MIN / 2);
            let is_first = sent.arrival - *last > within;
            *last = if is_first { sent.arrival } else { *last };
            is_first
        };
        self.all(stream).filter(is_first).collect()
    }

    /// Holds a sink against the rules, once every wait is over. It gives how many wins have a match.
    pub fn check(&self, sink: &Recorded) -> Result<u64, String> {
        if let Some(breach) = sink.breaches.first() {
            return Err(breach.clone());
        }
        let find = |sent: &Sent, others: &[Sent], within: Nanos, wait: Nanos| {
            let is_match = |other: &&Sent| {
                (other.auction, other.slot) == (sent.auction, sent.slot)
                    && (sent.arrival - within..=sent.arrival + wait).contains(&other.arrival)
            };
            others.iter().find(is_match).copied().filter(|_| sent.auction.is_some())
        };
        let (auctions, wins) = (self.firsts(AUCTIONS, 10 * MINUTE), self.firsts(WINS, 20 * MINUTE));
        let offer = |win: &Sent| find(win, &auctions, 10 * MINUTE, 2 * MINUTE).map_or(0, |it| it.n);
        let mut expected = BTreeMap::new();
        for win in &wins {
            add(&mut expected, ("wins", win.n), &[1]);
            add(&mut expected, ("won", win.n), &[1, offer(win)]);
        }
        for click in self.all(CLICKS) {
            let win = find(&click, &wins, 15 * MINUTE, MINUTE);
            let row = [1, win.map_or(0, |win| win.n), win.as_ref().map_or(0, offer)];
            add(&mut expected, ("clicked", click.n), &row);
        }
        let mut found = BTreeMap::new();
        for ((rollup, _), got) in &sink.windows {
            for (n, measures) in &got.rows {
                let measures = Vec::from_iter(measures.iter().map(|text| text.parse().unwrap()));
                add(&mut found, (rollup, n.parse().unwrap()), &measures);
            }
        }
        match expected.keys().chain(found.keys()).find(|row| expected.get(row) != found.get(row)) {
            Some(row) => {
                Err(format!("{row:?} is {:?}, not {:?}", found.get(row), expected.get(row)))
            }
            None => Ok(wins.iter().filter(|win| offer(win) > 0).count() as u64),
        }
    }
}

fn add<'a>(rows: &mut BTreeMap<(&'a str, u64), Vec<u64>>, row: (&'a str, u64), measures: &[u64]) {
    let sums = rows.entry(row).or_insert_with(|| vec![0; measures.len()]);
    sums.iter_mut().zip(measures).for_each(|(sum, measure)| *sum += measure);
}
