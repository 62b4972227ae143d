//! Finds the records in JSON text, and where to go on after a broken one.
//!
//! Records follow one another or stand in an array. Commas between them, and a closing bracket,
//! are never complained of: they are what is left of an array once an element of it has broken.

use std::collections::VecDeque;
use std::ops::Range;

use memchr::memmem;

use super::scan::{Portable, Scan};
use super::skip;
use super::token::{self, Broken, Expected, byte, space, starts_line};
use crate::text::{UTF8_BOM, nuls_at};

/// Whether a place between records is inside an array of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Framing {
    #[default]
    Outside,
    InArray,
}

pub(crate) trait Visitor {
    /// Reads the value at `at`, which in an array need not be an object, and returns its end.
    fn record(&mut self, at: usize) -> Result<usize, Broken>;

    /// Hears that `skipped` holds a broken record and all that follows it up to the next one.
    fn broken(&mut self, skipped: Range<usize>, broken: Broken);

    /// Hears that the array of records should have been closed before `at`.
    fn unclosed(&mut self, at: usize);

    /// Hears of a place where the input can be split without changing how it reads.
    fn boundary(&mut self, _at: usize, _framing: Framing) {}
}

/// Visits every record. `framing` is that at the input's start and at its end.
#[inline(always)]
pub(crate) fn walk(input: &[u8], framing: [Framing; 2], visitor: &mut impl Visitor) {
    let [mut current, last] = framing;
    let mut wreck = Wreck::default();
    let mut follows_record = false;
    let mut at = 0;
    loop {
        at = space(input, at);
        let Some(&first) = input.get(at) else { break };
        // Two records with no comma between them are lines of a file, and no longer an array.
        if std::mem::take(&mut follows_record)
            && current == Framing::InArray
            && starts_line(input, at)
        {
            visitor.unclosed(at);
            current = Framing::Outside;
        }
        match (first, current) {
            (b',', _) => at += 1,
            (b']', _) => (at, current) = (at + 1, Framing::Outside),
            (b'[', Framing::Outside) => (at, current) = (at + 1, Framing::InArray),
            (0xef, _) if input[at..].starts_with(UTF8_BOM) => at += UTF8_BOM.len(),
            (0, _) => {
                at += nuls_at(input, at);
                // There may be more of them than a record could hold.
                if wreck.is_behind(input, at) {
                    visitor.boundary(at, current);
                }
            }
            _ => {
                if wreck.is_behind(input, at) {
                    visitor.boundary(at, current);
                }
                let read = match wreck.dooms(input, at) {
                    Some(broken) => Err(broken),
                    None if first == b'{' || current == Framing::InArray => visitor.record(at),
                    None => Expected::Record.at(at),
                };
                match read {
                    Ok(end) => (at, follows_record) = (end, true),
                    Err(broken) => {
                        let next = next_line_with_brace(input, at).unwrap_or(input.len());
                        wreck.note(input, at..next, broken);
                        visitor.broken(at..next, broken);
                        (at, current) = (next, Framing::Outside);
                    }
                }
            }
        }
    }
    if current == Framing::InArray && last == Framing::Outside {
        visitor.unclosed(input.len());
    }
}

/// The end of an element that is not an object. A comma or bracket must follow, or else a log line
/// such as `[2026-01-05 ...` would be a reject for each of its numbers.
#[cold]
pub(crate) fn stray_element(scan: impl Scan, input: &[u8], at: usize) -> Result<usize, Broken> {
    let (end, _) = skip::value(scan, input, at)?;
    let next = space(input, end);
    if matches!(byte(input, next), b',' | b']') {
        Ok(end)
    } else {
        Expected::CommaOrBracket.at(next)
    }
}

pub(crate) fn next_line_with_brace(input: &[u8], at: usize) -> Option<usize> {
    let newlines = memchr::memchr_iter(b'\n', &input[at..]);
    newlines.map(|newline| at + newline + 1).find(|&line| byte(input, line) == b'{')
}

/// A broken record that ran on over later lines.
///
/// Objects that were still open where it broke would each break at the same place. Knowing them
/// keeps the time linear, where reading each again would not.
#[derive(Default)]
struct Wreck {
    end: usize,
    broken: Option<Broken>,
    /// The start and depth of those open objects that start a line. Inputs are under 4 GiB.
    open: VecDeque<(u32, u32)>,
}

impl Wreck {
    #[cold]
    fn note(&mut self, input: &[u8], skipped: Range<usize>, broken: Broken) {
        if broken.at <= self.end {
            return;
        }
        (self.end, self.broken) = (broken.at, Some(broken));
        self.open.clear();
        let (mut at, mut depth) = (skipped.end, 0_u32);
        while at < broken.at {
            match input[at] {
                b'"' => {
                    at = token::string(Portable, input, at).map_or(broken.at, |(end, _)| end - 1)
                }
                b'{' | b'[' => {
                    depth += 1;
                    if starts_line(input, at) {
                        self.open.push_back((at as u32, depth));
                    }
                }
                b'}' | b']' => {
                    self.open.pop_back_if(|(_, opened)| *opened == depth);
                    depth = depth.saturating_sub(1);
                }
                _ => {}
            }
            at += 1;
        }
    }

    /// Whether all that its reject shows lies before `at`.
    #[inline(always)]
    fn is_behind(&self, input: &[u8], at: usize) -> bool {
        self.broken.is_none()
            || at >= self.end + Broken::SHOWN_BYTES
            || (at >= self.end && starts_line(input, at))
    }

    /// How the value at `at` is known to break. Only a line's start can begin a record in a wreck.
    #[inline(always)]
    fn dooms(&mut self, input: &[u8], at: usize) -> Option<Broken> {
        if at >= self.end {
            return None;
        }
        while self.open.pop_front_if(|(start, _)| (*start as usize) < at).is_some() {}
        let is_open = self.open.front().is_some_and(|(start, _)| *start as usize == at);
        self.broken.filter(|_| is_open || !starts_line(input, at))
    }
}

/// The last place where the front of a longer input can be split off, and the framing there.
pub(crate) fn last_boundary(
    scan: impl Scan,
    input: &[u8],
    framing: Framing,
) -> Option<(usize, Framing)> {
    struct Finder<'a, S>(S, &'a [u8], Option<(usize, Framing)>);
    impl<S: Scan> Visitor for Finder<'_, S> {
        fn record(&mut self, at: usize) -> Result<usize, Broken> {
            match self.1[at] {
                b'{' => Ok(skip::value(self.0, self.1, at)?.0),
                _ => stray_element(self.0, self.1, at),
            }
        }
        fn broken(&mut self, _: Range<usize>, _: Broken) {}
        fn unclosed(&mut self, _: usize) {}
        fn boundary(&mut self, at: usize, framing: Framing) {
            self.2 = Some((at, framing)).filter(|_| at > 0);
        }
    }

    // No JSON value holds `}`, a line end and `{`, so lines of records need not be read to split.
    let follows_brace = |&newline: &usize| {
        input[..newline].iter().rfind(|byte| !b" \n\r\t".contains(byte)) == Some(&b'}')
    };
    if let Some(newline) = memmem::rfind_iter(input, b"\n{").find(follows_brace) {
        return Some((newline + 1, Framing::Outside));
    }
    let mut finder = Finder(scan, input, None);
    walk(input, [framing, Framing::InArray], &mut finder);
    // The last bytes may be the start of a byte-order mark, and no record.
    finder.2.filter(|(at, _)| at + UTF8_BOM.len() <= input.len() || byte(input, *at) != UTF8_BOM[0])
}
