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

#[inline(always)]
pub(crate) fn fit_string(text: &[u8], bytes_max: usize) -> Result<&str, Misfit> {
    if text.len() > bytes_max {
        return Err(Misfit::TooLong);
    }
    if has_nul(text) {
        return Err(Misfit::Nul);
    }
    str::from_utf8(text).map_err(|_| Misfit::NotUtf8)
}

/// A word at a time, with the last overlapping, since most texts are too short to repay `memchr`.
#[inline(always)]
fn has_nul(text: &[u8]) -> bool {
    let zeros = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080
    };
    if let Some(last) = text.last_chunk() {
        return zeros(last) != 0 || text.as_chunks().0.iter().any(|word| zeros(word) != 0);
    }
    match (text.first_chunk(), text.last_chunk()) {
        (Some(&[a, b, c, d]), Some(&[e, f, g, h])) => zeros(&[a, b, c, d, e, f, g, h]) != 0,
        _ => text.contains(&0),
    }
}

#[cfg(test)]
mod tests {
    use bidtally_plan::Plan;

    use super::*;

    #[test]
    fn a_nul_is_found_at_any_place_among_any_bytes() {
        for (len, filler) in (0..40).flat_map(|len| [1, b'a', 0x80, 0xff].map(|it| (len, it))) {
            assert!(!has_nul(&vec![filler; len]));
            for at in 0..len {
                let mut text = vec![filler; len];
                text[at] = 0;
                assert!(has_nul(&text), "{text:?}");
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
