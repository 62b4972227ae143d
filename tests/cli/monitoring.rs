//! Metrics, alert rules and the dashboard, as Prometheus's own tool judges them.

use std::collections::BTreeSet;
use std::process::Command;

use bidtally_client::http::Call;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::serve_counts::{hit, timed_hits};
use crate::serve_wire::Wire;
use crate::server::{Expect, HITS, Server, folder_for, wait_until};
use crate::support::{Finished, Folder, finish};

const LEDGER: &str = include_str!("../../examples/ledger.toml");
const ALERTS: &str = include_str!("../../deploy/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../deploy/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../deploy/grafana.json");
const MANUAL: &str = include_str!("../../docs/how-to/monitoring.md");
/// How the names start that only a cluster's nodes have.
const CLUSTER_ONLY: [&str; 3] = ["cluster_", "edge_", "partition_"];

/// Runs it in `deploy`.
pub fn promtool(arguments: &[&str], input: &str) -> Finished {
    let mut command = Command::new(bidtally_testbed::promtool().unwrap());
    command.args(arguments).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"));
    finish(&mut command, input.as_bytes())
}

/// The metrics that a text names, less `bidtally_`.
fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter_map(|word| word.strip_prefix("bidtally_")).collect()
}

/// The page passes promtool, defines what the alerts and the dashboard name, and is documented.
pub fn check_page(page: &str, is_cluster: bool) {
    promtool(&["check", "metrics"], page).exits(0);
    let defined = names_in(page);
    for text in [ALERTS, DASHBOARD] {
        let mut named = names_in(text);
        named.retain(|name| is_cluster || !CLUSTER_ONLY.iter().any(|it| name.starts_with(it)));
        assert!(named.contains("sink_behind_seconds"));
        let unknown: Vec<_> = named.difference(&defined).collect();
        assert!(unknown.is_empty(), "the server does not define {unknown:?}");
    }
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE bidtally_")) {
        let name = line.split(' ').next().unwrap();
        assert!(MANUAL.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

/// The value of a series, named less `bidtally_`.
pub fn sample(page: &str, series: &str) -> Option<f64> {
    let start = format!("bidtally_{series} ");
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
}

fn page_of(server: &Server) -> String {
    server.api("GET", "/metrics").gives(200).text().into_owned()
}

fn status_of(server: &Server) -> Value {
    server.api("GET", "/v1/status").gives(200).json().unwrap()
}

#[test]
fn metrics_pass_promtool_and_agree_with_the_status() {
    let folder = folder_for(LEDGER, "threads = 2");
    let server = Server::start(&folder);
    server.post("events", r#"{"type": "bid", "campaign": "c", "auction": "1"}"#).gives(200);
    server.post("events", "{}").gives(400);
    server.post("a-name-from-outside", "{}").gives(404);
    Call::get(format!("{}/readyz", server.ingest)).gives(200);
    server.flush();

    let (page, status) = (page_of(&server), status_of(&server));
    check_page(&page, false);
    assert!(!page.contains("from-outside"));
    let value = |series: &str| sample(&page, series).unwrap_or_else(|| panic!("{series}: {page}"));
    assert_eq!(value(&format!("build_info{{version={}}}", status["version"])), 1.0);

    let replies = &status["reply_seconds"];
    assert_eq!((&replies["count"], value("reply_seconds_count")), (&json!(3), 3.0));
    assert_eq!(value(r#"reply_seconds_bucket{le="+Inf"}"#), 3.0);
    assert!(value("reply_seconds_sum") > 0.0 && replies["sum"].as_f64().unwrap() > 0.0);
    let buckets: Vec<(f64, f64)> = serde_json::from_value(replies["buckets"].clone()).unwrap();
    assert_eq!(buckets.len(), 15);
    for (bound, count) in buckets {
        assert_eq!(value(&format!("reply_seconds_bucket{{le=\"{bound}\"}}")), count);
    }

    let room = rustix::fs::statvfs(folder.path("data")).unwrap();
    let total = room.f_blocks * room.f_frsize;
    assert_eq!(status["disk"]["total_bytes"], total);
    assert_eq!(value("disk_total_bytes"), total as f64);
    assert!((1..total).contains(&status["disk"]["free_bytes"].as_u64().unwrap()));
    assert!((1.0..total as f64).contains(&value("disk_free_bytes")));
}

#[test]
fn a_sink_falls_behind_while_it_is_down() {
    let folder = folder_for(&timed_hits(""), "");
    folder.write("out", "a file, where the sink needs a folder");
    let server = Server::start(&folder);
    let behind = || sample(&page_of(&server), r#"sink_behind_seconds{sink="files"}"#).unwrap();
    server.post("hits", hit("a", "2024-01-05T12:00:00Z")).gives(200);
    server.api("POST", "/v1/flush").fails(503, "`files`");
    wait_until("the sink is behind", || behind() >= 1.0);
    let seconds = status_of(&server)["sinks"]["files"]["behind_seconds"].as_u64().unwrap();
    assert!((1..3600).contains(&seconds), "{seconds} is not the time since the record came");

    std::fs::remove_file(folder.path("out")).unwrap();
    server.flush();
    wait_until("it has caught up", || behind() == 0.0);
}

#[test]
fn both_listeners_are_unready_and_alive_while_it_drains() {
    let folder = folder_for(HITS, "body_timeout = '1h'\ndrain_timeout = '1h'");
    let server = Server::start(&folder);
    let mut busy = Wire::begin_post(&server.ingest, 2);
    server.signal(Signal::TERM);
    for url in [&server.ingest, &server.api] {
        let ready = Call::get(format!("{url}/readyz"));
        wait_until("it drains", || ready.send().is_ok_and(|reply| reply.status == 503));
        ready.fails(503, "stopping");
        Call::get(format!("{url}/healthz")).gives(200);
    }
    busy.send("{}").expect(200, "connection: close");
    server.exits(0);
}

#[test]
fn each_alert_fires_and_stays_quiet_when_it_should() {
    promtool(&["check", "rules", "alerts.yml"], "").exits(0);
    promtool(&["test", "rules", "alerts.test.yml"], "").exits(0);
    let alerts = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    for alert in alerts {
        for outcome in [", exp_alerts: [] }", "\n        exp_alerts:\n"] {
            let case = format!("alertname: {alert}{outcome}");
            assert!(ALERT_TESTS.contains(&case), "no test has {case:?}");
        }
        assert!(MANUAL.contains(alert), "the manual lacks {alert}");
    }
}

#[test]
fn the_dashboards_expressions_parse() {
    let dashboard: Value = DASHBOARD.parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.filter_map(|panel| panel["targets"].as_array()).flatten();
    let rule = |(index, target): (usize, &Value)| {
        let expr = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({ "record": format!("panel:{index}"), "expr": expr })
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    assert_eq!(rules.len(), DASHBOARD.matches("\"expr\"").count());
    let folder = Folder::with_config("");
    folder.write("rules.yml", json!({ "groups": [{ "name": "all", "rules": rules }] }).to_string());
    let checked = promtool(&["check", "rules", folder.path("rules.yml").to_str().unwrap()], "");
    assert!(checked.exits(0).stdout.contains(&format!("{} rules found", rules.len())));
}
