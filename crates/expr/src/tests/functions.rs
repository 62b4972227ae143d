//! Functions that DuckDB lacks, the places where we differ from it, and the limits on work.
//! `tests/cli/functions` compares the rest with DuckDB itself.

use super::compile::check_errors;
use super::evaluate::check;
use super::{Fixture, compile, evaluate};
use crate::{Expr, NamedFunction, Scope, Type};

#[test]
fn urls_are_read_as_bid_requests_spell_them() {
    // A URL, then its host, its registered domain and its path.
    let table = r"
        https://www.example.co.uk/a/b?c=d#e | www.example.co.uk example.co.uk /a/b
        HTTP://WWW.Example.COM:8080 | www.example.com example.com /
        example.com | example.com example.com /
        news.example.com:443/World | news.example.com example.com /World
        example.com?u=http://other.org/x | example.com example.com /
        example.com/r/http://other.org | example.com example.com /r/http://other.org
        //cdn.example.com./a%20b | cdn.example.com example.com /a%20b
        http://ann:pass@example.com/@bob | example.com example.com /@bob
        http://good.com\@evil.com | good.com good.com \@evil.com
        https:/example.com/a | example.com example.com /a
        http://https://example.com/a | example.com example.com /a
        https%3A%2F%2Fm.example.com%2Fa%3Fb%3D%FF | m.example.com example.com /a
        https%253a%252f%252fexample.com%252fa | example.com example.com /a
        http%3A//example.com/a | example.com example.com /a
        example.com%2Fa | example.com example.com /a
        http://%65xample.com | example.com example.com /
        https://www.Bücher.de/ö | www.xn--bcher-kva.de xn--bcher-kva.de /ö
        пример.рф | xn--e1afmkfd.xn--p1ai xn--e1afmkfd.xn--p1ai /
        ann.github.io | ann.github.io ann.github.io /
        a_b.news.example | a_b.news.example news.example /
        de.wikipedia.org | de.wikipedia.org wikipedia.org /
        de.news.example | de.news.example news.example /
        net.tutsplus.com | net.tutsplus.com tutsplus.com /
        co.uk | co.uk NULL /
        localhost:80 | localhost NULL /
        http://192.0.2.1/a | 192.0.2.1 NULL /a
        http://[2001:DB8:0::1]:80/ | [2001:db8::1] NULL /
        com.King.CandyCrush | com.king.candycrush com.king.candycrush /
        com.example.app | com.example.app com.example.app /
        jp.naver.line.android | jp.naver.line.android jp.naver.line.android /
        org.telegram.messenger | org.telegram.messenger org.telegram.messenger /
        android-app://com.google.android.gm/ | com.google.android.gm com.google.android.gm /
        553834731 | 553834731 553834731 /
        id553834731 | id553834731 id553834731 /
        /a/b?c | NULL NULL /a/b
        about:blank | NULL NULL NULL
        mailto:ann@example.com | NULL NULL NULL
        ${PAGE_URL} | NULL NULL NULL
        not a url | NULL NULL NULL
        a..b | NULL NULL NULL
        http:// | NULL NULL NULL
        %00%2F | NULL NULL NULL
    ";
    for line in table.trim().lines() {
        // The spaces before each URL stay, as they do in some requests.
        let (url, expected) = line.split_once(" | ").unwrap();
        let found = ["url_host", "registered_domain", "url_path"]
            .map(|function| evaluate(&format!("{function}('{url}')")));
        assert_eq!(found.join(" "), expected, "{url}");
    }
    check(
        "
        url_host('') => NULL
        url_host(blank) => NULL
        url_param('http://a.com/?x=1&q=caf%C3%A9+au%2Blait&q=2#q=3', 'q') => café au+lait
        url_param('a.com?xq=1#q=3', 'q') => NULL
        url_param('a.com/?q&r=1', 'q') = '' => true
        url_param('/p?a%5B%5D=b=c', 'a[]') => b=c
        url_param('u=http%3A%2F%2Fb.com%3Fa%3D2&a=1', 'a') => 1
        url_param('http%3A%2F%2Fa.com%2F%3Fq%3D1', 'q') => 1
        url_param('?q=%FF', 'q') => NULL
        ",
    );
}

