//! Queries of a lone node.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use bidtally_client::http::Call;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::server::{Expect, HITS, PROTOCOLS, Server, folder_for, wait_until};

pub const SALES: &str = r#"
[sinks.files]
type = "files"
url = "out"

[streams.sales]
time = "at"
keep = "forever"
fields = { at = "time", site = "string", slot = "uint", user = "string", price = "decimal" }

[rollups.sales]
stream = "sales"
keys = ["site", "slot"]
window = "1h"

[rollups.sales.measures]
count = "count(*)"
spend = "sum(price)"
mean = "avg(price)"
top = "max(price)"
users = "count(DISTINCT user)"
reach = "approx_count_distinct(user)"
"#;

const RECORDS: &str = r#"
{"at": "2026-01-05T12:10:00Z", "site": "news", "slot": 1, "user": "ann", "price": 1}
{"at": "2026-01-05T12:20:00Z", "site": "news", "slot": 1, "user": "bob", "price": 2}
{"at": "2026-01-05T12:30:00Z", "site": "news", "slot": 2, "user": "ann", "price": 0.5}
{"at": "2026-01-05T13:10:00Z", "site": "news", "slot": 1, "user": "ann", "price": 6}
{"at": "2026-01-05T13:20:00Z", "site": "sport", "slot": 18446744073709551615, "user": "cy"}
{"at": "2026-01-05T13:30:00Z", "slot": 2, "user": "ann", "price": 3}
"#;

