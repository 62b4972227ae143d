//! The `postgres` sink.

mod failover;
mod logins;
mod source;

use bidtally_testbed::System;

use super::sql::{
    Database, SITES, access, check, hits, ledger, losses, ownership, parts, run, shapes, values,
};
use super::suite;
use crate::backup::sinks::a_restored_node_keeps_fuller_windows;
use crate::history::a_snapshot_never_publishes_over_what_came_after;

fn start() -> Database {
    Database::start(System::Postgres)
}

#[test]
fn totals_pass_the_suite() {
    suite::totals(&mut start());
}

#[test]
fn events_pass_the_suite() {
    suite::events(&mut start());
}

#[test]
fn books_pass_the_suite() {
    suite::books(&mut start());
}

#[test]
fn values_and_names_survive_any_settings() {
    let database = &mut start();
    if database.service.is_own() {
        database.sql(
            "ALTER ROLE CURRENT_USER SET TimeZone = 'America/New_York'; \
             ALTER ROLE CURRENT_USER SET DateStyle = 'SQL, DMY'; \
             ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'serializable'",
        );
    }
    values::keys_stay_distinct(database);
    values::extremes_survive(database);
    values::long_strings_survive(database);
    values::odd_names_are_quoted(database);
    values::impossible_names_are_refused(database);
}

#[test]
fn losses_are_noticed() {
    let database = &mut start();
    losses::lost_windows_are_written_again(database);
    losses::lost_events_are_reported_and_lost_books_written_again(database);
}

#[test]
fn windows_are_owned_and_written_whole() {
    let database = &mut start();
    ownership::a_window_has_one_writer(database);
    ownership::far_fewer_events_replace_nothing(database);
    ownership::of_racing_runs_one_wins(database);
    ownership::a_revision_is_all_or_nothing(database);
    ownership::open_windows_get_changed_rows(database);
}

#[test]
fn a_node_restored_from_a_backup_keeps_fuller_rows() {
    let database = start();
    let published = || database.sql("SELECT site || ',' || hits FROM sites ORDER BY site");
    a_restored_node_keeps_fuller_windows(&database.folder(SITES, ""), published);
}

#[test]
fn the_parts_of_a_cluster_share_a_window() {
    let database = &mut start();
    parts::many_parts_make_the_tables_and_write_at_once(database);
    parts::parts_and_whole_windows_replace_each_other_entirely(database);
    parts::a_paused_owner_holds_up_only_its_part_and_not_for_long(database);
}

#[test]
fn sliding_windows_are_revised() {
    shapes::sliding_windows_are_revised(&mut start());
}

#[test]
fn tables_are_checked_and_events_grow() {
    let database = &mut start();
    shapes::another_shape_is_named(database);
    shapes::a_table_made_by_hand_is_used(database);
    ledger::books_and_events_follow_the_config(database);
    ledger::only_a_run_with_replace_corrects_events(database);
}

#[test]
fn access_is_checked_and_regained() {
    let database = &mut start();
    access::bad_urls_are_refused_without_their_passwords(database);
    access::logins_and_privileges_are_checked(database);
    access::tls_follows_the_url(database);
    access::a_silent_server_times_out(database);
    access::a_closed_idle_connection_is_no_failure(database);
}

#[test]
fn schemas_encodings_and_host_names_are_checked() {
    let database = &mut start();
    let folder = database.folder(SITES, "schema = 'Ad \"ops\"'");
    check(&folder).exits(1).says("schema \"Ad \"ops\"\" does not exist");
    database.sql(r#"CREATE SCHEMA "Ad ""ops""""#);
    run(&folder, "", &hits(["a"])).exits(0);
    assert_eq!(database.sql(r#"SELECT site FROM "Ad ""ops""".sites"#), ["a"]);
    assert_eq!(database.tables(), [""; 0]);

    if let Some(ca_file) = database.service.ca_file() {
        // `hostaddr` is where it connects, and the host is only what the certificate must name.
        let url = database.url().replace("127.0.0.1", "other.invalid");
        let url = format!("{url}?hostaddr=127.0.0.1&sslrootcert={}&sslmode=", ca_file.display());
        let with_mode = |mode| check(&access::folder_at(database, &format!("{url}{mode}"), ""));
        with_mode("verify-ca").exits(0);
        with_mode("verify-full").exits(1).says("not valid for name");
    }

    let latin = format!("{}_latin", database.name);
    database.sql(&format!("CREATE DATABASE {latin} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0"));
    database.name = latin;
    check(&database.folder(SITES, "")).exits(1).says("encoding is LATIN1");
}

#[test]
fn a_snapshot_keeps_later_rows() {
    let database = start();
    let published = || database.sql("SELECT site || ',' || hits FROM sites ORDER BY site");
    a_snapshot_never_publishes_over_what_came_after(&database.folder(SITES, ""), published);
}

#[test]
fn a_joins_rows_are_written_once() {
    super::sql::joins::each_row_is_written_once(&mut start());
}
