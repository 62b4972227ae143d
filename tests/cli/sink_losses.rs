//! A folder that loses what it was sent, `bidtally resend`, and a backlog of small windows.

use std::fs;

use bidtally_expr::format_time;
use serde_json::{Value, json};

use crate::books::{LEDGER, impression};
use crate::server::*;
use crate::support::{Finished, Folder, finish};

const PLAN: &str = "
    streams.hits = { time = 'ts', keep = 'forever', fields = { ts = 'time', site = 'string' } }
    rollups.sites = { stream = 'hits', keys = ['site'] }
    rollups.other = { stream = 'hits', keys = ['site'] }
    [sinks.out]
    type = 'files'
    url = 'out'
    rollups = ['sites']";

/// One hit in each of these five-minute windows, counted from 2026-01-05T12:00:00Z.
pub fn hits_in(windows: std::ops::Range<i64>) -> String {
    let time = |window| format_time((1_767_614_400 + window * 300) * 1_000_000_000);
    windows.map(|it| format!("{}\n", json!({ "ts": time(it), "site": format!("s{it}") }))).collect()
}

impl Server<'_> {
    pub fn sink_status(&self, sink: &str) -> Value {
        self.api("GET", "/v1/status").gives(200).json().unwrap()["sinks"][sink].take()
    }
}

fn command(folder: &Folder, server: &Server, arguments: &str) -> Finished {
    folder.bidtally(&format!("{arguments} --api {}", server.api))
}

fn publish(server: &Server, windows: std::ops::Range<i64>) {
    server.post("hits", hits_in(windows)).gives(200);
    server.flush();
}

#[test]
fn a_folder_that_vanished_is_whole_after_a_flush_or_by_itself() {
    let folder = folder_for(PLAN, "");
    let server = Server::start(&folder);
    publish(&server, 0..600);
    assert_eq!(folder.rows("out/sites").len(), 600);

    fs::rename(folder.path("out"), folder.path("first")).unwrap();
    publish(&server, 600..601);
    assert_eq!(folder.rows("out/sites").len(), 601);
    assert!(server.log().contains("sink out has lost sites at "), "{}", server.log());
    assert_eq!(server.sink_status("out")["losses"], 1);

    fs::rename(folder.path("out"), folder.path("second")).unwrap();
    wait_until("it is written with no flush", || folder.files("out/sites").len() == 601);
    server.terminate();

    fs::rename(folder.path("out"), folder.path("third")).unwrap();
    let server = Server::start(&folder);
    wait_until("a start finds the loss", || folder.files("out/sites").len() == 601);
    server.flush();
    assert_eq!(folder.rows("out/sites"), folder.rows("third/sites"));
    command(&folder, &server, "status").exits(0);
}

#[test]
fn what_loaders_and_operators_may_remove_comes_back_only_by_a_resend() {
    for publish_key in ["", "\npublish = 'versions'"] {
        let folder = folder_for(&format!("{PLAN}{publish_key}"), "");
        let server = Server::start(&folder);
        publish(&server, 0..300);
        fs::remove_dir_all(folder.path("out/sites")).unwrap();
        fs::remove_dir_all(folder.path("out/_manifests/sites/date=2026-01-05")).unwrap();
        server.flush();
        assert_eq!(folder.files("out/sites"), [""; 0]);
        assert_eq!(server.sink_status("out")["losses"], 0);

        let period = "--rollup sites --from 2026-01-05T23:00:00Z --to 2026-01-06T01:00:00Z";
        command(&folder, &server, &format!("resend out {period}"))
            .exits(0)
            .says("wrote 24 windows");
        assert_eq!(folder.rows("out/sites").len(), 24);
        fs::remove_dir_all(folder.path("out/sites")).unwrap();
        command(&folder, &server, "resend out").exits(0);
        assert_eq!(folder.rows("out/sites").len(), 300);
    }
}

#[test]
fn a_resend_says_what_is_wrong() {
    let folder = folder_for(PLAN, "");
    let server = Server::start(&folder);
    publish(&server, 0..3);
    let resend = |arguments| command(&folder, &server, &format!("resend {arguments}"));
    resend("absent").exits(2).says("no sink `absent`");
    resend("out --rollup absent").exits(2).says("no rollup `absent`");
    resend("out --rollup other").exits(2).says("does not get the rollup `other`");
    resend("out --from soon").exits(2).says("`from` is a time");
    resend("out --from 2026-01-06 --to 2026-01-05").exits(2).says("`to` is before `from`");
    resend("out --to 2020-01-01").exits(0).says("no stored window");
    resend("out --accept-loss").exits(0).says("no loss to accept");

    fs::rename(folder.path("out"), folder.path("former")).unwrap();
    folder.write("out", "a file is in the way");
    resend("out --to 2026-01-06").exits(1).says("still lacks 3 windows");
    fs::remove_file(folder.path("out")).unwrap();
    server.flush();
    assert_eq!(folder.rows("out/sites").len(), 3);
}

#[test]
fn lost_events_are_a_problem_until_the_loss_is_accepted() {
    let sink = "[sinks.rows]\ntype = 'files'\nurl = 'rows'\nevents = true";
    let folder = folder_for(&format!("{LEDGER}\n{sink}"), "");
    let server = Server::with_campaign(&folder, json!({}));
    let book = |server: &Server, auctions: std::ops::Range<u32>| {
        server.book(auctions.map(|auction| impression(auction, "1")));
        server.flush();
    };
    book(&server, 0..3);
    fs::remove_dir_all(folder.path("rows/ledger.events")).unwrap();
    book(&server, 3..5);
    assert_eq!(server.sink_status("rows")["lost_events"], 0, "a loader may take data files");

    fs::remove_dir_all(folder.path("rows")).unwrap();
    book(&server, 5..6);
    assert!(server.log().contains("has lost booked events, up to 5 "), "{}", server.log());
    server.kill();
    let server = Server::start(&folder);
    let status = command(&folder, &server, "status").exits(1).stdout;
    assert!(status.contains("problem: sink rows: it has lost booked events, up to 5 "), "{status}");
    let metrics = server.api("GET", "/metrics").gives(200).body;
    assert!(String::from_utf8_lossy(&metrics).contains("sink_lost_events{sink=\"rows\"} 5"));

    command(&folder, &server, "resend rows --accept-loss").exits(0).says("up to 5 events");
    book(&server, 6..7);
    assert_eq!(server.sink_status("rows")["lost_events"], 0);
}

#[test]
fn a_run_writes_many_small_windows_once_each() {
    let folder = folder_for(PLAN, "");
    let run = || finish(&mut folder.command("run -c config.toml -"), hits_in(0..700).as_bytes());
    run().exits(0);
    assert_eq!((folder.rows("out/sites").len(), folder.files("out").len()), (700, 1400));
    run().exits(1).says("was written by");
}
