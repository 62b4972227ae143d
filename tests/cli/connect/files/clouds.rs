//! What is particular to GCS and Azure, against mocks that follow those services' manuals.

use std::process::Command;

use serde_json::{Value, json};

use super::place::gzip;
use crate::connect::mock::{Mock, Request, response};
use crate::connect::suite::eventually;
use crate::server::{HITS, Server, folder_for, totals};
use crate::support::{Finished, Folder, finish};

fn folder(url: &str, options: &str) -> Folder {
    let source =
        format!("type = 'files'\nstream = 'hits'\nurl = '{url}'\noptions = {{ {options} }}");
    folder_for(HITS, &format!("threads = 1\n[sources.in]\n{source}"))
}

/// The binary, with nothing in its environment but `variables`.
fn command(folder: &Folder, arguments: &str, variables: &[(&str, &str)]) -> Command {
    let mut command = folder.command(arguments);
    command.env_clear().envs(variables.iter().copied());
    command
}

fn check(folder: &Folder, variables: &[(&str, &str)]) -> Finished {
    finish(&mut command(folder, "check -c config.toml --connect", variables), b"")
}

/// A bucket of GCS with one object, `in/hits`, that is stored with `Content-Encoding: gzip`.
fn gcs(text: String) -> Mock {
    let stored = gzip(text.as_bytes());
    Mock::start(move |request| {
        let (size, accepts_gzip) = (stored.len(), request.header("accept-encoding") == "gzip");
        if request.target.contains("list-type") {
            assert!(!accepts_gzip, "the listing would be compressed");
            let object = format!(
                "<Key>in/hits</Key><Size>{size}</Size><ETag>\"a\"</ETag>\
                 <LastModified>2026-01-05T12:00:00Z</LastModified>"
            );
            let listing =
                format!("<ListBucketResult><Contents>{object}</Contents></ListBucketResult>");
            return response(200, "", listing);
        }
        let modified = "Last-Modified: Mon, 05 Jan 2026 12:00:00 GMT\r\n";
        if !accepts_gzip {
            return response(200, modified, &text);
        }
        let range = request.header("range").strip_prefix("bytes=").unwrap();
        let (first, last) = range.split_once('-').unwrap();
        let headers = format!(
            "{modified}ETag: \"a\"\r\nContent-Encoding: gzip\r\nContent-Range: bytes {range}/{size}\r\n"
        );
        response(206, &headers, &stored[first.parse().unwrap()..=last.parse().unwrap()])
    })
}

#[test]
fn an_object_that_gcs_would_inflate_is_counted() {
    // The noise makes it more than one range of 8 MiB, even when compressed.
    let mut random = fastrand::Rng::with_seed(1);
    let mut record = || {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(4000).collect();
        format!("{{\"site\":\"a\",\"noise\":\"{noise}\"}}\n")
    };
    let bucket = gcs((0..3000).map(|_| record()).collect());
    let folder = folder("gs://ads/in", &format!("endpoint = '{}', bearer_token = 'a'", bucket.url));
    let server = Server::start_as(&folder, &mut command(&folder, "serve -c config.toml", &[]));
    eventually("it is counted", || {
        server.flush();
        if totals(&folder, "sites") == ["a,3000"] { Ok(()) } else { Err(server.log()) }
    });
    assert_eq!(bucket.heard().iter().filter(|it| !it.header("range").is_empty()).count(), 2);
}

