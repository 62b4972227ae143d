//! The searches on 64-bit ARM.
#![allow(unsafe_code, reason = "vector instructions, tested against plain loops")]

use std::arch::aarch64::*;

use super::{Portable, Scan, chunk_at};

/// Sixteen bytes at a time. Holding one proves that the processor has NEON.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon(());

impl Neon {
    #[inline(always)]
    fn load(self, bytes: &[u8; 16]) -> uint8x16_t {
        // SAFETY: `self` proves NEON, and the unaligned load reads an array of 16 bytes.
        unsafe { vld1q_u8(bytes.as_ptr()) }
    }

    #[inline(always)]
    fn halves(self, bytes: &[u8; 32]) -> [uint8x16_t; 2] {
        let halves = bytes.as_chunks().0;
        [self.load(&halves[0]), self.load(&halves[1])]
    }

    /// A bit for each byte that is all ones. NEON has no instruction for it, so each byte keeps
    /// the bit of its place, and neighbours are added until eight have become one.
    #[inline(always)]
    fn bits(self, [low, high]: [uint8x16_t; 2]) -> u32 {
        let places = self.load(&[1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
        // SAFETY: `self` proves NEON.
        unsafe {
            let twos = vpaddq_u8(vandq_u8(low, places), vandq_u8(high, places));
            let fours = vpaddq_u8(twos, twos);
            vgetq_lane_u32::<0>(vreinterpretq_u32_u8(vpaddq_u8(fours, fours)))
        }
    }

    #[inline(always)]
    fn mark_stops(self, bytes: uint8x16_t) -> uint8x16_t {
        // SAFETY: `self` proves NEON.
        unsafe {
            let quotes = vceqq_u8(bytes, vdupq_n_u8(b'"'));
            let escapes = vceqq_u8(bytes, vdupq_n_u8(b'\\'));
            vorrq_u8(vorrq_u8(quotes, escapes), vcltq_u8(bytes, vdupq_n_u8(0x20)))
        }
    }
}

impl Scan for Neon {
    fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }

    #[inline(always)]
    fn equal_bytes(self, left: &[u8; 32], right: &[u8; 32]) -> u32 {
        let (left, right) = (self.halves(left), self.halves(right));
        // SAFETY: `self` proves NEON.
        self.bits(unsafe { [vceqq_u8(left[0], right[0]), vceqq_u8(left[1], right[1])] })
    }

    #[inline(always)]
    fn stops(self, bytes: &[u8; 32]) -> u32 {
        self.bits(self.halves(bytes).map(|half| self.mark_stops(half)))
    }

    #[inline(always)]
    fn digits(self, bytes: &[u8; 32]) -> u32 {
        // SAFETY: `self` proves NEON.
        let mark = |half| unsafe { vcltq_u8(vsubq_u8(half, vdupq_n_u8(b'0')), vdupq_n_u8(10)) };
        self.bits(self.halves(bytes).map(mark))
    }

    #[inline(always)]
    fn string_stop(self, input: &[u8], mut at: usize) -> usize {
        while let Some(bytes) = chunk_at(input, at) {
            let marks = self.mark_stops(self.load(bytes));
            // Narrowing leaves four bits for each byte, and is quicker than making one.
            // SAFETY: `self` proves NEON.
            let stops = unsafe {
                let narrowed = vshrn_n_u16::<4>(vreinterpretq_u16_u8(marks));
                vget_lane_u64::<0>(vreinterpret_u64_u8(narrowed))
            };
            if stops != 0 {
                return at + stops.trailing_zeros() as usize / 4;
            }
            at += 16;
        }
        Portable.string_stop(input, at)
    }

    #[inline(never)]
    fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}
