//! Access logs. `combined.log` and the constants below are as nginx 1.22 wrote them.

use crate::tests::*;

const COMBINED: &str = include_str!("combined.log");
const JSON: &str = r#"{"t":"2026-12-25T17:47:56+05:30","uri":"/impression?campaign=c1&auction=a2&device=d%C3%A9+2&price=1.25","agent":"say \"hé\" \\ a\tb\\","user":"ann lee","status":204}
{"t":"2026-12-25T17:47:56+05:30","uri":"/click?campaign=c1&auction=a1&device=d1","agent":"","user":"","status":204}"#;
const UNQUOTED: &str = "\
25/Dec/2026:17:47:56 +0530 1798201076.822 - - 204 /win?campaign=c1&auction=a1&price=2.5 campaign=c1&auction=a1&price=2.5
25/Dec/2026:17:47:56 +0530 1798201076.888 - - 404 /favicon.ico- -
25/Dec/2026:17:47:56 +0530 1798201076.906 502, 204 0.000, 0.001 204 /up?price=3 price=3";
const UNESCAPED: &str = "1798201076.854 \"say \"hé\" \\ a\tb\\\"";

fn log_plan(keys: &str, fields: &str) -> bidtally_plan::Plan {
    plan(&format!("format = 'access_log'\n{keys}"), fields)
}

#[test]
fn the_default_format_is_combined() {
    let fields = "time_local = 'time'\nremote_user = 'string'\nStatus = 'uint'
        price = { type = 'decimal', path = 'request?price' }
        device = { type = 'string', path = 'request?device' }
        http_user_agent = 'string'";
    let records = [
        "NULL,204,2.5,NULL,Exchange/1.0",
        "NULL,204,NULL,d1,Mozilla/5.0 (X11; Linux x86_64)",
        "ann lee,204,1.25,dé 2,say \"hé\" \\ a\tb\\",
        "NULL,204,NULL,d1,NULL",
        "NULL,404,NULL,NULL,Mozilla/5.0",
        "NULL,204,3,NULL,Mozilla/5.0",
        "NULL,400,NULL,NULL,NULL",
    ]
    .map(|rest| format!("2026-12-25T12:17:56Z,{rest}"));
    let records = records.each_ref().map(String::as_str);
    let plan = log_plan("", fields);
    check(&plan, COMBINED, &records, &[]);
    check(&plan, COMBINED.trim_end(), &records, &[]);
    check(&plan, COMBINED.replace('\n', " \r\n \r\n\u{feff}"), &records, &[]);
    check_outcome(&read_file(&plan, &gzip(COMBINED.as_bytes()), 100).unwrap(), &records, &[]);
}

