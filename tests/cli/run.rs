//! `bidtally run`: its inputs, options, messages and exit codes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};

use crate::support::{BIDS, Folder, finish};

/// Views per site, by event time.
pub const VIEWS: &str = r#"
[streams.views]
time = "at"
fields = { at = "time", site = "string" }

[rollups.sites]
stream = "views"
keys = ["site"]

[sinks.csv]
type = "files"
url = "out"
"#;

/// A record of [`VIEWS`] on 2026-01-05.
pub fn view(time: &str, site: &str) -> String {
    format!("{{\"at\": \"2026-01-05T{time}Z\", \"site\": \"{site}\"}}\n")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_impression_counts_once_and_each_of_its_bids_once() {
    let impression = r#"{
      "ImpField1": 1, "ImpField2": 2, "ImpField3": 3,
      "Bids": [
        {"BidField1": 987, "BidField2": 5},
        {"BidField1": 987, "BidField2": 5},
        {"BidField1": 876, "BidField2": 5}
      ]
    }"#;
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
    zlib.write_all(impression.as_bytes()).unwrap();
    let folder = Folder::with_config(BIDS);
    folder.write("body", zlib.finish().unwrap());
    for time in ["12:04:59.999", "12:05:00"] {
        folder.bidtally(&format!("run -c config.toml --at 2026-01-05T{time}Z body")).exits(0);
    }

    for (name, start) in [("120000", "12:00:00"), ("120500", "12:05:00")] {
        let file = format!("date=2026-01-05/20260105T{name}Z-p000.csv");
        let (keys, row) = ("ImpField1,ImpField2,ImpField3", format!("2026-01-05T{start}Z,1,2,3"));
        let impressions = format!("window_start,{keys},count\n{row},1\n");
        assert_eq!(folder.read(&format!("out/impressions/{file}")), impressions);
        let bids = format!(
            "window_start,{keys},BidField1,BidField2,count\n{row},876,5,1\n{row},987,5,2\n"
        );
        assert_eq!(folder.read(&format!("out/bids/{file}")), bids);
    }
    assert!(!folder.path("data").exists());
}

#[test]
fn a_record_at_a_windows_end_starts_the_next_from_zero() {
    let folder = Folder::with_config(VIEWS);
    folder.write("log", ["12:00:00", "12:05:00", "12:04:59.9"].map(|at| view(at, "a")).concat());
    let printed = folder.bidtally("run -c config.toml --print sites log").exits(0).stdout;
    let expected = "window_start,site,count\n2026-01-05T12:00:00Z,a,2\n2026-01-05T12:05:00Z,a,1\n";
    assert_eq!(printed, expected);
    assert!(!folder.path("out").exists());
}

#[test]
fn files_and_standard_input_add_up_compressed_or_not() {
    let folder = Folder::with_config(VIEWS);
    let record = view("12:00:00", "a");
    folder.write("date=2026-01-05/plain", &record);
    folder.write("joined.gz", [gzip(&record.repeat(3)), gzip(&record.repeat(2))].concat());
    folder.write("empty", "");
    let arguments = "run -c config.toml date=2026-01-05/plain empty views=joined.gz -";
    finish(&mut folder.command(arguments), &gzip(&record.repeat(10)))
        .exits(0)
        .says("16 records: 16 accepted, 0 filtered, 0 rejected\npublished 1 window of sites");
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,a,16"]);
}

