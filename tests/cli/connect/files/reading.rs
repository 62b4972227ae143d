//! What the source does with objects that are odd, huge, damaged, changed or gone.

use std::fs;

use serde_json::Value;

use super::super::suite::eventually;
use super::place::{Bucket, drop_in, gzip};
use crate::server::{Server, folder_for, totals};
use crate::support::Folder;

const FOLDER: &str = "url = 'in'\nsettle = '0s'";

/// Counts by `site`, and by `_file` under the rollup `files`.
fn folder(format: &str, keys: &str) -> Folder {
    let plan = format!(
        "sinks.out = {{ type = 'files', url = 'out' }}\n\
         streams.hits = {{ format = '{format}', fields.site = 'string' }}\n\
         rollups.sites = {{ stream = 'hits', keys = ['site'] }}\n\
         rollups.files = {{ stream = 'hits', keys = ['_file'] }}\n\
         [sources.in]\ntype = 'files'\nstream = 'hits'\npoll_every = '10ms'\n{keys}"
    );
    let folder = folder_for(&plan, "threads = 1");
    fs::create_dir(folder.path("in")).unwrap();
    folder
}

fn serve(folder: &Folder) -> Server<'_> {
    let mut command = folder.command("serve -c config.toml");
    Server::start_as(folder, command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true"))
}

#[track_caller]
fn wait_for(server: &Server, what: &str, holds: impl Fn(&Value) -> bool) {
    eventually(what, || {
        let status = &server.get("status")["sources"]["in"];
        if holds(status) { Ok(()) } else { Err(status.to_string()) }
    });
}

#[track_caller]
fn expect_error(server: &Server, part: &str) {
    wait_for(server, part, |status| status["error"].as_str().is_some_and(|it| it.contains(part)));
}

#[track_caller]
fn expect(folder: &Folder, server: &Server, rollup: &str, expected: &[&str]) {
    eventually("the totals agree", || {
        server.flush();
        let mut found = totals(folder, rollup);
        found.retain(|row| !row.starts_with("tick"));
        if found == expected { Ok(()) } else { Err(format!("{found:?}\n{}", server.log())) }
    });
}

/// Returns once the source has been through two whole polls.
fn let_poll(folder: &Folder, server: &Server) {
    for _ in 0..3 {
        let name = format!("tick{}.csv", fastrand::u64(..));
        drop_in(folder, &format!("in/{name}"), "site\ntick\n");
        eventually("a poll ends", || {
            server.flush();
            let is_read = totals(folder, "files").contains(&format!("{name},1"));
            is_read.then_some(()).ok_or_else(|| server.log())
        });
    }
}

#[test]
fn json_in_any_shape_is_cut_between_records() {
    let folder = folder("json", FOLDER);
    let many = |record: &str, between: &str| vec![record; 30_000].join(between);
    let utf16: Vec<_> = format!("\u{feff}{}", many("{\"site\":\"ä\"}", "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let array = format!("[{}]", many("{\"site\":\"one line\"}", ","));
    let pretty = format!("[\n{}\n]\n", many("  {\n    \"site\": \"pretty\"\n  }", ",\n"));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut zlib, pretty.as_bytes()).unwrap();
    folder.write("in/utf16.json", utf16);
    folder.write("in/a/b/array.zst", zstd::encode_all(array.as_bytes(), 1).unwrap());
    folder.write("in/pretty", zlib.finish().unwrap());
    let server = serve(&folder);
    expect(&folder, &server, "sites", &["one line,30000", "pretty,30000", "ä,30000"]);
    expect(&folder, &server, "files", &["array.zst,30000", "pretty,30000", "utf16.json,30000"]);
    assert_eq!(server.get("status")["streams"]["hits"]["rejected"], 0);
}

#[test]
fn an_access_log_is_cut_between_lines() {
    let folder = folder("access_log", FOLDER);
    let config = folder.read("config.toml");
    let field = "site = { type = 'string', path = 'request?site' }";
    folder.write("config.toml", config.replace("site = 'string'", field));
    let line =
        r#"127.0.0.1 - - [05/Jan/2026:12:00:00 +0000] "GET /?site=a HTTP/1.1" 204 0 "-" "-""#;
    folder.write("in/access.log.gz", gzip(format!("{line}\n").repeat(10_000)));
    let server = serve(&folder);
    expect(&folder, &server, "sites", &["a,10000"]);
    assert_eq!(server.get("status")["streams"]["hits"]["rejected"], 0);
}

/// Kills the server inside an object that takes several deliveries and, in a bucket, requests.
fn count_across_kills(keys: &str, put: impl Fn(&Folder, Vec<u8>)) {
    const ROWS: u64 = 240_000;
    let folder = folder("csv", keys);
    let mut random = fastrand::Rng::with_seed(1);
    let row =
        |row| format!("\"two\nlines {:x}{:x}\";s{}\n", random.u128(..), random.u128(..), row % 2);
    put(&folder, gzip(format!("note;site\n{}", String::from_iter((0..ROWS).map(row)))));
    for _ in 0..3 {
        let server = serve(&folder);
        wait_for(&server, "it reads", |it| {
            it["records"].as_u64() > Some(0) || it["lag"]["items"] == 0
        });
        server.kill();
    }
    let server = serve(&folder);
    wait_for(&server, "it has caught up", |status| status["lag"]["items"] == 0);
    expect(&folder, &server, "sites", &["s0,120000", "s1,120000"]);
    assert!(server.get("status")["sources"]["in"]["records"].as_u64() < Some(ROWS));
}

