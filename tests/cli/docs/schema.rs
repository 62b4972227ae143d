//! Holds `bidtally schema` to `bidtally check`, with Python's jsonschema as the validator.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::configs::{
    as_config, check_whole, folder_with_certificates, lacks_feature, toml_blocks, with_its_table,
};
use super::in_project;
use crate::support::{Folder, finish};

const BASE: &str = "
    ledger.streams = 'a'
    streams.a.fields = { type = 'string', campaign = 'uint', exchange = 'string' }
    streams.b = { public = true, fields.c = 'uint' }
";

/// Every kind of table, as a JSON pointer and the line that adds it with only its required keys.
const TABLES: [(&str, &str); 26] = [
    ("/server", "server = {}"),
    ("/server/api_tls", "server.api_tls = { cert = 'tls/fullchain.pem', key = 'tls/privkey.pem' }"),
    ("/tokens/0", "tokens = [{ token = 'secret', scopes = ['read'] }]"),
    ("/signing/b", "signing.b = { keys = ['${KEY}'], params = ['c'] }"),
    ("/lookups/x", "lookups.x = { path = 'ads.csv', key = 'ad_id', columns.ad_id = 'string' }"),
    ("/functions/x", "functions.x = { expr = '1' }"),
    ("/streams/x", "streams.x = {}"),
    ("/streams/x/fields/y", "streams.x.fields.y = { type = 'time' }"),
    ("/streams/x/dedup", "streams.x = { dedup.key = 'y', fields.y = 'uint' }"),
    ("/joins/x", "joins.x = { stream = 'b', with = 'a', on.c = 'campaign' }"),
    ("/ledger", ""),
    (
        "/ledger/price_keys/0",
        "ledger.price_keys = [{ exchange = 'x', encryption_key = '${A}', integrity_key = '${B}' }]",
    ),
    ("/rollups/x", "rollups.x = { stream = 'b', keys = [] }"),
    ("/cluster", "cluster = { brokers = '127.0.0.1:9', state_url = 'state' }"),
    ("/sinks/x", "sinks.x = { type = 'files', url = 'out' }"),
    ("/sinks/x", "sinks.x = { type = 'mysql', url = 'mysql://a@127.0.0.1:9/b' }"),
    ("/sinks/x", "sinks.x = { type = 'postgres', url = 'postgres://a@127.0.0.1:9/b' }"),
    ("/sinks/x", "sinks.x = { type = 'kafka', url = 'kafka://127.0.0.1:9/a' }"),
    ("/sinks/x", "sinks.x = { type = 'kinesis', url = 'kinesis://a' }"),
    ("/sinks/x", "sinks.x = { type = 'aerospike', url = 'aerospike://127.0.0.1:9/a' }"),
    ("/sinks/x", "sinks.x = { type = 'redis', url = 'redis://127.0.0.1:9' }"),
    ("/sources/x", "sources.x = { stream = 'b', type = 'files', url = 'in' }"),
    ("/sources/x", "sources.x = { stream = 'b', type = 'zmq', url = 'tcp://127.0.0.1:9' }"),
    ("/sources/x", "sources.x = { stream = 'b', type = 'kafka', url = 'kafka://127.0.0.1:9/a' }"),
    ("/sources/x", "sources.x = { stream = 'b', type = 'kinesis', url = 'kinesis://a' }"),
    (
        "/sources/x",
        "sources.x = { stream = 'b', type = 'postgres', url = '${A_URL}', table = 'a' }",
    ),
];

fn schema() -> Value {
    serde_json::from_str(&Folder::with_config("").bidtally("schema").exits(0).stdout).unwrap()
}

fn as_json(text: &str) -> Value {
    json!(text.parse::<toml::Table>().unwrap())
}

