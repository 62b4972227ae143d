//! Sliding windows, calendar months, and a rollup's own `keep`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::query::path_of;
use crate::server::{Expect, Server, counts, folder_for};
use crate::support::Folder;

/// 2026-01-05T12:00:00Z.
const NOON: i64 = 1_767_614_400;

/// A time, a site and a user.
pub type Hit = (i64, u8, u8);

/// Windows of so many minutes, one for each minute.
pub fn sliding_plan(minutes: i64) -> String {
    format!(
        "sinks.files = {{ type = 'files', url = 'out' }}
         streams.hits = {{ time = 'at', keep = 'forever', fields = {{ at = 'time', site = 'uint', user = 'uint' }} }}
         [rollups.sites]
         stream = 'hits'
         keys = ['site']
         window = '{minutes}m'
         every = '1m'
         measures = {{ hits = 'count(*)', users = 'count(DISTINCT user)', reach = 'approx_count_distinct(user)' }}"
    )
}

/// Hits in the first minutes after noon, and one a day later.
pub fn hits(seed: u64, minutes: i64) -> Vec<Hit> {
    let mut random = fastrand::Rng::with_seed(seed);
    let hit = |_| (NOON + random.i64(0..60 * minutes), random.u8(..3), random.u8(..9));
    (0..3 * minutes).map(hit).chain([(NOON + 86_400, 0, 0)]).collect()
}

