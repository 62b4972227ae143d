//! What an answer lacks, read from the headers that every format has.

use std::time::{SystemTime, UNIX_EPOCH};

use bidtally_client::http::Reply;
use bidtally_expr::{Nanos, TimeFormat};
use bidtally_plan::parse_duration;

const CLUSTER_GAPS: [(&str, &str); 3] = [
    ("bidtally-missing-parts", "partitions that did not answer"),
    ("bidtally-behind-parts", "partitions that have stopped taking counts"),
    ("bidtally-waiting-for", "silent edges, which may hold more counts"),
];

/// One line for each gap. `bounds` are the ends of the range that the user named.
pub fn find<'a>(reply: &Reply, bounds: impl Iterator<Item = &'a String>) -> Vec<String> {
    let describe = |(header, words)| Some(format!("{words}: {}", reply.header(header)?));
    let mut gaps: Vec<_> = CLUSTER_GAPS.into_iter().filter_map(describe).collect();
    let complete_from = reply.header("bidtally-complete-from").unwrap_or_default();
    let earliest = bounds.filter_map(|bound| read_time(bound.trim())).min();
    // The epoch stands for a rollup in which nothing expires.
    let retained_from = read_time(complete_from).filter(|&time| time > 0);
    if earliest.zip(retained_from).is_some_and(|(asked, retained)| asked < retained) {
        gaps.push(format!("windows before {complete_from} are past the rollup's `retain`"));
    }
    gaps
}

/// As the server reads `from` and `to`.
fn read_time(text: &str) -> Option<Nanos> {
    let ago = match text.strip_prefix("now").unwrap_or(text).strip_prefix('-') {
        Some(ago) => parse_duration(ago).ok()?,
        None => return TimeFormat::default().parse(text.as_bytes()),
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
    Nanos::try_from(now.saturating_sub(ago).as_nanos()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_header_of_a_cluster_is_a_gap() {
        let mut reply =
            Reply { status: 200, headers: Default::default(), body: Default::default() };
        assert!(find(&reply, [].iter()).is_empty());
        reply.headers.insert("bidtally-missing-parts", "1, 3".parse().unwrap());
        reply.headers.insert("bidtally-behind-parts", "2".parse().unwrap());
        reply.headers.insert("bidtally-waiting-for", "edge-1".parse().unwrap());
        let expected = [
            "partitions that did not answer: 1, 3",
            "partitions that have stopped taking counts: 2",
            "silent edges, which may hold more counts: edge-1",
        ];
        assert_eq!(find(&reply, [].iter()), expected);
    }
}
