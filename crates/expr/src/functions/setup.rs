//! What a function may look at while it prepares a call's kernel.

use jiff::tz::TimeZone;

use crate::CompileError;
use crate::tree::{Kind, Node, Scalar};

/// The most memory that the kernels of one expression may need, on a thread that runs them.
const PREPARED_BYTES_MAX: usize = 64 << 20;

pub(crate) struct Setup<'a> {
    /// The call's arguments, which fit its signature.
    pub arguments: &'a [Node],
    /// The zone of a call that names none.
    pub zone: &'a TimeZone,
    /// What the expression's kernels have been charged so far.
    pub prepared_bytes: &'a mut usize,
}

impl<'a> Setup<'a> {
    /// The argument at `index`, if there is one and it is a literal.
    pub fn literal(&self, index: usize) -> Option<Scalar<&'a str>> {
        match &self.arguments.get(index)?.kind {
            Kind::Literal(literal) => Some(literal.view()),
            _ => None,
        }
    }

    /// The literal text at `index`, or the empty text if the argument is anything else.
    pub fn quoted(&self, index: usize) -> &'a str {
        match self.literal(index) {
            Some(Scalar::Text(text)) => text,
            _ => "",
        }
    }

    /// Counts memory against the expression's limit, since a short pattern can compile to a lot.
    pub fn charge(&mut self, bytes: usize) -> Result<(), CompileError> {
        *self.prepared_bytes += bytes;
        if *self.prepared_bytes > PREPARED_BYTES_MAX {
            return Err(CompileError::new("the expression's patterns need more than 64 MiB")
                .with_help("put a long list of patterns in a lookup with `match = \"regex\"`"));
        }
        Ok(())
    }
}
