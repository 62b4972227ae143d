//! What `check` says of `dedup` and joins.

use super::{WON, ledger};
use crate::server::{Expect, Server, folder_for};
use crate::support::Folder;

#[test]
fn check_describes_each_step() {
    let said = Folder::with_config(WON).bidtally("check -c config.toml").exits(0).stdout;
    assert!(said.contains("dedup wins: the first record for each auction, within 1d"), "{said}");
    assert!(said.contains("join won: wins (auction) with auctions (id), takes country"), "{said}");
}

#[test]
fn mistakes_are_named() {
    for (right, wrong, cause) in [
        ("key = 'auction'", "key = 'auctoin'", "unknown field `auctoin` in the stream `wins`"),
        ("key = 'auction'", "key = []", "name the fields that tell records apart"),
        ("with = 'auctions'", "with = 'wins'", "each record would match itself"),
        ("with = 'auctions'", "with = 'won'", "the joins above it"),
        ("auction = 'id'", "auction = 'ts'", "never equals"),
        ("on = { auction = 'id' }", "", "pair each field"),
        ("take = ['country']", "take = ['country', 'ts']", "take = { their_ts = \"ts\" }"),
        ("take =", "within = '0s'\ntake =", "longer than zero"),
        ("take =", "each = 'imp[]'\ntake =", "has no field in `imp[]`"),
        ("[joins.won]", "[joins.wins]", "`wins`"),
        ("url = 'out'", "url = 'out', streams = ['auctions']", "dedup"),
    ] {
        let folder = Folder::with_config(&WON.replace(right, wrong));
        folder.bidtally("check -c config.toml").exits(2).says(cause);
    }
}

#[test]
fn a_booked_join_keeps_each_events_time_and_remembers_for_the_click_window() {
    let check = |plan: &str| Folder::with_config(plan).bidtally("check -c config.toml");
    assert!(check(ledger::PLAN).exits(0).stdout.contains("within 7d"));
    let with = |line: &str| ledger::PLAN.replace("take =", &format!("{line}\ntake ="));
    assert!(check(&with("within = '3h'")).exits(0).stdout.contains("within 3h"));
    check(&with("time = 'with'")).exits(2).says("needs each event's own time");
}

#[test]
fn a_join_takes_no_input() {
    let folder = folder_for(WON, "");
    folder.write("log", "{}");
    folder.bidtally("run -c config.toml won=log").exits(2).says("won");
    Server::start(&folder).post("won", "{}").gives(404);
}
