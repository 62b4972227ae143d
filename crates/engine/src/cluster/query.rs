//! What a partition of totals gives to queries.

use super::Owned;
use crate::StoredTotals;

impl Owned {
    /// Its windows, while it may answer.
    pub fn totals(&self) -> Option<StoredTotals> {
        self.merger().map(StoredTotals)
    }
}
