//! The messages of the `kafka` sink, their limits, and batches that are written again.

use std::sync::Arc;

use bidtally_connect::kafka::rdkafka::admin::{NewTopic, TopicReplication};
use bidtally_connector::{EventBatch, EventColumn, Part, Sink};
use bidtally_expr::{Type, Value};
use bidtally_plan::Config;
use serde_json::json;

use super::broker::SHARED;
use crate::joins::{WON, auction, win};
use crate::server::{Expect, Server, folder_for};
use crate::support::Folder;

fn folder_with_sink(table: &str) -> Folder {
    Folder::with_config(&format!(
        "server.max_string = '64KiB'
         streams.hits.fields = {{ site = 'string', id = 'uint', price = 'decimal' }}
         [rollups.sites]
         stream = 'hits'
         keys = ['site', 'id']
         measures = {{ hits = 'count(*)', cost = 'sum(price)' }}
         [sinks.tested]\n{table}"
    ))
}

const RUN: &str = "run -c config.toml --threads 2 --at 2026-01-05T12:01:00Z hits.json";

#[test]
fn a_run_writes_one_keyed_row_to_a_message() {
    let topic = &SHARED.new_topic(1);
    let folder = folder_with_sink(&SHARED.table(topic));
    folder.write("hits.json", r#"{"site": "a\"b", "id": 18446744073709551615, "price": 2.50} {}"#);
    folder.bidtally(RUN).exits(0);

    let (keys, mut rows): (Vec<_>, Vec<_>) = SHARED.read(topic).into_iter().unzip();
    assert_eq!(keys[0], r#"["sites","2026-01-05T12:00:00Z",null,null]"#);
    assert_eq!(keys[1..], [r#"["sites","2026-01-05T12:00:00Z","a\"b","18446744073709551615"]"#]);
    assert!(rows[1].as_object_mut().unwrap().remove("_writer").unwrap().is_string());
    let expected = json!({
        "rollup": "sites", "revision": 1, "window_start": "2026-01-05T12:00:00Z",
        "site": "a\"b", "id": "18446744073709551615", "hits": 1, "cost": "2.5",
    });
    assert_eq!(rows[1], expected);
}

#[test]
fn more_rows_than_the_queue_holds_all_arrive() {
    let topic = &SHARED.new_topic(3);
    let table = format!("{}\nproperties.queue.buffering.max.messages = 100", SHARED.table(topic));
    let folder = folder_with_sink(&table);
    folder
        .write("hits.json", (0..3000).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>());
    folder.bidtally(RUN).exits(0);
    assert_eq!(SHARED.read(topic).len(), 3000);
}

#[test]
fn a_row_that_is_too_large_is_named() {
    let topic = &format!("small{:x}", fastrand::u64(..));
    let small =
        NewTopic::new(topic, 1, TopicReplication::Fixed(1)).set("max.message.bytes", "5000");
    SHARED.create_as(small);
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(20_000).collect();
    // First the broker refuses it, and then the client does.
    for keys in ["", "properties.'message.max.bytes' = 5000"] {
        let folder = folder_with_sink(&format!("{}\n{keys}", SHARED.table(topic)));
        folder.write("hits.json", format!(r#"{{"site": "a"}} {{"site": "huge{noise}"}}"#));
        let failed = folder.bidtally(RUN).exits(1);
        failed.says(r#"the row ["sites","2026-01-05T12:00:00Z","huge"#).says("is too large");
    }
}

fn open_event_sink(topic: &str) -> Box<dyn Sink> {
    let text = format!(
        "streams.ads.fields = {{ type = 'string', campaign = 'string', auction = 'string' }}
         ledger.streams = ['ads']
         [sinks.tested]\nevents = true\n{}",
        SHARED.table(topic)
    );
    let config = Config::parse(&text, "a.toml".as_ref(), &|_| None).unwrap();
    bidtally_connect::open_sinks(&config, Arc::new(bidtally_store::RealDisk))
        .unwrap()
        .remove(0)
        .sink
}

#[test]
fn a_batch_that_is_written_again_is_there_once() {
    let topic = &SHARED.new_topic(1);
    let columns = &[EventColumn { name: "row_id".into(), ty: Type::String }];
    let write = |sink: &mut dyn Sink, number, ids: &[&str]| {
        let values = &ids.iter().map(|id| Value::String(id)).collect::<Vec<_>>();
        sink.write_events(&EventBatch {
            writer: topic,
            number,
            booked_at: 0,
            is_backfill: false,
            replace: false,
            columns,
            values,
        })
    };
    let mut before_crash = open_event_sink(topic);
    write(&mut *before_crash, 1, &["a", "b"]).unwrap();

    let mut after_crash = open_event_sink(topic);
    write(&mut *after_crash, 1, &["a", "b"]).unwrap();
    // A batch that fails half way leaves nothing.
    write(&mut *after_crash, 2, &["c", &"d".repeat(600_000)]).unwrap_err();
    write(&mut *after_crash, 2, &["c", "d"]).unwrap();
    // The former writer is fenced, and then learns what it missed.
    write(&mut *before_crash, 2, &["c", "d"]).unwrap_err();
    write(&mut *before_crash, 2, &["c", "d"]).unwrap();
    write(&mut *before_crash, 3, &["e"]).unwrap();
    // A data folder from a backup has new rows under an old number.
    write(&mut *open_event_sink(topic), 3, &["f"]).unwrap();

    crate::connect::suite::eventually("each event is there once", || {
        let keys: String = SHARED.read(topic).into_iter().map(|(key, _)| key).collect();
        if keys == "abcdef" { Ok(()) } else { Err(keys) }
    });
}

#[test]
fn shards_do_not_fence_each_other_and_a_former_owner_repeats_no_batch() {
    let topic = &SHARED.new_topic(1);
    let columns = &[EventColumn { name: "row_id".into(), ty: Type::String }];
    let owner = |index| {
        let mut sink = open_event_sink(topic);
        sink.join(Part { index, count: 2 });
        move |number, id| {
            sink.write_events(&EventBatch {
                writer: &format!("{topic}-{index:03}"),
                number,
                booked_at: 0,
                is_backfill: false,
                replace: false,
                columns,
                values: &[Value::String(id)],
            })
        }
    };
    let (mut former, mut other, mut successor) = (owner(0), owner(1), owner(0));
    former(1, "a").unwrap();
    other(1, "b").unwrap();
    former(2, "c").unwrap();
    for (number, id) in [(1, "a"), (2, "c"), (3, "d"), (4, "e")] {
        successor(number, id).unwrap();
    }
    former(3, "d").unwrap_err();
    former(3, "d").unwrap();
    // That try has fenced the successor, which starts over.
    successor(5, "f").unwrap_err();
    successor(5, "f").unwrap();
    other(2, "g").unwrap();

    crate::connect::suite::eventually("each event is there once", || {
        let keys: String = SHARED.read(topic).into_iter().map(|(key, _)| key).collect();
        if keys == "abcdefg" { Ok(()) } else { Err(keys) }
    });
}

#[test]
fn a_restore_keeps_later_messages() {
    let topic = &SHARED.new_topic(3);
    let read = || SHARED.read(topic).into_iter().map(|(_, row)| row).collect();
    crate::history::a_restore_keeps_later_messages(&SHARED.table(topic), read);
}

#[test]
fn a_joins_rows_are_keyed_by_their_ids_and_written_once() {
    let [topic, rows_topic] = [1, 2].map(|partitions| SHARED.new_topic(partitions));
    let keys = format!("streams = ['won']\nevents_topic = '{rows_topic}'");
    let folder = folder_for(&format!("{WON}[sinks.tested]\n{}\n{keys}", SHARED.table(&topic)), "");
    for id in ["a", "b"] {
        let server = Server::start(&folder);
        server.post("wins", win("12:01", id, 1) + &win("12:01", "a", 900)).gives(200);
        server.post("auctions", auction("12:00", id, "fr")).gives(200);
        server.flush();
        server.kill();
    }
    let mut rows = SHARED.read(&rows_topic);
    assert!(rows.iter().all(|(key, row)| row["row_id"] == **key && row["country"] == "fr"));
    rows.sort_by_key(|(_, row)| row["auction"].to_string());
    assert_eq!(Vec::from_iter(rows.iter().map(|(_, row)| &row["auction"])), ["a", "b"]);
}
