//! Matches text against a `LIKE` pattern.

use super::EvalError;

/// A pattern may come from a record, and matching costs up to its length per byte of text.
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
/// one can too. So the time is linear in the text.
pub(crate) fn matches(text: &str, pattern: &str, escape: Option<u8>) -> Result<bool, EvalError> {
    let mut pattern = checked(pattern.as_bytes(), escape)?;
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
