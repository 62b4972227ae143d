//! Booked events and news of devices across outages, restarts, changes of config and damage.

use std::sync::Arc;

use bidtally_batch::{Backfill, Input, Options, Publication};
use bidtally_connector::{CapOwner, DeviceCount, EventColumn, Wants};
use bidtally_engine::Loss;
use bidtally_ledger::Catalog;
use bidtally_plan::Batching;
use bidtally_state::manifest::Queue;
use bidtally_state::window_store::Scope;
use bidtally_store::read_all;

use crate::node::Node;
use crate::recorder::{Fault, Recorder};
use crate::{HOUR, MINUTE, NOON, SECOND, Site, config};

pub const ADS: &str = r#"
    ledger.streams = ["ads"]
    [streams.ads]
    time = "at"
    [streams.ads.fields]
    at = "time"
    type = "string"
    campaign = "string"
    auction = "uint"
    device = "string"
    price = "decimal"
"#;

pub fn catalog() -> Catalog {
    let text = r#"{"accounts": {"acme": {}},
        "campaigns": {"c1": {"account": "acme", "caps": [{"impressions": 2, "per": "1h"}]}}}"#;
    serde_json::from_str(text).unwrap()
}

pub fn impressions(auctions: std::ops::Range<u64>, at: i64) -> String {
    let rest = r#""type": "Impression", "campaign": "c1", "device": "d", "price": 2, "ok": true"#;
    auctions.map(|auction| format!("{{\"auction\": {auction}, \"at\": {at}, {rest}}}\n")).collect()
}

fn events_sink(rows: u64) -> Recorder {
    let batching = Batching { rows, ..Batching::default() };
    Recorder::wanting(Wants { events: true, batching, ..Wants::default() })
}

fn start(text: &str, sinks: Vec<Recorder>) -> (Site, Node) {
    let mut site = Site { sinks, ..Site::new(text) };
    let mut node = site.start();
    node.change(catalog().changes(), NOON);
    (site, node)
}

fn auctions(sink: &Recorder) -> Vec<u64> {
    let sink = sink.get();
    assert_eq!(sink.breaches, [""; 0]);
    sink.fed.events().map(|row| row["auction"].parse().unwrap()).collect()
}

fn batch_lens(sink: &Recorder) -> Vec<usize> {
    sink.get().fed.batches.values().map(|(_, rows)| rows.len()).collect()
}

#[test]
fn a_batch_goes_at_so_many_rows_or_bytes_or_after_the_wait() {
    let (mut site, mut node) = start(ADS, vec![events_sink(4)]);
    site.post(&mut node, &impressions(0..9, NOON));
    site.run_for(&mut node, 9 * SECOND, SECOND);
    assert_eq!(batch_lens(&site.sinks[0]), [4, 4]);
    site.run_for(&mut node, SECOND, SECOND);
    assert_eq!(batch_lens(&site.sinks[0]), [4, 4, 1]);

    site.budget.batch_bytes = 1;
    let mut node = site.restart();
    site.post(&mut node, &impressions(8..11, NOON));
    node.flush(site.now).unwrap();
    assert_eq!(batch_lens(&site.sinks[0]), [4, 4, 1, 1, 1]);
    assert_eq!(auctions(&site.sinks[0]), Vec::from_iter(0..11));
}

#[test]
fn rows_wait_on_disk_until_every_sink_has_them() {
    let (mut site, mut node) = start(ADS, vec![events_sink(100), events_sink(7)]);
    site.sinks[1].get().fault = Some(Fault::Down);
    for minute in 0..60 {
        site.post(&mut node, &impressions(minute..minute + 1, site.now));
        site.run_for(&mut node, MINUTE, MINUTE);
    }
    assert_eq!(auctions(&site.sinks[0]).len(), 60);
    assert_eq!(
        (site.files_in("outbox").len(), node.window_store.rows_due(1, Queue::Events)),
        (60, 60)
    );
    site.sinks[1].get().fault = None;
    site.restart().flush(site.now).unwrap();
    assert_eq!(auctions(&site.sinks[1]), Vec::from_iter(0..60));
    assert_eq!(site.files_in("outbox").len(), 0);
}

