//! Handovers under seeded crashes, and the stored forms.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bidtally_connector::{Placement, Positions};

use super::Leave;
use super::lost::{Taker, note_end, rehome};
use super::notes::{self, Notes};
use super::origin::{Changes, Origin, Pulled, Site, Tending};
use super::step::Step;

const PARTS: [&str; 3] = ["p0", "p1", "p2"];
const NODES: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
struct World {
    notes: RefCell<BTreeMap<String, String>>,
    /// The records that have left the edges.
    sent: RefCell<Vec<(&'static str, u64)>>,
    /// The node crashes when this many more writes have been made.
    writes_left: Cell<Option<u32>>,
}

struct Node<'a> {
    name: &'static str,
    world: &'a World,
    disk: RefCell<BTreeMap<String, Positions>>,
    unsent: RefCell<Vec<(&'static str, u64)>>,
}

impl World {
    fn write(&self) -> Result<(), String> {
        let Some(left) = self.writes_left.get() else { return Ok(()) };
        self.writes_left.set(Some(left.checked_sub(1).ok_or("crash")?));
        Ok(())
    }

    fn node(&self, name: &'static str) -> Node<'_> {
        Node { name, world: self, disk: RefCell::default(), unsent: RefCell::default() }
    }

    fn sent_of(&self, part: &str) -> Vec<u64> {
        let sent = self.sent.borrow();
        let mut offsets: Vec<_> = sent.iter().filter(|it| it.0 == part).map(|it| it.1).collect();
        offsets.sort();
        offsets
    }
}

impl Notes for World {
    fn get(&self, key: &str) -> Option<String> {
        self.notes.borrow().get(key).filter(|value| !value.is_empty()).cloned()
    }

    fn set(&self, key: &str, value: &str) -> Result<(), String> {
        self.write()?;
        self.notes.borrow_mut().insert(key.into(), value.into());
        Ok(())
    }
}

impl Site for Node<'_> {
    fn node(&self) -> &str {
        self.name
    }

    fn positions(&self, identity: &str) -> Positions {
        self.disk.borrow().get(identity).cloned().unwrap_or_default()
    }

    fn store(&self, _: &str, identity: &str, changes: Changes) -> Result<(), String> {
        for (part, position) in changes {
            self.world.write()?;
            let mut disk = self.disk.borrow_mut();
            let positions = disk.entry(identity.into()).or_default();
            match position {
                Some(position) => positions.insert(part, position),
                None => positions.remove(&part),
            };
        }
        Ok(())
    }

    fn halt(&self, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn send(&self) -> Result<(), String> {
        self.world.write()?;
        self.world.sent.borrow_mut().append(&mut self.unsent.borrow_mut());
        Ok(())
    }
}

impl Node<'_> {
    fn read(&self, part: &'static str) {
        let mut disk = self.disk.borrow_mut();
        let position = disk.entry("topic".into()).or_default().entry(part.into()).or_default();
        let offset = position.parse().unwrap_or(0);
        *position = (offset + 1).to_string();
        self.unsent.borrow_mut().push((part, offset));
    }

    /// One round of an assigner. Gives how many sources it read.
    fn tend(&self, origin: &Origin, heir: Option<&str>) -> Result<usize, String> {
        let (tending, mut count) = (Tending { origin, site: self, notes: self.world }, 0);
        for source in &origin.sources {
            tending.act(source, &tending.steps(source, heir)?)?;
            if tending.steps(source, heir)?.iter().all(Step::allows_reading) {
                let is_its = |part: &&str| source.slots.iter().any(|it| it == "*" || it == part);
                PARTS.into_iter().filter(is_its).for_each(|part| self.read(part));
                count += 1;
            }
        }
        Ok(tending.refresh_bookmark().map(|()| count)?)
    }

