//! A server with a ledger, and short ways to feed and read it.

use std::collections::BTreeMap;

use bidtally_client::http::Call;
use bidtally_expr::{Decimal, parse_decimal};
use serde_json::{Value, json};

use crate::server::*;
use crate::support::Folder;

/// The example config. Its stream is `events`, and its rollup `spend` goes to `out`.
pub const LEDGER: &str = include_str!("../../examples/ledger.toml");
pub const CATALOG: &str = include_str!("../../examples/catalog.toml");

/// An event of the campaign `c1`, with any other fields.
pub fn event(kind: &str, auction: impl ToString, fields: Value) -> Value {
    let mut event = json!({ "type": kind, "campaign": "c1", "auction": auction.to_string() });
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

pub fn impression(auction: impl ToString, price: &str) -> Value {
    event("impression", auction, json!({ "price": price }))
}

pub fn lines(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).collect()
}

/// Asserts on the members that `expected` has, at any depth.
#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    fn has(actual: &Value, expected: &Value) -> bool {
        let Some(members) = expected.as_object() else { return actual == expected };
        members.iter().all(|(name, expected)| has(&actual[name], expected))
    }
    assert!(has(actual, &expected), "{expected} is not in {actual}");
}

/// Impressions, clicks and spend by campaign, from rows of the example's rollup.
pub fn spend_by_campaign(rows: &[String]) -> BTreeMap<String, (u64, u64, String)> {
    let mut sums = BTreeMap::<String, (u64, u64, i128)>::new();
    for row in rows {
        let cells: Vec<_> = row.split(',').collect();
        let sum = sums.entry(cells[2].to_owned()).or_default();
        sum.0 += cells[4].parse::<u64>().unwrap();
        sum.1 += cells[5].parse::<u64>().unwrap();
        sum.2 += parse_decimal(cells[6].as_bytes()).unwrap().0;
    }
    let spell = |(id, (shown, clicks, spend))| (id, (shown, clicks, Decimal(spend).to_string()));
    sums.into_iter().map(spell).collect()
}

impl<'a> Server<'a> {
    /// Starts with the account `acme` and its campaign `c1`, which has these settings.
    pub fn with_campaign(folder: &'a Folder, settings: Value) -> Self {
        let server = Server::start(folder);
        server.put("accounts/acme", json!({}));
        server.put_campaign("c1", settings);
        server
    }

    /// `path` follows `/v1/`.
    pub fn ask(&self, method: &str, path: &str, body: Value) -> Call {
        self.api(method, &format!("/v1/{path}")).body(body.to_string())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", &format!("/v1/{path}")).gives(200).json().unwrap()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        self.ask("PUT", path, body).gives(200).json().unwrap()
    }

    #[track_caller]
    pub fn put_campaign(&self, id: &str, mut settings: Value) -> Value {
        settings["account"] = "acme".into();
        self.put(&format!("campaigns/{id}"), settings)
    }

    /// Sends events, all of which must be accepted.
    #[track_caller]
    pub fn book(&self, events: impl IntoIterator<Item = Value>) {
        let reply = self.post("events", lines(events)).gives(200);
        assert_eq!(counts(&reply)[1..], [0, 0], "{}", reply.text());
    }

    /// The decision on `c1` alone, asked with a hold.
    #[track_caller]
    pub fn hold(&self, auction: impl ToString, device: &str, price: &str) -> Value {
        let question = json!({
            "auction": auction.to_string(), "device": device, "hold": true,
            "candidates": [{ "campaign": "c1", "price": price }],
        });
        self.ask("POST", "decide", question).gives(200).json().unwrap()["decisions"][0].take()
    }

    #[track_caller]
    pub fn has_totals(&self, expected: Value) {
        assert_has(&self.get("campaigns/c1")["totals"], expected);
    }
}
