//! Seeded ad events for `examples/ledger.toml`, the catalog they need, and the books they must give.
//!
//! Every auction has a bid. Of 100, 80 have a win and an impression, and 10 a loss. Of 1,000
//! impressions 20 are clicked, 4 lead to an install and 2 to an action. One event in 100 is sent
//! twice. Each event follows its cause by a few thousand others.
//!
//! ```
//! use bidtally_load::workload::AdTraffic;
//!
//! let mut traffic = AdTraffic::new(1, 10, 1000);
//! let body = traffic.next_batch(100, 1_767_225_600_000);
//! assert_eq!(body.split_inclusive(|&byte| byte == b'\n').count(), 100);
//! assert_eq!(traffic.tally().iter().map(|campaign| campaign.bids).sum::<u64>(), 100);
//! ```

use std::collections::VecDeque;

use fastrand::Rng;
use serde_json::{Map, Value, json};

const CAMPAIGNS_PER_ACCOUNT: u32 = 10;
const ACCOUNTS_PER_CATALOG: u32 = 50;
const MARGIN_PERCENT: u64 = 20;
const COUNTRIES: [&str; 5] = ["US", "GB", "DE", "BR", "JP"];
const EXCHANGES: [&str; 3] = ["north", "south", "east"];

/// How many events pass between one and its sequel.
const DELAY_EVENTS: u64 = 2000;

/// An auction is dated this long ago, so that its sequels, each a millisecond later, are past too.
const AGE_MS: i64 = 10;

/// An endless run of ad events. The same arguments give the same bytes.
pub struct AdTraffic {
    rng: Rng,
    devices: u64,
    devices_won: u64,
    devices_reached: u64,
    events: u64,
    /// Sequels and repeats, each with the number of the event at which it is due.
    later: VecDeque<(u64, AdEvent)>,
    tally: Vec<AdTotals>,
}

/// What one campaign's totals must be, under the API's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the API's documentation defines them")]
pub struct AdTotals {
    pub bids: u64,
    pub wins: u64,
    pub impressions: u64,
    pub clicks: u64,
    pub conversions: u64,
    pub actions: u64,
    pub duplicates: u64,
    pub media_cost_billionths: u64,
    pub spend_billionths: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bid,
    Win,
    Loss,
    Impression,
    Click,
    Conversion,
    Action,
}

#[derive(Clone, Copy)]
struct AdEvent {
    kind: Kind,
    is_repeat: bool,
    is_won: bool,
    is_new_device: bool,
    unix_ms: i64,
    campaign: u32,
    auction: u64,
    device: u64,
    cpm_thousandths: u64,
}

impl AdTraffic {
    /// Nine impressions in ten go to a new device, until all `devices` have had one.
    pub fn new(seed: u64, campaigns: u32, devices: u64) -> AdTraffic {
        AdTraffic {
            rng: Rng::with_seed(seed),
            devices: devices.max(1),
            devices_won: 0,
            devices_reached: 0,
            events: 0,
            later: VecDeque::new(),
            tally: vec![AdTotals::default(); campaigns.max(1) as usize],
        }
    }

    /// The id of the campaign at an index of [`AdTraffic::tally`].
    pub fn campaign_id(index: usize) -> String {
        format!("c{index}")
    }

    /// Bodies for `POST /v1/catalog`: prepaid accounts, and campaigns with budgets and a cap.
    /// Every other campaign is paced.
    pub fn catalogs(&self) -> Vec<Vec<u8>> {
        let all: Vec<_> = (0..self.tally.len()).collect();
        let catalog = |indexes: &[usize]| {
            let (mut accounts, mut campaigns) = (Map::new(), Map::new());
            for &index in indexes {
                let account = format!("a{}", index / CAMPAIGNS_PER_ACCOUNT as usize);
                let deposits = json!([{"id": "opening", "amount": "100000"}]);
                accounts.insert(account.clone(), json!({"prepaid": true, "deposits": deposits}));
                let settings = json!({
                    "account": account,
                    "timezone": (["UTC", "America/New_York", "Asia/Tokyo"][index % 3]),
                    "pricing": {"model": "media", "margin": format!("0.{MARGIN_PERCENT}")},
                    "pacing": (["asap", "even"][index % 2]),
                    "budget": {"daily": "1000", "lifetime": "10000"},
                    "caps": [{"impressions": 3, "per": "24h"}],
                });
                campaigns.insert(Self::campaign_id(index), settings);
            }
            json!({"accounts": accounts, "campaigns": campaigns}).to_string().into_bytes()
        };
        all.chunks((ACCOUNTS_PER_CATALOG * CAMPAIGNS_PER_ACCOUNT) as usize).map(catalog).collect()
    }

