//! An ad buyer's own books. What an auction costs follows from its number, so any order of the same
//! events must give the same totals.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use bidtally_expr::{Nanos, parse_decimal};
use bidtally_ledger::{Books, Change};
use fastrand::Rng;
use serde_json::{Value, from_value, json};

use crate::NOON;
use crate::recorder::Recorded;

pub const STREAM: usize = 2;
pub const CONFIG: &str = r#"
    [streams.ads]
    time = "at"
    max_future = "100d"
    [streams.ads.fields]
    at = "time"
    type = "string"
    campaign = "string"
    auction = "uint"
    device = "uint"
    price = "string"

    [ledger]
    streams = ["ads"]

    [rollups.spend]
    stream = "ledger"
    window = "1d"
    keys = ["campaign"]
    [rollups.spend.measures]
    rows = "count(*)"
    impressions = "count(*) FILTER (WHERE type = 'impression')"
    spend = "sum(spend)"
"#;

const CAMPAIGNS: u64 = 4;
const KINDS: [&str; 4] = ["win", "impression", "click", "conversion"];
/// In billionths, as all money here.
const CENT: i128 = 10_000_000;

/// A request or a change, and how its attempts ended.
pub struct Order {
    pub what: What,
    pub is_acknowledged: bool,
    /// Attempts that were read, answered or not.
    pub attempts: u64,
}

pub enum What {
    /// A body, and each of its events as an auction and an index into `KINDS`.
    Events(String, Vec<(u64, usize)>),
    Change(Box<Change>),
}

#[derive(Default)]
pub struct Buyer {
    pub orders: Vec<Order>,
    /// What the orders deposit in each account, and adjust in each campaign.
    deposits: [i128; 2],
    adjustments: [i128; CAMPAIGNS as usize],
    /// Each campaign's spend when it was last read with the log synced.
    seen_spend: [i128; CAMPAIGNS as usize],
}

impl Buyer {
    /// Its first orders make the accounts and campaigns. Events wait until those are sent.
    pub fn new() -> Self {
        let mut buyer = Self::default();
        for id in ["a0", "a1"] {
            buyer.add(What::Change(Box::new(Change::Account {
                id: id.into(),
                settings: from_value(json!({})).unwrap(),
            })));
        }
        for campaign in 0..CAMPAIGNS {
            let pricing = match campaign {
                0 => json!({"model": "cpc", "rate": "0.05"}),
                1 => json!({"model": "cpi", "rate": "2"}),
                _ => json!({"model": "media", "margin": "0.5"}),
            };
            let caps = json!([{"impressions": 3, "per": "1h"}]);
            let settings =
                json!({"account": format!("a{}", campaign % 2), "pricing": pricing, "caps": caps});
            buyer.add(What::Change(Box::new(Change::Campaign {
                id: format!("c{campaign}"),
                settings: from_value(settings).unwrap(),
            })));
        }
        buyer
    }

    fn add(&mut self, what: What) -> usize {
        self.orders.push(Order { what, is_acknowledged: false, attempts: 0 });
        self.orders.len() - 1
    }

    /// Events of recent auctions, in any order and with repeats.
    pub fn compose_events(&mut self, rng: &mut Rng) -> usize {
        let newest = self.orders.len() as u64;
        let events: Vec<_> =
            (0..rng.usize(1..8)).map(|_| (newest + rng.u64(..12), rng.usize(..4))).collect();
        let mut body = String::new();
        for &(auction, kind) in &events {
            let price = if kind == 0 || has_own_price(auction) {
                cpm(auction).to_string()
            } else {
                String::new()
            };
            // A conversion names no device, so only its own auction can attribute it.
            let device = if kind == 3 { 0 } else { auction % 16 };
            let event = json!({
                "at": NOON + kind as Nanos, "type": KINDS[kind], "campaign": format!("c{}", auction % CAMPAIGNS),
                "auction": auction, "device": device, "price": price,
            });
            writeln!(body, "{event}").unwrap();
        }
        self.add(What::Events(body, events))
    }

    /// A change that has not been acknowledged, or else a new deposit or adjustment.
    pub fn compose_change(&mut self, rng: &mut Rng) -> usize {
        let is_open =
            |order: &Order| matches!(order.what, What::Change(_)) && !order.is_acknowledged;
        if let Some(open) = self.orders.iter().position(is_open) {
            return open;
        }
        let (id, campaign, cents) =
            (self.orders.len().to_string(), rng.usize(..CAMPAIGNS as usize), rng.i128(1..100));
        let (account, amount) = (format!("a{}", campaign % 2), format!("0.{cents:02}"));
        let change = if rng.bool() {
            self.deposits[campaign % 2] += cents * CENT;
            Change::Deposit {
                account,
                deposit: from_value(json!({"id": id, "amount": amount})).unwrap(),
            }
        } else {
            self.adjustments[campaign] += cents * CENT;
            let body = json!({"id": id, "campaign": format!("c{campaign}"), "amount": amount, "reason": "test"});
            Change::Adjustment { account, adjustment: from_value(body).unwrap() }
        };
        self.add(What::Change(change.into()))
    }

