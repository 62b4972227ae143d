//! `/openapi.json`, checked against the server that gives it.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use bidtally_client::http::Call;
use serde_json::{Value, json};

use crate::books::{LEDGER, event, impression, lines};
use crate::server::*;
use crate::support::Folder;

const SCOPES: [&str; 4] = ["ingest", "decide", "read", "admin"];
const ADMIN: &str = "admin-token";
/// Reached only by a run that hangs.
const RUN_MAX: Duration = Duration::from_secs(600);

fn with_tokens(plan: &str) -> Folder {
    let token = |scope| format!("[[tokens]]\ntoken = '{scope}-token'\nscopes = ['{scope}']\n");
    folder_for(&(plan.to_owned() + &SCOPES.map(token).concat()), "")
}

fn document(server: &Server) -> Value {
    server.api("GET", "/openapi.json").token(ADMIN).gives(200).json().unwrap()
}

/// Each with its method and path.
fn operations(document: &Value) -> impl Iterator<Item = (String, &String, &Value)> {
    document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().iter();
        methods.map(move |(method, operation)| (method.to_uppercase(), path, operation))
    })
}

/// Where a client would send an operation. It asserts that each is one of this server's listeners.
fn origins(server: &Server, document: &Value, operation: &Value) -> Vec<String> {
    let origin = |described: &Value| {
        let mut url = described["url"].as_str().unwrap().to_owned();
        for (name, variable) in described["variables"].as_object().into_iter().flatten() {
            url = url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap());
        }
        if url == "/" { server.api.clone() } else { url }
    };
    let servers = operation.get("servers").unwrap_or(&document["servers"]);
    let origins: Vec<_> = servers.as_array().unwrap().iter().map(origin).collect();
    assert!(origins.iter().all(|it| [&server.api, &server.ingest].contains(&it)), "{origins:?}");
    origins
}