#[test]
fn the_differences_from_duckdb_are_as_the_manual_lists_them() {
    check(
        r#"
        n % 0 => NULL
        price % 0 => NULL
        n // 0 => NULL
        price // 2 => 1
        -price // 0.4 => -6
        big // 2 => 9223372036854775807
        url_decode('%FF') => NULL
        url_decode('a%00') => NULL
        from_base64('Pz8_Pg') => ???>
        from_base64('Pz8/Pg==') => ???>
        from_base64('/w==') => NULL
        from_base64('a b') => NULL
        json_extract_string('{"a": 1} x', 'a') => NULL
        json_extract_string('{"a": "\u0000"}', 'a') => NULL
        json_extract_string('{"a": 0.12345678901234567890}', 'a') => 0.12345678901234567890
        json_extract_string('[1e999]', '$') => [1e999]
        substring(site, 2, big) => ews.example
        concat(price, ' ', ts) => 2.5 2026-01-05T12:00:00Z
        strftime(ts, '%F %s') => 2026-01-05 1767614400
        'İß' ILIKE 'i_' => true
        date_trunc('hour', '2026-11-01T05:30:00Z', 'America/New_York') => 2026-11-01T05:00:00Z
        date_trunc('hour', '2026-11-01T06:30:00Z', 'America/New_York') => 2026-11-01T06:00:00Z
        date_trunc('hour', '2026-10-03T15:40:00Z', 'Australia/Lord_Howe') => 2026-10-03T15:30:00Z
        date_trunc('day', '2026-03-08T12:00:00Z', 'America/Havana') => 2026-03-08T05:00:00Z
        date_diff('day', '2026-03-08T12:00Z', '2026-03-09T12:00Z', 'America/Havana') => 1
        date_trunc('second', '1969-12-31T23:59:59.5Z') => 1969-12-31T23:59:59Z
        "#,
    );
}

#[test]
fn a_record_can_fail_a_function() {
    check(
        r#"
        round(big, -1) => error: overflow in ROUND of 18446744073709551615
        big // 0.1 => error: overflow in 18446744073709551615 // 0.1
        round(big, -big) => 0
        ceil(99999999999999999999.5) => error: overflow in CEIL of 99999999999999999999.5
        epoch_ms(big) => error: overflow: a time outside the years 1677 to 2262
        ts + INTERVAL (big) YEAR => error: overflow: a time outside the years 1677 to 2262
        date_trunc('year', '1677-12-01') => error: overflow: a time outside the years 1677 to 2262
        date_part('hour', ts, site) => error: unknown time zone "News.example"
        date_part('hour', ts, blank) => NULL
        regexp_extract(site, '(e)', n) => error: the regular expression has no group 7
        "#,
    );
}

