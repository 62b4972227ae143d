//! Each mistake is reported at its line, with its cause and a fix.

use super::*;

/// The error is on the line marked `#!`, and its message or help has each of the `|`-separated
/// phrases.
#[track_caller]
pub(super) fn check(text: &str, phrases: &str) {
    let error = parse(text).err().unwrap_or_else(|| panic!("accepted:\n{text}"));
    let line = text.lines().position(|line| line.ends_with("#!")).unwrap() + 1;
    let shown = error.to_string();
    assert!(shown.contains(&format!("etc/tally.toml:{line}:")) && shown.contains('^'), "{shown}");
    let words = format!("{} {}", error.message(), error.help().unwrap_or_default());
    assert!(phrases.split('|').all(|phrase| words.contains(phrase)), "{phrases}\n{shown}");
}

/// Puts each case in place of `from`.
#[track_caller]
fn check_in_place_of(from: &str, cases: &[(&str, &str)]) {
    for (lines, phrases) in cases {
        check(&edit(BASE, from, &format!("{lines} #!")), phrases);
    }
}

#[test]
fn mistakes_in_settings() {
    for (lines, phrases) in [
        ("[sever]", "unknown key|`server`?"),
        ("[server]\nthread = 1", "`threads`?"),
        ("[server]\nthreads = 0", "from 1 to 1024"),
        ("[server]\nthreads = 1.5", "whole number"),
        ("[server]\nmax_body = '2GiB'", "to 1GiB"),
        ("[server]\nmax_inflated = '16mb'", "not a size|`16MB`?"),
        ("[server]\napi_listen = 'example.com:80'", "not an IP address"),
        ("[server]\napi_listen = '127.0.0.1:8080'", "both listeners"),
        ("[server]\napi_listen = '0.0.0.0:1'", "no token|[[tokens]]"),
        ("[server]\ndata_dir = '${UNSET}'", "`UNSET` is not set|$${"),
        ("[server]\ndata_dir = '~'", "home folder|${HOME}"),
        ("[server]\ndata_dir = '$HOME/data'", "needs braces|${HOME}"),
        ("[server.api_tls]\ncert = '~me/cert.pem'", "home folder|${HOME}"),
        ("[streams.a]\nquotes = false", "only for CSV"),
        ("[server]\nthreads = 1\nthreads = 2", "invalid TOML|duplicate"),
        ("[tokens]", "[[tokens]]"),
        ("[[tokens]]", "needs the key `token`"),
        ("[[tokens]]\ntoken = 'abc'\nscopes = ['raed']", "`read`?"),
        ("[ledger]", "the ledger needs a stream"),
        ("[cluster]\nroles = ['egde']", "unknown role `egde`"),
        ("[cluster]\nroles = []", "needs a role"),
        ("[cluster]\nnode = '../a'", "starts with a letter or a digit"),
        ("[sources.a]\nstream = 'nope'", "unknown stream `nope`"),
        ("[sinks.a]\nevents = true", "needs a `[ledger]`"),
        ("[sinks.a]\nrollups = ['site']", "unknown rollup|`sites`?"),
        ("[sinks.'../a']", "only ASCII letters"),
        ("[sinks]\ntype = 'files'", "[sinks.NAME]"),
        ("[rollups.Sites]", "only by case"),
        ("[streams._a]", "reserved"),
    ] {
        check(&format!("{BASE}{lines} #!"), phrases);
    }
    check("#!", "no stream");
    assert!(parse("").unwrap_err().to_string().contains("etc/tally.toml"));
}

#[test]
fn mistakes_in_the_fields_of_an_access_log() {
    let stream = "[streams.log]\nformat = 'access_log'\nlog_format = '$status $host$uri'";
    for (path, phrases) in [
        ("stats", "no variable named `stats`|`status`?"),
        ("$status", "leave out the `$`"),
        ("uri?price", "`$host$uri`|each side"),
        ("status[]", "no objects or arrays"),
    ] {
        check(&format!("{stream}\nfields.a = {{ type = 'uint', path = '{path}' }} #!"), phrases);
    }
}

#[test]
fn mistakes_in_streams() {
    check_in_place_of(
        "time = \"ts\"",
        &[
            ("format = 'jsno'", "`json`?"),
            ("log_format = '$a'", "only for an access log|format = \"access_log\""),
            ("format = 'access_log'\nquotes = false", "only for CSV|is an access log"),
            ("format = 'access_log'\nlog_format = 'main'", "no variable"),
            ("format = 'access_log'\nlog_format = '$a $ b'", "not followed by"),
            ("format = 'access_log'\nlog_format = '$a $${b'", "has no `}`"),
            ("format = 'access_log'\nlog_format = \"$a\\n$b\"", "line break"),
            ("format = 'access_log'\nlog_escape = 'jsno'", "`json`?"),
            ("decimal_mark = ','", "format = \"csv\""),
            ("format = 'csv'\ndecimal_mark = 'comma'", "`.`|`,`"),
            ("delimiter = ';'", "format = \"csv\""),
            ("format = 'csv'\ndelimiter = '\\t'", "one ASCII character|a tab is"),
            ("encoding = 'utf-9'", "`utf-8`?"),
            ("keep = '2 days'", "`2d`?"),
            ("keep = 'never'", "forever"),
            ("time = 'tz'", "`ts`?"),
            ("time = 'site'", "not time"),
            ("where = 'site'", "true or false"),
            ("where = 'price > 1'", "each = \"seatbid[].bid[]\""),
        ],
    );
    let nested = edit(BASE, "ts = \"time\"", "ts = { type = 'time', path = 'a[].ts' }");
    let error = parse(&nested).err().unwrap();
    assert!(error.message().contains("is in each of `a[]`, but the rollup does not"), "{error}");
}

