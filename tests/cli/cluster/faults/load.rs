//! Bidders that each keep to one edge, and send a lone node the same requests.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock, RwLockWriteGuard};
use std::thread;
use std::time::{Duration, SystemTime};

use bidtally_client::http::{Call, Reply};
use bidtally_expr::Decimal;
use fastrand::Rng;

use super::tally::{CAMPAIGNS, Tally};
use crate::cluster::harness::eventually;
use crate::server::counts;

const REST_BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const BIDS_PER_ROUND: u64 = 30;
const AUCTIONS_PER_ROUND: u64 = 4;
const LATENESS_SECONDS_MAX: u64 = 20;

pub struct Load {
    pub tally: Mutex<Tally>,
    /// No record is dated before this.
    pub start_seconds: u64,
    pub bidders: Vec<Bidder>,
    lone: String,
    /// Bidders read it for each round.
    gate: RwLock<()>,
    is_over: AtomicBool,
}

#[derive(Default)]
pub struct Bidder {
    edge: String,
    rounds: AtomicU64,
    failures: AtomicU64,
}

/// Ends the load when dropped, so that a test that fails does not wait for its bidders.
pub struct Running<'a>(&'a Load);

pub fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl Load {
    /// `edges` and `lone` are the URLs of ingest listeners.
    pub fn new(edges: &[&str], lone: &str) -> Self {
        let bidder = |edge: &&str| Bidder { edge: edge.to_string(), ..Bidder::default() };
        Self {
            tally: Mutex::default(),
            start_seconds: now_seconds(),
            bidders: edges.iter().map(bidder).collect(),
            lone: lone.to_owned(),
            gate: RwLock::default(),
            is_over: AtomicBool::default(),
        }
    }

    pub fn run<'a>(&'a self, scope: &'a thread::Scope<'a, '_>) -> Running<'a> {
        for number in 0..self.bidders.len() {
            scope.spawn(move || self.bid(number));
        }
        Running(self)
    }

    /// Until the guard is dropped, the tally is exactly what has been acknowledged.
    pub fn hold(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().unwrap()
    }

    /// Waits until each of some bidders has had ten more rounds acknowledged.
    #[track_caller]
    pub fn goes_on(bidders: &[Bidder]) {
        let goals: Vec<_> = bidders.iter().map(|bidder| bidder.rounds.load(SeqCst) + 10).collect();
        for (bidder, goal) in bidders.iter().zip(goals) {
            let has_arrived = || (bidder.rounds.load(SeqCst) >= goal).then_some(());
            eventually("an edge acknowledges", || has_arrived().ok_or(bidder.edge.clone()));
        }
    }

    fn bid(&self, number: usize) -> Option<()> {
        let (bidder, mut rng) = (&self.bidders[number], Rng::with_seed(number as u64));
        let mut earlier: Option<(String, String)> = None;
        loop {
            let gate = self.gate.read().ok()?;
            let round = format!("{number}-{}", bidder.rounds.load(SeqCst));
            // As if its reply had been lost. Now and then the edge has died since.
            if let Some((key, bids)) = &earlier {
                let reply = self.deliver(bidder, &bidder.edge, "bids", key, bids)?;
                assert_eq!(reply.header("idempotent-replayed"), Some("true"), "{key}");
            }
            let (bids, [shown, won]) = (self.bids(&mut rng), self.auctions(&mut rng, &round));
            let requests = [("bids", &bids, ""), ("events", &shown, "-a"), ("events", &won, "-b")];
            for (stream, body, end) in requests {
                for node in [&bidder.edge, &self.lone] {
                    let reply =
                        self.deliver(bidder, node, stream, &format!("{round}{end}"), body)?;
                    assert_eq!(counts(&reply), [body.lines().count() as u64, 0, 0]);
                }
            }
            earlier = Some((round, bids));
            bidder.rounds.fetch_add(1, SeqCst);
            drop(gate);
            thread::sleep(REST_BETWEEN_ROUNDS);
        }
    }

    /// Tries until the request is acknowledged, or the load is over.
    fn deliver(&self, by: &Bidder, to: &str, stream: &str, key: &str, body: &str) -> Option<Reply> {
        let call = Call::post(format!("{to}/v1/streams/{stream}")).body(body);
        let call = call.header("Idempotency-Key", key);
        eventually("a request is acknowledged", || {
            if self.is_over.load(SeqCst) {
                return Ok(None);
            }
            let reply = call.send().map_err(|error| format!("{error:#}"));
            let reply =
                reply.and_then(|it| if it.is_success() { Ok(it) } else { Err(it.describe()) });
            by.failures.fetch_add((reply.is_err() && to == by.edge).into(), SeqCst);
            reply.map(Some)
        })
    }

    /// One time in fifty is late, and revises a window.
    fn time(&self, rng: &mut Rng) -> u64 {
        let lateness = if rng.u8(..50) == 0 { rng.u64(..LATENESS_SECONDS_MAX) } else { 0 };
        self.start_seconds.max(now_seconds() - lateness)
    }

    /// Every edge sees the same users, so distinct counts cannot be added up.
    fn bids(&self, rng: &mut Rng) -> String {
        let (mut body, mut tally) = (String::new(), self.tally.lock().unwrap());
        for _ in 0..BIDS_PER_ROUND {
            let (ts, site, user) = (self.time(rng), format!("s{}", rng.u8(..24)), rng.u64(..400));
            let price = Decimal(rng.i128(1..10 * Decimal::SCALE));
            tally.add_bid(ts, &site, user, price.0);
            writeln!(body, r#"{{"ts":{ts},"site":"{site}","user":{user},"price":{price}}}"#)
                .unwrap();
        }
        body
    }

    /// Impressions, and then the wins that price them, with one sent twice.
    fn auctions(&self, rng: &mut Rng, round: &str) -> [String; 2] {
        let (mut shown, mut won) = (String::new(), String::new());
        let mut tally = self.tally.lock().unwrap();
        for slot in 0..AUCTIONS_PER_ROUND {
            let (ts, campaign, cents) = (self.time(rng), rng.u64(..CAMPAIGNS), rng.i128(1..900));
            let fields =
                format!(r#""ts":{ts},"campaign":"c{campaign}","auction":"{round}-{slot}""#);
            let impression = format!("{{{fields},\"type\":\"impression\"}}\n");
            let cpm = Decimal(cents * Decimal::SCALE / 100);
            writeln!(won, r#"{{{fields},"type":"win","price":{cpm}}}"#).unwrap();
            shown += &impression;
            // With the margin of a half.
            tally.add_impression(ts, campaign, cpm.0 / 1000 * 3 / 2);
            if slot == 0 {
                won += &impression;
                tally.add_duplicate(campaign);
            }
        }
        [shown, won]
    }
}

impl Bidder {
    /// Tries that its edge did not acknowledge.
    pub fn failures(&self) -> u64 {
        self.failures.load(SeqCst)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}
