//! Keeps the memory of one record within a small multiple of `max_inflated`.

use bidtally_expr::{Batch, Layout};
use bidtally_plan::Limits;

/// The configured limits, and those that follow from them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub max_inflated: usize,
    pub max_depth: usize,
    pub max_string: usize,
    /// A row is many times the size of the shortest element, so their number needs a limit too.
    pub elements_max: usize,
    /// Each element may copy or compute a long text.
    pub text_bytes_max: usize,
}

impl Bounds {
    /// Whatever the config says, a record may hold this much text.
    pub const RECORD_BYTES_MIN: usize = 4 << 20;

    pub fn new(limits: Limits, layout: &Layout) -> Self {
        let Limits { max_inflated, max_depth, max_string } = limits;
        // String cells address 4 GiB of text, which one record must stay well within.
        let bytes_max = max_inflated.saturating_mul(2).clamp(Self::RECORD_BYTES_MIN, 1 << 30);
        let batch = Batch::new(layout);
        let row_words = (1..layout.level_count()).map(|level| batch.rows(level).stride()).max();
        let elements_max = (bytes_max / (8 * row_words.unwrap_or(1))).min(1_000_000);
        Self { max_inflated, max_depth, max_string, elements_max, text_bytes_max: bytes_max }
    }
}

/// Empties a scratch buffer, and frees what an unusually long value took.
pub(crate) fn give_back(buffer: &mut Vec<u8>) {
    const KEPT_BYTES_MAX: usize = 64 << 10;
    buffer.clear();
    buffer.shrink_to(KEPT_BYTES_MAX);
}
