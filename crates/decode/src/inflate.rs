//! Decompression: of whole bodies into a reused buffer, and of files as they are read.

mod libdeflate;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Read};

use crate::BodyError;
use crate::text::looks_like_text;
use libdeflate::{Decompressor, Failure, Wrapper};

/// How a body is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Not at all.
    None,
    /// zlib, or raw DEFLATE.
    Deflate,
    /// Any number of gzip members.
    Gzip,
    /// Any number of Zstandard frames.
    Zstd,
}

impl Compression {
    /// Tells zlib, gzip and Zstandard by their first bytes.
    ///
    /// ```
    /// use bidtally_decode::Compression;
    ///
    /// assert_eq!(Compression::detect(b"\x78\x9c\x03\x00"), Compression::Deflate);
    /// assert_eq!(Compression::detect(b"HK,1\nUS,2\n"), Compression::None);
    /// ```
    pub fn detect(head: &[u8]) -> Self {
        match head {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            // Every common compressor starts with the first two. The rest are also letters.
            [0x78, 0x01 | 0x9c | 0xda, ..] => Self::Deflate,
            [_, 0, ..] => Self::None,
            _ if has_zlib_header(head) && !looks_like_text(head) => Self::Deflate,
            _ => Self::None,
        }
    }

    /// The name in a `Content-Encoding` header.
    pub fn name(self) -> &'static str {
        ["identity", "deflate", "gzip", "zstd"][self as usize]
    }
}

fn has_zlib_header(head: &[u8]) -> bool {
    let &[method, flags, ..] = head else { return false };
    method & 0x8f == 8
        && flags & 0x20 == 0
        && u16::from_be_bytes([method, flags]).is_multiple_of(31)
}

/// Inflates bodies, one at a time, into a buffer that it keeps.
pub struct Inflater {
    deflate: Decompressor,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
    buffer: Vec<u8>,
}

impl Default for Inflater {
    fn default() -> Self {
        Self { deflate: Decompressor::new(), zstd: None, buffer: Vec::new() }
    }
}

const BUFFER_BYTES_MIN: usize = 64 << 10;
const KEPT_BYTES_MAX: usize = 4 << 20;

