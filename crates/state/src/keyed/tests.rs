use std::sync::Arc;

use bidtally_store::{SimDisk, read_all};

use super::Record;
use super::hash_run::{self, HashRun};
use crate::folder::{Files, Folder};
use crate::manifest::HashRunFile;

fn folder() -> (Folder, Files) {
    let folder = Folder { disk: Arc::new(SimDisk::new(1)), root: "data".into() };
    let files = folder.keyed(0);
    files.create_folder().unwrap();
    (folder, files)
}

fn write(files: &Files, records: &[Record]) -> HashRunFile {
    let fill = |out: &mut hash_run::Writer| records.iter().try_for_each(|it| out.push(*it));
    hash_run::write(files, records.len() as u64, fill).unwrap()
}

#[test]
fn a_run_finds_just_what_it_holds_with_its_filters_in_memory_or_not() {
    let ((_, files), mut rng) = (folder(), fastrand::Rng::with_seed(1));
    for count in [1, 2, 383, 384, 385, 5000] {
        let mut hashes: Vec<u128> = (0..count).map(|_| rng.u128(..)).collect();
        hashes.extend([0, u128::MAX, hashes[0]]);
        hashes.sort();
        let body = |at: usize| &b"some text"[..at % 10];
        let records = hashes.iter().enumerate();
        let records: Vec<_> =
            records.map(|(at, &hash)| Record { hash, at: at as i64, body: body(at) }).collect();
        let stored = write(&files, &records);
        hashes.extend((0..count).map(|_| rng.u128(..)));
        hashes.sort();
        hashes.dedup();
        for loads_filters in [true, false] {
            let (run, mut found) = (HashRun::open(&files, stored, loads_filters).unwrap(), vec![]);
            run.find(&hashes, |index, record| {
                assert_eq!((hashes[index], record.body), (record.hash, body(record.at as usize)));
                found.push(record.at);
            })
            .unwrap();
            assert!(found.into_iter().eq(0..records.len() as i64));
            let mut scan = run.scan();
            for record in &records {
                assert_eq!(scan.next_hash().unwrap(), Some(record.hash));
                assert_eq!(scan.take().unwrap(), *record);
            }
            assert_eq!(scan.next_hash().unwrap(), None);
        }
    }
}

#[test]
fn the_stored_form_stays_and_any_changed_byte_shows() {
    let (folder, files) = folder();
    let records = [3 << 126 | 0x1235, u128::MAX].map(|hash| Record { hash, at: 7, body: b"ab" });
    let stored = write(&files, &records);
    let bytes = read_all(&*folder.disk, &files.path(stored.file)).unwrap();
    assert_eq!(
        (stored.len, xxhash_rust::xxh3::xxh3_64(&bytes)),
        (1050, 16_741_068_891_090_844_496)
    );
    assert!(hash_run::is_whole(&files, stored).unwrap());
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        let (file, ()) = files.write(|file| file.write_at(0, &damaged)).unwrap();
        assert!(!hash_run::is_whole(&files, HashRunFile { file, ..stored }).unwrap(), "{at}");
    }
}
