//! What the tests of Kafka, Kinesis and PostgreSQL share: a source of hits, and ways to wait on it.

use serde_json::Value;

use super::suite::eventually;
use crate::server::{HITS, Server, folder_for, totals};
use crate::support::Folder;

/// A folder whose stream `hits` has the source `tested`. More keys can be appended to its config.
pub fn folder_with_source(table: &str) -> Folder {
    folder_for(HITS, &format!("threads = 1\n[sources.tested]\nstream = 'hits'\n{table}\n"))
}

pub fn add_key(folder: &Folder, line: &str) {
    folder.write("config.toml", format!("{}{line}\n", folder.read("config.toml")));
}

#[cfg(any(feature = "kafka", feature = "kinesis"))]
pub fn hits(site: &str, count: usize) -> Vec<String> {
    vec![format!(r#"{{"site":"{site}"}}"#); count]
}

/// Each total is `SITE,COUNT`.
#[track_caller]
pub fn expect_totals(folder: &Folder, server: &Server, expected: &[&str]) {
    eventually(&format!("the totals are {expected:?}"), || {
        server.flush();
        let found = totals(folder, "sites");
        if found == expected { Ok(()) } else { Err(format!("{found:?}\n{}", server.log())) }
    });
}

#[track_caller]
pub fn expect_status(server: &Server, what: &str, is_so: impl Fn(&Value) -> bool) {
    eventually(what, || {
        let status = &server.get("status")["sources"]["tested"];
        if is_so(status) { Ok(()) } else { Err(format!("{status}\n{}", server.log())) }
    });
}

/// Waits until both the status and the log hold some text.
#[track_caller]
pub fn expect_error(server: &Server, cause: &str) {
    expect_status(server, &format!("the source says {cause:?}"), |status| {
        status["error"].as_str().is_some_and(|error| error.contains(cause))
    });
    assert!(server.log().contains(cause), "{}", server.log());
}
