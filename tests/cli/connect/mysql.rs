//! The `mysql` sink.

use bidtally_testbed::System;

use super::sql::{Database, SITES, access, ledger, losses, ownership, parts, run, shapes, values};
use super::suite;
use crate::history::a_snapshot_never_publishes_over_what_came_after;

fn start() -> Database {
    Database::start(System::Mysql)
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
            "SET GLOBAL time_zone = '-09:30', GLOBAL max_allowed_packet = 1048576, \
             GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH', \
             GLOBAL default_storage_engine = MyISAM, GLOBAL innodb_default_row_format = COMPACT, \
             GLOBAL sql_safe_updates = ON",
        );
    }
    values::keys_stay_distinct(database);
    values::extremes_survive(database);
    values::long_strings_survive(database);
    values::odd_names_are_quoted(database);
    values::impossible_names_are_refused(database);

    if database.service.is_own() {
        database.renew();
        database.sql("SET GLOBAL max_allowed_packet = 524288");
        let (plan, records) = values::wide_plan_and_records(1);
        run(&database.folder(&plan, ""), "", &records)
            .exits(1)
            .says("max_allowed_packet is 524288");
    }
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
fn the_parts_of_a_cluster_share_a_window() {
    let database = &mut start();
    parts::many_parts_make_the_tables_and_write_at_once(database);
    parts::parts_and_whole_windows_replace_each_other_entirely(database);
    parts::a_paused_owner_holds_up_only_its_part_and_not_for_long(database);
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
fn a_snapshot_keeps_later_rows() {
    let database = start();
    let published = || database.sql("SELECT concat(site, ',', hits) FROM sites ORDER BY site");
    a_snapshot_never_publishes_over_what_came_after(&database.folder(SITES, ""), published);
}

#[test]
fn a_joins_rows_are_written_once() {
    super::sql::joins::each_row_is_written_once(&mut start());
}
