//! Where the books live when they are not in memory.

use std::any::Any;
use std::io;
use std::sync::Arc;

use bidtally_expr::Nanos;

/// Sees one key and its value.
pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> io::Result<()>;

/// A sorted map of bytes. One thread may commit while another reads.
///
/// Every value starts with the time at which it expires: see [`expiry_of`].
pub trait Store: Any + Send + Sync {
    /// Replaces `value` with the key's, and says whether there is one. It may have expired.
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool>;

    /// The store as it is now, if that is quicker to read. It should be kept only for a moment.
    fn view(&self) -> Option<Arc<dyn View>> {
        None
    }

    /// Visits the keys that start with `prefix`, in order. Some may have expired.
    fn scan(&self, prefix: &[u8], visit: Visit) -> io::Result<()>;

    /// Makes changes durable, all or none. `fill` gives them in ascending order of key, and an
    /// empty value removes its key. From then on, a value that expires by `forgotten` may vanish.
    ///
    /// After an error it may be called again with the same changes.
    fn commit(
        &self,
        forgotten: Nanos,
        fill: &mut dyn FnMut(Visit) -> io::Result<()>,
    ) -> io::Result<()>;

    /// Does some housekeeping, and says whether there was any. It may take long.
    fn tidy(&self) -> io::Result<bool> {
        Ok(false)
    }
}

/// A [`Store`] at one moment.
pub trait View: Send + Sync {
    /// As [`Store::get`].
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> io::Result<bool>;

    /// Says that this key will soon be asked for. It changes no result.
    fn warm(&self, key: &[u8]);
}

/// A value's first four bytes: little-endian Unix seconds, or all ones for never.
pub fn expiry_of(value: &[u8]) -> Nanos {
    match value.first_chunk().map(|bytes| u32::from_le_bytes(*bytes)) {
        None | Some(u32::MAX) => Nanos::MAX,
        Some(seconds) => Nanos::from(seconds) * 1_000_000_000,
    }
}