impl Inflater {
    /// The whole of a body's text, or an error and none of it.
    pub fn inflate<'a>(
        &'a mut self,
        compression: Compression,
        body: &'a [u8],
        bytes_max: usize,
    ) -> Result<&'a [u8], BodyError> {
        let len = match compression {
            Compression::None if body.len() > bytes_max => Err(Failure::NoRoom),
            Compression::None => return self.refuse_compressed(body, bytes_max).map(|()| body),
            _ if body.is_empty() => return Ok(body),
            Compression::Gzip => self.streams(Wrapper::Gzip, body, bytes_max),
            Compression::Deflate if has_zlib_header(body) => {
                self.streams(Wrapper::Zlib, body, bytes_max)
            }
            Compression::Deflate => self.streams(Wrapper::Raw, body, bytes_max),
            Compression::Zstd => self.frames(body, bytes_max),
        };
        match len {
            Ok(len) => Ok(&self.buffer[..len]),
            Err(Failure::NoRoom) => Err(BodyError::TooLarge { bytes_max }),
            Err(Failure::Damaged) => Err(BodyError::Damaged(compression)),
        }
    }

    /// The same for one large body, in a buffer that has room for `bytes_max` from the start.
    pub fn inflate_once(
        compression: Compression,
        body: Vec<u8>,
        bytes_max: usize,
    ) -> Result<Vec<u8>, BodyError> {
        // Fresh zeroed pages cost nothing until they are written.
        let mut inflater = Self { buffer: vec![0; bytes_max], ..Self::default() };
        let len = inflater.inflate(compression, &body, bytes_max)?.len();
        let mut text = if compression == Compression::None { body } else { inflater.buffer };
        text.truncate(len);
        Ok(text)
    }

    /// Only `Content-Encoding: identity` gets a compressed body past detection.
    fn refuse_compressed(&mut self, body: &[u8], bytes_max: usize) -> Result<(), BodyError> {
        let cause = match Compression::detect(body) {
            Compression::None => return Ok(()),
            Compression::Gzip => "compressed with gzip, but Content-Encoding says identity",
            Compression::Zstd => "compressed with zstd, but Content-Encoding says identity",
            // Text may start like zlib, and `identity` is how its sender says so.
            Compression::Deflate => match self.streams(Wrapper::Zlib, body, bytes_max) {
                Err(Failure::Damaged) => return Ok(()),
                _ => "compressed with deflate, but Content-Encoding says identity",
            },
        };
        Err(BodyError::Unreadable(cause))
    }

    /// Gives back the memory that an unusually large body took. Call it after each body, good or bad.
    pub fn shrink(&mut self) {
        if self.buffer.len() > KEPT_BYTES_MAX {
            self.buffer = Vec::new();
        }
    }

    fn streams(
        &mut self,
        wrapper: Wrapper,
        mut body: &[u8],
        bytes_max: usize,
    ) -> Result<usize, Failure> {
        let mut len = 0;
        while !body.is_empty() {
            let room = self.buffer.len().min(bytes_max);
            match self.deflate.inflate(wrapper, body, &mut self.buffer[len..room]) {
                Ok((read, written)) => (body, len) = (&body[read..], len + written),
                Err(Failure::NoRoom) => self.grow(len, body.len(), bytes_max)?,
                Err(Failure::Damaged) => return Err(Failure::Damaged),
            }
        }
        Ok(len)
    }

    /// Whole-buffer decoding needs no window, so a frame cannot ask for memory beyond the limit.
    fn frames(&mut self, body: &[u8], bytes_max: usize) -> Result<usize, Failure> {
        use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as NO_ROOM;
        loop {
            let room = self.buffer.len().min(bytes_max);
            let context = self.zstd.get_or_insert_with(zstd::zstd_safe::DCtx::create);
            match context.decompress(&mut self.buffer[..room], body) {
                Ok(len) => return Ok(len),
                Err(code) if code.wrapping_neg() == NO_ROOM as usize => {
                    self.grow(0, body.len(), bytes_max)?
                }
                Err(_) => return Err(Failure::Damaged),
            }
        }
    }

    fn grow(&mut self, kept: usize, compressed: usize, bytes_max: usize) -> Result<(), Failure> {
        if self.buffer.len() >= bytes_max {
            return Err(Failure::NoRoom);
        }
        let wanted = self.buffer.len().saturating_mul(4).max(compressed.saturating_mul(16));
        // Fresh zeroed pages cost nothing until they are written.
        let mut larger = vec![0; wanted.max(BUFFER_BYTES_MIN).min(bytes_max)];
        larger[..kept].copy_from_slice(&self.buffer[..kept]);
        self.buffer = larger;
        Ok(())
    }
}

/// Reads a file's text, whether it is compressed or not.
pub(crate) fn reader<'a>(
    compression: Compression,
    file: impl BufRead + Send + 'a,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    Ok(match compression {
        Compression::None => Box::new(file),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Compression::Deflate => Box::new(ZlibStreams { file, stream: None }),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
    })
}

/// zlib streams, one after another.
struct ZlibStreams<R> {
    file: R,
    stream: Option<flate2::Decompress>,
}

impl<R: BufRead> Read for ZlibStreams<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.file.fill_buf()?;
            let is_last = input.is_empty();
            if out.is_empty() || (is_last && self.stream.is_none()) {
                return Ok(0);
            }
            let stream = self.stream.get_or_insert_with(|| flate2::Decompress::new(true));
            let before = (stream.total_in(), stream.total_out());
            let status = stream.decompress(input, out, flate2::FlushDecompress::None)?;
            self.file.consume((stream.total_in() - before.0) as usize);
            let written = (stream.total_out() - before.1) as usize;
            if status == flate2::Status::StreamEnd {
                self.stream = None;
            } else if is_last && written == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}
