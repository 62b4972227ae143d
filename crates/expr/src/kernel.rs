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
    #[allow(dead_code, reason = "no function in the table needs it")]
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
