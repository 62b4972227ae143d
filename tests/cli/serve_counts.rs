//! What is sent over HTTP comes out as the right totals, in the right windows, at the right time.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use bidtally_load::workload::{Shape, Tally};
use bidtally_load::{Options, Report, Source};

use crate::serve_http::zlib;
use crate::server::*;
use crate::support::{BIDS, Folder};

/// `hits` by event time, with no limit on age.
pub fn timed_hits(rollup_keys: &str) -> String {
    let fields = HITS.replace("slot = ", "at = 'time'\nslot = ");
    format!("{fields}{rollup_keys}\n[streams.hits]\ntime = 'at'\nkeep = 'forever'")
}

pub fn hit(site: &str, time: &str) -> String {
    format!("{{\"site\": \"{site}\", \"at\": \"{time}\"}}\n")
}

fn manifests(folder: &Folder) -> Vec<serde_json::Value> {
    let names = folder.files("out/_manifests").into_iter();
    names.filter(|name| name.ends_with(".json")).map(|name| folder.read_json(&name)).collect()
}

#[test]
fn each_bid_of_a_pretty_printed_impression_counts() {
    let folder = folder_for(BIDS, "");
    let server = Server::start(&folder);
    let bids = [987, 987, 876].map(|buyer| serde_json::json!({"BidField1": buyer, "BidField2": 5}));
    let record = serde_json::json!({"ImpField1": 1, "ImpField2": 2, "ImpField3": 3, "Bids": bids});
    let reply = server.post("auctions", zlib(format!("{record:#}").as_bytes())).gives(200);
    assert_eq!(counts(&reply), [1, 0, 0]);
    server.flush();
    assert_eq!(totals(&folder, "impressions"), ["1,2,3,1"]);
    assert_eq!(totals(&folder, "bids"), ["1,2,3,876,5,1", "1,2,3,987,5,2"]);
}

#[test]
fn every_shape_matches_the_outside_tally() {
    const REQUESTS: u64 = 300;
    for shape in Shape::ALL {
        let tally = Tally::of(shape, 7, REQUESTS);
        for (threads, protocol) in [1, 2].into_iter().flat_map(|n| PROTOCOLS.map(|p| (n, p))) {
            let folder = folder_for(BIDS, &format!("threads = {threads}"));
            let server = Server::start(&folder);
            let report = bidtally_load::run(Options {
                source: Source::Generated { shape, seed: 7 },
                requests: Some(REQUESTS),
                connections: 16,
                protocol,
                ..Options::new(&server.ingest)
            });
            assert_eq!(report.unwrap().accepted, REQUESTS * 10);
            server.flush();
            let outcome = tally.check_folder(&folder.path("out"));
            outcome.unwrap_or_else(|error| panic!("{shape}, {threads}, {protocol:?}: {error:#}"));
        }
    }
}

#[test]
fn the_load_command_reports_what_the_server_counted() {
    let folder = folder_for(BIDS, "");
    let server = Server::start(&folder);
    let load = folder.bidtally(&format!("load {} --requests 100 --json", server.ingest)).exits(0);
    let report: Report = serde_json::from_str(&load.stdout).unwrap();
    let tally = Tally::of(Shape::Lean, 1, 100);
    assert_eq!((report.succeeded, report.events), (100, Some(tally.events())));
    let misspelt = format!("load {} --requests 1", server.stream("auction"));
    folder.bidtally(&misspelt).exits(1).says("did you mean `auctions`?");
    server.flush();
    tally.check_folder(&folder.path("out")).unwrap();
}

#[test]
fn a_record_on_the_boundary_starts_the_next_window_and_one_in_2099_costs_only_itself() {
    let folder = folder_for(&timed_hits(""), "");
    let server = Server::start(&folder);
    let times = ["2024-01-05T12:04:59.999Z", "2099-01-01T00:00:00Z", "2024-01-05T12:05:00Z"];
    server.post("hits", hit("a", "2024-01-05T12:00:00Z")).gives(200);
    let reply = server.post("hits", times.map(|time| hit("a", time)).concat()).gives(200);
    assert_eq!(counts(&reply), [2, 0, 1]);
    assert!(reply.text().contains("max_future"), "{}", reply.text());
    server.flush();
    assert_eq!(folder.rows("out/sites"), ["2024-01-05T12:00:00Z,a,2", "2024-01-05T12:05:00Z,a,1"]);
}

