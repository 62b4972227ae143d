//! Known windows in awkward zones, and the tiling property.

use jiff::tz::TimeZoneDatabase;

use super::*;
use crate::parse_duration;

fn zone(name: &str) -> TimeZone {
    TimeZoneDatabase::bundled().get(name).unwrap()
}

fn nanos(text: &str) -> Nanos {
    text.parse::<Timestamp>().unwrap().as_nanosecond() as Nanos
}

#[test]
fn windows_follow_the_local_clock_and_calendar() {
    let cases = "
        UTC                 5m  2026-01-05T12:05:00Z    2026-01-05T12:05Z      5m
        UTC                 5m  1969-12-31T23:59:59.5Z  1969-12-31T23:55Z      5m
        UTC                 7d  2026-01-04T23:00Z       2025-12-29T00:00Z      7d
        Europe/Berlin       1w  2026-03-29T12:00Z       2026-03-23T00:00+01    167h
        Asia/Kolkata        1h  2026-01-05T12:00Z       2026-01-05T11:30Z      1h
        America/New_York    6h  2026-07-01T13:00-04     2026-07-01T12:00-04    6h
        America/New_York    6h  2026-03-08T04:00-04     2026-03-08T00:00-05    5h
        America/New_York    6h  2026-11-01T01:30-05     2026-11-01T00:00-04    7h
        America/New_York    2h  2026-03-08T03:30-04     2026-03-08T03:00-04    1h
        America/New_York    1h  2026-11-01T01:30-04     2026-11-01T01:00-04    1h
        America/New_York    1h  2026-11-01T01:30-05     2026-11-01T01:00-05    1h
        America/New_York    1d  2026-03-08T12:00-04     2026-03-08T00:00-05    23h
        America/New_York    24h 2026-11-01T12:00-05     2026-11-01T00:00-04    25h
        America/Havana      1d  2024-03-10T12:00-04     2024-03-10T01:00-04    23h
        America/Havana      1d  2024-11-03T00:30-05     2024-11-03T00:00-04    25h
        America/Santiago    1d  2024-09-08T12:00-03     2024-09-08T01:00-03    23h
        America/Santiago    1d  2024-04-06T23:30-04     2024-04-06T00:00-03    25h
        Australia/Lord_Howe 1h  2024-04-07T01:45+10:30  2024-04-07T01:00+11    90m
        UTC                 1mo 2028-02-29T23:59Z       2028-02-01T00:00Z      29d
        UTC                 1mo 1969-12-31T23:59:59.5Z  1969-12-01T00:00Z      31d
        Asia/Tokyo          1mo 2026-01-31T15:00Z       2026-02-01T00:00+09    28d
        Europe/London       1mo 2026-03-31T22:59Z       2026-03-01T00:00Z      30d23h
        America/Asuncion    1mo 2023-10-15T00:00Z       2023-10-01T01:00-03    30d23h
        America/New_York    3mo 2026-11-15T00:00Z       2026-10-01T00:00-04    92d1h
        UTC                12mo 2028-06-01T00:00Z       2028-01-01T00:00Z      366d
        Pacific/Apia        1d  2011-12-31T00:00+14     2011-12-31T00:00+14    24h";
    for case in cases.trim().lines() {
        let words: Vec<_> = case.split_whitespace().collect();
        let windows = Windows::of(Length::parse(words[1]).unwrap(), zone(words[0]));
        let start = nanos(words[3]);
        let end = start + parse_duration(words[4]).unwrap().as_nanos() as Nanos;
        assert_eq!(windows.containing(nanos(words[2])), start..end, "{case}");
    }
}

const LENGTHS: [&str; 16] = [
    "1ms", "7s", "5m", "45m", "1h", "2h", "6h", "7h", "36h", "1d", "3d", "1w", "2w", "400d1h",
    "1mo", "6mo",
];

#[test]
fn windows_tile_time_around_every_kind_of_clock_change() {
    let mut random = fastrand::Rng::with_seed(7);
    let database = TimeZoneDatabase::bundled();
    let mut names: Vec<_> = database.available().map(|name| name.to_string()).collect();
    names.sort();
    for name in &names {
        let zone = zone(name);
        for length in LENGTHS {
            let windows = Windows::of(Length::parse(length).unwrap(), zone.clone());
            let from = random.i64(nanos("1900-01-01T00:00Z")..nanos("2060-01-01T00:00Z"));
            let change = zone.following(timestamp(from.into())).next();
            let change = change.map_or(from, |next| next.timestamp().as_nanosecond() as Nanos);
            for time in [change - 1, change, change + random.i64(-DAY / 8..DAY / 8)] {
                let case = format!("{name} {length} {time}");
                let window = windows.containing(time);
                assert!(window.contains(&time), "{case}");
                for inside in [window.start, random.i64(window.clone()), window.end - 1] {
                    assert_eq!(windows.containing(inside), window, "{case}");
                }
                assert_eq!(windows.containing(window.start - 1).end, window.start, "{case}");
                assert_eq!(windows.containing(window.end).start, window.end, "{case}");
            }
        }
    }
}

#[test]
fn the_ends_of_time_saturate() {
    for name in ["UTC", "America/New_York", "Pacific/Kiritimati"] {
        for length in LENGTHS.into_iter().chain(["36500d"]) {
            let windows = Windows::of(Length::parse(length).unwrap(), zone(name));
            let (first, last) = (windows.containing(Nanos::MIN), windows.containing(Nanos::MAX));
            assert_eq!((first.start, last.end), (Nanos::MIN, Nanos::MAX));
            assert_eq!(windows.containing(first.end).start, first.end);
            assert_eq!(windows.containing(last.start - 1).end, last.start);
        }
    }
}

#[test]
fn a_sliding_window_is_whole_steps_through_a_change_of_the_clocks() {
    let windows = Windows::new(Duration::from_hours(24), zone("America/New_York")).sliding(3);
    let day = |day: u32, offset: u32| nanos(&format!("2026-03-{day:02}T00:00-0{offset}"));
    let holding: Vec<_> = windows.holding(nanos("2026-03-08T12:00Z")).collect();
    assert_eq!(holding, [day(6, 5)..day(9, 4), day(7, 5)..day(10, 4), day(8, 5)..day(11, 4)]);
    assert!(holding.iter().all(|window| windows.end_of(window.start) == window.end));
}

#[test]
fn steps_line_up_only_while_both_clocks_allow() {
    let of = |length, name| Windows::of(Length::parse(length).unwrap(), zone(name));
    let [january, february, may] =
        ["01", "02", "05"].map(|it| nanos(&format!("2026-{it}-10T00:00Z")));
    for (step, stored, end, lines_up) in [
        (of("1mo", "America/New_York"), of("1h", "UTC"), may, true),
        (of("1d", "Asia/Kolkata"), of("30m", "UTC"), may, true),
        (of("1d", "Asia/Kolkata"), of("1h", "UTC"), february, false),
        (of("1d", "Europe/London"), of("1d", "UTC"), february, true),
        (of("1d", "Europe/London"), of("1d", "UTC"), may, false),
        (of("1d", "Australia/Lord_Howe"), of("1h", "UTC"), may, false),
        (of("1mo", "UTC"), of("1w", "UTC"), may, false),
        (of("90m", "UTC"), of("1h", "UTC"), may, false),
    ] {
        assert_eq!(step.edge_inside(&stored, january..end).is_none(), lines_up, "{step:?}");
    }
}
