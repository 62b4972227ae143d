//! The simulated disk shows every outcome that a real one may, and no other.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use crate::{Disk, File, SimDisk, read_all};

fn durable_file(disk: &SimDisk, name: &str, bytes: &[u8]) -> Arc<dyn File> {
    let file = disk.create(Path::new(name)).unwrap();
    file.write_at(0, bytes).unwrap();
    file.sync().unwrap();
    disk.sync_folder(Path::new("")).unwrap();
    file
}

/// What may be left after `steps` and a power loss: each file's name and its sectors' first bytes.
fn outcomes(steps: impl Fn(&SimDisk)) -> Vec<String> {
    let outcome = |seed| {
        let disk = SimDisk::new(seed);
        steps(&disk);
        disk.power_loss();
        let describe = |path: &Path| {
            let bytes = read_all(&disk, path).unwrap();
            let sectors: String = bytes.iter().step_by(512).map(|&byte| byte as char).collect();
            format!("{}={}", path.display(), sectors.replace('\0', "0"))
        };
        disk.files().iter().map(|path| describe(path)).collect::<Vec<_>>().join(" ")
    };
    let all: Vec<_> = (0..300).map(outcome).collect();
    assert_eq!(all, (0..300).map(outcome).collect::<Vec<_>>(), "a seed replays");
    BTreeSet::from_iter(all).into_iter().collect()
}

#[test]
fn unsynced_writes_tear_by_sector_in_any_order() {
    let seen = outcomes(|disk| durable_file(disk, "f", &[b'o'; 512]).write_at(512, b"n").unwrap());
    assert_eq!(seen, ["f=o", "f=o0", "f=on"]);
    let seen = outcomes(|disk| {
        durable_file(disk, "f", &[b'o'; 1024]).write_at(0, &[b'n'; 1024]).unwrap();
    });
    assert_eq!(seen, ["f=nn", "f=no", "f=on", "f=oo"]);
}

#[test]
fn unsynced_names_are_kept_or_undone() {
    assert_eq!(outcomes(|disk| drop(disk.create(Path::new("a")).unwrap())), ["", "a="]);
    let seen = outcomes(|disk| {
        durable_file(disk, "a", b"1");
        durable_file(disk, "b", b"2");
        durable_file(disk, "c", b"3");
        disk.rename(Path::new("a"), Path::new("b")).unwrap();
        disk.remove(Path::new("c")).unwrap();
    });
    assert_eq!(seen, ["a=1 b=2", "a=1 b=2 c=3", "b=1", "b=1 c=3"]);
}

#[test]
fn a_later_sync_does_not_make_up_for_a_failed_one() {
    let seen = outcomes(|disk| {
        let file = durable_file(disk, "f", b"o");
        file.write_at(0, b"n").unwrap();
        disk.fail_syncs(1.0);
        file.sync().unwrap_err();
        disk.fail_syncs(0.0);
        file.sync().unwrap();
        assert_eq!(read_all(disk, Path::new("f")).unwrap(), b"n");
    });
    assert_eq!(seen, ["f=n", "f=o"]);
}

#[test]
fn a_failed_write_may_be_partly_applied() {
    let seen = outcomes(|disk| {
        let file = durable_file(disk, "f", &[b'o'; 1024]);
        disk.fail_writes(1.0);
        file.write_at(0, &[b'n'; 1024]).unwrap_err();
        file.sync().unwrap();
    });
    assert!(seen.contains(&"f=no".to_owned()) && !seen.contains(&"f=on".to_owned()), "{seen:?}");
}

#[test]
fn skipped_syncs_spare_other_paths() {
    let seen = outcomes(|disk| {
        disk.skip_syncs(Some("x"));
        durable_file(disk, "a", b"1");
        durable_file(disk, "x", b"2");
    });
    assert_eq!(seen, ["a=1 x=", "a=1 x=0", "a=1 x=2"]);
}

#[test]
fn a_kill_keeps_the_cache_and_voids_handles_and_locks() {
    let (disk, path, root) = (SimDisk::new(1), Path::new("f"), Path::new(""));
    let old_lock = disk.lock(root, false).unwrap();
    let file = disk.create(path).unwrap();
    disk.die_after(1);
    file.write_at(0, b"cached").unwrap();
    assert!(!disk.is_dead());
    assert!(file.sync().is_err() && disk.list(root).is_err() && disk.is_dead());

    disk.kill();
    assert!(file.size().is_err());
    assert_eq!(read_all(&disk, path).unwrap(), b"cached");
    let _new_lock = disk.lock(root, false).unwrap();
    drop(old_lock);
    assert!(disk.lock(root, false).is_err());
}

#[test]
fn reserved_space_is_writable_on_a_full_disk_and_takes_no_memory() {
    let disk = SimDisk::new(1);
    let file = disk.create(Path::new("f")).unwrap();
    file.reserve(1 << 50).unwrap();
    disk.set_capacity(Some(10));
    file.write_at(0, &[1; 100]).unwrap();
    assert_eq!(disk.used_bytes(), 1 << 50);
    let other = disk.create(Path::new("g")).unwrap();
    assert_eq!(other.write_at(0, b"x").unwrap_err().kind(), ErrorKind::StorageFull);
    disk.remove(Path::new("f")).unwrap();
    other.write_at(0, &[1; 10]).unwrap();
}
