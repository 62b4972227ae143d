//! A lone node joins through kills, reloads, backups and repairs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::day::{Day, EXAMPLE, STREAMS, report, without_wait};
use super::{WON, auction, win};
use crate::books::assert_has;
use crate::server::*;
use crate::support::Folder;

fn edit(folder: &Folder, change: impl Fn(&str) -> String) {
    folder.write("config.toml", change(&folder.read("config.toml")));
}

fn manifest(folder: &Folder) -> Value {
    folder.read_json(&folder.files("out/_manifests/won")[0])
}

#[test]
fn a_day_equals_duckdbs_join_through_kills_and_a_backup() {
    let (day, folder) = (Day::new(12_000), folder_for(EXAMPLE, "threads = 2"));
    let expected = day.by_duckdb(&folder);
    let mut server = Server::start(&folder);
    for (turn, bodies) in day.turns.iter().enumerate() {
        for (stream, body) in STREAMS.iter().zip(bodies) {
            server.post(stream, body.clone()).gives(200);
        }
        match turn % 4 {
            0 => continue,
            1 => server.flush(),
            2 => assert_eq!(server.hang_up(), None),
            _ => {}
        }
        if turn == 5 {
            folder.bidtally(&format!("backup --api {} copy", server.api)).exits(0);
            edit(&folder, |config| format!("{config}\ndata_dir = 'copy'"));
        }
        server.kill();
        server = Server::start(&folder);
    }
    server.flush();
    let (matched, strays) = (day.wins - day.unmatched_wins, day.unmatched_wins);
    assert_has(&server.keyed("wins"), json!({ "rows": day.wins, "repeats": day.repeated_wins }));
    assert_has(&server.keyed("won"), json!({ "matched": matched, "waiting": strays }));

    for join in ["won", "clicked"] {
        edit(&folder, |config| without_wait(config, join));
        assert_eq!(server.hang_up(), None);
        wait_until("nothing waits", || server.keyed(join)["waiting"] == 0);
        server.flush();
    }
    assert_eq!(report(|rollup| folder.rows(&format!("out/{rollup}"))), expected);
    day.check_rows(&folder).unwrap();
}

#[test]
fn a_flush_does_not_cut_a_wait_short_and_the_manifest_says_so() {
    let folder = folder_for(WON, "");
    let server = Server::start(&folder);
    server.post("auctions", auction("12:00", "a", "fr")).gives(200);
    server.post("wins", win("12:01", "a", 1) + &win("12:01", "b", 20).repeat(2)).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "won"), ["fr,1"]);
    assert_eq!(manifest(&folder)["waiting_for"], json!(["join:won"]));
    let status = folder.bidtally(&format!("status --api {}", server.api)).stdout;
    let lines = Vec::from_iter(status.lines().map(|it| Vec::from_iter(it.split_whitespace())));
    assert!(lines.contains(&vec!["wins", "2", "1", "2"]), "{status}");
    assert!(lines.contains(&vec!["won", "1", "0", "1", "1"]), "{status}");
    let metrics = server.api("GET", "/metrics").gives(200).text().into_owned();
    for sample in ["join_waiting{stream=\"won\"} 1", "keyed_repeats_total{stream=\"wins\"} 1"] {
        assert!(metrics.contains(sample), "{metrics}");
    }

    server.post("auctions", auction("12:00", "b", "us")).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "won"), ["fr,1", "us,20"]);
    assert_has(&manifest(&folder), json!({ "waiting_for": [], "complete": true }));
}

#[test]
fn a_record_with_no_match_counts_at_the_end_of_its_wait_and_keys_expire() {
    let plan = format!("{WON}wait = '200ms'\nwithin = '200ms'");
    let folder = folder_for(&plan.replace("'auction' }", "'auction', within = '200ms' }"), "");
    let server = Server::start(&folder);
    server.post("auctions", auction("12:00", "other", "fr")).gives(200);
    server.post("wins", win("12:01", "a", 1)).gives(200);
    server.wait_for_rows("won", 1);
    wait_until("the keys have gone", || folder.files("data/keyed").is_empty());
    server.post("wins", win("12:01", "a", 10) + &win("12:01", "other", 100)).gives(200);
    server.wait_for_rows("won", 3);
    server.flush();
    assert_eq!(totals(&folder, "won"), [",111"]);
}