#[test]
fn a_new_sink_starts_with_new_rows_unless_it_takes_anothers_place() {
    let (mut site, mut node) = start(ADS, vec![Recorder::default()]);
    site.post(&mut node, &impressions(0..1, NOON));
    node.flush(NOON).unwrap();
    assert_eq!(site.files_in("outbox").len(), 0, "no sink wants them");

    site.sinks = vec![events_sink(9)];
    let mut node = site.restart();
    site.post(&mut node, &impressions(1..2, NOON));
    node.flush(NOON).unwrap();
    assert_eq!(auctions(&site.sinks[0]), [1]);

    // This one is only in the journal when the sink moves.
    site.post(&mut node, &impressions(2..3, NOON));
    site.sinks = vec![Recorder::default(), events_sink(9)];
    let mut node = site.restart();
    node.flush(NOON).unwrap();
    assert_eq!(auctions(&site.sinks[1]), [2]);

    site.post(&mut node, &impressions(3..4, NOON));
    site.sinks.pop();
    let node = site.restart();
    assert_eq!(
        node.window_store.held(NOON).event_rows,
        1,
        "its last sink has left without the row"
    );
    node.window_store.let_go(&Default::default()).unwrap();
    assert_eq!(site.files_in("outbox").len(), 0);
}

#[test]
fn stored_rows_take_the_columns_of_a_later_config() {
    let (mut site, mut node) = start(&format!("{ADS}ok = 'bool'"), vec![events_sink(9)]);
    site.post(&mut node, &impressions(7..8, NOON - SECOND));
    node.round(NOON).unwrap();
    let later = ADS.replace("auction = \"uint\"", "site = 'string'\nauction = 'string'");
    site.config = config(&format!("{later}ok = 'bool'").replace("device = \"string\"", ""));
    site.restart().flush(NOON).unwrap();
    let mut row = site.sinks[0].get().fed.events().next().unwrap().clone();
    assert_eq!(row.remove("row_id").unwrap().len(), 32);
    let cells: Vec<_> = row.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let expected = "account=acme at=2026-01-05T11:59:59Z booked_at=2026-01-05T12:00:00Z \
        campaign=c1 event_time=2026-01-05T11:59:59Z media_cost=0.002 ok=true price=2 spend=0.002 \
        type=impression";
    assert_eq!(cells.join(" "), expected);
}

#[test]
fn a_field_that_is_named_as_an_own_column_is_found() {
    let clash = |field| EventColumn::clash(&config(&format!("{ADS}{field} = 'uint'")).plan, None);
    assert_eq!(
        ["row_id", "Event_Time", "row"].map(clash),
        [Some("row_id".into()), Some("Event_Time".into()), None]
    );
}

#[test]
fn damage_is_named_and_a_repair_lets_the_other_rows_through() {
    let (mut site, mut node) = start(ADS, vec![events_sink(9)]);
    for auction in 0..3 {
        site.post(&mut node, &impressions(auction..auction + 1, NOON));
        node.round(NOON).unwrap();
    }
    site.damage("outbox", "acme", 1);
    let failure = node.flush(NOON).unwrap().remove(0).failure.unwrap();
    assert!(failure.contains("data/outbox/") && failure.contains("bidtally repair"), "{failure}");
    site.disk.kill();
    assert!(matches!(site.repair()[..], [Loss::Outbox { rows: 1, .. }]));
    site.restart().flush(NOON).unwrap();
    assert_eq!(auctions(&site.sinks[0]), [0, 2]);
}

