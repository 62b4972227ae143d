//! Tokens, web pages and signed URLs, and that secrets stay secret.

use bidtally_client::http::Call;

use crate::server::*;
use crate::support::{Folder, finish};

const ONE: &str = "{\"site\": \"a\"}";
const NEW_KEY: &str = "hunter2-the-new-key";
const OLD_KEY: &str = "hunter2-the-old-key";

fn tokens() -> String {
    let table = |scope| format!("[[tokens]]\ntoken = 'hunter2-{scope}'\nscopes = ['{scope}']\n");
    ["ingest", "read", "decide", "admin"].map(table).concat()
}

fn signed_hits(keys: &[&str]) -> String {
    format!(
        "{HITS}[streams.hits]\npublic = true\n[signing.hits]\nkeys = {keys:?}\nparams = ['site']\n"
    )
}

fn sign(folder: &Folder, arguments: &str) -> String {
    folder.bidtally(&format!("sign -c config.toml {arguments}")).exits(0).stdout.trim().to_owned()
}

#[test]
fn each_route_takes_only_its_scope_or_admin() {
    let open = "[streams.open]\npublic = true\nfields = { site = 'string' }";
    let folder = folder_for(&format!("{HITS}{open}\n{}", tokens()), "");
    let server = Server::start(&folder);
    for (call, needed) in [
        (server.post("hits", ONE), "ingest"),
        (Call::get(server.stream("hits.gif?site=a")), "ingest"),
        (server.api("GET", "/v1/status"), "read"),
        (server.api("GET", "/v1/streams/hits/rejects"), "read"),
        (server.api("POST", "/v1/flush"), "admin"),
    ] {
        assert_eq!(call.fails(401, "needs a token").header("www-authenticate"), Some("Bearer"));
        for wrong in ["hunter2-admi", "hunter2-admin2", "HUNTER2-ADMIN"] {
            call.clone().token(wrong).fails(401, "not valid");
        }
        call.clone().header("authorization", "Basic hunter2-admin").gives(401);
        for scope in ["ingest", "read", "decide", "admin"] {
            let call = call.clone().header("authorization", &format!("bearer hunter2-{scope}"));
            if scope == needed || scope == "admin" {
                call.gives(200);
            } else {
                call.fails(403, &format!("lacks the `{needed}` scope"));
            }
        }
    }
    assert_eq!(totals(&folder, "sites"), ["a,4"]);

    server.post("open", ONE).gives(200);
    Call::new("HEAD", server.stream("hits")).gives(401);
    server.post("hist", ONE).fails(401, "needs a token");
    server.post("hist", ONE).token("hunter2-ingest").fails(404, "did you mean `hits`?");
    server.api("GET", "/nothing").gives(401);
    server
        .api("GET", "/v1/status")
        .token("hunter2-read")
        .header("host", "tally.example")
        .gives(200);
    for url in [&server.ingest, &server.api] {
        Call::get(format!("{url}/healthz")).gives(200);
        Call::get(format!("{url}/readyz")).gives(200);
    }
}

#[test]
fn a_web_page_cannot_drive_an_api_with_no_token() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for protocol in PROTOCOLS {
        let flush = server.api("POST", "/v1/flush").protocol(protocol);
        flush.clone().header("host", "evil.example").fails(403, "foreign Host");
        flush.clone().header("origin", "https://evil.example").fails(403, "foreign Origin");
        flush.clone().header("origin", &server.api).gives(200);
    }
    server.api("GET", "/v1/status").header("host", "localhost:8081").gives(200);
}

#[test]
fn a_signed_stream_counts_only_what_was_signed() {
    let folder = folder_for(&signed_hits(&[OLD_KEY]), "");
    let server = Server::start(&folder);
    let url = server.stream("hits.gif?site=a%2Bb+100%&slot=${AUCTION_PRICE}");
    let signed = sign(&folder, &url);
    assert!(signed.starts_with(&format!("{url}&_exp=")), "{signed}");
    let signed = signed.replace("${AUCTION_PRICE}", "25");
    for protocol in PROTOCOLS {
        let get = |url: &str| Call::get(url).protocol(protocol);
        get(&signed).gives(200);
        get(&signed.replace("hits.gif", "hits").replace("100%", "1%300%25")).gives(204);
        get(&server.stream("hits.gif?site=a")).fails(403, "only signed URLs");
        get(&signed.replace("%2B", "+")).fails(403, "does not match");
        get(&format!("{signed}&%73ite=b")).fails(403, "`site` is repeated");
        get(&format!("{signed}&site[]=b")).fails(403, "spelled");
        get(&sign(&folder, &format!("--for 0s {url}"))).fails(403, "expired");
        let post = Call::post(signed.replace("hits.gif", "hits")).protocol(protocol);
        post.body(ONE).token("anything").fails(403, "needs a token");
    }
    server.flush();
    assert_eq!(totals(&folder, "sites"), ["a+b 100%,4"]);
}

