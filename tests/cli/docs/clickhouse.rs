//! Runs the manual's SQL in ClickHouse, on the files that a server, a run and a cluster publish.

use std::fs;
use std::process::Command;

use super::{blocks_of, folder_of};
use crate::server::{Expect, Server};
use crate::support::{Finished, Folder, finish};

const PAGE: &str = "docs/how-to/clickhouse.md";

/// The page's blocks of SQL.
struct Statements {
    create: String,
    load: String,
    query: String,
}

impl Statements {
    fn read() -> Self {
        let blocks = blocks_of(PAGE).into_iter().filter(|block| block.language == "sql");
        let texts: Vec<_> = blocks.map(|block| block.text).collect();
        let [create, load, query] = texts.try_into().unwrap();
        Self { create, load, query }
    }

    /// Loads, and gives the rows of the page's query.
    fn totals(&self, folder: &Folder) -> Vec<String> {
        let printed = clickhouse(folder, &format!("{}{}", self.load, self.query)).exits(0).stdout;
        printed.lines().map(|row| row.replace('"', "")).collect()
    }
}

fn clickhouse(folder: &Folder, sql: &str) -> Finished {
    let mut python = Command::new(bidtally_testbed::chdb().unwrap());
    python.args(["-c", include_str!("clickhouse.py")]).current_dir(folder.path(""));
    finish(&mut python, sql.as_bytes())
}

/// A win at a price of 1,000, which is a revenue of 1. `site` is JSON.
fn win(hour: u32, site: &str) -> String {
    format!("{{\"ts\": \"2025-06-02T{hour}:00:00Z\", \"site\": {site}, \"price\": 1000}}\n")
}

#[test]
fn clickhouse_follows_revisions_that_are_late_skipped_repeated_or_drop_rows() {
    let (folder, sql) = (folder_of(PAGE), Statements::read());
    let server = Server::start(&folder);
    let publish = |records: &[String]| {
        server.post("wins", records.concat()).gives(200);
        server.flush();
    };
    // There is no file yet.
    clickhouse(&folder, &format!("{}{}", sql.create, sql.load)).exits(0);
    publish(&[win(12, "\"a\""), win(12, "\"b\""), win(12, "null"), win(13, "\"a\"")]);
    assert_eq!(sql.totals(&folder), ["a,2,2", "b,1,1", "\\N,1,1"]);

    // Two late revisions, of which a load meets only the second, and stops before its end.
    publish(&[win(12, "\"a\"")]);
    publish(&[win(12, "\"c\"")]);
    let (unfinished, _) = sql.load.split_once("-- Readers").unwrap();
    let meanwhile = clickhouse(&folder, &format!("{unfinished}{}", sql.query)).exits(0).stdout;
    assert_eq!(meanwhile, "\"a\",2,2\n\"b\",1,1\n\\N,1,1\n");
    for _ in 0..2 {
        assert_eq!(sql.totals(&folder), ["a,3,3", "b,1,1", "c,1,1", "\\N,1,1"]);
    }
    server.terminate();

    // Loaded files may go. A recount then drops three of the first hour's rows.
    let remove_files = || {
        folder.files("out/sites").iter().for_each(|it| fs::remove_file(folder.path(it)).unwrap());
    };
    remove_files();
    folder.write("recount.json", win(12, "\"b\"").repeat(5));
    let recount = || folder.bidtally("run -c config.toml --replace recount.json").exits(0);
    recount();
    assert_eq!(sql.totals(&folder), ["a,1,1", "b,5,5"]);
    assert_eq!(clickhouse(&folder, "SELECT count() FROM sites_rows FINAL").stdout, "2\n");

    // A file that goes before it is loaded fails the load, and the view stays as it was.
    folder.write("recount.json", win(12, "\"b\"").repeat(6));
    recount();
    remove_files();
    clickhouse(&folder, &sql.load).exits(1).says("rows are missing");
    assert_eq!(clickhouse(&folder, &sql.query).stdout, "\"a\",1,1\n\"b\",5,5\n");
}

#[cfg(feature = "kafka")]
#[test]
fn clickhouse_takes_a_clusters_window_only_with_all_its_parts() {
    use crate::cluster::harness::{BOTH, Cluster};

    let (cluster, sql) = (Cluster::new(&folder_of(PAGE).read("sites.toml")), Statements::read());
    let (folder, mut node) = (&cluster.folder, cluster.start("a", BOTH));
    cluster.wait_until_serving(&[&node]);
    let sites = 'a'..='p';
    let wins: String = sites.clone().map(|site| win(12, &format!("\"{site}\""))).collect();
    let mut expected: Vec<_> = sites.map(|site| format!("{site},1,1")).collect();
    node.post("wins", wins).gives(200);
    node.flush();
    clickhouse(folder, &sql.create).exits(0);
    assert_eq!(sql.totals(folder), expected);

    // A late record revises one part, and the others keep their lower revisions.
    node.post("wins", win(12, "\"a\"")).gives(200);
    node.flush();
    node.stop();
    expected[0] = "a,2,2".into();
    assert_eq!(sql.totals(folder), expected);

    let part = folder.path("out/_manifests/sites/date=2025-06-02/20250602T120000Z-p001.json");
    fs::rename(&part, folder.path("aside")).unwrap();
    assert_eq!(sql.totals(folder), [""; 0]);
    fs::rename(folder.path("aside"), &part).unwrap();
    assert_eq!(sql.totals(folder), expected);

    // A run puts one part in the place of four.
    folder.write("recount.json", win(12, "\"z\"").repeat(17));
    folder.bidtally("run -c config.toml --replace recount.json").exits(0);
    assert_eq!(sql.totals(folder), ["z,17,17"]);
}
