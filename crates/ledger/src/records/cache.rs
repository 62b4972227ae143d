//! Changed records, in several tables, so that growing one is a short stall and threads seldom meet.

use std::hash::BuildHasher;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bidtally_rollup::prefetch;
use foldhash::quality::FixedState;

use super::key::Key;

/// With fewer, each would get huge pages, whose first touch can stall a thread for milliseconds.
const STRIPES: usize = 128;
const LINES_MIN: usize = 4;
/// A slot, and its share of a table that is half empty.
const SLOT_BYTES: usize = 2 * size_of::<Slot>();

/// Maps from keys to bytes, in which an empty value stands for a removal.
pub struct Cache {
    stripes: Stripes,
    spares: Arc<Spares>,
}

enum Stripes {
    /// One thread has them, and takes no lock.
    Own(Vec<Mutex<Stripe>>),
    Shared(Arc<Vec<Mutex<Stripe>>>),
}

/// The emptied stripes of the last checkpoint. Fresh ones would stall their thread on page faults.
type Spares = Mutex<Vec<Stripe>>;

/// A cache that changes no more. Dropping it takes a while, since it empties its stripes for reuse.
pub struct Frozen {
    stripes: Vec<Stripe>,
    spares: Weak<Spares>,
}

/// A table with linear probing, so that a key's hash tells which memory to fetch ahead.
#[repr(align(64))]
pub struct Stripe {
    lines: Vec<Line>,
    len: usize,
    /// Its first byte is no value's.
    arena: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Line([Slot; 2]);

#[derive(Clone, Copy, Default)]
struct Slot {
    key: Key,
    /// Zero if the slot is free.
    start: usize,
    len: u32,
    room: u32,
}

/// A key, with the hash that places it.
#[derive(Clone, Copy)]
pub struct Hashed(Key, u64);

impl Hashed {
    /// It needs no seed: whatever a sender chose is already behind the ledger's secret hash.
    #[inline]
    pub fn new(key: Key) -> Self {
        Self(key, FixedState::default().hash_one(key.0))
    }

