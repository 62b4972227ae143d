//! One logged auction. The members have OpenRTB's names, and are written in this order.

use serde::Serialize;

#[derive(Serialize)]
pub struct Auction {
    pub ts: u64,
    pub request: BidRequest,
    pub seatbid: Vec<SeatBid>,
}

#[derive(Serialize)]
pub struct BidRequest {
    pub id: String,
    pub imp: Vec<Slot>,
    pub site: Site,
    pub device: Device,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regs: Option<Regs>,
    pub at: u8,
    pub tmax: u16,
    pub cur: [&'static str; 1],
}

#[derive(Serialize)]
pub struct Slot {
    pub id: String,
    #[serde(flatten)]
    pub media: Media,
    pub tagid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bidfloor: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Media {
    Banner { w: u32, h: u32, format: [Size; 1], pos: u8 },
    Video { mimes: [&'static str; 2], w: u32, h: u32, protocols: [u8; 4] },
}

#[derive(Serialize)]
pub struct Size {
    pub w: u32,
    pub h: u32,
}

#[derive(Serialize)]
pub struct Site {
    pub domain: String,
    pub page: String,
    pub publisher: Id,
}

/// A publisher or a user, of which the log keeps only the id.
#[derive(Serialize)]
pub struct Id {
    pub id: String,
}

#[derive(Serialize)]
pub struct Device {
    pub ua: String,
    pub ip: String,
    pub geo: Geo,
    pub os: &'static str,
}

#[derive(Serialize)]
pub struct Geo {
    pub country: &'static str,
    pub city: &'static str,
    pub lat: f64,
}

#[derive(Serialize)]
pub struct Regs {
    pub gpp: String,
    pub gpp_sid: [u8; 1],
}

#[derive(Serialize)]
pub struct SeatBid {
    pub seat: String,
    pub bid: Vec<Bid>,
}

#[derive(Serialize)]
pub struct Bid {
    pub id: String,
    pub impid: String,
    pub price: f64,
    pub nurl: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adm: Option<String>,
    pub adomain: [String; 1],
    pub crid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dealid: Option<String>,
    pub ext: Outcome,
}

/// What the exchange adds to a bid: whether it won, and how long its bidder took.
#[derive(Serialize)]
pub struct Outcome {
    pub won: bool,
    pub ms: u8,
}
