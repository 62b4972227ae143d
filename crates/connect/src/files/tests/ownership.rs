//! Nothing overwrites a window that someone else wrote.

use std::thread;

use super::*;

const VERSIONS: &str = "publish = 'versions'";

#[track_caller]
fn taken_at(outcome: Result<(), SinkError>) -> u64 {
    match outcome {
        Err(SinkError::Taken { revision, .. }) => revision,
        other => panic!("expected a taken window, found {other:?}"),
    }
}

fn put(disk: &SimDisk, path: &str, text: &str) {
    disk.create_folder(Path::new(path).parent().unwrap()).unwrap();
    disk.create(Path::new(path)).unwrap().write_at(0, text.as_bytes()).unwrap();
}

#[test]
fn a_writer_repeats_or_raises_its_own_revision_but_never_lowers_it() {
    let disk = SimDisk::new(1);
    let mut writer = Writer::new(&disk, "a", "").replacing();
    for number in [1, 1, 4] {
        writer.check().unwrap();
        writer.write(number).unwrap();
    }
    assert_eq!(taken_at(writer.write(3)), 4);
    assert_eq!(read(&disk, DATA), Some(content(4)));
}

#[test]
fn another_writer_needs_replace_and_a_higher_revision() {
    let disk = SimDisk::new(1);
    Writer::new(&disk, "a", "").write(2).unwrap();
    let mut other = Writer::new(&disk, "b", "");
    assert_eq!((taken_at(other.check()), taken_at(other.write(9))), (2, 2));
    let mut other = other.replacing();
    assert_eq!(taken_at(other.write(2)), 2);
    assert_eq!(read(&disk, DATA), Some(content(2)));

    other.write(3).unwrap();
    assert_eq!(read(&disk, DATA), Some(content(3)));
    assert_eq!(taken_at(Writer::new(&disk, "a", "").write(4)), 3);
}

#[test]
fn files_of_unknown_origin_are_not_overwritten() {
    for (path, revision) in [(DATA, 0), (MANIFEST, 0), (&version(12), 12)] {
        for settings in ["", VERSIONS] {
            let disk = SimDisk::new(1);
            put(&disk, path, "theirs");
            let mut writer = Writer::new(&disk, "a", settings);
            assert_eq!(taken_at(writer.check()), revision);
            assert_eq!(taken_at(writer.write(20)), revision);
            assert_eq!(files(&disk), [path]);
            writer.replacing().write(revision + 1).unwrap();
        }
    }
}

#[test]
fn a_loader_may_take_data_files_away() {
    let disk = SimDisk::new(1);
    let mut writer = Writer::new(&disk, "a", "");
    writer.write(1).unwrap();
    disk.remove(Path::new(DATA)).unwrap();
    assert_eq!(taken_at(Writer::new(&disk, "b", "").check()), 1);
    writer.write(2).unwrap();
    assert_eq!(read(&disk, DATA), Some(content(2)));
}

#[test]
fn a_version_is_put_in_place_once() {
    let disk = SimDisk::new(1);
    let mut writer = Writer::new(&disk, "a", VERSIONS);
    writer.write(1).unwrap();
    writer.write(3).unwrap();
    assert_eq!(files(&disk), [MANIFEST, &version(1), &version(3)]);

    let before = manifest(&disk);
    Writer::new(&disk, "a", &format!("{VERSIONS}\ndelimiter = ';'")).write(3).unwrap();
    assert_eq!((read(&disk, &version(3)), manifest(&disk)), (Some(content(3)), before));

    disk.remove(Path::new(&version(3))).unwrap();
    writer.write(3).unwrap();
    assert_eq!(files(&disk), [MANIFEST, &version(1)]);

    put(&disk, &version(4), "theirs");
    assert_eq!(taken_at(writer.replacing().write(4)), 4);
    assert_eq!(read(&disk, &version(4)).unwrap(), "theirs");
}

#[test]
fn of_writers_that_race_one_wins() {
    for seed in 0..50 {
        let disk = &SimDisk::new(seed);
        let start = &std::sync::Barrier::new(3);
        let outcomes = thread::scope(|scope| {
            let race = |(name, number)| {
                scope.spawn(move || {
                    let mut writer = Writer::new(disk, name, "");
                    start.wait();
                    writer.write(number).is_ok().then_some((name, number))
                })
            };
            [("a", 1), ("b", 2), ("c", 3)].map(race).map(|thread| thread.join().unwrap())
        });
        let winners: Vec<_> = outcomes.into_iter().flatten().collect();
        let [(name, number)] = winners[..] else { panic!("{winners:?}") };
        assert_eq!(manifest(disk).unwrap()["writer"], name);
        assert_eq!(read(disk, DATA), Some(content(number)));
    }
}
