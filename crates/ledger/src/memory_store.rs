//! A store that lives in memory, for backfills, simulations and tests.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::sync::{PoisonError, RwLock};

use bidtally_expr::Nanos;

use crate::{Store, Visit, expiry_of};

/// A [`Store`] that drops every expired value at each commit.
#[derive(Debug, Default)]
pub struct MemoryStore {
    values: RwLock<BTreeMap<Vec<u8>, Vec<u8>>>,
}

impl MemoryStore {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.values.read().unwrap_or_else(PoisonError::into_inner).len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Clone for MemoryStore {
    fn clone(&self) -> Self {
        let values = self.values.read().unwrap_or_else(PoisonError::into_inner);
        Self { values: RwLock::new(values.clone()) }
    }
}

impl Store for MemoryStore {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool> {
        let values = self.values.read().unwrap_or_else(PoisonError::into_inner);
        Ok(values.get(key).map(|found| value.clone_from(found)).is_some())
    }

    fn scan(&self, prefix: &[u8], visit: Visit) -> io::Result<()> {
        let values = self.values.read().unwrap_or_else(PoisonError::into_inner);
        values
            .range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .try_for_each(|(key, value)| visit(key, value))
    }

    fn commit(
        &self,
        forgotten: Nanos,
        fill: &mut dyn FnMut(Visit) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut changes = Vec::new();
        fill(&mut |key, value| {
            changes.push((key.to_vec(), value.to_vec()));
            Ok(())
        })?;
        let mut values = self.values.write().unwrap_or_else(PoisonError::into_inner);
        values.extend(changes);
        values.retain(|_, value| !value.is_empty() && expiry_of(value) > forgotten);
        Ok(())
    }
}
