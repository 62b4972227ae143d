//! A simulated folder, with writers and a rotator that take one small step at a time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use fastrand::Rng;

use crate::log::{Facts, FileId, Listing, Log, Nanos, Open};

/// Every file starts with it.
pub const FIRST_LINE: &str = "first\n";
const TICK: Nanos = 1_000_000;
const RACE_END: Nanos = 200 * TICK;

pub type Tally = BTreeMap<String, u64>;
type Shared = Rc<RefCell<Inode>>;

#[derive(Default)]
struct Inode {
    number: u64,
    born: Nanos,
    bytes: Vec<u8>,
    facts: Facts,
}

enum Rotation {
    Idle,
    Copying(Shared),
    /// What is written now is in no copy, and is about to be truncated.
    Copied,
}

pub struct World {
    pub now: Nanos,
    pub rng: Rng,
    /// Lines that must be counted so many times.
    pub written: Tally,
    /// Lines that may be counted once, or lost.
    pub doomed: Tally,
    /// What the server has counted.
    pub counted: Tally,
    /// The chance of a step between any two of the shipper's calls.
    pub haste: f32,
    /// Whether a file may be rotated with nothing but the first line. Whose copy it is cannot
    /// always be told, so that line's count may then be off.
    pub rotates_bare: bool,
    pub story: Vec<String>,
    names: BTreeMap<String, Shared>,
    /// Deleted, but perhaps still open.
    deleted: Vec<Shared>,
    rotation: Rotation,
    /// The rest of the live file's half-written line.
    unwritten: String,
    tells_births: bool,
    padding_max: usize,
    serial: u64,
}

