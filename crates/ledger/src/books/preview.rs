//! What a few records tell of books that are not open, such as those in an export.

use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;
use bidtally_plan::Terms;

use crate::records::Records;
use crate::records::key::Key;
use crate::state::head::Head;
use crate::{MemoryStore, Store};

/// Is shown every record of some books, and keeps only those that describe them.
#[derive(Debug, Default)]
pub struct Preview {
    kept: MemoryStore,
}

impl Preview {
    /// Takes one record, as a [`Store`] holds it.
    pub fn see(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        match Key::from_bytes(key) {
            Some(Key::HEAD | Key::TERMS) => {
                self.kept.commit(Nanos::MIN, &mut |put| put(key, value))
            }
            _ => Ok(()),
        }
    }

    /// The currency of their amounts. Books that hold no money have one too, for their budgets.
    pub fn currency(self) -> io::Result<String> {
        let mut records = Records::new(Arc::new(self.kept));
        records.require::<Head>(Key::HEAD)?.check_version()?;
        Ok(records.require::<Terms>(Key::TERMS)?.currency)
    }
}
