//! Ownership, versions, multipart uploads and credentials, in MinIO.

use std::process::Command;
use std::thread;

use bidtally_testbed::Port;
use sha2::{Digest, Sha256};

use super::place::{Bucket, duckdb};
use crate::run_replace::{DEC_29, DEC_30, log, released_output};
use crate::support::{Finished, Folder, finish};

const PLAN: &str = "streams.hits.fields.site = 'string'\n\
    rollups.sites = { stream = 'hits', keys = ['site'] }\n[sinks.a]\ntype = 'files'\n";
const RUN: &str = "run -c config.toml --at 2026-01-05T12:00:00Z";
const STEM: &str = "out/sites/date=2026-01-05/20260105T120000Z-p000";
const MANIFEST: &str = "out/_manifests/sites/date=2026-01-05/20260105T120000Z-p000.json";

fn folder_for(bucket: &Bucket, keys: &str) -> Folder {
    Folder::with_config(&format!("{PLAN}{}\n{keys}", bucket.keys("out")))
}

fn command(folder: &Folder, arguments: &str) -> Command {
    let mut command = folder.command(arguments);
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

fn run(folder: &Folder, flags: &str, sites: &[impl AsRef<str>]) -> Finished {
    let record = |site: &str| format!("{{\"site\":\"{site}\"}}\n");
    let input: String = sites.iter().map(|site| record(site.as_ref())).collect();
    finish(&mut command(folder, &format!("{RUN} {flags} -")), input.as_bytes())
}

/// Checks the manifest against its data file, and gives that file's text.
fn published(folder: &Folder, revision: u64) -> String {
    let manifest = folder.read_json(MANIFEST);
    let text = folder.read(&format!("out/{}", manifest["file"].as_str().unwrap()));
    let sum: String = Sha256::digest(&text).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!((&manifest["sha256"], &manifest["revision"]), (&sum.into(), &revision.into()));
    text
}

#[test]
fn of_runs_that_race_one_wins_and_only_replace_overrides_it() {
    let bucket = Bucket::new();
    let folder = &folder_for(&bucket, "");
    let sites = ["a", "b", "c", "d", "e", "f"];
    let runs = thread::scope(|scope| {
        let runs = sites.map(|site| scope.spawn(move || (site, run(folder, "", &[site]))));
        runs.map(|run| run.join().unwrap())
    });
    let (winners, losers): (Vec<_>, Vec<_>) = runs.into_iter().partition(|it| it.1.code == Some(0));
    assert_eq!(winners.len(), 1, "{losers:?}");
    losers.into_iter().for_each(|(_, run)| drop(run.exits(1).says("pass --replace")));
    bucket.mirror(folder);
    assert!(published(folder, 1).ends_with(&format!("Z,{},1\n", winners[0].0)));

    run(folder, "--replace", &["new"]).exits(0);
    bucket.mirror(folder);
    assert!(published(folder, 2).ends_with("Z,new,1\n"));
    assert_eq!(folder.files("out/sites"), [format!("{STEM}.csv")]);

    // A file with no manifest is someone's too, in any format.
    let folder = &Folder::with_config(&format!("{PLAN}{}\nformat = 'parquet'", bucket.keys("old")));
    bucket.put(folder, &format!("{}-r7.csv", STEM.replace("out", "old")), "theirs");
    run(folder, "", &["a"]).exits(1).says("-r7.csv was written by another run");
    run(folder, "--replace", &["a"]).exits(0);
    bucket.mirror(folder);
    assert_eq!(folder.read_json(&MANIFEST.replace("out", "old"))["revision"], 8);
    let rows = duckdb(folder, &["SELECT site, count FROM 'old/sites/*/*.parquet'"]);
    assert_eq!(rows, [[serde_json::json!({ "site": "a", "count": "1" })]]);
}

#[test]
fn a_released_window_keeps_its_name_and_its_events() {
    let (bucket, folder) = (Bucket::new(), &released_output());
    for name in folder.files("out").iter().filter(|name| name.contains("/days/")) {
        bucket.put(folder, name, folder.read(name));
    }
    let config = folder.read("config.toml");
    let (plan, keys) = (config.split_once("[sinks]").unwrap().0, bucket.keys("out"));
    folder.write(
        "config.toml",
        format!("{plan}[sinks.a]\ntype = 'files'\nrollups = ['days']\n{keys}"),
    );
    let run = |counts: &[_]| {
        let mut run = command(folder, "run -c config.toml --at 2027-01-01 --replace -");
        finish(&mut run, log(counts).as_bytes())
    };
    run(&[(DEC_29, 1), (DEC_30, 5)]).exits(1).says("1 event in place of 1,001");
    run(&[(DEC_29, 1002), (DEC_30, 5)]).exits(0);
    run(&[(DEC_29, 1)]).exits(1).says("1 event in place of 1,002");
    bucket.mirror(folder);
    assert_eq!(folder.rows("out/days/date=2026-12-28"), ["2026-12-28T15:00:00Z,1002"]);
    assert_eq!(folder.rows("out/days/date=2026-12-30"), ["2026-12-29T15:00:00Z,5"]);
    assert_eq!(folder.files("out/days").len(), 2);

    // Under its new name, the rollup meets the file that it wrote under its old one.
    let renamed = folder.read("config.toml").replace("days", "daily");
    folder.write("config.toml", renamed + "\npath = 'days/date={date}/{start}-p{part}'");
    let mut run = command(folder, "run -c config.toml --at 2027-01-01 -");
    finish(&mut run, log(&[(DEC_30, 1)]).as_bytes()).exits(1).says("for the rollup `days`");
}

#[test]
fn a_large_version_goes_up_in_parts_or_is_aborted() {
    let bucket = Bucket::new();
    let folder = &folder_for(&bucket, "publish = 'versions'");
    let sites: Vec<_> = (0..2500).map(|site| format!("{site:08000}")).collect();
    run(folder, "", &["small"]).exits(0);
    run(folder, "--replace", &sites).exits(0);

    // This is found only once the parts are up.
    let third = format!("{STEM}-r3.csv");
    bucket.put(folder, &third, "theirs");
    run(folder, "--replace", &sites).exits(1).says("-r3.csv was written by another run");
    assert_eq!(bucket.unfinished_uploads(folder, &third), 0);

    let tags = bucket.mirror(folder);
    assert!(tags[format!("{STEM}-r2.csv")].as_str().unwrap().ends_with("-3"), "{tags}");
    let rows = sites.iter().map(|site| format!("2026-01-05T12:00:00Z,{site},1\n"));
    assert!(
        published(folder, 2) == format!("window_start,site,count\n{}", String::from_iter(rows))
    );
    assert!(folder.read(&format!("{STEM}-r1.csv")).ends_with("small,1\n"));
    assert_eq!(folder.read(&third), "theirs");
}

#[test]
fn options_override_the_environment_and_their_faults_are_named() {
    let bucket = Bucket::new();
    let (keys, endpoint) = (bucket.keys("out"), bucket.minio.endpoint());
    let check = |keys: &str, variables: &[(&str, &str)]| {
        let folder = Folder::with_config(&format!("{PLAN}{keys}"));
        let mut check = command(&folder, "check -c config.toml --connect");
        let finished = finish(check.envs(variables.iter().copied()), b"");
        let said = format!("{}{}", finished.stdout, finished.stderr);
        assert!(!said.contains(&bucket.minio.password()) && !said.contains("hunter2"), "{said}");
        finished
    };
    let unused = Port::reserve().unwrap();
    let closed = format!("http://127.0.0.1:{}", unused.number);
    check(&keys, &[("AWS_SESSION_TOKEN", "hunter2"), ("AWS_ENDPOINT_URL_S3", &closed)]).exits(0);
    assert_eq!(bucket.mirror(&Folder::with_config("")), serde_json::json!({}));

    let wrong = keys.replace(&bucket.minio.password(), "hunter2");
    check(&wrong, &[]).exits(1).says("access is denied").says("SignatureDoesNotMatch");
    check(&keys.replace(&endpoint, &closed), &[]).exits(1).says(&closed).says("refused");

    // Even a look for the machine's role would stay on loopback.
    let options = format!("endpoint = '{endpoint}', metadata_endpoint = '{closed}'");
    let keyless = format!("url = 's3://{}'\noptions = {{ {options} }}", bucket.name);
    check(&keyless, &[]).exits(1).says("found no credentials");
    let pasted = [("AWS_ACCESS_KEY_ID", "id\n"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];
    check(&keyless, &pasted).exits(1).says("AWS_ACCESS_KEY_ID holds a line end");
}
