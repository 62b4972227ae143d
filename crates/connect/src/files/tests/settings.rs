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
        ("type = 'files'", "needs the key `url`"),
        ("type = 'files', url = ''", "`url` is empty"),
        ("type = 'files', url = '~/o'", "write `${HOME}`"),
        ("type = 'files', url = 'ftp://me:hunter2@host'", "takes no URL of this kind"),
        ("type = 'files', url = 's3://me:hunter2@bucket'", "go in `options`"),
        ("type = 'files', url = 'az://box?sig=hunter2'", "go in `options`"),
        ("type = 'files', url = 's3:/bucket'", "has two slashes"),
        ("type = 'files', url = 's3:///totals'", "a bucket's name has only"),
        ("type = 'files', url = 'gs://bucket/a/../b'", "a prefix cannot hold"),
        ("type = 'files', url = 'out', options.region = 'x'", "applies only to buckets"),
        ("type = 'files', url = 's3://b', options.secret_key = 'hunter2'", "`secret_access_key`"),
        ("type = 'files', url = 's3://b', options.token = \"hunter2\\n\"", "holds a line end"),
        ("type = 'files', url = 's3://b', options.endpoint = 'minio:9000'", "must be an `http"),
        ("type = 'files', url = 's3://b', options.endpoint = 'http://a:hunter2@b'", "no password"),
        ("type = 'files', url = 's3://b', options.region = 'us east'", "may have only letters"),
        ("type = 'files', url = 'out', compression = 'snappy'", "unknown compression"),
        ("type = 'files', url = 'out', timestamps = 'nanos'", "applies only to Parquet"),
        ("type = 'files', url = 'out', batch_rows = 5", "only with `events = true`"),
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
        "url = 'out', compression = 'gzip'",
        "url = 'out', path = '{rollup}/{start}-{part}'",
        "url = 'out', format = 'parquet'",
        "url = 'out', format = 'parquet', compression = 'zstd'",
        "url = 'out', format = 'parquet', timestamps = 'nanos'",
        "url = 's3://out'",
        "url = 'gs://out'",
        "url = 'az://out'",
        "url = 's3://out', options.endpoint = 'http://127.0.0.1:1'",
    ]
    .map(|keys| sinks(&format!("a = {{ type = 'files', {keys} }}")).unwrap().remove(0).place)
    .into();
    places.sort();
    places.dedup();
    assert_eq!(places.len(), 15);
}

#[test]
fn a_place_keeps_its_words_and_holds_no_secret() {
    let place = |keys| sinks(&format!("a = {{ type = 'files', {keys} }}")).unwrap().remove(0).place;
    let keys = "url = '/out', delimiter = ';', escape_formulas = false, publish = 'versions'";
    let expected = "csv files in /out, delimited by ';', formulas unescaped, one per revision";
    assert_eq!(place(keys), expected);
    assert_eq!(place("url = 's3://b/c/', options.token = 'hunter2'"), "csv files in s3://b/c");
}

#[test]
fn faults_of_a_source_are_named() {
    for (keys, expected) in [
        ("glob = '['", "bad `glob`"),
        ("glob = '/logs/*.csv'", "starts from the source's `url`"),
        ("glob = '*.{csv,tsv}'", "give a list"),
        ("poll_every = '0s'", "longer than zero"),
        ("setle = '1s'", "did you mean `settle`?"),
        ("[server]\nmax_inflated = '64KiB'", "at least 1MiB"),
    ] {
        let text =
            format!("{ROLLUP}[sources.a]\ntype = 'files'\nstream = 'views'\nurl = 'in'\n{keys}");
        let config = Config::parse(&text, Path::new("bidtally.toml"), &|_| None).unwrap();
        let error = crate::open_sources(&config).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
