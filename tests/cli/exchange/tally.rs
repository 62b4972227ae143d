//! The exchange's report, worked out from parsed JSON with none of bidtally's code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub const KEYS: [&str; 4] = ["property", "country", "media", "currency"];
const BILLION: i128 = 1_000_000_000;

/// What is known of one slot. Amounts are in billionths.
pub struct Slot {
    keys: [Option<String>; 4],
    /// The number of its record.
    request: usize,
    floor: Option<i128>,
    /// In descending order.
    prices: Vec<i128>,
    paid: Vec<i128>,
    strays: usize,
}

/// A row's keys, and then its measures as they are printed.
pub type Rows = BTreeMap<Vec<Option<String>>, Vec<Option<String>>>;

pub const MEASURES: [&str; 13] = [
    "requests",
    "slots",
    "slots_with_bids",
    "bids",
    "stray_bids",
    "wins",
    "bid_rate",
    "win_rate",
    "revenue",
    "ecpm",
    "mean_floor",
    "median_second",
    "p95_second",
];

/// Reads a log of either layout.
pub fn slots_of(log: &str) -> Vec<Slot> {
    let records = log.lines().map(|line| serde_json::from_str(line).unwrap());
    records.enumerate().flat_map(|(number, record)| slots_of_record(number, &record)).collect()
}

fn slots_of_record(number: usize, record: &Value) -> Vec<Slot> {
    let (request, marks_wins) = (&record["request"], record.get("ts").is_some());
    let response = if marks_wins { record } else { &record["response"] };
    let slots = list(&request["imp"]);
    if request["test"].as_u64().unwrap_or(0) != 0 {
        return Vec::new();
    }
    let bids: Vec<_> = list(&response["seatbid"]).iter().flat_map(|it| list(&it["bid"])).collect();
    let currency = text(response.get("cur").unwrap_or(&request["cur"][0])).unwrap_or("USD");
    let place_of = |bid: &Value| slots.iter().position(|it| text(&it["id"]) == text(&bid["impid"]));
    let strays = bids.iter().filter(|bid| place_of(bid).is_none()).count();
    let slot_of = |(place, slot): (usize, &Value)| {
        let own = || bids.iter().filter(|bid| place_of(bid) == Some(place));
        let mut prices: Vec<_> = own().filter_map(|bid| amount(&bid["price"])).collect();
        prices.sort_by(|a, b| b.cmp(a));
        let floor = amount(&slot["bidfloor"])
            .filter(|_| text(&slot["bidfloorcur"]).unwrap_or("USD") == currency);
        let paid = if marks_wins {
            let won = own().filter(|bid| bid["ext"]["won"] == true);
            won.filter_map(|bid| amount(&bid["price"])).collect()
        } else {
            prices.iter().take(1).copied().filter(|&top| top >= floor.unwrap_or(0)).collect()
        };
        let country = request["device"]["geo"]["country"].as_str().map(String::from);
        let keys = [property(request), country, Some(media(slot).into()), Some(currency.into())];
        let strays = if place == 0 { strays } else { 0 };
        Slot { keys, request: number, floor, prices, paid, strays }
    };
    slots.iter().enumerate().map(slot_of).collect()
}

fn property(request: &Value) -> Option<String> {
    let domain = text(&request["site"]["domain"]);
    let domain = domain.and_then(|it| if it.contains('/') { host(it) } else { Some(it.into()) });
    let bundle = text(&request["app"]["bundle"]).map(String::from);
    domain.map(|it| it.to_lowercase()).or(bundle).or_else(|| host(text(&request["site"]["page"])?))
}

fn host(url: &str) -> Option<String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split(['/', ':', '?', '#']).next().map(str::to_lowercase)
}

fn media(slot: &Value) -> &'static str {
    let kinds = ["banner", "video", "audio", "native"].into_iter();
    match kinds.filter(|&kind| !slot[kind].is_null()).collect::<Vec<_>>()[..] {
        [] => "other",
        [kind] => kind,
        _ => "multi",
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn amount(value: &Value) -> Option<i128> {
    Some((value.as_f64()? * 1e9).round() as i128)
}

/// The report by the keys at these places of [`KEYS`], over the slots of the media that pass.
pub fn report(slots: &[Slot], by: &[usize], has_media: impl Fn(&str) -> bool) -> Rows {
    let mut groups = BTreeMap::<_, Vec<&Slot>>::new();
    for slot in slots.iter().filter(|slot| has_media(slot.keys[2].as_deref().unwrap())) {
        let keys: Vec<_> = by.iter().map(|&place| slot.keys[place].clone()).collect();
        groups.entry(keys).or_default().push(slot);
    }
    groups.into_iter().map(|(keys, slots)| (keys, measures(&slots))).collect()
}

fn measures(slots: &[&Slot]) -> Vec<Option<String>> {
    let total = |of: fn(&Slot) -> usize| slots.iter().map(|slot| of(slot)).sum::<usize>() as i128;
    let requests = slots.iter().map(|slot| slot.request).collect::<BTreeSet<_>>().len() as i128;
    let (all, with_bids) = (total(|_| 1), total(|slot| slot.prices.len().min(1)));
    let (bids, wins) = (total(|slot| slot.prices.len()), total(|slot| slot.paid.len()));
    let paid: i128 = slots.iter().flat_map(|slot| &slot.paid).sum();
    let floors: Vec<_> = slots.iter().filter_map(|slot| slot.floor).collect();
    let mut seconds: Vec<_> = slots.iter().filter_map(|slot| slot.prices.get(1).copied()).collect();
    seconds.sort_unstable();
    let percentile = |percent: usize| {
        let place = (percent * seconds.len()).div_ceil(100).checked_sub(1)?;
        Some(to_three_digits(seconds[place]))
    };
    let counts = [requests, all, with_bids, bids, total(|slot| slot.strays), wins];
    let rates = [divide(with_bids * BILLION, all), divide(wins * BILLION, bids)];
    let money = [
        divide(paid, 1000),
        divide(paid, wins),
        divide(floors.iter().sum(), floors.len() as i128),
        percentile(50),
        percentile(95),
    ];
    let is_one_currency = slots.iter().all(|slot| slot.keys[3] == slots[0].keys[3]);
    let money = money.map(|amount| amount.filter(|_| is_one_currency));
    let cells = counts.map(|count| Some(count * BILLION)).into_iter().chain(rates).chain(money);
    cells.map(|cell| cell.map(printed)).collect()
}

/// Rounds half to even.
fn divide(top: i128, bottom: i128) -> Option<i128> {
    let (whole, twice_rest) = (top.checked_div(bottom)?, 2 * (top % bottom));
    Some(whole + i128::from(twice_rest > bottom || (twice_rest == bottom && whole % 2 == 1)))
}

fn to_three_digits(amount: i128) -> i128 {
    let unit = 10_i128.pow(amount.max(1).ilog10().saturating_sub(2));
    (amount + unit / 2) / unit * unit
}

fn printed(billionths: i128) -> String {
    let text = format!("{}.{:09}", billionths / BILLION, billionths % BILLION);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
