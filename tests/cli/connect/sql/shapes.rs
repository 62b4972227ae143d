//! Tables that were there before the sink.

use super::{Database, SITES, check, hits, run};
use crate::connect::suite::eventually;
use crate::server::{Expect, PATIENCE, Server};

/// The columns of a good table for [`SITES`].
fn columns(database: &Database) -> &'static str {
    database.pick(
        "window_start datetime(6), site text CHARACTER SET utf8mb4, hits bigint, revision bigint, \
         key_hash binary(16), PRIMARY KEY (key_hash, window_start)",
        "window_start timestamptz, site text, hits bigint, revision bigint, \
         key_hash bytea, PRIMARY KEY (key_hash, window_start)",
    )
}

pub fn sliding_windows_are_revised(database: &mut Database) {
    database.renew();
    let plan = "streams.hits = { time = 'at', keep = 'forever', fields = { at = 'time', site = 'string' } }
                rollups.sites = { stream = 'hits', keys = ['site'], window = '3h', every = '1h' }\n";
    let folder = database.folder(plan, "");
    let server = Server::start(&folder);
    for hour in [12, 13] {
        server
            .post("hits", format!(r#"{{"at": "2026-01-05T{hour}:30:00Z", "site": "a"}}"#))
            .gives(200);
        server.flush();
    }
    assert_eq!(database.sql("SELECT count FROM sites ORDER BY window_start"), ["1", "2", "2", "1"]);
    let whole = "SELECT count(*) FROM bidtally_windows WHERE window_end = window_start + INTERVAL '3' HOUR \
                 AND window_start IN (SELECT window_start FROM sites)";
    assert_eq!(database.sql(whole), ["4"]);
}

pub fn another_shape_is_named(database: &mut Database) {
    database.renew();
    let folder = database.folder(SITES, "");
    check(&folder).exits(0);
    assert_eq!(database.tables(), [""; 0]);

    let mut faults = vec![
        ("hits bigint,", "", "it lacks the column `hits`"),
        ("hits bigint", "hits float", "must be bigint"),
        (", hits", " NOT NULL, hits", "`site` must allow NULL"),
        ("hits bigint", "hits bigint, note int NOT NULL", "`note` needs a default"),
        ("(key_hash, window_start)", "(key_hash)", "key must be (window_start, key_hash)"),
    ];
    faults.extend(database.pick(
        [
            ("utf8mb4", "latin1", "`site` is text COLLATE latin1"),
            ("hits bigint", "hits bigint UNIQUE", "the unique index `hits`"),
        ],
        [
            ("timestamptz", "timestamp", "`window_start` is timestamp without time zone"),
            ("site text", "site varchar(9)", "`site` is character varying(9)"),
        ],
    ));
    for (right, wrong, cause) in faults {
        let columns = columns(database).replace(right, wrong);
        database.sql(&format!("DROP TABLE IF EXISTS sites; CREATE TABLE sites ({columns})"));
        check(&folder).exits(1).says("the table `sites` has another shape").says(cause);
        run(&folder, "", &hits(["a"])).exits(1).says(cause);
    }

    let server = Server::start(&folder);
    server.post("hits", hits(["a"])).gives(200);
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, "has another shape");
    assert!(server.log().contains("the table `sites` has another shape"));
    database.sql("ALTER TABLE sites RENAME TO old_sites");
    eventually("a new table is made", || database.gives("SELECT site, hits FROM sites", &["a|1"]));
}

pub fn a_table_made_by_hand_is_used(database: &mut Database) {
    database.renew();
    let extras = "note int, source int NOT NULL DEFAULT 7";
    let parts = database.pick(
        "ENGINE = InnoDB PARTITION BY RANGE COLUMNS (window_start) \
         (PARTITION rest VALUES LESS THAN (MAXVALUE))",
        "PARTITION BY RANGE (window_start); CREATE TABLE rest PARTITION OF sites DEFAULT",
    );
    database.sql(&format!("CREATE TABLE sites ({extras}, {}) {parts}", columns(database)));
    let folder = database.folder(SITES, "");
    check(&folder).exits(0);
    run(&folder, "", &hits(["a", "A", "a "])).exits(0);
    assert_eq!(database.sql("SELECT count(*), sum(source) FROM sites"), ["3|21"]);
}
