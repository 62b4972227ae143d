//! Seeded OpenRTB auction logs, as an exchange keeps them.
//!
//! A record is a bid request with its responses, of about 1.7 kB. It has string keys, decimal
//! prices, nested arrays, optional members, escapes and text that is not ASCII.
//!
//! ```
//! use bidtally_load::workload::AuctionTraffic;
//!
//! let log: String = AuctionTraffic::new(1).take(100).collect();
//! assert_eq!(log.lines().count(), 100);
//! ```

mod agents;
mod record;
#[cfg(test)]
mod tests;

use std::f64::consts::TAU;
use std::num::NonZeroUsize;

use fastrand::Rng;

use super::zipf::Zipf;
use agents::Agents;
use record::{
    Auction, Bid, BidRequest, Device, Geo, Id, Media, Outcome, Regs, SeatBid, Site, Size, Slot,
};

/// 2026-01-05T12:00:00Z.
const START_UNIX_MS: u64 = 1_767_614_400_000;
const SPAN_MS: u64 = 300_000;
const PUBLISHERS: u32 = 300;
const SITES: usize = 3000;
const SEATS: usize = 40;
const BRANDS: usize = 60;
const USERS: u64 = 500_000;
/// An odd multiplier, which turns each user's number into a different id that looks random.
const USER_SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;
const SEATS_PER_AUCTION_MAX: usize = 6;
const SLOT_COUNTS: [usize; 5] = [1, 1, 1, 2, 3];
const SIZES: [(u32, u32); 6] =
    [(300, 250), (320, 50), (728, 90), (160, 600), (970, 250), (640, 360)];
const PLACES: [(&str, &str); 12] = [
    ("USA", "Chicago"),
    ("GBR", "Leeds"),
    ("DEU", "München"),
    ("BRA", "São Paulo"),
    ("JPN", "東京"),
    ("FRA", "Orléans"),
    ("IND", "Pune"),
    ("CAN", "Montréal"),
    ("AUS", "Perth"),
    ("ESP", "Málaga"),
    ("POL", "Łódź"),
    ("MEX", "León"),
];

/// An endless run of auctions, each a line of JSON. The same seed gives the same bytes.
///
/// Their times are in no order, and fall in the five minutes from 2026-01-05T12:00:00Z.
pub struct AuctionTraffic {
    rng: Rng,
    /// Each site is its publisher's id and its domain.
    sites: Zipf<(String, String)>,
    seats: Zipf<String>,
    brands: Zipf<String>,
    places: Zipf<(&'static str, &'static str)>,
    sizes: Zipf<(u32, u32)>,
    agents: Agents,
}

impl AuctionTraffic {
    /// Starts the run that `seed` names. It has 63 user agents: 21 versions of three browsers.
    pub fn new(seed: u64) -> AuctionTraffic {
        let mut rng = Rng::with_seed(seed);
        let site = |rng: &mut Rng| (format!("pub-{}", rng.u32(..PUBLISHERS)), domain(rng));
        AuctionTraffic {
            sites: Zipf::new((0..SITES).map(|_| site(&mut rng)).collect()),
            seats: Zipf::new((0..SEATS).map(|_| word(&mut rng)).collect()),
            brands: Zipf::new((0..BRANDS).map(|_| domain(&mut rng)).collect()),
            places: Zipf::new(PLACES.to_vec()),
            sizes: Zipf::new(SIZES.to_vec()),
            agents: Agents::few(),
            rng,
        }
    }

    /// Gives the run `count` distinct user agents, of browsers, apps, televisions and bots.
    ///
    /// Every one of them occurs within `10 * count` auctions. About 3% of them are bots, and only
    /// those hold `bot`, `Bot`, `HeadlessChrome` or `python-requests`.
    pub fn with_agents(mut self, count: NonZeroUsize) -> AuctionTraffic {
        self.agents = Agents::varied(count, &mut self.rng);
        self
    }

    /// The next auction as a line of JSON.
    pub fn next_line(&mut self) -> String {
        serde_json::to_string(&self.next_auction()).expect("an auction has only string keys") + "\n"
    }

