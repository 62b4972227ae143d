//! Changes that are in the log, and have yet to be made. See `Kind::Staged`.

use std::collections::VecDeque;
use std::io;

use bidtally_ledger::Change;

/// The bodies of the staged records, oldest first.
#[derive(Default)]
pub struct Staged {
    bodies: VecDeque<Vec<u8>>,
    /// Whether some have been made, so that all must be.
    is_committed: bool,
}

impl Staged {
    pub fn is_empty(&self) -> bool {
        self.bodies.is_empty()
    }

    pub fn is_committed(&self) -> bool {
        self.is_committed
    }

    /// Forgets changes of which the log may have only some. Nobody was told that they were made.
    pub fn abandon(&mut self) {
        *self = Self::default();
    }

    pub(super) fn push(&mut self, body: &[u8]) {
        self.bodies.push_back(body.to_vec());
    }

    /// The next changes to make. There are none if a repair skipped their record.
    pub(super) fn pop(&mut self) -> io::Result<Vec<Change>> {
        let Some(body) = self.bodies.pop_front() else { return Ok(Vec::new()) };
        self.is_committed = !self.bodies.is_empty();
        Ok(serde_json::from_slice(&body)?)
    }
}
