//! `[ledger]`: its errors, the stream that it makes, and its keys.

use std::time::Duration;

use bidtally_expr::Decimal;

use super::errors::check;
use super::*;
use crate::{Plan, Terms};

const FIELDS: &str = "[streams.ads.fields]\ntype = 'string'\ncampaign = 'uint'\n";
const LEDGER: &str = "[ledger]\nstreams = ['ads']\n";
/// 32 bytes in base64.
const KEY: &str = "hunter2hunter2hunter2hunter2hunter2hunter2A=";

/// Ends inside `[ledger]`.
fn config(more: &str) -> String {
    format!("{FIELDS}exchange = 'string'\n{LEDGER}{more}")
}

fn pair() -> String {
    format!(
        "[[ledger.price_keys]]\nexchange = 'x'\nencryption_key = '{KEY}'\nintegrity_key = '{KEY}'\n"
    )
}

#[test]
fn mistakes_in_terms() {
    for (line, phrases) in [
        ("dedupe_for = '1d'", "unknown key|`dedup_for`?"),
        ("currency = 'dollar'", "three letters"),
        ("rates = { EURO = '1' }", "three letters"),
        ("rates = { EUR = 1.1 }", "USD per unit|in quotes"),
        ("rates = { EUR = '0' }", "above 0"),
        ("rates = { EUR = '1,1' }", "USD per unit"),
        ("rates = { EUR = '1000001' }", "at most 1000000"),
        ("rates = { usd = '2' }", "own currency"),
        ("rates = { EUR = '1', eur = '1' }", "listed twice"),
        ("view_window = '3651d'", "at most 3650d"),
        ("hold_for = '0s'", "longer than zero"),
        ("dedup_for = 'forever'", "not a duration"),
    ] {
        check(&config(&format!("{line} #!")), phrases);
    }
}

#[test]
fn mistakes_in_streams() {
    for (lines, phrases) in [
        ("[ledger]", "needs a stream|streams = [\"ads\"]"),
        ("[ledger]\nstreams = []", "needs a stream"),
        ("[ledger]\nstreams = ['adds']", "unknown stream|`ads`?"),
        ("[ledger]\nstreams = ['ledger']", "unknown stream"),
        ("[ledger]\nstreams = ['ads', 'ads']", "twice"),
    ] {
        check(&format!("{FIELDS}{lines} #!"), phrases);
    }
    for (lines, phrases) in [
        ("device = { type = 'string', path = 'ids[]' }", "cannot lie in an array|[0]"),
        ("price = 'bool'", "cannot read `price` as a bool"),
        ("spend = 'decimal'", "adds the field `spend`|path = \"spend\""),
        ("[streams.ads]\nkeep = '1d'", "no `keep`|dedup_for"),
        ("[streams]\nLedger.fields.a = 'int'", "makes the stream `ledger`"),
        ("[rollups.r]\nstream = 'ledger'\nkeys = []\neach = 'a[]'", "no arrays"),
    ] {
        check(&format!("{FIELDS}{lines} #!\n{LEDGER}"), phrases);
    }
    for (has, lacks) in [("type", "`campaign`"), ("campaign", "`type`")] {
        check(&format!("[streams.ads.fields] #!\n{has} = 'string'\n{LEDGER}"), lacks);
    }
}

#[test]
fn mistakes_in_price_keys() {
    let marked = pair().replace("'x'", "'x' #!");
    assert!(parse(&format!("{FIELDS}{LEDGER}{}", pair().replace("'x'", "''"))).is_ok());
    check(&config(&(pair().repeat(8) + &marked)), "an exchange has at most 8");
    check(&config("[ledger.price_keys] #!"), "`[[ledger.price_keys]]`");
    check(&config("[[ledger.price_keys]] #!"), "needs the key `exchange`");
    let start = "[[ledger.price_keys]]\nexchange = 'google'\nencryption_key";
    check(&config(&format!("{start} = 'c2hvcnQ=' #!")), "32 bytes in base64");
}

