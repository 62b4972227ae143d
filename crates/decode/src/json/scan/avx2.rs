//! The searches on x86-64.
#![allow(unsafe_code, reason = "vector instructions, tested against plain loops")]

use super::{Portable, Scan, chunk_at};
use std::arch::x86_64::*;

/// Thirty-two bytes at a time. Holding one proves that the processor has AVX2 and BMI.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2(());

impl Scan for Avx2 {
    fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2");
        found.then_some(Self(()))
    }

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
            _mm256_movemask_epi8(_mm256_cmpgt_epi8(_mm256_set1_epi8(i8::MIN + 10), moved)) as u32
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
            let stops = u64::from(self.stops(&halves[0])) | u64::from(self.stops(&halves[1])) << 32;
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