#[test]
fn a_tls_handshake_on_a_plain_port_is_not_text() {
    let line = COMBINED.lines().last().unwrap();
    check(&log_plan("", "request = 'string'"), line, &[], &[r#"1: request: "\x16\x03\x01"#]);
}

#[test]
fn json_escapes_are_decoded() {
    let format = r#"log_format = '{"t":"$time_iso8601","uri":"$request_uri","agent":"$http_user_agent","user":"$remote_user","status":$status}'"#;
    let fields = "time_iso8601 = 'time'\nhttp_user_agent = 'string'\nstatus = 'uint'";
    let records =
        ["2026-12-25T12:17:56Z,say \"hé\" \\ a\tb\\,204", "2026-12-25T12:17:56Z,NULL,204"];
    check(&log_plan(format, fields), JSON, &records, &[]);
    check(&log_plan(&format!("{format}\nlog_escape = 'json'"), fields), JSON, &records, &[]);
}

#[test]
fn an_escape_is_decoded_once_and_anything_else_is_text() {
    let plan = log_plan("log_format = '$a'", "a = 'string'");
    check(&plan, r"\x5Cx41 \\n \u001B \xZZ \q \x4", &["\\x41 \\n \x1b \\xZZ \\q \\x4"], &[]);
    check(&plan, r"\xFF", &[], &["is not UTF-8 once its escapes are decoded"]);
    let plan = log_plan("log_format = '$msec \"$a\"'\nlog_escape = 'none'", "a = 'string'");
    check(&plan, UNESCAPED, &["say \"hé\" \\ a\tb\\"], &[]);
    check(&plan, r#"1 "\x41""#, &[r"\x41"], &[]);
}

#[test]
fn times_and_upstream_lists_hold_spaces_without_quotes() {
    let format = "log_format = '$time_local $msec $upstream_status $upstream_response_time \
                  $status $uri$is_args$args $args'";
    let fields = "time_local = 'time'\nmsec = 'time'\nupstream_status = 'string'\nstatus = 'uint'
        'args?price' = 'decimal'";
    let records = [
        "2026-12-25T12:17:56Z,2026-12-25T12:17:56.822Z,NULL,204,2.5",
        "2026-12-25T12:17:56Z,2026-12-25T12:17:56.888Z,NULL,404,NULL",
        "2026-12-25T12:17:56Z,2026-12-25T12:17:56.906Z,502, 204,204,3",
    ];
    check(&log_plan(format, fields), UNQUOTED, &records, &[]);
    let plan = log_plan("log_format = '$upstream_status, $${a}x'", "a = 'uint'");
    check(&plan, "502 : 204, 7x", &["7"], &[]);
}

#[test]
fn nulls_replace_the_dash() {
    let plan = log_plan("log_format = '$a $b'\nnulls = ['?']", "a = 'string'\nb = 'string'");
    check(&plan, "- ?", &["-,NULL"], &[]);
}

#[test]
fn a_line_that_does_not_match_costs_only_itself() {
    let good = COMBINED.lines().next().unwrap();
    let torn = format!("{}{good}", &good[..60]);
    let log = format!("junk\n{good}\n{good} \"10.0.0.1\"\n{torn}\n{}\n{good}", &good[..60]);
    let rejects = [
        "1: does not match log_format: expected `$remote_addr - `, found `junk`",
        "3: does not match log_format: expected `$http_user_agent\"` and the end of the line, \
         found `Exchange/1.0\" \"10.0.0.1\"`",
        "4: does not match log_format: expected `$request\" `",
        "5: does not match log_format: expected `$request\" `, found `GET /win?",
    ];
    check(&log_plan("", "status = 'uint'"), log, &["204", "204"], &rejects);
    let plan = log_plan("log_format = '[$a] $b'", "a = 'uint'");
    check(&plan, "1] x\n[x] y\n[1] x\r[2] y", &[], &["expected `[`", "a: expected uint", "`$b`"]);
}

#[test]
fn a_line_that_is_too_long_is_skipped() {
    let plan = log_plan("log_format = '$a'", "a = 'uint'\n[server]\nmax_inflated = 64");
    let file = format!("1\n{}\n2\n{}\n3", "9".repeat(70), "9".repeat(5000));
    let rejects = ["2: longer than max_inflated", "4: longer than max_inflated"];
    check_outcome(&read_file(&plan, file.as_bytes(), 16).unwrap(), &["1", "2", "3"], &rejects);
}

#[test]
fn each_line_of_a_damaged_log_is_one_record() {
    let plan =
        log_plan("", "time_local = 'time'\n'request?price' = 'decimal'\nremote_user = 'string'");
    let pieces: [&[u8]; 9] = [b"", b"\"", b"\\", b"\\x", b"\n", b"\r", b" ", b" [", b"\xff"];
    for seed in 0..300 {
        let mut log = COMBINED.as_bytes().to_vec();
        mutate(&mut fastrand::Rng::with_seed(seed), &mut log, &pieces);
        let counts = read_every_way(&plan, &log, &[1, 200]).unwrap().report.counts;
        let lines = log.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        assert_eq!(counts.accepted + counts.rejected(), lines.count() as u64, "seed {seed}");
    }
}

#[test]
fn a_list_of_forwarded_addresses_needs_no_quotes() {
    let format = "log_format = '$http_x_forwarded_for $remote_addr $status'";
    let plan = log_plan(format, "http_x_forwarded_for = 'string'\nremote_addr = 'string'");
    check(&plan, "a 10.0.0.1 200\na, b, c 10.0.0.1 200", &["a,10.0.0.1", "a, b, c,10.0.0.1"], &[]);
}

#[test]
fn a_last_variable_that_no_field_reads_takes_the_rest_of_the_line() {
    let log = "1 \"GET /\" - \"a \\\" b\" TID_1\n2 \"GET /\" \"cut";
    let format = "log_format = '$n \"$request\" $more'";
    check(&log_plan(format, "n = 'uint'"), log, &["1"], &["2: does not match"]);
    check(&log_plan(format, "n = 'uint'\nmore = 'string'"), log, &[], &["does not match"; 2]);
}
