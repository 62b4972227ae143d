//! A pixel's URL that its sender did not escape still brings its event.

use std::net::Shutdown;

use crate::serve_wire::{Wire, post_head};
use crate::server::*;

fn get(query: &[u8]) -> Vec<u8> {
    [b"GET /v1/streams/hits.gif?", query, b" HTTP/1.1\r\nHost: localhost\r\n\r\n"].concat()
}

#[test]
fn a_raw_quote_space_or_latin1_byte_gives_the_same_value_as_its_escape() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let mut http2 = Wire::open(&server.ingest);
    http2.start_http2(&[]);
    let queries = [
        &b"site=my \"best\" <site>&slot=1"[..],
        b"site=my%20%22best%22+%3Csite%3E&slot=1",
        b"site=caf\xe9 \x80",
        b"site=caf\xc3\xa9 \xe2\x82\xac ",
        b"site=caf%C3%A9+%E2%82%AC&unread=\xff\"",
        b"site=caf%E9+%80",
    ];
    for (query, stream) in queries.into_iter().zip((1..).step_by(2)) {
        Wire::open(&server.ingest).send(get(query)).expect(200, "GIF");
        http2.get(stream, &[b"/v1/streams/hits.gif?", query].concat()).expect_data(stream, "GIF");
    }
    let old = b"POST /v1/streams/hits?site=caf\xe9 \x80 HTTP/1.0\r\n\r\n";
    Wire::open(&server.ingest).send(old).expect(204, "");
    server.flush();
    assert_eq!(totals(&folder, "sites"), [r#""my ""best"" <site>",4"#, "café €,9"]);
}

#[test]
fn urls_are_mended_after_any_request_and_bodies_never_are() {
    let folder = folder_for(HITS, "threads = 1");
    let server = Server::start(&folder);
    // Its second line would be a broken record either way, and the reject quotes it as it was sent.
    let body = "{\"site\": \"body\"}\r\n\r\nGET /a b HTTP/1.1\r\n\r\n";
    let chunked = |trailer: &str| {
        let head = "POST /v1/streams/hits HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
        format!("{head}{:x}\r\n{body}\r\n0\r\n{trailer}\r\n", body.len()).into_bytes()
    };
    let padded = |bytes| (post_head(bytes + body.len(), "") + &" ".repeat(bytes) + body).into();
    let pixels = [get(b"site=\xe9 a"), b"\r\nGET /v1/streams/hits?site=\xe9 a HTTP/1.1\n\n".into()];
    let posts = [padded(0), padded(40_000), chunked(""), chunked("A: b\r\n")];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        let pair = |_| [&posts[rng.usize(..4)][..], &pixels[rng.usize(..2)]].concat();
        let bytes: Vec<u8> = (0..4).flat_map(pair).collect();
        let (mut wire, mut rest) = (Wire::open(&server.ingest), &bytes[..]);
        while !rest.is_empty() {
            let len = rng.choice([1, 2, 7, 90, 20_000]).unwrap().min(rest.len());
            wire.send(rest.split_off(..len).unwrap());
        }
        wire.0.shutdown(Shutdown::Write).unwrap();
        for _ in 0..4 {
            wire.expect(200, r#""accepted":1"#);
            assert!(matches!(wire.reply().0, 200 | 204));
        }
        wire.expect_close();
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["body,100", "é a,100"]);
    let rejects = server.api("GET", "/v1/streams/hits/rejects").gives(200).json().unwrap();
    let rejects = rejects["rejects"].as_array().unwrap();
    assert_eq!(rejects.len(), 100);
    assert!(rejects.iter().all(|it| it["record"].as_str().unwrap().contains("GET /a b HTTP")));
}

#[test]
fn a_signed_url_passes_with_its_escapes_undone() {
    let signing = "[signing.hits]\nkeys = ['0123456789abcdef']\nparams = ['site']\n";
    let folder = folder_for(&format!("{HITS}[streams.hits]\npublic = true\n{signing}"), "");
    let server = Server::start(&folder);
    for (signed, sent, status) in [
        ("a%20b", &b"a b&title=\"\xe9\""[..], 200),
        ("%3C%C3%A9%3E", b"<\xe9>", 200),
        ("%3C%E9%3E", b"<\xe9>", 200),
        ("%3C%C3%A9%3E", b"<\xe8>", 403),
        ("%C3%A9", "Ã©".as_bytes(), 403),
    ] {
        let url = folder.bidtally(&format!("sign -c config.toml /v1/streams/hits?site={signed}"));
        let url = url.exits(0).stdout.trim().to_owned();
        let query = [b"site=", sent, &url.as_bytes()[url.find('&').unwrap()..]].concat();
        Wire::open(&server.ingest).send(get(&query)).expect(status, "");
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["<é>,2", "a b,1"]);
}
