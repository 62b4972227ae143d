//! What `bidtally run` leaves in a `files` sink, and what it refuses to overwrite.

use std::fs;

use sha2::{Digest, Sha256};

use crate::run::{VIEWS, view};
use crate::support::Folder;

const DATA: &str = "out/sites/date=2026-01-05/20260105T120000Z-p000.csv";
const MANIFEST: &str = "out/_manifests/sites/date=2026-01-05/20260105T120000Z-p000.json";

#[test]
fn a_window_is_a_data_file_and_a_manifest_beside_the_config() {
    let folder = Folder::with_config("");
    folder.write("job/views.toml", VIEWS);
    folder.write("log", view("12:00:00", "a") + &view("12:01:00", "b"));
    folder.bidtally("run -c job/views.toml log").exits(0);
    let [manifest, data] = [MANIFEST, DATA].map(|name| format!("job/{name}"));
    assert_eq!(folder.files("job/out"), [manifest.as_str(), &data]);

    let manifest = folder.read_json(&manifest);
    let digest = Sha256::digest(folder.read(&data));
    assert_eq!(manifest["sha256"], digest.iter().map(|b| format!("{b:02x}")).collect::<String>());
    assert_eq!(manifest["file"], data["job/out/".len()..]);
    assert_eq!([&manifest["revision"], &manifest["rows"]], [1, 2]);
    assert_eq!(manifest["closed"], true);
}

#[test]
fn a_window_that_has_not_ended_is_published_as_open() {
    let folder = Folder::with_config(VIEWS);
    folder.write("log", r#"{"at": "2099-01-01T00:00:00Z"}"#);
    folder.bidtally("run -c config.toml --at 2099-01-01T00:00:00Z log").exits(0);
    assert_eq!(folder.read_json(&folder.files("out/_manifests")[0])["closed"], false);
}

#[test]
fn one_taken_window_stops_all_until_replace_is_given() {
    let first_sink = "[sinks.first]\ntype = 'files'\nurl = 'first'\nformat = 'ndjson'\n";
    let folder = Folder::with_config(VIEWS);
    folder.write("both.toml", format!("{first_sink}{VIEWS}"));
    folder.write("old", view("12:00:00", "old"));
    folder.write("new", view("11:00:00", "new") + &view("12:00:00", "new"));
    folder.bidtally("run -c config.toml old").exits(0);

    let refused = folder.bidtally("run -c both.toml new").exits(1);
    refused.says("sink `csv`").says(MANIFEST).says("--replace");
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,old,1"]);
    assert!(!folder.path("first").exists());

    folder.bidtally("run -c both.toml --replace new").exits(0);
    assert_eq!(folder.rows("out"), ["2026-01-05T11:00:00Z,new,1", "2026-01-05T12:00:00Z,new,1"]);
    let revision = |name: &str| folder.read_json(name)["revision"].clone();
    assert_eq!([revision(MANIFEST), revision(&MANIFEST.replace("T12", "T11"))], [2, 1]);
    assert_eq!(
        folder.read("first/sites/date=2026-01-05/20260105T120000Z-p000.ndjson"),
        "{\"window_start\":\"2026-01-05T12:00:00Z\",\"site\":\"new\",\"count\":1}\n"
    );
}

#[test]
fn versions_are_added_and_never_replaced() {
    let folder = Folder::with_config(&format!("{VIEWS}publish = 'versions'"));
    let version = |number| DATA.replace(".csv", &format!("-r{number}.csv"));
    for site in ["a", "b"] {
        folder.write("log", view("12:00:00", site));
        folder.bidtally("run -c config.toml --replace log").exits(0);
    }
    assert_eq!(folder.files("out"), [MANIFEST, &version(1), &version(2)]);
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,a,1", "2026-01-05T12:00:00Z,b,1"]);

    // A loader takes the files, and the manifest still stands for them.
    fs::remove_dir_all(folder.path("out/sites")).unwrap();
    folder.bidtally("run -c config.toml log").exits(1);
    folder.bidtally("run -c config.toml --replace log").exits(0);
    assert_eq!(folder.files("out"), [MANIFEST, &version(3)]);
}

#[test]
fn a_sink_that_cannot_be_written_is_named() {
    let folder = Folder::with_config(VIEWS);
    folder.write("log", view("12:00:00", "a"));
    folder.write("out", "a file in the way");
    folder.bidtally("run -c config.toml log").exits(1).says("sink `csv`").says("Not a directory");
}
