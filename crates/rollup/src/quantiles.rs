//! The sketch behind `approx_quantile`: a count of the values in each of some fixed buckets.
//!
//! It is a DDSketch whose buckets are the numbers of three significant digits. A value goes to the
//! nearest, and halves go away from zero, so it moves by at most 0.5%. The mapping uses only
//! integers, and counts add and subtract, so a sketch depends on nothing but the values in it.
//!
//! A value is an integer, or a decimal's billionths. One below 1,000 is its own bucket's number.
//! From there, `m * 10^e` with `m` from 100 to 999 has the number `900 * e + m`. A negative value
//! has the negated number. No type has more than 48,801 buckets, which bounds a sketch's memory.
//!
//! Stored, it is a varint count of buckets. Each follows in ascending order, as the varint distance
//! of its number from the one before, or from -32,768, and then its count, which is never zero.

use bidtally_expr::Decimal;

use crate::bytes::{put_count, put_varint, take_varint};

/// The number of a bucket.
pub type Bucket = i16;

const BUCKETS_PER_DECADE: u32 = 900;
/// The bucket of the largest number in 128 bits.
const BUCKET_MAX: Bucket = 32_570;

/// The bucket that a value is counted in.
#[inline]
pub fn bucket_of(value: i128) -> Bucket {
    let magnitude = value.unsigned_abs();
    // Dividing 64 bits is one instruction, and dividing 128 is a call.
    let (exponent, digits) = match u64::try_from(magnitude) {
        Ok(small @ ..1000) => (0, small as u32),
        Ok(medium @ ..0x8000_0000_0000_0000) => {
            let exponent = medium.ilog10() - 2;
            let unit = 10_u64.pow(exponent);
            (exponent, ((medium + unit / 2) / unit) as u32)
        }
        _ => {
            let exponent = magnitude.ilog10() - 2;
            let unit = 10_u128.pow(exponent);
            (exponent, ((magnitude + unit / 2) / unit) as u32)
        }
    };
    let bucket = (BUCKETS_PER_DECADE * exponent + digits) as Bucket;
    if value < 0 { -bucket } else { bucket }
}

/// The value that stands for all those of a bucket.
fn value_of(bucket: Bucket) -> i128 {
    let number = u32::from(bucket.unsigned_abs());
    let exponent = number.saturating_sub(100) / BUCKETS_PER_DECADE;
    let digits = number - BUCKETS_PER_DECADE * exponent;
    i128::from(bucket.signum()) * i128::from(digits) * 10_i128.pow(exponent)
}

/// The buckets of an ascending list, each with how often it occurs there.
pub fn counted(sorted: &[Bucket]) -> impl Iterator<Item = (Bucket, i64)> + Clone {
    sorted.chunk_by(|one, next| one == next).map(|run| (run[0], run.len() as i64))
}

/// Appends the stored form of ascending buckets, with each count multiplied by `sign`.
pub fn put_counts(
    out: &mut Vec<u8>,
    counts: impl Iterator<Item = (Bucket, i64)> + Clone,
    sign: i64,
) {
    let counts = counts.filter(|(_, count)| *count != 0);
    put_varint(out, counts.clone().count() as u64);
    let mut previous = Bucket::MIN;
    for (bucket, count) in counts {
        put_varint(out, bucket.abs_diff(previous).into());
        put_count(out, count * sign);
        previous = bucket;
    }
}

/// Ascending buckets with their counts. A count is below zero where more values were taken back
/// than added.
#[derive(Clone, Default)]
pub struct Quantiles(Vec<(Bucket, i64)>);

impl Quantiles {
    /// How many buckets it holds.
    pub fn bucket_count(&self) -> usize {
        self.0.len()
    }

