//! Divides `memory_limit` among a run's threads, and its books.

const MIB: usize = 1 << 20;
/// The program itself, its config and the main thread.
const PROCESS_BYTES: usize = 8 * MIB;
/// A thread's stack, chunk, batch, inflater and write buffer.
const THREAD_BYTES: usize = 2 * MIB;
/// With less, a thread would spend its time spilling.
const SHARE_BYTES_MIN: usize = 2 * MIB;
/// A block of rows and a piece of the index, for each spill that is being merged.
const MERGE_INPUT_BYTES: usize = 64 << 10;
const KEYED_BYTES_MAX: usize = 256 * MIB;
const FAN_IN_MAX: usize = 256;
/// Each thread holds an input and a few spill files open, and the usual limit is 1,024 files.
const THREADS_MAX: usize = 192;

#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    pub threads: usize,
    /// What each thread has for its tables, and later for its last spill and its merges.
    pub share_bytes: usize,
    /// The most spills that one merge reads. At least 2.
    pub fan_in: usize,
    pub books_bytes: usize,
    /// The keyed records that a thread gathers before it sorts them into a temporary file.
    pub keyed_bytes: usize,
}

impl Budget {
    pub fn new(threads: usize, memory_limit: u64, has_books: bool, is_keyed: bool) -> Self {
        let limit = usize::try_from(memory_limit).unwrap_or(usize::MAX);
        let spare = limit.saturating_sub(PROCESS_BYTES);
        let books_bytes = if has_books { spare / 2 } else { 0 };
        let spare = spare - books_bytes;
        let threads = threads.min(spare / (THREAD_BYTES + SHARE_BYTES_MIN)).clamp(1, THREADS_MAX);
        let share_bytes = (spare / threads).saturating_sub(THREAD_BYTES);
        // Sorting takes as much again, and an earlier operator's records may still be in memory.
        let keyed_bytes = if is_keyed { (share_bytes / 8).min(KEYED_BYTES_MAX) } else { 0 };
        let share_bytes = share_bytes - 4 * keyed_bytes;
        let fan_in = (share_bytes / 2 / MERGE_INPUT_BYTES).clamp(2, FAN_IN_MAX);
        Self { threads, share_bytes, fan_in, books_bytes, keyed_bytes }
    }
}
