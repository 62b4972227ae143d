//! Reads patterns and options as DuckDB does. Its engine is RE2, whose syntax differs a little
//! from that of the `regex` crate.

use crate::CompileError;

#[derive(Default)]
pub(super) struct Options {
    pub ignores_case: bool,
    pub is_literal: bool,
    pub dot_matches_new_line: bool,
    pub is_global: bool,
}

impl Options {
    pub fn parse(letters: &str, is_replacement: bool) -> Result<Self, CompileError> {
        let mut options = Self::default();
        for letter in letters.chars() {
            match letter {
                'c' | 'i' => options.ignores_case = letter == 'i',
                'l' => options.is_literal = true,
                's' | 'm' | 'n' | 'p' => options.dot_matches_new_line = letter == 's',
                'g' if is_replacement => options.is_global = true,
                _ => {
                    return Err(CompileError::new(format!("unknown option {letter:?}"))
                        .with_help("the options are i, c, s and l, and g for REGEXP_REPLACE"));
                }
            }
        }
        Ok(options)
    }
}

/// The pattern in the syntax of the `regex` crate, and how many of its classes may span much of
/// Unicode.
pub(super) fn translate(pattern: &str, is_literal: bool) -> (String, usize) {
    let (mut out, mut wide_classes) = (String::new(), 0);
    let mut rest = pattern;
    if is_literal {
        push_literal(std::mem::take(&mut rest), &mut out);
    }
    let mut is_in_class = false;
    while let Some(first) = rest.chars().next() {
        let token;
        (token, rest) = rest.split_at(token_length(rest, first, is_in_class));
        let is_wide_range = is_in_class
            && token == "-"
            && (rest.starts_with(|end: char| !end.is_ascii())
                || [r"\x{", r"\u", r"\U"].iter().any(|escape| rest.starts_with(escape)));
        wide_classes +=
            usize::from(is_wide_range || token.starts_with(r"\p") || token.starts_with(r"\P"));
        match token {
            // These classes have only ASCII in RE2.
            r"\d" => out += "[0-9]",
            r"\D" => out += "[^0-9]",
            r"\w" => out += "[0-9A-Za-z_]",
            r"\W" => out += "[^0-9A-Za-z_]",
            r"\s" => out += r"[\t\n\f\r\x20]",
            r"\S" => out += r"[^\t\n\f\r\x20]",
            r"\b" | r"\B" if !is_in_class => out.extend(["(?-u:", token, ")"]),
            // These stand for themselves in RE2, and are operators or errors in the `regex` crate.
            r"\<" | r"\>" => out += &token[1..],
            "{" => out += r"\{",
            "[" | "&" | "~" if is_in_class => push_literal(token, &mut out),
            "-" if is_in_class && out.ends_with('-') && !out.ends_with(r"\-") => out += r"\-",
            r"\Q" => {
                let quoted;
                (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                push_literal(quoted, &mut out);
            }
            _ => {
                is_in_class = first == '[' || (is_in_class && first != ']');
                out += token;
            }
        }
    }
    (out, wide_classes)
}

/// The length of the escape, count, named class, opening of a class or character that is first.
fn token_length(text: &str, first: char, is_in_class: bool) -> usize {
    // The length of an opening, a run of bytes that `is_inside` takes, and a closing.
    let enclosed = |opening: usize, is_inside: fn(&u8) -> bool, closing: &str| {
        let end = opening + text.bytes().skip(opening).take_while(is_inside).count();
        text[end..].starts_with(closing).then_some(end + closing.len())
    };
    let length = match text.as_bytes() {
        [b'\\', b'p' | b'P' | b'x', b'{', ..] => {
            enclosed(3, |byte| byte.is_ascii_alphanumeric() || *byte == b'_', "}").or(Some(3))
        }
        [b'\\', _, ..] => Some(text.ceil_char_boundary(2)),
        [b'{', b'0'..=b'9', ..] if !is_in_class => {
            enclosed(1, |byte| byte.is_ascii_digit() || *byte == b',', "}")
        }
        [b'[', b':', ..] if is_in_class => {
            enclosed(2, |byte| byte.is_ascii_lowercase() || *byte == b'^', ":]")
        }
        // A `]` that comes first in a class does not close it.
        [b'[', b'^', b']', ..] if !is_in_class => Some(3),
        [b'[', b']', ..] if !is_in_class => Some(2),
        _ => None,
    };
    length.unwrap_or(first.len_utf8())
}

fn push_literal(text: &str, out: &mut String) {
    for character in text.chars() {
        if character.is_ascii_punctuation() && !matches!(character, '<' | '>') {
            out.push('\\');
        }
        out.push(character);
    }
}
