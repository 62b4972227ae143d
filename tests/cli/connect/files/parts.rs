//! Windows that a cluster writes to a bucket in parts, and owners of a part that are paused.

use std::thread;

use bidtally_connector::SinkError;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::place::Bucket;
use crate::connect::parts::{PartWriter, Valve, assert_taken, at_once};
use crate::server::wait_until;
use crate::support::Folder;

fn keys(bucket: &Bucket) -> String {
    format!("type = 'files'\n{}", bucket.keys("out"))
}

/// The `SITE,HITS` of each data file's first row. Each file must have its manifest, and no more.
fn first_rows(bucket: &Bucket) -> Vec<String> {
    let folder = Folder::with_config("");
    bucket.mirror(&folder);
    let mut manifests = folder.files("out/_manifests");
    manifests.retain(|name| name.ends_with(".json"));
    assert_eq!(manifests.len(), folder.files("out/sites").len());
    let first_row = |name: &String| {
        let manifest: Value = folder.read(name).parse().unwrap();
        let text = folder.read(&format!("out/{}", manifest["file"].as_str().unwrap()));
        let sum: String = Sha256::digest(&text).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(manifest["sha256"], sum, "{name}");
        text.lines().nth(1).unwrap().split_once(',').unwrap().1.to_owned()
    };
    manifests.iter().map(first_row).collect()
}

#[test]
fn parts_and_whole_windows_replace_each_other_entirely() {
    let bucket = Bucket::new();
    let keys = &keys(&bucket);
    let parts =
        |writer, count| (0..count).map(move |index| PartWriter::new(keys, writer, index, count));
    let rows = |writer, count, hits| -> Vec<_> {
        (0..count).map(|index| format!("{writer}-{index},{hits}")).collect()
    };
    PartWriter::new(keys, "a", 0, 1).write(1).unwrap();
    at_once(parts("a", 16), |mut part| part.write(2).unwrap());
    assert_eq!(first_rows(&bucket), rows("a", 16, 2));

    let mut run = PartWriter::new(keys, "run", 0, 1);
    assert_taken(run.check(), 2);
    assert_taken(run.write(3), 2);
    run.replacing().write(3).unwrap();
    at_once(parts("a", 16), |mut part| {
        assert!(part.is_intact(2));
        assert_taken(part.write(4), 3);
    });
    assert_eq!(first_rows(&bucket), ["run-0,3"]);

    at_once(parts("a", 16), |part| part.replacing().write(4).unwrap());
    at_once(parts("b", 3), |mut part| assert_taken(part.write(5), 4));
    at_once(parts("b", 3), |part| part.replacing().write(5).unwrap());
    assert_eq!(first_rows(&bucket), rows("b", 3, 5));
}

/// Has `former` write up to the request of which `stops` says so, and go on after `meanwhile`.
/// Says whether there was such a request.
fn interleave(
    bucket: &Bucket,
    mut stops: impl FnMut(&str) -> bool + Send + 'static,
    former: impl FnOnce(&str) -> Result<(), SinkError> + Send + 'static,
    meanwhile: impl FnOnce(),
) -> bool {
    let valve = Valve::new(bucket.minio.address(), move |piece| {
        let line = String::from_utf8_lossy(piece.split(|&byte| byte == b'\r').next().unwrap());
        line.ends_with(" HTTP/1.1") && stops(&line)
    });
    let keys = keys(bucket).replace(&bucket.minio.address(), &valve.address);
    let former = thread::spawn(move || former(&keys));
    wait_until("it stops or ends", || valve.is_holding() || former.is_finished());
    let has_stopped = valve.is_holding();
    meanwhile();
    valve.open();
    let woken = former.join().unwrap();
    assert!(matches!(woken, Ok(()) | Err(SinkError::Superseded { .. })), "{woken:?}");
    has_stopped
}

#[test]
fn a_former_owner_that_wakes_at_any_request_replaces_no_small_file() {
    let bucket = Bucket::new();
    let mut windows = 0;
    loop {
        let (mut owner, mut requests) =
            (PartWriter::new(&keys(&bucket), "c", 1, 2).later(windows), 0);
        let stops = move |_: &str| {
            requests += 1;
            requests > windows
        };
        let former = move |keys: &str| PartWriter::new(keys, "c", 1, 2).later(windows).write(1);
        let has_stopped = interleave(&bucket, stops, former, || owner.write(2).unwrap());
        assert!(owner.is_intact(2), "after {windows} requests");
        windows += 1;
        if !has_stopped {
            break;
        }
    }
    assert!(windows > 8);
    assert_eq!(first_rows(&bucket), vec!["c-1,2"; windows]);
}

#[test]
fn a_large_file_that_a_former_owner_completes_late_is_noticed() {
    let bucket = Bucket::new();
    let sites = |first: &str| -> Vec<_> {
        let rest = (0..1100).map(|number| format!("z{number:08000}"));
        [first.to_owned()].into_iter().chain(rest).collect()
    };
    let mut owner = PartWriter::new(&keys(&bucket), "c", 1, 2);
    let is_last = |line: &str| line.starts_with("POST") && line.contains("uploadId");
    let former = move |keys: &str| PartWriter::new(keys, "c", 1, 2).write_hits(1, &sites("old"));
    let meanwhile = || {
        owner.write_hits(2, &sites("new")).unwrap();
        assert!(owner.is_intact(2));
    };
    assert!(interleave(&bucket, is_last, former, meanwhile));

    assert!(!owner.is_intact(2), "it has the same size, and the right manifest");
    owner.write_hits(2, &sites("new")).unwrap();
    assert!(owner.is_intact(2));
    assert_eq!(first_rows(&bucket), ["new,1"]);
}
