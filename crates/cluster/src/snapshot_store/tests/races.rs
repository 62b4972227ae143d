//! Owners that overlap. Each has a thread, and a seed picks whose call reaches the store next.

use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use bidtally_store::lock;
use fastrand::Rng;

use super::{Contents, MemoryObjects, SnapshotError, names, snapshot, take_over};

const OWNERS: u64 = 4;

/// Each snapshot's head lists every save that led to it, so a lost save shows in all later ones.
#[derive(Default)]
struct History {
    tried: Vec<Contents>,
    /// The heads of the saves that succeeded, and of the snapshots that takeovers gave.
    promised: Vec<String>,
    claims: Vec<u64>,
    fenced: u64,
}

fn head(contents: &Contents) -> String {
    contents.get("").cloned().unwrap_or_default()
}

fn own(objects: &MemoryObjects, mut rng: Rng, history: &Mutex<History>) {
    let taken = (0..5).find_map(|_| match take_over(objects, 1, rng.u64(..)) {
        Err(SnapshotError::Unusable(words)) => panic!("{words}"),
        outcome => outcome.ok(),
    });
    let Some((mut snapshot_store, mut contents)) = taken else { return };
    {
        let mut history = lock(history);
        assert!(contents.is_empty() || history.tried.contains(&contents));
        assert!(!history.claims.contains(&snapshot_store.claim()));
        history.claims.push(snapshot_store.claim());
        history.promised.push(head(&contents));
    }
    for save in 0..rng.u32(1..8) {
        let mark = format!("{}.{save} ", snapshot_store.claim());
        contents.retain(|path, _| path.is_empty() || rng.u8(..3) > 0);
        contents.insert(format!("new/{mark}"), mark.repeat(2));
        contents.insert("small".into(), mark.clone());
        contents.entry(String::new()).or_default().push_str(&mark);
        lock(history).tried.push(contents.clone());
        match snapshot_store.save(&snapshot(&contents)) {
            Ok(()) => lock(history).promised.push(head(&contents)),
            Err(SnapshotError::Failed(_)) => {}
            Err(SnapshotError::Fenced) => return lock(history).fenced += 1,
            Err(SnapshotError::Unusable(words)) => panic!("{words}"),
        }
    }
}

/// Lets one owner run at a time, for a few calls or for many, until all have ended.
fn schedule(mut owners: Vec<(Sender<()>, Receiver<()>)>, rng: &mut Rng) {
    owners.retain(|(_, waits)| waits.recv().is_ok());
    while !owners.is_empty() {
        let index = rng.usize(..owners.len());
        let (go, waits) = &owners[index];
        let calls = if rng.bool() { 1 } else { rng.u32(1..20) };
        if !(0..calls).all(|_| go.send(()).is_ok() && waits.recv().is_ok()) {
            owners.remove(index);
        }
    }
}

fn race(seed: u64) -> History {
    let (objects, history) = (MemoryObjects::new(seed), Mutex::new(History::default()));
    let mut rng = Rng::with_seed(seed);
    objects.fail([0.0, 0.1, 0.25][seed as usize % 3]);
    thread::scope(|scope| {
        let start = |_| {
            let ((go, gone), (wait, waits)) = (channel(), channel());
            let gone = Mutex::new(gone);
            let objects = objects.with_hook(move || {
                wait.send(()).unwrap();
                lock(&gone).recv().unwrap()
            });
            let (rng, history) = (rng.fork(), &history);
            scope.spawn(move || own(&objects, rng, history));
            (go, waits)
        };
        let owners = (0..OWNERS).map(start).collect();
        schedule(owners, &mut rng);
    });

    objects.fail(0.0);
    let (history, (_, last)) = (history.into_inner().unwrap(), take_over(&objects, 1, 0).unwrap());
    assert!(last.is_empty() || history.tried.contains(&last), "seed {seed}");
    for promised in &history.promised {
        assert!(head(&last).starts_with(promised), "seed {seed}: {promised:?} is not in {last:?}");
    }
    let stored = names(&objects).iter().filter(|name| name.starts_with("files/")).count();
    let used = last.keys().filter(|path| path.starts_with("new/")).count();
    assert_eq!(stored, used, "seed {seed}");
    history
}

#[test]
fn no_save_that_succeeded_is_lost_however_owners_interleave() {
    let histories: Vec<_> = (0..600).map(race).collect();
    assert!(histories.iter().map(|history| history.fenced).sum::<u64>() > 300);
    assert!(histories.iter().map(|history| history.promised.len()).sum::<usize>() > 2000);
}

#[test]
fn a_number_that_a_successor_has_freed_takes_no_other_image() {
    let contents = |head: &str| Contents::from([(String::new(), head.to_owned())]);
    let mut freed = 0;
    for seed in 0..20 {
        let objects = MemoryObjects::new(seed);
        let (mut first, _) = take_over(&objects, 1, 1).unwrap();
        objects.fail(1.0);
        assert!(first.save(&snapshot(&contents("unanswered"))).is_err());
        objects.fail(0.0);
        let (mut second, found) = take_over(&objects, 1, 2).unwrap();
        freed += found.len();
        second.save(&snapshot(&contents("second"))).unwrap();
        assert!(matches!(first.save(&snapshot(&contents("late"))), Err(SnapshotError::Fenced)));
        assert_eq!(take_over(&objects, 1, 3).unwrap().1, contents("second"));
    }
    assert!(freed > 0);
}
