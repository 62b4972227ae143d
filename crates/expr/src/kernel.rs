//! What the evaluator needs to know of a scalar function: a pure kernel over evaluated arguments.

use std::fmt;
use std::sync::Arc;

use crate::EvalError;
use crate::tree::Scalar;

/// The longest text that an expression may compute.
pub(crate) const TEXT_BYTES_MAX: usize = 1 << 20;

/// A call's arguments on one row, literals included. Their types fit the function's signature.
pub(crate) type Arguments<'a> = &'a [Scalar<&'a str>];

/// A call's result on one row.
pub(crate) type Computed = Result<Scalar<Output>, EvalError>;

pub(crate) const NULL: Computed = Ok(Scalar::Null);

/// The text that the kernel has written to its buffer.
pub(crate) const WRITTEN: Computed = Ok(Scalar::Text(Output::Written));

/// Where a kernel's text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Output {
    /// The whole of the buffer that the kernel was given.
    Written,
    /// These bytes of the first argument, which is text.
    Part { start: usize, end: usize },
}

/// What a function does with a NULL argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nulls {
    /// Any NULL argument makes the result NULL, and the function never sees it.
    Strict,
    /// The function sees NULLs, and decides.
    Seen,
}

type Compute = dyn Fn(Arguments, &mut String) -> Computed + Send + Sync;

/// One call's implementation, with whatever was prepared from its literals, such as a regex.
/// Calls that have the same name and arguments give the same results.
#[derive(Clone)]
pub(crate) struct Kernel {
    nulls: Nulls,
    compute: Arc<Compute>,
}

impl Kernel {
    pub fn new(
        nulls: Nulls,
        compute: impl Fn(Arguments, &mut String) -> Computed + Send + Sync + 'static,
    ) -> Self {
        Self { nulls, compute: Arc::new(compute) }
    }

    /// Computes one row. It clears `out`, and deals with NULLs and with the limit on text.
    #[inline]
    pub fn call(&self, arguments: Arguments, out: &mut String) -> Computed {
        if self.nulls == Nulls::Strict && arguments.iter().any(Scalar::is_null) {
            return Ok(Scalar::Null);
        }
        out.clear();
        let result = (self.compute)(arguments, out)?;
        check_length(out)?;
        Ok(result)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel").field("nulls", &self.nulls).finish_non_exhaustive()
    }
}

/// Fails on computed text that is over the limit.
#[inline]
pub(crate) fn check_length(text: &str) -> Result<(), EvalError> {
    if text.len() > TEXT_BYTES_MAX {
        return Err(too_long());
    }
    Ok(())
}

/// The error for computed text that is over the limit.
#[cold]
pub(crate) fn too_long() -> EvalError {
    EvalError::new("computed text is longer than 1 MiB")
}

/// A result that is a `slice` of the call's `first` argument, and so needs no copy.
#[inline]
pub(crate) fn part(first: &str, slice: &str) -> Computed {
    let start = slice.as_ptr().addr() - first.as_ptr().addr();
    debug_assert!(start + slice.len() <= first.len());
    Ok(Scalar::Text(Output::Part { start, end: start + slice.len() }))
}

/// Has `write` fill the buffer with bytes. The result is NULL if it fails, or if they are not
/// text, which is UTF-8 with no NUL.
pub(crate) fn write_bytes(out: &mut String, write: impl FnOnce(&mut Vec<u8>) -> bool) -> Computed {
    let mut bytes = std::mem::take(out).into_bytes();
    let is_text = write(&mut bytes) && !bytes.contains(&0) && str::from_utf8(&bytes).is_ok();
    if !is_text {
        bytes.clear();
    }
    *out = String::from_utf8(bytes).unwrap_or_default();
    if is_text { WRITTEN } else { NULL }
}
