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
        ("price=[PRICE]", Price::None),
        ("price=undefined", Price::None),
        ("price=${AUCTION_PRICE:B64}", Price::None),
        ("price=2&currency=__CURRENCY__", Price::None),
        ("price=2&currency=unknown", Price::None),
        ("price=2&currency=null", Price::Cpm(decimal("2"))),
        ("price=Mi41MA==", Price::Cpm(decimal("2.5"))),
        ("price=Mi41MA", Price::Cpm(decimal("2.5"))),
        ("price=NA==", Price::Cpm(decimal("4"))),
        ("price=1234", Price::Cpm(decimal("1234"))),
        ("price=QVVESVQ=", Price::Audit),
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
        ("NA", "may mean no price"),
        ("LTE=", "from 0 to"),
        ("-1", "from 0 to"),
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
    for (text, cause) in [
        ("2.5", "expected an encrypted"),
        ("Mi41", "expected an encrypted"),
        (&OTHER_KEY[..38], "no key"),
    ] {
        check_wrong(&config, &format!("{WIN}&exchange=g&price={text}"), "price", cause);
    }
    assert_eq!(price(&config, "exchange=g&price=%%WINNING_PRICE%%"), Price::None);
    assert_eq!(price(&config, "exchange=g&price=AUDIT"), Price::Audit);
    for more in ["exchange=g&type=bid&price=2", "exchange=other&price=2"] {
        assert_eq!(price(&config, more), Price::Cpm(decimal("2")));
    }
}

#[test]
fn keys_for_no_exchange_guard_every_event_of_a_stream_that_leaves_the_field_out() {
    let keys = pair(OTHER_KEY, OTHER_KEY).replace("'g'", "''");
    let config = config("# exchange = is left out", &keys);
    check_wrong(&config, &format!("{WIN}&exchange=g&price=2"), "price", "expected an encrypted");
}

#[test]
fn a_quantity_is_a_multiplier_from_zero_up_or_none() {
    let texts = config("", "");
    let quantity = |config, more: &str| read(config, &format!("{WIN}&{more}")).unwrap().quantity;
    for text in ["0", "30.3", "1000000"] {
        let expected = Some(Quantity(decimal(text)));
        assert_eq!(quantity(&texts, &format!("type=bid&quantity={text}")), expected);
    }
    for text in ["", "${AUCTION_MULTIPLIER}", "null", "2&type=action", "x&type=bid"] {
        assert_eq!(quantity(&texts, &format!("quantity={text}")), None, "{text}");
    }
    for text in ["-1", "1000000.1", "many"] {
        check_wrong(&texts, &format!("{WIN}&quantity={text}"), "quantity", "from 0 to 1000000");
    }
    let whole = config("quantity = 'uint'", "");
    assert_eq!(quantity(&whole, "quantity=1"), Some(Quantity::ONE));
    let of_items = config("quantity = { type='uint', path='items[].n' }", "");
    assert_eq!(quantity(&of_items, "price=1"), None);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn googles_examples_decrypt_and_tampered_ones_do_not() {
    let root = std::env::var_os("BIDTALLY_TEST_DATA").expect("BIDTALLY_TEST_DATA must be set");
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
