//! Lists every value of JSON records with its path, where the reader takes only declared ones.

use std::ops::Range;

use bidtally_plan::Step;

use super::framing::{self, Framing, Visitor};
use super::scan::Portable;
use super::skip;
use super::token::{self, Broken, byte, space};

/// No path of a config is longer. It also bounds the recursion.
const STEPS_MAX: usize = 32;

/// What lies at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found<'a> {
    /// `null`.
    Null,
    /// A string, unescaped.
    Text(&'a [u8]),
    /// A number, `true` or `false`, as written.
    Literal(&'a [u8]),
    /// An object or an array, whose contents follow.
    Nested,
}

pub(crate) fn survey(input: &[u8], visit: &mut dyn FnMut(&[Step], Found)) {
    let mut survey = Survey { input, path: Vec::new(), unescaped: Vec::new(), visit };
    framing::walk(input, [Framing::Outside; 2], &mut survey);
}

struct Survey<'a> {
    input: &'a [u8],
    path: Vec<Step>,
    unescaped: Vec<u8>,
    visit: &'a mut dyn FnMut(&[Step], Found),
}

impl Survey<'_> {
    /// Visits a value that is known to be sound, and returns its end.
    fn value(&mut self, at: usize) -> Result<usize, Broken> {
        let input = self.input;
        let (end, found) = match byte(input, at) {
            b'{' | b'[' => return self.nested(at),
            b'"' => (self.string(at)?, Found::Text(&self.unescaped)),
            b'n' => (token::scalar(Portable, input, at)?, Found::Null),
            _ => {
                let end = token::scalar(Portable, input, at)?;
                (end, Found::Literal(&input[at..end]))
            }
        };
        (self.visit)(&self.path, found);
        Ok(end)
    }

    fn nested(&mut self, start: usize) -> Result<usize, Broken> {
        let input = self.input;
        (self.visit)(&self.path, Found::Nested);
        let mut at = space(input, start + 1);
        while !matches!(byte(input, at), b'}' | b']') {
            let mut step = Some(Step::Each);
            if input[start] == b'{' {
                at = token::colon(input, self.string(at)?)?;
                step = str::from_utf8(&self.unescaped).ok().map(|name| Step::Member(name.into()));
            }
            let end = match step.filter(|_| self.path.len() < STEPS_MAX) {
                Some(step) => {
                    self.path.push(step);
                    let end = self.value(at);
                    self.path.pop();
                    end?
                }
                None => skip::value(Portable, input, at)?.0,
            };
            at = space(input, end);
            if byte(input, at) == b',' {
                at = space(input, at + 1);
            }
        }
        Ok(at + 1)
    }

    fn string(&mut self, at: usize) -> Result<usize, Broken> {
        let (end, _) = token::string(Portable, self.input, at)?;
        self.unescaped.clear();
        token::unescape(&self.input[at + 1..end - 1], &mut self.unescaped);
        Ok(end)
    }
}

impl Visitor for Survey<'_> {
    fn record(&mut self, at: usize) -> Result<usize, Broken> {
        if self.input[at] != b'{' {
            return framing::stray_element(Portable, self.input, at);
        }
        // Checked first, so that no part of a broken record is shown.
        skip::value(Portable, self.input, at)?;
        self.value(at)
    }

    fn broken(&mut self, _: Range<usize>, _: Broken) {}

    fn unclosed(&mut self, _: usize) {}
}
