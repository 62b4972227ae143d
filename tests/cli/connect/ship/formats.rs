//! What is in the files: CSV, access logs, and things that cannot be shipped.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::json;

use super::*;

#[test]
fn csv_keeps_each_files_header_and_name_across_batches_and_restarts() {
    let fields =
        "{ n = 'uint', id = { type = 'string', expr = \"_file || ' ' || CAST(n AS string)\" } }";
    let site = Site::new(&(PLAN.replace("{ id = \"string\" }", fields) + "format = 'csv'"), "");
    site.append("a.csv", "n,note\n1,x\n2,\"two\n");
    site.append("b.csv", "note;n\nx;3\n");
    let (server, shipper) = (site.serve(), site.ship("logs/* --copy-wait 1h"));
    site.counts(&server, ["a.csv 1", "b.csv 3"]);
    shipper.kill();
    site.append("a.csv", "lines\"\n");
    site.append("b.csv", "y;4\n");
    let _shipper = site.ship("logs/*");
    site.counts(&server, ["a.csv 1", "a.csv 2", "b.csv 3", "b.csv 4"]);
    assert_eq!(server.get("status")["sources"]["logs"]["records"], 4);
}

#[test]
fn csv_rows_with_no_header_are_each_rejected_and_shown_as_text() {
    let site = Site::new(&(PLAN.to_owned() + "format = 'csv'"), "");
    site.append("a.csv", "x,1\ny,2\nz,3\n");
    let (server, _shipper) = (site.serve(), site.ship("logs/*"));
    let rejected = || server.get("status")["streams"]["hits"]["rejected"] == 3;
    crate::server::wait_until("the rows are rejected", rejected);
    assert_eq!(server.get("streams/hits/rejects")["rejects"][0]["record"], "x,1\ny,2\nz,3\n");
}

#[test]
fn a_logged_win_notice_becomes_a_ledger_event() {
    let example = include_str!("../../../../examples/access-log.toml");
    let site = Site::new(&example.replace("pixels", "hits"), "");
    let server = Server::with_campaign(&site.folder, json!({}));
    let _shipper = site.ship("logs/access.log*");
    for path in ["win?price=2.5&", "impression?"] {
        let request = format!("GET /{path}campaign=c1&auction=a1 HTTP/1.1");
        let line =
            format!("10.0.0.1 - - [05/Jan/2025:12:00:00 +0000] \"{request}\" 204 0 \"-\" \"-\"");
        site.append("access.log", line + "\n");
    }
    eventually("both lines are counted", || {
        let source = &server.get("status")["sources"]["logs"];
        if source["records"] == 2 { Ok(()) } else { Err(source.to_string()) }
    });
    server.has_totals(json!({ "wins": 1, "impressions": 1, "spend": "0.0025" }));
}

#[test]
fn an_overlong_line_and_a_compressed_file_are_skipped_and_named() {
    let site = Site::new(PLAN, "");
    let padded = |id, bytes| format!("{{\"id\":\"{id}\",\"pad\":\"{}\"}}\n", "x".repeat(bytes));
    site.append("app.log", padded(0, 900_000) + &padded(99, 3_000_000) + &lines(1..3));
    site.append("app.log.2.zst", zstd::encode_all(lines(50..60).as_bytes(), 1).unwrap());
    let (server, _shipper) = (site.serve(), site.ship("logs/*"));
    site.counts(&server, 0..3);
    site.logs("app.log: skipping the line at byte 900020");
    site.logs("skipping app.log.2.zst, which is compressed with zstd");
    assert_eq!(server.get("status")["sources"]["logs"]["records"], 3);
}

#[test]
fn an_unreadable_file_holds_up_no_other_and_is_read_once_it_can_be() {
    const NOBODY: u32 = 65_534;
    let site = Site::new(PLAN, "");
    let allow = |path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    site.append("open.log", lines(0..2));
    site.append("shut.log", lines(2..4));
    allow(site.folder.path(""), 0o777);
    allow(site.path("shut.log"), 0o000);

    // Root can read anything, and another user may not reach the binary where it was built.
    let (built, program) = (env!("CARGO_BIN_EXE_bidtally"), site.folder.path("bidtally"));
    fs::hard_link(built, &program).or_else(|_| fs::copy(built, &program).map(drop)).unwrap();
    let mut ship = Command::new(program);
    ship.args(site.command("--stream hits --state state logs/*").get_args());
    if rustix::process::geteuid().is_root() {
        ship.uid(NOBODY).gid(NOBODY);
    }
    let server = site.serve();
    let _shipper = Shipper::start(&site.folder, ship.current_dir(site.folder.path("")));
    site.counts(&server, 0..2);
    site.logs("cannot read logs/shut.log: Permission denied");
    allow(site.path("shut.log"), 0o644);
    site.counts(&server, 0..4);
}