/// What the validator has against each config. It checks the schema itself first.
fn validate<'a>(configs: impl Iterator<Item = &'a Value>) -> Vec<Option<String>> {
    let configs: Vec<_> = configs.collect();
    let mut python = Command::new(bidtally_testbed::jsonschema().unwrap());
    python.arg(in_project("tests/cli/docs/validate.py"));
    let input = json!([schema(), configs]).to_string();
    let output = finish(&mut python, input.as_bytes()).exits(0).stdout;
    let faults: Vec<_> = serde_json::from_str(&output).unwrap();
    assert_eq!(faults.len(), configs.len());
    faults
}

/// Asserts that the validator and `check` both take, or both refuse, each config.
fn assert_verdicts(cases: &[(Value, bool)]) {
    let (folder, mut wrong) = (folder_with_certificates(), Vec::new());
    let faults = validate(cases.iter().map(|(config, _)| config));
    for ((config, is_valid), fault) in cases.iter().zip(faults) {
        let checked = check_whole(&folder, &toml::to_string(config).unwrap());
        // Only the stray key is unknown: the parser reads every key that the schema has.
        let is_unread = checked.stderr.contains("unknown key") && !checked.stderr.contains("stray");
        let agrees = checked.code == Some(if *is_valid { 0 } else { 2 }) && !is_unread;
        if fault.is_none() != *is_valid || !(agrees || lacks_feature(&checked.stderr)) {
            wrong.push(format!("{config}\nschema: {fault:?}\ncheck: {}", checked.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The schemas of the keys of the table that `pointer` names in `config`.
fn keys_of<'a>(mut schema: &'a Value, mut config: &Value, pointer: &str) -> &'a Value {
    for step in pointer.split('/').skip(1) {
        config = config.pointer(&format!("/{step}")).unwrap();
        let inner =
            [&schema["properties"][step], &schema["additionalProperties"], &schema["items"]];
        schema = inner.into_iter().find(|inner| inner.is_object()).unwrap();
        if let Some(forms) = schema["anyOf"].as_array() {
            let named = |form: &&Value| form["properties"]["type"]["enum"][0] == config["type"];
            let table = |form: &&Value| form["type"] == "object";
            schema = forms.iter().find(named).or(forms.iter().find(table)).unwrap();
        }
    }
    &schema["properties"]
}

#[test]
fn every_config_of_the_project_passes() {
    let mut texts = Vec::new();
    for folder in ["examples", "deploy"] {
        let paths = fs::read_dir(in_project(folder)).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some_and(|end| end == "toml")) {
            let text = fs::read_to_string(&path).unwrap();
            // A file is a whole config, unless it is a catalog.
            texts.extend(as_config(&text).map(|_| (path.display().to_string(), text)));
        }
    }
    assert!(texts.len() >= 6, "only {} files were found", texts.len());
    for block in toml_blocks() {
        texts.extend(as_config(&with_its_table(&block)).map(|text| (block.place, text)));
    }
    let configs: Vec<_> = texts.iter().map(|(_, text)| as_json(text)).collect();
    let faults = texts.iter().zip(validate(configs.iter()));
    let faults = faults.filter_map(|((place, _), fault)| Some(format!("{place}: {}", fault?)));
    assert_eq!(faults.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn both_refuse_an_unknown_key_a_missing_key_and_a_wrong_type_or_choice_for_every_key() {
    let (schema, mut cases) = (schema(), Vec::new());
    for group in ["sinks", "sources"] {
        let forms = schema["properties"][group]["additionalProperties"]["anyOf"].as_array();
        let tested = TABLES.iter().filter(|(_, line)| line.starts_with(group));
        // One more form is for a `type` from the environment.
        assert_eq!(tested.count() + 1, forms.unwrap().len(), "a type of {group} is not in TABLES");
    }
    let tables = TABLES.map(|(pointer, line)| (pointer, format!("{BASE}{line}")));
    for (pointer, text) in tables.into_iter().chain([("", "streams.a = {}".into())]) {
        let valid = as_json(&text);
        let mut refuse = |key: &str, value: Option<Value>| {
            let mut config = valid.clone();
            let table = config.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
            _ = match value {
                Some(value) => table.insert(key.into(), value),
                None => table.remove(key),
            };
            cases.push((config, false));
        };
        refuse("stray", Some(json!("a")));
        for key in valid.pointer(pointer).unwrap().as_object().unwrap().keys() {
            // Only a lookup from CSV needs these, which the schema says in words alone.
            if pointer != "/lookups/x" || key == "path" {
                refuse(key, None);
            }
        }
        for (key, definition) in keys_of(&schema, &valid, pointer).as_object().unwrap() {
            assert!(definition["description"].as_str().unwrap().ends_with('.'), "{key}");
            refuse(key, Some(json!(1.5)));
            if definition["enum"].is_array() || definition["anyOf"][0]["enum"].is_array() {
                refuse(key, Some(json!("other")));
            }
        }
        cases.push((valid, true));
    }
    assert!(cases.len() > 300, "only {} cases were made", cases.len());
    assert_verdicts(&cases);
}

#[test]
fn every_default_is_a_value_that_its_key_takes() {
    let (schema, mut configs, mut count) = (schema(), Vec::new(), 0);
    for (pointer, line) in TABLES {
        let mut config = as_json(&format!("{BASE}{line}"));
        for (key, definition) in keys_of(&schema, &config, pointer).as_object().unwrap() {
            if let Some(default) = definition.get("default") {
                config.pointer_mut(pointer).unwrap()[key] = default.clone();
                count += 1;
            }
        }
        configs.push(config);
    }
    assert!(count > 80, "only {count} defaults were found");
    assert_eq!(validate(configs.iter()).into_iter().flatten().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn both_agree_on_variables_units_and_lists() {
    const KAFKA: &str = "sources.x = { stream = 'b', type = 'kafka', url = 'kafka://127.0.0.1:9/a'";
    // The variable `IS_x` holds `x`.
    let cases = [
        ("server.threads = '${IS_4}'", true),
        ("server.threads = '4'", true),
        ("server.threads = '$${IS_4}'", false),
        ("server.threads = 0", false),
        ("server.max_body = '${IS_4}MiB'", true),
        ("server.max_body = 4096", true),
        ("server.max_body = '4 MB'", true),
        ("server.max_body = '4mb'", false),
        ("server.idle_timeout = '1h 30m'", true),
        ("server.idle_timeout = '${IS_5s}'", true),
        ("server.idle_timeout = '5 minutes'", false),
        ("server.idle_timeout = 5", false),
        ("streams.x.keep = 'forever'", true),
        ("streams.x.format = '${IS_csv}'", true),
        ("streams.x.public = '${IS_true}'", false),
        ("streams.x.fields.y = '${IS_uint}'", true),
        ("streams.x.fields.y = 'float'", false),
        ("tokens = [{ token = 'a', scopes = ['${IS_read}'] }]", true),
        ("tokens = [{ token = 'a', scopes = ['write'] }]", false),
        ("rollups.x = { stream = ['b'], keys = 'c' }", false),
        ("rollups.x = { stream = ['b'], keys = ['c'] }", true),
        ("ledger.rates.EUR = 1.1", false),
        ("sinks.x = { type = '${IS_files}', url = 'out', format = 'ndjson' }", true),
        (
            "sinks.x = { type = 'files', url = 'a', format = 'parquet', compression = 'snappy' }",
            true,
        ),
        (&format!("{KAFKA}, partitions = [0, '${{IS_1}}'] }}"), true),
        (&format!("{KAFKA}, partitions = [-1] }}"), false),
        (&format!("{KAFKA}, properties = {{ client.id = 'a', 'fetch.min.bytes' = 2 }} }}"), true),
    ];
    assert_verdicts(&cases.map(|(line, is_valid)| (as_json(&format!("{BASE}{line}")), is_valid)));
}
