//! What holds on both disks, so that the simulated one stays true to the real one.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use crate::{Disk, FileReader, FileWriter, RealDisk, SimDisk, read_all};

fn on_both_disks(test: impl Fn(&dyn Disk, &Path)) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("a/b");
    for disk in [&RealDisk as &dyn Disk, &SimDisk::new(1)] {
        assert_eq!(disk.list(&folder).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(disk.create(&folder.join("x")).err().unwrap().kind(), ErrorKind::NotFound);
        disk.create_folder(&folder).unwrap();
        disk.create_folder(&folder).unwrap();
        test(disk, &folder);
    }
}

#[test]
fn files_are_written_reserved_and_truncated() {
    on_both_disks(|disk, folder| {
        let path = folder.join("file");
        let file = disk.create(&path).unwrap();
        file.write_at(1, b"ab").unwrap();
        file.reserve(5).unwrap();
        file.reserve(2).unwrap();
        file.sync().unwrap();
        assert_eq!(read_all(disk, &path).unwrap(), b"\0ab\0\0");
        assert_eq!(file.read_at(2, &mut [0; 9]).unwrap(), 3);
        assert_eq!(file.read_at(7, &mut [0; 9]).unwrap(), 0);
        assert!(disk.open(&path).unwrap().write_at(0, b"x").is_err());
        assert_eq!(disk.create(&path).unwrap().size().unwrap(), 0);
    });
}

#[test]
fn names_change_under_open_files() {
    on_both_disks(|disk, folder| {
        let (old, new) = (folder.join("old"), folder.join("new"));
        disk.create(&old).unwrap().write_at(0, b"old").unwrap();
        disk.create(&new).unwrap().write_at(0, b"newer").unwrap();
        disk.create_folder(&folder.join("inner")).unwrap();
        let replaced = disk.open(&old).unwrap();
        disk.rename(&new, &old).unwrap();
        disk.sync_folder(folder).unwrap();
        assert_eq!(disk.list(folder).unwrap(), ["inner", "old"]);
        assert_eq!(read_all(disk, &old).unwrap(), b"newer");
        assert_eq!(replaced.size().unwrap(), 3);
        disk.remove(&old).unwrap();
        assert_eq!(disk.remove(&old).unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
fn a_lock_has_one_holder() {
    on_both_disks(|disk, folder| {
        let lock = disk.lock(folder, false).unwrap();
        assert_eq!(disk.lock(folder, false).err().unwrap().kind(), ErrorKind::WouldBlock);
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| disk.lock(folder, true));
            drop(lock);
            let _second = waiter.join().unwrap().unwrap();
            assert!(disk.lock(folder, false).is_err());
        });
    });
}

#[test]
fn a_reader_keeps_to_its_range_and_refuses_a_short_file() {
    on_both_disks(|disk, folder| {
        let file = disk.create(&folder.join("file")).unwrap();
        let mut writer = FileWriter::new(file.clone());
        writer.write_all(b"012").unwrap();
        writer.write_all(b"345").unwrap();
        let mut text = String::new();
        FileReader::new(file.clone(), 2..5).read_to_string(&mut text).unwrap();
        assert_eq!(text, "234");
        let error = FileReader::new(file, 2..7).read_to_string(&mut text).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    });
}