#[test]
fn old_keys_verify_while_listed_and_a_token_needs_no_signature() {
    let old = folder_for(&signed_hits(&[OLD_KEY]), "");
    let path = sign(&old, "/v1/streams/hits?site=a");
    for (keys, status) in [(&[NEW_KEY, OLD_KEY][..], 204), (&[NEW_KEY], 403)] {
        let folder = folder_for(&(signed_hits(keys) + &tokens()), "");
        let server = Server::start(&folder);
        Call::get(format!("{}{path}", server.ingest)).gives(status);
        server.post("hits", ONE).gives(401);
        server.post("hits", ONE).token("hunter2-read").gives(403);
        server.post("hits", ONE).token("hunter2-ingest").gives(200);
        Call::get(server.stream("hits?site=a")).token("hunter2-read").gives(403);
        Call::get(server.stream("hits?site=a")).token("hunter2-ingest").gives(204);
    }
}

#[test]
fn sign_reads_standard_input_and_names_what_it_cannot_sign() {
    let folder = folder_for(&(signed_hits(&[OLD_KEY]) + "[streams.other.fields]\na = 'uint'"), "");
    let input = b"/v1/streams/hits?site=a\r\n\n/v1/streams/hits.gif?site=b\n";
    let output = finish(&mut folder.command("sign -c config.toml -"), input).exits(0).stdout;
    let starts: Vec<_> = output.lines().map(|line| line.split_once("_exp=").unwrap().0).collect();
    assert_eq!(starts, ["/v1/streams/hits?site=a&", "/v1/streams/hits.gif?site=b&"]);
    for (url, message) in [
        ("/v1/streams/hits?site=${SITE}", "`site` holds a macro"),
        ("/v1/streams/hits?site=a#b", "%23"),
        ("/v1/streams/other?a=1", "no `[signing.other]`"),
        ("/v1/streams/nothing", "no stream `nothing`"),
        ("site=a", "must end in /v1/streams/NAME"),
    ] {
        folder.bidtally(&format!("sign -c config.toml {url}")).exits(2).says(message);
    }
}

#[test]
fn no_secret_reaches_the_log_the_data_folder_or_a_reply() {
    let folder = folder_for(&(signed_hits(&[OLD_KEY]) + &tokens()), "");
    let server = Server::start_as(&folder, &mut folder.command("serve -c config.toml --log trace"));
    let signed = sign(&folder, &server.stream("hits?site=a&slot=1"));
    let signature = signed.split_once("_sig=").unwrap().1;
    let calls = [
        Call::get(&signed),
        Call::get(signed.replace("slot=1", "slot=rejected")),
        Call::get(signed.replace("site=a", "site=forged")),
        server.post("hits", ONE),
        server.api("POST", "/v1/flush"),
        server.api("GET", "/"),
        server.api("GET", "/v1/status"),
        server.api("GET", "/v1/streams/hits/rejects"),
    ];
    let mut seen = String::new();
    for token in ["hunter2-wrong", "hunter2-decide", "hunter2-admin"] {
        for call in &calls {
            seen += &format!("{:?}", call.clone().token(token).send().unwrap());
        }
    }
    Call::get(&signed).gives(204);
    server.kill();
    for name in [folder.files("data"), folder.files("out"), vec!["stderr.log".into()]].concat() {
        seen += &String::from_utf8_lossy(&std::fs::read(folder.path(&name)).unwrap());
    }
    for expected in ["site=a&slot=rejected", "site=a&slot=1", "listening"] {
        assert!(seen.contains(expected), "the search missed {expected}");
    }
    assert!(!seen.contains("hunter2") && !seen.contains(signature));
}