    /// The next `count` events as JSON, one to a line. New auctions happen just before `unix_ms`.
    pub fn next_batch(&mut self, count: usize, unix_ms: i64) -> Vec<u8> {
        let mut text = Vec::with_capacity(count * 200);
        for _ in 0..count {
            let due = self.later.pop_front_if(|(due, _)| *due <= self.events);
            let event = due.map_or_else(|| self.next_bid(unix_ms), |(_, event)| event);
            self.events += 1;
            event.write_line(&mut text);
            self.count(&event);
            self.plan_sequels(event);
        }
        text
    }

    /// A body for `POST /v1/decide` that asks for a hold, in a new auction.
    pub fn next_question(&mut self, candidates: usize) -> Vec<u8> {
        let mut candidate = |_| {
            let campaign = Self::campaign_id(self.rng.usize(..self.tally.len()));
            json!({"campaign": campaign, "price": "2.5"})
        };
        let candidates: Vec<Value> = (0..candidates).map(&mut candidate).collect();
        let mut device = Vec::new();
        write_device(self.rng.u64(..self.devices), &mut device);
        let device = String::from_utf8_lossy(&device);
        let auction = format!("{:016x}", self.rng.u64(..));
        let question =
            json!({"auction": auction, "device": device, "hold": true, "candidates": candidates});
        question.to_string().into_bytes()
    }

    /// Each campaign's totals for the events so far.
    pub fn tally(&self) -> &[AdTotals] {
        &self.tally
    }

    /// How many events there have been, repeats included.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// How many different devices have had an impression.
    pub fn devices_reached(&self) -> u64 {
        self.devices_reached
    }

    fn next_bid(&mut self, unix_ms: i64) -> AdEvent {
        let is_won = self.devices_won == 0 || self.rng.u8(..10) < 8;
        let is_new_device = is_won
            && self.devices_won < self.devices
            && (self.devices_won == 0 || self.rng.u8(..10) < 9);
        let device =
            if is_new_device { self.devices_won } else { self.rng.u64(..self.devices_won) };
        self.devices_won += u64::from(is_new_device);
        AdEvent {
            kind: Kind::Bid,
            is_repeat: false,
            is_won,
            is_new_device,
            unix_ms: unix_ms - AGE_MS,
            campaign: self.rng.u32(..self.tally.len() as u32),
            auction: self.rng.u64(..),
            device,
            cpm_thousandths: self.rng.u64(200..8000),
        }
    }

    fn plan_sequels(&mut self, event: AdEvent) {
        if event.is_repeat {
            return;
        }
        let due = self.events + DELAY_EVENTS;
        if self.rng.u8(..100) == 0 {
            self.later.push_back((due, AdEvent { is_repeat: true, ..event }));
        }
        let (kind, percent) = match event.kind {
            Kind::Bid if event.is_won => (Kind::Win, 100),
            Kind::Bid => (Kind::Loss, 50),
            Kind::Win => (Kind::Impression, 100),
            Kind::Impression => (Kind::Click, 2),
            Kind::Click => (Kind::Conversion, 20),
            Kind::Conversion => (Kind::Action, 50),
            Kind::Loss | Kind::Action => return,
        };
        if self.rng.u8(..100) < percent {
            self.later.push_back((due, AdEvent { kind, unix_ms: event.unix_ms + 1, ..event }));
        }
    }

    fn count(&mut self, event: &AdEvent) {
        let totals = &mut self.tally[event.campaign as usize];
        match event.kind {
            _ if event.is_repeat => totals.duplicates += 1,
            Kind::Bid => totals.bids += 1,
            Kind::Win => totals.wins += 1,
            Kind::Loss => {}
            Kind::Impression => {
                let cost = event.cpm_thousandths * 1000;
                totals.impressions += 1;
                totals.media_cost_billionths += cost;
                totals.spend_billionths += cost * (100 + MARGIN_PERCENT) / 100;
                self.devices_reached += u64::from(event.is_new_device);
            }
            Kind::Click => totals.clicks += 1,
            Kind::Conversion => totals.conversions += 1,
            Kind::Action => totals.actions += 1,
        }
    }
}

