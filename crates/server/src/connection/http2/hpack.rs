//! Rewrites a client's header blocks (RFC 7541) with their `:path` mended.
//!
//! A mended path is longer than the client thinks, so it cannot go into the table of earlier
//! fields that both ends keep. That table is therefore kept here, and `h2` gets each field in full.
//! Strings are passed on as they came, and only a path is decoded.

use std::borrow::Cow;
use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

use crate::connection::url;

const STATIC_ENTRIES: usize = 61;
/// The first of the two entries of the static table that are named `:path`.
const PATH: u8 = 4;
/// The client's table holds 4,096 bytes, counting 32 more for each entry.
const ENTRIES_MAX: usize = 4096 / 32;
/// A Huffman code takes up to 30 bits for a byte, so this much holds all that the client's does.
const TABLE_BYTES_MAX: usize = 4 * 4096;
/// The first bit of a string, which says that it is Huffman-coded.
const HUFFMAN: u8 = 0x80;

/// The fields that a client may refer to, newest first. Some older ones may be there too.
#[derive(Default)]
pub(super) struct Table {
    /// The name and the value of each, as they stand in a literal that is not indexed.
    entries: VecDeque<(Vec<u8>, Vec<u8>)>,
    bytes: usize,
}

impl Table {
    /// The same fields with no use of this table. `None` if they are malformed or pass `bytes_max`.
    pub fn rewrite(&mut self, mut block: &[u8], bytes_max: usize) -> Option<Vec<u8>> {
        let mut out = Vec::with_capacity(2 * block.len());
        while let Some(&first) = block.first() {
            match first {
                0x80.. => match take_integer(&mut block, 7)? {
                    ..=STATIC_ENTRIES => out.push(first),
                    index => {
                        let (name, value) = self.entry(index)?;
                        put_field(name, value, &mut out)?;
                    }
                },
                // A change of the table's size only drops entries, and to keep them does no harm.
                0x20..0x40 => drop(take_integer(&mut block, 5)?),
                _ => {
                    let is_indexed = first >= 0x40;
                    let name = self.take_name(&mut block, if is_indexed { 6 } else { 4 })?;
                    let (value, _) = take_string(&mut block)?;
                    put_field(&name, value, &mut out)?;
                    if is_indexed {
                        self.insert(name, value.to_vec());
                    }
                }
            }
            if out.len() > bytes_max {
                return None;
            }
        }
        Some(out)
    }

    fn entry(&self, index: usize) -> Option<&(Vec<u8>, Vec<u8>)> {
        self.entries.get(index - STATIC_ENTRIES - 1)
    }

    /// Every name of a path becomes the same one byte.
    fn take_name(&self, block: &mut &[u8], prefix_bits: u32) -> Option<Vec<u8>> {
        let mut name = Vec::new();
        match take_integer(block, prefix_bits)? {
            0 => match take_string(block)? {
                (string, _) if *text_of(string)? == *b":path" => name.push(PATH),
                (string, _) => name = [&[0], string].concat(),
            },
            4 | 5 => name.push(PATH),
            index @ ..=STATIC_ENTRIES => put_integer(index, 4, &mut name),
            index => name.clone_from(&self.entry(index)?.0),
        }
        Some(name)
    }

    fn insert(&mut self, name: Vec<u8>, value: Vec<u8>) {
        self.bytes += name.len() + value.len();
        self.entries.push_front((name, value));
        while (self.bytes > TABLE_BYTES_MAX || self.entries.len() > ENTRIES_MAX)
            && let Some((name, value)) = self.entries.pop_back()
        {
            self.bytes -= name.len() + value.len();
        }
    }
}

fn put_field(name: &[u8], value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(name);
    if name != [PATH] {
        out.extend_from_slice(value);
        return Some(());
    }
    let path = text_of(value)?;
    let path = url::mended(&path).map_or(path, Cow::Owned);
    put_integer(path.len(), 7, out);
    out.extend_from_slice(&path);
    Some(())
}

