//! Lookups in `run`, `check`, a reload, a replay, a repair and a backup.

use std::fs;

use serde_json::json;

use crate::books::{LEDGER, impression};
use crate::server::*;
use crate::support::Folder;

pub const CONFIG: &str = r#"
[sinks.files]
type = "files"
url = "out"

[lookups.ads]
path = "ads.csv"
key = "ad"
columns = { ad = "string", campaign = "string", bid = "uint" }

[streams.views.fields]
ad = "string"
campaign = { type = "string", expr = "LOOKUP(ads.campaign, ad)" }

[rollups.campaigns]
stream = "views"
keys = ["campaign"]
"#;
pub const VIEW: &str = r#"{"ad": "a"}"#;

pub fn write_ads(folder: &Folder, campaign: &str) {
    folder.write("ads.csv", format!("ad,campaign,bid\na,{campaign},3\nb,other,0\n"));
}

fn folder_with_ads(campaign: &str) -> Folder {
    let folder = folder_for(CONFIG, "threads = 1");
    write_ads(&folder, campaign);
    folder
}

/// The kill comes long before the first timed cut, so only the journal has the request.
fn crash_after_a_view(folder: &Folder) {
    let server = Server::start(folder);
    server.post("views", VIEW).gives(200);
    server.kill();
}

#[test]
fn run_and_check_use_the_file_in_fields_filters_and_measures() {
    let more = "where = 'LOOKUP(ads.bid, ad) IS DISTINCT FROM 0'\n\
                measures = { cost = 'sum(COALESCE(LOOKUP(ads.bid, ad), 100))' }";
    let folder = Folder::with_config(&format!("{CONFIG}{more}"));
    folder.bidtally("check -c config.toml").exits(2).says("cannot read ads.csv");
    write_ads(&folder, "shoes");
    folder.write("views.json", r#"{"ad": "a"} {"ad": "a"} {"ad": "b"} {"ad": "c"} {}"#);
    let report = folder.bidtally("check -c config.toml views.json").exits(0).stdout;
    assert!(report.contains("lookup ads: 2 rows, by ad"), "{report}");
    folder.bidtally("run -c config.toml views.json").exits(0);
    assert_eq!(totals(&folder, "campaigns"), [",200", "shoes,6"]);
}

#[test]
fn a_reload_takes_new_rows_and_refuses_a_bad_file_or_another_meaning() {
    let folder = folder_with_ads("first");
    let server = Server::start(&folder);
    server.post("views", VIEW).gives(200);
    write_ads(&folder, "second");
    assert_eq!(server.hang_up(), None);
    server.post("views", VIEW).gives(200);

    folder.write("ads.csv", "ad,campaign,bid\na,third,1\na,fourth,1\n");
    assert!(server.hang_up().unwrap().contains("ads.csv, line 3: an earlier row"));
    server.post("views", VIEW).gives(200);
    fs::remove_file(folder.path("ads.csv")).unwrap();
    assert!(server.hang_up().unwrap().contains("cannot read ads.csv"));
    server.post("views", VIEW).gives(200);
    write_ads(&folder, "fifth");
    folder.write("config.toml", folder.read("config.toml").replace("ads.campaign", "ads.ad"));
    assert!(server.hang_up().unwrap().contains("changes its meaning"));
    server.post("views", VIEW).gives(200);

    server.flush();
    assert_eq!(totals(&folder, "campaigns"), ["first,1", "second,4"]);
    assert_eq!(folder.files("data/lookups").len(), 1);
}

#[test]
fn replay_uses_the_rows_that_were_in_force() {
    let folder = folder_with_ads("first");
    crash_after_a_view(&folder);
    write_ads(&folder, "second");
    crash_after_a_view(&folder);

    // The file goes, and then the lookup and its rollup leave the config.
    fs::remove_file(folder.path("ads.csv")).unwrap();
    folder.bidtally("serve -c config.toml").exits(2).says("cannot read ads.csv");
    let sink = &CONFIG[..CONFIG.find("[lookups").unwrap()];
    let bare = folder_for(&format!("{sink}[streams.views]"), "threads = 1");
    folder.write("config.toml", bare.read("config.toml"));
    Server::start(&folder).flush();
    assert_eq!(totals(&folder, "campaigns"), ["first,1", "second,1"]);
    assert!(folder.files("data/lookups").is_empty());
}

#[test]
fn a_lost_copy_stops_the_start_until_a_repair() {
    let folder = folder_with_ads("first");
    crash_after_a_view(&folder);
    write_ads(&folder, "second");
    fs::remove_dir_all(folder.path("data/lookups")).unwrap();
    folder.bidtally("serve -c config.toml").exits(1).says(".table is missing");
    let report = folder.bidtally("repair -c config.toml").stdout;
    assert!(report.contains("counted with its file as it is now"), "{report}");
    Server::start(&folder).flush();
    // It is `first` only if a stall let a cut come before the kill.
    let counted = totals(&folder, "campaigns");
    assert!(counted == ["second,1"] || counted == ["first,1"], "{counted:?}");
}

#[test]
fn a_backup_has_the_rows_and_is_restored_under_others() {
    let folder = folder_with_ads("first");
    let server = Server::start(&folder);
    server.post("views", VIEW).gives(200);
    folder.bidtally(&format!("backup --api {} copy", server.api)).exits(0);
    server.kill();
    assert_eq!(folder.files("copy/lookups").len(), 1);

    write_ads(&folder, "second");
    folder.write("config.toml", format!("{}\ndata_dir = 'copy'", folder.read("config.toml")));
    let server = Server::start(&folder);
    server.post("views", VIEW).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "campaigns"), ["first,1", "second,1"]);
}

#[test]
fn the_ledger_replays_its_log_with_the_rows_that_were_in_force() {
    let more = "[lookups.fees]\npath = 'fees.csv'\nkey = 'id'\n\
                columns = { id = 'string', fee = 'uint' }\n\
                [rollups.fees]\nstream = 'ledger'\nkeys = ['campaign']\n\
                measures = { fees = 'sum(LOOKUP(fees.fee, campaign))' }";
    let folder = folder_for(&format!("{LEDGER}{more}"), "threads = 1");
    folder.write("fees.csv", "id,fee\nc1,3\n");
    let server = Server::with_campaign(&folder, json!({}));
    server.book([impression(1, "1")]);
    server.kill();
    folder.write("fees.csv", "id,fee\nc1,40\n");
    let server = Server::start(&folder);
    server.book([impression(2, "1")]);
    server.flush();
    assert_eq!(totals(&folder, "fees"), ["c1,43"]);
}
