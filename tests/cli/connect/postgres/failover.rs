//! The `postgres` source on a server that gives transaction ids out again.

use std::path::Path;
use std::process::Command;

use bidtally_testbed::{Service, System, output};

use crate::connect::sql::Database;
use crate::connect::streaming::{
    add_key, expect_error, expect_status, expect_totals, folder_with_source,
};
use crate::server::Server;
use crate::support::Folder;

const CREATE: &str = "
    CREATE TABLE hits (id serial PRIMARY KEY, site text, txid xid8 NOT NULL DEFAULT pg_current_xact_id());
    CREATE INDEX ON hits (txid, id);
    CREATE USER reader PASSWORD 'reads'; GRANT SELECT ON hits TO reader";

/// A server of its own with an empty table.
pub fn primary() -> Database {
    let database = database_of(Service::start_own(System::Postgres).unwrap());
    database.sql(CREATE);
    database
}

/// A standby that gets nothing more from its primary.
pub fn standby_of(database: &Database) -> Database {
    database_of(database.service.copy_postgres(true).unwrap())
}

/// What a disk snapshot gives: the same system and timeline.
fn snapshot_of(database: &Database) -> Database {
    database_of(database.service.copy_postgres(false).unwrap())
}

fn database_of(service: Service) -> Database {
    Database { service, system: System::Postgres, name: "postgres".into() }
}

/// A transaction for each row.
fn insert(database: &Database, site: &str, count: u64) {
    repeat(database, &format!("INSERT INTO hits (site) VALUES ('{site}')"), count);
}

fn repeat(database: &Database, statement: &str, count: u64) {
    database.sql(&format!(
        "DO $$ BEGIN FOR n IN 1..{count} LOOP {statement}; COMMIT; END LOOP; END $$"
    ));
}

fn use_up_ids(database: &Database, count: u64) {
    repeat(database, "PERFORM pg_current_xact_id()", count);
}

fn first_id(database: &Database, site: &str) -> String {
    database.sql(&format!("SELECT min(txid) FROM hits WHERE site = '{site}'")).concat()
}

/// It reads as a user that has only `SELECT`.
fn folder_at(addresses: &str) -> Folder {
    let url = format!("postgres://reader:reads@{addresses}/postgres");
    folder_with_source(&format!(
        "type = 'postgres'\nurl = '{url}'\ntable = 'hits'\npoll_every = '20ms'"
    ))
}

fn redirect(folder: &Folder, from: &Database, to: &Database) {
    let config = folder.read("config.toml");
    folder.write("config.toml", config.replace(&from.service.address(), &to.service.address()));
}

#[test]
fn a_promoted_standby_is_waited_for_and_then_read_from_the_fork() {
    let mut first = primary();
    insert(&first, "shared", 3);
    let second = standby_of(&first);
    insert(&first, "lost", 20);
    let folder = folder_at(&format!("{},{}", first.service.address(), second.service.address()));
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["lost,20", "shared,3"]);

    first.service.kill().unwrap();
    expect_error(&server, "which this standby has not reached");
    second.sql("SELECT pg_promote()");
    insert(&second, "new", 2);
    expect_totals(&folder, &server, &["lost,20", "new,2", "shared,3"]);
    assert!(server.log().contains("lacks transactions that were read"), "{}", server.log());
    server.kill();
    insert(&second, "new", 30);
    let server = Server::start(&folder);
    expect_totals(&folder, &server, &["lost,20", "new,32", "shared,3"]);

    // The former primary has rows that look new by now, and have been counted.
    server.terminate();
    first.service.resume().unwrap();
    let server = Server::start(&folder);
    expect_error(&server, "may or may not have been counted");
    expect_totals(&folder, &server, &["lost,20", "new,32", "shared,3"]);
}

#[test]
fn no_row_is_lost_on_a_server_that_has_passed_the_position_unseen() {
    let first = primary();
    insert(&first, "shared", 100);
    let (promoted, restored) = (standby_of(&first), snapshot_of(&first));
    promoted.sql("SELECT pg_promote()");
    insert(&first, "lost", 100);
    for second in [promoted, restored] {
        let folder = folder_at(&first.service.address());
        expect_totals(&folder, &Server::start(&folder), &["lost,100", "shared,100"]);
        insert(&second, "new", 150);
        redirect(&folder, &first, &second);
        expect_totals(&folder, &Server::start(&folder), &["lost,100", "new,150", "shared,100"]);
    }
}

