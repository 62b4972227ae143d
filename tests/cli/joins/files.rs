//! `run` de-duplicates and joins files.

use std::fs;

use super::day::{Day, EXAMPLE, STREAMS, report};
use super::{WON, auction, win};
use crate::server::{Expect, Server, folder_for};
use crate::support::{Finished, Folder, public_data};

fn run(config: &str, auctions: &[String], wins: &[String]) -> Finished {
    let folder = Folder::with_config(config);
    folder.write("a.json", auctions.concat());
    folder.write("w.json", wins.concat());
    folder.bidtally("run -c config.toml --print won wins=w.json auctions=a.json").exits(0)
}

/// As `COUNTRY,PAID`.
fn paid(done: &Finished) -> Vec<&str> {
    done.stdout.lines().skip(1).map(|row| row.split_once(',').unwrap().1).collect()
}

#[test]
fn a_day_equals_duckdbs_join_for_any_order_of_files_and_any_threads() {
    let (day, mut all_rows) = (Day::new(12_000), Vec::new());
    let first = Folder::with_config("");
    let expected = day.by_duckdb(&first);
    for (threads, is_reversed) in [(1, false), (3, true)] {
        let (folder, mut names) = (Folder::with_config(EXAMPLE), Vec::new());
        for (turn, files) in day.turns.iter().enumerate() {
            for (stream, lines) in STREAMS.iter().zip(files) {
                folder.write(&format!("{stream}{turn}.json"), lines);
                names.push(format!("{stream}={stream}{turn}.json"));
            }
        }
        if is_reversed {
            names.reverse();
        }
        let command =
            format!("run -c config.toml --strict --threads {threads} {}", names.join(" "));
        let done = folder.bidtally(&command).exits(0);
        done.says(&format!(" matched, {} unmatched", day.unmatched_wins))
            .says(&format!(" counted, {} repeats", day.repeated_wins));
        assert_eq!(report(|rollup| folder.rows(&format!("out/{rollup}"))), expected);
        day.check_rows(&folder).unwrap();
        let mut rows = folder.rows("out/won.rows");
        rows.sort();
        all_rows.push(rows);
    }
    assert!(all_rows[0] == all_rows[1], "a row's id depends on the order of the files");
}

#[test]
fn of_several_copies_the_earliest_counts_and_a_tie_goes_by_content() {
    let mut auctions =
        [auction("12:05", "a", "late"), auction("12:00", "a", "fr"), auction("12:00", "b", "us")];
    let mut wins = [win("12:09", "a", 900), win("12:08", "a", 1), win("12:01", "b", 20)].to_vec();
    wins.push(win("12:01", "b", 30));
    let forward = run(WON, &auctions, &wins).says("dedup wins: 2 counted, 2 repeats");
    auctions.reverse();
    wins.reverse();
    assert_eq!(paid(&run(WON, &auctions, &wins)), paid(&forward));
    assert_eq!(paid(&forward)[0], "fr,1");
}

#[test]
fn a_placeholder_neither_repeats_nor_matches() {
    let ids = ["${AUCTION_ID}", "%24%7BAUCTION_ID%7D", "{auction_id}", "", " "];
    let wins = Vec::from_iter(ids.iter().chain(&ids).map(|id| win("12:01", id, 1)));
    let done = run(WON, &ids.map(|id| auction("12:00", id, "fr")), &wins);
    assert_eq!(paid(&done.says("0 matched, 10 unmatched")), [",10"]);
}

#[test]
fn spaces_around_an_id_are_no_part_of_it() {
    let wins = [win("12:01", " a ", 1), win("12:02", "a", 20)];
    assert_eq!(paid(&run(WON, &[auction("12:00", "a ", "fr")], &wins)), ["fr,1"]);
}

#[test]
fn within_goes_by_the_records_times() {
    let config = format!("{WON}within = '1h'").replace("'auction' }", "'auction', within = '2h' }");
    let wins = [win("11:00", "a", 1), win("12:59", "a", 10), win("13:01", "a", 100)];
    assert_eq!(paid(&run(&config, &[auction("10:30", "a", "fr")], &wins)), [",100", "fr,1"]);
}

#[test]
fn a_period_selects_rows_too() {
    let folder = Folder::with_config(&WON.replace("'out'", "'out', streams = ['won']"));
    folder.write("a.json", auction("11:00", "a", "fr") + &auction("11:00", "b", "us"));
    folder.write("w.json", win("11:59", "a", 1) + &win("12:00", "b", 20));
    let run = "run -c config.toml --from 2026-01-05T12:00:00Z wins=w.json auctions=a.json";
    folder.bidtally(run).exits(0);
    let [row] = folder.rows("out/won.rows").try_into().unwrap();
    assert!(row.contains(",b,20,us,true"), "{row}");
}

#[test]
fn records_with_no_time_get_other_row_ids_on_another_day() {
    let plan = WON.replace("time = 'ts'", "").replace("'out'", "'out', streams = ['wins']");
    let folder = Folder::with_config(&plan);
    folder.write("w.json", win("12:00", "a", 1));
    for day in ["2026-01-05", "2026-01-06"] {
        folder.bidtally(&format!("run -c config.toml --at {day}T12:00:00Z wins=w.json")).exits(0);
    }
    let [first, second] = folder.rows("out/wins.rows").try_into().unwrap();
    assert_ne!(first[..32], second[..32]);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn ipinyous_impressions_count_once_for_each_bid_id() {
    let log = crate::ledger_public::IPINYOU.split("[ledger]").next().unwrap();
    let plan = log.replace("time = \"ts\"", "time = 'ts'\nkeep = 'forever'\ndedup.key = 'auction'")
        + "[rollups.cost]\nstream = 'log'\nwindow = '1mo'\nkeys = []\n\
           measures = { impressions = 'count(*)', cost = 'sum(price / 1000)' }";
    let (folder, log) = (folder_for(&plan, ""), public_data("ipinyou/impressions.tsv.gz"));
    folder.write("log.tsv.gz", fs::read(&log).unwrap());
    let done = folder.bidtally("run -c config.toml --strict --print cost log.tsv.gz").exits(0);
    assert_eq!(paid(&done), ["9960,873.434"]);

    let server = Server::start(&folder);
    server.post("log", fs::read(&log).unwrap()).gives(200);
    server.flush();
    assert_eq!(crate::windows::rows(&server, "cost", "by="), ["9960,873.434"]);
}
