//! Starts loading a value into the processor's cache. It changes no result.

use bidtally_rollup::prefetch_at;

const LINE_BYTES: usize = 64;
/// The processor follows a longer value by itself.
const BYTES_MAX: usize = 8 * LINE_BYTES;

/// Starts loading the lines that hold a value, or the start of a long one.
#[inline(always)]
pub fn warm<T: ?Sized>(value: &T) {
    let (start, len) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(BYTES_MAX));
    (0..len).step_by(LINE_BYTES).for_each(|offset| prefetch_at(start.wrapping_add(offset)));
    if len > align_of_val(value) {
        prefetch_at(start.wrapping_add(len - 1));
    }
}