impl AdEvent {
    fn write_line(&self, out: &mut Vec<u8>) {
        let kind = ["bid", "win", "loss", "impression", "click", "conversion", "action"];
        let (kind, mut digits) = (kind[self.kind as usize], itoa::Buffer::new());
        write_all(&["{\"ts\":", digits.format(self.unix_ms), ",\"type\":\"", kind], out);
        write_all(&["\",\"campaign\":\"c", digits.format(self.campaign)], out);
        let exchange = EXCHANGES[(self.auction % 3) as usize];
        write_all(&["\",\"exchange\":\"", exchange, "\",\"auction\":\""], out);
        write_hex(self.auction, 16, out);
        write_all(&["\",\"device\":\""], out);
        write_device(self.device, out);
        write_all(&["\",\"country\":\"", COUNTRIES[(self.device % 5) as usize]], out);
        match self.kind {
            Kind::Bid | Kind::Win | Kind::Impression => {
                write_all(&["\",\"price\":\"", digits.format(self.cpm_thousandths / 1000)], out);
                write_all(&[".", &digits.format(1000 + self.cpm_thousandths % 1000)[1..]], out);
            }
            Kind::Loss | Kind::Click => {}
            Kind::Conversion | Kind::Action => {
                write_all(&["\",\"event_id\":\"", kind, "-"], out);
                write_hex(self.auction, 16, out);
            }
        }
        if self.kind == Kind::Action {
            write_all(&["\",\"name\":\"purchase\",\"value\":\"4.99"], out);
        }
        write_all(&["\"}\n"], out);
    }
}

fn write_all(texts: &[&str], out: &mut Vec<u8>) {
    for text in texts {
        out.extend_from_slice(text.as_bytes());
    }
}

/// The low `digits` of `number`.
fn write_hex(number: u64, digits: u32, out: &mut Vec<u8>) {
    let digit = |place: u32| b"0123456789abcdef"[(number >> (4 * place)) as usize % 16];
    out.extend((0..digits).rev().map(digit));
}

/// A UUID. Multiplying by an odd number gives each device its own.
fn write_device(device: u64, out: &mut Vec<u8>) {
    let high = (device + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let low = high.rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    for (number, digits) in [(high >> 32, 8), (high >> 16, 4), (high, 4), (low >> 48, 4)] {
        write_hex(number, digits, out);
        out.push(b'-');
    }
    write_hex(low, 12, out);
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_tally_is_what_the_text_says() {
        let mut traffic = AdTraffic::new(7, 3, 5000);
        let text = String::from_utf8(traffic.next_batch(40_000, 1_767_225_600_000)).unwrap();
        let (mut lines, mut devices) = (HashSet::new(), HashSet::new());
        let mut tally = [AdTotals::default(); 3];
        for line in text.lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            let field = |name: &str| event[name].as_str().unwrap();
            let totals = &mut tally[field("campaign")[1..].parse::<usize>().unwrap()];
            match field("type") {
                _ if !lines.insert(line) => totals.duplicates += 1,
                "bid" => totals.bids += 1,
                "win" => totals.wins += 1,
                "impression" => {
                    let cpm: f64 = field("price").parse().unwrap();
                    totals.impressions += 1;
                    totals.media_cost_billionths += (cpm * 1e6).round() as u64;
                    totals.spend_billionths += (cpm * 1.2e6).round() as u64;
                    devices.insert(field("device").to_owned());
                }
                "click" => totals.clicks += 1,
                "conversion" => totals.conversions += 1,
                "action" => totals.actions += 1,
                other => assert_eq!(other, "loss"),
            }
        }
        assert_eq!(traffic.tally(), tally);
        assert!(tally.iter().all(|totals| totals.actions > 0 && totals.duplicates > 0));
        assert_eq!((devices.len(), traffic.devices_reached()), (5000, 5000));
    }
}