    fn settle(&self, origin: &Origin) -> Result<usize, String> {
        (0..5).try_fold(0, |_, _| self.tend(origin, None))
    }
}

fn topic(shares: &[(&str, &[&str])]) -> Origin {
    let source = |(index, (node, share)): (usize, &(&str, &[&str]))| {
        let share = share.iter().map(|part| part.to_string()).collect();
        let placement = Placement { node: Some(node.to_string()), share, ..Placement::default() };
        Pulled::of(&index.to_string(), &placement).unwrap()
    };
    Origin { identity: "topic".into(), sources: shares.iter().enumerate().map(source).collect() }
}

#[test]
fn every_record_is_read_once_through_crashes_moves_and_new_shares() {
    let configs = [
        topic(&[("a", &[])]),
        topic(&[("a", &["p0"]), ("b", &["p1", "p2"])]),
        topic(&[("c", &["p0", "p1"]), ("a", &["p2"])]),
    ];
    for seed in 0..300 {
        let (world, mut random) = (World::default(), fastrand::Rng::with_seed(seed));
        let nodes = NODES.map(|name| world.node(name));
        let mut config = random.usize(..2);
        if random.bool() {
            // It was a lone node, and is the first to join.
            PARTS.into_iter().for_each(|part| nodes[0].read(part));
            nodes[0].tend(&configs[config], None).unwrap();
        }
        for _ in 0..150 {
            config = (config + usize::from(random.u8(..60) == 0)).min(2);
            let heir = NODES.get(random.usize(..12)).copied();
            world.writes_left.set(random.bool().then(|| random.u32(..8)));
            let outcome = nodes[random.usize(..3)].tend(&configs[config], heir);
            assert!(outcome.as_ref().err().is_none_or(|it| it == "crash"), "{seed}: {outcome:?}");
        }
        world.writes_left.set(None);
        let round = || nodes.iter().map(|node| node.settle(&configs[config]).unwrap()).sum();
        let reading: usize = (0..4).fold(0, |_, _| round());
        assert_eq!(reading, configs[config].sources.len(), "seed {seed}");
        nodes.iter().for_each(|node| node.send().unwrap());
        for offsets in PARTS.map(|part| world.sent_of(part)) {
            assert!(offsets.iter().copied().eq(0..offsets.len() as u64), "{seed}: {offsets:?}");
        }
    }
}

#[test]
fn the_note_outranks_a_config_that_was_edited() {
    let world = World::default();
    let (a, b) = (world.node("a"), world.node("b"));
    assert_eq!(a.settle(&topic(&[("a", &[])])), Ok(1));
    let edited = topic(&[("b", &[])]);
    assert_eq!((b.settle(&edited), a.settle(&edited)), (Ok(0), Ok(1)));
}

#[test]
fn a_lost_edge_is_followed_from_its_bookmark_and_only_when_told() {
    let (world, origin) = (World::default(), topic(&[("a", &[])]));
    let (a, b, replacement) = (world.node("a"), world.node("b"), world.node("a"));
    a.settle(&origin).unwrap();
    a.read("p0");
    assert!(replacement.settle(&origin).unwrap_err().contains("--lost a"));

    let rehome = |to| rehome(origin.board(&world), &origin.sources[0], "a", to).unwrap();
    let to_b = |allows_repeats| Some(Taker { node: "b", allows_repeats });
    for taker in [None, to_b(false)] {
        assert_eq!(rehome(taker).unwrap().to, None, "its end is unknown");
        assert_eq!(b.settle(&origin), Ok(0));
    }
    assert!(rehome(to_b(true)).is_some() && rehome(to_b(true)).is_none());
    assert_eq!(b.settle(&origin), Ok(1));
    let offsets = world.sent_of("p0");
    assert!(offsets.len() > 5 && offsets.iter().copied().eq(0..offsets.len() as u64));
    assert_eq!(a.settle(&origin), Ok(0), "it came back, and gave way");
}

#[test]
fn a_lost_edges_saved_end_outranks_its_bookmark_unless_it_is_of_an_earlier_turn() {
    let (world, origin) = (World::default(), topic(&[("a", &[])]));
    let (a, b) = (world.node("a"), world.node("b"));
    a.settle(&origin).unwrap();
    let earlier = a.disk.borrow().clone();
    for (giver, heir, taker) in [(&a, "b", &b), (&b, "a", &a)] {
        (0..3).for_each(|_| _ = giver.tend(&origin, Some(heir)).unwrap());
        assert_eq!(taker.settle(&origin), Ok(1));
    }
    a.read("p0");
    a.send().unwrap();
    let rehome = |to| rehome(origin.board(&world), &origin.sources[0], "a", to).unwrap().unwrap();
    note_end(&world, "a", &earlier).unwrap();
    assert!(!rehome(None).is_exact);
    for reads in [&*a.disk.borrow(), &earlier] {
        note_end(&world, "a", reads).unwrap();
    }
    assert!(rehome(Some(Taker { node: "b", allows_repeats: false })).is_exact);
    assert_eq!(b.settle(&origin), Ok(1));
    let offsets = world.sent_of("p0");
    assert!(offsets.iter().copied().eq(0..offsets.len() as u64), "{offsets:?}");
}

#[test]
fn shares_do_not_go_back_to_a_whole_topic() {
    let world = World::default();
    let a = world.node("a");
    a.settle(&topic(&[("a", &["p0"]), ("b", &["p1"])])).unwrap();
    assert!(a.settle(&topic(&[("a", &[])])).unwrap_err().contains("list its `partitions`"));
}

#[test]
fn the_stored_forms_stay_as_they_are() {
    let (world, origin) = (World::default(), topic(&[("a", &["p0"])]));
    let a = world.node("a");
    for heir in [None, None, Some("b"), Some("b")] {
        a.tend(&origin, heir).unwrap();
    }
    let mut notes = world.notes.take();
    notes.retain(|_, value| !value.is_empty());
    assert_eq!(
        notes.iter().map(|(key, value)| format!("{key} {value}")).collect::<Vec<_>>(),
        [
            r#"bookmark/a/topic {"version":1,"turns":{"p0":1},"pieces":1,"side":0,"sha256":"5dd80ab543912eebe755a7b63ff5a122c8346a0f8499d4e46bf88826125907e3"}"#,
            r#"piece/a/0/0/topic {"p0":"1"}"#,
            r#"reader/p0/topic {"version":1,"reader":"b","turn":2,"from":"a"}"#,
            "shared/topic true",
        ]
    );
    assert_eq!(
        a.positions("_turns at topic")["holdings"],
        r#"{"version":1,"slots":{"p0":{"turn":1,"state":{"given_to":"b"}}}}"#
    );
    let drained = Leave::Drained { sources: [("s".into(), "b".into())].into() };
    let text = r#"{"version":1,"state":"drained","sources":{"s":"b"}}"#;
    assert_eq!((notes::encode(&drained), notes::decode(text)), (text.into(), Ok(drained)));
    assert!(notes::decode::<Leave>(r#"{"version":2,"state":"lost"}"#).is_err());
}
