//! Tests of what no emulator shows: closed and expired shards, throttling, and partial failures.

mod lineage;

use std::time::Duration;

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::{Blob, DateTime};
use aws_sdk_kinesis::types::{PutRecordsResultEntry, Record};

use super::aggregate::{Member, md5, unpack};
use super::pace::{after_failure, after_page};
use super::page::Page;
use super::position::Position;
use super::sink::{Call, put_all};

/// Two members: `one` under the partition key `a`, and `two` under the hash key 7, with a tag.
const MEMBERS: &[u8] = b"\x0a\x01a\x12\x017\
    \x1a\x07\x08\x00\x1a\x03one\
    \x1a\x0e\x08\x00\x10\x00\x1a\x03two\x22\x03\x0a\x01t";

fn aggregated(message: &[u8]) -> Vec<u8> {
    [b"\xf3\x89\x9a\xc2", message, &md5(message)].concat()
}

#[test]
fn an_aggregate_gives_its_members() {
    let one = Member { hash_key: 0x0cc175b9c0f1b6a831c399e269772661, data: b"one" };
    assert_eq!(unpack(&aggregated(MEMBERS)).unwrap(), [one, Member { hash_key: 7, data: b"two" }]);
}

#[test]
fn what_is_not_a_sound_aggregate_is_left_whole() {
    let mut damaged = aggregated(MEMBERS);
    damaged[16] ^= 1;
    assert_eq!(unpack(&damaged), None);
    assert_eq!(unpack(b"\xf3\x89\x9a\xc2"), None);
    assert_eq!(unpack(&aggregated(&MEMBERS[..MEMBERS.len() - 1])), None);
    assert_eq!(unpack(&aggregated(b"\x1a\x07\x08\x05\x1a\x03one")), None);
    assert_eq!(unpack(&aggregated(b"\x1a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01")), None);
}

fn answer(data: &[&[u8]], is_last: bool, behind_ms: i64) -> GetRecordsOutput {
    let record = |(index, data): (usize, &&[u8])| {
        let record = Record::builder().sequence_number(index.to_string()).partition_key("a");
        let record = record.approximate_arrival_timestamp(DateTime::from_secs(5));
        record.data(Blob::new(*data)).build().unwrap()
    };
    GetRecordsOutput::builder()
        .set_records(Some(data.iter().enumerate().map(record).collect()))
        .set_next_shard_iterator((!is_last).then(|| "next".into()))
        .millis_behind_latest(behind_ms)
        .build()
        .unwrap()
}

/// The position that follows, and the number of deliveries.
fn unload(position: &str, answer: &GetRecordsOutput) -> (String, usize) {
    let page = Page {
        shard: "a",
        hash_keys: 0..=0,
        skips_misrouted: false,
        answer,
        asked_at_ms: 1_000_000,
    };
    let (mut position, mut out) = (Position::parse(position).unwrap(), Vec::new());
    page.unload(0, &mut position, &mut out);
    (position.to_string(), out.len())
}

#[test]
fn a_page_moves_the_position() {
    let large = vec![b' '; 300_000];
    assert_eq!(unload("0 oldest", &answer(&[&large, b"{}"], false, 0)), ("5000 after 1".into(), 2));
    assert_eq!(unload("0 oldest", &answer(&[b"{}"], true, 0)), ("5000 ended".into(), 1));
}

#[test]
fn an_empty_page_moves_the_cursor_now_and_then_and_never_back() {
    let empty = answer(&[], false, 100_000);
    for (before, after) in [
        ("2000000 oldest", "2000000 since 600000"),
        ("5000 after 7", "900000 since 600000 after 7"),
        ("800000 since 500000 after 7", "900000 since 600000 after 7"),
    ] {
        assert_eq!(unload(before, &empty), (after.into(), 1));
    }
    for recent in ["590000 after 7", "890000 since 590000 after 7", "950000 since 950000"] {
        assert_eq!(unload(recent, &empty), (recent.into(), 0));
    }
}

#[test]
fn a_read_from_a_time_passes_over_what_was_counted() {
    let (position, two) = ("9 since 3 after 1", [&b"{}"[..]; 2]);
    assert_eq!(unload(position, &answer(&two, false, 0)), (position.into(), 0));
    assert_eq!(unload("9 since 3 after 0", &answer(&two, false, 0)), ("5000 after 1".into(), 1));
}

#[test]
fn the_stored_form_stays_as_it_is() {
    for text in [
        "1 oldest",
        "2 since 3",
        "2 since 3 after 4",
        "4 after 49590338271490256608559692538361571095",
        "5 ended",
    ] {
        assert_eq!(Position::parse(text).unwrap().to_string(), text);
    }
    assert_eq!(Position::parse("1 onward"), None);
}

#[test]
fn reads_keep_within_a_shards_limits() {
    assert_eq!(after_page(0, 1), Duration::from_millis(200));
    assert_eq!(after_page(100, 0), Duration::from_secs(1));
    assert_eq!(after_page(10 << 20, 1), Duration::from_secs(5));

    let throttled = |times| after_failure(Some("ProvisionedThroughputExceededException"), times);
    assert_eq!([1, 2, 4, u32::MAX].map(|times| throttled(times).wait.as_secs()), [1, 2, 8, 8]);
    assert_eq!([3, 4].map(|times| throttled(times).is_trouble), [false, true]);
    assert!(!after_failure(Some("ExpiredIteratorException"), 1).is_trouble);
    assert!(after_failure(Some("AccessDeniedException"), 2).is_trouble);
}

#[test]
fn calls_keep_within_their_limits() {
    let sizes = |rows: usize, bytes: usize| {
        let (mut call, value) = (Call::default(), vec![b' '; bytes]);
        let full = (0..rows).filter_map(|_| call.add(b"key", &value).unwrap());
        full.map(|entries| entries.len()).collect::<Vec<_>>()
    };
    assert_eq!(sizes(1001, 10), [500, 500]);
    assert_eq!(sizes(6, (1 << 20) - 32), [5]);
    let error = Call::default().add(b"key", &vec![b' '; 1 << 20]).unwrap_err().to_string();
    assert!(error.starts_with("the row key of 1048608 bytes is too large"), "{error}");
}

#[test]
fn only_refused_rows_are_sent_again() {
    let mut call = Call::default();
    for value in [b"a", b"b", b"c"] {
        call.add(value, value).unwrap();
    }
    let taken = || PutRecordsResultEntry::builder().sequence_number("1").build();
    let refused = || PutRecordsResultEntry::builder().error_code("InternalFailure").build();
    let mut answers =
        vec![vec![refused(), taken(), refused()], vec![taken(), refused()], vec![taken()]];
    let mut sent = Vec::new();
    let outcome = put_all(call.entries.clone(), Duration::ZERO, |entries| {
        sent.push(entries.iter().map(|entry| entry.data().as_ref()[0] as char).collect::<String>());
        Ok(answers.remove(0))
    });
    assert_eq!((outcome, sent.join(" ")), (Ok(()), "abc ac c".into()));

    let error = put_all(call.entries.clone(), Duration::ZERO, |_| Ok(vec![refused(); 3]));
    assert!(error.unwrap_err().contains("keeps refusing 3 rows: InternalFailure"));
    assert!(put_all(call.entries, Duration::ZERO, |_| Ok(vec![taken()])).is_err());
}
