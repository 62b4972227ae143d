//! Passes a client's frames on to `h2`, with each header block rewritten.
//!
//! `h2` resets a request whose URL has a raw quote or space, so the URL is mended before that.

use bytes::{Buf, BufMut, Bytes};

use super::PREFACE;
use super::hpack::Table;
use crate::budget::BUFFER_BYTES;

pub(super) const HEAD_BYTES: usize = 9;
pub(super) const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;
/// The largest payload that every peer must take.
const PAYLOAD_BYTES_MAX: usize = 16 << 10;
/// A smaller block that is still too large gets 431. One past this ends the connection.
const BLOCK_BYTES_MAX: usize = 4 * BUFFER_BYTES;
/// A block that refers to entry 0, for which `h2` closes the connection as malformed.
const MALFORMED: &[u8] = &[0, 0, 1, HEADERS, END_HEADERS, 0, 0, 0, 1, 0x80];

pub(super) struct Frames {
    /// How many of the next bytes pass as they are.
    passing: usize,
    /// The start of a frame. Only one that holds part of a header block is gathered whole.
    frame: Vec<u8>,
    block: Option<Block>,
    table: Table,
}

/// A header block that has begun.
struct Block {
    stream: u32,
    ends_stream: bool,
    fields: Vec<u8>,
    /// The size of its frames so far, which also bounds a flood of empty ones.
    frame_bytes: usize,
}

impl Frames {
    pub fn new() -> Self {
        Self { passing: PREFACE.len(), frame: Vec::new(), block: None, table: Table::default() }
    }

    /// Takes at least one byte of `input`, and gives what `h2` is to read for it, if anything yet.
    pub fn next(&mut self, input: &mut Bytes) -> Bytes {
        if self.passing > 0 {
            let passed = input.split_to(self.passing.min(input.len()));
            self.passing -= passed.len();
            return passed;
        }
        let count = (self.frame_len() - self.frame.len()).min(input.len());
        self.frame.put(input.split_to(count));
        if self.frame.len() < HEAD_BYTES {
            return Bytes::new();
        }
        if self.frame[3] != HEADERS && self.block.is_none() {
            self.passing = self.frame_len() - HEAD_BYTES;
            return std::mem::take(&mut self.frame).into();
        }
        self.gather().unwrap_or_else(|| {
            (self.passing, self.frame, self.block) = (usize::MAX, Vec::new(), None);
            Bytes::from_static(MALFORMED)
        })
    }

    fn frame_len(&self) -> usize {
        let head = self.frame.get(..HEAD_BYTES);
        HEAD_BYTES + head.map_or(0, |mut head| head.get_uint(3) as usize)
    }

    /// Adds the frame to its block once it is whole, and gives the block once that is. `None` if
    /// either is malformed.
    fn gather(&mut self) -> Option<Bytes> {
        let earlier_bytes = self.block.as_ref().map_or(0, |block| block.frame_bytes);
        if earlier_bytes + self.frame_len() > BLOCK_BYTES_MAX {
            return None;
        }
        if self.frame.len() < self.frame_len() {
            return Some(Bytes::new());
        }
        let frame = std::mem::take(&mut self.frame);
        let (kind, flags, mut payload) = (frame[3], frame[4], &frame[5..]);
        let stream = payload.get_u32();
        let mut block = match self.block.take() {
            Some(block) => Some(block).filter(|it| (kind, stream) == (CONTINUATION, it.stream))?,
            None => {
                let padding = if flags & PADDED == 0 { 0 } else { *payload.split_off_first()? };
                let start = if flags & PRIORITY == 0 { 0 } else { PRIORITY_BYTES };
                payload = payload.get(start..payload.len().checked_sub(padding.into())?)?;
                let ends_stream = flags & END_STREAM != 0;
                Block { stream, ends_stream, fields: Vec::new(), frame_bytes: 0 }
            }
        };
        block.fields.extend_from_slice(payload);
        block.frame_bytes += frame.len();
        if flags & END_HEADERS == 0 {
            self.block = Some(block);
            return Some(Bytes::new());
        }
        block.fields = self.table.rewrite(&block.fields, BLOCK_BYTES_MAX)?;
        Some(block.frames())
    }
}

impl Block {
    fn frames(&self) -> Bytes {
        let (mut out, mut rest) =
            (Vec::with_capacity(HEAD_BYTES + self.fields.len()), &*self.fields);
        let (mut kind, mut flags) = (HEADERS, if self.ends_stream { END_STREAM } else { 0 });
        loop {
            let payload;
            (payload, rest) = rest.split_at(rest.len().min(PAYLOAD_BYTES_MAX));
            out.put_uint(payload.len() as u64, 3);
            out.put_slice(&[kind, flags | if rest.is_empty() { END_HEADERS } else { 0 }]);
            out.put_u32(self.stream);
            out.put_slice(payload);
            if rest.is_empty() {
                return out.into();
            }
            (kind, flags) = (CONTINUATION, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
        let len = (payload.len() as u32).to_be_bytes();
        [&len[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    }

    fn passed_on(sent: &[Vec<u8>], read_bytes: usize) -> Vec<u8> {
        let (mut frames, mut out) = (Frames::new(), Vec::new());
        for read in [PREFACE, &sent.concat()].concat().chunks(read_bytes) {
            let mut input = Bytes::copy_from_slice(read);
            while !input.is_empty() {
                out.extend(frames.next(&mut input));
            }
        }
        out.split_off(PREFACE.len())
    }

    #[test]
    fn a_block_is_gathered_from_its_frames_and_other_frames_pass() {
        let (settings, data) = (frame(4, 0, 0, b""), frame(0, END_STREAM, 3, b"\x04\x02/\""));
        let sent = [
            settings.clone(),
            frame(HEADERS, PADDED | PRIORITY | END_STREAM, 1, b"\x02\0\0\0\0\x10\x82\x44\0\0"),
            frame(CONTINUATION, 0, 1, b"\x02/\""),
            frame(CONTINUATION, END_HEADERS, 1, b""),
            frame(HEADERS, END_HEADERS, 3, b"\x83\xbe"),
            data.clone(),
        ];
        let first = frame(HEADERS, END_HEADERS | END_STREAM, 1, b"\x82\x04\x04/%22");
        let second = frame(HEADERS, END_HEADERS, 3, b"\x83\x04\x04/%22");
        let expected = [settings, first, second, data].concat();
        (1..40).for_each(|read_bytes| assert_eq!(passed_on(&sent, read_bytes), expected));
    }

    #[test]
    fn a_malformed_or_endless_block_ends_the_connection() {
        let open = frame(HEADERS, 0, 1, b"\x82");
        for sent in [
            [open.clone(), frame(0, 0, 1, b"")],
            [open.clone(), frame(CONTINUATION, END_HEADERS, 3, b"")],
            [open.clone(), frame(CONTINUATION, 0, 1, b"").repeat(BLOCK_BYTES_MAX / HEAD_BYTES)],
            [open, frame(CONTINUATION, END_HEADERS, 1, b"\x04\x09/")],
            [frame(HEADERS, PADDED | END_HEADERS, 1, b"\x02\x82"), Vec::new()],
            [vec![0xff, 0xff, 0xff, HEADERS, 0, 0, 0, 0, 1], Vec::new()],
        ] {
            assert!(passed_on(&sent, 1000).starts_with(MALFORMED));
        }
    }
}
