//! The fields that the ledger reads from a stream that does not declare them.

use super::*;

/// It implies `currency` and `quantity`, which follow the eight fields that it declares.
fn ledger_plan(keys: &str, source: &dyn Fn(&str) -> String) -> Plan {
    let absent = ["type", "auction", "exchange", "device", "event_id", "name"];
    let absent = absent.map(|name| format!("{name} = {{ type = 'string', expr = \"''\" }}\n"));
    let read = ["campaign", "price"]
        .map(|it| format!("{it}.type = 'string'\n{it}.path = '{}'\n", source(it)));
    plan(keys, &format!("{}{}[ledger]\nstreams = 's'", absent.concat(), read.concat()))
}

#[track_caller]
fn check_read(plan: &Plan, input: &str, records: &[&str]) {
    let records: Vec<_> = records.iter().map(|record| format!(",,,,,,{record}")).collect();
    check(plan, input, &Vec::from_iter(records.iter().map(String::as_str)), &[]);
}

#[test]
fn a_value_that_is_no_text_is_null() {
    let input = r#"{"campaign": "c", "currency": "JPY", "quantity": 1.5}
                   {"campaign": "c", "currency": {"a": 1}, "quantity": true}"#;
    check_read(&ledger_plan("", &str::to_owned), input, &["c,NULL,JPY,1.5", "c,NULL,NULL,NULL"]);
}

#[test]
fn each_header_of_joined_files_may_have_the_column_or_lack_it() {
    let plan = ledger_plan("format = 'csv'", &str::to_owned);
    let input = "campaign,price,note\nc,1,x\nCurrency,price,campaign\nJPY,2,c\n\
                 campaign,note,price\nc,y,3\n";
    check_read(&plan, input, &["c,1,NULL,NULL", "c,2,JPY,NULL", "c,3,NULL,NULL"]);
    let plan =
        ledger_plan("format = 'csv'\ncolumns = ['campaign', 'quantity', 'price']", &str::to_owned);
    check_read(&plan, "c,4,1\n", &["c,1,NULL,4"]);
}

#[test]
fn a_packed_chunk_that_places_only_the_declared_columns_is_read() {
    let plan = ledger_plan("format = 'csv'", &str::to_owned);
    let body = b"\0\0chunk 2 1 2 30 2 1 2\nsep=,\ncampaign,price,currency\nx,c,1\n";
    let outcome = read_message(&plan, body).unwrap();
    check_outcome(&outcome, &[",,,,,,c,1,NULL,NULL"], &[]);
}

#[test]
fn they_are_read_from_the_url_that_has_the_price() {
    let plan = ledger_plan("", &|name| format!("url?{name}"));
    let input = r#"{"url": "/win?campaign=c&price=1&currency=JPY", "quantity": 2}"#;
    check_read(&plan, input, &["c,1,NULL,JPY,2,NULL"]);
}

#[test]
fn an_access_log_has_them_in_a_variable_or_in_its_request() {
    let keys = "format = 'access_log'\nlog_format = '$arg_campaign $arg_price $arg_quantity $args'";
    let plan = ledger_plan(keys, &|name| format!("arg_{name}"));
    check_read(&plan, "c 1 2 currency=JPY\n", &["c,1,JPY,2,NULL"]);
}
