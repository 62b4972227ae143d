//! The HyperLogLog behind `approx_count_distinct`.
//!
//! A sketch depends only on the set of values in it, never on their order or on how they were
//! split. A value is hashed with xxh3 over its key encoding, and reduced to an *entry*: the top 26
//! bits of the hash, then six bits for the place of the first one among the other 38. Up to 8,192
//! entries are kept as they are, which counts almost exactly. More are folded into 2^16 registers,
//! whose standard error is 0.4%.
//!
//! Stored, it is a varint count and then each entry's varint distance from the one before, or the
//! count 8,193 and then a byte per register.

use bidtally_expr::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::bytes::{put_varint, take_varint};
use crate::key;

const ENTRIES_MAX: usize = 8192;
const DENSE_MARK: u64 = ENTRIES_MAX as u64 + 1;
const ENTRY_RANK_MAX: u32 = 39;
const REGISTERS: usize = 1 << 16;
const REGISTER_MAX: usize = 49;

/// The entry of a value, which is never zero. `buffer` is scratch space.
#[inline]
pub fn entry_of(value: Value<'_>, buffer: &mut Vec<u8>) -> u32 {
    buffer.clear();
    key::put(buffer, value);
    let hash = xxh3_64(buffer);
    ((hash >> 38) as u32) << 6 | ((hash << 26).leading_zeros() + 1).min(ENTRY_RANK_MAX)
}

/// Appends the stored form of a sketch of these ascending entries.
pub fn put_entries(out: &mut Vec<u8>, entries: &[u32]) {
    put_varint(out, entries.len() as u64);
    let mut previous = 0;
    for &entry in entries {
        put_varint(out, (entry - previous).into());
        previous = entry;
    }
}

/// A sketch that takes values quickly, by sorting them only when its list is full.
#[derive(Default)]
pub struct BufferedSketch(Sketch);

impl BufferedSketch {
    /// What it has allocated.
    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }

    /// Adds what [`entry_of`] gave.
    #[inline]
    pub fn insert(&mut self, entry: u32) {
        if self.0.registers.is_empty() && self.0.entries.len() == self.0.entries.capacity() {
            self.make_room();
        }
        match &mut self.0 {
            Sketch { entries, registers } if registers.is_empty() => entries.push(entry),
            Sketch { registers, .. } => raise(registers, entry),
        }
    }

    fn make_room(&mut self) {
        self.0.settle();
        let Sketch { entries, registers } = &mut self.0;
        if registers.is_empty() {
            // With less room than this, sorting would come too often.
            entries.reserve(entries.len() / 2 + 1);
        } else {
            *entries = Vec::new();
        }
    }

    /// Appends the stored form.
    pub fn put(&self, out: &mut Vec<u8>) {
        if self.0.entries.is_sorted_by(|a, b| a < b) && self.0.entries.len() <= ENTRIES_MAX {
            return self.0.put(out);
        }
        let mut settled = Sketch { entries: self.0.entries.clone(), registers: Vec::new() };
        settled.settle();
        settled.put(out);
    }
}

/// An estimate of the size of a set. At most one of its two forms holds anything.
#[derive(Default)]
pub struct Sketch {
    entries: Vec<u32>,
    registers: Vec<u8>,
}

impl Sketch {
    /// What it has allocated.
    pub fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<u32>() + self.registers.capacity()
    }

    /// Empties it, and keeps its buffers.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.registers.clear();
    }

    /// Adds what [`entry_of`] gave.
    #[inline]
    pub fn insert(&mut self, entry: u32) {
        if !self.registers.is_empty() {
            return raise(&mut self.registers, entry);
        }
        if let Err(place) = self.entries.binary_search(&entry) {
            self.entries.insert(place, entry);
            if self.entries.len() > ENTRIES_MAX {
                self.fold_entries();
                self.entries = Vec::new();
            }
        }
    }

    /// Puts in order the entries that were pushed on, or folds them if they are too many.
    fn settle(&mut self) {
        if self.registers.is_empty() {
            // The stable sort makes use of the ascending runs.
            self.entries.sort();
            self.entries.dedup();
        }
        if !self.registers.is_empty() || self.entries.len() > ENTRIES_MAX {
            self.fold_entries();
        }
    }

    fn fold_entries(&mut self) {
        self.registers.resize(REGISTERS, 0);
        for entry in self.entries.drain(..) {
            raise(&mut self.registers, entry);
        }
    }

    /// Appends the stored form.
    pub fn put(&self, out: &mut Vec<u8>) {
        if self.registers.is_empty() {
            return put_entries(out, &self.entries);
        }
        put_varint(out, DENSE_MARK);
        out.extend_from_slice(&self.registers);
    }

    /// Adds the stored sketch at the front of `bytes`. `None` if there is none.
    pub fn absorb(&mut self, bytes: &mut &[u8]) -> Option<()> {
        match take_varint(bytes)? {
            count @ ..DENSE_MARK => self.absorb_entries(count, bytes),
            DENSE_MARK => self.absorb_registers(bytes.split_off(..REGISTERS)?),
            _ => None,
        }
    }

    fn absorb_entries(&mut self, count: u64, bytes: &mut &[u8]) -> Option<()> {
        // A query adds many small sketches to one large one, which is not worth a pass for each.
        let is_few = count < self.entries.len() as u64 / 32;
        let mut entry = 0u32;
        for _ in 0..count {
            entry = entry.checked_add(take_varint(bytes)?.try_into().ok()?)?;
            if !(1..=ENTRY_RANK_MAX).contains(&(entry & 63)) {
                return None;
            }
            if is_few { self.insert(entry) } else { self.entries.push(entry) }
        }
        if !is_few {
            self.settle();
        }
        Some(())
    }

    fn absorb_registers(&mut self, registers: &[u8]) -> Option<()> {
        if usize::from(registers.iter().copied().fold(0, u8::max)) > REGISTER_MAX {
            return None;
        }
        self.fold_entries();
        for (ours, &theirs) in self.registers.iter_mut().zip(registers) {
            *ours = theirs.max(*ours);
        }
        Some(())
    }

    /// The number of distinct values, by Otmar Ertl's improved raw estimator once it is dense.
    pub fn estimate(&self) -> u64 {
        if self.registers.is_empty() {
            return self.entries.len() as u64;
        }
        let mut histogram = [0u32; REGISTER_MAX + 1];
        for &register in &self.registers {
            histogram[usize::from(register)] += 1;
        }
        let size = REGISTERS as f64;
        let mut sum = size * tau(1.0 - f64::from(histogram[REGISTER_MAX]) / size);
        for &count in histogram[1..REGISTER_MAX].iter().rev() {
            sum = 0.5 * (sum + f64::from(count));
        }
        sum += size * sigma(f64::from(histogram[0]) / size);
        (size * size / (2.0 * std::f64::consts::LN_2 * sum)).round() as u64
    }
}

