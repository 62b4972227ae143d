//! A cluster's metrics, and the freshness of its sinks.

use super::harness::*;
use crate::monitoring::{check_page, sample};
use crate::server::{Expect, HITS};

#[test]
fn an_owner_says_how_far_behind_a_sink_is_and_any_node_repeats_it() {
    let cluster = Cluster::new(&format!("{HITS}window = '2s'\ndelay = '1s'"));
    cluster.folder.write("out", "a file, where the sink needs a folder");
    let (owner, edge) = (cluster.start("a", BOTH), cluster.start("b", EDGE));
    cluster.wait_until_serving(&[&owner, &edge]);
    edge.post("hits", r#"{"site": "x"}"#).gives(200);
    let page_of = |node: &Node| node.api("GET", "/metrics").gives(200).text().into_owned();
    let (behind, up) = (r#"sink_behind_seconds{sink="files"}"#, r#"sink_up{sink="files"}"#);
    let until_failing = |is_failing: bool| {
        eventually("the metrics and the status follow the sink", || {
            let (page, status) = (page_of(&owner), json_of(&edge.api("GET", "/v1/status"))?);
            let heard = &status["cluster"]["sinks"]["files"];
            let signs = [
                sample(&page, behind).map(|seconds| seconds > 0.0),
                sample(&page, up).map(|up| up == 0.0),
                heard["behind_seconds"].as_u64().map(|seconds| seconds > 0),
                heard["is_failing"].as_bool(),
            ];
            (signs == [Some(is_failing); 4]).then_some(()).ok_or(format!("{signs:?}"))
        });
    };
    until_failing(true);
    check_page(&page_of(&owner), true);
    assert_eq!(sample(&page_of(&edge), behind), None);

    std::fs::remove_file(cluster.folder.path("out")).unwrap();
    edge.flush();
    until_failing(false);
}
