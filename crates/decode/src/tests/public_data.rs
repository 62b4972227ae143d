//! Files that others wrote, from the folder that `BIDTALLY_TEST_DATA` names.

use std::fs;
use std::path::PathBuf;

use super::*;

/// The name and bytes of each file in a folder.
fn files(folder: &str) -> Vec<(String, Vec<u8>)> {
    let root = std::env::var_os("BIDTALLY_TEST_DATA").expect("BIDTALLY_TEST_DATA must be set");
    let entries = fs::read_dir(PathBuf::from(root).join(folder)).unwrap().map(Result::unwrap);
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    entries.map(read).collect()
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn jsontestsuite_passes() {
    let files = files("jsontestsuite");
    let lenient = |path: &str| format!("'{path}' = {{ type = 'string', on_error = 'null' }}\n");
    let declared = ["case", "case[]", "case[][]", "case[0]", "case.a"].map(lenient).concat();
    let mut verdicts = [0; 2];
    for plan in [plan("", "a = 'uint'"), plan("", &declared)] {
        for (name, case) in &files {
            let body = [b"{\"case\":", &case[..], b"}"].concat();
            let counts = read_every_way(&plan, &body, &[5]).unwrap().report.counts;
            if name.starts_with("y_") {
                assert_eq!([counts.accepted, counts.rejected()], [1, 0], "{name}");
                verdicts[0] += 1;
            } else if name.starts_with("n_") {
                assert!(counts.rejected() > 0, "{name}");
                verdicts[1] += 1;
            }
        }
    }
    assert!(verdicts[0] > 2 * 90 && verdicts[1] > 2 * 180, "{verdicts:?}");
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn each_pretty_printed_openrtb_example_is_one_record() {
    let files = files("openrtb-2.6");
    assert_eq!(files.len(), 9);
    for (_, file) in files {
        let example: serde_json::Value = serde_json::from_slice(&file).unwrap();
        check(&plan("", "id = 'string'"), file, &[example["id"].as_str().unwrap()], &[]);
    }
}
