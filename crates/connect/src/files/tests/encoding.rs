//! The names and bytes of what is written.

use serde_json::json;

use super::*;

fn written(settings: &str, records: &[Record]) -> String {
    let disk = SimDisk::new(1);
    Writer::new(&disk, "a", settings).write_records(1, records).unwrap();
    read(&disk, &format!("out/{}", manifest(&disk).unwrap()["file"].as_str().unwrap())).unwrap()
}

/// The CSV cell of one string.
fn cell(settings: &str, site: &str) -> String {
    let text = written(settings, &[(7, Some(site), None)]);
    text.split_once(",7,").unwrap().1.strip_suffix(",1,\n").unwrap().to_owned()
}

const RECORDS: [Record; 5] = [
    (u64::MAX, Some("a \"b\"\n"), Some(-1)),
    (2, Some(""), Some(1_500_000_000)),
    (2, Some("news"), Some(2_000_000_000)),
    (2, None, None),
    (2, Some(""), Some(1_000_000_000)),
];

#[test]
fn csv_is_sorted_and_tells_null_from_empty() {
    let expected = "window_start,id,site,views,cost\n\
        2026-01-05T12:00:00Z,2,,1,\n\
        2026-01-05T12:00:00Z,2,\"\",2,2.5\n\
        2026-01-05T12:00:00Z,2,news,1,2\n\
        2026-01-05T12:00:00Z,18446744073709551615,\"a \"\"b\"\"\n\",1,-0.000000001\n";
    assert_eq!(written("", &RECORDS), expected);
}

#[test]
fn ndjson_has_numbers_only_for_counts() {
    let text = written("format = 'ndjson'", &RECORDS);
    let rows: Vec<serde_json::Value> = text.lines().map(|row| row.parse().unwrap()).collect();
    let row = |id, site: Option<&str>, views, cost: Option<&str>| {
        let start = "2026-01-05T12:00:00Z";
        json!({"window_start": start, "id": id, "site": site, "views": views, "cost": cost})
    };
    let expected = [
        row("2", None, 1, None),
        row("2", Some(""), 2, Some("2.5")),
        row("2", Some("news"), 1, Some("2")),
        row("18446744073709551615", Some("a \"b\"\n"), 1, Some("-0.000000001")),
    ];
    assert_eq!(rows, expected);
}

#[test]
fn formulas_are_escaped_and_numbers_are_not() {
    for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "-inf", "-"] {
        assert_eq!(cell("", formula), format!("'{formula}"));
        assert_eq!(cell("escape_formulas = false", formula), formula);
    }
    for plain in ["-5", "+1.5", "-1e-3", "a=b", "'quoted"] {
        assert_eq!(cell("", plain), plain);
    }
    assert_eq!(cell("", "=A(1,\"x\")"), "\"'=A(1,\"\"x\"\")\"");
}

#[test]
fn any_cell_that_holds_the_delimiter_is_quoted() {
    let records = [(1, Some("a,b;c"), Some(1_500_000_000))];
    for (delimiter, row) in [
        (';', "2026-01-05T12:00:00Z;1;\"a,b;c\";1;1.5"),
        (':', "\"2026-01-05T12:00:00Z\":1:a,b;c:1:1.5"),
        ('.', "2026-01-05T12:00:00Z.1.a,b;c.1.\"1.5\""),
    ] {
        let text = written(&format!("delimiter = '{delimiter}'"), &records);
        assert_eq!(text.lines().nth(1), Some(row));
    }
}

#[test]
fn the_manifest_describes_its_data_file() {
    let disk = SimDisk::new(1);
    Writer::new(&disk, "a", "").write(3).unwrap();
    assert_eq!(files(&disk), [MANIFEST, DATA]);
    let expected = json!({
        "rollup": "sites",
        "window_start": "2026-01-05T12:00:00Z",
        "window_end": "2026-01-05T12:05:00Z",
        "file": DATA.strip_prefix("out/"),
        "revision": 3,
        "rows": 1,
        "sha256": "184e525796775d5b7d9834218e6fbc0c46f5a5f3bb28219867c41223674034cb",
        "closed": true, "complete": true, "events": 1,
        "part": 0,
        "parts": 1,
        "waiting_for": [],
        "writer": "a",
    });
    assert_eq!(manifest(&disk), Some(expected));
}

#[test]
fn a_window_with_no_rows_has_only_a_manifest() {
    let disk = SimDisk::new(1);
    Writer::new(&disk, "a", "").write_records(1, &[]).unwrap();
    assert_eq!(files(&disk), [MANIFEST]);
    let manifest = manifest(&disk).unwrap();
    assert_eq!((&manifest["file"], &manifest["rows"]), (&json!(null), &json!(0)));

    Writer::new(&disk, "a", "").write(2).unwrap();
    Writer::new(&disk, "b", "").replacing().write_records(3, &[]).unwrap();
    assert_eq!(files(&disk), [MANIFEST]);
}

#[test]
fn windows_within_one_second_have_distinct_names() {
    let disk = SimDisk::new(1);
    let mut writer = Writer::with_rollup(&disk, "a", "window = '250ms'", "");
    for window in [-250_000_000, NOON, NOON + 250_000_000] {
        writer.window = window;
        writer.write(1).unwrap();
    }
    let expected = [
        "out/sites/date=1969-12-31/19691231T235959.750Z-p000.csv",
        "out/sites/date=2026-01-05/20260105T120000.000Z-p000.csv",
        "out/sites/date=2026-01-05/20260105T120000.250Z-p000.csv",
    ];
    assert_eq!(files(&disk)[3..], expected);
}
