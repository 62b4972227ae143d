//! Windows that a cluster writes in parts, and owners of a part that are paused.

use std::thread;

use serde_json::{Value, json};

use super::pausing::Paused;
use super::*;

const VERSIONS: &str = "publish = 'versions'";
const MARKER: &str = "out/_manifests/sites/date=2026-01-05/.20260105T120000Z.parts";

fn part(disk: &SimDisk, name: &'static str, index: u32, count: u32) -> Writer {
    Writer::new(disk, name, "").joined(index, count)
}

fn of_part(path: &str, index: u32) -> String {
    path.replace("p000", &format!("p{index:03}"))
}

fn manifest_of(disk: &SimDisk, index: u32) -> Value {
    read(disk, &of_part(MANIFEST, index)).map_or(Value::Null, |text| text.parse().unwrap())
}

/// The sink holds these parts by this writer, each at its revision, and nothing else.
#[track_caller]
fn assert_holds(disk: &SimDisk, writer: &str, revisions: &[u64]) {
    let mut expected = Vec::new();
    for (index, &revision) in (0..).zip(revisions) {
        let found = manifest_of(disk, index);
        let found = ["writer", "part", "parts", "revision"].map(|name| found[name].clone());
        assert_eq!(json!(found), json!([writer, index, revisions.len(), revision]));
        assert_eq!(read(disk, &of_part(DATA, index)), Some(content(revision)));
        expected.extend([of_part(MANIFEST, index), of_part(DATA, index)]);
    }
    expected.extend((revisions.len() > 1).then(|| MARKER.to_owned()));
    expected.sort();
    assert_eq!(files(disk), expected);
}

#[track_caller]
fn assert_taken(outcome: Result<(), SinkError>, at: u64) {
    assert!(
        matches!(outcome, Err(SinkError::Taken { revision, .. }) if revision == at),
        "{outcome:?}"
    );
}

/// What the publisher does.
fn audit(owner: &mut Writer, number: u64) {
    if !owner.is_intact(number) {
        owner.write(number).unwrap();
        assert!(owner.is_intact(number));
    }
}

fn write_at_once(writers: impl Iterator<Item = Writer>, number: u64) {
    thread::scope(|scope| {
        writers.for_each(|mut writer| drop(scope.spawn(move || writer.write(number).unwrap())));
    });
}

#[test]
fn each_part_has_its_own_files_and_revisions() {
    let disk = SimDisk::new(1);
    write_at_once((0..16).map(|index| part(&disk, "c", index, 16)), 5);
    assert_holds(&disk, "c", &[5; 16]);
    let marker = r#"{"version":1,"writer":"c","parts":16,"above":0,"clearing":0}"#;
    assert_eq!(read(&disk, MARKER).unwrap(), marker);

    let mut third = Writer { waiting_for: vec!["edge-2".into()], ..part(&disk, "c", 3, 16) };
    third.write(9).unwrap();
    assert_eq!(manifest_of(&disk, 3)["waiting_for"], json!(["edge-2"]));
    let refused = part(&disk, "c", 3, 16).replacing().write(8);
    assert!(matches!(refused, Err(SinkError::Superseded { revision: 9, .. })), "{refused:?}");
    part(&disk, "c", 4, 16).write(6).unwrap();

    let disk = SimDisk::new(1);
    Writer::new(&disk, "c", "path = '{part}/{start}'").joined(12, 16).write(1).unwrap();
    assert_eq!(manifest_of(&disk, 12)["file"], "012/20260105T120000Z.csv");
}

#[test]
fn a_whole_window_and_parts_replace_each_other_only_when_asked_and_then_entirely() {
    let disk = SimDisk::new(1);
    // One part is enough to have the window.
    part(&disk, "c", 2, 4).write(7).unwrap();
    let mut run = Writer::new(&disk, "run", "");
    assert_taken(run.check(), 7);
    assert_taken(run.write(8), 7);
    assert_taken(part(&disk, "other", 0, 4).write(8), 7);
    assert_taken(Writer::new(&disk, "c", "").write(8), 7);
    write_at_once((0..4).map(|index| part(&disk, "c", index, 4)), 7);

    let mut run = run.replacing();
    assert_taken(run.write(7), 7);
    run.write(8).unwrap();
    for index in 0..4 {
        let mut owner = part(&disk, "c", index, 4);
        assert!(owner.is_intact(7), "it does not take the window back by itself");
        assert_taken(owner.check(), 8);
        assert_taken(owner.write(9), 8);
    }
    assert_holds(&disk, "run", &[8]);

    part(&disk, "c", 3, 4).replacing().write(9).unwrap();
    assert_eq!(read(&disk, DATA), None, "nothing is counted twice");
    for index in 0..3 {
        let mut owner = part(&disk, "c", index, 4);
        assert!(!owner.is_intact(7));
        owner.write(9).unwrap();
    }
    assert_holds(&disk, "c", &[9; 4]);

    write_at_once((0..2).map(|index| part(&disk, "other", index, 2).replacing()), 1);
    assert_holds(&disk, "other", &[1; 2]);
}

