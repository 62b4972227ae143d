//! Recognises plain text a word at a time. `from_utf8` takes most of a short text byte by byte.
#![allow(unsafe_code, reason = "ASCII is UTF-8, tested against `from_utf8`")]

/// The text, if it is all ASCII and has no NUL.
#[inline(always)]
pub(crate) fn plain(text: &[u8]) -> Option<&str> {
    let len = text.len();
    let marks = match len {
        0..4 => text.iter().fold(0, |marks, &byte| marks | mark(u64::from(byte) * ONES)),
        4..=16 => {
            // Overlapping reads cover each of these lengths, so there is no branch to guess wrong.
            let quad = |at: usize| Some(u64::from(u32::from_le_bytes(*text[at..].first_chunk()?)));
            let step = len / 8 * 4;
            mark(quad(0)? | quad(step)? << 32) | mark(quad(len - 4 - step)? | quad(len - 4)? << 32)
        }
        _ => {
            let last = mark(u64::from_le_bytes(*text.last_chunk()?));
            let words = text.as_chunks().0.iter();
            words.fold(last, |marks, word| marks | mark(u64::from_le_bytes(*word)))
        }
    };
    // SAFETY: every byte went through `mark`, and none has its high bit set.
    (marks == 0).then(|| unsafe { str::from_utf8_unchecked(text) })
}

const ONES: u64 = 0x0101_0101_0101_0101;

/// Zero only if each byte is from 1 to 127.
#[inline(always)]
fn mark(word: u64) -> u64 {
    (word.wrapping_sub(ONES) | word) & (ONES * 0x80)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_at_every_place_is_judged_as_the_standard_library_would() {
        assert_eq!(plain(b""), Some(""));
        for (len, at) in (1..42).flat_map(|len| (0..len).map(move |at| (len, at))) {
            for byte in 0..=u8::MAX {
                let mut text: Vec<u8> = (1..).take(len).collect();
                text[at] = byte;
                let expected = str::from_utf8(&text).ok().filter(|_| byte != 0);
                assert_eq!(plain(&text).map(str::as_bytes), expected.map(str::as_bytes));
            }
        }
    }
}
