//! Checks a whole JSON value that no field reads, without recursion.

use super::scan::Scan;
use super::token::{self, Broken, Expected, byte, space};

/// For each open container, whether it is an object: a bit each, so any depth is cheap.
#[derive(Default)]
struct Open {
    depth: usize,
    inner: u64,
    outer: Vec<u64>,
}

impl Open {
    #[inline(always)]
    fn push(&mut self, is_object: bool) {
        if self.depth > 0 && self.depth.is_multiple_of(64) {
            self.outer.push(self.inner);
        }
        self.inner = self.inner << 1 | u64::from(is_object);
        self.depth += 1;
    }

    #[inline(always)]
    fn pop(&mut self) {
        self.depth -= 1;
        self.inner >>= 1;
        if self.depth.is_multiple_of(64) {
            self.inner = self.outer.pop().unwrap_or(0);
        }
    }

    #[inline(always)]
    fn in_object(&self) -> bool {
        self.inner & 1 == 1
    }
}

/// Returns the place after the value that starts at `at`, and how deeply it nests.
#[inline(always)]
pub(crate) fn value(scan: impl Scan, input: &[u8], at: usize) -> Result<(usize, usize), Broken> {
    scan.enter(
        #[inline(always)]
        || nested(scan, input, at),
    )
}

#[inline(always)]
fn nested(scan: impl Scan, input: &[u8], mut at: usize) -> Result<(usize, usize), Broken> {
    let mut open = Open::default();
    let mut deepest = 0;
    loop {
        if open.in_object() {
            if byte(input, at) != b'"' {
                return Expected::Name.at(at);
            }
            at = token::colon(input, token::string(scan, input, at)?.0)?;
        }
        let first = byte(input, at);
        if first == b'{' || first == b'[' {
            open.push(first == b'{');
            deepest = deepest.max(open.depth);
            at = space(input, at + 1);
            // In ASCII, both kinds close two after they open.
            if byte(input, at) != first + 2 {
                continue;
            }
        } else {
            at = token::scalar(scan, input, at)?;
        }
        loop {
            if open.depth == 0 {
                return Ok((at, deepest));
            }
            at = space(input, at);
            match (byte(input, at), open.in_object()) {
                (b',', _) => break,
                (b'}', true) | (b']', false) => open.pop(),
                (_, true) => return Expected::CommaOrBrace.at(at),
                (_, false) => return Expected::CommaOrBracket.at(at),
            }
            at += 1;
        }
        at = space(input, at + 1);
    }
}
