//! What valid configs turn into.

use std::time::Duration;

use bidtally_expr::{Batch, Context, Decimal, Scratch, Type, Value};

use super::*;
use crate::path::spell;
use crate::{Limits, Scope, Takes};

#[test]
fn the_examples_and_the_reference_parse() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = std::fs::read_dir(project.join("examples")).unwrap();
    let mut texts: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .filter(|path| !path.ends_with("catalog.toml"))
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    assert!(texts.len() >= 3);
    let reference = std::fs::read_to_string(project.join("docs/reference/config.md")).unwrap();
    let first_example = reference.split("```").nth(1).unwrap().strip_prefix("toml\n").unwrap();
    texts.push(first_example.into());
    for text in texts {
        assert!(!parse(&text).unwrap().plan.rollups.is_empty());
    }

    let misspelt = edit(first_example, "[\"site\"]", "[\"stie\"]");
    let error = Config::parse(&misspelt, Path::new("sites.toml"), &|_| None).unwrap_err();
    assert!(reference.contains(&error.to_string()), "{error}");
}

#[test]
fn defaults_are_as_documented() {
    let Config { server, plan, tokens, sinks, .. } = parse(BASE).unwrap();
    assert_eq!(server.ingest_listen.to_string(), "127.0.0.1:8080");
    assert_eq!(server.api_listen.to_string(), "127.0.0.1:8081");
    assert_eq!((server.data_dir.as_path(), server.max_body), (Path::new("etc/data"), 16 << 20));
    assert_eq!(plan.limits, Limits { max_inflated: 64 << 20, max_depth: 128, max_string: 8192 });
    assert!(tokens.is_empty() && sinks.is_empty());
    let (stream, rollup) = (&plan.streams[0], &plan.rollups[0]);
    let two_days = Some(Duration::from_secs(48 * 3600));
    assert_eq!((stream.keep, rollup.retain), (two_days, two_days));
    let waits = [stream.max_future, rollup.delay, rollup.revise_every];
    assert_eq!(waits.map(|wait| wait.as_secs()), [3600, 5, 60]);
    assert_eq!(rollup.windows.length().to_string(), "5m");
    assert_eq!(
        (rollup.measures[0].name.as_str(), rollup.accumulators[0].argument),
        ("count", None)
    );
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (plain, marked) = (parse(BASE).unwrap().plan, parse(&saved(BASE)).unwrap().plan);
    assert_eq!(plain.stored_text(), marked.stored_text());
    for broken in [format!("{BASE}window = '5x'\n"), format!("{BASE}window = \n")] {
        let (plain, marked) = (parse(&broken).unwrap_err(), parse(&saved(&broken)).unwrap_err());
        assert_eq!(plain.to_string(), marked.to_string());
    }
}

#[test]
fn the_decimal_mark_is_stored_with_the_plan() {
    use crate::DecimalMark::{Comma, Point};
    for (key, mark) in
        [("", None), ("decimal_mark = '.'", Some(Point)), ("decimal_mark = ','", Some(Comma))]
    {
        let plan = parse(&format!("[streams.s]\nformat = 'csv'\n{key}")).unwrap().plan;
        let stored = crate::Plan::from_stored(plan.stored_text()).unwrap();
        assert_eq!([plan.streams[0].decimal_mark, stored.streams[0].decimal_mark], [mark; 2]);
    }
}

#[test]
fn each_array_is_one_level() {
    let text = edit(BASE, "slot =", "tag = { type = 'string', expr = 'site || seat' }\nslot =");
    let plan = parse(&format!("{text}each = 'seatbid[].ext.ids[]'")).unwrap().plan;
    let stream = &plan.streams[0];
    let levels: Vec<_> = stream.levels.iter().map(|steps| spell(steps)).collect();
    assert_eq!(levels, ["", "seatbid[]", "seatbid[].bid[]", "imp[]", "seatbid[].ext.ids[]"]);
    assert_eq!([1, 2, 3, 4].map(|level| stream.layout.parent(level)), [0, 1, 0, 1]);
    let fields: Vec<_> = stream.fields.iter().map(|field| field.column.level).collect();
    assert_eq!(fields, [0, 0, 1, 2, 1, 3]);
    assert_eq!(plan.rollups[0].inputs[0].level, 4);
}