#[test]
fn bad_calls_are_refused_when_they_are_compiled() {
    check_errors(
        compile,
        r"
        substring(site) => SUBSTRING takes two or three arguments
        left(site, price) => LEFT takes an integer as argument 2, not decimal
        concat() => CONCAT takes at least one argument
        abs(site) => ABS takes a number, not string
        greatest(n, site) => GREATEST cannot give both uint and string
        site % 2 => `%` takes numbers, not string
        n ILIKE 'a' => ILIKE takes string, not uint
        site ILIKE 'a' ESCAPE 'X' => cannot be a letter
        regexp_matches(site, site) => argument 2 of REGEXP_MATCHES must be text in single quotes
        regexp_matches(site, '(a') => invalid regular expression: unclosed group
        regexp_matches(site, '(?=a)') => look-around
        regexp_matches(site, 'a', 'g') => unknown option 'g'
        regexp_matches(site, '(a{1000}){1000}') => compiles to more than 1 MiB
        regexp_extract(site, 'a', 1) => has no group 1
        regexp_replace(site, '(a)', '\2') => has no group 2
        regexp_replace(site, 'a', '\') => comes before a digit
        json_extract_string(site, '$.a[*]') => the JSON path is not valid
        date_trunc('fortnight', ts) => the units are year, quarter
        EXTRACT(era FROM ts) => unknown part of a time 'era'
        date_part('hour', n) => DATE_PART takes time as argument 2, not uint
        date_part('hour', ts, 'Asia/Tokio') => did you mean 'Asia/Tokyo'?
        strftime(ts, '%é') => no code `%é`
        strftime(ts, 'a%') => no code `%`
        ts + INTERVAL '5' => '5' is not an interval
        ts + INTERVAL '1.5 months' => is not an interval
        ts + INTERVAL (price) DAY => INTERVAL takes int, not decimal
        n + INTERVAL '1 day' => takes time, not uint
        INTERVAL '1 day' - ts => can only be added to a time
        ts - ts => date_diff
        ",
    );
    let many = vec!["regexp_matches(site, 'a')"; 300].join(" OR ");
    assert!(compile(&many).unwrap_err().message.contains("more than 64 MiB"));
    let wide = format!("regexp_matches(site, '{}', 'i')", r"\p{Any}".repeat(1000));
    assert!(compile(&wide).unwrap_err().message.contains("more than 64 MiB"));
}

/// Each of these would take minutes if its time grew with the square of the text's length.
#[test]
fn long_texts_take_linear_time() {
    let long = "A".repeat(200_000);
    let quadratic = format!("regexp_replace('{long}', '.*[^A-Z]|[A-Z]', 'x', 'g')");
    assert_eq!(
        evaluate(&quadratic.replace(&long, &long[..20_000])),
        "error: REGEXP_REPLACE would read its text more than 32 times over"
    );
    assert_eq!(evaluate(&quadratic.replace(&long, &long[..300])), "x".repeat(300));
    // Enough matches that the searches are measured, which must not change what they find.
    let words = "ab1 é22;".repeat(2_000);
    for (pattern, expected) in [(r"(\d+)\b", "ab<1> é<22>;"), ("(b*)", "<>a<b>1<> <>é<>2<>2<>;")]
    {
        let replaced = evaluate(&format!(r"regexp_replace('{words}', '{pattern}', '<\1>', 'g')"));
        assert_eq!(replaced.trim_end_matches("<>"), expected.repeat(2_000), "{pattern}");
    }

    let distinct: String = ('\u{4e00}'..'\u{9fff}').collect();
    assert_eq!(evaluate(&format!("url_host('{}')", distinct.repeat(10))), "NULL");
    assert_eq!(evaluate(&format!("trim('{long}é', '{}A')", distinct.repeat(10))), "é");
    assert_eq!(evaluate(&format!("contains('{long}', '{}B')", &long[..100_000])), "false");
    let pattern = format!("%{}b", "a_".repeat(500));
    assert_eq!(evaluate(&format!("'{long}' ILIKE '{pattern}'")), "false");
    assert_eq!(evaluate(&format!("'{}éB' ILIKE '{pattern}'", &long[..5_000])), "true");
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_eq!(evaluate(&format!("length(json_extract_string('{nested}', '$[0][-1]'))")), "199996");
    let grown = format!("replace('{long}', 'A', '{long}')");
    assert_eq!(evaluate(&grown), "error: computed text is longer than 1 MiB");
}

/// Declares functions of one string `x`, in order.
fn declare(bodies: &[(String, String)]) -> Result<Vec<NamedFunction>, crate::CompileError> {
    let mut functions = Vec::new();
    for (name, sql) in bodies {
        let parameters = vec![("x".to_owned(), Type::String)];
        functions.push(NamedFunction::compile(name, parameters, sql, &[], &functions)?);
    }
    Ok(functions)
}

#[test]
fn an_argument_of_a_named_expression_is_evaluated_once() {
    let body = "left(upper(x) || x || x, 3) || right(x, 1)";
    let functions = declare(&[("f".into(), body.into())]).unwrap();
    let fixture = Fixture::new();
    let scope = Scope { functions: &functions, ..fixture.scope() };
    // Written out, this would read `site` 4^60 times.
    let expr =
        Expr::compile(&format!("{}site{}", "F(".repeat(60), ")".repeat(60)), &scope).unwrap();
    assert_eq!(fixture.evaluate(&expr), "NEWe");
    assert_eq!(expr.columns().len(), 1);
    check_errors(
        |sql| Expr::compile(sql, &scope),
        "
        f(n) => the `x` of `f` takes string, not uint
        f(site, site) => `f` takes one argument
        f(*) => does not take DISTINCT, FILTER or `*`
        ",
    );
}

#[test]
fn named_expressions_cannot_multiply_the_work_or_the_depth() {
    let chain = |count: usize, body: &str| {
        let later =
            (1..count).map(|n| (format!("f{n}"), body.replace('#', &format!("f{}", n - 1))));
        let all: Vec<_> = [("f0".into(), "x".into())].into_iter().chain(later).collect();
        declare(&all).unwrap_err().message
    };
    assert!(chain(40, "#(x || 'a') || #(x || 'b')").contains("more than 1 MiB of SQL"));
    assert!(chain(200, "#(x)").contains("nests more than 128 deep"));
}

/// Stored ids hash these texts. A change here orphans every user's stored windows.
#[test]
fn meanings_never_change() {
    let functions = declare(&[("f".into(), "lower(x)".into())]).unwrap();
    let fixture = Fixture::new();
    let scope = Scope { functions: &functions, ..fixture.scope() };
    let body = xxhash_rust::xxh3::xxh3_128(b"(lower $0)");
    for (sql, expected) in [
        ("n % 2 // 3", r#"(// (% "" 2) 3)"#),
        ("site NOT ILIKE 'A%'", r#"(not (like (fold-case "") 'a%'))"#),
        ("EXTRACT(HOUR FROM ts)", r#"(date_part 'hour' "")"#),
        ("ts - INTERVAL '1 year 2 days 3 us'", r#"(add-interval "" 1 -12 -2 -3000)"#),
        ("f(site)", &format!(r#"(function:{body:032x} "")"#)),
    ] {
        assert_eq!(Expr::compile(sql, &scope).unwrap().meaning(&|_| String::new()), expected);
    }
}
