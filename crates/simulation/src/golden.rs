//! A data folder of each released format, as a crash left it, must open whole in every later build.

use std::fs;
use std::path::{Path, PathBuf};

use bidtally_engine::Payload;
use bidtally_store::{Disk, read_all};

use crate::recorder::Got;
use crate::{HOUR, MINUTE, NOON, Site, config, request};

const CONFIG: &str = r#"
    streams.views.fields = { site = "string", user = "uint", price = "decimal" }

    [rollups.sites]
    stream = "views"
    keys = ["site"]
    [rollups.sites.measures]
    views = "count(*)"
    spend = "sum(price)"
    top = "max(price)"
    users = "count(DISTINCT user)"
    reach = "approx_count_distinct(user)"
"#;
const NEWS: &str = r#"{"site":"news","user":1,"price":1.5} {"site":"news","user":2,"price":0.25}"#;

const VERSIONS: [&str; 2] = ["data-v1", "data-v2"];
const LATEST: &str = VERSIONS[VERSIONS.len() - 1];

fn golden_folder(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(version)
}

/// A published window, a merged sorted run, a checkpoint, a stored key, and a journal with a key
/// and a query.
fn crashed_site() -> Site {
    let mut site = Site::new(CONFIG);
    let mut node = site.start();
    site.post(&mut node, NEWS);
    site.run_for(&mut node, 7 * MINUTE, MINUTE);
    node.send(0, &request(0, NEWS, Some("stored")), site.now).unwrap();
    node.flush(site.now).unwrap();
    node.window_store.tick(site.now, 0).unwrap();
    node.send(0, &request(0, NEWS, Some("journalled")), site.now).unwrap();
    let query = bidtally_engine::Request {
        stream: 0,
        payload: Payload::Query(b"site=sport&user=3"),
        key: None,
    };
    node.send(0, &query, site.now).unwrap();
    site
}

/// Each file by its path in the data folder, less any reserved zeros at its end.
fn files_of(site: &Site) -> Vec<(PathBuf, Vec<u8>)> {
    let files = site.disk.files().into_iter().map(|path| {
        let mut bytes = read_all(&site.disk, &path).unwrap();
        while path.extension().is_some_and(|extension| extension == "log")
            && bytes.last() == Some(&0)
        {
            bytes.pop();
        }
        (path.strip_prefix("data").unwrap().to_owned(), bytes)
    });
    files.collect()
}

fn golden_files(version: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries(golden_folder(version)).flat_map(entries).collect();
    paths.sort();
    let file = |path: PathBuf| {
        (path.strip_prefix(golden_folder(version)).unwrap().into(), fs::read(path).unwrap())
    };
    paths.into_iter().map(file).collect()
}

/// If this fails, the format has changed: raise its version, keep the old folder, and add a new
/// one.
#[test]
fn this_build_writes_the_golden_folder() {
    let files = files_of(&crashed_site());
    if std::env::var_os("BIDTALLY_WRITE_GOLDEN").is_some() {
        for (path, bytes) in &files {
            fs::create_dir_all(golden_folder(LATEST).join(path).parent().unwrap()).unwrap();
            fs::write(golden_folder(LATEST).join(path), bytes).unwrap();
        }
    }
    assert!(files == golden_files(LATEST), "the data folder's bytes differ from the golden ones");
}

fn site_from(version: &str) -> Site {
    let site = Site { now: NOON + 8 * MINUTE, seed: 77, ..Site::new(CONFIG) };
    for (path, bytes) in golden_files(version) {
        let path = Path::new("data").join(path);
        site.disk.create_folder(path.parent().unwrap()).unwrap();
        let reserved = vec![0; if path.extension().unwrap() == "log" { 128 } else { 0 }];
        site.disk.create(&path).unwrap().write_at(0, &[bytes, reserved].concat()).unwrap();
    }
    site
}

#[test]
fn a_rollup_that_is_added_to_a_golden_folder_lacks_its_past() {
    for version in VERSIONS {
        let added = "[rollups.added]\nstream = 'views'\nkeys = []\nwindow = '1h'";
        let mut site = Site { config: config(&format!("{CONFIG}{added}")), ..site_from(version) };
        let mut node = site.start();
        site.run_for(&mut node, 2 * HOUR, HOUR);
        assert_eq!([0, 1].map(|hour| site.coverage("added", hour)), [(0, false), (0, true)]);
        assert_eq!(site.sinks[0].get().coverage[&("sites".into(), NOON + 5 * MINUTE)], (5, true));
    }
}

#[test]
fn the_golden_folders_open_whole() {
    VERSIONS.map(site_from).into_iter().for_each(check_whole);
}

fn check_whole(mut site: Site) {
    site.sinks.push(Default::default());
    let mut node = site.start();
    // Stands for what the first sink was sent before the crash, which it would otherwise have lost.
    let sent = Got { writer: node.window_store.writer().into(), number: 1, ..Got::default() };
    for window in [NOON, NOON + 5 * MINUTE] {
        site.sinks[0].get().windows.insert(("sites".into(), window), sent.clone());
    }
    for key in ["stored", "journalled"] {
        let receipt = node.send(0, &request(0, "{}", Some(key)), site.now).unwrap();
        assert_eq!((receipt.accepted, receipt.repeated), (2, true));
    }
    node.flush(site.now).unwrap();
    assert_eq!(site.sinks[0].window("sites", NOON), Some(sent), "it had been delivered");
    assert_eq!(site.sinks[1].lines("sites", NOON), ["news=2,1.75,1.5,2,2"]);
    assert_eq!(site.rows(NOON + 5 * MINUTE), ["news=4,3.5,1.5,2,2", "sport=1,,,1,1"]);
    assert_eq!(site.sinks[0].window("sites", NOON + 5 * MINUTE).unwrap().number, 2);
}
