//! Reading and writing times.

use jiff::tz::TimeZone;

use crate::{TimeFormat, format_time};

fn read(pattern: Option<&str>, zone: &str, text: &str) -> Option<String> {
    let format = TimeFormat::new(pattern, TimeZone::get(zone).unwrap()).unwrap();
    format.parse(text.as_bytes()).map(format_time)
}

#[test]
fn unambiguous_spellings_are_detected() {
    for text in [
        "2026-01-05T12:00:00Z",
        "2026-01-05t12:00:00z",
        "2026-01-05 12:00:00",
        "2026-01-05 12:00",
        "2026/1/5 12:00:00",
        "2026-01-05 12:00:00 UTC",
        "2026-01-05 12:00:00 +0000 UTC",
        "2026-01-05T13:00:00+0100",
        "2026-01-05 13:00:00+01",
        "2026-01-05T06:30:00.000-05:30",
        "1767614400",
        "1767614400000",
        "1767614400000000",
        "1767614400000000000",
        "1.7676144e9",
    ] {
        assert_eq!(read(None, "UTC", text).as_deref(), Some("2026-01-05T12:00:00Z"), "{text}");
    }
    for (text, expected) in [
        ("2026-01-05", "2026-01-05T00:00:00Z"),
        ("2026-01-05 12:00:00,1234567899", "2026-01-05T12:00:00.123456789Z"),
        ("2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
        ("1767614399.9999999999", "2026-01-05T11:59:59.999999999Z"),
        ("1767614400123.456", "2026-01-05T12:00:00.123456Z"),
        ("946684800", "2000-01-01T00:00:00Z"),
        ("4133980799999", "2100-12-31T23:59:59.999Z"),
    ] {
        assert_eq!(read(None, "UTC", text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn doubtful_spellings_are_refused() {
    for text in [
        "",
        "0",
        "01/05/2026",
        "20260105",
        "20260105120000",
        "20130606000104008",
        "946684799",
        "4133980800",
        "-1767614400",
        "1e999999999",
        "2026-02-29",
        "2026-01/05",
        "2026-01-05T",
        "2026-01-05T24:00:00Z",
        "2026-01-05T12:00:00.Z",
        "2026-01-05T12:00:00+25:00",
        "2026-01-05T12:00:00 01:00",
        "2026-01-05 12:00:00 CST",
        "2026-01-05 01:00:00 PM",
        "2026-01-05 12:00:00 +0100 UTC",
        "9999-01-01T00:00:00Z",
    ] {
        assert_eq!(read(None, "UTC", text), None, "{text}");
    }
    assert!(TimeFormat::default().describe().contains("`format`"));
}

#[test]
fn the_zone_applies_only_without_an_offset() {
    for (text, expected) in [
        ("2026-01-05 07:00:00", "2026-01-05T12:00:00Z"),
        ("2026-07-05 08:00:00", "2026-07-05T12:00:00Z"),
        ("2026-01-05T12:00:00Z", "2026-01-05T12:00:00Z"),
        ("1767614400", "2026-01-05T12:00:00Z"),
        ("2026-03-08 02:30:00", "2026-03-08T07:30:00Z"),
        ("2026-11-01 01:30:00", "2026-11-01T05:30:00Z"),
    ] {
        assert_eq!(read(None, "America/New_York", text).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn patterns_read_exactly_what_they_say() {
    for (pattern, text, expected) in [
        ("%Y%m%d%H%M%S%3f", "20130606000104008", Some("2013-06-05T16:01:04.008Z")),
        ("%Y%m%d%H%M%S%3f", "2013060600010400", None),
        ("%Y%m%d%H%M%S%3f", "201306060001040080", None),
        ("%Y%m%d", "2026115", None),
        ("%Y%m%d%H", "2026010520", Some("2026-01-05T12:00:00Z")),
        ("%Y-%m", "2026-02", Some("2026-01-31T16:00:00Z")),
        ("%d/%b/%Y:%T %z", "05/Jan/2026:13:00:00 +0100", Some("2026-01-05T12:00:00Z")),
        ("%a, %e %B %Y %R %Z", "Mon,  5 january 2026 12:00 GMT", Some("2026-01-05T12:00:00Z")),
        ("%D %I:%M %p", "1/5/26 8:00 PM", Some("2026-01-05T12:00:00Z")),
        ("%D %I:%M %p", "1/5/26 12:00 am", Some("2026-01-04T16:00:00Z")),
        ("%D %I:%M %p", "1/5/26 13:00 PM", None),
        ("%FT%T%.f%:z", "2026-01-05T12:00:00Z", Some("2026-01-05T12:00:00Z")),
        ("%FT%T%.f%:z", "2026-01-05T12:00:00.5Z", Some("2026-01-05T12:00:00.5Z")),
        ("%Y.%j %H", "2024.366 8", Some("2024-12-31T00:00:00Z")),
        ("%Y.%j", "2026.366", None),
        ("%s.%3f", "1.500", Some("1970-01-01T00:00:01.5Z")),
        ("%Y年%m月%d日", "2026年1月6日", Some("2026-01-05T16:00:00Z")),
        ("%d.%m.%Y", "31.04.2026", None),
    ] {
        assert_eq!(read(Some(pattern), "Asia/Shanghai", text).as_deref(), expected, "{pattern}");
    }
}

#[test]
fn bad_patterns_are_refused_up_front() {
    for (pattern, cause) in [
        ("", "no year"),
        ("yyyy-MM-dd", "no year"),
        ("%Y-%q", "`%q` is not"),
        ("%Y%é", "`%é` is not"),
        ("%Y%", "`%` is not"),
        ("%Y-%M-%d", "no month"),
        ("%F %H:%m", "month twice"),
        ("%F %I:%M", "`%p`"),
        ("%s%3f", "no number may follow"),
    ] {
        let error = TimeFormat::new(Some(pattern), TimeZone::UTC).unwrap_err();
        assert!(error.contains(cause), "{pattern}: {error}");
    }
}

#[test]
fn every_time_reads_back_from_its_text() {
    let mut random = fastrand::Rng::with_seed(3);
    let times = std::iter::repeat_with(|| random.i64(..)).take(20_000);
    for time in times.chain([i64::MIN, -1, 0, i64::MAX]) {
        assert_eq!(TimeFormat::default().parse(format_time(time).as_bytes()), Some(time));
    }
}
