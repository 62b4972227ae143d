//! Many small windows that share their syncs.

use super::*;

const WINDOWS: i64 = 3;
const SETTINGS: [&str; 2] = ["", "publish = 'versions'"];

fn at(disk: &SimDisk, name: &'static str, settings: &str, index: i64) -> Writer {
    Writer { window: NOON + index * 300_000_000_000, ..Writer::new(disk, name, settings) }
}

fn contents(disk: &SimDisk) -> Vec<(String, Option<String>)> {
    files(disk).into_iter().map(|path| (path.clone(), read(disk, &path))).collect()
}

#[test]
fn a_group_leaves_the_same_files_as_single_writes() {
    for settings in SETTINGS {
        let (grouped, single) = (SimDisk::new(1), SimDisk::new(1));
        for number in 1..=2 {
            assert_eq!(
                Writer::new(&grouped, "a", settings).write_group(number, WINDOWS),
                [true; 3]
            );
            (0..WINDOWS).for_each(|index| at(&single, "a", settings, index).write(number).unwrap());
        }
        grouped.power_loss();
        assert_eq!(contents(&grouped), contents(&single));
    }
}

#[test]
fn a_group_leaves_alone_what_is_not_plainly_its_own() {
    let disk = SimDisk::new(1);
    at(&disk, "other", "", 0).write(1).unwrap();
    at(&disk, "a", "", 1).write(5).unwrap();
    assert_eq!(Writer::new(&disk, "a", "").write_group(2, WINDOWS), [false, false, true]);
    assert_eq!(read(&disk, DATA), Some(content(1)));
    assert_eq!(files(&disk).len(), 6);

    let _lock = disk.lock(Path::new(MANIFEST).parent().unwrap(), false).unwrap();
    assert_eq!(Writer::new(&disk, "a", "").write_group(6, WINDOWS), [false; 3]);
}

#[test]
fn parts_that_were_written_as_a_group_are_intact() {
    let disk = SimDisk::new(1);
    for index in 0..2 {
        let mut part = Writer::new(&disk, "c", "").joined(index, 2);
        assert_eq!(part.write_group(7, WINDOWS), [true; 3]);
        assert!(part.is_intact(7) && !part.is_intact(8));
    }
    assert!(manifest(&disk).unwrap()["tag"].is_string());
}

#[test]
fn power_loss_at_any_step_leaves_whole_files_that_their_writer_owns() {
    for (settings, seed) in SETTINGS.into_iter().flat_map(|it| (0..4).map(move |seed| (it, seed))) {
        for steps in 0.. {
            let (case, disk) =
                (format!("{settings:?}, seed {seed}, {steps} steps"), SimDisk::new(seed));
            at(&disk, "a", settings, 1).write(1).unwrap();
            disk.die_after(steps);
            let written = Writer::new(&disk, "a", settings).write_group(2, WINDOWS);
            let has_crashed = disk.is_dead();
            disk.power_loss();
            for (path, text) in contents(&disk) {
                let text = text.unwrap();
                assert!(!path.ends_with(".csv") || text.ends_with(",news,1,\n"), "{case}: {path}");
                if path.ends_with(".json") {
                    let manifest: serde_json::Value = text.parse().expect(&case);
                    let data = read(&disk, &format!("out/{}", manifest["file"].as_str().unwrap()));
                    let is_new = data.expect(&case).contains(",2,news");
                    assert!(is_new || manifest["revision"] == 1, "{case}: the manifest came first");
                }
            }
            for (index, is_written) in (0..).zip(written) {
                let mut writer = at(&disk, "a", settings, index);
                let rollup = &writer.plan.rollups[0];
                let target =
                    Target { rollup, window: writer.window, writer: "a", part: Part::WHOLE };
                let presence = writer.sink.sink.presence(&target, 2, None).unwrap();
                assert!(presence == Presence::Intact || !is_written, "{case}: a revision was lost");
                writer.write(2).expect(&case);
            }
            assert_eq!(
                Writer::new(&disk, "a", settings).write_group(3, WINDOWS),
                [true; 3],
                "{case}"
            );
            assert!(files(&disk).iter().all(|path| !path.contains("/.")), "{case}: files are left");
            if !has_crashed {
                break;
            }
        }
    }
}
