//! `GET /metrics`, and `bidtally status` on a lone node.

use crate::server::{Expect, HITS, Server, folder_for, wait_until};

#[test]
fn a_sink_that_is_down_shows_until_it_has_caught_up() {
    let folder = folder_for(HITS, "");
    folder.write("out", "a file, where the sink needs a folder");
    let server = Server::start(&folder);
    let has = |line: &str| {
        let page = server.api("GET", "/metrics").gives(200).text().into_owned();
        assert!(page.lines().any(|found| found == line), "{line} is not in:\n{page}");
    };
    server.post("hits", r#"{"site": "a"} {"slot": "none"}"#).gives(200);
    server.api("POST", "/v1/flush").fails(503, "`files`");
    has(r#"bidtally_sink_up{sink="files"} 0"#);
    has(r#"bidtally_records_accepted_total{stream="hits"} 1"#);
    has(r#"bidtally_records_rejected_total{stream="hits",cause="type"} 1"#);

    let status = || folder.bidtally(&format!("status --api {}", server.api));
    assert!(status().exits(1).says("1 problem").stdout.contains("problem: sink files: "));

    std::fs::remove_file(folder.path("out")).unwrap();
    server.flush();
    // The sink tries its connection again only after it has answered the flush.
    wait_until("the sink is up", || {
        let page = server.api("GET", "/metrics").gives(200).text().into_owned();
        page.lines().any(|line| line == r#"bidtally_sink_up{sink="files"} 1"#)
    });
    assert!(status().exits(0).stdout.contains("hits    1         0         1         0\n"));
    folder.bidtally(&format!("drain --api {}", server.api)).exits(1).says("in no cluster");
}