    /// The low bits are left for its place in the stripe.
    #[inline]
    fn stripe(self) -> usize {
        (self.1 >> 48) as usize % STRIPES
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Default for Cache {
    fn default() -> Self {
        let stripes = (0..STRIPES).map(|_| Mutex::new(Stripe::with_lines(LINES_MIN)));
        Self { stripes: Stripes::Own(stripes.collect()), spares: Arc::default() }
    }
}

impl Cache {
    #[inline]
    pub fn with_stripe<T>(&mut self, key: Hashed, work: impl FnOnce(&mut Stripe) -> T) -> T {
        let mut locked;
        work(match &mut self.stripes {
            Stripes::Own(all) => {
                all[key.stripe()].get_mut().unwrap_or_else(PoisonError::into_inner)
            }
            Stripes::Shared(all) => {
                locked = lock(&all[key.stripe()]);
                &mut locked
            }
        })
    }

    /// The same cache, for another thread.
    pub fn share(&mut self) -> Self {
        let shared = match &mut self.stripes {
            Stripes::Own(all) => Arc::new(mem::take(all)),
            Stripes::Shared(all) => all.clone(),
        };
        self.stripes = Stripes::Shared(shared.clone());
        Self { stripes: Stripes::Shared(shared), spares: self.spares.clone() }
    }

    /// Does without locks again, if no other thread has it any more.
    pub fn unshare(&mut self) {
        if let Stripes::Shared(all) = &mut self.stripes
            && let Some(all) = Arc::get_mut(all)
        {
            self.stripes = Stripes::Own(mem::take(all));
        }
    }

    /// Takes all that it holds.
    pub fn freeze(&mut self) -> Frozen {
        let all = match &self.stripes {
            Stripes::Own(all) => all,
            Stripes::Shared(all) => &**all,
        };
        let mut spares = mem::take(&mut *lock(&self.spares));
        let mut next = || spares.pop().unwrap_or_else(|| Stripe::with_lines(LINES_MIN));
        let stripes = all.iter().map(|stripe| mem::replace(&mut *lock(stripe), next())).collect();
        Frozen { stripes, spares: Arc::downgrade(&self.spares) }
    }
}

impl Frozen {
    #[inline]
    pub fn stripe(&self, key: Hashed) -> &Stripe {
        &self.stripes[key.stripe()]
    }

    pub fn len(&self) -> usize {
        self.stripes.iter().map(|stripe| stripe.len).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &[u8])> {
        self.stripes.iter().flat_map(|it| used(&it.lines).map(|slot| (slot.key, it.value(slot))))
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let Some(spares) = self.spares.upgrade() else { return };
        self.stripes.iter_mut().for_each(Stripe::clear);
        let older = mem::replace(&mut *lock(&spares), mem::take(&mut self.stripes));
        drop(older);
    }
}

fn used(lines: &[Line]) -> impl Iterator<Item = &Slot> {
    lines.iter().flat_map(|line| &line.0).filter(|slot| slot.start > 0)
}

impl Stripe {
    fn with_lines(count: usize) -> Self {
        Self { lines: vec![Line::default(); count], len: 0, arena: vec![0] }
    }

    /// Keeps room for about as much as it held.
    fn clear(&mut self) {
        if self.lines.len() > 4 * self.len {
            self.lines = vec![Line::default(); self.len.next_power_of_two().max(LINES_MIN)];
        } else {
            self.lines.fill(Line::default());
        }
        self.arena.shrink_to(self.arena.len() / 4 * 5);
        self.arena.truncate(1);
        self.len = 0;
    }

    #[inline]
    fn home(&self, Hashed(_, hash): Hashed) -> usize {
        hash as usize & (self.lines.len() - 1)
    }

    /// The line and the place in it of the key's slot, or of the free one that it would take.
    #[inline]
    fn find(&self, key: Hashed) -> (usize, usize) {
        let mut line = self.home(key);
        loop {
            let [first, second] =
                self.lines[line].0.each_ref().map(|it| (it.start == 0) | (it.key == key.0));
            if first | second {
                return (line, usize::from(!first));
            }
            line = (line + 1) & (self.lines.len() - 1);
        }
    }

    /// Starts loading the slots where a search for the key begins.
    #[inline]
    pub fn warm(&self, key: Hashed) {
        let home = self.home(key);
        [home, home + 1].into_iter().for_each(|line| prefetch(&self.lines, line));
    }

    #[inline]
    pub fn get(&self, key: Hashed) -> Option<&[u8]> {
        let (line, place) = self.find(key);
        let slot = &self.lines[line].0[place];
        (slot.start > 0).then(|| self.value(slot))
    }

    /// Says how many more bytes it now holds.
    #[inline]
    pub fn put(&mut self, key: Hashed, value: &[u8]) -> usize {
        // Stripes fill alike, and should not grow together. So each has its own limit, from a half
        // to three quarters of its slots.
        if 2 * STRIPES * self.len >= (2 * STRIPES + key.stripe()) * self.lines.len() {
            self.grow();
        }
        let (before, (line, place)) = (self.bytes(), self.find(key));
        let slot = &mut self.lines[line].0[place];
        (slot.key, slot.len) = (key.0, value.len().try_into().expect("no record nears 4 GiB"));
        self.len += usize::from(slot.start == 0);
        if slot.len <= slot.room && slot.start > 0 {
            self.arena[slot.start..][..value.len()].copy_from_slice(value);
        } else {
            // A record that grew once will grow again, and each move strands its old bytes.
            slot.room = slot.len.saturating_add(slot.room / 2);
            slot.start = self.arena.len();
            self.arena.extend_from_slice(value);
            self.arena.resize(slot.start + slot.room as usize, 0);
            [64, 128].into_iter().for_each(|ahead| prefetch(&self.arena, self.arena.len() + ahead));
        }
        self.bytes() - before
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Line::default(); 2 * self.lines.len()];
        for slot in used(&mem::replace(&mut self.lines, larger)) {
            let (line, place) = self.find(Hashed::new(slot.key));
            self.lines[line].0[place] = *slot;
        }
    }

    #[inline]
    fn value(&self, slot: &Slot) -> &[u8] {
        &self.arena[slot.start..][..slot.len as usize]
    }

    /// With an allowance for the arena's room to grow.
    fn bytes(&self) -> usize {
        self.len * SLOT_BYTES + self.arena.len() / 4 * 5
    }
}
