//! Records by key: the changes since the last checkpoint, then those on their way, then the store.
//!
//! Every key has 16 bytes (see [`key`]). Every value is its expiry and then the varints of
//! [`codec`]; each kind's `put` is its layout, and the head record holds the version of them all.
//! A record whose expiry has been reached is absent, whether or not the store has dropped it, so
//! the books never depend on when a checkpoint or a compaction ran.

mod cache;
pub mod codec;
pub mod key;

use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;

use self::cache::Cache;
use self::codec::{Record, RecordDecoder, Seconds, Writer, seconds};
use self::key::Key;
use crate::Store;

/// The error for a record that the books did not write.
#[cold]
pub fn damaged(key: Key) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("damaged ledger record {:032x}", key.0))
}

/// The changes that [`Books::checkpoint`](crate::Books::checkpoint) froze.
pub struct BooksCheckpoint {
    changes: Cache,
    forgotten: Nanos,
}

impl BooksCheckpoint {
    /// Sorts the changes and makes them durable. After an error it may be tried again.
    pub fn commit(&self, store: &dyn Store) -> io::Result<()> {
        let mut changes = Vec::with_capacity(self.changes.len());
        changes.extend(self.changes.iter());
        changes.sort_unstable_by_key(|&(key, _)| key);
        store.commit(self.forgotten, &mut |visit| {
            changes.iter().try_for_each(|(key, value)| visit(&key.bytes(), value))
        })
    }
}

pub struct Records {
    store: Arc<dyn Store>,
    dirty: Cache,
    frozen: Option<Arc<BooksCheckpoint>>,
    /// The latest trusted time so far.
    forgotten: Nanos,
    buffer: Vec<u8>,
    /// The keys being warmed that only the store can have.
    unchanged: Vec<[u8; 16]>,
}

impl Records {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let (dirty, buffer, unchanged) = Default::default();
        Self { store, dirty, frozen: None, forgotten: 0, buffer, unchanged }
    }

    pub fn forgotten(&self) -> Nanos {
        self.forgotten
    }

    pub fn forget_until(&mut self, trusted: Nanos) {
        self.forgotten = self.forgotten.max(trusted);
    }

    /// Replaces `record` with the key's, or clears it. Says whether there was one.
    pub fn load(&mut self, key: Key, record: &mut impl Record) -> io::Result<bool> {
        record.clear();
        let changed = self.dirty.get(key).or_else(|| self.frozen.as_ref()?.changes.get(key));
        let value = match changed {
            Some(value) => value,
            None if self.store.get(&key.bytes(), &mut self.buffer)? => &self.buffer,
            None => return Ok(false),
        };
        decode(key, value, seconds(self.forgotten), record)
    }

    /// Brings into the processor's cache what loading these keys will read first.
    pub fn warm(&mut self, keys: &[Key]) {
        self.unchanged.clear();
        for &key in keys {
            match self.dirty.get(key) {
                Some(value) => _ = std::hint::black_box(value.first().copied()),
                None => self.unchanged.push(key.bytes()),
            }
        }
        self.store.warm(&self.unchanged);
    }

    /// The key's record, if there is one.
    pub fn find<R: Record + Default>(&mut self, key: Key) -> io::Result<Option<R>> {
        let mut record = R::default();
        Ok(self.load(key, &mut record)?.then_some(record))
    }

    /// A record that another one refers to.
    pub fn require<R: Record + Default>(&mut self, key: Key) -> io::Result<R> {
        self.find(key)?.ok_or_else(|| damaged(key))
    }

    pub fn save(&mut self, key: Key, record: &impl Record) {
        self.save_with(key, record.expiry(), |out| record.put(out));
    }

    /// Saves what `put` writes, for a record whose parts are only borrowed.
    pub fn save_with(&mut self, key: Key, expiry: Seconds, put: impl FnOnce(&mut Writer)) {
        self.buffer.clear();
        if expiry > seconds(self.forgotten) {
            put(&mut Writer::new(&mut self.buffer, expiry));
        }
        self.dirty.put(key, &self.buffer);
    }

    pub fn remove(&mut self, key: Key) {
        self.dirty.put(key, &[]);
    }

    /// Whether the store may not have this key's latest value.
    pub fn is_changed(&self, key: Key) -> bool {
        let is_frozen = |frozen: &Arc<BooksCheckpoint>| frozen.changes.get(key).is_some();
        self.dirty.get(key).is_some() || self.frozen.as_ref().is_some_and(is_frozen)
    }

    /// The keys in the store, changes aside, that share their first `len` bytes with `prefix`.
    pub fn stored_keys(&self, prefix: Key, len: usize) -> io::Result<Vec<Key>> {
        let mut keys = Vec::new();
        self.store.scan(&prefix.bytes()[..len], &mut |key, _| {
            keys.push(Key::from_bytes(key).ok_or_else(|| damaged(prefix))?);
            Ok(())
        })?;
        Ok(keys)
    }

    pub fn dirty_bytes(&self) -> usize {
        self.dirty.heap_bytes()
    }

    pub fn freeze(&mut self) -> Arc<BooksCheckpoint> {
        // One that never reached the store is carried by the next.
        if let Some(unfinished) = self.frozen.take() {
            for (key, value) in unfinished.changes.iter() {
                if self.dirty.get(key).is_none() {
                    self.dirty.put(key, value);
                }
            }
        }
        let next = Cache::with_room_for(self.dirty.len());
        let changes = std::mem::replace(&mut self.dirty, next);
        self.frozen.insert(Arc::new(BooksCheckpoint { changes, forgotten: self.forgotten })).clone()
    }

    pub fn thaw(&mut self) {
        self.frozen = None;
    }
}

/// Fills a cleared record from a stored value, and says whether that has yet to expire.
pub fn decode(
    key: Key,
    value: &[u8],
    forgotten: Seconds,
    record: &mut impl Record,
) -> io::Result<bool> {
    if value.is_empty() {
        return Ok(false);
    }
    let mut reader = RecordDecoder::new(value, forgotten).ok_or_else(|| damaged(key))?;
    if reader.expiry() <= forgotten {
        return Ok(false);
    }
    match record.take(&mut reader) {
        Some(()) if reader.rest().is_empty() => Ok(true),
        _ => Err(damaged(key)),
    }
}
