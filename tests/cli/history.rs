//! Ordinary operations lose no history: a change of config, and a data folder from a snapshot.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::books::{LEDGER, impression, lines};
use crate::server::*;
use crate::support::{Folder, finish};

pub const FOREVER: &str = "keep = 'forever', ";
pub const DAYS: &str = "
    streams.hits = { keep = 'forever', time = 'ts', fields = { ts = 'time', site = 'string' } }
    rollups.sites = { stream = 'hits', keys = ['site'], window = '1d' }
    sinks.files = { type = 'files', url = 'out' }";
const EVENTS_SINK: &str =
    "[sinks.rows]\ntype = 'files'\nurl = 'rows'\nevents = true\nbatch_wait = '1h'\n";

/// A record for each of the first 20 days of January 2025.
pub fn twenty_days() -> String {
    lines((1..=20).map(|day| json!({ "ts": format!("2025-01-{day:02}T12:00:00Z"), "site": day })))
}

fn status(server: &Server) -> Value {
    server.api("GET", "/v1/status").gives(200).json().unwrap()
}

fn days_in_a_query(server: &Server) -> usize {
    let reply = server.api("GET", "/v1/rollups/sites?by=window_start").gives(200);
    reply.json().unwrap()["rows"].as_array().unwrap().len()
}

/// Copies a folder as a snapshot of its disk would.
fn copy(folder: &Folder, from: &str, to: &str) {
    fs::remove_dir_all(folder.path(to)).ok();
    finish(Command::new("cp").arg("-a").arg(folder.path(from)).arg(folder.path(to)), b"").exits(0);
}

#[test]
fn a_shorter_keep_drops_no_window_until_the_operator_says_so() {
    let folder = folder_for(DAYS, "");
    let server = Server::start(&folder);
    server.post("hits", twenty_days()).gives(200);
    server.flush();
    folder.write("config.toml", folder.read("config.toml").replace(FOREVER, ""));
    assert_eq!(server.hang_up(), None);
    assert!(server.log().contains("20 of them, with 20 events, would go"), "{}", server.log());
    server.kill();

    let server = Server::start(&folder);
    let command = |words: &str| folder.bidtally(&format!("{words} --api {}", server.api));
    assert!(command("status").exits(1).stdout.contains("would drop 20 stored windows"));
    let told = command("expire").exits(0).stdout;
    assert!(told.contains("sites: would drop 20 windows with 20 events"), "{told}");
    command("expire --yes --rollup stes").exits(1).says("names no rollup");
    assert!(command("expire --yes --events").exits(0).stdout.contains("nothing is kept"));
    server.flush();
    assert_eq!((days_in_a_query(&server), &status(&server)["held_windows"]), (20, &json!(20)));

    assert!(command("expire --yes --rollup sites").exits(0).stdout.contains("dropping 20 windows"));
    wait_until("they expire", || status(&server)["rollups"]["sites"]["events"] == 0);
    assert_eq!(days_in_a_query(&server), 0);
    command("status").exits(0);
}

#[test]
fn rows_that_a_removed_sink_lacks_wait_for_it_or_for_the_operator() {
    let folder = folder_for(&format!("{EVENTS_SINK}{LEDGER}"), "");
    let with_sink = folder.read("config.toml");
    let server = Server::with_campaign(&folder, json!({}));
    let book_and_remove_the_sink = |auctions: std::ops::Range<u64>| {
        server.book(auctions.map(|auction| impression(auction, "2")));
        folder.write("config.toml", with_sink.replace(EVENTS_SINK, ""));
        assert_eq!(server.hang_up(), None);
    };
    let put_it_back = || {
        folder.write("config.toml", &with_sink);
        assert_eq!(server.hang_up(), None);
        server.flush();
        folder.rows("rows/ledger.events").len()
    };
    let command = |words: &str| folder.bidtally(&format!("{words} --api {}", server.api));
    book_and_remove_the_sink(0..7);
    assert!(command("status").exits(1).stdout.contains("without 7 booked events"));
    assert!(command("expire").exits(0).stdout.contains("would drop 7 booked events"));
    assert_eq!(put_it_back(), 7);

    book_and_remove_the_sink(7..10);
    assert!(command("expire --yes").exits(0).stdout.contains("dropping 3 booked events"));
    assert_eq!(folder.files("data/outbox"), [""; 0]);
    assert_eq!(put_it_back(), 7);
}

/// The folder's config counts `hits` by site, and `published` gives its sink's `SITE,HITS`.
pub fn a_snapshot_never_publishes_over_what_came_after(
    folder: &Folder,
    published: impl Fn() -> Vec<String>,
) {
    // Each site has a window of its own.
    let hit = |server: &Server, site: char, times: usize| {
        let ts = format!("2026-01-05T0{}:00:00Z", site as u8 - b'a');
        server.post("hits", lines(vec![json!({ "ts": ts, "site": site }); times])).gives(200);
    };
    let server = Server::start(folder);
    "ab".chars().for_each(|site| hit(&server, site, 10));
    server.flush();
    server.terminate();
    copy(folder, "data", "snapshot");
    let server = Server::start(folder);
    for _ in 0..2 {
        "bc".chars().for_each(|site| hit(&server, site, 50));
        server.flush();
    }
    server.kill();
    copy(folder, "snapshot", "data");

    let server = Server::start(folder);
    server.flush();
    assert!(server.log().contains("it was put back from a copy"), "it is seen before any record");
    server.kill();

    // Its revisions of `b` and `c` would pass the original's, and restarts do not make it forget.
    for _ in 0..2 {
        let server = Server::start(folder);
        for _ in 0..3 {
            "abcd".chars().for_each(|site| hit(&server, site, 1));
            let flush = server.api("POST", "/v1/flush").timeout(PATIENCE);
            flush.fails(503, "a newer copy of this data folder");
        }
        folder.bidtally(&format!("status --api {}", server.api)).exits(1);
    }
    assert_eq!(published(), ["a,16", "b,110", "c,100", "d,6"]);

    let server = Server::start_as(folder, &mut folder.command("serve -c config.toml --replace"));
    server.flush();
    assert_eq!(published(), ["a,16", "b,16", "c,6", "d,6"]);
}

