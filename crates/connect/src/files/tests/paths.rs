//! `path` templates.

use super::*;

fn fault(rollup: &str, sinks: &str) -> Option<String> {
    let config = format!("{ROLLUP}{rollup}\n{sinks}");
    open(&config, &SimDisk::new(1)).err().map(|error| error.message().to_owned())
}

fn sink(name: &str, path: &str) -> String {
    format!("[sinks.{name}]\ntype = 'files'\nurl = 'out'\npath = '{path}'\n")
}

#[test]
fn a_template_moves_the_data_but_not_the_manifest() {
    for (settings, expected) in [
        ("path = '{start}_{part}'", "20260105T120000Z_000.csv"),
        ("path = 'y={year}/{month}{day}/{hour}.{minute}-{part}.tsv'", "y=2026/0105/12.00-000.tsv"),
        (
            "path = 'v1.0/{date}/{rollup}{hour}{minute}{second}{part}.txt'\n\
             publish = 'versions'\ncompression = 'zstd'",
            "v1.0/2026-01-05/sites120000000-r3.txt.zst",
        ),
        ("path = '{part}/{start}.csv.gz'\ncompression = 'gzip'", "000/20260105T120000Z.csv.gz"),
    ] {
        let disk = SimDisk::new(1);
        Writer::new(&disk, "a", settings).write(3).unwrap();
        assert_eq!(manifest(&disk).unwrap()["file"], expected);
        assert!(files(&disk).contains(&format!("out/{expected}")) && files(&disk).len() == 2);
        assert!(Writer::new(&disk, "b", "").check().is_err());
    }
}

#[test]
fn a_template_that_leaves_the_folder_or_loses_a_window_is_refused() {
    for (rollup, path, expected) in [
        ("", "../{start}{part}", "must stay in the folder"),
        ("", "/tmp/{start}{part}", "must stay in the folder"),
        ("", "a/.{start}{part}", "start with a dot"),
        ("", "a\\{start}{part}", "backslash"),
        ("", "_manifests/{start}{part}", "the sink's own"),
        ("", "ledger.events/{start}{part}", "the sink's own"),
        ("", "{start}{part", "has no `}`"),
        ("", "{start}{part}.{csv", "has no `}`"),
        ("", "{start}{part}}", "has no `{`"),
        ("", "{strat}{part}", "`{strat}` is not one of"),
        ("", "{start}", "needs `{part}`"),
        ("", "{date}{hour}{part}", "needs `{minute}`"),
        ("window = '1d'", "{month}{day}{part}", "needs `{year}`"),
        ("window = '1d'\ntimezone = 'Europe/London'", "{year}{month}{part}", "needs `{day}`"),
        ("window = '1h'\ntimezone = 'Europe/London'", "{date}{hour}{part}", "needs `{minute}`"),
        ("window = '500ms'", "{date}{hour}{minute}{second}{part}", "needs `{start}`"),
    ] {
        let found = fault(rollup, &sink("a", path)).unwrap_or_default();
        assert!(found.contains(expected), "{path}: {found}");
    }
    assert_eq!(fault("window = '1d'", &sink("a", "{date}-{part}")), None);
}

/// London's clock goes back on 2026-10-25, and two of its days start on 2026-03-29 in UTC.
#[test]
fn names_are_on_the_rollups_clock_and_stay_unique_when_it_changes() {
    const HOUR: Nanos = 3_600_000_000_000;
    let time = |text: &str| bidtally_expr::TimeFormat::default().parse(text.as_bytes()).unwrap();
    let names = |window: &str, path: &str, starts: &[Nanos]| {
        let (disk, rollup) =
            (SimDisk::new(1), format!("window = '{window}'\ntimezone = 'Europe/London'"));
        for &window in starts {
            let writer = Writer::with_rollup(&disk, "a", &rollup, &format!("path = '{path}'"));
            Writer { window, ..writer }.write(1).unwrap();
        }
        Vec::from_iter(files(&disk).into_iter().filter(|name| name.ends_with(".csv")))
    };
    let hours = [-1, 0, 1, 2].map(|hour| time("2026-10-25") + hour * HOUR);
    let expected = ["0000-000", "0100-000", "0100-000~2", "0200-000"];
    let expected = expected.map(|name| format!("out/2026-10-25/{name}.csv"));
    assert_eq!(names("1h", "{date}/{hour}{minute}-{part}", &hours), expected);
    let days = [0, 23].map(|hour| time("2026-03-29") + hour * HOUR);
    assert_eq!(
        names("1d", "{date}-{part}", &days),
        ["out/2026-03-29-000.csv", "out/2026-03-30-000.csv"]
    );
}

#[test]
fn every_part_keeps_the_names_of_a_window_that_was_named_in_utc() {
    const TOKYO: &str = "timezone = 'Asia/Tokyo'";
    let disk = SimDisk::new(1);
    let writer = |name, rollup| Writer {
        window: NOON + 4 * 3_600_000_000_000,
        ..Writer::with_rollup(&disk, name, rollup, "")
    };
    let dates = || {
        let in_utc = files(&disk).iter().filter(|name| name.contains("date=2026-01-05")).count();
        (in_utc, files(&disk).len() - in_utc)
    };
    // A rollup in UTC writes manifests with no `timezone`, as every rollup once did.
    writer("a", "").write(1).unwrap();
    for index in [2, 0, 1] {
        writer("a", TOKYO).joined(index, 3).write(2).unwrap();
    }
    assert_eq!(dates(), (7, 0));
    writer("b", TOKYO).replacing().write(3).unwrap();
    assert_eq!(dates(), (2, 0));

    for index in [2, 0, 1] {
        let next = Writer { window: NOON + 5 * 3_600_000_000_000, ..writer("a", TOKYO) };
        next.joined(index, 3).write(1).unwrap();
    }
    assert_eq!(dates(), (2, 7));
}

#[test]
fn rollups_cannot_share_a_name_within_a_sink_or_across_two() {
    let collides = |other: &str, sinks: &str| {
        let found = fault(&format!("[rollups.{other}]\nstream = 'views'\nkeys = []"), sinks);
        found.inspect(|found| assert!(found.contains("could share a name"), "{found}")).is_some()
    };
    assert!(collides("all", &sink("a", "{start}{part}")));
    assert!(collides("sites-r1", &sink("a", "{start}{part}{rollup}")));
    assert!(!collides("sites2", &sink("a", "{start}{part}{rollup}")));

    let two = |path| {
        let usual = sink("a", "{rollup}/{start}-{part}");
        format!("{usual}rollups = ['sites']\n{}rollups = ['all']", sink("b", path))
    };
    assert!(collides("all", &two("Sites/{year}{month}{day}T{hour}{minute}00Z-{part}")));
    assert!(!collides("all", &two("sites/{start}-all{part}")));
}