    /// What must hold at every moment. `is_durable` says that the log is synced.
    pub fn check_always(
        &mut self,
        books: &mut Books,
        now: Nanos,
        is_durable: bool,
    ) -> Result<(), String> {
        let spend: Vec<_> = (0..CAMPAIGNS)
            .map(|campaign| money(&totals(&mut [books], campaign, now)["spend"]))
            .collect();
        for account in 0..2 {
            let view = json!(books.account(&format!("a{account}"), now).unwrap());
            let its_spend = spend[account] + spend[account + 2];
            if money(&view["deposits"]) - its_spend != money(&view["balance"]) {
                return Err(format!(
                    "its campaigns spent {its_spend} billionths, and the account is {view}"
                ));
            }
        }
        for (seen, spend) in self.seen_spend.iter_mut().zip(spend) {
            if spend < *seen {
                return Err(format!("a spend of {seen} billionths was read, and is now {spend}"));
            }
            *seen = if is_durable { spend } else { *seen };
        }
        Ok(())
    }

    /// Holds a sink that has just been flushed against the books.
    pub fn check_rollup(
        books: &mut [&mut Books],
        now: Nanos,
        sink: &Recorded,
    ) -> Result<(), String> {
        let mut sums = BTreeMap::<&str, (u64, i128)>::new();
        for (_, got) in sink.windows.iter().filter(|((rollup, _), _)| rollup == "spend") {
            for (campaign, measures) in &got.rows {
                let (impressions, spend) = sums.entry(campaign).or_default();
                *impressions += measures[1].parse::<u64>().unwrap();
                *spend += money(&json!(measures[2]));
            }
        }
        for campaign in 0..CAMPAIGNS {
            let (totals, rolled) =
                (totals(books, campaign, now), sums.remove(&*format!("c{campaign}")));
            if rolled.unwrap_or_default()
                != (count(&totals["impressions"]), money(&totals["spend"]))
            {
                return Err(format!("c{campaign} has {totals}, and its rollup has {rolled:?}"));
            }
        }
        Ok(())
    }

    /// Holds the books against every order, once all have been acknowledged.
    pub fn check_finally(&self, books: &mut [&mut Books], now: Nanos) -> Result<(), String> {
        let (mut events, mut events_read) = (BTreeSet::new(), 0);
        for order in &self.orders {
            if let What::Events(_, its_events) = &order.what {
                events.extend(its_events.iter().copied());
                events_read += order.attempts * its_events.len() as u64;
            }
        }
        let mut duplicates = 0;
        for campaign in 0..CAMPAIGNS {
            let (mut counts, mut spend) = ([0; 4], self.adjustments[campaign as usize]);
            for &(auction, kind) in events.iter().filter(|event| event.0 % CAMPAIGNS == campaign) {
                let has = |kind| events.contains(&(auction, kind));
                if kind == 3 && !has(1) && !has(2) {
                    continue;
                }
                counts[kind] += 1;
                spend += match (campaign, kind) {
                    (0, 2) => 5 * CENT,
                    (1, 3) => 200 * CENT,
                    (2 | 3, 1) if has_own_price(auction) || has(0) => {
                        i128::from(cpm(auction)) * 1_500_000
                    }
                    _ => 0,
                };
            }
            let totals = totals(books, campaign, now);
            let booked =
                ["wins", "impressions", "clicks", "conversions"].map(|name| count(&totals[name]));
            if (booked, money(&totals["spend"])) != (counts, spend) {
                return Err(format!(
                    "c{campaign} is due {counts:?} and {spend} billionths, and has {totals}"
                ));
            }
            duplicates += count(&totals["duplicates"]);
        }
        // The books would take an event that the engine gave them twice for a duplicate.
        if duplicates + events.len() as u64 > events_read {
            return Err(format!(
                "{events_read} events were read, and {duplicates} duplicates are too many"
            ));
        }
        let deposits = ["a0", "a1"].map(|id| {
            let account = books.iter_mut().find_map(|books| books.account(id, now).unwrap());
            money(&json!(account)["deposits"])
        });
        (deposits == self.deposits).then_some(()).ok_or(format!("the deposits are {deposits:?}"))
    }
}

fn cpm(auction: u64) -> u64 {
    1 + auction % 7
}

fn has_own_price(auction: u64) -> bool {
    !auction.is_multiple_of(3)
}

/// From whichever shard has the campaign.
fn totals(shards: &mut [&mut Books], campaign: u64, now: Nanos) -> Value {
    let id = format!("c{campaign}");
    json!(shards.iter_mut().find_map(|books| books.campaign(&id, now).unwrap()))["totals"].clone()
}

/// What does not exist yet has nothing.
fn money(value: &Value) -> i128 {
    value.as_str().map_or(0, |text| parse_decimal(text.as_bytes()).unwrap().0)
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
