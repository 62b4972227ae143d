//! Joins sections of one rollup, into another section or into final rows.

mod measures;
mod split;
mod states;
mod totals;
mod tournament;

use std::io::{self, Read, Write};

use bidtally_expr::Nanos;
use bidtally_plan::Rollup;

use crate::segment::SegmentWriter;
pub(crate) use measures::{Deriver, Measured, NO_RECORD};
pub use split::{Emit, Splitter};
pub(crate) use states::States;
pub use totals::{Row, Total, Totals};
pub(crate) use tournament::Tournament;

/// Streams several sections of one rollup and window into one section of `out`.
///
/// Each input yields exactly one section's bytes, and takes one block of memory. Damage, or a
/// section of another rollup or window, is an [`io::ErrorKind::InvalidData`].
pub fn merge<R: Read, W: Write>(
    rollup: &Rollup,
    window: Nanos,
    inputs: Vec<R>,
    out: &mut SegmentWriter<W>,
) -> io::Result<()> {
    merge_rows(rollup, window, Tournament::new(rollup.id, Some(window), inputs)?, out)
}

/// As [`merge`], for sections of the several steps of a sliding window.
pub fn merge_steps<R: Read, W: Write>(
    rollup: &Rollup,
    window: Nanos,
    inputs: Vec<R>,
    out: &mut SegmentWriter<W>,
) -> io::Result<()> {
    merge_rows(rollup, window, Tournament::new(rollup.id, None, inputs)?, out)
}

fn merge_rows<R: Read, W: Write>(
    rollup: &Rollup,
    window: Nanos,
    mut rows: Tournament<R>,
    out: &mut SegmentWriter<W>,
) -> io::Result<()> {
    let mut section = out.section(rollup.id, window)?;
    let mut states = States::new(rollup);
    let mut body = Vec::new();
    while let Some(first) = rows.current() {
        let (shared, suffix_len) = (first.shared, first.key.len() - first.shared);
        body.clear();
        body.extend_from_slice(&first.key[shared..]);
        body.extend_from_slice(first.value);
        rows.advance()?;

        // A row that one input alone has is copied undecoded. So is a distinct value: it has no state.
        let mut combined = false;
        while let Some(repeat) = rows.current().filter(|row| row.repeats_key()) {
            if body.len() > suffix_len {
                if !combined {
                    states.reset(&body[suffix_len..])?;
                    combined = true;
                }
                states.absorb(repeat.value)?;
            }
            rows.advance()?;
        }
        if combined {
            body.truncate(suffix_len);
            states.put(&mut body);
        }
        section.push_suffix(shared, suffix_len, body.len() - suffix_len, &body)?;
    }
    section.finish(rows.events()).map(drop)
}
