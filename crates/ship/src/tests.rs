//! The tracker against a simulated folder: every line once, whatever the order of events.

mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use crate::lines::Rules;
use crate::log::{Facts, Listing, Log, SECOND};
use crate::tracker::{Tracker, Waits};
use world::{FIRST_LINE, SimLog, World};

const RULES: Rules = Rules { needs_header: false, has_quotes: false, line_bytes_max: 8 << 10 };
const WAITS: Waits = Waits { copy: 10 * SECOND, forget: 3600 * SECOND };
const STEPS: usize = 120;

impl Log for Vec<u8> {
    fn facts(&self) -> io::Result<Facts> {
        Ok(Facts { len: self.len() as u64, ..Facts::default() })
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let rest = self.get(offset as usize..).unwrap_or_default();
        Ok(rest[..len.min(rest.len())].to_vec())
    }
}

struct Run {
    world: Rc<RefCell<World>>,
    stored: BTreeMap<String, String>,
    listing: Listing<SimLog>,
    tracker: Tracker,
}

impl Run {
    /// The server stores only the first batches. Says how many there were.
    fn round(&mut self, stored_max: usize) -> usize {
        World::list(&self.world, &mut self.listing);
        self.world.borrow_mut().story.push("round".into());
        let batches = self.tracker.round(&mut self.listing, &|| self.world.borrow().now);
        let mut world = self.world.borrow_mut();
        for batch in batches.iter().take(stored_max) {
            let text = str::from_utf8(&batch.text).unwrap();
            world.story.push(format!("  stored {:?} {:?}", text.replace('.', ""), batch.moves));
            for line in text.split_inclusive('\n') {
                *world.counted.entry(line.into()).or_default() += 1;
            }
            self.stored.extend(batch.moves.clone());
        }
        self.stored.retain(|_, position| !position.is_empty());
        batches.len()
    }

    fn reconnect(&mut self) {
        self.world.borrow_mut().story.push("reconnect".into());
        let stored = self.stored.clone().into_iter().collect();
        self.tracker = Tracker::new(stored, RULES, WAITS).unwrap();
    }

    /// A round that finds a file lost sends nothing, so it takes two to be sure.
    fn drain(&mut self) {
        while self.round(usize::MAX) + self.round(usize::MAX) > 0 {}
    }
}

fn simulate(seed: u64) {
    let world = Rc::new(RefCell::new(World::new(seed)));
    let tracker = Tracker::new(Vec::new(), RULES, WAITS).unwrap();
    let mut run =
        Run { world: world.clone(), stored: [].into(), listing: Listing::default(), tracker };
    let mut rng = fastrand::Rng::with_seed(!seed);
    let round_share = rng.u8(2..60);
    for _ in 0..STEPS {
        if rng.u8(..100) >= round_share {
            world.borrow_mut().step();
        } else if rng.u8(..6) > 0 {
            run.round(usize::MAX);
        } else {
            run.round(rng.usize(..3));
            run.reconnect();
            if rng.bool() {
                run.listing = Listing::default();
            }
        }
    }
    world.borrow_mut().settle();
    for wait in [0, 2 * WAITS.copy, WAITS.forget, WAITS.forget] {
        world.borrow_mut().now += wait;
        run.drain();
    }

    let world = world.borrow();
    let lines = world.written.keys().chain(world.counted.keys());
    let lines = lines.filter(|line| !world.rotates_bare || *line != FIRST_LINE);
    for (line, counted) in lines.map(|line| (line, world.counted.get(line))) {
        let written = world.written.get(line).or(world.doomed.get(line));
        assert_eq!(counted, written, "seed {seed}, {line:.9?}:\n{}", world.story.join("\n"));
    }
    assert_eq!(run.stored.len(), world.file_count(), "seed {seed}: positions");
}

/// `BIDTALLY_SHIP_SEEDS=FIRST..END` runs others.
#[test]
fn every_line_counts_once_through_rotations_races_and_crashes() {
    let seeds = std::env::var("BIDTALLY_SHIP_SEEDS").unwrap_or("0..500".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(simulate);
}
