//! SIGHUP takes up a new config, or keeps the old one, and no request notices.

use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::books::*;
use crate::monitoring::sample;
use crate::serve_wire::{DATA, END_HEADERS, END_STREAM, HEADERS, Wire, post_head};
use crate::server::*;
use crate::support::Folder;

const HIT: &str = r#"{"site": "a", "slot": 7}"#;
const SLOTS: &str = "[rollups.slots]\nstream = 'hits'\nkeys = ['slot']\n";
/// Put first, it gives the other streams new numbers.
const FIRST: &str = "[streams.first.fields]\nn = 'uint'\n";
const TOKEN: &str = "a-token-that-stays-the-same";

impl Server<'_> {
    /// Returns once the reload is over, with the cause if it was refused.
    #[track_caller]
    pub fn hang_up(&self) -> Option<String> {
        let look = || self.api("GET", "/v1/status").token(TOKEN).gives(200).json().unwrap();
        let before = look()["reloads"].take();
        self.signal(Signal::HUP);
        let mut reloads = Value::Null;
        wait_until("the reload is over", || {
            reloads = look()["reloads"].take();
            reloads != before
        });
        reloads["error"].as_str().map(str::to_owned)
    }
}

#[track_caller]
fn reload(server: &Server, folder: &Folder, config: &str) -> Option<String> {
    folder.write("config.toml", config);
    server.hang_up()
}