#[test]
fn late_data_gives_a_higher_revision_with_whole_totals() {
    const MANIFEST: &str = "out/_manifests/sites/date=2024-01-05/20240105T120000Z-p000.json";
    let folder = folder_for(&timed_hits("delay = '50ms'\nrevise_every = '50ms'"), "");
    let server = Server::start(&folder);
    let mut revisions = vec![0];
    for (site, rows) in [("a", &["a,1"][..]), ("b", &["a,1", "b,1"]), ("a", &["a,2", "b,1"])] {
        server.post("hits", hit(site, "2024-01-05T12:01:00Z")).gives(200);
        let revision = || folder.read_json(MANIFEST)["revision"].as_u64().unwrap();
        wait_until("the window is revised", || {
            folder.path(MANIFEST).exists() && Some(&revision()) > revisions.last()
        });
        revisions.push(revision());
        assert_eq!(totals(&folder, "sites"), rows);
        assert_eq!(folder.read_json(MANIFEST)["closed"], true);
    }
}

#[test]
fn the_clock_closes_windows_when_senders_go_quiet() {
    let folder = folder_for(&format!("{HITS}window = '1s'\ndelay = '50ms'"), "");
    let server = Server::start(&folder);
    server.post("hits", "{\"site\": \"a\"}").gives(200);
    wait_until("the window and an empty one after it are published", || {
        let manifests = manifests(&folder);
        let mut from_full = manifests.iter().skip_while(|manifest| manifest["rows"] != 1);
        from_full.nth(1).is_some_and(|manifest| manifest["rows"] == 0)
    });
    assert!(manifests(&folder).iter().all(|manifest| manifest["closed"] == true));
    assert_eq!(totals(&folder, "sites"), ["a,1"]);
}

#[test]
fn a_flush_publishes_an_open_window_or_names_the_sink_that_fails() {
    let broken = "[sinks.backup]\ntype = 'files'\nurl = 'blocked/out'";
    let folder = folder_for(&format!("{}\n{broken}", timed_hits("")), "");
    folder.write("blocked", "a file where the sink needs a folder");
    let server = Server::start(&folder);
    let soon = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 1800;
    server.post("hits", hit("a", &soon.to_string())).gives(200);
    let reply = server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "backup");
    assert_eq!(reply.header("retry-after"), Some("1"));
    wait_until("the other sink has it", || {
        manifests(&folder)
            .iter()
            .any(|manifest| manifest["rows"] == 1 && manifest["closed"] == false)
    });

    fs::remove_file(folder.path("blocked")).unwrap();
    wait_until("the sink is back", || server.api("POST", "/v1/flush").send().unwrap().is_success());
    assert_eq!(folder.rows("blocked/out/sites"), folder.rows("out/sites"));
}

#[test]
fn the_demo_checks_its_own_totals() {
    let folder = Folder::with_config("");
    let mut demo = folder.command("demo --for 1s");
    let output = crate::support::finish(demo.env("TMPDIR", folder.path("")), b"").exits(0).stdout;
    for text in [
        "in 50 requests",
        "published ",
        "The published totals equal what was sent",
        "The books and the spend rollup equal",
    ] {
        assert!(output.contains(text), "{output}");
    }
    let out = output.lines().find_map(|line| line.strip_prefix("The files stay in ")).unwrap();
    Tally::of(Shape::Lean, 1, 50).check_folder(out.as_ref()).unwrap();
}

#[test]
fn ids_that_a_float_would_join_stay_three_keys() {
    let ids = ["18446744073709551615", "9007199254740992", "9007199254740993"];
    let folder = folder_for(&HITS.replace(r#"keys = ["site"]"#, r#"keys = ["slot"]"#), "");
    let server = Server::start(&folder);
    server.post("hits", ids.map(|id| format!("{{\"slot\": {id}}}")).concat()).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ids.map(|id| format!("{id},1")));
}
