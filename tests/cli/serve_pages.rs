//! What the pages of other sites may send. The console's tests try the same in a real browser.

use bidtally_client::http::Call;

use crate::books::LEDGER;
use crate::server::*;

const PAGE: &str = "https://news.example";
const OPEN: &str = "[streams.open]\npublic = true\nfields = { slot = 'uint' }\n";

fn preflight(server: &Server, stream: &str) -> Call {
    Call::new("OPTIONS", server.stream(stream))
        .header("origin", PAGE)
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "content-type,idempotency-key")
}

#[test]
fn only_a_public_stream_answers_preflights_and_shares_its_replies() {
    let token = "[[tokens]]\ntoken = 'a-token'\nscopes = ['admin']\n";
    for (tokens, refusal) in [("", 403), (token, 401)] {
        let folder = folder_for(&format!("{HITS}{OPEN}{tokens}"), "");
        let server = Server::start(&folder);
        for protocol in PROTOCOLS {
            let asked = preflight(&server, "open").protocol(protocol).gives(204);
            let allowed = asked.header("access-control-allow-headers");
            assert_eq!(allowed, Some("content-type,idempotency-key"));
            let send = |call: Call| call.protocol(protocol).header("origin", PAGE);
            for reply in [
                asked,
                send(server.post("open", "{}")).gives(200),
                send(Call::get(server.stream("open.gif?slot=1"))).gives(200),
                send(server.post("open", r#"{"slot": "x"}"#)).gives(400),
                send(server.post("open", "{}").header("content-encoding", "br")).gives(415),
            ] {
                assert_eq!(reply.header("access-control-allow-origin"), Some(PAGE));
                assert_eq!(reply.header("access-control-allow-credentials"), Some("true"));
            }
            for reply in [
                preflight(&server, "hits").protocol(protocol).gives(refusal),
                send(server.post("hits", "{}")).gives(refusal),
                server.post("open", "{}").protocol(protocol).gives(200),
            ] {
                assert_eq!(reply.header("access-control-allow-origin"), None);
            }
        }
    }
}

#[test]
fn with_no_token_a_stream_that_is_not_public_refuses_only_foreign_pages() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let browser = ("user-agent", "Mozilla/5.0");
    for (headers, foreign) in [
        (&[("origin", PAGE)][..], Some("Origin")),
        (&[("origin", "null")], Some("Origin")),
        (&[("sec-fetch-site", "cross-site")], Some("Sec-Fetch-Site")),
        (&[("sec-fetch-site", "same-site")], Some("Sec-Fetch-Site")),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate")], Some("Sec-Fetch")),
        (&[("host", "news.example"), ("origin", "http://news.example")], Some("Host")),
        (&[("host", "news.example"), browser], Some("Host")),
        (&[("sec-fetch-site", "none"), browser], None),
        (&[("sec-fetch-site", "same-origin"), ("origin", &server.ingest), browser], None),
        (&[("sec-fetch-mode", "cors"), ("user-agent", "node")], None),
        (&[("host", "tally.internal")], None),
    ] {
        let site = if foreign.is_some() { "foreign" } else { "own" };
        let pixel = Call::get(server.stream(&format!("hits.gif?site={site}")));
        for call in [pixel, server.post("hits", format!(r#"{{"site": "{site}"}}"#))] {
            for protocol in PROTOCOLS {
                let call = call.clone().protocol(protocol);
                let call =
                    headers.iter().fold(call, |call, (name, value)| call.header(name, value));
                match foreign {
                    Some(header) => call.fails(403, &format!("foreign {header}")),
                    None => call.gives(200),
                };
            }
        }
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["own,16"]);
}

#[test]
fn with_no_token_every_route_of_the_api_refuses_foreign_pages_but_a_link_works() {
    let folder = folder_for(LEDGER, "");
    let server = Server::start(&folder);
    let index = server.api("GET", "/").gives(200).json().unwrap();
    let routes = index["routes"].as_object().unwrap().keys();
    for route in routes.filter(|route| !route.ends_with('z')) {
        let (method, path) = route.split_once(' ').unwrap();
        let call = || server.api(method, path);
        call().header("origin", PAGE).fails(403, "foreign Origin");
        let foreign = call().header("sec-fetch-site", "cross-site");
        foreign.fails(403, "foreign Sec-Fetch-Site");
        let followed = foreign.header("sec-fetch-mode", "navigate").send().unwrap();
        assert_eq!(followed.status == 403, method != "GET", "{route}");
    }
}
