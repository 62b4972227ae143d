//! The `postgres` source.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use super::start;
use crate::connect::sql::{Database, check};
use crate::connect::suite::{self, Case, Connector, Fault, eventually};
use crate::server::{HITS, Server, folder_for, totals, wait_until};
use crate::support::Folder;

const TRANSACTION: &str = "txid xid8 NOT NULL DEFAULT pg_current_xact_id()";

struct Table(Database);

impl Connector for Table {
    fn create(&mut self, _: &Case) -> String {
        self.0.sql(&format!(
            "CREATE TABLE hits (id bigserial PRIMARY KEY, {TRANSACTION}, \
                 ts bigint, site text, slot numeric, price numeric); \
             CREATE INDEX ON hits (txid, id); CREATE TABLE keyless ({TRANSACTION})"
        ));
        format!("{}table = 'hits'\npoll_every = '20ms'\n", self.0.keys(&self.0.url()))
    }

    fn faults(&mut self, case: &Case, table: &str) -> Vec<Fault> {
        let mut faults = self.0.faults(case, table);
        faults.extend([
            Fault::new(table.replace("'hits'", "'x\"; --'"), "there is no table \"x\"\"; --\""),
            Fault::new(table.replace("'hits'", "'keyless'"), "needs a primary key"),
            Fault::new(format!("{table}column = 'tx'"), "has no column \"tx\""),
            Fault::new(format!("{table}column = 'id'"), "is bigint, not xid8"),
        ]);
        faults
    }

    fn outage(&mut self, case: &Case, while_down: &mut dyn FnMut()) {
        self.0.outage(case, while_down);
    }
}

impl suite::Source for Table {
    fn produce(&mut self, _: &Case, records: &[String]) {
        self.0.sql(&format!(
            "INSERT INTO hits (ts, site, slot, price) SELECT * FROM json_to_recordset($$[{}]$$) \
             AS record (ts bigint, site text, slot numeric, price numeric)",
            records.join(",")
        ));
    }
}

/// A transaction that has inserted a row, and has not ended.
struct Open(Child);

impl Open {
    fn insert(database: &Database, site: &str) -> Self {
        let mut client = database.client();
        let mut open = Self(client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        open.say(&format!("BEGIN; INSERT INTO hits (site) VALUES ('{site}')"));
        open
    }

    fn say(&mut self, sql: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{sql}; SELECT 'done';").unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "done\n");
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn folder(database: &Database, server_keys: &str) -> Folder {
    let keys = database.keys(&database.url());
    let source =
        format!("[sources.db]\n{keys}stream = 'hits'\ntable = 'hits'\npoll_every = '20ms'");
    folder_for(&format!("{HITS}{source}"), server_keys)
}

#[track_caller]
fn expect(server: &Server, folder: &Folder, rows: &[&str], lag: u64) {
    eventually("the source has read what it may", || {
        let status = server.get("status")["sources"]["db"].clone();
        server.flush();
        let found = totals(folder, "sites");
        let agrees = found == rows && status["lag"]["items"] == lag;
        if agrees { Ok(()) } else { Err(format!("{found:?} {status}")) }
    });
}

#[test]
fn the_source_passes_the_suite() {
    suite::source(&mut Table(start()));
}

#[test]
fn rows_that_commit_out_of_order_are_all_read() {
    let database = start();
    database.sql(&format!("CREATE TABLE hits (id serial PRIMARY KEY, site text, {TRANSACTION})"));
    let folder = folder(&database, "");
    let server = Server::start(&folder);
    database.sql("INSERT INTO hits (site) VALUES ('before')");
    let (mut slow, mut undone) =
        (Open::insert(&database, "slow"), Open::insert(&database, "undone"));
    database.sql("INSERT INTO hits (site) VALUES ('quick'), ('quick')");
    expect(&server, &folder, &["before,1"], 2);

    // Its second row has the highest id, and the lowest transaction.
    slow.say("SAVEPOINT inner_part; INSERT INTO hits (site) VALUES ('slow'); COMMIT");
    expect(&server, &folder, &["before,1", "slow,2"], 2);
    server.kill();
    let server = Server::start(&folder);
    undone.say("ROLLBACK");
    expect(&server, &folder, &["before,1", "quick,2", "slow,2"], 0);
    assert!(server.log().contains("CREATE INDEX ON \"hits\" (\"txid\", \"id\")"));
}

#[test]
fn a_crash_inside_a_huge_transaction_neither_skips_nor_repeats() {
    const ROWS: u64 = 150_000;
    let database = start();
    database.sql(&format!(
        "CREATE TABLE hits (site text, \"Page \"\"no\"\"\" int, page timestamptz, {TRANSACTION}, \
             PRIMARY KEY (page, site, \"Page \"\"no\"\"\")); \
         INSERT INTO hits SELECT (ARRAY['a', 'B', 'c'])[n % 3 + 1], n, \
             timestamptz '2026-01-05' + n % 7 * interval '1 us' FROM generate_series(1, {ROWS}) n; \
         CREATE INDEX ON hits (txid, page, site, \"Page \"\"no\"\"\")"
    ));
    let folder = folder(&database, "");
    let server = Server::start(&folder);
    let read = || server.get("status")["sources"]["db"]["records"].as_u64().unwrap();
    wait_until("some rows are read", || read() > 0);
    server.kill();
    // It moves every row, so a position by physical place would be lost.
    database.sql("CLUSTER hits USING hits_pkey");

    let server = Server::start(&folder);
    expect(&server, &folder, &["B,50000", "a,50000", "c,50000"], 0);
    let read_again = server.get("status")["sources"]["db"]["records"].as_u64().unwrap();
    assert!((1..ROWS).contains(&read_again), "the crash was not in the middle: {read_again}");
}

#[test]
fn bad_rows_are_rejects_and_another_server_is_noticed() {
    let database = start();
    let create =
        format!("CREATE TABLE hits (id serial PRIMARY KEY, site text, slot json, {TRANSACTION})");
    database.sql(&create);
    database.sql(
        "DO $$ BEGIN FOR n IN 1..500 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
    );
    database.sql(
        "INSERT INTO hits (site, slot) VALUES ('a', '1'), (repeat('x', 3000000), '1'), \
         ('b', E'[\\n{\"site\": \"inner\"}\\n]'), ('c', NULL)",
    );
    let folder = folder(&database, "max_body = '1MiB'\nmax_inflated = '1MiB'");
    let server = Server::start(&folder);
    expect(&server, &folder, &["a,1", "c,1"], 0);
    assert_eq!(server.get("status")["streams"]["hits"]["rejected"], 2);
    server.terminate();

    if database.service.is_own() {
        let mut other = start();
        other.sql(&format!("CREATE DATABASE {}", database.name));
        other.name.clone_from(&database.name);
        other.sql(&create);
        folder.write(
            "config.toml",
            folder.read("config.toml").replace(&database.url(), &other.url()),
        );
        check(&folder).exits(0);
        let server = Server::start(&folder);
        wait_until("it is noticed", || server.log().contains("another system identifier"));
    }
}
