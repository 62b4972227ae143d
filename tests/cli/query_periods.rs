//! The period that a query covers: its rollup's own dates, relative starts, and what it says of them.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::query::path_of;
use crate::server::{Expect, Server, folder_for};
use crate::support::{Finished, Folder, finish};

fn folder_with(window: &str, zone: &str, keep: &str) -> Folder {
    let plan = format!(
        "[streams.sales]\ntime = 'at'\nkeep = '{keep}'\nfields = {{ at = 'time' }}\n\
         [rollups.sales]\nstream = 'sales'\nkeys = []\nwindow = '{window}'\ntimezone = '{zone}'"
    );
    folder_for(&plan, "")
}

fn send(server: &Server, times: impl IntoIterator<Item = Timestamp>) {
    let records = times.into_iter().map(|at| json!({ "at": at.to_string() }).to_string());
    server.post("sales", records.collect::<String>()).gives(200);
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Four days with an event in each half hour.
fn half_hours_from(start: &str) -> impl Iterator<Item = Timestamp> {
    let start = time(start);
    (0..4 * 48).map(move |step| start + SignedDuration::from_mins(30 * step))
}

/// The count of events and the period, which the headers of a CSV answer must give too.
#[track_caller]
fn total(server: &Server, parameters: &str) -> (u64, [Timestamp; 2]) {
    let ask = |more| server.api("GET", &path_of("sales", &format!("by=&{parameters}{more}")));
    let (answer, csv): (Value, _) =
        (ask("").gives(200).json().unwrap(), ask("&format=csv").gives(200));
    let period = ["from", "to"].map(|end| answer[end].as_str().unwrap());
    assert_eq!(["bidtally-from", "bidtally-to"].map(|name| csv.header(name).unwrap()), period);
    (answer["rows"][0]["count"].as_u64().unwrap(), period.map(time))
}

fn command(folder: &Folder, server: &Server, words: &str) -> Finished {
    finish(&mut folder.command(&format!("query sales --by= --api {} {words}", server.api)), b"")
}

#[test]
fn a_date_is_the_rollups_own() {
    let folder = folder_with("1d", "Asia/Tokyo", "forever");
    let server = Server::start(&folder);
    let days = ["2025-12-29T23:59+09", "2025-12-30T00:00+09", "2025-12-30T23:59+09"];
    send(&server, days.into_iter().chain(["2025-12-31T00:00+09"; 4]).map(time));
    let day = ["2025-12-30T00:00+09", "2025-12-31T00:00+09"].map(time);
    assert_eq!(total(&server, "from=2025-12-30&to=2025-12-31"), (2, day));
    assert_eq!(total(&server, "from=2025-12-29T15:00:00Z&to=2025-12-30T15:00:00Z"), (2, day));
    for (condition, count) in [
        ("window_start = '2025-12-30'", 2),
        ("window_start = '2025-12-29T15:00:00Z'", 2),
        ("window_start = DATE '2025-12-30'", 2),
        ("window_start = CAST('2025-12-30' AS time)", 2),
        ("window_start IN ('2025-12-29', '2025-12-31')", 5),
        ("window_start BETWEEN '2025-12-29' AND '2025-12-30 00:00'", 3),
    ] {
        assert_eq!(
            total(&server, &format!("to=2026-01-01&where={condition}")).0,
            count,
            "{condition}"
        );
    }

    let exact = command(&folder, &server, "--from 2025-12-30 --to 2025-12-31").exits(0);
    assert_eq!((&exact.stdout[..], &exact.stderr[..]), ("count\n    2\n", ""));
    for format in ["table", "csv", "json"] {
        let words =
            format!("--from 2025-12-30T00:00:00Z --to 2025-12-31T00:00:00Z --format {format}");
        let moved = command(&folder, &server, &words).exits(0);
        moved.says("covers 2025-12-31T00:00:00+09:00 to 2026-01-01T00:00:00+09:00, since a window");
    }
    let inside = command(&folder, &server, "--from 2025-12-30T09:00 --to 2025-12-30T17:00");
    inside.exits(0).says("covers no window");
}

#[test]
fn a_day_is_whole_when_the_clocks_change() {
    for (zone, window, start, from, to, half_hours) in [
        ("America/New_York", "1h", "2025-03-07T00:00Z", "2025-03-09", "2025-03-10", 46),
        ("America/New_York", "1d", "2025-10-31T00:00Z", "2025-11-02", "2025-11-03", 50),
        // A time that comes twice means the first.
        ("America/New_York", "1h", "2025-10-31T00:00Z", "2025-11-02 01:00", "2025-11-02 02:00", 4),
        // Havana's midnight is skipped in March, and comes twice in November.
        ("America/Havana", "1d", "2024-03-08T00:00Z", "2024-03-10", "2024-03-11", 46),
        ("America/Havana", "1h", "2024-11-01T00:00Z", "2024-11-03", "2024-11-04", 50),
    ] {
        let folder = folder_with(window, zone, "forever");
        let server = Server::start(&folder);
        send(&server, half_hours_from(start));
        let (count, [first, end]) = total(&server, &format!("from={from}&to={to}"));
        let covered = end.duration_since(first).as_mins() / 30;
        assert_eq!((count, covered), (half_hours, half_hours as i64), "{zone} {from}");
        assert_eq!(first.in_tz(zone).unwrap().date().to_string(), from[..10]);
    }
}

#[test]
fn a_relative_start_takes_in_its_window_and_a_fixed_one_does_not() {
    // Windows are ten years long, so that the open one does not end during the test.
    let folder = folder_with("3650d", "UTC", "forever");
    let server = Server::start(&folder);
    let now = Timestamp::now();
    send(&server, [now]);
    let (count, [from, to]) = total(&server, "from=-30m");
    assert!(count == 1 && from < now && now < to, "{count}, {from}, {to}");
    assert_eq!(to.duration_since(from), SignedDuration::from_hours(3650 * 24));
    for parameters in ["", "from=now-1s&to=now", "from=now"] {
        assert_eq!(total(&server, parameters), (1, [from, to]), "{parameters}");
    }
    assert_eq!(total(&server, &format!("from={now}")), (0, [to, to]));
    let printed = command(&folder, &server, "--from -30m").exits(0);
    assert_eq!(printed.says(&format!("covers {from} to {to}")).stdout, "count\n    1\n");
}

#[test]
fn the_period_starts_where_retention_does() {
    let folder = folder_with("1h", "Asia/Kolkata", "48h");
    let server = Server::start(&folder);
    let now = Timestamp::now();
    send(&server, [now - SignedDuration::from_hours(47), now + SignedDuration::from_mins(59)]);
    let answer = server.api("GET", &path_of("sales", "from=-30d")).gives(200).json().unwrap();
    assert_eq!(answer["from"], answer["complete_from"]);
    let [from, to] = ["from", "to"].map(|end| time(answer[end].as_str().unwrap()));
    assert!((47..=48).contains(&now.duration_since(from).as_hours()), "{answer}");
    assert!(to > now + SignedDuration::from_mins(59), "{answer}");
    let (count, [from, to]) = total(&server, "from=2020-01-01&to=2020-01-02");
    assert_eq!((count, from), (0, to));
    command(&folder, &server, "--from -30d").exits(1).says("covers").says("+05:30 are past");
}
