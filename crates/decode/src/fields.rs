//! What text a string field takes, and when each computed field is worked out.

use bidtally_expr::Expr;
use bidtally_plan::{FieldSource, Stream};

use crate::reject::Misfit;

/// The fields that are computed or required, in order: those to finish before the stream's filter,
/// and then the lookups that only a record which passes it needs.
pub(crate) fn unfinished(stream: &Stream) -> [Vec<usize>; 2] {
    let mut read_early: Vec<_> = stream.filter.iter().flat_map(Expr::columns).collect();
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for (index, field) in stream.fields.iter().enumerate().rev() {
        let can_wait = !field.required && !read_early.contains(&field.column);
        match &field.source {
            FieldSource::Expr(expr) if can_wait && expr.is_plain_lookup() => late.insert(0, index),
            FieldSource::Expr(expr) => {
                read_early.extend(expr.columns());
                early.insert(0, index);
            }
            FieldSource::Path(_) if field.required => early.insert(0, index),
            FieldSource::Path(_) => {}
        }
    }
    [early, late]
}

/// Room for a short text, padded with zeros. `from_utf8` takes aligned blocks of 16 bytes whole,
/// but goes byte by byte before and after them, which is most of a short text.
#[derive(Default)]
#[repr(align(16))]
pub(crate) struct Padded([[u8; 8]; 8]);

/// The text, if a string field takes it. The result may lie in `padded`, which must be new.
#[inline(always)]
pub(crate) fn fit_string<'a>(
    text: &'a [u8],
    bytes_max: usize,
    padded: &'a mut Padded,
) -> Result<&'a str, Misfit> {
    let len = text.len();
    if len > bytes_max {
        return Err(Misfit::TooLong);
    }
    let (has_nul, blocks) = match padded.fill(text) {
        Some(has_nul) => (has_nul, &padded.0.as_flattened()[..len.next_multiple_of(16)]),
        None => (text.contains(&0), text),
    };
    if has_nul {
        return Err(Misfit::Nul);
    }
    match str::from_utf8(blocks) {
        Ok(valid) => Ok(&valid[..len]),
        Err(_) => Err(Misfit::NotUtf8),
    }
}

impl Padded {
    /// Copies a text of 4 to 63 bytes a word at a time, and says whether it has a NUL.
    #[inline(always)]
    fn fill(&mut self, text: &[u8]) -> Option<bool> {
        let zeros = |word: u64| word.wrapping_sub(0x0101_0101_0101_0101) & !word;
        let (words, rest) = text.as_chunks::<8>();
        let (last, tail) = match text.last_chunk() {
            Some(last) => {
                let last = u64::from_le_bytes(*last);
                (last, last >> 8 >> (56 - 8 * rest.len()))
            }
            None => {
                let [low, high] = [text.first_chunk()?, text.last_chunk()?]
                    .map(|half| u64::from(u32::from_le_bytes(*half)));
                (low | high << 32, low | high << (8 * (rest.len() - 4)))
            }
        };
        *self.0.get_mut(words.len())? = tail.to_le_bytes();
        let mut found = zeros(last);
        for (copy, word) in self.0.iter_mut().zip(words) {
            *copy = *word;
            found |= zeros(u64::from_le_bytes(*word));
        }
        Some(found & 0x8080_8080_8080_8080 != 0)
    }
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Plan;

    use super::*;

    #[test]
    fn text_of_any_length_is_judged_as_the_standard_library_would() {
        let oddities: [&[u8]; 7] =
            [b"", b"\0", b"\x01", b"\x80", b"\xc3", b"\xff\0", "€".as_bytes()];
        for (len, at) in (0..72).flat_map(|len| (0..=len).map(move |at| (len, at))) {
            for oddity in oddities {
                let mut text: Vec<u8> = (b'!'..).take(len).collect();
                text.splice(at..at, oddity.iter().copied());
                let expected = str::from_utf8(&text).ok();
                match fit_string(&text, 99, &mut Padded::default()) {
                    Err(Misfit::Nul) => assert!(text.contains(&0)),
                    found => assert!(found.ok() == expected && !text.contains(&0), "{text:?}"),
                }
            }
        }
    }

    #[test]
    fn a_lookup_waits_only_if_nothing_before_the_filter_needs_it() {
        let plan = Plan::from_stored(
            "lookups.t = { path = 't', key = 'k', columns.k = 'uint' }
            [streams.a]
            where = 'filtered = 1'
            [streams.a.fields]
            n = 'uint'
            behind_filtered = { type = 'uint', expr = 'LOOKUP(t.k, n)' }
            filtered = { type = 'uint', expr = 'LOOKUP(t.k, behind_filtered)' }
            free = { type = 'uint', expr = 'LOOKUP(t.k, n)' }
            chained = { type = 'uint', expr = 'LOOKUP(t.k, free)' }
            needed = { type = 'uint', expr = 'LOOKUP(t.k, n)', required = true }
            may_fail = { type = 'uint', expr = 'LOOKUP(t.k, n * n)' }",
        );
        assert_eq!(unfinished(&plan.unwrap().streams[0]), [vec![1, 2, 5, 6], vec![3, 4]]);
    }
}
