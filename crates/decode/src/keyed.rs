//! The part of a keyed operator that runs while records are decoded.

use std::any::Any;
use std::fmt;
use std::ops::Deref;

use bidtally_expr::Batch;

use crate::{Cause, Origin};

/// Reads each record of a stream for a keyed operator, and keeps what the operator will need.
///
/// The step is the last to judge a record. A record that it takes is therefore accepted, and one
/// that it rejects is counted by no rollup.
pub trait KeyedStep: Any + Send + Sync {
    /// Takes the batch's `record`, or says why it is rejected and keeps nothing of it. The reason
    /// must be safe to print.
    fn read(
        &mut self,
        batch: &Batch,
        record: usize,
        origin: &Origin,
    ) -> Result<(), (Cause, String)>;

    /// Drops what it kept for a batch, once that batch has been handed on as [`Decoded`].
    fn end_batch(&mut self);

    /// Whether text that is no number stands for NULL in the stream's field of this index.
    fn means_null(&self, _field: usize, _text: &str) -> bool {
        false
    }
}

/// A step may hold keys, so nothing of it is shown.
impl fmt::Debug for dyn KeyedStep {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("KeyedStep")
    }
}

/// A batch of accepted records, and the keyed step that has read them.
#[derive(Debug)]
pub struct Decoded<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) step: Option<&'a dyn KeyedStep>,
}

impl Decoded<'_> {
    /// The stream's keyed step, if it has one of this type.
    pub fn step<S: KeyedStep>(&self) -> Option<&S> {
        (self.step? as &dyn Any).downcast_ref()
    }
}

impl Deref for Decoded<'_> {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        self.batch
    }
}
