//! `bidtally query`, against a real server.

use std::fs::File;
use std::io;

use serde_json::{Value, json};

use crate::query::path_of;
use crate::server::{Expect, HITS, Server, folder_for};
use crate::support::{Finished, Folder, finish};

const SALES: &str = r#"
[streams.sales]
time = "at"
keep = "forever"
fields = { at = "time", site = "string", slot = "uint", price = "decimal" }

[rollups.site_sales]
stream = "sales"
keys = ["site", "slot"]
window = "1h"
measures = { spend = "sum(price)", count = "count(*)" }
"#;

const RECORDS: &str = r#"
{"at": "2026-01-05T12:10:00Z", "site": "news", "slot": 1, "price": 10}
{"at": "2026-01-05T12:20:00Z", "site": "news", "slot": 2, "price": 2.5}
{"at": "2026-01-05T13:10:00Z", "site": "=a&b+c", "slot": 18446744073709551615, "price": 6}
{"at": "2026-01-05T14:10:00Z", "slot": 2}
"#;

/// `words` are split at spaces, and `whole` are not.
fn query(folder: &Folder, server: &Server, words: &str, whole: &[&str]) -> Finished {
    finish(folder.command(&format!("query --api {} {words}", server.api)).args(whole), b"")
}

#[test]
fn every_parameter_reaches_the_server_in_every_format() {
    let folder = folder_for(SALES, "");
    let server = Server::start(&folder);
    server.post("sales", RECORDS).gives(200);
    let ask = |words: &str, whole: &[&str]| {
        query(&folder, &server, &format!("site_sales {words}"), whole).exits(0)
    };
    let all = ask("", &[]);
    let expected = "\
window_start          site                    slot  spend  count
2026-01-05T12:00:00Z  news                       1     10      1
2026-01-05T12:00:00Z  news                       2    2.5      1
2026-01-05T13:00:00Z  =a&b+c  18446744073709551615      6      1
2026-01-05T14:00:00Z  NULL                       2   NULL      1
";
    assert_eq!((&all.stdout[..], &all.stderr[..]), (expected, ""));
    let top = ask("--by site --order -spend --limit 1 --timeout 1m30s", &[]).says("--limit left");
    assert_eq!(top.stdout, "site  spend  count\nnews   12.5      2\n");
    assert_eq!(ask("--by", &[""]).stdout, "spend  count\n 18.5      4\n");
    let range = "--by= --from 2026-01-05T14:00:00+01:00 --to 2026-01-05T14:00:00Z";
    assert_eq!(ask(range, &[]).stdout, "spend  count\n    6      1\n");
    assert_eq!(ask("--from -1s", &[]).says("no rows").stdout, "");

    let of_big_sites = ask("--by slot --per site --where spend>12", &[]);
    assert_eq!(of_big_sites.stdout, "slot  spend  count\n   1     10      1\n   2    2.5      1\n");

    let csv =
        |more| ask(&format!("--by site --format csv {more}"), &["--where", "site = '=a&b+c'"]);
    assert_eq!(csv("").stdout, "site,spend,count\n'=a&b+c,6,1\n");
    assert_eq!(csv("--escape-formulas false").stdout, "site,spend,count\n=a&b+c,6,1\n");
    let direct = server.api("GET", &path_of("site_sales", "limit=2&to=2026-02-01")).gives(200);
    assert_eq!(ask("--format json --limit 2 --to 2026-02-01", &[]).stdout, direct.text());
}

#[test]
fn a_table_shows_control_codes_as_text_and_aligns_wide_letters() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    let sites = ["", "\u{1b}[2J", "NULL", "a\r\nb", "c ", "\u{9b}1m", "\u{202e}x", "日本"];
    let records: String = sites.iter().map(|site| json!({ "site": site }).to_string()).collect();
    server.post("hits", records).gives(200);
    let expected = r#"site       count
""             1
\u001b[2J      1
"NULL"         1
a\r\nb         1
"c "           1
\u009b1m       1
\u202ex        1
日本           1
"#;
    assert_eq!(query(&folder, &server, "sites --by site", &[]).exits(0).stdout, expected);
    let piped = query(&folder, &server, "sites --by site --format csv", &[]).exits(0);
    assert!(piped.stdout.contains("\u{1b}[2J,1\n"), "{piped:?}");
}

#[test]
fn no_name_lists_the_rollups_for_a_token_that_may_read() {
    let token = "a-token-that-may-only-read";
    let folder =
        folder_for(&format!("{SALES}[[tokens]]\ntoken = '{token}'\nscopes = ['read']"), "");
    let server = Server::start(&folder);
    query(&folder, &server, "", &[]).exits(1).says("401").says("BIDTALLY_TOKEN");
    let mut command = folder.command("query");
    command.env("BIDTALLY_API", &server.api).env("BIDTALLY_TOKEN", token);
    let expected = "\
name        streams  window  timezone  retain   keys       measures
site_sales  sales    1h      UTC       forever  site,slot  spend,count
";
    assert_eq!(finish(&mut command, b"").exits(0).stdout, expected);
    let list = |format| query(&folder, &server, format, &["--token", token]).exits(0).stdout;
    let row = r#"site_sales,sales,1h,UTC,forever,"site,slot","spend,count""#;
    assert_eq!(list("--format csv").lines().nth(1), Some(row));
    let json: Value = serde_json::from_str(&list("--format json")).unwrap();
    assert_eq!(json["rollups"][0]["measures"][0]["function"], "sum");
}

#[test]
fn a_range_that_reaches_past_retain_is_printed_and_fails() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    server.post("hits", r#"{"site": "news"}"#).gives(200);
    for (format, from) in [("table", "-7d"), ("csv", "now-7d"), ("json", "2020-01-01")] {
        let words = format!("sites --format {format} --from {from}");
        let partial = query(&folder, &server, &words, &[]).exits(1);
        assert!(partial.says("is partial").says("`retain`").stdout.contains("news"));
    }
    query(&folder, &server, "sites --to -7d", &[]).exits(1).says("`retain`");
    query(&folder, &server, "sites --from -48h --to now", &[]).exits(0);
}

#[test]
fn mistakes_are_named() {
    let folder = folder_for(HITS, "");
    let server = Server::start(&folder);
    for (words, code, cause) in [
        ("sitez", 1, "did you mean `sites`?"),
        ("../status", 1, "unknown rollup `../status`"),
        ("sites --by nothing", 2, "nothing"),
        ("sites --from yesterday", 2, "`from` is a time"),
        ("sites --timeout 6m", 2, "at most 5m"),
        ("--limit 1", 2, "<ROLLUP>"),
    ] {
        assert_eq!(query(&folder, &server, words, &[]).exits(code).says(cause).stdout, "");
    }

    let command = || folder.command(&format!("query sites --by= --api {}", server.api));
    let closed_pipe = io::pipe().unwrap().1;
    let unread = command().stdout(closed_pipe).output().unwrap();
    assert_eq!((unread.status.code(), &unread.stderr[..]), (Some(0), &b""[..]));
    let full_disk = File::options().write(true).open("/dev/full").unwrap();
    let unwritten = command().stdout(full_disk).output().unwrap();
    assert_eq!(unwritten.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&unwritten.stderr).contains("cannot write"));
}
