//! The byte searches that JSON reading rests on: portable, and with vector instructions.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;

#[cfg(not(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
)))]
pub(crate) use Portable as Vector;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2 as Vector;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) use neon::Neon as Vector;

/// A way to search bytes. Every one gives the same answers.
pub(crate) trait Scan: Copy {
    /// Gives it, if this processor has its instructions.
    fn detect() -> Option<Self>;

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
    Vector(Vector),
}

impl Kernel {
    /// The fastest that this processor has.
    pub fn best() -> Self {
        Vector::detect().map_or(Self::Portable, Self::Vector)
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
    fn detect() -> Option<Self> {
        Some(Self)
    }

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
        if let Some(vector) = Vector::detect() {
            agrees_with_plain_loops(vector);
        }
    }
}
