//! A join's rows go to a table of their own.

use super::Database;
use crate::joins::{WON, auction, win};
use crate::server::{Expect, Server};

pub fn each_row_is_written_once(database: &mut Database) {
    let folder = database.folder(WON, "streams = ['won']");
    for (id, price) in [("a", 1), ("b", 20)] {
        let server = Server::start(&folder);
        server.post("wins", win("12:01", id, price) + &win("12:01", "a", 900)).gives(200);
        server.post("auctions", auction("12:00", id, "fr")).gives(200);
        server.flush();
        server.kill();
    }
    let rows = "SELECT auction, price, country FROM bidtally_rows_won WHERE _matched ORDER BY 1";
    assert_eq!(database.sql(rows), ["a|1|fr", "b|20|fr"]);
    assert_eq!(database.sql("SELECT country, paid FROM won"), ["fr|21"]);
}
