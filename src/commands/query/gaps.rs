//! What a cluster's answer lacks, read from the headers that every format has.

use bidtally_client::http::Reply;

const CLUSTER_GAPS: [(&str, &str); 3] = [
    ("bidtally-missing-parts", "partitions that did not answer"),
    ("bidtally-behind-parts", "partitions that have stopped taking counts"),
    ("bidtally-waiting-for", "silent edges, which may hold more counts"),
];

/// One line for each gap.
pub fn find(reply: &Reply) -> Vec<String> {
    let describe = |(header, words)| Some(format!("{words}: {}", reply.header(header)?));
    CLUSTER_GAPS.into_iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_header_of_a_cluster_is_a_gap() {
        let mut reply =
            Reply { status: 200, headers: Default::default(), body: Default::default() };
        assert!(find(&reply).is_empty());
        reply.headers.insert("bidtally-missing-parts", "1, 3".parse().unwrap());
        reply.headers.insert("bidtally-behind-parts", "2".parse().unwrap());
        reply.headers.insert("bidtally-waiting-for", "edge-1".parse().unwrap());
        let expected = [
            "partitions that did not answer: 1, 3",
            "partitions that have stopped taking counts: 2",
            "silent edges, which may hold more counts: edge-1",
        ];
        assert_eq!(find(&reply), expected);
    }
}