#[test]
fn device_counts_that_have_expired_in_an_outage_are_dropped() {
    let sink = Recorder::wanting(Wants { devices: true, ..Wants::default() });
    let (mut site, mut node) = start(ADS, vec![sink.clone()]);
    sink.get().fault = Some(Fault::Down);
    site.post(&mut node, &impressions(0..1, NOON));
    site.run_for(&mut node, 2 * HOUR, 10 * MINUTE);
    site.post(&mut node, &impressions(1..3, site.now));
    sink.get().fault = None;
    site.restart().flush(site.now).unwrap();
    let (owner, expires) = (CapOwner::Campaign("c1".into()), site.now + HOUR);
    let count = |impressions, capped_until| {
        Some(DeviceCount { owner: owner.clone(), impressions, capped_until, expires })
    };
    let got: Vec<_> = sink.get().fed.devices.values().map(|row| row.count.clone()).collect();
    assert_eq!(got, [count(1, None), count(2, Some(expires))]);
}

#[test]
fn a_run_gives_the_same_ids_as_a_server_and_no_books() {
    let (site, mut node) = start(ADS, vec![events_sink(9)]);
    site.post(&mut node, &impressions(0..5, NOON));
    node.flush(NOON).unwrap();

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, impressions(0..5, NOON).repeat(2)).unwrap();
    let backfill =
        Backfill { catalog: catalog().changes(), keeps_events: true, ..Backfill::default() };
    let temp_folder = std::env::temp_dir();
    let options =
        Options { threads: 2, memory_limit: 64 << 20, arrival: NOON + HOUR, temp_folder, backfill };
    let inputs = [Input { stream: 0, path: Some(file.path().into()) }];
    let plan = Arc::new(site.config.plan.clone());
    let counted = bidtally_batch::count(plan.clone(), &inputs, &options, &0.into()).unwrap();
    let sink = events_sink(2);
    let wants = sink.get().wants;
    sink.get().wants = Wants { books: true, devices: true, ..wants };
    let publication = Publication { writer: "run", now: NOON, replace: false, periods: &[] };
    let sinks = &mut [vec![sink.named(0, &plan)], vec![sink.named(0, &plan)]];
    assert_eq!(counted.publish(sinks, publication).unwrap().events[&None], 5);

    let ids =
        |sink: &Recorder| Vec::from_iter(sink.get().fed.events().map(|row| row["row_id"].clone()));
    assert_eq!((ids(&sink), batch_lens(&sink)), (ids(&site.sinks[0]), vec![2, 2, 1]));
    let fed = &sink.get().fed;
    assert!(fed.accounts.is_empty() && fed.devices.is_empty() && fed.repeated_batches == 0);
}

/// If this fails, the format has changed: raise its version, and keep reading the old one.
#[test]
fn this_build_writes_the_golden_outbox() {
    let sink = Recorder::wanting(Wants { events: true, devices: true, ..Wants::default() });
    let (site, mut node) = start(ADS, vec![sink.clone()]);
    site.post(&mut node, &impressions(0..2, NOON));
    node.round(NOON).unwrap();
    let forget = bidtally_ledger::Change::ForgetDevice { id: "d".into() };
    node.change(vec![forget], NOON);
    node.round(NOON).unwrap();
    sink.get().fault = Some(Fault::Down);
    assert!(node.feed(0, Scope::Everything, NOON).unwrap().is_some());

    let mut text =
        node.window_store.inspect(|manifest| serde_json::to_string(&manifest.outboxes)).unwrap();
    for path in site.files_in("outbox") {
        text += &format!("\n{} ", path.display());
        text.extend(read_all(&site.disk, &path).unwrap().iter().map(|byte| format!("{byte:02x}")));
    }
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/golden/outbox-v1.txt");
    if std::env::var_os("BIDTALLY_WRITE_GOLDEN").is_some() {
        std::fs::write(golden, format!("{text}\n")).unwrap();
    }
    assert_eq!(text, std::fs::read_to_string(golden).unwrap().trim_end());
}
