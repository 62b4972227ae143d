//! The store against a `BTreeMap`: through merges, expiry, reopening, failures and damage.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::AtomicU32;

use bidtally_ledger::expiry_of;
use fastrand::Rng;

use super::*;

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

const SECOND: Nanos = 1_000_000_000;
const DAY_SECONDS: u32 = 86_400;
const NEVER: u32 = u32::MAX;
const CACHE_BYTES: usize = 1 << 20;

fn key(number: u32) -> Vec<u8> {
    xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes()).to_be_bytes().into()
}

fn value(expiry_seconds: u32, content: u32) -> Vec<u8> {
    [expiry_seconds.to_le_bytes(), content.to_le_bytes()].concat()
}

fn entries(numbers: std::ops::Range<u32>, expiry_seconds: u32) -> Map {
    numbers.map(|number| (key(number), value(expiry_seconds, number))).collect()
}

fn commit(store: &DiskStore, forgotten_seconds: u32, changes: &Map) -> io::Result<()> {
    store.commit(Nanos::from(forgotten_seconds) * SECOND, &mut |visit| {
        changes.iter().try_for_each(|(key, value)| visit(key, value))
    })
}

fn get(store: &DiskStore, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut value = b"stale".to_vec();
    Ok(store.get(key, &mut value)?.then_some(value))
}

fn scan(store: &DiskStore, prefix: &[u8]) -> io::Result<Map> {
    let mut found = Map::new();
    store.scan(prefix, &mut |key, value| {
        assert!(found.last_key_value().is_none_or(|(last, _)| &last[..] < key));
        found.insert(key.into(), value.into());
        Ok(())
    })?;
    Ok(found)
}

fn tidy_all(store: &DiskStore) {
    assert!((0..20).any(|_| !store.tidy().unwrap()), "tidying does not end");
}

/// Each file by its path in the folder.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = [folder, &folder.join("tables")].map(|folder| fs::read_dir(folder).unwrap());
    let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
    let file = |path: PathBuf| Some((path.strip_prefix(folder).ok()?.into(), fs::read(path).ok()?));
    paths.filter_map(file).collect()
}

fn write_files(folder: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    fs::create_dir_all(folder.join("tables")).unwrap();
    files.iter().for_each(|(path, bytes)| fs::write(folder.join(path), bytes).unwrap());
}

#[test]
fn it_agrees_with_a_map_whatever_is_merged_expired_or_reopened() {
    // With no cache, no filter is in memory.
    for (seed, cache_bytes) in [(1, CACHE_BYTES), (2, 0), (3, 1500)] {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
        let mut store = DiskStore::open(folder.path(), cache_bytes).unwrap();
        let (mut model, mut now) = (Map::new(), 0);
        for step in 0..70 {
            now += rng.u32(..DAY_SECONDS / 10);
            let change = |_| {
                let expiry = if rng.bool() { NEVER } else { now + rng.u32(..DAY_SECONDS) };
                (key(rng.u32(..1000)), if rng.u8(..5) == 0 { vec![] } else { value(expiry, step) })
            };
            let changes: Map = (0..[0, 1, 30, 400][step as usize % 4]).map(change).collect();
            commit(&store, now, &changes).unwrap();
            model.extend(changes);
            model.retain(|_, value| !value.is_empty());
            match rng.u8(..10) {
                0 => {
                    drop(store);
                    store = DiskStore::open(folder.path(), cache_bytes).unwrap();
                }
                1..6 => drop(store.tidy().unwrap()),
                _ => {}
            }
            // An expired value may go, but then it stays gone, and nothing older takes its place.
            let found = scan(&store, &[]).unwrap();
            let forgotten = Nanos::from(now) * SECOND;
            model.retain(|key, value| expiry_of(value) > forgotten || found.contains_key(key));
            assert!(found == model, "seed {seed}, step {step}");
            for key in (0..1100).map(key) {
                assert_eq!(get(&store, &key).unwrap().as_ref(), model.get(&key));
            }
            let prefix = [[0, 255, rng.u8(..)][step as usize % 3]];
            let expected = model.iter().filter(|(key, _)| key.starts_with(&prefix));
            assert!(scan(&store, &prefix).unwrap().iter().eq(expected));
            assert!(store.view().filter_bytes() <= cache_bytes);
        }
    }
}

