//! What text a string field takes, and when each computed field is worked out.

use bidtally_expr::Expr;
use bidtally_plan::{FieldSource, Stream};

use crate::ascii;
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
            _ if field.required => early.insert(0, index),
            _ => {}
        }
    }
    [early, late]
}

/// The text, if a string field takes it.
#[inline(always)]
pub(crate) fn fit_string(text: &[u8], bytes_max: usize) -> Result<&str, Misfit> {
    if text.len() > bytes_max {
        return Err(Misfit::TooLong);
    }
    match ascii::plain(text) {
        Some(plain) => Ok(plain),
        None if text.contains(&0) => Err(Misfit::Nul),
        None => str::from_utf8(text).map_err(|_| Misfit::NotUtf8),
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
                match fit_string(&text, 99) {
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