#[test]
fn errors_never_quote_a_key() {
    let quoted = format!("'{KEY}'");
    let inline = format!("price_keys = [{{ exchange = 1, integrity_key = {quoted} }}]");
    let mut texts = vec![inline, format!("price_keys = [{quoted}]"), format!("e_key = {quoted}")];
    for (from, to) in [
        ("A='", "'"),
        ("A='", "!='"),
        ("A='", "A="),
        ("A='", "${UNSET}'"),
        (&quoted[..], KEY),
        (&quoted[..], &format!("[{quoted}]")[..]),
        ("encryption_key = '", ""),
        ("encryption_key", "encryption"),
        ("encryption_key", "integrity_key"),
        ("[[ledger.price_keys]]\nexchange = 'x'\n", ""),
        ("price_keys", "prices"),
    ] {
        texts.push(pair().replace(from, to));
    }
    texts.push(format!("[[ledger.price_keys]]\n{KEY}"));
    for text in texts {
        let shown = parse(&config(&text)).unwrap_err().to_string();
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn the_ledger_stream_has_the_fields_that_its_streams_agree_on() {
    let text = format!(
        "{FIELDS}site = 'string'\nslot = 'uint'\n'bids[].n' = 'int'\n\
         [streams.apps.fields]\ntype = 'string'\ncampaign = 'string'\nslot = 'string'\nv = 'int'\n\
         [streams.other.fields]\nx = 'int'\n[ledger]\nstreams = ['ads', 'apps']"
    );
    let plan = parse(&text).unwrap().plan;
    let ledger = plan.ledger.as_ref().unwrap();
    assert_eq!((&ledger.streams[..], ledger.stream), (&[0, 1][..], 3));
    assert_eq!(ledger.terms, Terms::default());
    let fields = plan.streams[3].fields.iter();
    let fields: Vec<_> = fields.map(|it| format!("{} {}", it.name, it.column.ty)).collect();
    let expected = "type string, campaign string, site string, v int, account string, \
                    media_cost decimal, spend decimal, booked_at time";
    assert_eq!(fields.join(", "), expected);
    assert_eq!((plan.stream_index("ledger"), plan.input_streams().len()), (None, 3));
    let is_forever: Vec<_> = plan.streams.iter().map(|stream| stream.keep.is_none()).collect();
    assert_eq!(is_forever, [true, true, false, true]);
}

#[test]
fn the_stored_plan_has_the_terms_and_no_key() {
    let config = parse(&config(&format!(
        "currency = 'eur'\ndedup_for = '${{TWO}}d'\nview_window = '0s'\n[ledger.rates]\nusd = '0.9'\n\
         {}[rollups.r]\nstream = 'ledger'\nkeys = ['account']\nmeasures.spend = 'sum(spend)'",
        pair().repeat(2)
    )))
    .unwrap();
    let terms = Terms {
        currency: "EUR".into(),
        rates: [("USD".into(), Decimal(900_000_000))].into(),
        dedup_for: Duration::from_hours(48),
        view_window: Duration::ZERO,
        ..Terms::default()
    };
    let text = config.plan.stored_text();
    let stored = Plan::from_stored(text).unwrap();
    assert_eq!((stored.stored_text(), stored.rollups[0].id), (text, config.plan.rollups[0].id));
    assert_eq!(
        [&stored, &config.plan].map(|plan| &plan.ledger.as_ref().unwrap().terms),
        [&terms; 2]
    );

    assert_eq!(config.price_keys.len(), 2);
    let shown = format!("{config:?} {text}");
    let bytes = format!("{:?}", config.price_keys[0].encryption);
    assert!(!shown.contains("hunter2") && !shown.contains(&bytes) && !text.contains("price_keys"));
}

#[test]
fn a_rollup_of_the_ledger_or_of_its_streams_may_have_any_retain() {
    let rollup = |streams: &str, more: &str| {
        config(&format!(
            "[streams.other.fields]\na = 'int'\n[rollups.r]\nstream = [{streams}]\nkeys = []\n{more}"
        ))
    };
    for stream in ["'ledger'", "'ads'"] {
        let read = |more| parse(&rollup(stream, more)).unwrap().plan.rollups.remove(0);
        assert_eq!(read("").retain, None);
        let rollup = read("retain = '1h'");
        assert_eq!(rollup.retain, Some(Duration::from_hours(1)));
        assert_eq!(rollup.open_for, Duration::from_hours(14 * 24));
    }
    check(&rollup("'ledger', 'other'", "retain = '1h' #!"), "`keep` of `other`");
}

#[test]
fn no_rollup_can_name_a_field_that_is_only_implied() {
    for stream in ["ledger", "ads"] {
        let rollup = format!("[rollups.r]\nstream = '{stream}'\nkeys = ['currency'] #!");
        check(&config(&rollup), "unknown field `currency`");
    }
}
