//! What one thread remembers of the answers that lookups have given it.

/// A thread's memory for [`LookupTable::look_up`](super::LookupTable::look_up).
#[derive(Debug, Default)]
pub(crate) struct Memos {}
