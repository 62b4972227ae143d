//! Logins with tokens, and the rights that a user needs, on a broker that has ACLs.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bidtally_testbed::{PASSWORD, Service, USER, output, python};
use serde_json::json;

use super::broker::Broker;
use crate::books::{LEDGER, event};
use crate::cluster::harness::{BOTH, Cluster};
use crate::connect::mock::{Mock, response};
use crate::connect::streaming::*;
use crate::connect::suite::{WRONG_PASSWORD, eventually};
use crate::server::{Expect, HITS, Server, folder_for, wait_until};
use crate::support::{Folder, finish};

static GUARDED: LazyLock<Broker> =
    LazyLock::new(|| Broker::on(Service::start_guarded_kafka().unwrap()));
const CHECK: &str = "check -c config.toml --connect";

fn tls_address() -> String {
    format!("127.0.0.1:{}", GUARDED.service.tls_port().unwrap())
}

fn tls_keys() -> String {
    format!("tls_ca = '{}'", GUARDED.service.ca_file().unwrap().display())
}

fn table(topic: &str, login: &str) -> String {
    format!("type = 'kafka'\nurl = 'kafka://{}/{topic}'\n{}\n{login}", tls_address(), tls_keys())
}

/// An unsigned JWT that expires some seconds from now.
fn jwt(seconds: i64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().cast_signed();
    let parts = [json!({ "alg": "none" }), json!({ "sub": "bearer", "exp": now + seconds })];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

/// A token endpoint, and the keys that use it. It fails while `is_down` is set.
fn issuer(token_seconds: i64, is_down: Arc<AtomicBool>) -> (Mock, String) {
    let login = format!("Basic {}", STANDARD.encode(format!("{USER}:{PASSWORD}")));
    let issuer = Mock::start(move |request| {
        let form = [request.field("grant_type"), request.field("scope")];
        if is_down.load(SeqCst) {
            response(503, "", "down")
        } else if request.header("authorization") != login || form != ["client_credentials", "a b"]
        {
            response(401, "", r#"{"error": "invalid_client"}"#)
        } else {
            response(200, "", json!({ "access_token": jwt(token_seconds) }).to_string())
        }
    });
    let keys = format!(
        "sasl = 'oauthbearer'\noauth_token_url = '{}'\noauth_client_id = '{USER}'\n\
         oauth_client_secret = '{PASSWORD}'\noauth_scope = 'a b'",
        issuer.url
    );
    (issuer, keys)
}

#[test]
fn tokens_are_renewed_and_outlast_an_outage_of_their_issuer() {
    let (input, written) = (&GUARDED.new_topic(1), &GUARDED.new_topic(1));
    let is_down = Arc::new(AtomicBool::new(false));
    let (_issuer, login) = issuer(10, is_down.clone());
    let login = format!("{login}\noauth_extensions.logicalCluster = 'lkc-1'");
    let (source, sink) = (table(input, &login), table(written, &login));

    let wrong = folder_with_source(&source.replace(PASSWORD, WRONG_PASSWORD)).bidtally(CHECK);
    let wrong = wrong.exits(1).says("401 Unauthorized: invalid_client");
    assert!(!wrong.stderr.contains(WRONG_PASSWORD));

    let folder = folder_with_source(&format!("{source}\n[sinks.topic]\n{sink}"));
    let server = Server::start(&folder);
    GUARDED.produce(input, 0, &hits("first", 2));
    expect_totals(&folder, &server, &["first,2"]);
    assert!(GUARDED.service.log().contains("extension logicalCluster=lkc-1"));

    // The source fails only once its token has expired, so all that follows is under new ones.
    is_down.store(true, SeqCst);
    expect_error(&server, "`oauth_token_url`: 503 Service Unavailable");
    is_down.store(false, SeqCst);
    GUARDED.produce(input, 0, &hits("second", 3));
    wait_until("the sink has the second row", || {
        server.api("POST", "/v1/flush").send().ok();
        GUARDED.read(written).iter().any(|(_, row)| row["site"] == "second")
    });
    expect_totals(&folder, &server, &["first,2", "second,3"]);
}

#[test]
fn a_token_file_is_read_again_when_it_changes() {
    let topic = &GUARDED.new_topic(1);
    GUARDED.produce(topic, 0, &hits("a", 2));
    let folder =
        folder_with_source(&table(topic, "sasl = 'oauthbearer'\noauth_token_file = 'jwt'"));
    folder.bidtally(CHECK).exits(1).says("jwt: No such file");
    folder.write("jwt", jwt(-5));
    let server = Server::start(&folder);
    expect_error(&server, "the token has expired");
    folder.write("jwt", jwt(600) + "\n");
    expect_totals(&folder, &server, &["a,2"]);
}

#[test]
fn a_cluster_logs_in_with_tokens() {
    let (_issuer, login) = issuer(600, Arc::default());
    let mut cluster = Cluster::on(&tls_address(), HITS);
    cluster.keys = format!("{}\n{login}", tls_keys());
    let node = cluster.start("a", BOTH);
    cluster.wait_until_serving(&[&node]);
    node.post("hits", r#"{"site": "x"}"#).gives(200);
    node.flush();
    assert_eq!(cluster.totals("sites"), ["x,1"]);
}

/// Prints the query of the URL in its argument as AWS's own library signs it, and then as it is.
const SIGN_AGAIN: &str = "
import sys, urllib.parse as parse
from botocore import auth, awsrequest, credentials
url, *keys = sys.argv[1:]
query = dict(parse.parse_qsl(parse.urlparse(url).query))
signer = auth.SigV4QueryAuth(credentials.Credentials(*keys), 'kafka-cluster', 'eu-west-1', 900)
request = awsrequest.AWSRequest('GET', 'https://kafka.eu-west-1.amazonaws.com/', params={'Action': 'kafka-cluster:Connect'})
request.context['timestamp'] = query['X-Amz-Date']
signer._modify_request_before_signing(request)
text = signer.string_to_sign(request, signer.canonical_request(request))
signer._inject_signature_to_request(request, signer.signature(text, request))
del query['User-Agent']
print(sorted(parse.parse_qsl(parse.urlparse(request.url).query)))
print(sorted(query.items()))
";

#[test]
fn tokens_for_msk_are_signed_as_aws_signs_them() {
    let topic = &GUARDED.new_topic(1);
    let check = |keys: &str, variables: &[(&str, &str)]| {
        let folder = folder_with_source(&table(topic, &format!("sasl = 'aws-msk-iam'\n{keys}")));
        let mut command = folder.command(CHECK);
        command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
        finish(command.envs(variables.iter().copied()), b"")
    };
    let assert_signed_with = |keys: &[&str]| {
        let log = GUARDED.service.log();
        let url = log.lines().rev().find_map(|line| line.strip_prefix("signed URL ")).unwrap();
        assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/?"), "{url}");
        let mut script = Command::new(python().unwrap());
        let both = output(script.args(["-c", SIGN_AGAIN, url]).args(keys)).unwrap();
        let (theirs, ours) = both.trim_end().split_once('\n').unwrap();
        assert_eq!(ours, theirs);
    };
    check("", &[]).exits(1).says("no AWS region is known");
    check("region = 'eu-west-1'", &[]).exits(1).says("found no credentials in the config");

    let environment = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "TEMPORARY"),
        ("AWS_SECRET_ACCESS_KEY", "a/secret"),
        ("AWS_SESSION_TOKEN", "a/b+c=="),
    ];
    check("", &environment).exits(0);
    assert_signed_with(&["TEMPORARY", "a/secret", "a/b+c=="]);
    check("access_key_id = 'OURS'\nsecret_access_key = 'ours'", &environment).exits(0);
    assert_signed_with(&["OURS", "ours"]);
}

/// Grants the user a right, with the arguments of `kafka-acls.sh`.
fn grant(right: &str) {
    let mut tool = GUARDED.service.kafka_tool("org.apache.kafka.tools.AclCommand").unwrap();
    tool.args(["--add", "--allow-principal", &format!("User:{USER}"), "--operation"]);
    output(tool.args(right.split(' '))).unwrap();
}

/// A broker learns of a right a little after it is granted.
#[track_caller]
fn expect_check(folder: &Folder, code: i32, words: &str) {
    eventually(words, || match folder.bidtally(CHECK) {
        check if check.code == Some(code) && check.stderr.contains(words) => Ok(()),
        check => Err(check.stderr),
    });
}

#[test]
fn the_check_names_each_right_that_events_need_and_those_are_enough() {
    let topic = &GUARDED.new_topic(1);
    let login = GUARDED.secure_table(topic, "plain") + "\ntimeout = '5s'";
    let plan = format!("{LEDGER}\n[sinks.tested]\nevents = true\nrollups = []\n{login}");
    let (sink, source) = (folder_for(&plan, ""), folder_with_source(&login));
    grant(&format!("Write --topic {topic}"));
    expect_check(&source, 1, "needs the right Read on it");
    expect_check(&sink, 1, "needs the right Write on transactional ids");
    grant("Write --transactional-id bidtally- --resource-pattern-type prefixed");
    expect_check(&sink, 1, "needs the right Read on groups");
    grant("Read --group bidtally- --resource-pattern-type prefixed");
    expect_check(&sink, 1, "needs the right Read on that topic");
    grant(&format!("Read --topic {topic}"));
    expect_check(&sink, 0, "");
    expect_check(&source, 0, "");

    let server = Server::with_campaign(&sink, json!({}));
    server.book([event("impression", 1, json!({ "price": "2" }))]);
    server.flush();
    eventually("the topic has the event, and nothing from a check", || match GUARDED.read(topic) {
        rows if rows.len() == 1 && rows[0].1["campaign"] == "c1" => Ok(()),
        rows => Err(format!("{rows:?}")),
    });
}

#[test]
fn totals_need_only_write_and_are_read_back_with_read() {
    let topic = &GUARDED.new_topic(1);
    let login = GUARDED.secure_table(topic, "plain");
    let folder = folder_for(&format!("{HITS}\n[sinks.tested]\n{login}"), "");
    let starts_and_warns = || {
        folder.write("stderr.log", "");
        let server = Server::start(&folder);
        server.post("hits", r#"{"site": "a"}"#).gives(200);
        server.flush();
        server.terminate();
        folder.read("stderr.log").contains("back without Read on it")
    };
    grant(&format!("Write --topic {topic}"));
    expect_check(&folder, 0, "");
    assert_eq!([starts_and_warns(), starts_and_warns()], [false, true]);
    grant(&format!("Read --topic {topic}"));
    wait_until("it reads back", || !starts_and_warns());
}
