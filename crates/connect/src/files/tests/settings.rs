//! A sink's keys, and the faults in them.

use super::*;

fn sinks(text: &str) -> Result<Vec<NamedSink>, ConfigError> {
    let disk = SimDisk::new(1);
    let other = "[rollups.all]\nstream = 'views'\nkeys = []";
    let opened = open(&format!("{ROLLUP}{other}\n[sinks]\n{text}"), &disk);
    assert_eq!(disk.operations(), 0);
    opened.map(|(_, sinks)| sinks)
}

#[test]
fn faults_are_named() {
    for (settings, expected) in [
        ("url = 'out'", "needs the key `type`"),
        ("type = 'file', url = 'out'", "did you mean `files`?"),
        ("type = 'kafka'", "`kafka` sinks are not supported yet"),
        ("type = 'files'", "needs the key `url`"),
        ("type = 'files', url = ''", "`url` is empty"),
        ("type = 'files', url = '~/o'", "write `${HOME}`"),
        ("type = 'files', url = 's3://bucket/totals'", "buckets are not supported yet"),
        ("type = 'files', url = 'ftp://me:hunter2@host'", "cannot write to this kind of URL"),
        ("type = 'files', url = 'out', format = 'parquet'", "`parquet` is not supported yet"),
        ("type = 'files', url = 'out', compression = 'gzip'", "`compression` is not supported"),
        ("type = 'files', url = 'out', path = 'x'", "`path` is not supported yet"),
        ("type = 'files', url = 'out', publish = 'version'", "did you mean `versions`?"),
        ("type = 'files', url = 'out', delimeter = ';'", "did you mean `delimiter`?"),
        ("type = 'files', url = 'out', format = 'ndjson', delimiter = ';'", "applies only to CSV"),
    ] {
        let error = sinks(&format!("a = {{ {settings} }}")).err().unwrap().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn two_sinks_may_share_a_folder_but_not_a_rollup_in_it() {
    let pair = |second: &str| {
        let first = "type = 'files', url = 'out', rollups = ['sites']";
        sinks(&format!("a = {{ {first} }}\nb = {{ type = 'files', {second} }}"))
    };
    assert!(pair("url = 'out', rollups = ['all']").is_ok() && pair("url = 'other'").is_ok());
    for second in ["url = 'out', format = 'ndjson'", "url = './x/../out/'"] {
        let error = pair(second).err().unwrap();
        assert!(error.message().contains("would both write the rollup `sites`"), "{error}");
    }
}

#[test]
fn every_setting_changes_the_place() {
    let mut places: Vec<_> = [
        "url = 'out'",
        "url = 'other'",
        "url = 'out', format = 'ndjson'",
        "url = 'out', delimiter = ';'",
        "url = 'out', escape_formulas = false",
        "url = 'out', publish = 'versions'",
    ]
    .map(|keys| sinks(&format!("a = {{ type = 'files', {keys} }}")).unwrap().remove(0).place)
    .into();
    places.sort();
    places.dedup();
    assert_eq!(places.len(), 6);
}
