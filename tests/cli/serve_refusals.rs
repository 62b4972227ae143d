//! A request that is refused whole shows in the metrics, the API and `bidtally status`.

use bidtally_client::http::{Call, Protocol};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::monitoring::sample;
use crate::serve_wire::*;
use crate::server::*;

const CSV: &str = "[streams.rows]\nformat = 'csv'\n[streams.rows.fields]\nsite = 'string'\n";
const READER: &str = "hunter2-read";

fn refusals(server: &Server, path: &str) -> Vec<Value> {
    let reply = server.api("GET", path).token(READER).gives(200).json().unwrap();
    reply["refusals"].as_array().unwrap().clone()
}

/// Each as `STATUS STREAM REQUEST`, oldest first.
fn outlines(refusals: &[Value]) -> Vec<String> {
    let outline = |it: &Value| {
        let (stream, request) = (it["stream"].as_str(), it["request"].as_str().unwrap());
        format!("{} {} {request}", it["status"], stream.unwrap_or("-")).trim().to_owned()
    };
    refusals.iter().rev().map(outline).collect()
}

#[track_caller]
fn assert_samples(server: &Server, expected: &[(&str, u32)]) {
    let page = server.api("GET", "/metrics").token(READER).gives(200).text().into_owned();
    for (series, count) in expected {
        assert_eq!(sample(&page, series), Some(f64::from(*count)), "{series} in:\n{page}");
    }
}

