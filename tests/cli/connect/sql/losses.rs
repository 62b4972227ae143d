//! Tables that lose rows, and rows that an operator may delete.

use serde_json::json;

use super::{Database, SITES};
use crate::books::{LEDGER, impression};
use crate::connect::suite::eventually;
use crate::server::{Expect, Server};
use crate::sink_losses::hits_in;

const ROWS: &str = "SELECT count(*) FROM sites";

pub fn lost_windows_are_written_again(database: &mut Database) {
    database.renew();
    let folder = database.folder(SITES, "");
    let server = Server::start(&folder);
    let publish = |server: &Server, windows| {
        server.post("hits", hits_in(windows)).gives(200);
        server.flush();
    };
    publish(&server, 0..40);
    let losses =
        ["TRUNCATE sites", "TRUNCATE sites; TRUNCATE bidtally_windows", "DROP TABLE sites"];
    for (window, loss) in (40..).zip(losses) {
        database.sql(loss);
        publish(&server, window..window + 1);
        assert_eq!(database.sql(ROWS), [(window + 1).to_string()], "{loss}");
    }
    assert!(server.log().contains("sink db has lost sites at "), "{}", server.log());

    let old = "WHERE window_start < '2026-01-05 13:00:00'";
    database.sql(&format!("DELETE FROM bidtally_windows {old}; DELETE FROM sites {old}"));
    let losses = server.sink_status("db")["losses"].take();
    server.flush();
    assert_eq!(
        (database.sql(ROWS), server.sink_status("db")["losses"].take()),
        (vec!["31".into()], losses)
    );

    server.terminate();
    database.sql("TRUNCATE sites");
    let server = Server::start(&folder);
    eventually("a start finds the loss", || database.gives(ROWS, &["31"]));
    server.flush();
    assert_eq!(database.sql(ROWS), ["31"], "the windows that were dropped stay away");
    folder.bidtally(&format!("resend db --api {}", server.api)).exits(0);
    assert_eq!(database.sql(ROWS), ["43"]);

    // Only the rollup's table goes back, in a window that is not the newest.
    let mut server = server;
    for (restarts, hits) in [(false, "44"), (true, "45")] {
        database.sql("DROP TABLE IF EXISTS earlier; CREATE TABLE earlier AS SELECT * FROM sites");
        publish(&server, 20..21);
        let restore = || database.sql("TRUNCATE sites; INSERT INTO sites SELECT * FROM earlier");
        if restarts {
            server.terminate();
            restore();
            server = Server::start(&folder);
        } else {
            restore();
        }
        server.flush();
        assert_eq!(database.sql("SELECT sum(hits) FROM sites"), [hits]);
    }
}

pub fn lost_events_are_reported_and_lost_books_written_again(database: &mut Database) {
    database.renew();
    let folder = database.folder(LEDGER, "events = true");
    let server = Server::with_campaign(&folder, json!({}));
    let book = |auction: u32| {
        server.book([impression(auction, "1")]);
        server.flush();
        server.sink_status("db")["lost_events"].take()
    };
    (0..3).for_each(|auction| _ = book(auction));
    database.sql("DELETE FROM bidtally_events WHERE auction IN ('0', '1')");
    assert_eq!(book(3), 0, "old rows may be deleted");

    database.sql("TRUNCATE bidtally_events; TRUNCATE bidtally_campaigns");
    server.flush();
    assert_eq!(database.sql("SELECT id FROM bidtally_campaigns"), ["c1"]);
    assert_eq!(book(4), 4);
}