#[test]
fn a_kill_inside_a_file_neither_skips_nor_repeats() {
    count_across_kills(FOLDER, |folder, bytes| folder.write("in/huge.csv.gz", bytes));
}

#[test]
fn a_kill_inside_an_object_neither_skips_nor_repeats() {
    let bucket = Bucket::new();
    count_across_kills(&bucket.keys("in"), |folder, bytes| {
        assert!(bytes.len() > 8 << 20);
        bucket.put(folder, "in/a b+%41/huge.csv.gz", bytes);
        bucket.put(folder, "in/_temporary/0.csv", "site\nhidden\n");
        bucket.put(folder, "input.csv", "site\noutside\n");
    });
}

#[test]
fn hidden_temporary_and_unmatched_names_are_skipped() {
    let folder = folder("csv", &format!("{FOLDER}\nglob = ['*.csv*', 'logs/**/*.txt']"));
    let skipped =
        [".a.csv", "_SUCCESS.csv", ".git/a.csv", "a.csv.tmp", "a.csv.PART", "a.csv~", "a.txt"];
    for name in skipped.into_iter().chain(["z.csv", "logs/x/y/b.txt"]) {
        folder.write(&format!("in/{name}"), "site\na\n");
    }
    let server = serve(&folder);
    let_poll(&folder, &server);
    fs::rename(folder.path("in/a.csv.tmp"), folder.path("in/a.csv")).unwrap();
    expect(&folder, &server, "files", &["a.csv,1", "b.txt,1", "z.csv,1"]);
}

#[test]
fn a_file_that_has_not_settled_only_shows_as_lag() {
    let folder = folder("csv", "url = 'in'\nsettle = '1h'");
    let server = serve(&folder);
    for (name, waiting) in [("in/a.csv", 1), ("in/b.csv", 2)] {
        folder.write(name, "site\na\n");
        wait_for(&server, "it lags", |status| status["lag"]["items"] == waiting);
    }
    let status = &server.get("status")["sources"]["in"];
    assert!(status["records"] == 0 && status["lag"]["seconds"].as_f64() > Some(0.0), "{status}");
}

#[test]
fn a_damaged_object_blocks_no_other_and_is_read_on_once_mended() {
    let folder = folder("csv", FOLDER);
    let whole =
        gzip(format!("n,site\n{}", String::from_iter((0..200_000).map(|n| format!("{n},a\n")))));
    folder.write("in/cut.csv.gz", &whole[..whole.len() / 2]);
    folder.write("in/other.csv", "name\nx\n");
    folder.write("in/whole.csv", "site\nb\n");
    let server = serve(&folder);
    expect_error(&server, "cut.csv.gz: cannot inflate");
    expect_error(&server, "other.csv: the header has no column `site`");
    wait_for(&server, "the good part is read", |status| status["records"].as_u64() > Some(1));

    drop_in(&folder, "in/cut.csv.gz", whole);
    fs::remove_file(folder.path("in/other.csv")).unwrap();
    wait_for(&server, "the error clears", |status| status["error"].is_null());
    expect(&folder, &server, "sites", &["a,200000", "b,1"]);
}

#[test]
fn what_is_added_counts_and_what_is_overwritten_is_reported() {
    for (keys, expected) in
        [("", &["a,1", "b,1"][..]), ("on_overwrite = 'read'", &["a,1", "b,1", "c,3"])]
    {
        let folder = folder("csv", &format!("{FOLDER}\n{keys}"));
        let server = serve(&folder);
        for (text, counted) in [("site\na\n", 1), ("site\na\n", 1), ("site\na\nb\n", 2)] {
            drop_in(&folder, "in/log.csv", text);
            let_poll(&folder, &server);
            expect(&folder, &server, "sites", &expected[..counted]);
        }
        drop_in(&folder, "in/log.csv", "site\nc\nc\nc\n");
        if keys.is_empty() {
            expect_error(&server, "log.csv: it was overwritten");
        }
        expect(&folder, &server, "sites", expected);
    }
}

#[test]
fn a_name_that_was_deleted_may_come_back_with_other_content() {
    let folder = folder("csv", FOLDER);
    let server = serve(&folder);
    for text in ["site\na\n", "site\na\n", "site\nb\n"] {
        drop_in(&folder, "in/batch.csv", text);
        let_poll(&folder, &server);
        fs::remove_file(folder.path("in/batch.csv")).unwrap();
        let_poll(&folder, &server);
    }
    expect(&folder, &server, "sites", &["a,1", "b,1"]);
}

#[test]
fn a_deleted_file_is_forgotten_but_not_one_that_is_out_of_reach() {
    let folder = folder("csv", &format!("{FOLDER}\nforget_after = '0s'"));
    let rename = |from, to| fs::rename(folder.path(from), folder.path(to)).unwrap();
    folder.write("in/a.csv", "site\na\n");
    let server = serve(&folder);
    expect(&folder, &server, "sites", &["a,1"]);

    rename("in", "unmounted");
    expect_error(&server, "cannot list");
    // A writer that knows no better fills the bare mount point.
    let_poll(&folder, &server);
    rename("in", "mount point");
    rename("unmounted", "in");
    let_poll(&folder, &server);
    expect(&folder, &server, "sites", &["a,1"]);

    rename("in/a.csv", "a.csv");
    let_poll(&folder, &server);
    rename("a.csv", "in/a.csv");
    expect(&folder, &server, "sites", &["a,2"]);
}
