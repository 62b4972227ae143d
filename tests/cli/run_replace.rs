//! Which windows `bidtally run` publishes, under which names, and which it refuses to replace.

use std::fs;
use std::path::Path;

use crate::support::{Finished, Folder};

const DAYS: &str = "
    streams.views = { time = 'at', fields = { at = 'time' } }
    rollups.days = { stream = 'views', keys = [], window = '1d', timezone = 'Asia/Tokyo' }
    sinks.csv = { type = 'files', url = 'out' }
";
/// Noon in Tokyo.
pub const DEC_29: &str = "2026-12-29T03:00:00Z";
pub const DEC_30: &str = "2026-12-30T03:00:00Z";

/// So many records at each time.
pub fn log(counts: &[(&str, usize)]) -> String {
    let records =
        |&(time, count)| format!("{{\"at\": \"{time}\", \"price\": 0.5}}\n").repeat(count);
    counts.iter().map(records).collect()
}

fn run(folder: &Folder, flags: &str, counts: &[(&str, usize)]) -> Finished {
    folder.write("log", log(counts));
    folder.bidtally(&format!("run -c config.toml --at 2027-01-01 {flags} log"))
}

fn counts(folder: &Folder) -> Vec<String> {
    folder.rows("out/days").iter().map(|row| row[21..].to_owned()).collect()
}

/// A copy of what the first release wrote, with its config.
pub fn released_output() -> Folder {
    fn copy(from: &Path, name: &str, to: &Folder) {
        if from.is_file() {
            return to.write(name, fs::read(from).unwrap());
        }
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            copy(&entry.path(), &format!("{name}/{}", entry.file_name().display()), to);
        }
    }
    let folder = Folder::with_config("");
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/golden/files-v1"), ".", &folder);
    folder
}

#[test]
fn a_stray_record_does_not_replace_a_whole_day() {
    let folder = Folder::with_config(DAYS);
    run(&folder, "", &[(DEC_29, 1001)]).exits(0);
    let manifest =
        folder.read_json("out/_manifests/days/date=2026-12-29/20261228T150000Z-p000.json");
    assert_eq!((&manifest["events"], &manifest["complete"]), (&1001.into(), &true.into()));
    assert_eq!(manifest["file"], "days/date=2026-12-29/20261228T150000Z-p000.csv");

    let next_day = [(DEC_29, 1), (DEC_30, 900)];
    let which = "days at 2026-12-29T00:00:00+09:00 in the sink `csv` (1 event in place of 1,001)";
    let whose = format!("another run, `{}`", manifest["writer"].as_str().unwrap());
    run(&folder, "", &next_day)
        .exits(1)
        .says(which)
        .says(&whose)
        .says("discards that run's totals");
    // Neither an open period nor one that cuts the window vouches for it.
    for flags in
        ["", "--from 2026-12-29", "--to 2026-12-31", "--from 2026-12-29 --to 2026-12-29T13:00"]
    {
        run(&folder, &format!("--replace {flags}"), &next_day)
            .exits(1)
            .says(which)
            .says("far fewer");
        assert_eq!(counts(&folder), ["1001"]);
    }
    let done = run(&folder, "--replace --from 2026-12-30 --to 2026-12-31", &next_day).exits(0);
    done.says("left out 1 window of days with 1 event");
    assert_eq!(counts(&folder), ["1001", "900"]);

    run(&folder, "--replace", &[(DEC_30, 449)]).exits(1);
    run(&folder, "--replace", &[(DEC_30, 450)]).exits(0).says("(450 events in place of 900)");
    run(&folder, "--replace --from 2026-12-29 --to 2026-12-30", &next_day).exits(0).says(which);
    assert_eq!(counts(&folder), ["1", "450"]);

    // The data file is weighed if its manifest has gone.
    fs::remove_dir_all(folder.path("out/_manifests")).unwrap();
    run(&folder, "--replace", &[(DEC_30, 1)]).exits(1).says("1 event in place of 450");
}

