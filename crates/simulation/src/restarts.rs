//! What a restart keeps: records, keys, and the meaning that they were taken under.

use bidtally_connector::Delivery;
use bidtally_engine::worker::{Blocker, Outcome};
use bidtally_engine::{Payload, Receipt, Request};
use bidtally_state::Error;

use crate::{MINUTE, NOON, SECOND, Site, VIEWS, config, request};

const NEWS: &str = r#"{"site": "news"}"#;

#[test]
fn a_reply_waits_for_its_fsync_and_many_share_one() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    let (lane, before) = (&mut node.lanes[0], site.disk.operations());
    let mut last = 0;
    for _ in 0..10 {
        let outcome = lane.worker.submit(&request(0, NEWS, None), site.now).unwrap();
        let Outcome::Read { position, .. } = outcome else { panic!("{outcome:?}") };
        assert!(position > lane.worker.synced());
        last = position;
    }
    lane.sync().unwrap();
    assert_eq!(lane.worker.synced(), last);
    assert_eq!(site.disk.operations() - before, 2, "one write and one fsync");

    site.restart().flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["news=11"]);
}

#[test]
fn the_journal_replays_under_the_plan_and_the_time_that_it_was_written_with() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    let stricter = VIEWS.replace(
        r#"site = "string""#,
        r#"site = "string", n = { type = "uint", required = true }"#,
    );
    site.config = config(&format!("streams.first.fields.a = 'uint'\n{stricter}"));
    site.now += 20 * MINUTE;
    site.restart().flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["news=1"]);
}

#[test]
fn only_a_delivery_holds_packed_chunks_and_a_replay_agrees() {
    // Once unpacked, such a chunk is the start of a record that is too long, and counts nothing.
    let oversize = |site: &str| format!("\0\0chunk 1 1 1 99 2\n{{\"site\": \"{site}\"}}");
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    let mut delivery = Delivery::new(0);
    delivery.push(format!("\0\0chunk 1 1 0 0 0\n{NEWS}").as_bytes());
    delivery.push(oversize("delivered").as_bytes());
    let delivered =
        Request { stream: 0, payload: Payload::Delivery(&delivery.encode()), key: None };
    node.send(0, &delivered, site.now).unwrap();
    site.post(&mut node, &oversize("posted"));

    site.restart().flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["news=1", "posted=1"]);
}

#[test]
fn a_changed_meaning_is_refused_and_nothing_is_lost() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    site.disk.power_loss();
    site.config = config(&VIEWS.replace(r#"keys = ["site"]"#, "keys = []"));
    let error = site.try_start().err().unwrap();
    assert!(error.is_config() && error.to_string().contains("a new name"), "{error}");

    site.config = config(&VIEWS.replace("rollups.sites", "rollups.other"));
    site.restart();
    let mut node = site.restart();
    site.run_for(&mut node, 11 * MINUTE, MINUTE);
    assert_eq!(site.sinks[0].lines("sites", NOON), ["news=1"], "the old name's window is finished");
    assert_eq!(site.sinks[0].window("sites", NOON + 5 * MINUTE), None);
}

#[test]
fn a_rollup_with_no_rows_may_change_its_meaning() {
    let mut site = Site::new(VIEWS);
    let mut node = site.start();
    site.run_for(&mut node, 6 * MINUTE, MINUTE);
    site.config = config(&VIEWS.replace(r#"keys = ["site"]"#, "keys = []"));
    site.now = NOON;
    let mut node = site.restart();
    site.post(&mut node, NEWS);
    node.flush(site.now).unwrap();
    assert_eq!(site.rows(NOON), ["=1"]);
}

#[test]
fn a_second_process_is_refused() {
    let mut site = Site::new(VIEWS);
    let _first = site.start();
    assert!(matches!(site.try_start(), Err(Error::Unusable(text)) if text.contains("in use")));
}

#[test]
fn a_key_is_remembered_for_ten_minutes_of_running_and_no_time_stopped() {
    let mut site = Site::new(VIEWS);
    let keyed = request(0, "{\"site\": \"news\"}\n{broken", Some("k"));
    let mut node = site.start();
    assert!(!node.send(0, &keyed, site.now).unwrap().repeated);
    let repeat = Receipt { accepted: 1, rejected: 1, repeated: true, ..Receipt::default() };
    for _ in 0..10 {
        site.now += 600 * MINUTE;
        node = site.restart();
        site.run_for(&mut node, MINUTE, 30 * SECOND);
        assert_eq!(node.send(0, &keyed, site.now).unwrap(), repeat);
    }
    assert_eq!(site.rows(NOON), ["news=1"]);
    site.run_for(&mut node, 11 * MINUTE, MINUTE);
    assert_eq!(site.files_in("keys").len(), 0);
    assert!(!node.send(0, &keyed, site.now).unwrap().repeated);
}

#[test]
fn a_retry_that_races_its_request_waits_and_counts_nothing() {
    let mut site = Site { workers: 2, ..Site::new(VIEWS) };
    let mut node = site.start();
    site.post(&mut node, NEWS);
    let keyed = request(0, NEWS, Some("k"));
    assert!(matches!(node.lanes[0].worker.submit(&keyed, NOON), Ok(Outcome::Read { .. })));
    assert_eq!(node.send(1, &keyed, NOON), Err(Blocker::DuplicateInFlight));
    node.lanes[0].sync().unwrap();
    assert!(node.send(1, &keyed, NOON).unwrap().repeated);
    node.flush(NOON).unwrap();
    assert_eq!(site.rows(NOON), ["news=2"]);
}

#[test]
fn a_key_belongs_to_its_stream_and_a_refused_body_does_not_use_it_up() {
    let mut site = Site::new(&format!("{VIEWS}streams.other.fields.a = 'uint'"));
    let mut node = site.start();
    assert!(node.send(0, &request(0, "{broken", Some("k")), NOON).unwrap().all_rejected());
    for stream in 0..2 {
        assert!(!node.send(0, &request(stream, NEWS, Some("k")), NOON).unwrap().repeated);
    }
}
