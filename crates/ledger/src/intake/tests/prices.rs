//! Prices, plain and encrypted.

use super::*;

/// 32 bytes in base64, which signed nothing.
const OTHER_KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

fn price(config: &Config, more: &str) -> Price {
    read(config, &format!("{WIN}&{more}")).unwrap().price
}

fn pair(encryption: &str, integrity: &str) -> String {
    format!(
        "[[ledger.price_keys]]\nexchange = 'g'\n\
         encryption_key = '{encryption}'\nintegrity_key = '{integrity}'\n"
    )
}

#[test]
fn a_price_is_a_cpm_an_audit_or_unknown() {
    let config = config("", "");
    for (more, expected) in [
        ("price= 2.5 ", Price::Cpm(decimal("2.5"))),
        ("price=0", Price::Cpm(Decimal(0))),
        ("price=1000000000", Price::Cpm(Price::CPM_MAX)),
        ("price=audit", Price::Audit),
        ("price=", Price::None),
        ("price=${AUCTION_PRICE}", Price::None),
        ("price=2&currency=${AUCTION_CURRENCY}", Price::None),
        ("price=AUDIT&currency=${AUCTION_CURRENCY}", Price::Audit),
    ] {
        assert_eq!(price(&config, more), expected, "{more}");
    }
}

#[test]
fn a_bad_price_costs_only_an_event_that_is_billed() {
    let config = config("", "");
    for (text, cause) in [
        ("free", "expected a CPM"),
        ("2,5", "expected a CPM"),
        ("-0.01", "from 0 to"),
        ("1000000000.000000001", "from 0 to"),
        (&OTHER_KEY[..38], "looks encrypted"),
    ] {
        for kind in ["win", "impression"] {
            check_wrong(&config, &format!("{WIN}&type={kind}&price={text}"), "price", cause);
        }
        assert_eq!(price(&config, &format!("type=click&price={text}")), Price::None);
    }
}

#[test]
fn a_price_may_be_of_any_numeric_type() {
    for (ty, bad) in [("decimal", "-1"), ("int", "-1"), ("uint", "18446744073709551615")] {
        let config = config(&format!("price = '{ty}'"), &pair(OTHER_KEY, OTHER_KEY));
        assert_eq!(price(&config, "price=3"), Price::Cpm(decimal("3")));
        check_wrong(&config, &format!("{WIN}&price={bad}"), "price", "from 0 to");
        check_wrong(&config, &format!("{WIN}&exchange=g&price=3"), "price", "as a string");
    }
}

#[test]
fn an_exchange_with_keys_bills_no_plain_price() {
    let config = config("", &pair(OTHER_KEY, OTHER_KEY));
    for (text, cause) in [("2.5", "expected an encrypted"), (&OTHER_KEY[..38], "no key")] {
        check_wrong(&config, &format!("{WIN}&exchange=g&price={text}"), "price", cause);
    }
    assert_eq!(price(&config, "exchange=g&price=%%WINNING_PRICE%%"), Price::None);
    assert_eq!(price(&config, "exchange=g&price=AUDIT"), Price::Audit);
    for more in ["exchange=g&type=bid&price=2", "exchange=other&price=2"] {
        assert_eq!(price(&config, more), Price::Cpm(decimal("2")));
    }
}

#[test]
fn googles_examples_decrypt_and_tampered_ones_do_not() {
    let Some(root) = std::env::var_os("BIDTALLY_TEST_DATA") else {
        return println!("skipped: BIDTALLY_TEST_DATA is not set");
    };
    let table = std::fs::read_to_string(Path::new(&root).join("encrypted-prices.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    for line in table.lines().skip(1) {
        let [encryption, integrity, text, micros] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("expected four columns: {line}")
        };
        let rotated = config("", &(pair(OTHER_KEY, OTHER_KEY) + &pair(encryption, integrity)));
        let cpm = decimal(micros).checked_div(decimal("1000")).unwrap();
        assert_eq!(price(&rotated, &format!("exchange=g&price={text}")), Price::Cpm(cpm));

        let record = |text: &str| format!("{WIN}&exchange=g&price={text}");
        check_wrong(&config("", &pair(integrity, encryption)), &record(text), "price", "no key");
        // The 38th character also holds padding.
        for at in 0..37 {
            let mut tampered = text.to_owned();
            tampered.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            check_wrong(&rotated, &record(&tampered), "price", "no key");
        }
    }
}