#[test]
fn each_kind_of_refusal_is_counted_and_kept_in_both_protocols() {
    let folder = folder_for(&format!("{HITS}{CSV}"), "max_body = '1KiB'");
    for protocol in PROTOCOLS {
        let server = Server::start(&folder);
        let send = |call: Call, status| call.protocol(protocol).gives(status);
        send(server.post("hits", "{}"), 200);
        send(Call::get(server.stream("hits?site=a")), 204);
        send(Call::get(server.stream("hits?slot=rejected")), 400);
        send(server.post("hits", "{}").header("content-encoding", "gzip"), 400);
        send(server.post("rows", "wrong,header\na,b\n"), 400);
        send(server.post("hits", " ".repeat(1025)), 413);
        send(Call::new("PUT", server.stream("hits")), 405);
        let pixel = Call::get(server.stream("hist.gif?site=a&slot=1"));
        send(pixel.header("referer", "https://news.example/story?user=7"), 404);
        send(Call::get(format!("{}/pixel.gif?site=a", server.ingest)), 404);
        send(server.api("GET", "/v1/streams/hits.gif?site=a"), 404);
        send(server.api("GET", "/v1/streams/hist/rejects"), 404);

        let all = refusals(&server, "/v1/refusals");
        assert_eq!(
            outlines(&all),
            [
                "400 hits POST /v1/streams/hits",
                "400 rows POST /v1/streams/rows",
                "413 hits POST /v1/streams/hits",
                "405 hits PUT /v1/streams/hits",
                "404 - GET /v1/streams/hist.gif?site=…&slot=…",
                "404 - GET /pixel.gif?site=…",
                "404 hits GET /v1/streams/hits.gif?site=…",
            ]
        );
        assert_eq!(all[2]["reason"], "unknown stream `hist`; did you mean `hits`?");
        assert_eq!(all[2]["origin"], "https://news.example");
        assert_eq!(refusals(&server, "/v1/streams/rows/rejects"), [all[5].clone()]);
        assert_samples(
            &server,
            &[
                (r#"replies_total{listener="ingest",status="200"}"#, 1),
                (r#"replies_total{listener="ingest",status="204"}"#, 1),
                (r#"replies_total{listener="ingest",status="400"}"#, 3),
                (r#"replies_total{listener="ingest",status="404"}"#, 2),
                (r#"replies_total{listener="ingest",status="405"}"#, 1),
                (r#"replies_total{listener="ingest",status="413"}"#, 1),
                (r#"replies_total{listener="api",status="404"}"#, 2),
                (r#"requests_refused_total{stream="hits"}"#, 4),
                (r#"requests_refused_total{stream="rows"}"#, 1),
                (r#"requests_misdirected_total{cause="unknown_stream"}"#, 1),
                (r#"requests_misdirected_total{cause="unknown_route"}"#, 1),
            ],
        );
        let said = folder.bidtally(&format!("status --api {}", server.api)).exits(0).stdout;
        for text in [
            "hits    2         0         1         4\n",
            "did you mean `hits`?",
            "but it has refused requests",
        ] {
            assert!(said.contains(text), "{text:?} is not in:\n{said}");
        }
    }
}

#[test]
fn requests_that_cannot_be_parsed_are_counted_too() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let cookie = "a".repeat(20_000);
    let mut expected = Vec::new();
    let mut shows = |outline: &'static str| {
        expected.push(outline);
        wait_until(outline, || refusals(&server, "/v1/refusals").len() >= expected.len());
        assert_eq!(outlines(&refusals(&server, "/v1/refusals")), expected);
    };
    for (request, status, outline) in [
        (
            format!("GET /v1/streams/hits.gif?site=a HTTP/1.1\r\nCookie: {cookie}{cookie}\r\n\r\n"),
            431,
            "431 hits GET /v1/streams/hits.gif?site=…",
        ),
        (
            format!("GET /v1/streams/hits?site={cookie}{cookie} HTTP/1.1\r\n\r\n"),
            431,
            "431 hits GET /v1/streams/hits?site=…",
        ),
        (post_head(2, "Content-Length: 3\r\n"), 400, "400 hits POST /v1/streams/hits"),
        ("GET /v1/streams/hits?site=a\r\n\r\n".into(), 400, "400 hits GET /v1/streams/hits?site=…"),
        ("\x16\x03\x01 as TLS starts".into(), 400, "400 -"),
    ] {
        // The connection stays open, and the refusal must not wait for its end.
        let mut wire = Wire::open(&server.ingest);
        wire.send(request).expect(status, "");
        shows(outline);
    }
    assert!(refusals(&server, "/v1/refusals")[0]["reason"].as_str().unwrap().contains("no TLS"));

    let mut wire = Wire::open(&server.ingest);
    wire.start_http2(&[]).get(1, b"/v1/streams/hits?site=a\r\nb").next_frame(RESET, 1);
    shows("400 -");
    wire.get(3, b"/v1/streams/hits.gif?site=a").expect_data(3, "GIF");
    wire.frame(HEADERS, END_HEADERS, 5, b"\xff").expect_close();
    shows("400 -");
    let large = server.post("hits", "{}").header("cookie", &cookie).protocol(Protocol::Http2);
    large.gives(431);
    shows("431 -");
    assert_samples(
        &server,
        &[
            (r#"replies_total{listener="ingest",status="400"}"#, 5),
            (r#"replies_total{listener="ingest",status="431"}"#, 3),
        ],
    );
}

#[test]
fn what_browsers_and_probes_ask_of_any_host_raises_no_alarm() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for url in [&server.ingest, &server.api] {
        for path in ["/favicon.ico", "/robots.txt", "/apple-touch-icon-precomposed.png"] {
            Call::get(format!("{url}{path}")).gives(404);
        }
    }
    Call::get(format!("{}/", server.ingest)).gives(404);
    Call::post(format!("{}/readyz", server.ingest)).gives(405);
    let http = &server.api("GET", "/v1/status").gives(200).json().unwrap()["http"];
    assert_eq!(http["replies"]["ingest"], json!({ "200": 0, "204": 0, "404": 4 }));
    assert_eq!(http["misdirected"], json!({ "unknown_route": 0, "unknown_stream": 0 }));
    let said = folder.bidtally(&format!("status --api {}", server.api)).exits(0).stdout;
    assert!(said.ends_with("\nnothing is wrong\n"), "{said}");
}

#[test]
fn a_flood_of_one_kind_hides_no_other_and_a_reload_forgets_nothing() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    Call::new("PUT", server.stream("hits")).gives(405);
    let mut wire = Wire::open(&server.ingest);
    for number in 0..150 {
        wire.send(format!("GET /v1/streams/rows?n{number}=1 HTTP/1.1\r\n\r\n")).expect(404, "");
    }
    folder.write("config.toml", CSV.to_owned() + &folder.read("config.toml"));
    server.signal(Signal::HUP);
    let rows = server.api("GET", "/v1/streams/rows/rejects");
    wait_until("the stream is there", || rows.send().is_ok_and(|reply| reply.status == 200));
    Call::new("PUT", server.stream("rows")).gives(405);

    let kept = outlines(&refusals(&server, "/v1/refusals"));
    assert_eq!(kept[..2], ["405 hits PUT /v1/streams/hits", "404 - GET /v1/streams/rows?n50=…"]);
    assert_eq!(kept[101..], ["405 rows PUT /v1/streams/rows"]);
    assert_samples(&server, &[(r#"requests_misdirected_total{cause="unknown_stream"}"#, 150)]);
}

#[test]
fn refusals_hold_no_secret_and_only_readers_see_them() {
    let folder = folder_for(
        &format!(
            "{HITS}{CSV}[streams.hits]\npublic = true\n\
             [signing.hits]\nkeys = ['hunter2-a-signing-key']\nparams = ['site']\n\
             [[tokens]]\ntoken = '{READER}'\nscopes = ['read']\n\
             [[tokens]]\ntoken = 'hunter2-ingest'\nscopes = ['ingest']\n"
        ),
        "",
    );
    let server = Server::start(&folder);
    let signed = folder.bidtally(&format!("sign -c config.toml {}", server.stream("hits?site=a")));
    let signed = signed.exits(0).stdout.trim().to_owned();
    let signature = signed.split_once("_sig=").unwrap().1;
    let calls = [
        Call::get(signed.replace("site=a", "site=b")),
        Call::get(signed.replace("hits", "hist")),
        Call::get(signed.replace('&', "&%2338;")),
        Call::get(signed.replace('&', "%26").replace('=', "%3D")),
        Call::get(signed.replace('?', "&")).token("hunter2-ingest"),
        Call::get(server.stream(&format!("hits/{signature}"))),
        Call::get(server.stream("rows?token=hunter2-ingest&hunter2-a-signing-key")),
        Call::get(server.stream("hunter2-ingest")).token("hunter2-ingest"),
        server.post("rows", "site\na").token("hunter2-wrong").header("referer", &signed),
    ];
    for call in &calls {
        assert!(matches!(call.send().unwrap().status, 401 | 403 | 404));
    }
    let kept = refusals(&server, "/v1/refusals");
    let text = json!(kept).to_string();
    assert_eq!(kept.len(), calls.len());
    assert!(!text.contains("hunter2") && !text.contains(&signature[..12]), "{text}");
    assert!(kept[7]["reason"].as_str().unwrap().starts_with("no stream has this URL"), "{text}");
    server.api("GET", "/v1/refusals").gives(401);
    server.api("GET", "/v1/refusals").token("hunter2-ingest").gives(403);
}