/// Raises an entry's register to the place of the first one after the hash's top 16 bits.
#[inline]
fn raise(registers: &mut [u8], entry: u32) {
    let middle = entry as u16 & !63;
    let rank = if middle == 0 { 10 + (entry & 63) } else { middle.leading_zeros() + 1 };
    let register = &mut registers[(entry >> 16) as usize];
    *register = (rank as u8).max(*register);
}

/// The correction for the share of registers that are empty.
fn sigma(mut share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut weight, mut sum) = (1.0, share);
    loop {
        share *= share;
        let next = sum + share * weight;
        if next == sum {
            return sum;
        }
        (weight, sum) = (weight * 2.0, next);
    }
}

/// The correction for the share of registers that are not full.
fn tau(mut share: f64) -> f64 {
    if share == 0.0 {
        return 0.0;
    }
    let (mut weight, mut sum) = (0.5, 1.0 - share);
    loop {
        share = share.sqrt();
        let next = sum - (1.0 - share) * (1.0 - share) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (weight, sum) = (weight * 0.5, next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch_of(values: impl IntoIterator<Item = u64>) -> Sketch {
        let (mut sketch, mut buffer) = (Sketch::default(), Vec::new());
        for value in values {
            sketch.insert(entry_of(Value::Uint(value), &mut buffer));
        }
        sketch
    }

    fn stored(sketch: &Sketch) -> Vec<u8> {
        let mut out = Vec::new();
        sketch.put(&mut out);
        out
    }

    #[test]
    fn estimates_are_near_exact_when_small_and_within_about_one_percent_after() {
        for count in [0, 1, 2, 100, 1000, 8000] {
            assert!(sketch_of(0..count).estimate().abs_diff(count) <= count / 4000);
        }
        for count in [8300, 20_000, 65_536, 170_000, 400_000, 2_000_000] {
            let estimate = sketch_of(count..2 * count).estimate();
            assert!(estimate.abs_diff(count) <= count / 90, "{estimate} for {count}");
        }
    }

    #[test]
    fn order_and_splits_change_no_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [5, 8191, 8192, 8193, 8194, 12_000, 40_000] {
            let mut values: Vec<u64> = (0..count).chain(0..count / 2).collect();
            rng.shuffle(&mut values);
            let (mut merged, mut rest) = (Sketch::default(), &values[..]);
            while !rest.is_empty() {
                let part = rest.split_off(..rng.usize(1..=rest.len())).unwrap();
                merged.absorb(&mut &stored(&sketch_of(part.iter().copied()))[..]).unwrap();
            }
            assert!(stored(&merged) == stored(&sketch_of(0..count)), "{count} values");
        }
    }

    #[test]
    fn buffering_changes_no_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [1, 5, 100, 8191, 8192, 8193, 8194, 12_000, 40_000] {
            let repeats = (0..rng.u64(..3 * count)).map(|value| value % count);
            let mut values: Vec<u64> = (0..count).chain(repeats).collect();
            rng.shuffle(&mut values);
            let (mut buffered, mut out) = (BufferedSketch::default(), Vec::new());
            for value in values {
                buffered.insert(entry_of(Value::Uint(value), &mut Vec::new()));
                assert!(buffered.heap_bytes() <= REGISTERS);
            }
            buffered.put(&mut out);
            assert!(out == stored(&sketch_of(0..count)), "{count} values");
        }
    }

    #[test]
    fn impossible_ranks_are_refused() {
        assert_eq!(Sketch::default().absorb(&mut &[1, 40][..]), None);
        let mut dense = stored(&sketch_of(0..9000));
        dense[100] = 50;
        assert_eq!(Sketch::default().absorb(&mut &dense[..]), None);
    }
}
