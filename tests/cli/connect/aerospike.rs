//! Against the Aerospike server that `BIDTALLY_TEST_AEROSPIKE` names.
//!
//! `BIDTALLY_TEST_AEROSPIKE_STOP` and `_START` are commands for its outages, and `_NO_TTL` names a
//! namespace of it that has no `nsup-period`.

mod shelf;

use std::time::Duration;

use bidtally_connector::{EventBatch, EventColumn};
use bidtally_expr::{Decimal, Type, Value};
use bidtally_testbed::Port;
use serde_json::json;

use self::shelf::Aerospike;
use super::bidders::direct::{HOUR_MS, books, now_ms, seen, sink};
use super::bidders::{Shelf, assert_fails, assert_refused, plan, serving};
use super::suite;
use crate::server::wait_until;

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn suite_of_books() {
    suite::books(&mut Aerospike::find());
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn suite_of_devices() {
    suite::devices(&mut Aerospike::find());
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn suite_of_events() {
    suite::events(&mut Aerospike::find());
}

super::bidders::shared_cases!(Aerospike::find(), #[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]);

fn columns(columns: &[(&str, Type)]) -> Vec<EventColumn> {
    columns.iter().map(|&(name, ty)| EventColumn { name: name.into(), ty }).collect()
}

fn batch<'a>(columns: &'a [EventColumn], values: &'a [Value<'a>]) -> EventBatch<'a> {
    EventBatch {
        writer: "w",
        number: 1,
        booked_at: 0,
        is_backfill: false,
        replace: false,
        columns,
        values,
    }
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn every_value_of_an_event_survives_and_is_written_once() {
    let shelf = Aerospike::find();
    let cells = [
        ("row_id", Type::String, Value::String("r1")),
        ("event_time", Type::Time, Value::Time(1_767_225_600_000_000_001)),
        ("slot", Type::Uint, Value::Uint(u64::MAX)),
        ("offset", Type::Int, Value::Int(i64::MIN)),
        ("spend", Type::Decimal, Value::Decimal(Decimal::MAX)),
        ("country", Type::String, Value::Null),
        ("fifteen_letters", Type::Bool, Value::Bool(false)),
        ("fifteen_letters1", Type::String, Value::String("")),
        ("fifteen_letters2", Type::Uint, Value::Uint(2)),
    ];
    let columns = columns(&cells.map(|(name, ty, _)| (name, ty)));
    let values = cells.map(|(.., value)| value);
    let mut sink = sink(&format!("{}\nevents = true\nevents_ttl = '2h'", shelf.keys()));
    for _ in 0..2 {
        sink.write_events(&batch(&columns, &values)).unwrap();
    }
    let expected = json!({
        "row_id": "r1", "event_time": 1_767_225_600_000_000_001_i64,
        "slot": "18446744073709551615", "offset": i64::MIN,
        "spend": "99999999999999999999.999999999", "fifteen_letters": false,
        "_more": { "fifteen_letters1": "", "fifteen_letters2": "2" },
    });
    assert_eq!(shelf.scan("event"), [expected]);
    assert_eq!(shelf.record("event", "r1").unwrap().generation, 1);
    assert!(shelf.ttl("event", "r1").unwrap() > Duration::from_mins(110));
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn one_row_that_fails_in_a_batch_fails_the_write() {
    let shelf = Aerospike::find();
    let columns = columns(&[("row_id", Type::String), ("note", Type::String)]);
    let huge = "x".repeat(9 << 20);
    let values = ["r1", "small", "r2", &huge, "r3", "small"].map(Value::String);
    let error =
        assert_fails(sink(&shelf.keys()).write_events(&batch(&columns, &values)), "event r2");
    assert!(error.to_lowercase().contains("too big"), "{error}");
    assert_eq!(shelf.ttl("event", "r1"), None);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE and BIDTALLY_TEST_AEROSPIKE_NO_TTL"]
fn a_namespace_with_no_nsup_period_is_named() {
    let shelf = Aerospike::find_without_ttl();
    let mut sink = sink(&shelf.keys());
    assert_fails(sink.connect(), "nsup-period");
    // The client sends one row alone, and two as a batch.
    let rows = ["a", "b"].map(|device| seen(device, 1, "c", now_ms() + HOUR_MS));
    assert_fails(sink.write_devices(&rows[..1]), "nsup-period");
    assert_fails(sink.write_devices(&rows), "nsup-period");
    assert_eq!(shelf.read("device", "a"), None);
}

/// It asks the most of the sink when that namespace is held in memory, as a restart empties it.
#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE and BIDTALLY_TEST_AEROSPIKE_NO_TTL"]
fn the_books_are_there_after_a_restart() {
    let mut shelf = Aerospike::find_without_ttl();
    let mut sink = sink(&shelf.keys());
    sink.write_books(&books(1, &["a", "b"], "1")).unwrap();
    shelf.restart(&mut || {});
    wait_until("they are back", || shelf.field("campaign", "b", "status") == "paused");
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn a_write_names_a_missing_namespace() {
    let mut shelf = Aerospike::find();
    shelf.namespace = "absent".into();
    let result = sink(&shelf.keys()).write_books(&books(1, &["a"], "1"));
    assert_fails(result, "there is no namespace `absent`");
}

#[test]
#[ignore = "needs BIDTALLY_TEST_AEROSPIKE"]
fn another_seed_stands_in_for_one_that_is_down() {
    let shelf = Aerospike::find();
    let (address, closed) = (shelf.service.address(), Port::reserve().unwrap());
    let keys = shelf.keys().replace(&address, &format!("127.0.0.1:{}", closed.number));
    assert_fails(sink(&keys).connect(), "refused");
    sink(&format!("{keys}\nseeds = ['{address}']")).connect().unwrap();
}

#[test]
fn a_silent_server_times_out() {
    serving::a_silent_server_times_out("aerospike", "test", "127.0.0.1");
}

#[test]
fn bad_settings_are_refused() {
    serving::bad_settings_are_refused("aerospike", "test");
    for (rest, cause) in [
        ("127.0.0.1'", "must end in a namespace"),
        ("127.0.0.1/a;b'", "must end in a namespace"),
        ("me@127.0.0.1/test'", "give both"),
        ("127.0.0.1/test'\nprefix = 'a:b'", "a prefix has"),
        ("127.0.0.1/test'\nseeds = ['a:b']", "HOST:PORT"),
        ("127.0.0.1/test'\nevents_ttl = '1d'", "needs `events = true`"),
        ("127.0.0.1/test'\nevents = true\nevents_ttl = '4000d'", "at most 3650d"),
    ] {
        assert_refused(&plan(&format!("type = 'aerospike'\nurl = 'aerospike://{rest}")), cause);
    }
}
