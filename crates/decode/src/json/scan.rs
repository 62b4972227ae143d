//! The byte searches that JSON reading rests on: portable, and with vector instructions.
#![allow(unsafe_code, reason = "vector instructions, tested against `Portable`")]

/// A way to search bytes. Every one gives the same answers.
pub(crate) trait Scan: Copy {
    /// A bit for each place where the two agree.
    fn equal_bytes(self, left: &[u8; 32], right: &[u8; 32]) -> u32;

    /// A bit for each quote, backslash or control character.
    fn stops(self, bytes: &[u8; 32]) -> u32;

    /// A bit for each digit.
    fn digits(self, bytes: &[u8; 32]) -> u32;

    /// The place of the first quote, backslash or control character from `at`, or the length.
    fn string_stop(self, input: &[u8], at: usize) -> usize;

    /// Calls `work` in a function of its own that is compiled for these instructions.
    fn enter<R>(self, work: impl FnOnce() -> R) -> R;
}

/// The searches that a decoder uses.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kernel {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Kernel {
    /// The fastest that this processor has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            return Self::Avx2(avx2);
        }
        Self::Portable
    }
}

/// Eight bytes at a time, in ordinary registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = ONES * 0x80;

/// The high bit of each byte that is zero.
#[inline(always)]
fn zero_bytes(word: u64) -> u64 {
    !(((word & !HIGH_BITS) + !HIGH_BITS) | word) & HIGH_BITS
}

#[inline(always)]
fn stop_bytes(word: u64) -> u64 {
    zero_bytes(word ^ (ONES * u64::from(b'"')))
        | zero_bytes(word ^ (ONES * u64::from(b'\\')))
        | zero_bytes(word & (ONES * 0xe0))
}

/// A bit for each byte whose high bit `mark` sets. It gets each word with its number.
#[inline(always)]
fn gather(bytes: &[u8; 32], mark: impl Fn(usize, u64) -> u64) -> u32 {
    const GATHER_HIGH_BITS: u64 = 0x0002_0408_1020_4081;
    bytes.as_chunks().0.iter().enumerate().fold(0, |bits, (index, word)| {
        let marked = mark(index, u64::from_le_bytes(*word));
        bits | ((marked.wrapping_mul(GATHER_HIGH_BITS) >> 56) as u32) << (8 * index)
    })
}

impl Scan for Portable {
    #[inline(always)]
    fn equal_bytes(self, left: &[u8; 32], right: &[u8; 32]) -> u32 {
        gather(left, |index, word| {
            zero_bytes(word ^ u64::from_le_bytes(right.as_chunks().0[index]))
        })
    }

    #[inline(always)]
    fn stops(self, bytes: &[u8; 32]) -> u32 {
        gather(bytes, |_, word| stop_bytes(word))
    }

    #[inline(always)]
    fn digits(self, bytes: &[u8; 32]) -> u32 {
        gather(bytes, |_, word| {
            let values = word ^ (ONES * u64::from(b'0'));
            !(((values & !HIGH_BITS) + ONES * 0x76) | values) & HIGH_BITS
        })
    }

