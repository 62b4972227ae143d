//! Decimal marks, thousands separators, currency signs and rounding.

use super::*;

const UNCLEAR: &str = "price: cannot tell a decimal mark from a thousands separator";

/// Checks a column of prices, where `None` is a reject with this reason.
#[track_caller]
fn check_prices(
    keys: &str,
    ty: &str,
    delimiter: char,
    cells: &[(&str, Option<&str>)],
    reason: &str,
) {
    let rows: String = cells.iter().map(|(cell, _)| format!("x{delimiter}\"{cell}\"\n")).collect();
    let records: Vec<_> = cells.iter().filter_map(|(_, value)| *value).collect();
    let rejects = vec![reason; cells.len() - records.len()];
    let plan = plan(&format!("format = 'csv'\n{keys}"), &format!("price = '{ty}'"));
    check(&plan, format!("site{delimiter}price\n{rows}"), &records, &rejects);
}

#[test]
fn thousands_are_read_where_the_grouping_is_valid() {
    let cells = [
        ("1,236.90", Some("1236.9")),
        ("-1,234,567", Some("-1234567")),
        ("12,400", Some("12400")),
        ("1,23,456.5", Some("123456.5")),
        ("1 234.5", Some("1234.5")),
        ("1\u{202f}234", Some("1234")),
        ("1'234.5", Some("1234.5")),
        ("1.234", Some("1.234")),
        ("1,5", None),
        ("1,23", None),
        ("1,2345", None),
        ("0,123", None),
        ("1234,567", None),
        ("1,234,56", None),
        ("1.234,5", None),
    ];
    check_prices("decimal_mark = '.'", "decimal", ',', &cells, UNCLEAR);
    let cells = [("1.236,90", Some("1236.9")), ("1.234", Some("1234")), ("1,234", Some("1.234"))];
    check_prices("", "decimal", ';', &cells, UNCLEAR);
    check_prices(
        "decimal_mark = ','",
        "decimal",
        ';',
        &[("1 234,5", Some("1234.5")), ("1.5", None)],
        UNCLEAR,
    );
    check_prices(
        "",
        "uint",
        ',',
        &[("12 34", None), ("1-234", None), ("1.2.3", None)],
        "expected uint",
    );
}

#[test]
fn a_number_that_reads_two_ways_follows_its_file_or_is_rejected() {
    let unsure = [("1,234", None), ("1.234", None), ("5", Some("5"))];
    check_prices("", "decimal", ';', &unsure, UNCLEAR);
    check_prices("", "decimal", ',', &[("1,234", Some("1234")), ("800", Some("800"))], UNCLEAR);
    check_prices("", "decimal", '\t', &[("1,234", None), ("1.234", Some("1.234"))], UNCLEAR);
    check_prices("", "uint", '\t', &[("12,400", Some("12400")), ("12.000", None)], UNCLEAR);
    check_prices("", "uint", '\t', &[("12.000", Some("12")), ("7.0", Some("7"))], UNCLEAR);
    let round = [("1.200", None), ("950", Some("950"))];
    check_prices("", "decimal", '\t', &round, UNCLEAR);
    check_prices("", "decimal", ',', &[("1.200 €", None), ("950 €", Some("950"))], UNCLEAR);
    let both = [("0.5", Some("0.5")), ("1,234.5", Some("1234.5")), ("1,5", None), ("1,234", None)];
    check_prices("", "decimal", ',', &both, UNCLEAR);

    let lenient = plan("format = 'csv'", "price = { type = 'decimal', on_error = 'null' }");
    check(&lenient, "site;price\na;1,234\nb;free", &["NULL"], &[UNCLEAR]);
}

#[test]
fn one_currency_sign_throughout_a_column_is_dropped() {
    let dollars = [
        ("$1,236.90", Some("1236.9")),
        ("-$2", Some("-2")),
        ("$ -.5", Some("-0.5")),
        ("($3.00)", Some("-3")),
        ("0", Some("0")),
        (" --", Some("NULL")),
        ("$5M", None),
        ("5%", None),
        ("300px", None),
    ];
    check_prices("", "decimal", ',', &dollars, "expected decimal");
    check_prices(
        "",
        "decimal",
        ';',
        &[("1.236,90\u{a0}€", Some("1236.9")), ("2 €", Some("2"))],
        "",
    );
    check_prices("", "uint", ',', &[("¥12,400", Some("12400"))], "");
    for other in ["€2", "CA$2", "2 USD"] {
        let mixed = [("$1", None), (other, None), ("3", Some("3"))];
        check_prices("", "decimal", ',', &mixed, "a currency sign that the rest of its column");
    }
    let late = format!("site,price\n{}b,€1\n", "a,$1\n".repeat(HEAD_BYTES / 5));
    let outcome = read_every_way(&sales(""), late.as_bytes(), &[10_000]).unwrap();
    check_outcome(&outcome, &["a,1"; HEAD_BYTES / 5], &["does not share"]);
}

#[test]
fn a_ledgers_price_takes_no_currency_sign() {
    let fields = "type = 'string'\ncampaign = 'string'\ncost = 'decimal'\nfee = 'decimal'
        price = { type = 'decimal', expr = 'cost * 1000' }\n[ledger]\nstreams = ['s']";
    let file = "type,campaign,cost,fee\nwin,c,$2,$1\nwin,c,3,$1\n";
    let outcome = read_every_way(&plan("format = 'csv'", fields), file.as_bytes(), &[9]).unwrap();
    assert!(outcome.records.len() == 1 && outcome.records[0].starts_with("win,c,3,1,3000"));
    assert!(
        outcome.rejects()[0].starts_with("2: cost: \"$2\" has a currency sign, which the ledger")
    );
}

#[test]
fn a_time_that_a_spreadsheet_rounded_is_rejected() {
    let file = "at\n1.76761E+15\n1.76761E+09\n1.767614400E+09\n";
    let rejects = ["was rounded by a spreadsheet"; 2];
    check(&plan("format = 'csv'", "at = 'time'"), file, &["2026-01-05T12:00:00Z"], &rejects);
}

#[test]
fn a_number_cut_by_the_end_of_the_head_is_no_evidence() {
    let last = "b;1,23";
    let blank = "\n".repeat(HEAD_BYTES - "site;price".len() - last.len());
    check(&sales(""), format!("site;price{blank}{last}4\n"), &[], &["cannot tell"]);
}

#[test]
fn an_id_that_a_spreadsheet_rounded_is_rejected() {
    let plan = plan("format = 'csv'", "id = 'uint'");
    let rounded = "id: \"9.0072E+15\" was rounded by a spreadsheet";
    check(&plan, "id\n9.0072E+15\n1e+05\n1E+10", &["100000", "10000000000"], &[rounded]);
}
