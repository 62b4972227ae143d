//! The demo's bidder: it asks before each bid, reports what came of it, and keeps books of its own.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bidtally_client::http::Call;
use bidtally_expr::{Decimal, parse_decimal};
use serde_json::{Value, json};

pub const CATALOG: &str = include_str!("catalog.toml");
const DEVICES: u32 = 300;
const BID_CPM: &str = "4";

/// How each of the catalog's campaigns is charged, worked out apart from the ledger.
struct Campaign {
    id: &'static str,
    /// Billionths for an impression at a CPM in cents.
    per_impression: fn(i128) -> i128,
    per_click: i128,
}

const CAMPAIGNS: [Campaign; 3] = [
    Campaign { id: "brand", per_impression: |cents| cents * 12_000, per_click: 0 },
    Campaign { id: "clicks", per_impression: |_| 0, per_click: 50_000_000 },
    Campaign { id: "trial", per_impression: |_| 5_000_000, per_click: 0 },
];

pub struct Bidder {
    ingest: String,
    api: String,
    random: fastrand::Rng,
    pub auctions: u64,
    pub events: u64,
    /// In billionths, by campaign.
    spend: [i128; CAMPAIGNS.len()],
}

impl Bidder {
    pub fn new(ingest: &str, api: &str) -> Bidder {
        let (ingest, api, random) = (ingest.into(), api.into(), fastrand::Rng::with_seed(1));
        Bidder { ingest, api, random, auctions: 0, events: 0, spend: Default::default() }
    }

    /// Takes part in that many auctions, and then sends their events.
    pub fn bid(&mut self, auctions: usize) -> Result<()> {
        let mut events = Vec::new();
        for _ in 0..auctions {
            self.auction(&mut events)?;
        }
        self.events += events.len() as u64;
        let body: String = events.iter().map(|event| format!("{event}\n")).collect();
        send(Call::post(format!("{}/v1/streams/events", self.ingest)).body(body)).map(drop)
    }

    fn auction(&mut self, events: &mut Vec<Value>) -> Result<()> {
        self.auctions += 1;
        let auction = format!("a{}", self.auctions);
        let device = format!("d{}", self.random.u32(..DEVICES));
        let mut order: [usize; CAMPAIGNS.len()] = std::array::from_fn(|index| index);
        self.random.shuffle(&mut order);
        let candidates =
            order.map(|index| json!({ "campaign": CAMPAIGNS[index].id, "price": BID_CPM }));
        let question =
            json!({ "auction": auction, "device": device, "hold": true, "candidates": candidates });
        let answer =
            send(Call::post(format!("{}/v1/decide", self.api)).body(question.to_string()))?;
        let held = (0..order.len()).find(|&place| answer["decisions"][place]["held"] == true);
        let Some(index) = held.map(|place| order[place]) else { return Ok(()) };

        let (campaign, cents) = (&CAMPAIGNS[index], self.random.i128(50..400));
        let country = self.random.choice(["US", "GB", "DE"]);
        let mut report = |kind| {
            events.push(json!({
                "type": kind, "campaign": campaign.id, "auction": auction, "device": device,
                "country": country, "price": Decimal(cents * Decimal::SCALE / 100).to_string(),
            }));
        };
        report("bid");
        if self.random.u8(..100) < 30 {
            report("loss");
            return Ok(());
        }
        report("win");
        report("impression");
        self.spend[index] += (campaign.per_impression)(cents);
        // Exchanges repeat their notices.
        if self.random.u8(..100) < 5 {
            report("impression");
        }
        if self.random.u8(..100) < 10 {
            report("click");
            self.spend[index] += campaign.per_click;
        }
        Ok(())
    }

    /// The server's view of each of the demo's campaigns.
    pub fn read_books(&self) -> Result<Vec<Value>> {
        let read = |id| send(Call::get(format!("{}/v1/campaigns/{id}", self.api)));
        CAMPAIGNS.iter().map(|campaign| read(campaign.id)).collect()
    }

    /// Compares its own spend with the books', and with the rollup in the sink's folder.
    pub fn check(&self, books: &[Value], out: &Path) -> Result<Decimal> {
        let published = published_spend(out).context("cannot read the spend rollup")?;
        for (index, campaign) in CAMPAIGNS.iter().enumerate() {
            let (own, published) = (Decimal(self.spend[index]), Decimal(published[index]));
            let booked = &books[index]["totals"]["spend"];
            ensure!(
                *booked == own.to_string() && published == own,
                "{} should have spent {own}, but the books say {booked} and the rollup {published}",
                campaign.id,
            );
        }
        Ok(Decimal(self.spend.iter().sum()))
    }
}

/// One line on all campaigns.
pub fn describe(books: &[Value]) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let parts = CAMPAIGNS.iter().zip(books).map(|(campaign, view)| {
        format!("{} {} ({})", campaign.id, text(&view["totals"]["spend"]), text(&view["status"]))
    });
    format!("spent     {}", parts.collect::<Vec<_>>().join(", "))
}

fn published_spend(out: &Path) -> Result<[i128; CAMPAIGNS.len()]> {
    let mut spend = [0; CAMPAIGNS.len()];
    for day in fs::read_dir(out.join("spend"))? {
        for file in fs::read_dir(day?.path())? {
            for row in fs::read_to_string(file?.path())?.lines().skip(1) {
                let cells: Vec<_> = row.split(',').collect();
                let [_, _, id, _, _, _, amount, _] = cells[..] else { continue };
                if let Some(index) = CAMPAIGNS.iter().position(|campaign| campaign.id == id) {
                    spend[index] +=
                        parse_decimal(amount.as_bytes()).context("a sum is no number")?.0;
                }
            }
        }
    }
    Ok(spend)
}

pub fn send(call: Call) -> Result<Value> {
    let reply = call.send()?;
    ensure!(reply.is_success(), "the server answered {}", reply.describe());
    reply.json()
}
