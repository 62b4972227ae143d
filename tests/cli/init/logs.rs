//! `bidtally init` on the access logs of web servers, load balancers and CDNs.

use super::{assert_has, infer, print, total};
use crate::support::Folder;

const CLIENT: &str = "192.0.2.1 - - [05/Jan/2026:13:00:00 +0100]";
const AGENT: &str = r#""-" "Mozilla/5.0 (KHTML, like Gecko)""#;

/// The config must count every line at 12:00Z, and sum the bytes that were sent to 60.
#[track_caller]
fn assert_counts(log: &str, lines: &str, bytes: &str) -> String {
    let (folder, config) = infer(log);
    let table = print(&folder, "totals");
    assert!(table.lines().skip(1).all(|row| row.starts_with("2026-01-05T12:00:00Z")), "{table}");
    assert_eq!([total(&table, "count"), total(&table, bytes)], [lines, "60"], "{config}");
    assert!(!table.contains("192.0.2."), "an address is a key:\n{table}");
    assert!(config.contains("\ntime = "), "{config}");
    config
}

#[test]
fn a_combined_log_is_not_taken_for_csv() {
    let log = format!(
        "{CLIENT} \"GET /a HTTP/1.1\" 200 10 {AGENT}\n{CLIENT} \"GET /b HTTP/1.1\" 200 20 {AGENT}\n\
         {CLIENT} \"GET /a HTTP/1.1\" 404 30 \"-\" \"curl/8.5\"\n"
    );
    let config = assert_counts(&log, "3", "total_body_bytes_sent");
    assert_has(&config, &["format = \"access_log\"", "$http_user_agent\"'", "keys = [\"status\"]"]);
}

#[test]
fn web_servers_logs_count_whole_in_their_usual_variations() {
    let line = |before: &str, after: &str| {
        format!("{before}{CLIENT} \"GET /a,b HTTP/1.1\" 200 30{after}\n")
    };
    for lines in [
        [line("", ""), line("", "")],
        [line("", &format!(" {AGENT} \"10.0.0.1, 10.0.0.2\"")), line("", &format!(" {AGENT} 0.1"))],
        [line("", &format!(" {AGENT} \"-\"")), line("", &format!(" {AGENT}"))],
        [line("a.example:443 ", &format!(" {AGENT}")), line("b.example:80 ", &format!(" {AGENT}"))],
        [line("192.0.2.7, ", ""), line("192.0.2.8, ", "")],
    ] {
        let odd = format!("{CLIENT} \"\\x16\\x03\\x00\\xFF\" 400 -");
        let (before, after) = lines[0].split_once(CLIENT).unwrap();
        let odd = format!("{before}{odd}{}", after.split_once(" 30").unwrap().1);
        assert_counts(&(lines.concat() + &odd), "3", "total_body_bytes_sent");
    }
    let iso = line("", "").replace("05/Jan/2026:13:00:00 +0100", "2026-01-05T13:00:00+01:00");
    assert_counts(&iso.repeat(2), "2", "total_body_bytes_sent");
}

#[test]
fn load_balancers_logs_count_whole() {
    let served = "lb 192.0.2.1:2817 10.0.0.1:80 0.000 0.001 0.000 200 200 34 20";
    let failed = "lb 192.0.2.1:2817 - -1 -1 -1 502 - 34 40";
    let request = r#""GET https://t.example:443/ HTTP/1.1" "Mozilla/5.0 (X11, Linux)" - -"#;
    let elb = [served, failed].map(|it| format!("2026-01-05T12:00:00.186641Z {it} {request}"));
    assert_has(&assert_counts(&elb.join("\n"), "2", "total_sent_bytes"), &["Classic"]);
    let alb = format!("h2 {} arn:tg \"Root=1-a\"\nhttp {} - \"-\" \"-\" TID_1\n", elb[0], elb[1]);
    assert_has(&assert_counts(&alb, "2", "total_sent_bytes"), &["Application"]);

    let s3 = "79a5 ads [05/Jan/2026:12:00:38 +0000] 192.0.2.3 - 3E57 REST.GET.OBJECT p.gif \
              \"GET /p.gif HTTP/1.1\" 200 - 30 43 7 - \"-\" \"S3Console/0.4\" - s9lz= SigV4\n";
    assert_has(&assert_counts(&s3.repeat(2), "2", "total_sent_bytes"), &["S3"]);

    let haproxy = |captured: &str| {
        format!(
            "192.0.2.1:5500 [05/Jan/2026:12:00:27.584] in~ web/a 0/0/0/72/72 200 30 - - ---- \
             5/4/0/1/0 0/0 {captured}\"GET / HTTP/1.1\"\n"
        )
    };
    for syslog in ["", "Jan  5 12:00:27 lb1 haproxy[6801]: "] {
        let log = format!("{syslog}{}{syslog}{}", haproxy(""), haproxy("{a.example|} "));
        assert_has(&assert_counts(&log, "2", "total_bytes_read"), &["HAProxy", "`timezone`"]);
    }
}

#[test]
fn w3c_logs_are_dated_by_their_date_and_time() {
    let head =
        "#Version: 1.0\n#Fields: date time c-ip sc-status sc-bytes cs-uri-query time-taken\n";
    let rows = "2026-01-05 12:00:00 192.0.2.1 200 20 price=1.5 9\n\
                2026-01-05 12:04:00 192.0.2.1 404 40 - 8\n";
    let cloudfront = format!("{head}{}", rows.replace(' ', "\t"));
    let iis = format!("#Software: IIS 10.0\r\n{head}{rows}#Date: 2026-01-05 13:00:00\n{head}");
    let spaced = iis.replace("\r", "").replace('\n', " \n\n");
    for log in [cloudfront, iis, spaced] {
        assert!(!assert_counts(&log, "2", "total_sc_bytes").contains("`timezone`"));
        assert_eq!(total(&print(&infer(log).0, "totals"), "total_cs_uri_query_price"), "1.5");
    }
}

#[test]
fn a_logged_pixels_parameters_are_read() {
    let log = ["win?campaign=c1&price=1.5", "imp?campaign=c1", "imp?campaign=c%32&ts=1700000000"]
        .map(|url| format!("{CLIENT} \"GET /{url} HTTP/1.1\" 200 43\n"));
    assert_eq!(
        print(&infer(log.concat()).0, "totals"),
        "window_start,status,request_campaign,count,total_body_bytes_sent,total_request_price\n\
         2026-01-05T12:00:00Z,200,c1,2,86,1.5\n2026-01-05T12:00:00Z,200,c2,1,43,\n"
    );
}

#[test]
fn a_log_of_no_known_layout_is_refused_and_stray_lines_are_named() {
    let folder = Folder::with_config("");
    let custom = format!("{CLIENT} (0 s) \"GET / HTTP/1.1\" 200 10 {AGENT}\n").repeat(3);
    let application = "2026-01-05 12:00:00,123 INFO took a, b\n2026-01-05 12:00:01,5 WARN slow\n";
    for log in [custom, application.repeat(20)] {
        folder.write("log", log);
        assert_eq!(folder.bidtally("init log").exits(1).says("`log_format`").stdout, "");
    }
    folder.write("log", format!("{CLIENT} \"GET / HTTP/1.1\" 200 10\n").repeat(3) + "restarted\n");
    let done = folder.bidtally("init log").exits(0).says("log:4: does not match log_format");
    done.says("warning: the config does not count 1 of the sample's 4 records");
}