/// The path of a query. `parameters` are between `&`s, and their values are yet to be encoded.
pub fn path_of(rollup: &str, parameters: &str) -> String {
    let pairs = parameters.split('&').filter_map(|pair| pair.split_once('='));
    let encode = |(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
    format!("/v1/rollups/{rollup}?{}", pairs.map(encode).collect::<Vec<_>>().join("&"))
}

fn ask(server: &Server, rollup: &str, parameters: &str) -> Call {
    server.api("GET", &path_of(rollup, parameters))
}

#[track_caller]
fn json_of(server: &Server, rollup: &str, parameters: &str) -> Value {
    ask(server, rollup, parameters).gives(200).json().unwrap()
}

#[test]
fn queries_filter_regroup_and_order() {
    let folder = folder_for(SALES, "");
    let server = Server::start(&folder);
    for record in RECORDS.trim().lines() {
        server.post("sales", record).gives(200);
    }
    let expected = json!({
        "rows": [{
            "window_start": "2026-01-05T13:00:00Z", "site": "sport", "slot": "18446744073709551615",
            "count": 1, "spend": null, "mean": null, "top": null, "users": 1, "reach": 1,
        }],
        "from": "2026-01-05T12:00:00Z", "to": "2026-01-06T00:00:00Z",
        "complete_from": "1970-01-01T00:00:00Z", "truncated": true,
        "missing_parts": [], "behind_parts": [], "waiting_for": [],
    });
    assert_eq!(json_of(&server, "sales", "order=-slot&limit=1&to=2026-01-06"), expected);
    assert_eq!(json_of(&server, "sales", "by=")["rows"][0]["spend"], "12.5");
    assert_eq!(json_of(&server, "sales", "from=now")["rows"], json!([]));

    let check = |server: &Server| {
        for (parameters, by, rows) in [
            ("by=", "", "6,12.5,2.5,6,3,3"),
            ("by=&where=slot = 9", "", "0,,,,0,0"),
            ("by=site", "site,", ",1,3,3,3,1,1 news,4,9.5,2.375,6,2,2 sport,1,,,,1,1"),
            ("by=slot,site&order=count desc&limit=1", "slot,site,", "1,news,3,9,3,6,2,2"),
            ("by=slot&where=site LIKE 'n%' AND spend < 1", "slot,", "2,1,0.5,0.5,0.5,1,1"),
            ("by=&from=2026-01-05T13:00:00+01:00&to=1767618000", "", "3,3.5,1.166666667,2,2,2"),
            ("by=&from=2026-01-05T12:00:01Z&to=-1s&where=site IS NULL", "", "1,3,3,3,1,1"),
            ("by=slot&per=site&where=spend > 9", "slot,", "1,3,9,3,6,2,2 2,1,0.5,0.5,0.5,1,1"),
            ("by=&per=slot,site&where=count = 1 AND slot = 2", "", "2,3.5,1.75,3,1,1"),
            ("by=&per=site&where=spend > 9&from=2026-01-05 13:00", "", "0,,,,0,0"),
            (
                "by=window_start&order=-window_start&where=users = 2 AND slot <> 1",
                "window_start,",
                "2026-01-05T13:00:00Z,2,3,3,3,2,2",
            ),
        ] {
            let expected = format!("{by}count,spend,mean,top,users,reach {rows} ");
            let reply = ask(server, "sales", &format!("{parameters}&format=csv")).gives(200);
            assert_eq!(reply.text().replace('\n', " "), expected, "{parameters}");
        }
    };
    check(&server);
    server.kill();
    let server = Server::start(&folder);
    check(&server);

    let listed = server.api("GET", "/v1/rollups").gives(200).json().unwrap();
    let sales = &listed["rollups"][0];
    assert_eq!([&sales["name"], &sales["window"], &sales["retain"]], ["sales", "1h", "forever"]);
    assert_eq!(sales["keys"][1], json!({ "name": "slot", "type": "uint" }));
    assert_eq!(
        sales["measures"][2],
        json!({ "name": "mean", "function": "avg", "type": "decimal" })
    );
}

#[test]
fn hostile_keys_stay_text_and_the_csv_is_that_of_the_files() {
    let folder = folder_for(SALES, "");
    let server = Server::start(&folder);
    let mut sites =
        ["", "=1+1", " @a", "-5", "a,\"b\"\r\nc", "' OR 1=1 --", "<img src=x>", "é\\\u{1}"];
    for site in sites {
        server.post("sales", json!({ "at": 1767614400, "site": site }).to_string()).gives(200);
        let parameters = format!("where=site = '{}'", site.replace('\'', "''"));
        let rows = json_of(&server, "sales", &parameters)["rows"].take();
        assert_eq!((&rows[0]["site"], &rows[1]), (&json!(site), &Value::Null));
    }
    sites.sort();
    let rows = json_of(&server, "sales", "")["rows"].take();
    assert!(rows.as_array().unwrap().iter().map(|row| &row["site"]).eq(sites));

    server.flush();
    for protocol in PROTOCOLS {
        let reply = ask(&server, "sales", "format=csv").protocol(protocol).gives(200);
        assert_eq!(
            reply.text(),
            folder.read("out/sales/date=2026-01-05/20260105T120000Z-p000.csv")
        );
        assert!(reply.text().contains(",'=1+1,"));
        assert_eq!(reply.header("content-type"), Some("text/csv; charset=utf-8"));
        assert_eq!(reply.header("bidtally-truncated"), Some("false"));
        assert_eq!(reply.header("bidtally-missing-parts"), None);
        assert!(
            server.api("HEAD", "/v1/rollups/sales").protocol(protocol).gives(200).body.is_empty()
        );
    }
    let plain = ask(&server, "sales", "format=csv&escape_formulas=false").gives(200);
    assert!(plain.text().contains(",=1+1,"));
}

#[test]
fn bad_queries_get_errors_that_name_the_cause() {
    let tokens = "[[tokens]]\ntoken = 'reader-0123456789'\nscopes = ['read']\n\
                  [[tokens]]\ntoken = 'writer-0123456789'\nscopes = ['ingest']";
    let folder = folder_for(&format!("{SALES}\n{tokens}"), "");
    let server = Server::start(&folder);
    server.post("sales", RECORDS).token("writer-0123456789").gives(200);
    for path in ["/v1/rollups", "/v1/rollups/sales", "/v1/rollups/nothing"] {
        server.api("GET", path).fails(401, "needs a token");
        server.api("GET", path).token("writer-0123456789").fails(403, "`read` scope");
    }
    let call = |method, path: &str| server.api(method, path).token("reader-0123456789");
    call("POST", "/v1/rollups/sales").fails(405, "only GET");
    call("GET", "/v1/rollups/sale").fails(404, "did you mean `sales`?");
    call("GET", "/v1/rollups/..%2F%ff").fails(404, "GET /v1/rollups lists them");
    call("GET", "/v1/rollups/sales?from=2026-01-05T13:00:00+01:00").fails(400, "`%2B`");
    call("GET", "/v1/rollups/sales?by=%ff%00").fails(400, "unknown column");

    let deep = format!("where={}true{}", "(".repeat(2000), ")".repeat(2000));
    let long = format!("order={}", "é".repeat(2000));
    for (parameters, cause) in [
        ("form=-1h", "unknown field `form`"),
        ("by=site&by=slot", "duplicate field `by`"),
        ("from=yesterday", "`from` is a time"),
        ("to=-99999999999999999999d", "`to` is a time"),
        ("from=now&to=-1h", "`to` is before `from`"),
        ("limit=0", "`limit` is from 1 to"),
        ("limit=-1", "`limit` is from 1 to"),
        ("limit=1000001", "`limit` is from 1 to"),
        ("format=xml", "`json`, `csv` or `prometheus`"),
        ("timeout=6m", "at most 5m"),
        ("by=sites", "in `by`, unknown column `sites`; did you mean `site`?"),
        ("by=count", "`count` is a measure"),
        ("by=site,site", "listed twice"),
        ("by=site&order=slot", "`slot` is not in the answer"),
        ("order=count sideways", "`name desc`"),
        (&long, "unknown column"),
        ("where=user = 'ann'", "in `where`, unknown field `user`"),
        ("where=_arrival IS NULL", "unknown field `_arrival`"),
        ("where=slot = 'one'", "cannot compare uint with string"),
        ("where=slot", "expected a condition"),
        ("where=true; DROP TABLE sales", "`;` is not supported"),
        ("where=site = '\0'", "cannot hold NUL"),
        ("where=CAST(site AS uint) = 1", "news"),
        ("by=site&where=count > 1 OR slot = 2", "when `slot` is gone"),
        ("per=count", "in `per`, `count` is not one of the rollup's keys"),
        ("per=window_start", "`window_start` is not one of the rollup's keys"),
        ("per=site&where=count > 1 OR slot = 2", "when `slot` is gone; add it to `per`"),
        (&deep, "nests more than"),
    ] {
        call("GET", &path_of("sales", parameters)).fails(400, cause);
    }
    call("GET", &path_of("sales", "from=&to=&where=&order=&limit=&format=")).gives(200);
}

#[test]
fn a_query_sees_all_that_was_acknowledged_before_it() {
    let folder = folder_for(HITS, "threads = 2");
    let server = Server::start(&folder);
    thread::scope(|scope| {
        for site in 0..4 {
            let server = &server;
            scope.spawn(move || {
                for count in 1..=8 {
                    server.post("hits", format!(r#"{{"site": {site}}}"#)).gives(200);
                    let answer = json_of(server, "sites", &format!("by=&where=site = '{site}'"));
                    assert_eq!(answer["rows"], json!([{ "count": count }]));
                }
            });
        }
    });
    let answer = json_of(&server, "sites", "");
    let [retained, first] = [&answer["complete_from"], &answer["rows"][0]["window_start"]];
    assert!(("2026"..first.as_str().unwrap()).contains(&retained.as_str().unwrap()), "{answer}");
}

#[test]
fn limits_end_a_query_and_so_does_its_client_leaving() {
    let folder = folder_for(HITS, "threads = 1\nmemory_limit = '64MiB'\nmax_inflated = '8MiB'");
    let server = Server::start(&folder);
    let padding = "a".repeat(8000);
    for batch in 0..10 {
        let record = |site| format!(r#"{{"site": "{batch}-{site}{padding}"}}"#);
        server.post("hits", (0..100).map(record).collect::<String>()).gives(200);
    }
    ask(&server, "sites", "").fails(422, "more than 2MiB of memory; set a lower `limit`");
    for protocol in PROTOCOLS {
        let reply = ask(&server, "sites", "limit=100").protocol(protocol).gives(200);
        assert_eq!(reply.json().unwrap()["rows"].as_array().unwrap().len(), 100);
    }

    // Each term takes millions of steps for each row, so that this would run for minutes.
    let term = format!("site LIKE '%{}b'", "a".repeat(1000));
    let slow = format!("where={}", [&term[..]; 12].join(" OR "));
    ask(&server, "sites", &format!("{slow}&timeout=2s")).fails(504, "did not end within 2s");
    let path = path_of("sites", &format!("{slow}&timeout=5m"));
    let clients = [(); 2].map(|()| {
        let mut client = TcpStream::connect(server.api.trim_start_matches("http://")).unwrap();
        write!(client, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        client
    });
    let quick = || ask(&server, "sites", "by=&timeout=1s").send().unwrap();
    wait_until("both run", || quick().text().contains("other queries are running"));
    server.post("hits", "{}").gives(200);
    drop(clients);
    wait_until("another query gets a turn", || quick().text().contains(r#"[{"count":1001}]"#));
}