#[test]
fn hidden_columns_are_shared_and_guarded() {
    let text = r#"
        [streams.log.fields]
        kind = "string"
        text = "string"
        [rollups.all]
        stream = "log"
        keys = ["_stream"]
        where = "kind <> 'junk'"
        [rollups.all.measures]
        total = "sum(CAST(text AS decimal))"
        top = "max(cast( text as decimal ))"
        wins = "count(*) FILTER (WHERE kind = 'win')"
        texts = "count(text)"
    "#;
    let plan = parse(text).unwrap().plan;
    let (stream, input) = (&plan.streams[0], &plan.rollups[0].inputs[0]);
    let labels: Vec<_> = stream.derived.iter().map(|derived| &derived.label[12..]).collect();
    assert_eq!(labels, ["where", "keys", "measures.total", "measures.wins"]);
    assert_eq!(input.arguments[0], input.arguments[1]);
    assert_eq!(input.arguments[3], Some(stream.fields[1].column));
    assert_eq!(plan.rollups[0].accumulators[2].argument, Some(Type::Bool));

    let two = Value::Decimal(Decimal(2 * Decimal::SCALE));
    for (kind, text, total, wins) in [
        ("win", "2", two, Value::Bool(true)),
        ("bid", "2", two, Value::Null),
        ("junk", "no number", Value::Null, Value::Null),
    ] {
        let mut batch = Batch::new(&stream.layout);
        let row = batch.push_row(0, 0);
        batch.set(&stream.fields[0].column, row, Value::String(kind));
        batch.set(&stream.fields[1].column, row, Value::String(text));
        let context = Context { arrival: 0, stream: "log", file: None };
        for derived in &stream.derived {
            let scratch = &mut Scratch::default();
            derived.expr.store(&mut batch, &derived.column, row, &context, scratch).unwrap();
        }
        assert_eq!(batch.get(&input.keys[0], row), Value::String("log"));
        assert_eq!(batch.get(&input.arguments[0].unwrap(), row), total);
        assert_eq!(batch.get(&input.arguments[2].unwrap(), row), wins);
    }
}

#[test]
fn several_streams_retain_for_the_longest_keep() {
    let text = edit(BASE, "stream = \"log\"", "stream = ['old', 'log']")
        + "[streams.old]\nkeep = 'forever'\nfields = { site = 'string' }";
    let rollup = &parse(&text).unwrap().plan.rollups[0];
    assert_eq!(rollup.retain, None);
    assert_eq!(rollup.inputs.iter().map(|input| input.stream).collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn listeners_leave_loopback_only_with_a_token_or_public_streams() {
    let public = edit(BASE, "time = \"ts\"", "public = true");
    let token = format!("{BASE}[[tokens]]\ntoken = '${{PASSWORD}}'\nscopes = ['admin']\n");
    for (text, listener, is_allowed) in [
        (BASE, "api_listen = 'localhost:1'", true),
        (BASE, "api_listen = '[::1]:1'", true),
        (BASE, "api_listen = '[::]:1'", false),
        (BASE, "ingest_listen = '0.0.0.0:1'", false),
        (&public, "ingest_listen = '0.0.0.0:1'", true),
        (&public, "api_listen = '0.0.0.0:1'", false),
        (&format!("{public}[streams.private]\n"), "ingest_listen = '0.0.0.0:1'", false),
        (&token, "api_listen = '0.0.0.0:1'", true),
    ] {
        assert_eq!(parse(&format!("{text}[server]\n{listener}")).is_ok(), is_allowed, "{listener}");
    }
    let token = &parse(&token).unwrap().tokens[0];
    assert!(token.token.expose() == "hunter2" && token.allows(Scope::Read));
}

#[test]
fn a_sink_reads_its_own_keys() {
    let text = format!(
        "{BASE}[sinks.a]\nurl = 'out/${{TWO}}'\nrows = '${{TWO}}'\nformt = 'csv'\n\
         [sinks.b]\nrollups = []"
    );
    let mut sinks = parse(&text).unwrap().sinks;
    assert_eq!([sinks[0].rollups.as_slice(), &sinks[1].rollups], [&[0][..], &[]]);
    let settings = &mut sinks[0].settings;
    settings.declare(&[crate::settings! {
        /// Where it is.
        url: Takes::Text;
        /// How many.
        rows: Takes::Integer(1, 9);
        /// How it is written.
        format: Takes::Choice(&["csv"]);
    }]);
    assert_eq!(settings.path("url").unwrap().unwrap(), Path::new("etc/out/2"));
    assert_eq!(settings.integer("rows").unwrap(), Some(2));
    assert_eq!(settings.choice("format", &[("csv", ())]).unwrap(), None);
    let error = settings.finish().unwrap_err();
    assert_eq!((error.line(), error.help()), (18, Some("did you mean `format`?")));
    assert_eq!(settings.required_string("type").unwrap_err().line(), 15);
}
