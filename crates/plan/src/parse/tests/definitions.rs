//! Getters are held to the definitions of their keys.

use super::*;
use crate::{Limits, Section, Takes, Terms};

fn sink() -> Section {
    let mut section = parse(&format!("{BASE}[sinks.a]")).unwrap().sinks.remove(0).settings;
    section.declare(&[crate::settings! {
        /// How it is written.
        format: Takes::Choice(&["csv", "json"]), or "json";
    }]);
    section
}

#[test]
fn an_absent_key_reads_as_its_default() {
    assert_eq!(sink().choice_or_default("format", &[("csv", 1), ("json", 2)]).unwrap(), 2);
}

#[test]
fn the_defaults_of_structs_are_those_of_their_keys() {
    let text = "streams.a.fields = { type = 'string', campaign = 'uint' }\nledger.streams = 'a'";
    let plan = parse(text).unwrap().plan;
    assert_eq!((plan.limits, plan.ledger.unwrap().terms), (Limits::default(), Terms::default()));
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "does not suit its definition, None")]
fn a_key_that_is_not_defined_cannot_be_read() {
    _ = sink().string("other");
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "does not suit its definition, Some(Choice")]
fn a_key_cannot_be_read_as_another_type() {
    _ = sink().duration("format");
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "are not those of the definition")]
fn a_key_cannot_be_read_with_other_choices() {
    _ = sink().choice("format", &[("json", ())]);
}
