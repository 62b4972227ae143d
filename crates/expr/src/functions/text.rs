//! Functions of text. Places and lengths count Unicode code points.

use std::collections::HashSet;

use crate::kernel::{Arguments, Computed, NULL, WRITTEN, check_length, part};
use crate::tree::Scalar::{Bool, Integer, Text};

pub(super) fn lower(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    if text.is_ascii() {
        out.push_str(text);
        out.make_ascii_lowercase();
    } else {
        // Each character is mapped by itself, so texts that differ only in case become equal.
        out.extend(text.chars().flat_map(char::to_lowercase));
    }
    WRITTEN
}

pub(super) fn upper(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    if text.is_ascii() {
        out.push_str(text);
        out.make_ascii_uppercase();
    } else {
        out.extend(text.chars().flat_map(char::to_uppercase));
    }
    WRITTEN
}

/// Lower case for `ILIKE`. Each character stays one character, so that `_` still matches it.
pub(crate) fn fold_case(arguments: Arguments, out: &mut String) -> Computed {
    match *arguments {
        [Text(text)] if !text.is_ascii() => {
            out.extend(text.chars().filter_map(|character| character.to_lowercase().next()));
            WRITTEN
        }
        _ => lower(arguments, out),
    }
}

pub(super) fn length(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text)] = arguments else { return NULL };
    Ok(Integer(count(text)))
}

pub(super) fn trim<const START: bool, const END: bool>(
    arguments: Arguments,
    _: &mut String,
) -> Computed {
    /// A longer list of characters goes in a set, since both texts may come from a record.
    const SEARCHED_BYTES_MAX: usize = 64;
    let trimmed = |text, is_dropped: &dyn Fn(char) -> bool| {
        let rest = if START { str::trim_start_matches(text, is_dropped) } else { text };
        part(text, if END { rest.trim_end_matches(is_dropped) } else { rest })
    };
    match *arguments {
        [Text(text)] => trimmed(text, &is_space),
        [Text(text), Text(dropped)] if dropped.len() <= SEARCHED_BYTES_MAX => {
            trimmed(text, &|character| dropped.contains(character))
        }
        [Text(text), Text(dropped)] => {
            let dropped: HashSet<char> = dropped.chars().collect();
            trimmed(text, &|character| dropped.contains(&character))
        }
        _ => NULL,
    }
}

/// Unicode's space separators, which leave out tabs and the ends of lines.
fn is_space(character: char) -> bool {
    character.is_whitespace()
        && !character.is_control()
        && !matches!(character, '\u{2028}' | '\u{2029}')
}

pub(super) fn substring(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Integer(place), ref rest @ ..] = arguments else { return NULL };
    let start = if place < 0 { count(text) + place } else { place - 1 };
    match *rest {
        [Integer(length)] => between(text, start + length.min(0), start + length.max(0)),
        _ => between(text, start, i128::MAX),
    }
}

pub(super) fn left(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Integer(length)] = arguments else { return NULL };
    between(text, 0, if length < 0 { count(text) + length } else { length })
}

pub(super) fn right(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Integer(length)] = arguments else { return NULL };
    between(text, if length < 0 { -length } else { count(text) - length }, i128::MAX)
}

fn count(text: &str) -> i128 {
    text.chars().count() as i128
}

/// The characters from `start` to before `end`, counted from 0, as far as the text has them.
fn between(text: &str, start: i128, end: i128) -> Computed {
    let offset = |text: &str, characters: i128| match usize::try_from(characters.max(0)) {
        Ok(characters) if characters < text.len() => {
            text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset)
        }
        _ => text.len(),
    };
    let rest = &text[offset(text, start)..];
    part(text, &rest[..offset(rest, end - start.max(0))])
}

pub(super) fn replace(arguments: Arguments, out: &mut String) -> Computed {
    let &[Text(text), Text(old), Text(new)] = arguments else { return NULL };
    if old.is_empty() {
        return part(text, text);
    }
    let mut copied = 0;
    for start in memchr::memmem::find_iter(text.as_bytes(), old) {
        out.extend([&text[copied..start], new]);
        check_length(out)?;
        copied = start + old.len();
    }
    if copied == 0 {
        return part(text, text);
    }
    out.push_str(&text[copied..]);
    WRITTEN
}

pub(super) fn split_part(arguments: Arguments, _: &mut String) -> Computed {
    fn pick<'a>(mut parts: impl Iterator<Item = &'a str> + Clone, place: i128) -> Option<&'a str> {
        let index = if place < 0 { parts.clone().count() as i128 + place } else { place - 1 };
        parts.nth(index.try_into().ok()?)
    }
    let &[Text(text), Text(separator), Integer(place)] = arguments else { return NULL };
    let found = match *separator.as_bytes() {
        [] => pick(text.split_inclusive(|_| true), place),
        [byte] => pick(text.split(char::from(byte)), place),
        _ => pick(text.split(separator), place),
    };
    part(text, found.unwrap_or(&text[..0]))
}

pub(super) fn concat(arguments: Arguments, out: &mut String) -> Computed {
    for argument in arguments {
        if let Text(text) = argument {
            out.push_str(text);
            check_length(out)?;
        }
    }
    WRITTEN
}

pub(super) fn starts_with(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Text(prefix)] = arguments else { return NULL };
    Ok(Bool(text.starts_with(prefix)))
}

pub(super) fn ends_with(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Text(suffix)] = arguments else { return NULL };
    Ok(Bool(text.ends_with(suffix)))
}

pub(super) fn contains(arguments: Arguments, _: &mut String) -> Computed {
    let &[Text(text), Text(sought)] = arguments else { return NULL };
    Ok(Bool(memchr::memmem::find(text.as_bytes(), sought.as_bytes()).is_some()))
}
