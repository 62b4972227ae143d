//! Records that are posted as a query string with no body, or as a form.

use bidtally_client::http::Call;

use crate::server::*;

const FORM: &str = "application/x-www-form-urlencoded";

pub fn form(url: impl Into<String>, body: &str) -> Call {
    Call::post(url).header("content-type", FORM).body(body)
}

#[test]
fn a_post_with_a_query_and_no_body_is_the_get() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for protocol in PROTOCOLS {
        let post = |rest| Call::post(server.stream(rest)).protocol(protocol);
        post("hits?site=a").gives(204);
        post("hits?site=a").header("content-type", FORM).gives(204);
        assert_eq!(post("hits.gif?site=a").gives(200).header("content-type"), Some("image/gif"));
        post("hits?slot=x").fails(400, "slot: expected uint");
        assert_eq!(counts(&post("hits").gives(200)), [0, 0, 0]);
        post("hits?site=a").body(r#"{"site": "b"}"#).gives(200);
        post("hits.gif").body(r#"{"site": "b"}"#).fails(400, "a query or a form");
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a,6", "b,2"]);
}

#[test]
fn a_body_is_a_form_if_it_is_labelled_so_and_is_not_in_the_streams_format() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let url = server.stream("hits");
    for protocol in PROTOCOLS {
        let reply = form(&url, "slot=1&site=a+%26+b\r\n").protocol(protocol).gives(200);
        assert_eq!(counts(&reply), [1, 0, 0]);
    }
    let with_charset = format!("{};charset=UTF-8", FORM.to_uppercase());
    Call::post(&url).header("content-type", &with_charset).body("site=c").gives(200);
    form(format!("{url}?site=c"), "slot=2").gives(200);
    form(format!("{url}?site=other"), "site=c").gives(200);
    form(&url, r#"{"site": "x=1&site=json"}"#).gives(200);

    form(&url, "slot=x").fails(400, "slot: expected uint");
    for broken in ["nonsense", "a=1", r#"'{"url": "?a=1&site=b"}'"#] {
        form(&url, broken).fails(400, "every record was rejected");
    }
    Call::post(&url).body("site=unlabelled").fails(400, "every record was rejected");
    server.kill();
    let server = Server::start(&folder);
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a & b,2", "c,3", "x=1&site=json,1"]);
}
