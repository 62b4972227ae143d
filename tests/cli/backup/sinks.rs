//! A restored node, and a sink that the original wrote to after the backup.

use std::fs;

use serde_json::json;

use super::{back_up, restore};
use crate::books::lines;
use crate::server::*;
use crate::support::Folder;

const SITES: &str = "
    streams.hits = { time = 'ts', keep = 'forever', fields = { ts = 'time', site = 'string' } }
    rollups.sites = { stream = 'hits', keys = ['site'], measures = { hits = 'count(*)' } }
    sinks.files = { type = 'files', url = 'out' }";

/// Each site has a window of its own.
fn hit(server: &Server, sites: &str) {
    let record = |site: char| {
        let ts = format!("2026-01-05T0{}:00:00Z", site as u8 - b'a');
        json!({ "ts": ts, "site": site })
    };
    server.post("hits", lines(sites.chars().map(record))).gives(200);
}

/// The folder's config counts `hits` by site, and `published` gives its sink's `SITE,HITS`.
pub fn a_restored_node_keeps_fuller_windows(folder: &Folder, published: impl Fn() -> Vec<String>) {
    let server = Server::start(folder);
    hit(&server, "abc");
    server.flush();
    hit(&server, "bc");
    back_up(folder, &server, "first").exits(0);
    back_up(folder, &server, "second").exits(0);
    hit(&server, "bbcccd");
    server.flush();
    server.kill();
    fs::remove_dir_all(folder.path("data")).unwrap();
    assert_eq!(published(), ["a,1", "b,4", "c,5", "d,1"]);

    // It goes on with a window that the original left alone, and starts a new one.
    let server = restore(folder, "first", "");
    assert!(server.log().contains("restored a backup of"), "{}", server.log());
    hit(&server, "ae");
    server.flush();
    assert_eq!(published(), ["a,2", "b,4", "c,5", "d,1", "e,1"]);

    // Now each side has records that the other lacks, and somebody must choose.
    hit(&server, "cd");
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "--replace");
    folder.bidtally(&format!("status --api {}", server.api)).exits(1);
    server.kill();
    assert_eq!(published(), ["a,2", "b,4", "c,5", "d,1", "e,1"]);
    let server = restore(folder, "first", "--replace");
    server.flush();
    assert_eq!(published(), ["a,2", "b,4", "c,3", "d,1", "e,1"]);

    // A copy of a restored folder knows the windows of both of its forebears.
    back_up(folder, &server, "third").exits(0);
    server.kill();
    let server = restore(folder, "third", "");
    hit(&server, "e");
    server.flush();
    hit(&server, "b");
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "--replace");
    server.kill();
    assert_eq!(published(), ["a,2", "b,4", "c,3", "d,1", "e,2"]);

    // Sending all that was lost again, under --replace, mends everything.
    let server = restore(folder, "second", "--replace");
    hit(&server, "bbcccd");
    hit(&server, "aecdeb");
    server.flush();
    assert_eq!(published(), ["a,2", "b,5", "c,6", "d,2", "e,2"]);
}

#[test]
fn a_restored_node_keeps_fuller_files() {
    let folder = folder_for(SITES, "");
    a_restored_node_keeps_fuller_windows(&folder, || totals(&folder, "sites"));
}

#[test]
fn windows_that_closed_after_the_backup_are_not_emptied() {
    let folder = folder_for(&format!("{HITS}window = '1s'\ndelay = '10ms'"), "");
    let manifests = || {
        let names = folder.files("out/_manifests").into_iter();
        names.filter(|name| name.ends_with(".json")).map(|name| folder.read_json(&name))
    };
    let server = Server::start(&folder);
    back_up(&folder, &server, "copy").exits(0);
    server.post("hits", r#"{"site": "a"}"#).gives(200);
    wait_until("its window is published", || manifests().any(|it| it["rows"] == 1));
    server.kill();
    let original = manifests().next().unwrap()["writer"].take();

    let server = restore(&folder, "copy", "--replace");
    wait_until("it closes a window", || manifests().any(|it| it["writer"] != original));
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,1"]);
    // A topic's readers keep the highest revision, so the restored node's must be that.
    let mut restored = manifests().filter(|it| it["writer"] != original);
    assert!(restored.all(|it| it["revision"].as_u64() > Some(1 << 50)));
}