#[test]
fn warming_reads_the_bits_that_a_lookup_reads() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    let changes = (0..1000).map(|number| (key(number), vec![u8::MAX; 4])).collect();
    commit(&store, 0, &changes).unwrap();
    assert!((0..1000).all(|number| store.view().warms_what_it_reads(&key(number))));
}

#[test]
fn runs_of_several_tables_are_read_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    // Commits that do not overlap become one run.
    let all: Map = [5, 1, 9, 3].map(|first| (vec![first, 0], value(NEVER, first.into()))).into();
    for entry in &all {
        commit(&store, 0, &[(entry.0.clone(), entry.1.clone())].into()).unwrap();
    }
    assert_eq!((store.tree.l0_run_count(), store.tree.table_count()), (1, 4));
    for first in 0..11 {
        assert_eq!(get(&store, &[first, 0]).unwrap().as_ref(), all.get(&vec![first, 0]));
        let count = usize::from(all.contains_key(&vec![first, 0]));
        assert_eq!(scan(&store, &[first]).unwrap().len(), count);
    }
}

#[test]
fn a_sweep_frees_what_no_merge_would_reach() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    let bytes = || files_in(folder.path()).values().map(Vec::len).sum::<usize>();
    commit(&store, 0, &entries(0..10_000, 100)).unwrap();
    tidy_all(&store);
    assert!(bytes() > 200_000);
    let kept = entries(0..3, NEVER);
    commit(&store, DAY_SECONDS, &kept).unwrap();
    tidy_all(&store);
    assert_eq!(scan(&store, &[]).unwrap(), kept);
    assert!(bytes() < 5000, "{} bytes are left", bytes());
}

#[test]
fn level_zero_stays_short_without_tidying() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    for step in 0..25 {
        commit(&store, 0, &entries(step * 50..step * 50 + 50, NEVER)).unwrap();
        assert!(store.tree.l0_run_count() <= policy::LEVEL_ZERO_RUNS_MAX);
    }
    assert_eq!(scan(&store, &[]).unwrap(), entries(0..1250, NEVER));
}

#[test]
fn a_reader_sees_each_commit_whole_while_others_write() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    let round = |round| (0..200).map(|number| (key(number), value(NEVER, round))).collect::<Map>();
    commit(&store, 0, &round(0)).unwrap();
    let committed = AtomicU32::new(0);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for number in 1..=40 {
                commit(&store, 0, &round(number)).unwrap();
                committed.store(number, Ordering::SeqCst);
            }
        });
        while !writer.is_finished() {
            let tidier = scope.spawn(|| store.tidy().unwrap());
            while !tidier.is_finished() {
                let least = committed.load(Ordering::SeqCst);
                assert!(u32::from(get(&store, &key(7)).unwrap().unwrap()[4]) >= least);
                let found = scan(&store, &[]).unwrap();
                assert!(found == round(found[&key(0)][4].into()));
            }
        }
    });
}

#[test]
fn a_failed_commit_changes_nothing_and_forgets_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    commit(&store, 0, &entries(0..100, 50)).unwrap();
    let before = files_in(folder.path());
    let full = store.commit(Nanos::MAX, &mut |visit| {
        entries(0..5000, NEVER).iter().try_for_each(|(key, value)| visit(key, value))?;
        Err(ErrorKind::StorageFull.into())
    });
    assert_eq!(full.unwrap_err().kind(), ErrorKind::StorageFull);
    let unsorted = store.commit(0, &mut |visit| visit(b"b", b"1").and(visit(b"a", b"1")));
    assert_eq!(unsorted.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(files_in(folder.path()) == before);
    assert_eq!(store.expiry.forgotten(), 0);
    assert_eq!(scan(&store, &[]).unwrap(), entries(0..100, 50));
}

