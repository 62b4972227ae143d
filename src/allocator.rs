//! The system's allocator, with large blocks on huge pages.
//!
//! Tables and filters are read at random, so with small pages most reads also miss the TLB. Only
//! pages that lie wholly inside a block are asked for, so no block takes more than its own size.

#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};

use rustix::mm::{Advice, madvise};

const HUGE_PAGE_BYTES: usize = 2 << 20;
const CACHE_LINE_BYTES: usize = 64;

pub struct HugePages;

/// Has glibc merge small blocks as they are freed. By default it merges them all at some later
/// allocation, which after a large catalog stalls the ledger's thread for tens of milliseconds.
pub fn merge_freed_blocks_at_once() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a parameter of the allocator, which may be done at any time.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MXFAST, 0);
    }
}

#[inline]
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    if size >= HUGE_PAGE_BYTES && !block.is_null() {
        let start = block.addr().next_multiple_of(HUGE_PAGE_BYTES);
        if start + HUGE_PAGE_BYTES <= block.addr() + size {
            // Advising a whole mapping keeps it in one piece, which `realloc` can move in place.
            let offset = block.addr() % rustix::param::page_size();
            // SAFETY: this advice changes no byte and no permission, wherever it applies. A kernel
            // that refuses it leaves the block as it was.
            let _ = unsafe {
                madvise(block.wrapping_sub(offset).cast(), size + offset, Advice::LinuxHugepage)
            };
        }
    }
    block
}

/// A block of cache lines that is a whole number of huge pages gets exactly those.
#[inline]
fn placed(layout: Layout) -> Layout {
    if layout.align() >= CACHE_LINE_BYTES && layout.size().is_multiple_of(HUGE_PAGE_BYTES) {
        return layout.align_to(HUGE_PAGE_BYTES).unwrap_or(layout);
    }
    layout
}

// SAFETY: every call goes to `System`, and its result comes back unchanged. A layout is made
// stricter, if at all, in the same way when its block is freed.
unsafe impl GlobalAlloc for HugePages {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advised(unsafe { System.alloc(placed(layout)) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        advised(unsafe { System.alloc_zeroed(placed(layout)) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if layout.align() >= CACHE_LINE_BYTES {
            // SAFETY: the caller vouches for the old block, and that the new size suits the
            // alignment. The copy stays within both blocks, which are apart.
            unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                return moved;
            }
        }
        // SAFETY: the caller keeps the same contract.
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, placed(layout)) }
    }
}

#[cfg(test)]
mod tests {
    /// This test's own vectors come from the allocator.
    #[test]
    fn large_blocks_start_as_zeros_and_keep_their_bytes_as_they_grow_and_shrink() {
        let mut words = vec![0_u64; 1 << 20];
        assert!(words.iter().all(|&word| word == 0));
        words.clear();
        (0..5 << 20).for_each(|word| words.push(word));
        words.truncate(1 << 19);
        words.shrink_to_fit();
        assert!(words.into_iter().eq(0..1 << 19));
    }

    #[test]
    fn cache_lines_that_fill_huge_pages_start_at_one() {
        #[repr(align(64))]
        struct Line(usize);
        let mut lines: Vec<_> = (0..1 << 15).map(Line).collect();
        assert_eq!(lines.as_ptr().addr() % super::HUGE_PAGE_BYTES, 0);
        (1 << 15..100_000).for_each(|number| lines.push(Line(number)));
        lines.shrink_to_fit();
        assert!(lines.iter().map(|line| line.0).eq(0..100_000));
    }
}