pub struct SimLog(Shared, Rc<RefCell<World>>);

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = Self {
            now: TICK,
            written: Tally::new(),
            doomed: Tally::new(),
            counted: Tally::new(),
            haste: [0.0, 0.02, 0.1][rng.usize(..3)],
            rotates_bare: rng.u8(..4) == 0,
            story: Vec::new(),
            names: BTreeMap::new(),
            deleted: Vec::new(),
            rotation: Rotation::Idle,
            unwritten: String::new(),
            tells_births: rng.bool(),
            padding_max: if rng.u8(..8) == 0 { 6000 } else { 4 },
            serial: 0,
            rng,
        };
        world.create("app.log");
        world
    }

    pub fn file_count(&self) -> usize {
        self.names.values().filter(|file| file.borrow().bytes.contains(&b'\n')).count()
    }

    pub fn step(&mut self) {
        self.now += TICK;
        let live = self.names["app.log"].clone();
        let can_rotate = matches!(self.rotation, Rotation::Idle)
            && self.unwritten.is_empty()
            && live.borrow().bytes.len() >= FIRST_LINE.len() + usize::from(!self.rotates_bare);
        match self.rng.u8(..20) {
            0 if can_rotate => {
                let name = self.fresh_name("app.log.");
                self.story.push(format!("rename to {name}"));
                live.borrow_mut().facts.changed = self.now;
                self.names.insert(name, live);
                self.create("app.log");
            }
            1 | 2 if can_rotate => {
                let name = self.fresh_name("app.log.copy");
                self.rotation = Rotation::Copying(self.create(&name));
            }
            3 => {
                let name = self.fresh_name("other");
                let file = self.create(&name);
                let lines = self.line(true) + &self.line(false);
                self.append(&file, lines.as_bytes());
            }
            4 => {
                if let Some((_, file)) =
                    self.pick(|name| name != "app.log" && !name.contains("copy"))
                {
                    let line = self.line(false);
                    self.append(&file, line.as_bytes());
                }
            }
            5 | 6 if can_rotate => self.delete_one(),
            7..=12 => self.rotate(),
            _ => self.write(&live),
        }
    }

    /// Ends the rotation and the line that are under way.
    pub fn settle(&mut self) {
        self.haste = 0.0;
        if !self.unwritten.is_empty() {
            self.write(&self.names["app.log"].clone());
        }
        while !matches!(self.rotation, Rotation::Idle) {
            self.now += TICK;
            self.rotate();
        }
    }

    pub fn list(world: &Rc<RefCell<Self>>, listing: &mut Listing<SimLog>) {
        let this = world.borrow();
        listing.open.values_mut().for_each(|file| file.is_matched = false);
        for (name, file) in &this.names {
            let id = FileId { inode: file.borrow().number, device: 1 };
            let born = this.tells_births.then(|| file.borrow().born);
            let log = SimLog(file.clone(), world.clone());
            listing.open.insert(id, Open { log, born, name: name.clone(), is_matched: true });
        }
    }

    fn write(&mut self, live: &Shared) {
        let mut text = std::mem::take(&mut self.unwritten);
        if text.is_empty() {
            text = self.line(live.borrow().bytes.is_empty());
            if matches!(self.rotation, Rotation::Copied) {
                self.doomed.extend(self.written.remove_entry(&text));
            } else if self.rng.u8(..4) == 0 {
                self.unwritten = text.split_off(self.rng.usize(1..text.len()));
            }
        }
        self.append(live, text.as_bytes());
    }

    fn rotate(&mut self) {
        let live = self.names["app.log"].clone();
        match &self.rotation {
            Rotation::Idle => {}
            Rotation::Copying(copy) => {
                let copy = copy.clone();
                let rest = live.borrow().bytes[copy.borrow().bytes.len()..].to_vec();
                let len = if self.rng.bool() { rest.len() } else { self.rng.usize(..=rest.len()) };
                self.append(&copy, &rest[..len]);
                if len == rest.len() && self.unwritten.is_empty() {
                    self.rotation = Rotation::Copied;
                }
            }
            Rotation::Copied => {
                self.story.push("truncate".into());
                live.borrow_mut().bytes.clear();
                self.append(&live, b"");
                self.rotation = Rotation::Idle;
            }
        }
    }

    /// Only a file that has been shipped, and that is more than the line that all files share.
    fn delete_one(&mut self) {
        let Some((name, file)) = self.pick(|name| name != "app.log") else { return };
        let text = String::from_utf8(file.borrow().bytes.clone()).unwrap();
        let own: Vec<_> = text.split_inclusive('\n').skip(1).collect();
        if !own.is_empty() && own.iter().all(|line| self.counted.contains_key(*line)) {
            self.story.push(format!("delete {name}"));
            self.names.remove(&name);
            let facts = &mut file.borrow_mut().facts;
            (facts.is_deleted, facts.changed) = (true, self.now);
            self.deleted.push(file.clone());
        }
    }

    /// It takes the lowest free inode, as real file systems tend to.
    fn create(&mut self, name: &str) -> Shared {
        self.deleted.retain(|file| Rc::strong_count(file) > 1);
        let used: Vec<_> =
            self.names.values().chain(&self.deleted).map(|file| file.borrow().number).collect();
        let number = (1..).find(|number| !used.contains(number)).unwrap();
        self.story.push(format!("create {name} as {number}"));
        let file = Rc::new(RefCell::new(Inode { number, born: self.now, ..Inode::default() }));
        self.append(&file, b"");
        self.names.insert(name.into(), file.clone());
        file
    }

    fn append(&mut self, file: &Shared, bytes: &[u8]) {
        let mut file = file.borrow_mut();
        if !bytes.is_empty() {
            let text = String::from_utf8_lossy(bytes).replace('.', "");
            self.story.push(format!("append {text:?} to {}", file.number));
        }
        file.bytes.extend_from_slice(bytes);
        let len = file.bytes.len() as u64;
        file.facts = Facts { len, modified: self.now, changed: self.now, is_deleted: false };
    }

    fn line(&mut self, is_first: bool) -> String {
        let line = match is_first {
            true => FIRST_LINE.into(),
            false => self.fresh_name("") + &".".repeat(self.rng.usize(..self.padding_max)) + "\n",
        };
        *self.written.entry(line.clone()).or_default() += 1;
        line
    }

    fn fresh_name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }

    fn pick(&mut self, is_fit: impl Fn(&str) -> bool) -> Option<(String, Shared)> {
        let fit: Vec<_> = self.names.iter().filter(|(name, _)| is_fit(name)).collect();
        self.rng.choice(fit).map(|(name, file)| (name.clone(), file.clone()))
    }
}

impl SimLog {
    fn race(&self) {
        let mut world = self.1.borrow_mut();
        // Each step may add a file, and each file gives more chances to step.
        if world.now < RACE_END && world.rng.f32() < world.haste {
            world.step();
        }
    }
}

impl Log for SimLog {
    fn facts(&self) -> io::Result<Facts> {
        self.race();
        Ok(self.0.borrow().facts)
    }

    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        self.race();
        self.0.borrow().bytes.read(offset, len)
    }
}
