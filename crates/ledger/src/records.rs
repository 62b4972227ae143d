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

use self::cache::{Cache, Frozen, Hashed, Stripe};
use self::codec::{Record, RecordDecoder, Seconds, Writer, seconds};
use self::key::Key;
use crate::warm::warm;
use crate::{Store, View};

/// How far ahead of the change that is being stored the next ones are fetched from memory.
const CHANGES_AHEAD: usize = 8;

/// The error for a record that the books did not write.
#[cold]
pub fn damaged(key: Key) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("damaged ledger record {:032x}", key.0))
}

/// The changes that [`Books::checkpoint`](crate::Books::checkpoint) froze.
pub struct BooksCheckpoint {
    changes: Frozen,
    forgotten: Nanos,
}

impl BooksCheckpoint {
    /// Sorts the changes and makes them durable. After an error it may be tried again.
    pub fn commit(&self, store: &dyn Store) -> io::Result<()> {
        let mut changes = Vec::with_capacity(self.changes.len());
        changes.extend(self.changes.iter());
        changes.sort_unstable_by_key(|&(key, _)| key);
        store.commit(self.forgotten, &mut |visit| {
            changes.iter().enumerate().try_for_each(|(place, (key, value))| {
                changes.get(place + CHANGES_AHEAD).inspect(|(_, next)| warm(*next));
                visit(&key.bytes(), value)
            })
        })
    }
}

pub struct Records {
    store: Arc<dyn Store>,
    /// While there is one, the store is read through it.
    view: Option<Arc<dyn View>>,
    dirty: Cache,
    /// What was added to `dirty` through this value.
    dirty_bytes: usize,
    frozen: Option<Arc<BooksCheckpoint>>,
    /// The latest trusted time so far.
    forgotten: Nanos,
    buffer: Vec<u8>,
}

impl Records {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let (view, dirty, dirty_bytes, frozen, buffer) = Default::default();
        Self { store, view, dirty, dirty_bytes, frozen, forgotten: 0, buffer }
    }

    /// The same records, for another thread, until they are [taken back](Self::take_back).
    pub fn share(&mut self) -> Self {
        let (store, frozen) = (self.store.clone(), self.frozen.clone());
        let (dirty, forgotten) = (self.dirty.share(), self.forgotten);
        Self { store, view: None, dirty, dirty_bytes: 0, frozen, forgotten, buffer: Vec::new() }
    }

    pub fn take_back(&mut self, shared: Self) {
        self.dirty_bytes += shared.dirty_bytes;
        drop(shared);
        self.dirty.unshare();
    }

    /// Prepares for many reads, which must [end](Self::end_reads) before the next thaw.
    pub fn begin_reads(&mut self) {
        self.view = self.store.view();
    }

    pub fn end_reads(&mut self) {
        self.view = None;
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
        let (hashed, forgotten) = (Hashed::new(key), seconds(self.forgotten));
        let mut read = |value: &[u8]| decode(key, value, forgotten, record);
        let changed = self.dirty.with_stripe(hashed, |stripe| stripe.get(hashed).map(&mut read));
        if let Some(found) = changed.or_else(|| self.frozen_value(hashed).map(&mut read)) {
            return found;
        }
        let is_stored = match &self.view {
            Some(view) => view.get(&key.bytes(), &mut self.buffer)?,
            None => self.store.get(&key.bytes(), &mut self.buffer)?,
        };
        if is_stored { read(&self.buffer) } else { Ok(false) }
    }

    #[inline]
    fn frozen_value(&self, key: Hashed) -> Option<&[u8]> {
        self.frozen.as_ref()?.changes.stripe(key).get(key)
    }

    /// Starts loading what says whether the key has changed.
    #[inline]
    pub fn warm_slot(&mut self, key: Key) {
        let key = Hashed::new(key);
        self.dirty.with_stripe(key, |stripe| stripe.warm(key));
        self.frozen.iter().for_each(|frozen| frozen.changes.stripe(key).warm(key));
    }

    /// A moment after that, starts loading its changed value, or else the store's filters.
    #[inline]
    pub fn warm_value(&mut self, key: Key) {
        let hashed = Hashed::new(key);
        let changed = self.dirty.with_stripe(hashed, |stripe| stripe.get(hashed).map(warm));
        if changed.or_else(|| self.frozen_value(hashed).map(warm)).is_none() {
            self.view.iter().for_each(|view| view.warm(&key.bytes()));
        }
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
        let key = Hashed::new(key);
        self.dirty_bytes += self.dirty.with_stripe(key, |stripe| stripe.put(key, &self.buffer));
    }

    pub fn remove(&mut self, key: Key) {
        self.save_with(key, 0, |_| {});
    }

    /// Whether the store may not have this key's latest value.
    pub fn is_changed(&mut self, key: Key) -> bool {
        let key = Hashed::new(key);
        self.dirty.with_stripe(key, |it| it.get(key).is_some()) || self.frozen_value(key).is_some()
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
        self.dirty_bytes
    }

    pub fn freeze(&mut self) -> Arc<BooksCheckpoint> {
        // One that never reached the store is carried by the next.
        if let Some(unfinished) = self.frozen.take() {
            for (key, value) in unfinished.changes.iter() {
                let key = Hashed::new(key);
                let carry =
                    |dirty: &mut Stripe| dirty.get(key).is_none().then(|| dirty.put(key, value));
                self.dirty.with_stripe(key, carry);
            }
        }
        self.dirty_bytes = 0;
        let (changes, forgotten) = (self.dirty.freeze(), self.forgotten);
        self.frozen.insert(Arc::new(BooksCheckpoint { changes, forgotten })).clone()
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