/// The same for a sink with these keys that is a topic, whose messages `read` gives.
#[cfg(any(feature = "kafka", feature = "kinesis"))]
pub fn a_restore_keeps_later_messages(table: &str, read: impl Fn() -> Vec<Value>) {
    let plan = format!(
        "{}\n[sinks.topic]\n{table}",
        DAYS[..DAYS.find("sinks.").unwrap()].replace("1d", "1h")
    );
    let folder = folder_for(&plan, "");
    // Compaction keeps the last message of a key, and readers the highest revision.
    let published = || {
        let mut last = std::collections::BTreeMap::new();
        for row in read() {
            let (site, revision) = (row["site"].as_str().unwrap(), row["revision"].as_u64());
            let earlier =
                last.insert(site.to_owned(), (revision, format!("{site},{}", row["count"])));
            assert!(earlier.is_none_or(|earlier| earlier.0 <= revision), "{row}");
        }
        last.into_values().map(|it| it.1).collect::<Vec<_>>()
    };
    a_snapshot_never_publishes_over_what_came_after(&folder, published);

    let hit = |site, hour| json!({ "ts": format!("2026-01-05T0{hour}:00:00Z"), "site": site });
    let server = Server::start(&folder);
    folder.bidtally(&format!("backup copy --api {}", server.api)).exits(0);
    server.post("hits", lines(vec![hit("a", 0); 50])).gives(200);
    server.flush();
    server.kill();
    copy(&folder, "copy", "data");
    let server = Server::start(&folder);
    server.post("hits", lines([hit("a", 0), hit("b", 1)])).gives(200);
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "a newer copy");
    assert_eq!(published(), ["a,66", "b,17", "c,6", "d,6"]);
}

#[test]
fn a_snapshot_keeps_later_files() {
    let folder = folder_for(&DAYS.replace("1d", "1h"), "");
    a_snapshot_never_publishes_over_what_came_after(&folder, || totals(&folder, "sites"));
}

#[test]
fn a_snapshot_keeps_later_batches_of_events() {
    let without_rollups = &LEDGER[..LEDGER.find("[rollups").unwrap()];
    let folder = folder_for(&format!("{EVENTS_SINK}{without_rollups}"), "");
    let server = Server::with_campaign(&folder, json!({}));
    server.book([impression("before", "2")]);
    // A reload leaves the row in the outbox, where it opens the next batch of both histories.
    folder.write("config.toml", folder.read("config.toml") + "max_depth = 99");
    assert_eq!(server.hang_up(), None);
    server.kill();
    copy(&folder, "data", "snapshot");
    for auction in ["lost", "after"] {
        let server = Server::start(&folder);
        server.book([impression(auction, "2")]);
        server.flush();
        server.kill();
        copy(&folder, "snapshot", "data");
    }
    let rows = folder.rows("rows/ledger.events");
    let count = |auction| rows.iter().filter(|row| row.contains(auction)).count();
    assert_eq!([",before,", ",lost,", ",after,"].map(count), [2, 1, 1], "{rows:?}");
}

#[test]
fn a_thousand_streams_make_a_small_catalog() {
    let stream = |n| {
        format!(
            "streams.s{n}.fields = {{ site = 'string', slot = 'uint', price = 'decimal' }}\n\
             rollups.r{n} = {{ stream = 's{n}', keys = ['site'], measures.cost = 'sum(price)' }}\n"
        )
    };
    let folder = folder_for(&(0..1000).map(stream).collect::<String>(), "threads = 2");
    let catalog_bytes = || -> u64 {
        let size = |name: &String| fs::metadata(folder.path(name)).unwrap().len();
        folder.files("data/catalog").iter().map(size).sum()
    };
    let server = Server::start(&folder);
    server.post("s999", r#"{"site": "a", "price": 2}"#).gives(200);
    server.flush();
    if let Ok(status) = fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_pid())) {
        let kib = |name: &str| -> u64 {
            let figure = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            figure.trim_end_matches("kB").trim().parse().unwrap()
        };
        // The code of an unoptimised build is several times as large as a release's.
        assert!(kib("VmHWM:") - kib("RssFile:") < 80 << 10, "{status}");
    }
    server.terminate();
    assert!(catalog_bytes() < 10 << 20, "{}", catalog_bytes());

    // Rollups that have left keep what tells their meaning, and no more.
    let config = folder.read("config.toml");
    folder.write("config.toml", config.replace("rollups.r9", "rollups.renamed"));
    Server::start(&folder).terminate();
    assert!(catalog_bytes() < 10 << 20, "{}", catalog_bytes());
    folder.write("config.toml", config.replace("['site']", "['slot']"));
    folder.bidtally("serve -c config.toml").exits(2).says("`r999`").says("the key `slot` is new");
}