#[test]
fn a_dry_run_lists_each_window_and_ends_as_the_run_would() {
    let folder = Folder::with_config(DAYS);
    run(&folder, "--dry-run", &[(DEC_29, 3)]).exits(0).says("would publish 1 window of days");
    assert!(!folder.path("out").exists());
    run(&folder, "", &[(DEC_29, 3)]).exits(0);
    let expected = "\
        would replace days at 2026-12-29T00:00:00+09:00 in the sink `csv` (4 events in place of 3)\n\
        would write days at 2026-12-30T00:00:00+09:00 in the sink `csv` (1 event)\n";
    for (flags, code) in [("--dry-run --replace", 0), ("--dry-run", 1)] {
        assert_eq!(run(&folder, flags, &[(DEC_29, 4), (DEC_30, 1)]).exits(code).stdout, expected);
        assert_eq!(counts(&folder), ["3"]);
    }
}

#[test]
fn each_rollup_reads_the_dates_in_its_own_zone() {
    let utc = "rollups.utc = { stream = 'views', keys = [], window = '1d' }";
    let folder = Folder::with_config(&format!("{DAYS}{utc}"));
    let records = [("2026-12-29T16:00:00Z", 1), (DEC_30, 10), ("2026-12-30T16:00:00Z", 100)];
    let day = "--from 2026-12-30 --to 2026-12-31";
    run(&folder, day, &records).exits(0);
    assert_eq!(folder.rows("out/days/date=2026-12-30"), ["2026-12-29T15:00:00Z,11"]);
    assert_eq!(folder.rows("out"), ["2026-12-29T15:00:00Z,11", "2026-12-30T00:00:00Z,110"]);
    let printed = run(&folder, &format!("{day} --print utc"), &records).exits(0).stdout;
    assert_eq!(printed, "window_start,count\n2026-12-30T00:00:00Z,110\n");
    run(&folder, "--from 2026-12-30 --to 2026-12-30", &records).exits(2).says("must be before");
    run(&folder, "--from yesterday", &records).exits(2).says("expected a date or a time");
}

#[test]
fn released_windows_are_guarded_in_every_format() {
    let folder = released_output();
    let refused = run(&folder, "--replace", &[(DEC_29, 1)]).exits(1).says("7 windows").stderr;
    assert_eq!(refused.matches("(1 event in place of 1,001)").count(), 4, "{refused}");
    assert_eq!(refused.matches("(`revenue` adds up to 0.50 in place of 500.50)").count(), 3);
    let same = run(&folder, "--replace --dry-run", &[(DEC_29, 1001)]).exits(0);
    assert!(!same.stderr.contains("warning"), "{}", same.stderr);

    fs::remove_dir_all(folder.path("out/days")).unwrap();
    run(&folder, "--replace", &[(DEC_29, 1001)]).exits(1).says("a number that is not recorded");
    run(&folder, "--replace --from 2026-12-28 --to 2026-12-30", &[(DEC_29, 1)]).exits(0);
}

#[test]
fn released_windows_keep_their_names_and_no_new_one_takes_them() {
    let folder = released_output();
    run(&folder, "", &[(DEC_29, 1001)]).exits(1).says("date=2026-12-28/20261228T150000Z-p000.json");
    // New York's clock shows 03:00 five hours after the window that has that name in UTC.
    let records = [(DEC_29, 1001), ("2026-12-29T08:00:00Z", 2), (DEC_30, 3)];
    for _ in 0..2 {
        run(&folder, "--replace", &records).exits(0);
        let days =
            ["date=2026-12-28/20261228T150000Z-p000", "date=2026-12-30/20261229T150000Z-p000"];
        assert_eq!(folder.files("out/days"), days.map(|day| format!("out/days/{day}.csv")));
        let manifests = days.map(|day| format!("out/_manifests/days/{day}.json"));
        assert_eq!(folder.files("out/_manifests/days"), manifests);
        assert_eq!(counts(&folder), ["1003", "3"]);
        let hours =
            ["0300-000", "0300-000~2", "2200-000"].map(|it| format!("clock/2026-12-29/{it}.csv"));
        assert_eq!(folder.files("clock/2026-12-29"), hours);
        let rows =
            [format!("{DEC_29},1001"), "2026-12-29T08:00:00Z,2".into(), format!("{DEC_30},3")];
        assert_eq!(folder.rows("clock"), rows);
    }
}