fn text_of(mut string: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (whole, content) = take_string(&mut string)?;
    if whole[0] & HUFFMAN == 0 {
        return Some(content.into());
    }
    let mut text = Vec::with_capacity(2 * content.len());
    httlib_huffman::decode(content, &mut text, DecoderSpeed::FourBits).ok()?;
    Some(text.into())
}

/// A string with its length, and without.
fn take_string<'a>(block: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = *block;
    let len = take_integer(block, 7)?;
    let content = block.split_off(..len)?;
    Some((&start[..start.len() - block.len()], content))
}

fn take_integer(block: &mut &[u8], prefix_bits: u32) -> Option<usize> {
    let prefix_max = (1 << prefix_bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & prefix_max;
    if value < prefix_max {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn put_integer(value: usize, prefix_bits: u32, out: &mut Vec<u8>) {
    let prefix_max = (1 << prefix_bits) - 1;
    out.push(value.min(prefix_max) as u8);
    let Some(mut rest) = value.checked_sub(prefix_max) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn string(text: &[u8], is_huffman: bool) -> Vec<u8> {
        let (mut content, mut string) = (text.to_vec(), Vec::new());
        if is_huffman {
            content.clear();
            httlib_huffman::encode(text, &mut content).unwrap();
        }
        put_integer(content.len(), 7, &mut string);
        string[0] |= if is_huffman { HUFFMAN } else { 0 };
        [string, content].concat()
    }

    #[test]
    fn a_path_is_mended_however_it_is_written_or_referred_to() {
        let mended = [&[4][..], &string(b"/a?b=%22%C3%A9%20c", false)].concat();
        for is_huffman in [false, true] {
            let path = string(b"/a?b=\"\xe9 c", is_huffman);
            let spelled = [&[0x40][..], &string(b":path", is_huffman)].concat();
            let mut table = Table::default();
            for name in [&[0x04][..], &[0x15], &[0x44], &spelled, &[0x40 + 62], &[0x0f, 62 - 15]] {
                assert_eq!(table.rewrite(&[name, &path].concat(), 99).as_ref(), Some(&mended));
            }
            assert_eq!(table.rewrite(&[0x80 + 64], 99).as_ref(), Some(&mended));
            assert_eq!(table.rewrite(&[0x80 + 65], 99), None);
        }
    }

    #[test]
    fn a_coded_path_is_read_whole_whatever_its_last_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..3000).map(|round| round % 200) {
            let path: Vec<_> = (0..len).map(|_| random.u8(..) >> random.u8(..2)).collect();
            assert_eq!(text_of(&string(&path, true)).unwrap(), path);
        }
    }

    #[test]
    fn other_fields_pass_as_they_came_and_a_block_cannot_grow_without_end() {
        let (mut table, agent) = (Table::default(), string(b"an \"agent\"", true));
        let field = [&[0x0f, 58 - 15][..], &agent].concat();
        let block = [&[0x3f, 0xe1, 0x1f, 0x82, 0x40 + 58][..], &agent, &[0x80 + 62]].concat();
        assert_eq!(table.rewrite(&block, 99), Some([&[0x82][..], &field, &field].concat()));
        assert_eq!(table.rewrite(&[0x80 + 62; 20], 99), None);
    }

    #[test]
    fn any_bytes_leave_the_table_bounded() {
        let (mut random, mut table) = (fastrand::Rng::with_seed(2), Table::default());
        for _ in 0..50_000 {
            let len = random.u8(..12);
            let mut block = vec![random.choice([0x44, 0x40, 0x7e, 0x04]).unwrap(), HUFFMAN | len];
            block.extend((0..len + random.u8(..4)).map(|_| random.u8(..) | random.u8(..)));
            table.rewrite(&block[random.usize(..3) / 2..], 999);
            assert!(table.entries.len() <= ENTRIES_MAX && table.bytes <= TABLE_BYTES_MAX);
        }
        assert_eq!(table.entries.len(), ENTRIES_MAX);
    }
}