    #[inline(always)]
    fn string_stop(self, input: &[u8], mut at: usize) -> usize {
        while let Some(bytes) = chunk_at(input, at) {
            let stops = stop_bytes(u64::from_le_bytes(*bytes));
            if stops != 0 {
                return at + stops.trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        while input.get(at).is_some_and(|&byte| byte >= 0x20 && byte != b'"' && byte != b'\\') {
            at += 1;
        }
        at
    }

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// The `N` bytes from `at`, if there are that many.
#[inline(always)]
pub(crate) fn chunk_at<const N: usize>(input: &[u8], at: usize) -> Option<&[u8; N]> {
    input.get(at..at.wrapping_add(N))?.try_into().ok()
}

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use super::{Portable, Scan, chunk_at};
    use std::arch::x86_64::*;

    /// Thirty-two bytes at a time. Holding one proves that the processor has AVX2 and BMI.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Avx2(());

    impl Avx2 {
        pub fn detect() -> Option<Self> {
            let found = is_x86_feature_detected!("avx2")
                && is_x86_feature_detected!("bmi1")
                && is_x86_feature_detected!("bmi2");
            found.then_some(Self(()))
        }
    }

    impl Scan for Avx2 {
        #[inline(always)]
        fn equal_bytes(self, left: &[u8; 32], right: &[u8; 32]) -> u32 {
            // SAFETY: `self` proves AVX2, and each unaligned load reads an array of 32 bytes.
            unsafe {
                let left = _mm256_loadu_si256(left.as_ptr().cast());
                let right = _mm256_loadu_si256(right.as_ptr().cast());
                _mm256_movemask_epi8(_mm256_cmpeq_epi8(left, right)) as u32
            }
        }

        #[inline(always)]
        fn stops(self, bytes: &[u8; 32]) -> u32 {
            // SAFETY: `self` proves AVX2, and the unaligned load reads an array of 32 bytes.
            unsafe {
                let bytes = _mm256_loadu_si256(bytes.as_ptr().cast());
                let quotes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'"' as i8));
                let escapes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
                let capped = _mm256_min_epu8(bytes, _mm256_set1_epi8(0x1f));
                let controls = _mm256_cmpeq_epi8(bytes, capped);
                let stops = _mm256_or_si256(_mm256_or_si256(quotes, escapes), controls);
                _mm256_movemask_epi8(stops) as u32
            }
        }

        #[inline(always)]
        fn digits(self, bytes: &[u8; 32]) -> u32 {
            // SAFETY: `self` proves AVX2, and the unaligned load reads an array of 32 bytes.
            unsafe {
                let bytes = _mm256_loadu_si256(bytes.as_ptr().cast());
                // This moves the digits to the ten least signed values.
                let moved = _mm256_add_epi8(bytes, _mm256_set1_epi8((0x80 - b'0') as i8));
                _mm256_movemask_epi8(_mm256_cmpgt_epi8(_mm256_set1_epi8(i8::MIN + 10), moved))
                    as u32
            }
        }

        #[inline(always)]
        fn string_stop(self, input: &[u8], mut at: usize) -> usize {
            if let Some(bytes) = chunk_at(input, at) {
                let stops = self.stops(bytes);
                if stops != 0 {
                    return at + stops.trailing_zeros() as usize;
                }
                at += 32;
            }
            // With longer strides, the number of turns is guessed wrong less often.
            while let Some(bytes) = chunk_at::<64>(input, at) {
                let halves = bytes.as_chunks().0;
                let stops =
                    u64::from(self.stops(&halves[0])) | u64::from(self.stops(&halves[1])) << 32;
                if stops != 0 {
                    return at + stops.trailing_zeros() as usize;
                }
                at += 64;
            }
            Portable.string_stop(input, at)
        }

        #[inline(always)]
        fn enter<R>(self, work: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "avx2,bmi1,bmi2")]
            #[inline(never)]
            fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            // SAFETY: `self` proves that the processor has these features.
            unsafe { with_avx2(work) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees_with_plain_loops(scan: impl Scan) {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut input: Vec<u8> = (0..rng.usize(32..200)).map(|_| rng.u8(0x20..)).collect();
            let changed = rng.usize(..input.len());
            input[changed] = rng.u8(..);
            let at = rng.usize(..=input.len());
            let is_stop = |&place: &usize| matches!(input[place], 0..0x20 | b'"' | b'\\');
            let stop = (at..input.len()).find(is_stop).unwrap_or(input.len());
            assert_eq!(scan.string_stop(&input, at), stop);

            let left: [u8; 32] = *input.first_chunk().unwrap();
            let right = left.map(|byte| if rng.bool() { byte } else { byte ^ 1 << rng.u8(..8) });
            let equal: u32 = (0..32).map(|bit| u32::from(left[bit] == right[bit]) << bit).sum();
            assert_eq!(scan.equal_bytes(&left, &right), equal);
            let bits = |is: &dyn Fn(usize) -> bool| -> u32 {
                (0..32).map(|at| u32::from(is(at)) << at).sum()
            };
            assert_eq!(scan.stops(&left), bits(&|place| is_stop(&place)));
            assert_eq!(scan.digits(&left), bits(&|place| left[place].is_ascii_digit()));
        }
    }

    #[test]
    fn every_kernel_agrees_with_plain_loops() {
        agrees_with_plain_loops(Portable);
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Avx2::detect() {
            agrees_with_plain_loops(avx2);
        }
    }
}
