//! Reading, writing and rounding numbers.

use crate::{Decimal, Value, parse_bool, parse_decimal, parse_int, parse_uint};

#[test]
fn integers_fit_in_any_exact_spelling() {
    for text in ["12", "12.0", "1.2e1", "+12", "012", "1200E-2", "12.", " 12 ", ".12e+2"] {
        assert_eq!(parse_uint(text.as_bytes()), Some(12), "{text}");
        assert_eq!(parse_int(text.as_bytes()), Some(12), "{text}");
    }
    for text in ["-0", "0e999999999999999999999", "-0.0e-999999999999999999999"] {
        assert_eq!(parse_uint(text.as_bytes()), Some(0), "{text}");
    }
    assert_eq!(parse_uint(b"18446744073709551615"), Some(u64::MAX));
    assert_eq!(parse_uint(b"9007199254740993.0"), Some(9_007_199_254_740_993));
    assert_eq!(parse_int(b"-9223372036854775808"), Some(i64::MIN));
    assert_eq!(parse_uint(format!("1{0}e-100000", "0".repeat(100_000)).as_bytes()), Some(1));

    for text in ["18446744073709551616", "-1", "12.5", "1e-999999999", "1e20"] {
        assert_eq!(parse_uint(text.as_bytes()), None, "{text}");
    }
    assert_eq!(parse_int(b"9223372036854775808"), None);
    assert_eq!(parse_int(b"-9223372036854775809"), None);
}

#[test]
fn other_text_is_no_number() {
    let texts =
        ["", "-", ".", "e1", "1e", "1e+", "--1", "1,5", "1 2", "0x1", "NaN", "1.2.3", "1_0"];
    for text in texts.into_iter().chain(["1e999999999"]).map(str::as_bytes) {
        assert_eq!((parse_uint(text), parse_int(text), parse_decimal(text)), (None, None, None));
    }
}

#[test]
fn decimals_round_half_to_even_and_stay_in_range() {
    for (text, expected) in [
        ("1.50", Some("1.5")),
        ("-0.0", Some("0")),
        ("1e3", Some("1000")),
        ("0.0000000005", Some("0")),
        ("0.0000000015", Some("0.000000002")),
        ("-0.0000000025", Some("-0.000000002")),
        ("0.000000002500000000000000000000000000000000000001", Some("0.000000003")),
        ("9e-11", Some("0")),
        ("99999999999999999999.9999999994", Some("99999999999999999999.999999999")),
        ("99999999999999999999.9999999995", None),
        ("-1e20", None),
    ] {
        let found = parse_decimal(text.as_bytes()).map(|number| number.to_string());
        assert_eq!(found.as_deref(), expected, "{text}");
    }
}

#[test]
fn truth_values() {
    let found =
        ["true", "TRUE", "1", "False", "0", "2", "yes", ""].map(|t| parse_bool(t.as_bytes()));
    let (yes, no) = (Some(true), Some(false));
    assert_eq!(found, [yes, yes, yes, no, no, None, None, None]);
}

#[test]
fn values_are_written_as_they_display() {
    for (value, expected) in [
        (Value::Null, ""),
        (Value::Uint(u64::MAX), "18446744073709551615"),
        (Value::Int(-5), "-5"),
        (Value::Decimal(Decimal(-1)), "-0.000000001"),
        (Value::Decimal(Decimal(i128::MIN)), "-170141183460469231731687303715.884105728"),
        (Value::String("a,b"), "a,b"),
        (Value::Bool(false), "false"),
        (Value::Time(-1), "1969-12-31T23:59:59.999999999Z"),
        (Value::Time(super::NOON), "2026-01-05T12:00:00Z"),
    ] {
        let mut out = Vec::new();
        value.write_to(&mut out);
        assert_eq!((&out[..], &*value.to_string()), (expected.as_bytes(), expected));
    }
}

/// Either sign, up to `digits_max` digits, and often ending in 5 or 0 so that ties come up.
fn random_number(random: &mut fastrand::Rng, digits_max: u32) -> i128 {
    let bound = 10_i128.pow(random.u32(1..=digits_max));
    let unit = 5 * 10_i128.pow(random.u32(..12));
    let number = random.i128(1 - bound..bound);
    if random.bool() { number } else { number / unit * unit }
}

/// Checks `found` against the definition: no integer is nearer the ratio, and a tie is even.
fn assert_rounded(found: i128, dividend: i128, divisor: i128) {
    let twice_error = (found * divisor - dividend).abs() * 2;
    let is_tie = twice_error == divisor.abs();
    let is_right = twice_error < divisor.abs() || (is_tie && found % 2 == 0);
    assert!(is_right, "{dividend} / {divisor} gave {found}");
}

#[test]
fn every_spelling_of_a_number_reads_the_same() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let (number, places) = (random_number(&mut random, 26), random.u32(..20));
        let digits = format!("{}{}", "0".repeat(places as usize), number.abs());
        let shift = if random.bool() { places as usize } else { random.usize(..=digits.len()) };
        let (whole, fraction) = digits.split_at(digits.len() - shift);
        let whole = if random.bool() { whole } else { &number_or_zero(whole) };
        let mut text = format!("{}{whole}.{fraction}", if number < 0 { "-" } else { "" });
        text = text.trim_end_matches('.').to_owned();
        if shift != places as usize {
            text += &format!("e{}", shift as i64 - i64::from(places));
        }

        let unit = 10_i128.pow(places);
        let exact = (number % unit == 0).then_some(number / unit);
        let bytes = text.as_bytes();
        assert_eq!(parse_uint(bytes), exact.and_then(|n| n.try_into().ok()), "{text}");
        assert_eq!(parse_int(bytes), exact.and_then(|n| n.try_into().ok()), "{text}");
        match parse_decimal(bytes) {
            Some(found) => {
                assert_rounded(found.0, number * Decimal::SCALE, unit);
                assert_eq!(parse_decimal(found.to_string().as_bytes()), Some(found));
            }
            None => assert!(number.abs() / unit >= 10_i128.pow(20), "{text}"),
        }
    }
}

fn number_or_zero(digits: &str) -> String {
    digits.parse::<u128>().unwrap_or(0).to_string()
}

#[test]
fn products_quotients_and_means_round_half_to_even() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..50_000 {
        let (a, b) = (random_number(&mut random, 29), random_number(&mut random, 20));
        match Decimal(a).checked_mul(Decimal(b)) {
            Some(product) => assert_rounded(product.0, a * b, Decimal::SCALE),
            None => {
                assert!(a.saturating_mul(b).saturating_abs() / Decimal::SCALE >= Decimal::MAX.0)
            }
        }
        match Decimal(a).checked_div(Decimal(b)) {
            Some(quotient) => assert_rounded(quotient.0, a * Decimal::SCALE, b),
            None => assert!(b == 0 || (a * Decimal::SCALE / b).abs() >= Decimal::MAX.0),
        }
        let count = random.u64(1..20);
        assert_rounded(Decimal(a).div_count(count).0, a, count.into());
    }
    assert_eq!(Decimal(i128::MIN).div_count(1), Decimal(i128::MIN));
}
