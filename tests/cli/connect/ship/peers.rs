//! The source against pyzmq, which brings its own libzmq.

use std::process::Stdio;

use bidtally_testbed::{output, python};

use super::access::{TOKENS, reads};
use super::*;

fn peer(role: &str, url: &str) -> Command {
    let mut command = Command::new(python().unwrap());
    command.args(["-c", include_str!("peer.py"), role, url]);
    command
}

/// It lasts until it is dropped, or this process ends.
fn start(site: &Site, command: &mut Command) -> Shipper {
    Shipper::start(&site.folder, command.stdin(Stdio::piped()))
}

#[test]
fn a_shipper_written_from_the_manual_is_counted_once() {
    let site = Site::new(PLAN, "");
    let server = site.serve();
    output(&mut peer("ship", &site.url)).unwrap();
    server.kill();
    let server = site.serve();
    output(&mut peer("resume", &site.url)).unwrap();
    site.counts(&server, ["one", "two", "three"]);
}

#[test]
fn pull_takes_every_frame_on_a_port_that_the_log_names() {
    let site = Site::new(PLAN, "socket = 'pull'");
    let config = site.folder.read("config.toml").replace(&site.url, "tcp://127.0.0.1:0");
    site.folder.write("config.toml", config);
    let (server, mut url) = (site.serve(), String::new());
    eventually("it listens", || {
        let log = server.log();
        let rest = log.split_once("source logs: listening on ").ok_or(&log)?.1;
        url = rest.split_once('\n').ok_or(&log)?.0.into();
        Ok(())
    });
    let _peer = start(&site, &mut peer("push", &url));
    site.counts(&server, ["a", "b", "c", "d", "gzip"]);
}

#[test]
fn pull_takes_a_token_as_the_password() {
    let site = Site::new(PLAN, &format!("socket = 'pull'\n{TOKENS}"));
    let server = site.serve();
    output(&mut peer("refused", &site.url)).unwrap();
    assert!(server.log().contains("refused a sender at 127.0.0.1: this token lacks"));
    reads(&server, 0);
    let _peer = start(&site, peer("push", &site.url).arg("for-shippers"));
    // One is a reject.
    reads(&server, 6);
}

#[test]
fn sub_takes_its_topics_whether_it_binds_or_connects() {
    for (connects, role) in [(true, "publish-bound"), (false, "publish")] {
        let site =
            Site::new(PLAN, &format!("socket = 'sub'\ntopics = ['hits']\nconnect = {connects}"));
        let (server, _peer) = (site.serve(), start(&site, &mut peer(role, &site.url)));
        site.counts(&server, ["framed", "spaced"]);
    }
}