    fn next_auction(&mut self) -> Auction {
        let request = self.request();
        let mut seats = Vec::new();
        for _ in 0..self.rng.usize(..=SEATS_PER_AUCTION_MAX) {
            let seat = self.seats.draw(&mut self.rng);
            if !seats.contains(seat) {
                seats.push(seat.clone());
            }
        }
        let seatbid = seats.into_iter().map(|seat| self.seat_bid(seat, &request.imp)).collect();
        Auction { ts: START_UNIX_MS + self.rng.u64(..SPAN_MS), request, seatbid }
    }

    fn request(&mut self) -> BidRequest {
        let slot_count = SLOT_COUNTS[self.rng.usize(..SLOT_COUNTS.len())];
        let imp = (1..=slot_count).map(|number| self.slot(number)).collect();
        let rng = &mut self.rng;
        let (publisher, domain) = self.sites.draw(rng).clone();
        let page = format!("https://{domain}/{}/{}", word(rng), word(rng));
        let (country, city) = *self.places.draw(rng);
        let geo = Geo { country, city, lat: rounded(rng.f64() * 120.0 - 60.0, 4) };
        let (os, ua) = self.agents.draw(rng);
        let user_id = format!("{:016x}", rng.u64(..USERS).wrapping_mul(USER_SCATTER));
        BidRequest {
            id: hex(rng, 32),
            imp,
            site: Site { domain, page, publisher: Id { id: publisher } },
            device: Device { ua, ip: format!("203.0.113.{}", rng.u8(..)), geo, os },
            user: chance(rng, 0.7).then_some(Id { id: user_id }),
            regs: chance(rng, 0.4).then(|| Regs { gpp: hex(rng, 100), gpp_sid: [2] }),
            at: 1,
            tmax: 120,
            cur: ["USD"],
        }
    }

    fn slot(&mut self, number: usize) -> Slot {
        let rng = &mut self.rng;
        let (w, h) = *self.sizes.draw(rng);
        let media = if chance(rng, 0.85) {
            Media::Banner { w, h, format: [Size { w, h }], pos: rng.u8(..4) }
        } else {
            Media::Video { mimes: ["video/mp4", "video/webm"], w, h, protocols: [2, 3, 5, 6] }
        };
        let bidfloor = chance(rng, 0.8).then(|| rounded(rng.f64() * 2.0, 2));
        Slot { id: number.to_string(), media, tagid: hex(rng, 8), bidfloor }
    }

    /// A seat always bids for the first slot, and for each other slot half of the time.
    fn seat_bid(&mut self, seat: String, slots: &[Slot]) -> SeatBid {
        let mut bid = Vec::new();
        for slot in slots {
            if bid.is_empty() || self.rng.bool() {
                bid.push(self.bid(slot));
            }
        }
        SeatBid { seat, bid }
    }

    fn bid(&mut self, slot: &Slot) -> Bid {
        let rng = &mut self.rng;
        let (id, brand) = (hex(rng, 16), self.brands.draw(rng));
        let adm = chance(rng, 0.3).then(|| {
            let (click, image) = (hex(rng, 12), hex(rng, 24));
            format!(
                "<a href=\"https://{brand}/?c={click}\">\
                 <img src=\"https://cdn.{brand}/{image}.png\"></a>\n"
            )
        });
        Bid {
            nurl: format!("https://t.{brand}/win?b={id}&p=${{AUCTION_PRICE}}"),
            id,
            impid: slot.id.clone(),
            price: rounded(standard_normal(rng).exp() + 0.01, 4),
            adm,
            adomain: [brand.clone()],
            crid: hex(rng, 8),
            dealid: chance(rng, 0.1).then(|| format!("deal-{}", rng.u8(..50))),
            ext: Outcome { won: chance(rng, 0.2), ms: rng.u8(8..120) },
        }
    }
}

impl Iterator for AuctionTraffic {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        Some(self.next_line())
    }
}

fn chance(rng: &mut Rng, probability: f64) -> bool {
    rng.f64() < probability
}

/// Draws by the Box-Muller transform.
fn standard_normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

fn rounded(number: f64, decimals: i32) -> f64 {
    let scale = 10_f64.powi(decimals);
    (number * scale).round() / scale
}

fn hex(rng: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| rng.digit(16)).collect()
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(5..14)).map(|_| rng.lowercase()).collect()
}

fn domain(rng: &mut Rng) -> String {
    word(rng) + ".example"
}
