//! A cluster's metrics, and the freshness of its sinks.

use serde_json::json;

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

#[test]
fn any_node_lists_what_every_node_has_refused() {
    let cluster = Cluster::new(HITS);
    let [a, b, m] = [("a", EDGE), ("b", EDGE), ("m", MERGER)].map(|it| cluster.start(it.0, it.1));
    cluster.wait_until_serving(&[&a, &b, &m]);
    a.post("hist", "{}").gives(404);
    b.post("hits", "{}").header("content-encoding", "gzip").gives(400);
    m.post("hits", "{}").gives(503);
    let listed = |path: &str| {
        let reply = json_of(&a.api("GET", path)).unwrap();
        assert_eq!(reply["missing"], json!([]));
        let refusals = reply["refusals"].as_array().unwrap().iter();
        json!(refusals.map(|it| [&it["node"], &it["status"]]).collect::<Vec<_>>())
    };
    assert_eq!(listed("/v1/refusals"), json!([["m", 503], ["b", 400], ["a", 404]]));
    assert_eq!(listed("/v1/streams/hits/rejects"), json!([["m", 503], ["b", 400]]));
    let refused = [&a, &b].map(|node| {
        let page = node.api("GET", "/metrics").gives(200).text().into_owned();
        sample(&page, r#"requests_refused_total{stream="hits"}"#)
    });
    assert_eq!(refused, [Some(0.0), Some(1.0)]);
}
