//! Windows that a cluster writes in parts, and owners of a part that are paused.

use std::thread;

use bidtally_connector::SinkError;

use super::Database;
use crate::connect::parts::{PartWriter, Valve, assert_taken, at_once};
use crate::connect::suite::eventually;
use crate::server::wait_until;

const ROWS: &str = "SELECT site, hits FROM sites ORDER BY site";
const ENTRIES: &str = "SELECT writer, part, parts, revision FROM bidtally_windows ORDER BY part";

fn parts(keys: &str, writer: &'static str, count: u32) -> impl Iterator<Item = PartWriter> {
    (0..count).map(move |index| PartWriter::new(keys, writer, index, count))
}

pub fn many_parts_make_the_tables_and_write_at_once(database: &mut Database) {
    database.renew();
    let keys = &database.keys(&database.url());
    at_once(parts(keys, "c", 16), |mut part| {
        part.sink.connect().unwrap();
        for _ in 0..10 {
            (1..=3).for_each(|number| part.write(number).unwrap());
            part = part.later(1);
        }
    });
    assert_eq!(database.sql("SELECT count(*), sum(hits) FROM sites"), ["160|480"]);
    let entries =
        "SELECT count(*), min(revision) FROM bidtally_windows WHERE closed AND parts = 16";
    assert_eq!(database.sql(entries), ["160|3"]);

    let mut third = PartWriter::new(keys, "c", 3, 16);
    third.waiting_for = vec!["edge-2".into()];
    third.write(9).unwrap();
    let refused = PartWriter::new(keys, "c", 3, 16).replacing().write(8);
    assert!(matches!(refused, Err(SinkError::Superseded { revision: 9, .. })), "{refused:?}");
    assert_eq!(database.sql("SELECT count(*), sum(hits) FROM sites"), ["160|486"]);
    let waiting = "SELECT part, waiting_for FROM bidtally_windows WHERE waiting_for <> '[]'";
    assert_eq!(database.sql(waiting), [r#"3|["edge-2"]"#]);

    let connections = database.pick(
        "SELECT count(*) FROM information_schema.processlist \
         WHERE db = DATABASE() AND id <> connection_id()",
        "SELECT count(*) FROM pg_stat_activity \
         WHERE datname = current_database() AND application_name = 'bidtally'",
    );
    eventually("an idle part has no connection", || {
        third.sink.rest();
        database.gives(connections, &["0"])
    });
    third.write(10).unwrap();
}

pub fn parts_and_whole_windows_replace_each_other_entirely(database: &mut Database) {
    database.renew();
    let keys = &database.keys(&database.url());
    let part = |writer, index, count| PartWriter::new(keys, writer, index, count);
    part("a", 0, 1).write_hits(2, &["a-0", "a-1", "a-2"].map(Into::into)).unwrap();
    part("a", 1, 3).write(3).unwrap();
    assert_eq!(
        database.sql(ROWS),
        ["a-0|1", "a-1|3", "a-2|1"],
        "a lone node's rows stay meanwhile"
    );
    assert_eq!(database.sql(ENTRIES), ["a|0|3|0", "a|1|3|3", "a|2|3|0"]);

    assert_taken(part("run", 0, 1).check(), 3);
    assert_taken(part("run", 0, 1).write(4), 3);
    assert_taken(part("a", 0, 1).write(4), 3);
    assert_taken(part("run", 0, 1).replacing().write(3), 3);
    part("run", 0, 1).replacing().write(4).unwrap();
    at_once(parts(keys, "a", 3), |mut part| {
        assert!(part.is_intact(3));
        assert_taken(part.write(5), 4);
    });
    assert_eq!([database.sql(ROWS), database.sql(ENTRIES)].concat(), ["run-0|4", "run|0|1|4"]);

    part("a", 2, 3).replacing().write(5).unwrap();
    assert_eq!(database.sql(ROWS), ["a-2|5"]);
    assert!(part("a", 2, 3).is_intact(5) && !part("a", 1, 3).is_intact(3));

    at_once(parts(keys, "b", 12), |mut part| assert_taken(part.write(6), 5));
    at_once(parts(keys, "b", 12), |part| part.replacing().write(6).unwrap());
    at_once(parts(keys, "c", 2), |part| part.replacing().write(2).unwrap());
    assert_eq!(database.sql(ROWS), ["c-0|2", "c-1|2"]);
    assert_eq!(database.sql(ENTRIES), ["c|0|2|2", "c|1|2|2"]);
}

/// The former owner stops in the middle of its rows, and has locked its part by then.
pub fn a_paused_owner_holds_up_only_its_part_and_not_for_long(database: &mut Database) {
    database.renew();
    let keys = &database.keys(&database.url());
    at_once(parts(keys, "c", 2), |mut part| part.write(1).unwrap());
    let mut bytes = 0;
    let valve = Valve::new(database.service.address(), move |piece| {
        bytes += piece.len();
        bytes > 100_000
    });
    let hasty = keys.replace(&database.service.address(), &valve.address) + "timeout = '12s'";
    let mut former = PartWriter::new(&hasty, "c", 0, 2);
    let sites: Vec<_> = (0..50).map(|number| format!("{number:08000}")).collect();
    let former = thread::spawn(move || former.write_hits(2, &sites));
    wait_until("the former owner stops", || valve.is_holding());

    PartWriter::new(keys, "c", 1, 2).write(3).unwrap();
    PartWriter::new(keys, "c", 0, 2).write(3).unwrap();
    valve.open();
    former.join().unwrap().unwrap_err();
    assert_eq!(database.sql(ROWS), ["c-0|3", "c-1|3"]);
}