    /// What it has allocated.
    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<(Bucket, i64)>()
    }

    /// Empties it, and keeps its buffer.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds one value for each item of an ascending list of buckets.
    pub fn add_sorted(&mut self, sorted: &[Bucket]) {
        self.0.reserve_exact(counted(sorted).count());
        self.0.extend(counted(sorted));
        self.join_runs();
        self.0.shrink_to_fit();
    }

    /// Makes one ascending run of two.
    fn join_runs(&mut self) {
        // The stable sort merges two ascending runs in linear time.
        self.0.sort_by_key(|(bucket, _)| *bucket);
        self.0.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            if is_same {
                kept.1 = kept.1.saturating_add(next.1);
            }
            is_same
        });
    }

    /// Appends the stored form, with each count multiplied by `sign`.
    pub fn put(&self, sign: i64, out: &mut Vec<u8>) {
        put_counts(out, self.0.iter().copied(), sign);
    }

    /// Adds the stored sketch at the front of `bytes`. `None` if there is none.
    pub fn absorb(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let (len, was_empty) = (take_varint(bytes)?, self.0.is_empty());
        // A query adds many small sketches to one large one, which is not worth a pass for each.
        let is_few = len < self.0.len() as u64 / 8;
        let mut bucket = Bucket::MIN;
        for _ in 0..len {
            let step = u16::try_from(take_varint(bytes)?).ok().filter(|step| *step > 0)?;
            bucket = bucket.checked_add_unsigned(step).filter(|next| next.abs() <= BUCKET_MAX)?;
            let count = take_varint(bytes)? as i64;
            if !is_few {
                self.0.push((bucket, count));
                continue;
            }
            match self.0.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
                Ok(place) => self.0[place].1 = self.0[place].1.saturating_add(count),
                Err(place) => self.0.insert(place, (bucket, count)),
            }
        }
        if !is_few && !was_empty && len > 0 {
            self.join_runs();
        }
        Some(())
    }

    /// The least value that a share `q` of all values is at or below. `None` if there are none.
    pub fn at(&self, q: Decimal) -> Option<i128> {
        // A count is negative if an event was taken back that is older than the rollup.
        let counts = self.0.iter().map(|&(bucket, count)| (bucket, count.max(0) as u128));
        let total: u128 = counts.clone().map(|(_, count)| count).sum();
        let rank = (total * q.0 as u128).div_ceil(Decimal::SCALE as u128).max(1);
        let mut seen = 0;
        for (bucket, count) in counts {
            seen += count;
            if seen >= rank {
                return Some(value_of(bucket));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(values: &[i128], sign: i64) -> Vec<u8> {
        let mut buckets: Vec<_> = values.iter().copied().map(bucket_of).collect();
        buckets.sort_unstable();
        let mut out = Vec::new();
        put_counts(&mut out, counted(&buckets), sign);
        out
    }

    #[test]
    fn every_value_moves_by_at_most_half_a_percent_and_keeps_its_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut values: Vec<_> = (0..50_000).map(|_| rng.i128(..) >> rng.u32(..128)).collect();
        values.extend((-12_000..12_000).chain([i128::MIN, i128::MAX, u64::MAX.into(), 1 << 63]));
        values.sort_unstable();
        assert!(values.iter().map(|&value| bucket_of(value)).is_sorted());
        for value in values {
            let rounded = value_of(bucket_of(value));
            assert!(rounded.abs_diff(value) <= value.unsigned_abs() / 200, "{value}: {rounded}");
        }
        assert!((-BUCKET_MAX..=BUCKET_MAX).all(|bucket| bucket_of(value_of(bucket)) == bucket));
        assert_eq!(bucket_of(i128::MAX), BUCKET_MAX);
    }

    /// Stored windows hold these numbers and bytes.
    #[test]
    fn the_stored_form_never_changes() {
        let values = [0, 1, 999, 1004, 1005, 9995, -1005, 2_500_000_000, Decimal::MAX.0];
        assert_eq!(values.map(bucket_of), [0, 1, 999, 1000, 1001, 1900, -1001, 6550, 24_400]);
        let bytes = [3, 0xff, 0xff, 0x01, 1, 1, 1, 0x96, 0x33, 2];
        assert_eq!(stored(&[2_500_000_000, 0, -1, 2_504_000_000], 1), bytes);

        let mut sketch = Quantiles::default();
        sketch.absorb(&mut &bytes[..]).unwrap();
        let quarters = [0, 1, 2, 3, 4].map(|n| sketch.at(Decimal(n * Decimal::SCALE / 4)).unwrap());
        assert_eq!(quarters, [-1, -1, 0, 2_500_000_000, 2_500_000_000]);
    }

    #[test]
    fn order_splits_and_values_that_are_taken_back_change_no_byte() {
        let mut rng = fastrand::Rng::with_seed(2);
        for count in [0, 3, 100, 20_000] {
            let mut draw = || (0..count).map(|_| rng.i128(-9000..90_000)).collect::<Vec<_>>();
            let (kept, taken_back) = (draw(), draw());
            let mut parts = Vec::new();
            for (mut rest, sign) in [(&kept[..], 1), (&taken_back[..], 1), (&taken_back[..], -1)] {
                while !rest.is_empty() {
                    parts.push(stored(rest.split_off(..rng.usize(1..=rest.len())).unwrap(), sign));
                }
            }
            rng.shuffle(&mut parts);
            let (mut merged, mut bytes) = (Quantiles::default(), Vec::new());
            parts.iter().for_each(|part| merged.absorb(&mut &part[..]).unwrap());
            merged.put(1, &mut bytes);
            assert!(bytes == stored(&kept, 1), "{count} values");
        }
    }

    #[test]
    fn impossible_buckets_are_refused() {
        let repeated = [2, 0x80, 0x80, 0x02, 1, 0, 1];
        for bytes in [&repeated[..], &[1, 1, 1], &[1, 0xff, 0xff, 0x03, 1], &repeated[..5]] {
            assert_eq!(Quantiles::default().absorb(&mut &bytes[..]), None, "{bytes:?}");
        }
    }
}