#[test]
fn a_change_of_meaning_is_refused_and_the_way_out_works() {
    let folder = folder_for(WON, "");
    let server = Server::start(&folder);
    server.post("auctions", auction("12:00", "a", "fr")).gives(200);
    server.flush();
    let before = folder.read("config.toml");
    let unread = before.replace("rollups.won =", "# ");
    folder.write("config.toml", unread.replace("auction = 'id'", "auction = 'site'"));
    let refusal = server.hang_up().unwrap();
    assert!(refusal.contains("its `on`") && refusal.contains("under a new name"), "{refusal}");

    folder.write(
        "config.toml",
        unread.replace("[streams.auctions]", "[streams.auctions]\nwhere = 'id > site'"),
    );
    assert!(server.hang_up().unwrap().contains("the `where` of its `with`"));

    let second = "[joins.by_site]\nstream = 'wins'\nwith = 'auctions'\non = { auction = 'site' }";
    folder.write("config.toml", format!("{before}\n{second}"));
    assert_eq!(server.hang_up(), None);
    server.post("wins", win("12:01", "a", 1)).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "won"), ["fr,1"]);
    assert_eq!(server.keyed("by_site")["waiting"], 1);
}

#[test]
fn a_repair_names_lost_keys_and_no_window_claims_to_be_whole() {
    let folder = folder_for(WON, "");
    let server = Server::start(&folder);
    server.post("auctions", auction("12:00", "a", "fr")).gives(200);
    server.terminate();
    let [run] = folder.files("data/keyed").try_into().unwrap();
    folder.write(&run, "damaged");
    let server = Server::start(&folder);
    server.post("wins", win("12:01", "a", 1)).gives(200);
    server.api("POST", "/v1/flush").timeout(PATIENCE).fails(503, &format!("{run} is damaged"));
    server.kill();
    let report = folder.bidtally("repair -c config.toml").exits(0).stdout;
    assert!(report.contains("won") && report.contains("1 key"), "{report}");

    edit(&folder, |config| without_wait(config, "won"));
    let server = Server::start(&folder);
    server.wait_for_rows("won", 1);
    server.flush();
    assert_eq!(totals(&folder, "won"), [",1"]);
    assert_eq!(manifest(&folder)["complete"], false);
}

#[test]
fn a_new_join_calls_no_window_complete_whose_matches_it_may_not_have_seen() {
    let plan = WON.replace("window = '1d'", "window = '1h'") + "within = '2h'";
    let before = plan.split("[joins.won]").next().unwrap().replace("rollups.won =", "# ");
    let folder = folder_for(&before, "");
    let server = Server::start(&folder);
    server.post("auctions", auction("12:00", "a", "fr")).gives(200);
    server.flush();
    folder.write("config.toml", folder_for(&plan, "").read("config.toml"));
    assert_eq!(server.hang_up(), None);
    server.post("auctions", auction("13:00", "b", "us") + &auction("15:00", "c", "us")).gives(200);
    server.post("wins", win("13:30", "b", 1) + &win("15:00", "c", 1)).gives(200);
    server.flush();
    let manifests = folder.files("out/_manifests/won");
    let complete = manifests.iter().map(|name| folder.read_json(name)["complete"].take());
    assert_eq!(Vec::from_iter(complete), [false, true]);
}

#[test]
fn rows_keep_their_ids_when_a_backup_makes_them_again() {
    let plan = WON.replace("'out'", "'out', streams = ['won']");
    for (plan, rows) in [(plan.replace("dedup =", "# "), 4), (plan, 2)] {
        let folder = folder_for(&plan, "");
        let server = Server::start(&folder);
        let wins = [("a", 1), ("a", 2), ("a", 1), ("b", 1)].map(|it| win("12:01", it.0, it.1));
        server.post("wins", wins.concat()).gives(200);
        folder.bidtally(&format!("backup --api {} copy", server.api)).exits(0);
        let finish = |server: Server| {
            server
                .post("auctions", auction("12:00", "a", "fr") + &auction("12:00", "b", "us"))
                .gives(200);
            server.flush();
            let rows = folder.rows("out/won.rows");
            (rows.len(), BTreeSet::from_iter(rows.iter().map(|row| row[..32].to_owned())).len())
        };
        assert_eq!(finish(server), (rows, rows));
        edit(&folder, |config| format!("{config}\ndata_dir = 'copy'"));
        let restored =
            Server::start_as(&folder, &mut folder.command("serve -c config.toml --replace"));
        assert_eq!(finish(restored), (2 * rows, rows));
    }
}

#[test]
fn a_new_sink_gets_no_row_that_would_lack_its_fields() {
    let folder = folder_for(WON, "");
    let server = Server::start(&folder);
    server.post("wins", win("12:01", "a", 1)).gives(200);
    edit(&folder, |config| config.replace("'out'", "'out', streams = ['won']"));
    assert_eq!(server.hang_up(), None);
    server.post("wins", win("12:01", "b", 20)).gives(200);
    server.post("auctions", auction("12:00", "a", "fr") + &auction("12:00", "b", "us")).gives(200);
    server.flush();
    assert_eq!(totals(&folder, "won"), ["fr,1", "us,20"]);
    let [row] = folder.rows("out/won.rows").try_into().unwrap();
    assert!(row.contains(",b,20,us,true"), "{row}");
    assert_eq!(server.keyed("won")["skipped_rows"], 1);
}