#[test]
fn with_several_streams_each_file_names_its_own() {
    let folder = Folder::with_config(
        r#"
        streams.views.fields = { site = "string" }
        streams.clicks = { format = "csv", fields = { site = "string" } }
        rollups.all = { stream = ["views", "clicks"], keys = ["_stream", "_file", "site"] }
        "#,
    );
    folder.write("logs/v.json", r#"{"site": "a"}"#);
    let run = |inputs| format!("run -c config.toml --print all --at 2026-01-05T12:00:00Z {inputs}");
    let done = finish(&mut folder.command(&run("views=logs/v.json clicks=-")), b"site\nb\n");
    let rows = "2026-01-05T12:00:00Z,clicks,,b,1\n2026-01-05T12:00:00Z,views,v.json,a,1\n";
    assert_eq!(done.exits(0).stdout, format!("window_start,_stream,_file,site,count\n{rows}"));

    folder.bidtally(&run("logs/v.json")).exits(2).says("as in `views=logs/v.json`");
    folder.bidtally(&run("veiws=logs/v.json")).exits(2).says("did you mean `views`?");
    folder.bidtally("run -c config.toml views=logs/v.json").exits(0).says("has no sink");
}

#[test]
fn the_first_rejects_are_listed_in_order_and_cost_only_themselves() {
    let folder = Folder::with_config(VIEWS);
    // Long enough for several chunks, which threads finish in any order.
    let stretch = view("12:00:00", "a").repeat(4_999) + "{\"at\": \"soon\"}\n";
    folder.write("first", view("12:00:00", "a") + "{\"at\": \"2099-01-01T00:00:00Z\"}\n");
    folder.write("second", stretch.repeat(12));
    let done = folder.bidtally("run -c config.toml --threads 3 first second").exits(0);

    let places: Vec<_> = done.stderr.lines().map_while(|line| line.split_once(": at: ")).collect();
    let later = (1..10).map(|n| format!("second:{}", n * 5_000));
    let expected: Vec<_> = ["first:2".to_owned()].into_iter().chain(later).collect();
    assert_eq!(places.iter().map(|place| place.0).collect::<Vec<_>>(), expected);
    done.says("max_future").says("3 more rejects").says("13 rejected (type: 12, future: 1)");
    assert_eq!(folder.rows("out"), ["2026-01-05T12:00:00Z,a,59989"]);
}

#[test]
fn a_run_that_fails_publishes_nothing() {
    let folder = Folder::with_config(VIEWS);
    let records = view("12:00:00", "a").repeat(20_000);
    let packed = gzip(&records);
    folder.write("good", &records);
    folder.write("bad", "{\"site\": \"a\"}\n");
    folder.write("cut.gz", &packed[..packed.len() - 9]);
    folder.write("logs/log", "");
    for (arguments, cause) in [
        ("--strict good bad", "1 reject under --strict"),
        ("--strict --print sites good bad", "bad:1: at: the record's time is missing"),
        ("bad", "every record was rejected"),
        ("good cut.gz", "cannot read cut.gz: cannot inflate: the data is cut short"),
        ("good missing", "cannot read missing: No such file"),
        ("good logs", "cannot read logs: it is a folder"),
        ("--at 2026-01-05T10:00:00Z good", "max_future"),
    ] {
        let done = folder.bidtally(&format!("run -c config.toml {arguments}")).exits(1).says(cause);
        assert!(done.stdout.is_empty() && !folder.path("out").exists(), "{arguments}");
    }
    folder.bidtally("run -c config.toml --strict good").exits(0);
}

#[test]
fn bad_usage_and_bad_configs_exit_with_2() {
    let folder = Folder::with_config(VIEWS);
    folder.write("typo.toml", VIEWS.replace("[\"site\"]", "[\"stie\"]"));
    folder.write("bucket.toml", VIEWS.replace("\"out\"", "\"ftp://bucket\""));
    for (arguments, cause) in [
        ("-c config.toml", "required"),
        ("-c config.toml --threads 0 -", "--threads"),
        ("-c config.toml --at noon -", "expected a time"),
        ("-c config.toml --print site -", "did you mean `sites`?"),
        ("-c config.toml - views=-", "only once"),
        ("-c config.toml views=", "names no file"),
        ("-c missing.toml -", "cannot read the config missing.toml"),
        ("-c typo.toml -", "typo.toml:8:9"),
        ("-c bucket.toml -", "takes no URL of this kind"),
    ] {
        let done = folder.bidtally(&format!("run {arguments}")).exits(2).says(cause);
        assert_eq!(done.stderr.matches("error: ").count(), 1, "{}", done.stderr);
    }
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let folder = Folder::with_config(VIEWS);
    // Far more output than a pipe holds.
    let records: String = (0..40_000).map(|site| view("12:00:00", &site.to_string())).collect();
    folder.write("log", records);
    let mut command = folder.command("run -c config.toml --print sites log");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let header = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(header, "window_start,site,count");

    let output = child.wait_with_output().unwrap();
    let summary = "40,000 records: 40,000 accepted, 0 filtered, 0 rejected\n";
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), summary.as_bytes()));
}
