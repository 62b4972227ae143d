//! Saves, takeovers, damage and the stored form.

mod races;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use bidtally_store::{Disk, SimDisk, Snapshot, read_all};

use super::format::Index;
use super::memory::MemoryObjects;
use super::{SnapshotError, SnapshotStore, format};
use crate::protocol::{Partition, Topic};

const PARTITION: Partition = Partition { topic: Topic::Totals, index: 3 };

/// A snapshot as text: its head under the empty path, and its files. `small` is a small file.
type Contents = BTreeMap<String, String>;

fn contents(pairs: &[(&str, &str)]) -> Contents {
    pairs.iter().map(|&(path, text)| (path.into(), text.into())).collect()
}

fn snapshot(contents: &Contents) -> Snapshot {
    let (mut snapshot, disk) = (Snapshot::default(), SimDisk::new(0));
    disk.create_folder(Path::new("own")).unwrap();
    for (number, (path, text)) in contents.iter().enumerate() {
        match path.as_str() {
            "" => snapshot.head = text.clone().into(),
            "small" => drop(snapshot.small_files.insert(path.clone(), text.clone().into())),
            _ => {
                let file = disk.create(Path::new(&format!("own/{number}"))).unwrap();
                file.write_at(0, text.as_bytes()).unwrap();
                snapshot.files.insert(path.clone(), file);
            }
        }
    }
    snapshot
}

fn take_over(
    objects: &MemoryObjects,
    threads: usize,
    seed: u64,
) -> Result<(SnapshotStore, Contents), SnapshotError> {
    let (disk, folder) = (SimDisk::new(0), Path::new("cache"));
    disk.create_folder(folder).unwrap();
    let objects = Arc::new(objects.clone());
    let (snapshot_store, head) =
        SnapshotStore::take_over(objects, PARTITION, "a", (&disk, folder), threads, seed)?;
    let files = disk.files().into_iter().map(|path| {
        let name = path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned();
        (name, read_all(&disk, &path).unwrap())
    });
    let all = files.chain(head.map(|head| (String::new(), head)));
    Ok((
        snapshot_store,
        all.map(|(path, bytes)| (path, String::from_utf8(bytes).unwrap())).collect(),
    ))
}

fn names(objects: &MemoryObjects) -> Vec<String> {
    let short = |name: &String| name["totals-003/".len()..].trim_start_matches('0').to_owned();
    objects.edit(|objects| objects.keys().map(short).collect())
}

fn saved_once() -> MemoryObjects {
    let objects = MemoryObjects::new(0);
    let first = contents(&[("", "head"), ("small", "s"), ("a/b", "file")]);
    take_over(&objects, 1, 7).unwrap().0.save(&snapshot(&first)).unwrap();
    objects
}

#[test]
fn a_successor_gets_the_image_and_uploads_only_what_is_new() {
    for threads in [1, 4] {
        let objects = MemoryObjects::new(0);
        let (mut first, found) = take_over(&objects, threads, 1).unwrap();
        assert!(found.is_empty());
        let mut kept =
            contents(&[("", "1"), ("small", "s"), ("a/b/c", "x"), ("d", ""), ("e", "y")]);
        first.save(&snapshot(&kept)).unwrap();
        first.save(&snapshot(&kept)).unwrap();

        let (mut second, found) = take_over(&objects, threads, 2).unwrap();
        assert_eq!((&found, first.claim(), second.claim()), (&kept, 1, 4));
        kept.remove("e");
        kept.insert("f".into(), "z".into());
        let mut next = snapshot(&kept);
        next.kept.extend(next.files.remove_entry("d").map(|(path, _)| path));
        second.save(&next).unwrap();
        assert!(second.has("d") && !second.has("e"));
        assert_eq!(objects.uploads(), 4);
        assert_eq!(names(&objects), ["1", "4", "5", "files/1-1", "files/1-2", "files/4-1"]);

        let late = snapshot(&contents(&[("", "late"), ("g", "orphan")]));
        assert!(matches!(first.save(&late), Err(SnapshotError::Fenced)));
        assert!(matches!(first.save(&late), Err(SnapshotError::Fenced)));
        assert_eq!(take_over(&objects, threads, 3).unwrap().1, kept);
        assert_eq!(names(&objects), ["1", "4", "5", "6", "files/1-1", "files/1-2", "files/4-1"]);
    }
}

#[test]
fn damage_is_named_and_never_taken_for_an_empty_partition() {
    let refusal = |objects: &MemoryObjects, seed| match take_over(objects, 1, seed) {
        Err(SnapshotError::Unusable(words)) => words,
        _ => panic!("it was not refused"),
    };
    for name in ["totals-003/0000000000000002", "totals-003/files/1-1"] {
        for at in 0..saved_once().edit(|objects| objects[name].len()) {
            let objects = saved_once();
            objects.edit(|objects| objects.get_mut(name).unwrap()[at] ^= 1);
            assert!(refusal(&objects, 1).contains(name));
        }
        let objects = saved_once();
        take_over(&objects, 1, 1).unwrap();
        objects.edit(|objects| objects.remove(name));
        assert!(refusal(&objects, 2).ends_with(&format!("{name} is missing")));
    }
    let objects = saved_once();
    objects.edit(|objects| objects.get_mut("totals-003/0000000000000002").unwrap()[4] = 2);
    assert!(refusal(&objects, 1).contains("a later release wrote it"));

    for path in ["../a", "/a", "a/../../b", ""] {
        let index = Index { claim: 1, old_states: BTreeSet::new(), files: BTreeMap::new() };
        let misrouted_campaign =
            Snapshot { small_files: [(path.into(), Vec::new())].into(), ..Snapshot::default() };
        let (objects, bytes) =
            (saved_once(), format::encode_state(&index, &misrouted_campaign).unwrap());
        objects.edit(|objects| objects.insert("totals-003/0000000000000003".into(), bytes));
        assert!(refusal(&objects, 1).contains("outside its folder"));
    }
}

#[test]
fn the_stored_form_is_fixed() {
    let stored: Vec<_> = saved_once().edit(|objects| objects.values().cloned().collect());
    let [claim, state, file] = &stored[..] else { panic!("there are other objects") };
    for (object, start) in [(claim, b"BTCL\x01\0\0\0"), (state, b"BTST\x01\0\0\0")] {
        let sum = xxhash_rust::xxh3::xxh3_64(&object[16..]).to_le_bytes();
        assert_eq!(object[..16], [*start, sum].concat());
    }
    assert_eq!((&claim[16..], &file[..]), (&br#"{"node":"a","nonce":7}"#[..], &b"file"[..]));
    let stored = r#""id":{"claim":1,"serial":1},"len":4"#;
    let sum = xxhash_rust::xxh3::xxh3_64(b"file");
    let index =
        format!(r#"{{"claim":1,"old_states":[],"files":{{"a/b":{{{stored},"sum":{sum}}}}}}}"#);
    let parts = [&index, "head", "small", "s"];
    let parts = parts.map(|part| [&(part.len() as u64).to_le_bytes(), part.as_bytes()].concat());
    assert_eq!(zstd::decode_all(&state[16..]).unwrap(), parts.concat());
}
