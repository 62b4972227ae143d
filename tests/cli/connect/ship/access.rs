//! Tokens, and mistakes in the config or on the command line.

use super::*;
use crate::server::Expect;
use crate::support::finish;

pub const TOKENS: &str = "
[[tokens]]
token = 'for-shippers'
scopes = ['ingest']
[[tokens]]
token = 'for-readers'
scopes = ['read']
";

/// Waits for the source to have read so many records, on a server with [`TOKENS`].
#[track_caller]
pub fn reads(server: &Server, records: u64) {
    eventually("the records are read", || {
        let status = server.api("GET", "/v1/status").token("for-readers").gives(200);
        let source = &status.json().unwrap()["sources"]["logs"];
        if source["records"] == records { Ok(()) } else { Err(source.to_string()) }
    });
}

#[test]
fn a_refused_shipper_prints_why() {
    let site = Site::new(PLAN, TOKENS);
    site.append("app.log", lines(0..3));
    let server = site.serve();
    for (stream, token, cause) in [
        ("hits", "", "this stream needs a token"),
        ("hits", "a-guess", "the token is not valid"),
        ("hits", "for-readers", "lacks the `ingest` scope"),
        ("hots", "for-shippers", "unknown stream `hots`: this source feeds only `hits`"),
    ] {
        let mut ship = site.command(&format!("--stream {stream} --state state logs/*"));
        finish(ship.env("BIDTALLY_TOKEN", token), b"").exits(1).says(cause);
    }
    reads(&server, 0);
    site.folder.write("token", "for-shippers\n");
    let _shipper = site.ship("--token-file token logs/*");
    reads(&server, 3);
    assert!(!(server.log() + &site.folder.read("shipper.log")).contains("for-shippers"));
}

#[test]
fn many_shippers_feed_a_public_stream_with_no_token() {
    let site = Site::new(&format!("{PLAN}public = true"), TOKENS);
    let server = site.serve();
    let ship = |index| {
        site.append(&format!("{index}.log"), lines(0..10));
        let arguments = format!("--stream hits --state state{index} logs/{index}.log");
        Shipper::start(&site.folder, &mut site.command(&arguments))
    };
    let _shippers: Vec<_> = (0..5).map(ship).collect();
    reads(&server, 50);
}

#[test]
fn wrong_settings_are_named() {
    let check = |stream_keys: &str, keys: &str| {
        let source = format!("[sources.logs]\ntype = 'zmq'\nstream = 'hits'\n{keys}");
        folder_for(&format!("{PLAN}{stream_keys}\n{source}"), "").bidtally("check -c config.toml")
    };
    for (keys, cause) in [
        ("url = 'tcp://*:5555'", "off loopback, and there is no token"),
        ("url = 'tcp://0.0.0.0:5555'\nsocket = 'pull'", "off loopback, and there is no token"),
        ("url = 'ipc://socket'", "write it like"),
        ("url = 'tcp://logs.example:5555'", "listen on an IP address"),
        ("url = 'tcp://127.0.0.1:5555'\nconnect = true", "only a `pull` or `sub` socket"),
        ("url = 'tcp://127.0.0.1:5555'\ntopics = ['a']", "only a `sub` socket"),
    ] {
        check("", keys).exits(2).says(cause);
    }
    check("public = true", "url = 'tcp://*:5555'").exits(0);
    check(TOKENS, "url = 'tcp://*:5555'").exits(0);

    let site = Site::new(PLAN, "");
    let ship = |rest| finish(&mut site.command(&format!("--stream a --state s {rest}")), b"");
    ship("logs/[").exits(2).says("`logs/[` is no glob");
    ship("--name a/b logs/*").exits(2).says("a shipper's name is");
    ship("--token-file none logs/*").exits(2).says("cannot read the token file none");
    site.folder.bidtally("ship --to host:1 --stream a --state s x").exits(2).says("write it like");
}
