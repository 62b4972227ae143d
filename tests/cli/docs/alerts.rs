//! Has promtool evaluate the manual's alerts on revenue, over what a server answers to its scrapes.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::folder_of;
use crate::server::{Expect, Server};
use crate::support::{Folder, finish};

/// Each bidder, and the price of its one win in each window: a day ago, and now.
const BIDDERS: [(&str, Option<u32>, Option<u32>); 6] = [
    ("steady", Some(1000), Some(1000)),
    ("dipped", Some(1000), Some(501)),
    ("halved", Some(1000), Some(500)),
    ("stopped", Some(1000), None),
    ("small", Some(10), None),
    ("new", None, Some(1000)),
];

#[test]
fn the_alert_fires_for_a_bidder_that_halves_and_for_one_that_stops() {
    let folder = folder_of("docs/how-to/revenue-alerts.md");
    promtool(&folder, "check config prometheus.yml");
    let server = Server::start(&folder);
    server.post("wins", wins()).gives(200);
    let config = folder.read("prometheus.yml");
    let jobs = config.split("- job_name: ").skip(1);
    let series: Vec<_> = jobs.flat_map(|job| scrape(&server, job)).collect();

    let halved = ["halved", "stopped"].map(|seat| {
        json!({
            "exp_labels": { "seat": seat, "currency": "USD" },
            "exp_annotations": {
                "summary": format!("{seat} pays at most half of what it did a day ago"),
            },
        })
    });
    let unknown = json!([{
        "exp_labels": { "job": "bidders_now" },
        "exp_annotations": { "summary": "The query bidders_now fails" },
    }]);
    let down = json!([{ "series": "up{job=\"bidders_now\"}", "values": "0x15" }]);
    let case = |series: Value, name: &str, alerts: Value| {
        let check = json!({ "eval_time": "11m", "alertname": name, "exp_alerts": alerts });
        json!({ "interval": "1m", "input_series": series, "alert_rule_test": [check] })
    };
    let tests = [
        case(json!(series), "BidderRevenueHalved", json!(halved)),
        case(down, "BidderRevenueUnknown", unknown),
    ];
    // JSON is YAML.
    folder.write("test.yml", json!({ "rule_files": ["revenue.yml"], "tests": tests }).to_string());
    promtool(&folder, "test rules test.yml");
}

/// Wins for 40 minutes on each side of now and of a day ago, so it matters not when the test runs.
fn wins() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut wins = String::new();
    for (seat, before, after) in BIDDERS {
        for (middle, price) in [(now - 86_400, before), (now, after)] {
            for ts in (middle - 2400..middle + 2400).step_by(300).filter(|_| price.is_some()) {
                let win = json!({ "ts": ts, "seat": seat, "currency": "USD", "price": price });
                wins += &format!("{win}\n");
            }
        }
    }
    wins
}

/// Sends the request of a job of `prometheus.yml`, and gives each sample as a steady series.
fn scrape(server: &Server, job: &str) -> Vec<Value> {
    let name = job.lines().next().unwrap();
    let path = job.lines().find_map(|line| line.trim().strip_prefix("metrics_path: ")).unwrap();
    let parameters = job.lines().filter_map(|line| line.strip_prefix("      "));
    let parameters = parameters.filter(|line| !line.starts_with('-'));
    let query: Vec<_> =
        parameters.map(|line| line.replace(": [\"", "=").replace("\"]", "")).collect();
    let reply = server.api("GET", &format!("{path}?{}", query.join("&"))).gives(200);
    let page = String::from_utf8(reply.body.to_vec()).unwrap();
    let mut check = Command::new(bidtally_testbed::promtool().unwrap());
    finish(check.args(["check", "metrics"]), page.as_bytes()).exits(0);
    let series_of = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let series = series.replacen('{', &format!("{{job=\"{name}\","), 1);
        json!({ "series": series, "values": format!("{value}x15") })
    };
    page.lines().filter(|line| !line.starts_with('#')).map(series_of).collect()
}

fn promtool(folder: &Folder, arguments: &str) {
    let mut command = Command::new(bidtally_testbed::promtool().unwrap());
    finish(command.args(arguments.split(' ')).current_dir(folder.path("")), b"").exits(0);
}