#[test]
fn writes_that_fail_at_the_manifest_leave_no_table_and_work_later() {
    let folder = tempfile::tempdir().unwrap();
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    (0..4).for_each(|n| commit(&store, 0, &entries(n * 100..n * 100 + 100, NEVER)).unwrap());
    let before = files_in(folder.path());
    let obstacle = folder.path().join(format!("v{}", store.tree.current_version().id() + 1));
    fs::create_dir(&obstacle).unwrap();
    assert!(store.tidy().is_err());
    assert!(commit(&store, 0, &entries(400..500, NEVER)).is_err());
    assert!(files_in(folder.path()) == before);
    assert_eq!(scan(&store, &[]).unwrap(), entries(0..400, NEVER));

    fs::remove_dir(&obstacle).unwrap();
    assert!(store.tidy().unwrap());
    commit(&store, 0, &entries(400..500, NEVER)).unwrap();
    drop(store);
    let store = DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    assert_eq!(scan(&store, &[]).unwrap(), entries(0..500, NEVER));
}

/// A merged run, under a commit that replaces one of its keys and removes another.
fn golden_files() -> BTreeMap<PathBuf, Vec<u8>> {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/ledger-store-v1");
    if std::env::var_os("BIDTALLY_WRITE_GOLDEN").is_some() && !golden.exists() {
        let store = DiskStore::open(&golden, CACHE_BYTES).unwrap();
        (0..4).for_each(|_| commit(&store, 0, &entries(0..8, NEVER)).unwrap());
        tidy_all(&store);
        commit(&store, 0, &[(key(0), vec![]), (key(1), value(9, 9))].into()).unwrap();
        drop(store);
        DiskStore::open(&golden, CACHE_BYTES).unwrap();
    }
    files_in(&golden)
}

fn golden_entries() -> Map {
    entries(2..8, NEVER).into_iter().chain([(key(1), value(9, 9))]).collect()
}

/// Opens a folder of these files, and checks whatever can be read.
fn check_golden(files: &BTreeMap<PathBuf, Vec<u8>>) -> io::Result<()> {
    let folder = tempfile::tempdir().unwrap();
    write_files(folder.path(), files);
    let (store, expected) = (DiskStore::open(folder.path(), CACHE_BYTES)?, golden_entries());
    for key in (0..9).map(key) {
        assert_eq!(get(&store, &key)?.as_ref(), expected.get(&key));
    }
    assert_eq!(scan(&store, &[])?, expected);
    Ok(())
}

#[test]
fn the_golden_folder_opens_whole() {
    check_golden(&golden_files()).unwrap();
}

#[test]
fn opening_removes_what_a_crash_left() {
    let (folder, mut files) = (tempfile::tempdir().unwrap(), golden_files());
    files.extend(["tables/99", "v99", ".tmpAbc123"].map(|path| (path.into(), b"torn".into())));
    write_files(folder.path(), &files);
    DiskStore::open(folder.path(), CACHE_BYTES).unwrap();
    assert!(files_in(folder.path()) == golden_files());
}

#[test]
fn damage_is_an_error_and_never_a_wrong_answer() {
    let whole = golden_files();
    for (path, bytes) in &whole {
        let mut files = whole.clone();
        files.remove(path);
        assert_eq!(check_golden(&files).unwrap_err().kind(), ErrorKind::InvalidData, "{path:?}");
        let flipped = (0..bytes.len()).map(|at| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 0x80 >> (at % 8);
            bytes
        });
        let cut = (0..bytes.len()).step_by(37).map(|len| bytes[..len].to_vec());
        for (case, damaged) in flipped.chain(cut).enumerate() {
            files.insert(path.clone(), damaged);
            if let Err(error) = check_golden(&files) {
                assert_eq!(error.kind(), ErrorKind::InvalidData, "{path:?}, {case}: {error}");
            }
        }
    }
}
