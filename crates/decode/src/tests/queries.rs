//! A query string as a record.

use super::*;

#[track_caller]
fn check_query(plan: &Plan, query: &str, record: &str) {
    check_outcome(&read_query(plan, query.as_bytes()), &[record], &[]);
}

#[test]
fn parameters_are_form_decoded() {
    let plan = plan("", "a = 'uint'\nb = 'string'");
    for (query, record) in [
        ("a=1&b=x", "1,x"),
        ("other=%ff&&b=x=y&a=1", "1,x=y"),
        ("a=1&b=%E9%C3%A9%80", "1,éé€"),
        ("%61=1&b=caf%C3%a9+%26%2B", "1,café &+"),
        ("b=100%&a=1", "1,100%"),
        ("b=%zz%4", "NULL,%zz%4"),
        ("b=%%ADVERTISING_ID%%", "NULL,%%ADVERTISING_ID%%"),
        ("b=%DEVICE%", "NULL,%DEVICE%"),
        ("b=%C3%A9%", "NULL,é%"),
        ("b=%41%", "NULL,A%"),
        ("a=bad&a=2", "2,NULL"),
        ("a=&b", "NULL,NULL"),
        ("A=1", "NULL,NULL"),
        ("", "NULL,NULL"),
    ] {
        check_query(&plan, query, record);
    }
}

#[test]
fn a_bad_value_rejects_the_record() {
    let plan = plan("", "a = { type = 'uint', required = true }\nb = 'string'\nt = 'time'");
    for (query, reason) in [
        ("a=${AUCTION_PRICE}", "1: a: expected uint, found \"${AUCTION_PRICE}\""),
        ("b=x", "a: required"),
        ("a=1&b=%00", "b: \"%00\" holds a NUL"),
        ("a=1&t=2026-01-05T13:00:00+01:00", "t: expected time"),
    ] {
        check_outcome(&read_query(&plan, query.as_bytes()), &[], &[reason]);
    }
}

#[test]
fn a_parameter_is_named_by_the_path() {
    let fields = "site = { type = 'string', path = 'site.domain' }
        price = { type = 'decimal', path = 'url?price' }
        seat = { type = 'uint', path = 'seats[].id' }
        bid = { type = 'uint', path = 'seats[].bids[]' }";
    let plan = plan("", fields);
    check_query(&plan, "site.domain=x&url=%2Fwin%3Fprice%3D1.5", "x,1.5,[]");
    check_query(&plan, "site=x&seats.id=1&seats[].bids[]=2", "NULL,NULL,[1,[2]]");
    check_query(&plan, "seats.bids=1&seats%5B%5D.bids%5B%5D=2", "NULL,NULL,[NULL,[2]]");
}

#[test]
fn nulls_apply_to_parameters() {
    let plan = plan("nulls = ['-']", "a = 'string'\nb = 'string'\n'u?c' = 'string'");
    check_query(&plan, "a=-&b=&u=%3Fc%3D-", "NULL,,NULL");
}
