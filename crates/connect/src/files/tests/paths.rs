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
        ("window = '1d'\ntimezone = 'Europe/London'", "{date}{part}", "needs `{hour}`"),
        ("window = '500ms'", "{date}{hour}{minute}{second}{part}", "needs `{start}`"),
    ] {
        let found = fault(rollup, &sink("a", path)).unwrap_or_default();
        assert!(found.contains(expected), "{path}: {found}");
    }
    assert_eq!(fault("window = '1d'", &sink("a", "{date}-{part}")), None);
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
