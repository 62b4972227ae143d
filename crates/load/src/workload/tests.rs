//! Generated text against `serde_json`, and the tally against right and wrong output.

use std::collections::HashSet;
use std::fs;

use serde_json::Value;

use super::*;

fn parse(line: &str) -> Impression {
    let record: Value = serde_json::from_str(line).unwrap();
    let number = |object: &Value, name: &str| object[name].as_u64().unwrap();
    let bid = |bid| Bid { buyer: number(bid, "BidField1"), status: number(bid, "BidField2") };
    Impression {
        placement: ["ImpField1", "ImpField2", "ImpField3"].map(|name| number(&record, name)),
        bids: record["Bids"].as_array().unwrap().iter().map(bid).collect(),
    }
}

#[test]
fn text_and_zlib_hold_what_the_tally_counts() {
    for shape in Shape::ALL {
        let mut tally = Tally::default();
        let mut events = 0;
        for request in Generator::new(shape, 7).take(30) {
            let mut text = vec![0; request.text.len()];
            libdeflater::Decompressor::new().zlib_decompress(&request.zlib(), &mut text).unwrap();
            assert_eq!(text, request.text);
            let parsed: Vec<_> = str::from_utf8(&text).unwrap().lines().map(parse).collect();
            assert_eq!(parsed, request.impressions);
            tally.add(&parsed);
            events += request.events();
        }
        assert_eq!(tally, Tally::of(shape, 7, 30));
        assert_eq!(tally.events(), events);
    }
}

#[test]
fn a_seed_names_the_bytes() {
    let first = |seed| Generator::new(Shape::Shuffled, seed).next_request();
    assert_eq!(first(1), first(1));
    assert_ne!(first(1), first(2));
}

#[test]
fn requests_have_their_usual_sizes() {
    for (shape, usual) in Shape::ALL.into_iter().zip([7_108, 7_108, 19_800, 18_800]) {
        let bytes: usize = Generator::new(shape, 1).take(1000).map(|r| r.text.len()).sum();
        assert!((bytes / 1000).abs_diff(usual) < usual / 40, "{shape}: {}", bytes / 1000);
    }
}

#[test]
fn only_shuffled_records_vary_in_layout() {
    let variety = |shape| {
        let text: Vec<u8> = Generator::new(shape, 1).take(30).flat_map(|r| r.text).collect();
        let layout = |line: &str| {
            let first_member = line.split('"').nth(1).unwrap().to_owned();
            (first_member, line.contains("\": "), line.contains("\"device\""))
        };
        str::from_utf8(&text).unwrap().lines().map(layout).collect::<HashSet<_>>().len()
    };
    assert_eq!(variety(Shape::Rich), 1);
    assert_eq!(variety(Shape::Shuffled), (6 + 5) * 2);
}

#[test]
fn shapes_parse_from_their_names() {
    for shape in Shape::ALL {
        assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape);
    }
    assert!("fat".parse::<Shape>().unwrap_err().to_string().contains("lean, many, rich"));
}

const IMPRESSIONS: &str = "window_start,ImpField1,ImpField2,ImpField3,count\n";
const BIDS: &str = "ImpField1,ImpField2,ImpField3,BidField1,BidField2,count\n";

fn small_tally() -> Tally {
    let bids = [987, 987, 876].map(|buyer| Bid { buyer, status: 5 }).to_vec();
    let mut tally = Tally::default();
    tally.add(&[Impression { placement: [1, 2, 3], bids }]);
    tally.add(&[Impression { placement: [1, 2, 3], bids: vec![] }]);
    tally
}

#[test]
fn the_first_difference_is_described() {
    let out = tempfile::tempdir().unwrap();
    let write = |rollup: Rollup, text: String| {
        let folder = out.path().join(rollup.name());
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("a.csv"), text).unwrap();
    };
    write(Rollup::Impressions, format!("{IMPRESSIONS}2026-01-01T23:55:00Z,1,2,3,2\n"));
    let error_for = |bids: String| {
        write(Rollup::Bids, bids);
        format!("{:#}", small_tally().check_folder(out.path()).unwrap_err())
    };
    for (rows, message) in [
        ("1,2,3,876,5,1\n1,2,3,987,5,3\n", "[1, 2, 3, 987, 5]: expected 2, found 3"),
        ("", "[1, 2, 3, 876, 5]: expected 1, found no row (keys that differ: 2;"),
        ("1,2,3,876,5,1\n1,2,3,987,5,2\n9,9,9,9,9,0\n", "expected no row, found 0"),
        ("1,2,3,876,5\n", "line 2 is not a row of bids"),
        ("1,2,3,876,5,1,1\n", "line 2 is not a row of bids"),
    ] {
        let error = error_for(format!("{BIDS}{rows}"));
        assert!(error.contains(message), "{error}");
    }
    let error = error_for(IMPRESSIONS.into());
    assert!(error.contains("expected the columns"), "{error}");
}

#[test]
fn a_folder_is_summed_over_its_windows() {
    let out = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        let path = out.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    write("impressions/date=1/a.csv", format!("{IMPRESSIONS}2026-01-01T23:55:00Z,1,2,3,1\n"));
    write("impressions/date=2/b.csv", format!("{IMPRESSIONS}2026-01-02T00:00:00Z,1,2,3,1\n"));
    assert!(small_tally().check_folder(out.path()).unwrap_err().to_string().starts_with("bids:"));
    write("bids/c.csv", format!("{BIDS}1,2,3,876,5,1\n1,2,3,987,5,2\n"));
    small_tally().check_folder(out.path()).unwrap();
}

#[test]
fn a_file_of_bodies_reads_back_unless_it_is_cut() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut content = Vec::new();
    for body in ["one", "", "three"] {
        write_body(&mut content, body.as_bytes()).unwrap();
    }
    assert_eq!(content[..7], *b"\x03\0\0\0one");
    fs::write(&file, &content).unwrap();
    assert_eq!(read_bodies(file.path()).unwrap(), ["one", "", "three"]);
    for length in [13, content.len() - 1] {
        fs::write(&file, &content[..length]).unwrap();
        assert!(read_bodies(file.path()).unwrap_err().to_string().contains("inside body 3"));
    }
}