pub fn lines(hits: &[Hit]) -> String {
    let line = |(at, site, user): &Hit| json!({ "at": at, "site": site, "user": user }).to_string();
    hits.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The rows of [`sliding_plan`], with each hit counted into each of its windows.
pub fn tally(hits: &[Hit], minutes: i64) -> Vec<String> {
    let mut windows = BTreeMap::<_, (u64, BTreeSet<u8>)>::new();
    for &(at, site, user) in hits {
        for back in 0..minutes {
            let (count, users) = windows.entry(((at / 60 - back) * 60, site)).or_default();
            *count += 1;
            users.insert(user);
        }
    }
    let row = |((start, site), (count, users)): (_, (u64, BTreeSet<u8>))| {
        format!("{},{site},{count},{1},{1}", time(start), users.len())
    };
    windows.into_iter().map(row).collect()
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// An answer's rows as CSV.
#[track_caller]
pub fn rows(server: &Server, rollup: &str, parameters: &str) -> Vec<String> {
    let reply = server.api("GET", &path_of(rollup, &format!("{parameters}&format=csv"))).gives(200);
    reply.text().lines().skip(1).map(String::from).collect()
}

#[test]
fn run_gives_a_row_for_each_step() {
    let (folder, hits) = (Folder::with_config(&sliding_plan(7)), hits(1, 30));
    folder.write("hits.json", lines(&hits));
    let checked = folder.bidtally("check -c config.toml").exits(0);
    assert!(checked.stdout.contains("per 7m, every 1m (UTC)"), "{checked:?}");
    folder.bidtally("run -c config.toml hits.json").exits(0);
    assert_eq!(folder.rows("out/sites"), tally(&hits, 7));
    let manifest =
        folder.read_json("out/_manifests/sites/date=2026-01-06/20260106T115400Z-p000.json");
    assert_eq!(
        [&manifest["window_end"], &manifest["events"]],
        [&json!("2026-01-06T12:01:00Z"), &json!(1)]
    );
}

#[test]
fn late_records_revise_every_window_and_no_query_counts_one_twice() {
    // The longer window has more steps than can be read at once.
    for minutes in [4, 110] {
        let folder = folder_for(&sliding_plan(minutes), "");
        let (server, mut all) = (Server::start(&folder), Vec::new());
        // The clock closes empty windows too, but they have no rows.
        for late in [hits(1, minutes + 9), hits(2, 2)] {
            server.post("hits", lines(&late)).gives(200);
            server.flush();
            all.extend(late);
            assert_eq!(folder.rows("out/sites"), tally(&all, minutes));
        }
        assert_eq!(rows(&server, "sites", ""), tally(&all, minutes));
        assert_eq!(rows(&server, "sites", "step=1m"), tally(&all, 1));
        assert_eq!(rows(&server, "sites", "by="), [format!("{},9,9", all.len())]);
        let by_day = [
            format!("2026-01-05T00:00:00Z,{},9,9", all.len() - 2),
            "2026-01-06T00:00:00Z,2,1,1".into(),
        ];
        assert_eq!(rows(&server, "sites", "by=window_start&step=1d"), by_day);
        let one = "by=window_start&from=2026-01-06 11:59&to=2026-01-06 12:00";
        assert_eq!(rows(&server, "sites", one), ["2026-01-06T11:59:00Z,2,1,1"]);
        let answer: Value = server.api("GET", &path_of("sites", one)).gives(200).json().unwrap();
        assert_eq!(answer["to"], time(NOON + 86_400 + 60 * (minutes - 1)).to_string());

        std::fs::remove_dir_all(folder.path("out/sites")).unwrap();
        folder.bidtally(&format!("resend files --api {}", server.api)).exits(0);
        assert_eq!(folder.rows("out/sites"), tally(&all, minutes));
    }
}

#[test]
fn the_last_sliding_window_of_a_query_is_the_one_that_ends_next() {
    let folder = folder_for(&sliding_plan(60), "");
    let (server, now) = (Server::start(&folder), Timestamp::now().as_second());
    server.post("hits", lines(&[(now - 7200, 1, 1), (now - 1800, 1, 2), (now, 1, 3)])).gives(200);
    let latest = rows(&server, "sites", "from=now");
    assert!(matches!(&latest[..], [row] if row.ends_with("Z,1,2,2,2")), "{latest:?}");
    assert_eq!(rows(&server, "sites", "from=closed-10m&to=closed").len(), 10);
}

#[test]
fn a_month_follows_the_zones_calendar_and_can_name_its_file() {
    let folder = Folder::with_config(
        "sinks.files = { type = 'files', url = 'out', path = '{rollup}/{year}-{month}-{part}' }
         streams.hits = { time = 'at', fields = { at = 'time' } }
         rollups.months = { stream = 'hits', keys = [], window = '1mo', timezone = 'Europe/London' }",
    );
    let times = ["03-01T00:00", "03-31T22:59", "03-31T23:00"];
    folder.write("hits.json", times.map(|at| format!(r#"{{"at": "2026-{at}:00Z"}}"#)).concat());
    folder.bidtally("run -c config.toml hits.json").exits(0);
    assert_eq!(
        folder.files("out/months"),
        ["out/months/2026-03-000.csv", "out/months/2026-04-000.csv"]
    );
    assert_eq!(folder.rows("out/months"), ["2026-03-01T00:00:00Z,2", "2026-03-31T23:00:00Z,1"]);
    let manifest = folder.read_json(folder.files("out/_manifests").last().unwrap());
    assert_eq!(manifest["window_end"], "2026-04-30T23:00:00Z");
}

#[test]
fn a_window_that_skipped_a_late_record_is_not_complete() {
    let plan = "streams.hits = { time = 'at', fields = { at = 'time' } }
         rollups.fine = { stream = 'hits', keys = [], window = '1h', keep = '2h', retain = '48h' }
         rollups.all = { stream = 'hits', keys = [], window = '1h' }";
    let folder = folder_for(plan, "");
    let (server, now) = (Server::start(&folder), Timestamp::now().as_second());
    let skipped = now - 5 * 3600;
    server.post("hits", format!(r#"{{"at": {skipped}}} {{"at": {now}}}"#)).gives(200);
    let complete_from = |rollup| {
        let answer = server.api("GET", &format!("/v1/rollups/{rollup}?by=")).gives(200);
        let time = answer.header("bidtally-complete-from").unwrap().parse::<Timestamp>();
        time.unwrap().as_second()
    };
    assert_eq!(complete_from("fine"), skipped / 3600 * 3600 + 3600);
    assert!(complete_from("all") < skipped);
}

#[test]
fn events_that_are_late_for_one_rollup_are_counted_as_such() {
    let plan = "streams.hits = { time = 'bids_at', keep = '400d', fields = { bids_at = { type = 'time', path = 'bids[].at' } } }
         rollups.fine = { stream = 'hits', each = 'bids[]', keys = [], keep = '2d' }
         rollups.months = { stream = 'hits', each = 'bids[]', keys = [], window = '1mo' }";
    let folder = folder_for(plan, "");
    let (server, now) = (Server::start(&folder), Timestamp::now().as_second());
    let post = |days: &[i64]| {
        let bids: Vec<_> = days.iter().map(|days| json!({ "at": now - days * 86_400 })).collect();
        server.post("hits", json!({ "bids": bids }).to_string())
    };
    assert_eq!(counts(&post(&[1, 3, 300]).gives(200)), [1, 0, 0]);
    post(&[500]).fails(400, "too late");
    assert_eq!([rows(&server, "fine", "by="), rows(&server, "months", "by=")], [["1"], ["3"]]);
    let get = |path| server.api("GET", path).gives(200);
    assert_eq!(
        get("/v1/status").json().unwrap()["streams"]["hits"]["late_events"],
        json!({ "fine": 2 })
    );
    assert!(get("/metrics").text().contains(r#"events_late_total{stream="hits",rollup="fine"} 2"#));
    let listed = get("/v1/rollups").json().unwrap()["rollups"].clone();
    assert_eq!(
        [&listed[0]["keep"], &listed[0]["retain"], &listed[1]["window"]],
        ["2d", "2d", "1mo"]
    );
}