/// Plays another issuer at `/subject`, Google's token service, and its service accounts.
fn google_login(request: &Request) -> Vec<u8> {
    let is_exchange = request.field("grant_type").ends_with(":token-exchange")
        && request.field("audience") == "//iam/pool"
        && request.field("subject_token") == "from-elsewhere";
    let answer = match &*request.target {
        "/subject" if request.header("metadata") == "True" => json!({ "id": "from-elsewhere" }),
        "/token" if is_exchange => json!({ "access_token": "federated", "expires_in": 3600 }),
        "/account" if request.header("authorization") == "Bearer federated" => {
            json!({ "accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z" })
        }
        _ => return response(400, "", r#"{"error":"invalid_grant","error_description":"Stale."}"#),
    };
    response(200, "", answer.to_string())
}

#[test]
fn an_external_account_logs_in_to_gcs_or_says_why_not() {
    let (bucket, login) = (gcs("{}".into()), Mock::start(google_login));
    let endpoint = format!("endpoint = '{}'", bucket.url);
    let account = |source: Value| {
        json!({
            "type": "external_account",
            "audience": "//iam/pool",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{}/token", login.url),
            "credential_source": source,
        })
    };
    let attempt = |account: &Value, subject: &str, options: &str| {
        let folder = folder("gs://ads/in", &format!("{endpoint}{options}"));
        folder.write("account.json", account.to_string());
        folder.write("subject", subject);
        check(&folder, &[("GOOGLE_APPLICATION_CREDENTIALS", "account.json")])
    };
    let last_login = || bucket.heard().pop().unwrap().header("authorization").to_owned();

    let from_file = account(json!({ "file": "subject" }));
    attempt(&from_file, "from-elsewhere\n", "").exits(0);
    assert_eq!(last_login(), "Bearer federated");
    let refused = attempt(&from_file, "hunter2", "").exits(1);
    assert!(!refused.says("400 Bad Request: invalid_grant: Stale.").stderr.contains("hunter2"));

    let mut from_url = account(json!({
        "url": format!("{}/subject", login.url),
        "headers": { "Metadata": "True" },
        "format": { "type": "json", "subject_token_field_name": "id" },
    }));
    from_url["service_account_impersonation_url"] = json!(format!("{}/account", login.url));
    attempt(&from_url, "", ", service_account_path = 'account.json'").exits(0);
    assert_eq!(last_login(), "Bearer impersonated");

    for source in
        [json!({ "environment_id": "aws1", "url": login.url }), json!({ "executable": {} })]
    {
        attempt(&account(source), "", "").exits(1).says("account.json").says("a file or a URL");
    }
    let other = json!({ "type": "impersonated_service_account" });
    attempt(&other, "", "").exits(1).says("their type is \"impersonated_service_account\"");
}

#[test]
fn azure_credentials_in_options_win_over_the_environments() {
    let container = Mock::start(|request| match request.field("client_secret").as_str() {
        "" => response(200, "", "<EnumerationResults><Blobs/></EnumerationResults>"),
        secret => {
            response(200, "", json!({ "access_token": secret, "expires_in": 3600 }).to_string())
        }
    });
    let environment = [
        ("AZURE_STORAGE_TOKEN", "theirs"),
        ("AZURE_STORAGE_ACCOUNT_KEY", "dGhlaXJz"),
        ("AZURE_CLIENT_ID", "them"),
        ("AZURE_CLIENT_SECRET", "theirs"),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_FEDERATED_TOKEN_FILE", "config.toml"),
        ("AZURE_AUTHORITY_HOST", &container.url),
        ("IDENTITY_ENDPOINT", &container.url),
    ];
    let listing_with = |keys: &str| {
        let options = format!("account_name = 'ads', endpoint = '{}'{keys}", container.url);
        check(&folder("az://ads/in", &options), &environment).exits(0);
        container.heard().pop().unwrap()
    };
    assert_eq!(listing_with("").header("authorization"), "Bearer theirs");
    let signed = listing_with(", sas_token = 'sv=1&sig=ours'");
    assert!(signed.target.contains("sig=ours") && signed.header("authorization").is_empty());
    let keyed = listing_with(", account_key = 'b3Vycw=='");
    assert!(keyed.header("authorization").starts_with("SharedKey ads:"), "{keyed:?}");
    let client = listing_with(", client_id = 'us', client_secret = 'ours'");
    assert_eq!(client.header("authorization"), "Bearer ours");
}
