//! Numbers agree with the standard library, and times with `jiff`. A second line is a pattern.
#![no_main]

use bidtally_expr::{TimeFormat, format_time, parse_bool, parse_decimal, parse_int, parse_uint};
use jiff::Timestamp;
use jiff::tz::TimeZone;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut lines = data.splitn(2, |byte| *byte == b'\n');
    let bytes = lines.next().unwrap_or_default();
    check_numbers(bytes);

    if let Some(time) = TimeFormat::default().parse(bytes) {
        assert_eq!(TimeFormat::default().parse(format_time(time).as_bytes()), Some(time));
        if let Ok(expected) = String::from_utf8_lossy(bytes).parse::<Timestamp>() {
            assert_eq!(i128::from(time), expected.as_nanosecond());
        }
    }
    let pattern = lines.next().map(String::from_utf8_lossy);
    let zone = TimeZone::get("America/New_York").expect("zones are bundled");
    if let Ok(format) = TimeFormat::new(pattern.as_deref(), zone) {
        format.parse(bytes).map(format_time);
    }
});

fn check_numbers(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    let (uint, int, decimal) = (parse_uint(bytes), parse_int(bytes), parse_decimal(bytes));
    if let Ok(whole) = text.parse::<i128>() {
        assert_eq!((uint, int), (whole.try_into().ok(), whole.try_into().ok()));
    }
    if let Ok(truth) = text.parse() {
        assert_eq!(parse_bool(bytes), Some(truth));
    }
    if let Some(whole) = uint.map(i128::from).or(int.map(i128::from)) {
        assert_eq!(decimal.map(|decimal| decimal.0), Some(whole * 1_000_000_000));
    }
    let float = text.parse::<f64>();
    let Some(decimal) = decimal else {
        return assert!(!float.is_ok_and(|float| float.abs() < 9.9e19));
    };
    assert_eq!(parse_decimal(decimal.to_string().as_bytes()), Some(decimal));
    let float = float.expect("a decimal is spelled as a float is");
    assert!((decimal.0 as f64 / 1e9 - float).abs() <= 5.1e-10 + float.abs() * 1e-15);
}