#[test]
fn mistakes_in_fields() {
    check_in_place_of(
        "site = \"string\"",
        &[
            ("site = 'strng'", "`string`?"),
            ("site = 'float'", "`decimal`?"),
            ("site = { path = 'a' }", "needs the key `type`"),
            ("site = { type = 'int', pth = 'a' }", "`path`?"),
            ("site.domain = 'string'", "path = \"site.domain\""),
            ("_id = 'string'", "reserved|path = \"_id\""),
            ("site = { type = 'int', path = 'a[*]' }", "invalid path|a[].b"),
            ("site = { type = 'int', path = 'a', expr = '1' }", "not both"),
            ("site = { type = 'string', expr = 'seat' }", "earlier fields"),
            ("site = { type = 'int', on_error = 'nul' }", "`null`?"),
            ("site = { type = 'int', format = '%Y' }", "only for times"),
            ("site = { type = 'time', timezone = 'new york' }", "`America/New_York`?"),
            ("site = { type = 'time', timezone = 'Europe/Berln' }", "`Europe/Berlin`?"),
        ],
    );
    let csv = "[streams.a]\nformat = 'csv'\ncolumns = [' Site ', 'x', 'X']\n[streams.a.fields]\n";
    assert!(parse(&format!("{csv}site = 'string'")).is_ok());
    check(&format!("{csv}size = 'string' #!"), "`columns` has no `size`");
    check(&format!("{csv}x = 'string' #!"), "more than once");
    check(&format!("{csv}y = {{ type = 'int', path = 'a[].b' }} #!"), "no arrays");
    check(&format!("{csv}[rollups.b]\nstream = 'a'\nkeys = []\neach = 'x[]' #!"), "no arrays");
}

#[test]
fn mistakes_in_rollups() {
    let many_keys = format!("keys = {:?}", ["site"; 33]);
    check_in_place_of(
        "keys = [\"site\"]",
        &[
            ("key = ['site']", "`keys`?"),
            ("keys = 'site'", "brackets"),
            ("keys = ['Site']", "unknown field|`site`?"),
            ("keys = ['site', 'site']", "twice"),
            ("keys = ['window_start']", "first output column"),
            ("keys = ['count']", "default measure"),
            (&many_keys, "at most 32"),
            ("keys = ['seat', 'price']", "`seat`|each = \"seatbid[].bid[]\""),
            ("keys = ['seat', 'slot']", "side by side"),
            ("each = 'imp[]'\nkeys = ['seat']", "each = \"seatbid[]\""),
        ],
    );
    check_in_place_of(
        "stream = \"log\"",
        &[
            ("stream = 'logs'", "`log`?"),
            ("stream = []", "needs a"),
            ("stream = ['log', 'log']", "twice"),
        ],
    );
    for (line, phrases) in [
        ("each = 'seatbid[].bid'", "`seatbid[].bid[]`?"),
        ("where = 'slot = 1'", "each = \"imp[]\""),
        ("measures = { a = 'count(*) FILTER (WHERE slot = 1)' }", "each = \"imp[]\""),
        ("measures = { a = 'max(stie)' }", "`site`"),
        ("measures = { site = 'count(*)' }", "already has"),
        ("measures = { window_start = 'count(*)' }", "already has"),
        ("measures = {}", "empty"),
        ("window = '0s'", "at least 1ms"),
        ("window = '5min'", "`5m`?"),
        ("window = '5mo'", "divide a year"),
        ("window = '1 month'", "`1mo`?"),
        ("window = '1M'", "`1mo` for months|`1m` for minutes"),
        ("every = '2m'", "(5m) is not a multiple of `every` (2m)"),
        ("every = '10m'", "not a multiple"),
        ("every = '0s'", "a step lasts at least 1ms"),
        ("window = '1mo'\nevery = '1d'", "not a multiple|30d"),
        ("window = '1d'\nevery = '1m'", "at most 366 steps|1440"),
        ("keep = '3d'", "longer than the `keep`|(2d)"),
        ("keep = 'forever'", "longer than the `keep`"),
        ("keep = '1d'\nretain = '1h'", "shorter than the rollup's `keep` (1d)"),
        ("window = 300", "with a unit"),
        ("retain = '1d'", "retain = \"2d\""),
    ] {
        check(&format!("{BASE}{line} #!"), phrases);
    }
    let two = "streams.a.fields.x = 'int'\nstreams.b.fields.x = 'uint'\n\
               [rollups.both]\nstream = ['a', 'b']\n";
    check(&format!("{two}keys = ['x'] #!"), "int in the stream `a`, but uint in `b`");
    check(&format!("{two}keys = []\nmeasures.sum = 'sum(x)' #!"), "but uint in `b`");
}

#[test]
fn damaged_text_gives_a_plan_or_an_error_with_a_place() {
    let mut random = fastrand::Rng::with_seed(3);
    let noise = ['"', '\'', '[', ']', '{', '}', '.', '=', '#', '\n', '\r', '\t', '?', 'é', '\0'];
    for _ in 0..3000 {
        let mut text: Vec<char> = BASE.chars().collect();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..text.len());
            text[at] = random.choice(noise).unwrap();
        }
        text.truncate(random.usize(..text.len() * 3));
        if let Err(error) = parse(&String::from_iter(text)) {
            assert!(error.to_string().contains("etc/tally.toml"), "{error}");
        }
    }
}
