//! `[lookups.NAME]`: what `LOOKUP` gives, its errors, and its part in a rollup's meaning.

use bidtally_expr::{Batch, Context, Scratch, Value};

use super::*;
use crate::{FieldSource, LookupFile, Plan, Reach};

const ADS: &str = r#"
[lookups.ads]
path = "ads.csv"
key = "id"
columns = { id = "uint", name = "string", end = "int" }

[streams.log.fields]
ad = "uint"
site = "string"
found = { type = "string", expr = "LOOKUP(ads.name, ad)" }

[rollups.names]
stream = "log"
keys = ["found"]
"#;

fn with_rows(text: &str, name: &str) -> Config {
    let mut load = |file: &LookupFile| {
        let mut table = file.empty_table();
        table.add(&[Value::Uint(7), Value::String(name), Value::Int(-1)]).unwrap();
        table.add(&[Value::Uint(8), Value::Null, Value::Int(2)]).unwrap();
        Ok(table)
    };
    Config::parse_with(text, Path::new("a.toml"), &|_| None, &mut load).unwrap()
}

#[test]
fn a_lookup_follows_the_rules_of_equality_and_null() {
    for (sql, expected) in [
        ("LOOKUP(ads.name, ad)", Some("shoes")),
        ("lookup(ads.name, 14 / 2)", Some("shoes")),
        ("LOOKUP(ads.name, 7.5)", None),
        ("LOOKUP(ads.name, -7)", None),
        ("LOOKUP(ads.name, NULL)", None),
        ("LOOKUP(ads.name, ad + 1)", None),
        ("LOOKUP(ads.id, ad + 1)", Some("8")),
        ("LOOKUP(ads.end, ad - LOOKUP(ads.end, ad)) * 2", Some("4")),
        ("UPPER('a') || COALESCE(LOOKUP(ads.name, 9), LOOKUP(ads.name, 7))", Some("Ashoes")),
    ] {
        let plan = with_rows(&edit(ADS, "LOOKUP(ads.name, ad)", sql), "shoes").plan;
        let [ad, _, found] = &plan.streams[0].fields[..] else { panic!() };
        let FieldSource::Expr(expr) = &found.source else { panic!() };
        let mut batch = Batch::new(&plan.streams[0].layout);
        let row = batch.push_row(0, 0);
        batch.set(&ad.column, row, Value::Uint(7));
        let context = Context { arrival: 0, stream: "log", file: None };
        expr.store(&mut batch, &found.column, row, &context, &mut Scratch::default()).unwrap();
        let expected = expected.map_or(Value::Null, Value::String);
        assert_eq!(batch.get(&found.column, row), expected, "{sql}");
    }
}

#[test]
fn a_mistake_points_at_its_line() {
    for (from, to, line, words) in [
        ("(ads.name", "(adz.name", 10, "did you mean `ads`?"),
        ("(ads.name", "(ads.nane", 10, "did you mean `name`?"),
        ("(ads.name", "(ads.found", 10, "declared are id, name, end"),
        ("(ads.name, ad)", "(ads.name, site)", 10, "the key of `ads` takes uint, not string"),
        ("(ads.name, ad)", "(ads.name)", 10, "write it like"),
        ("(ads.name, ad)", "(ads, ad)", 10, "write it like"),
        ("key = \"id\"", "key = \"idd\"", 4, "did you mean `id`?"),
        ("key = \"id\"", "key = \"no secret\"", 4, "key = \"no secret\""),
        ("path =", "paht =", 3, "did you mean `path`?"),
        ("\"int\"", "\"integer\"", 5, "did you mean `int`?"),
        ("\"int\"", "{ type = 'time', expr = '_arrival' }", 5, "unknown field `_arrival`"),
    ] {
        let error = parse(&edit(ADS, from, to)).unwrap_err();
        let shown = error.to_string();
        assert!(error.line() == line && shown.contains(words), "{shown}");
    }
}

#[test]
fn columns_are_part_of_a_meaning_and_rows_are_not() {
    let (config, moved) = (with_rows(ADS, "shoes"), edit(ADS, "ads.csv", "new.csv"));
    let id = config.plan.rollups[0].id;
    let id_of = |text: &str| parse(text).unwrap().plan.rollups[0].id;
    assert_eq!(with_rows(&moved, "hats").plan.rollups[0].id, id);
    assert_eq!(id_of(&edit(ADS, "{ id =", "{ more = 'bool', id =")), id);
    assert_ne!(id_of(&edit(ADS, "key = \"id\"", "key = \"end\"")), id);
    assert_ne!(
        id_of(&edit(ADS, "name = \"string\"", "name = { type = 'string', path = 'b' }")),
        id
    );

    let stored = Plan::from_stored(config.plan.stored_text()).unwrap();
    assert_eq!((stored.stored_text(), stored.rollups[0].id), (config.plan.stored_text(), id));
    assert_eq!(config.reach_of(&with_rows(&moved, "shoes")), Reach::Access);
    assert_eq!(config.reach_of(&with_rows(ADS, "hats")), Reach::Engine);
}