#[test]
fn a_data_file_of_unknown_origin_keeps_parts_out() {
    for path in [DATA.to_owned(), of_part(DATA, 1)] {
        let disk = SimDisk::new(1);
        disk.create_folder(Path::new(&path).parent().unwrap()).unwrap();
        disk.create(Path::new(&path)).unwrap();
        assert_taken(part(&disk, "c", 1, 2).write(1), 0);
        assert_eq!(files(&disk), [path]);
        write_at_once((0..2).map(|index| part(&disk, "c", index, 2).replacing()), 1);
        assert_holds(&disk, "c", &[1; 2]);
    }
}

#[test]
fn a_lone_nodes_window_becomes_the_parts_of_its_cluster() {
    for seed in 0..10 {
        let disk = SimDisk::new(seed);
        Writer::new(&disk, "a", "").write(3).unwrap();
        write_at_once((0..8).map(|index| part(&disk, "a", index, 8)), 4);
        assert_holds(&disk, "a", &[4; 8]);
    }
}

#[test]
fn a_missing_data_file_is_no_damage_but_a_missing_manifest_is() {
    let disk = SimDisk::new(1);
    let mut owner = part(&disk, "c", 0, 2);
    owner.write(2).unwrap();
    disk.remove(Path::new(DATA)).unwrap();
    assert!(owner.is_intact(2) && !owner.is_intact(1) && !owner.is_intact(3));
    disk.remove(Path::new(MANIFEST)).unwrap();
    assert!(!owner.is_intact(2));
}

#[test]
fn whatever_a_former_owner_does_between_any_two_steps_is_repaired() {
    for (settings, count, former_rows) in [("", 2, 1), ("", 2, 0), ("", 1, 1), (VERSIONS, 2, 1)] {
        let open = move |disk| Writer::on(disk, "c", "", settings).joined(0, count);
        let file = if settings == VERSIONS { version(2) } else { DATA.into() };
        let mut repairs = 0;
        'former: for former_steps in 0.. {
            for steps in 0.. {
                let case = format!("{settings:?} {count} {former_rows}: {former_steps}, {steps}");
                let disk = SimDisk::new(1);
                let former = Paused::after(former_steps, &disk, move |disk| {
                    open(disk).write_records(1, &[(1, Some("news"), None)][..former_rows])
                });
                if !former.has_stopped {
                    break 'former;
                }
                let successor = Paused::after(steps, &disk, move |disk| open(disk).write(2));
                let is_last = !successor.has_stopped;
                let woken = former.resume();
                assert!(!matches!(woken, Err(SinkError::Taken { .. })), "{case}: {woken:?}");
                let mut owner = open(Arc::new(disk.clone()));
                if let Err(error) = successor.resume() {
                    assert!(matches!(error, SinkError::Failed(_)) && !is_last, "{case}: {error}");
                    owner.write(2).expect(&case);
                }
                repairs += u64::from(!owner.is_intact(2));
                audit(&mut owner, 2);
                assert_eq!(read(&disk, &file), Some(content(2)), "{case}");
                assert_eq!(manifest(&disk).unwrap()["revision"], 2, "{case}");
                if is_last {
                    break;
                }
            }
        }
        assert!(repairs > 0);
    }
}

#[test]
fn a_part_that_is_paused_while_it_takes_a_window_over_stops_no_other() {
    let try_with = |steps| {
        let disk = SimDisk::new(1);
        Writer::new(&disk, "a", "").write(1).unwrap();
        let former =
            Paused::after(steps, &disk, |disk| Writer::on(disk, "a", "", "").joined(1, 2).write(2));
        let has_stopped = former.has_stopped;
        write_at_once((0..2).map(|index| part(&disk, "a", index, 2)), 3);
        drop(former.resume());
        (0..2).for_each(|index| audit(&mut part(&disk, "a", index, 2), 3));
        assert_holds(&disk, "a", &[3; 2]);
        has_stopped
    };
    // At once, since some wait out their patience.
    let stops: Vec<_> = (0..80).map(|steps| thread::spawn(move || try_with(steps))).collect();
    let stops: Vec<_> = stops.into_iter().map(|stop| stop.join().unwrap()).collect();
    assert_eq!(stops.last(), Some(&false), "not every step was tried");
}

#[test]
fn a_part_that_lands_after_a_run_has_replaced_the_window_is_withdrawn() {
    for steps in 0.. {
        let disk = SimDisk::new(1);
        (0..2).for_each(|index| part(&disk, "c", index, 2).write(1).unwrap());
        let late =
            Paused::after(steps, &disk, |disk| Writer::on(disk, "c", "", "").joined(1, 2).write(2));
        if !late.has_stopped {
            break;
        }
        Writer::new(&disk, "run", "").replacing().write(3).unwrap();
        if late.resume().is_ok() {
            assert!(part(&disk, "c", 1, 2).is_intact(2));
        }
        assert_holds(&disk, "run", &[3]);
    }
}

#[test]
fn only_staging_files_that_are_a_day_old_are_swept() {
    let (disk, now) = (SimDisk::new(1), jiff::Timestamp::now().as_second());
    let [old, new] = [90_000, 3600].map(|age| format!("out/.staging/parts/.{}-0.data", now - age));
    disk.create_folder(Path::new("out/.staging/parts")).unwrap();
    for path in [&old, &new] {
        disk.create(Path::new(path)).unwrap();
    }
    part(&disk, "c", 0, 2).write(1).unwrap();
    assert_eq!((read(&disk, &old), read(&disk, &new)), (None, Some(String::new())));
}
