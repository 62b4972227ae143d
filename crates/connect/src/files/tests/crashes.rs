//! Power loss at every step, and failing disks.

use super::*;

/// What a reader may rely on at any moment.
fn assert_readable(disk: &SimDisk, case: &str) {
    for path in files(disk).iter().filter(|path| path.ends_with(".csv")) {
        let text = read(disk, path).unwrap();
        assert!((1..=3).any(|number| text == content(number)), "{case}: {path} is torn");
    }
    let Some(manifest) = manifest(disk) else { return };
    let data = read(disk, &format!("out/{}", manifest["file"].as_str().unwrap()));
    let mut no_older = (manifest["revision"].as_u64().unwrap()..=3).map(content);
    assert!(no_older.any(|text| Some(text) == data), "{case}: the manifest came first");
}

#[test]
fn a_writer_carries_on_after_power_loss_at_any_step() {
    for (settings, last_file) in [("", DATA), ("publish = 'versions'", &version(3))] {
        let mut crashes = 0;
        for (seed, steps) in (0..3).flat_map(|seed| (0..).map(move |steps| (seed, steps)).take(90))
        {
            let case = format!("{settings:?}, seed {seed}, {steps} steps");
            let disk = SimDisk::new(seed);
            let mut durable = 0;
            // The second life is cut short too, while it recovers from the first.
            for steps in [steps, (steps * 7 + seed) % 45] {
                disk.die_after(steps);
                let mut writer = Writer::new(&disk, "a", settings);
                while durable < 2 && writer.write(durable + 1).is_ok() {
                    durable += 1;
                }
                crashes += u64::from(disk.is_dead());
                disk.power_loss();
                assert_readable(&disk, &case);
                let revision = manifest(&disk).and_then(|manifest| manifest["revision"].as_u64());
                assert!(revision.unwrap_or(0) >= durable, "{case}: a revision was lost");
                Writer::new(&disk, "a", settings).check().expect(&case);
                if files(&disk).iter().any(|path| path.ends_with(".csv")) {
                    Writer::new(&disk, "b", settings).check().expect_err(&case);
                }
            }
            assert!(steps < 89 || durable == 2, "{case}: not every step was tried");

            Writer::new(&disk, "a", settings).write(3).expect(&case);
            assert_eq!(read(&disk, last_file), Some(content(3)), "{case}");
            assert!(files(&disk).iter().all(|path| !path.contains("/.")), "{case}: files are left");
        }
        assert!(crashes > 150);
    }
}

#[test]
fn a_write_that_fails_can_be_tried_again() {
    for seed in 0..200 {
        let disk = SimDisk::new(seed);
        disk.fail_writes(0.08);
        disk.fail_syncs(0.08);
        let mut writer = Writer::new(&disk, "a", ["", "publish = 'versions'"][seed as usize % 2]);
        for number in 1..=2 {
            while let Err(error) = writer.write(number) {
                assert!(matches!(error, SinkError::Failed(_)), "seed {seed}: {error}");
            }
        }
        disk.power_loss();
        assert_readable(&disk, &format!("seed {seed}"));
        assert_eq!(manifest(&disk).unwrap()["revision"], 2, "seed {seed}");
    }
}

#[test]
fn a_full_disk_is_named_and_gets_its_space_back() {
    let disk = SimDisk::new(1);
    disk.set_capacity(Some(40));
    let error = Writer::new(&disk, "a", "").write(1).unwrap_err().to_string();
    assert!(error.starts_with(&format!("cannot write {DATA}: ")), "{error}");
    assert_eq!(disk.used_bytes(), 0);
}
