//! Matches text against a `LIKE` pattern.

use super::EvalError;

/// A pattern may come from a record, so its length is limited to bound the cost of a byte of text.
const PATTERN_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy)]
enum Step {
    AnyText,
    AnyCharacter,
    Byte(u8),
}

/// Whether the whole text matches.
///
/// A mismatch goes back only to the latest `%`, since whatever an earlier one could absorb, that
/// one can too. If that has read the text several times over, a method that never goes back
/// takes over.
pub(crate) fn matches(text: &str, pattern: &str, escape: Option<u8>) -> Result<bool, EvalError> {
    let whole = checked(pattern.as_bytes(), escape)?;
    let (mut pattern, mut reread_bytes) = (whole, 0);
    let mut at = 0;
    // The pattern after the latest `%`, and where in the text it is being tried.
    let mut attempt: Option<(&[u8], usize)> = None;
    let bytes = text.as_bytes();
    loop {
        match next_step(pattern, escape) {
            None if at == text.len() => return Ok(true),
            Some((Step::AnyText, [])) => return Ok(true),
            Some((Step::AnyText, rest)) => (pattern, attempt) = (rest, Some((rest, at))),
            Some((Step::AnyCharacter, rest)) if at < text.len() => {
                (pattern, at) = (rest, text.ceil_char_boundary(at + 1));
            }
            Some((Step::Byte(byte), rest)) if bytes.get(at) == Some(&byte) => {
                (pattern, at) = (rest, at + 1);
            }
            _ => {
                let Some((rest, tried)) = attempt.filter(|(_, tried)| *tried < text.len()) else {
                    return Ok(false);
                };
                reread_bytes += at - tried;
                if reread_bytes > 4 * text.len() + 4096 {
                    return Ok(matches_in_one_pass(bytes, whole, escape));
                }
                at = text.ceil_char_boundary(tried + 1);
                if let Some((Step::Byte(byte), _)) = next_step(rest, escape) {
                    let Some(skipped) = memchr::memchr(byte, &bytes[at..]) else {
                        return Ok(false);
                    };
                    at += skipped;
                }
                (pattern, attempt) = (rest, Some((rest, at)));
            }
        }
    }
}

/// The shift-and method: bit `n` of the state is set if the text so far can end the pattern's
/// first `n` steps. A byte costs a few operations for each 64 steps.
#[cold]
pub(crate) fn matches_in_one_pass(text: &[u8], mut pattern: &[u8], escape: Option<u8>) -> bool {
    const WORDS: usize = PATTERN_BYTES_MAX / 64 + 1;
    let is_first = |byte: u8| !(0x80..0xc0).contains(&byte);
    let set = |bits: &mut [u64; WORDS], bit: usize| bits[bit / 64] |= 1 << (bit % 64);
    // The steps that each byte ends, and those that `_` ends.
    let (mut ended_by, mut any_character) = (vec![[0; WORDS]; 256], [0; WORDS]);
    // The steps that stay ended on a character's first byte, and on a later byte.
    let (mut kept_by_first, mut kept_by_later) = ([0; WORDS], [0; WORDS]);
    let mut steps = 0;
    while let Some((step, rest)) = next_step(pattern, escape) {
        steps += usize::from(!matches!(step, Step::AnyText));
        match step {
            Step::Byte(byte) => set(&mut ended_by[usize::from(byte)], steps),
            Step::AnyCharacter => set(&mut any_character, steps),
            Step::AnyText => set(&mut kept_by_first, steps),
        }
        if !matches!(step, Step::Byte(_)) {
            set(&mut kept_by_later, steps);
        }
        pattern = rest;
    }
    let mut state = [0; WORDS];
    set(&mut state, 0);
    for &byte in text {
        let (any, kept) = if is_first(byte) {
            (&any_character, &kept_by_first)
        } else {
            (&[0; WORDS], &kept_by_later)
        };
        let mut carry = 0;
        for (index, word) in state.iter_mut().enumerate().take(steps / 64 + 1) {
            let ended = (*word << 1 | carry) & (ended_by[usize::from(byte)][index] | any[index]);
            (carry, *word) = (*word >> 63, ended | *word & kept[index]);
        }
    }
    state[steps / 64] >> (steps % 64) & 1 == 1
}

fn checked(pattern: &[u8], escape: Option<u8>) -> Result<&[u8], EvalError> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(EvalError::new("a LIKE pattern is longer than 1024 bytes"));
    }
    if pattern.iter().rev().take_while(|byte| Some(**byte) == escape).count() % 2 == 1 {
        return Err(EvalError::new("a LIKE pattern ends in its ESCAPE character"));
    }
    Ok(pattern)
}

#[inline(always)]
fn next_step(pattern: &[u8], escape: Option<u8>) -> Option<(Step, &[u8])> {
    Some(match pattern {
        [] => return None,
        [first, byte, rest @ ..] if Some(*first) == escape => (Step::Byte(*byte), rest),
        [b'%', rest @ ..] => (Step::AnyText, rest),
        [b'_', rest @ ..] => (Step::AnyCharacter, rest),
        [byte, rest @ ..] => (Step::Byte(*byte), rest),
    })
}