fn request(method_and_path: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "{method_and_path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

/// Ends the senders even if the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn senders_bidders_and_readers_keep_their_connections_through_many_reloads() {
    let hits = &HITS[HITS.find("[streams").unwrap()..];
    let folder = folder_for(&format!("{LEDGER}\n{hits}"), "threads = 2");
    let plain = folder.read("config.toml");
    let wider = format!("{FIRST}{SLOTS}{plain}");
    let server = Server::with_campaign(&folder, json!({}));
    assert_eq!(server.hold("held", "d", "2")["held"], true);
    let keyed = server.post("hits", r#"{"site": "keyed"}"#).header("Idempotency-Key", "k");
    keyed.gives(200);

    let (is_done, answered) = (AtomicBool::new(false), [const { AtomicU64::new(0) }; 6]);
    let question = r#"{"candidates": [{"campaign": "c1", "price": "1"}]}"#;
    // No client tries again, and each has one connection.
    let client = |which: usize| {
        let mut wire = Wire::open(if which < 3 { &server.ingest } else { &server.api });
        for turn in (0..1_000_000).take_while(|_| !is_done.load(Relaxed)) {
            let (request, sign) = match which {
                0 | 1 => (request("POST /v1/streams/hits", HIT), r#""accepted":1"#),
                2 => {
                    let shown = lines([impression(turn, "1")]);
                    (request("POST /v1/streams/events", &shown), r#""accepted":1"#)
                }
                3 => (request("POST /v1/decide", question), "true"),
                4 => (request("GET /v1/rollups/sites", ""), "keyed"),
                _ => (request("POST /v1/flush", ""), "flushed"),
            };
            wire.send(request).expect(200, sign);
            answered[which].fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let _end = SetOnDrop(&is_done);
        let clients: Vec<_> = (0..6).map(|which| scope.spawn(move || client(which))).collect();
        for config in [&wider, &plain].repeat(5) {
            assert_eq!(reload(&server, &folder, config), None);
            server.post("first", "{}").gives(if *config == wider { 200 } else { 404 });
            let before = answered.each_ref().map(|count| count.load(Relaxed));
            wait_until("every client has been answered again", || {
                assert!(!clients.iter().any(|client| client.is_finished()), "{}", server.log());
                answered.iter().zip(before).all(|(count, before)| count.load(Relaxed) > before)
            });
        }
    });

    let [first, second, shown, ..] = answered.map(AtomicU64::into_inner);
    assert_eq!(keyed.gives(200).header("idempotent-replayed"), Some("true"));
    let stream = &server.get("status")["streams"]["hits"];
    assert_has(stream, json!({ "accepted": first + second + 1, "refused_requests": 0 }));
    assert_ne!(server.get("campaigns/c1")["held"], "0");
    server.kill();

    let server = Server::start(&folder);
    server.flush();
    server.has_totals(json!({ "impressions": shown }));
    assert_eq!(spend_by_campaign(&folder.rows("out/spend"))["c1"].0, shown);
    assert_eq!(totals(&folder, "sites"), [format!("a,{}", first + second), "keyed,1".into()]);
}

#[test]
fn a_body_that_began_under_one_config_is_counted_under_the_next() {
    let folder = folder_for(HITS, "threads = 1");
    let server = Server::start(&folder);
    server.post("hits", HIT).gives(200);
    server.post("hits", r#"{"slot": "x"}"#).gives(400);
    let mut slow = Wire::begin_post(&server.ingest, HIT.len());
    let mut http2 = Wire::open(&server.ingest);
    http2.start_http2(&[]).post_headers(1).ping();

    let more = "[sinks.more]\ntype = 'files'\nurl = 'more'\n";
    let config = format!("{FIRST}{SLOTS}{more}{}", folder.read("config.toml"));
    assert_eq!(reload(&server, &folder, &config), None);
    let changes = "it adds the stream first, the rollup slots, the sink more\n";
    assert!(server.log().contains(changes), "{}", server.log());
    slow.send(HIT).expect(200, r#""accepted":1"#);
    slow.send(post_head(HIT.len(), "") + HIT).expect(200, r#""accepted":1"#);
    http2.frame(DATA, END_STREAM, 1, HIT.as_bytes()).expect_data(1, r#""accepted":1"#);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,4"]);
    assert_eq!(totals(&folder, "slots"), ["7,3"]);
    assert_eq!(folder.rows("more/sites"), folder.rows("out/sites"));
    assert_eq!(server.get("streams/hits/rejects")["rejects"].as_array().unwrap().len(), 1);
    server.terminate();
}

#[test]
fn a_bad_config_leaves_the_old_one_running() {
    let folder = folder_for(HITS, "threads = 1");
    let good = folder.read("config.toml");
    let server = Server::start(&folder);
    server.post("hits", HIT).gives(200);
    let bad = [
        ("[server".to_owned(), "invalid TOML"),
        (good.replace("rollups.sites", "rollups.new").replace(r#""out""#, "'new'"), "would leave"),
        (good.replace("keys", "kees"), "unknown key `kees`"),
        (good.replace(r#""files""#, r#""flies""#), "flies"),
        (good.replace(r#"["site"]"#, "['slot']"), "give the changed rollup a new name"),
        (good.replace("threads = 1", "threads = 2"), "`threads` takes a restart"),
        (good.replace(r#""out""#, "'${BIDTALLY_TEST_NOT_SET}'"), "BIDTALLY_TEST_NOT_SET"),
    ];
    let failed = || sample(&server.api("GET", "/metrics").gives(200).text(), "reload_failing");
    for (config, cause) in &bad {
        let said = reload(&server, &folder, &format!("{FIRST}{config}")).unwrap();
        assert!(said.contains(cause) && server.log().contains(cause), "{said}");
        assert_eq!(failed(), Some(1.0));
        server.post("hits", HIT).gives(200);
        server.post("first", "{}").gives(404);
    }
    assert!(reload(&server, &folder, "\n[[[").unwrap().starts_with("config.toml:2:"));
    let status = folder.bidtally(&format!("status --api {}", server.api)).exits(1);
    assert!(status.stdout.contains("the last reload was refused"), "{}", status.stdout);
    std::fs::remove_file(folder.path("config.toml")).unwrap();
    assert!(server.hang_up().unwrap().contains("cannot read the config"));
    assert_eq!((reload(&server, &folder, &good), failed()), (None, Some(0.0)));
    server.flush();
    assert_eq!(totals(&folder, "sites"), [format!("a,{}", bad.len() + 1)]);
}

#[test]
fn a_config_that_only_the_stored_books_refuse_is_rolled_back() {
    let folder = folder_for(LEDGER, "threads = 1");
    let dollars = folder.read("config.toml");
    let server = Server::with_campaign(&folder, json!({}));
    server.book([impression("a", "2")]);
    let francs = dollars.replace(r#"currency = "USD""#, "currency = 'CHF'");
    assert!(reload(&server, &folder, &francs).unwrap().contains("kept in USD"));

    let bare = folder_for(HITS, "threads = 1").read("config.toml");
    assert_eq!(reload(&server, &folder, &bare), None);
    assert!(reload(&server, &folder, &francs).unwrap().contains("kept in USD"));
    server.post("hits", HIT).gives(200);
    assert_eq!(reload(&server, &folder, &dollars), None);
    server.book([impression("a", "2"), impression("b", "2")]);
    server.has_totals(json!({ "impressions": 2, "spend": "0.004" }));
    server.terminate();
}

#[test]
fn a_token_is_withdrawn_from_open_connections_with_no_pause() {
    let token = |text: &str| format!("[[tokens]]\ntoken = '{text}'\nscopes = ['admin']\n");
    let (old, new) = ("the-token-that-has-leaked", "the-token-that-replaces-it");
    let folder = folder_for(&format!("{}{}{HITS}", token(TOKEN), token(old)), "threads = 1");
    let server = Server::start(&folder);
    let (mut sender, mut reader) = (Wire::open(&server.ingest), Wire::open(&server.api));
    let mut try_with = |token: &str| {
        let header = format!("Authorization: Bearer {token}\r\n");
        let read = format!("GET /v1/rollups HTTP/1.1\r\nHost: localhost\r\n{header}\r\n");
        let send = format!("GET /v1/streams/hits?site=a HTTP/1.1\r\nHost: a\r\n{header}\r\n");
        [sender.send(send).reply().0, reader.send(read).reply().0]
    };
    assert_eq!([old, new].map(&mut try_with), [[204, 200], [401, 401]]);
    assert_eq!(reload(&server, &folder, &folder.read("config.toml").replace(old, new)), None);
    assert_eq!([old, new].map(&mut try_with), [[401, 401], [204, 200]]);
    assert!(!server.log().contains("requests waited"), "{}", server.log());
}

#[test]
fn a_sink_that_hangs_is_replaced_and_a_source_goes_on_where_it_was() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = "[sources.drop]\ntype = 'files'\nurl = 'in'\nstream = 'hits'\nsettle = '0s'\n";
    let good = folder_for(&format!("{source}{HITS}"), "threads = 1").read("config.toml");
    let folder = Folder::with_config(&good.replace(r#""out""#, "'s3://bucket/out'"));
    folder.write("in/1.json", HIT);
    let mut command = folder.command("serve -c config.toml");
    command.envs([
        ("AWS_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()).as_str()),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let server = Server::start_as(&folder, &mut command);
    let has_read = |records: u64| {
        let accepted = || server.get("status")["streams"]["hits"]["accepted"].take();
        wait_until("the source has read", || accepted() == records);
    };
    has_read(1);
    let mut flush = Wire::open(&server.api);
    flush.start_http2(&[]).frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        1,
        b"\x83\x86\x04\x09/v1/flush\x01\x09localhost",
    );
    let _stuck = silent.accept().unwrap();

    assert_eq!(reload(&server, &folder, &good), None);
    flush.expect_data(1, "flushed");
    assert_eq!(totals(&folder, "sites"), ["a,1"]);
    folder.write("next", HIT);
    std::fs::rename(folder.path("next"), folder.path("in/2.json")).unwrap();
    has_read(2);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,2"]);
    server.terminate();
}
