//! Generated auctions, read back through `serde_json`.

use std::collections::HashSet;

use serde_json::Value;

use super::*;

fn records(traffic: AuctionTraffic, count: usize) -> Vec<Value> {
    traffic.take(count).map(|line| serde_json::from_str(&line).unwrap()).collect()
}

fn elements(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

fn agents(records: &[Value]) -> HashSet<&str> {
    records.iter().map(|record| record["request"]["device"]["ua"].as_str().unwrap()).collect()
}

#[test]
fn a_seed_names_the_auctions() {
    let count = NonZeroUsize::new(50).unwrap();
    let log = |seed| AuctionTraffic::new(seed).with_agents(count).take(20).collect::<String>();
    assert_eq!(log(1), log(1));
    assert_ne!(log(1), log(2));
}

#[test]
fn auctions_have_their_usual_slots_and_bids() {
    let records = records(AuctionTraffic::new(1), 3000);
    let (mut slots, mut bids) = (Vec::new(), Vec::new());
    for record in &records {
        let offered = elements(&record["request"]["imp"]);
        for bid in elements(&record["seatbid"]).iter().flat_map(|seat| elements(&seat["bid"])) {
            assert!(offered.iter().any(|slot| slot["id"] == bid["impid"]), "{record}");
            bids.push(bid);
        }
        slots.extend(offered);
    }
    let count = |all: &[&Value], test: fn(&Value) -> bool| {
        all.iter().filter(|each| test(each)).count() as f64
    };
    let (slot_count, bid_count) = (slots.len() as f64, bids.len() as f64);
    let bytes: usize = records.iter().map(|record| record.to_string().len()).sum();
    for (what, found, usual) in [
        ("bytes", bytes as f64, 3000.0 * 1650.0),
        ("slots", slot_count, 3000.0 * 1.6),
        ("bids", bid_count, 3000.0 * 3.4),
        ("banners", count(&slots, |slot| slot["banner"]["w"].is_u64()), slot_count * 0.85),
        ("floors", count(&slots, |slot| slot["bidfloor"].is_f64()), slot_count * 0.8),
        ("wins", count(&bids, |bid| bid["ext"]["won"] == true), bid_count * 0.2),
        ("cheap bids", count(&bids, |bid| bid["price"].as_f64() < Some(1.01)), bid_count * 0.5),
    ] {
        assert!((found / usual - 1.0).abs() < 0.06, "{what}: {found}, not about {usual}");
    }
    assert_eq!(agents(&records).len(), 63);
}

#[test]
fn every_agent_that_was_asked_for_occurs() {
    for count in [1, 300] {
        let traffic = AuctionTraffic::new(1).with_agents(NonZeroUsize::new(count).unwrap());
        assert_eq!(agents(&records(traffic, 10 * count)).len(), count);
    }
}