#[test]
fn a_restore_from_before_the_marks_stops_until_it_is_told_where_to_go_on() {
    let first = primary();
    insert(&first, "shared", 100);
    let second = snapshot_of(&first);
    insert(&first, "lost", 5000);
    let folder = folder_at(&first.service.address());
    let before = ["lost,5000", "shared,100"];
    expect_totals(&folder, &Server::start(&folder), &before);

    insert(&second, "new", 10);
    redirect(&folder, &first, &second);
    expect_error(&Server::start(&folder), "may or may not have been counted");
    use_up_ids(&second, 6000);
    insert(&second, "new", 1);
    let config = folder.read("config.toml");
    add_key(&folder, "resume_at = 1");
    let server = Server::start(&folder);
    expect_error(&server, "`resume_at = 1` is outside that range");
    expect_totals(&folder, &server, &before);
    server.terminate();

    folder.write("config.toml", format!("{config}resume_at = {}\n", first_id(&second, "new")));
    expect_totals(&folder, &Server::start(&folder), &["lost,5000", "new,11", "shared,100"]);
    insert(&second, "new", 1);
    expect_totals(&folder, &Server::start(&folder), &["lost,5000", "new,12", "shared,100"]);
}

#[test]
fn changes_to_rows_that_were_read_count_nothing_twice() {
    let mut database = primary();
    let folder = folder_at(&database.service.address());
    for (round, change) in (1..).zip([
        "DELETE FROM hits WHERE id = (SELECT max(id) - 1 FROM hits)",
        "UPDATE hits SET site = 'updated'",
        "ALTER TABLE hits ADD COLUMN more int DEFAULT 7",
        "CLUSTER hits USING hits_pkey",
        "REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC",
        "TRUNCATE hits",
        "SELECT",
    ]) {
        repeat(&database, "INSERT INTO hits (site) VALUES ('a'), ('a')", 2);
        expect_totals(&folder, &Server::start(&folder), &[&format!("a,{}", round * 4)]);
        database.sql(change);
        database.service.restart().unwrap();
    }
}

#[test]
fn a_dump_on_another_server_stops_the_source_however_far_its_ids_have_got() {
    let (first, second) = (primary(), primary());
    use_up_ids(&first, 50);
    insert(&first, "copied", 3);
    let folder = folder_at(&first.service.address());
    expect_totals(&folder, &Server::start(&folder), &["copied,3"]);

    let rows = first.sql("SELECT format('(%s, %L, %L)', -id, site, txid) FROM hits").join(",");
    second.sql(&format!("INSERT INTO hits VALUES {rows}"));
    insert(&second, "new", 100);
    redirect(&folder, &first, &second);
    expect_error(&Server::start(&folder), "another system identifier");
    second.sql("UPDATE hits SET txid = '0' WHERE site = 'copied'");
    add_key(&folder, "resume_at = 1");
    expect_totals(&folder, &Server::start(&folder), &["copied,3", "new,100"]);
}

/// The released binary read three rows of `old`, under the transactions 2000 to 2002.
fn released_folder(database: &Database) -> Folder {
    let folder = folder_at(&database.service.address());
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/golden/postgres-v1");
    output(Command::new("cp").arg("-R").arg(from).arg(folder.path("data"))).unwrap();
    folder
}

fn expect_read(server: &Server, records: u64) {
    expect_status(server, "it has read the new rows", |status| {
        status["records"] == records && status["lag"]["items"] == 0
    });
}

#[test]
fn a_position_of_the_released_binary_goes_on_and_is_then_guarded() {
    let first = primary();
    first.sql("INSERT INTO hits (site, txid) VALUES ('old', '2000'), ('old', '2001')");
    let second = snapshot_of(&first);
    first.sql("INSERT INTO hits (site, txid) VALUES ('old', '2002')");
    use_up_ids(&first, 2000);
    insert(&first, "new", 2);
    let folder = released_folder(&first);
    expect_read(&Server::start(&folder), 2);

    // With no marks yet, a server that is behind leaves a doubt, which outlasts its catching up.
    let unmarked = released_folder(&second);
    second.sql("INSERT INTO hits (site, txid) VALUES ('reissued', '2002')");
    insert(&second, "below", 1);
    expect_error(&Server::start(&unmarked), "may or may not have been counted");
    use_up_ids(&second, 2000);
    expect_error(&Server::start(&unmarked), "may or may not have been counted");

    second.sql("DELETE FROM hits WHERE site = 'below'");
    redirect(&folder, &first, &second);
    expect_read(&Server::start(&folder), 1);
}
