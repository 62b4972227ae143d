//! Who may write a window, and what readers see while it is written.

use std::thread;

use super::{Database, SITES, hits, run};
use crate::connect::suite::eventually;
use crate::server::{Expect, PATIENCE, Server};

const ROWS: &str = "SELECT site, hits, revision FROM sites ORDER BY site";

pub fn a_window_has_one_writer(database: &mut Database) {
    database.renew();
    let folder = database.folder(SITES, "");
    let next_window = hits(["z"]).replace("12:00", "12:05");
    run(&folder, "", &(hits(["a", "b"]) + &next_window)).exits(0);
    let taken = "the window 2026-01-05T12:00:00Z of the table `sites` was written by another";
    run(&folder, "", &hits(["b", "b", "c"])).exits(1).says(taken);

    let server = Server::start(&folder);
    server.post("hits", hits(["d"])).gives(200);
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, taken);
    server.kill();
    assert_eq!(database.sql(ROWS), ["a|1|1", "b|1|1", "z|1|1"]);

    run(&folder, "--replace", &hits(["b", "b", "c"])).exits(0);
    assert_eq!(database.sql(ROWS), ["b|2|2", "c|1|2", "z|1|1"]);
    let server = Server::start_as(&folder, &mut folder.command("serve -c config.toml --replace"));
    server.flush();
    server.kill();
    assert_eq!(database.sql("SELECT site, hits FROM sites ORDER BY site"), ["d|1", "z|1"]);

    // Rows are someone's even with no record of whose, and a dropped table is nobody's.
    database.sql("DELETE FROM bidtally_windows WHERE window_start = '2026-01-05 12:00:00'");
    run(&folder, "", &hits(["e"])).exits(1).says(taken);
    database.sql("DROP TABLE sites");
    run(&folder, "", &next_window).exits(0);
    assert_eq!(database.sql(ROWS), ["z|1|1"]);
}

pub fn far_fewer_events_replace_nothing(database: &mut Database) {
    const ENTRIES: &str = "SELECT events FROM bidtally_windows WHERE complete";
    const AS_RELEASED: &str =
        "ALTER TABLE bidtally_windows DROP COLUMN events, DROP COLUMN complete";
    database.renew();
    let folder = database.folder(SITES, "");
    run(&folder, "--dry-run", &hits(["a"])).exits(0);
    assert_eq!(database.tables(), [""; 0]);
    run(&folder, "", &hits(["a"; 1001])).exits(0);
    assert_eq!(database.sql(ENTRIES), ["1001"]);
    for change in ["SELECT 1", "UPDATE bidtally_windows SET events = NULL", AS_RELEASED] {
        database.sql(change);
        run(&folder, "--replace", &hits(["a"])).exits(1).says("1 event in place of 1,001");
        assert_eq!(database.sql(ROWS), ["a|1001|1"]);
    }
    super::check(&folder).exits(0);
    run(&folder, "--replace --from 2026-01-05 --to 2026-01-06", &hits(["a"])).exits(0);
    assert_eq!([database.sql(ROWS), database.sql(ENTRIES)], [["a|1|2"], ["1"]]);
}

pub fn of_racing_runs_one_wins(database: &mut Database) {
    database.renew();
    let folder = &database.folder(SITES, "");
    let codes = thread::scope(|scope| {
        let race = |site| scope.spawn(move || run(folder, "", &hits([site])));
        ["a", "b", "c"].map(race).map(|racer| match racer.join().unwrap() {
            won if won.code == Some(0) => 0,
            lost => lost.exits(1).says("was written by another").code.unwrap(),
        })
    });
    assert_eq!(codes.iter().sum::<i32>(), 2);
    let winner = ["a", "b", "c"][codes.iter().position(|&code| code == 0).unwrap()];
    assert_eq!(database.sql(ROWS), [format!("{winner}|1|1")]);
}

/// The window takes several statements, and its very last row is refused at first.
pub fn a_revision_is_all_or_nothing(database: &mut Database) {
    database.renew();
    let folder = database.folder(SITES, "");
    let padding = "x".repeat(8000);
    let sites = |count| (0..count).map(|number| format!("{number:04}{padding}"));
    run(&folder, "", &hits(sites(1500))).exits(0);
    database.sql("ALTER TABLE sites ADD CONSTRAINT modest CHECK (hits < 3)");
    let revised = hits(sites(1200)).repeat(2) + &hits(["z"; 3]);
    run(&folder, "--replace", &revised).exits(1).says("modest");
    let summary = "SELECT count(*), sum(hits), min(revision), max(revision), \
                   (SELECT revision FROM bidtally_windows) FROM sites";
    assert_eq!(database.sql(summary), ["1500|1500|1|1|1"]);

    database.sql("ALTER TABLE sites DROP CONSTRAINT modest");
    thread::scope(|scope| {
        let writer = scope.spawn(|| run(&folder, "--replace", &revised).exits(0));
        while !writer.is_finished() {
            let seen = database.sql(summary).concat();
            assert!(["1500|1500|1|1|1", "1201|2403|2|2|2"].contains(&seen.as_str()), "{seen}");
        }
    });
    assert_eq!(database.sql(summary), ["1201|2403|2|2|2"]);
}

pub fn open_windows_get_changed_rows(database: &mut Database) {
    database.renew();
    let plan = "streams.hits.fields.site = 'string'
                rollups.sites = { stream = 'hits', keys = ['site'], window = '3650d' }";
    let folder = database.folder(plan, "batch_wait = '100ms'");
    let server = Server::start(&folder);
    let expect = |rows: &[&str]| {
        let sql = "SELECT site, count FROM sites ORDER BY site";
        eventually("the open window is written", || database.gives(sql, rows));
    };
    server.post("hits", hits(["a", "b", "c"])).gives(200);
    expect(&["a|1", "b|1", "c|1"]);
    assert_eq!(database.sql("SELECT count(*) FROM bidtally_windows WHERE NOT closed"), ["1"]);

    database.sql("UPDATE sites SET revision = 1000000, count = 7 WHERE site = 'c'");
    server.post("hits", hits(["b", "c", "d"])).gives(200);
    expect(&["a|1", "b|2", "c|7", "d|1"]);
    let revisions = database.sql("SELECT revision FROM sites ORDER BY site");
    assert!(revisions[0] != revisions[1] && revisions[1] == revisions[3], "{revisions:?}");

    // Changes alone cannot mend a database that has gone back in time, or fill a new table.
    database.sql("DELETE FROM sites WHERE site <> 'a'; UPDATE bidtally_windows SET revision = 1");
    server.post("hits", hits(["d"])).gives(200);
    expect(&["a|1", "b|2", "c|2", "d|2"]);
    database.sql("DROP TABLE sites");
    server.post("hits", hits(["d"])).gives(200);
    expect(&["a|1", "b|2", "c|2", "d|3"]);
}
