//! libdeflate's whole-buffer decompressor.
//!
//! The `libdeflater` crate does not say how much input a stream took. Without that, a second gzip
//! member or zlib stream in a body would be dropped in silence.
#![allow(unsafe_code, reason = "calls into C, tested against `flate2`")]

use std::ptr::NonNull;

use libdeflate_sys as sys;

/// The framing around a DEFLATE stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wrapper {
    Raw,
    Zlib,
    Gzip,
}

pub(super) enum Failure {
    NoRoom,
    Damaged,
}

#[derive(Debug)]
pub(super) struct Decompressor(NonNull<sys::libdeflate_decompressor>);

// SAFETY: it is plain heap memory with no tie to a thread, and is only used through `&mut self`.
unsafe impl Send for Decompressor {}

impl Decompressor {
    pub fn new() -> Self {
        // SAFETY: takes no arguments, and returns a new decompressor or null.
        let pointer = unsafe { sys::libdeflate_alloc_decompressor() };
        Self(NonNull::new(pointer).expect("there is memory for a decompressor"))
    }

    /// Inflates the stream at the front of `input`, and returns the bytes read and written.
    pub fn inflate(
        &mut self,
        wrapper: Wrapper,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<(usize, usize), Failure> {
        let function = match wrapper {
            Wrapper::Raw => sys::libdeflate_deflate_decompress_ex,
            Wrapper::Zlib => sys::libdeflate_zlib_decompress_ex,
            Wrapper::Gzip => sys::libdeflate_gzip_decompress_ex,
        };
        let (mut read, mut written) = (0, 0);
        // SAFETY: the decompressor is live and ours alone. Each pointer comes with its slice's
        // length, which libdeflate stays within whatever the input holds.
        let result = unsafe {
            function(
                self.0.as_ptr(),
                input.as_ptr().cast(),
                input.len(),
                output.as_mut_ptr().cast(),
                output.len(),
                &mut read,
                &mut written,
            )
        };
        match result {
            sys::libdeflate_result_LIBDEFLATE_SUCCESS => Ok((read, written)),
            sys::libdeflate_result_LIBDEFLATE_INSUFFICIENT_SPACE => Err(Failure::NoRoom),
            _ => Err(Failure::Damaged),
        }
    }
}

impl Drop for Decompressor {
    fn drop(&mut self) {
        // SAFETY: it came from libdeflate's allocator, and is not used again.
        unsafe { sys::libdeflate_free_decompressor(self.0.as_ptr()) }
    }
}