/// Gives every list and map in the replies something to hold.
fn fill(server: &Server) {
    let ask = |method, path, body| server.ask(method, path, body).token(ADMIN).gives(200);
    let caps = json!([{ "impressions": 3, "per": "24h" }]);
    ask("PUT", "accounts/acme", json!({ "prepaid": true, "caps": caps }));
    ask("POST", "accounts/acme/deposits", json!({ "id": "first", "amount": "500.25" }));
    let campaign = json!({
        "account": "acme", "start": "2020-01-01T00:00:00Z", "pacing": "even", "caps": caps,
        "budget": { "daily": "100" }, "pricing": { "margin": "0.2" },
    });
    ask("PUT", "campaigns/c1", campaign);
    ask("PUT", "campaigns/c2", json!({ "account": "acme", "paused": true }));
    let charge = json!({ "id": "charge", "campaign": "c1", "amount": "20", "reason": "a test" });
    ask("POST", "accounts/acme/adjustments", charge);
    let events = [
        impression(1, "2.5"),
        event("click", 1, json!({ "country": "NZ" })),
        event("impression", 2, json!({ "campaign": "unknown", "price": "1" })),
        event("click", "a1", json!({})),
        impression("a2", "2500000"),
        event("click", 2, json!({ "campaign": "c9" })),
        json!({ "type": "click" }),
    ];
    assert_eq!(counts(&server.post("events", lines(events)).token(ADMIN).gives(200)), [6, 0, 1]);
    ask("POST", "flush", json!({}));
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
fn schemathesis_finds_no_fault() {
    let program = bidtally_testbed::schemathesis().unwrap();
    // This stream requires no field, so that generated records are accepted too.
    let folder = with_tokens(&format!("{LEDGER}[streams.hits.fields]\nsite = 'string'\n"));
    let server = Server::start(&folder);
    fill(&server);
    // It goes wherever the document says, so first see that this is only to this server.
    let document = document(&server);
    for (.., operation) in operations(&document) {
        origins(&server, &document, operation);
    }

    folder.write("schemathesis.toml", include_str!("openapi/schemathesis.toml"));
    let log = File::create(folder.path("schemathesis.log")).unwrap();
    let mut command = Command::new(program);
    // With no environment, it has no proxy and no hooks.
    command.env_clear().env("HOME", folder.path("")).env("PYTHONHASHSEED", "0");
    command.env("PYTHONUTF8", "1").env("TOKEN", ADMIN).current_dir(folder.path(""));
    command.args(["--config-file", "schemathesis.toml", "run"]);
    command.arg(format!("{}/openapi.json", server.api));
    command.stdout(log.try_clone().unwrap()).stderr(log);
    let (mut run, start) = (KilledOnDrop(command.spawn().unwrap()), Instant::now());
    while run.0.try_wait().unwrap().is_none() {
        assert!(start.elapsed() < RUN_MAX, "it hangs:\n{}", folder.read("schemathesis.log"));
        thread::sleep(Duration::from_millis(100));
    }
    let report = folder.read("schemathesis.log");
    println!("{report}");
    assert!(run.0.wait().unwrap().success(), "{}", server.log());
    // It leaves out the route that gave it the document.
    assert!(report.contains(&format!("Tested: {}\n", operations(&document).count() - 1)));
    server.terminate();
}

#[test]
fn each_operation_is_on_its_servers_and_needs_the_scope_that_it_names() {
    let folder = with_tokens(LEDGER);
    let server = Server::start(&folder);
    fill(&server);
    let (document, mut ids) = (document(&server), BTreeSet::new());
    for (method, path, operation) in operations(&document) {
        let id = operation["operationId"].as_str().unwrap();
        assert!(ids.insert(id) && !path.starts_with("/v1/cluster"), "{id}");
        let mut path = path.clone();
        for parameter in operation["parameters"].as_array().into_iter().flatten() {
            let name = parameter["name"].as_str().unwrap();
            let example = || parameter["schema"]["examples"][0].as_str().unwrap();
            if parameter["in"] == "path" {
                path = path.replace(&format!("{{{name}}}"), example());
            } else if parameter["required"] == true {
                path += &format!("?{name}={}", example());
            }
        }
        if path.starts_with("/v1/streams/") && !path.ends_with("/rejects") {
            path += "?type=bid&campaign=c1&auction=9";
        }
        let example = operation.pointer("/requestBody/content/application~1json/example");
        let body = example.map_or(String::new(), Value::to_string);
        let needed = operation["security"][0]["bearer"][0].as_str();
        for origin in origins(&server, &document, operation) {
            let call = Call::new(&method, format!("{origin}{path}")).body(body.clone());
            // An example replaces all that `fill` has set.
            let call = call.timeout(PATIENCE).header("if-match", "*");
            assert_eq!(
                call.send().unwrap().status,
                if needed.is_some() { 401 } else { 200 },
                "{id}"
            );
            for scope in SCOPES {
                let reply = call.clone().token(&format!("{scope}-token")).send().unwrap();
                let expected: &[u16] = match needed {
                    Some(needed) if needed != scope && scope != "admin" => &[403],
                    // This is no cluster.
                    _ if id == "drain" => &[409],
                    _ => &[200, 204],
                };
                assert!(expected.contains(&reply.status), "{id}, {scope}: {}", reply.describe());
            }
        }
    }
    assert!(ids.is_superset(&["decide", "getOpenApi", "queryRollup", "sendRecords"].into()));
}

#[test]
fn a_token_is_optional_only_where_the_config_makes_it_so() {
    let public = format!("{HITS}[streams.hits]\npublic = true\n");
    for (folder, is_api_open, is_ingest_open) in [
        (folder_for(HITS, ""), true, true),
        (with_tokens(&public), false, true),
        (with_tokens(HITS), false, false),
    ] {
        let server = Server::start(&folder);
        server.api("GET", "/openapi.json").gives(if is_api_open { 200 } else { 401 });
        let paths = &document(&server)["paths"];
        let is_open = |path: &str| paths[path]["get"]["security"][1] == json!({});
        assert_eq!(
            (is_open("/v1/status"), is_open("/v1/streams/{name}")),
            (is_api_open, is_ingest_open)
        );
    }
}
