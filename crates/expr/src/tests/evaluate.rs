//! The results of expressions.

use jiff::tz::TimeZone;

use super::{Fixture, compile, evaluate};
use crate::eval::like;
use crate::{Expr, TimeFormat, Type};

/// Each line is `expression => result`.
pub(super) fn check(table: &str) {
    for line in table.trim().lines() {
        let (sql, expected) = line.split_once(" => ").unwrap();
        assert_eq!(evaluate(sql), expected, "{}", sql.trim());
    }
}

#[test]
fn logic_has_three_values() {
    // With NULL between FALSE and TRUE, AND is the lesser and OR the greater.
    let values = ["false", "NULL", "true"];
    for (i, left) in values.into_iter().enumerate() {
        assert_eq!(evaluate(&format!("NOT {left}")), values[2 - i]);
        for (j, right) in values.into_iter().enumerate() {
            assert_eq!(evaluate(&format!("{left} AND {right}")), values[i.min(j)]);
            assert_eq!(evaluate(&format!("{left} OR {right}")), values[i.max(j)]);
        }
    }
}

#[test]
fn conditions() {
    check(
        r#"
        n = 7 AND n == 7.0 AND n <> 8 AND n != 6 AND n <= 7 AND n >= 7 => true
        n < 7 OR n > 7 => false
        NOT n = 7 OR won AND NOT won => false
        big > debt AND big - 1 < big AND big < 18446744073709551615.5 => true
        9007199254740993 = 9007199254740992 => false
        none = none => NULL
        none IS NULL AND n IS NOT NULL => true
        none IS NOT DISTINCT FROM NULL AND none IS DISTINCT FROM 1 => true
        (none = 1) IS NOT TRUE AND (none = 1) IS NOT FALSE AND won IS TRUE => true
        site < 'news' => true
        ts = '2026-01-05 13:00+01:00' AND '2026-01-05' < ts AND ts < _arrival => true
        ts BETWEEN DATE '2026-01-05' AND TIMESTAMP '2026-01-05 12:00:00' => true
        n NOT BETWEEN 8 AND NULL => true
        n BETWEEN NULL AND 6 => false
        n BETWEEN NULL AND 9 => NULL
        n IN (9, 7.0, -1, 2.5) => true
        n IN (1, debt + 10) => true
        n NOT IN (1, 2) => true
        n NOT IN (1, NULL) => NULL
        n IN (NULL, 7) => true
        none IN (1) => NULL
        ts IN ('2026-01-05T12:00:00Z') => true
        LOWER(site) IN ('a', UPPER(site), 'news' || '.example') => true
        site LIKE 'N_ws%' AND site NOT LIKE 'news%' => true
        'a%' LIKE 'a!%' ESCAPE '!' AND 'ab' NOT LIKE 'a!%' ESCAPE '!' => true
        'www.' || site LIKE '%.' || site => true
        blank LIKE '%' => NULL
        "end" + "a.b" + seat + bid = 113 => true
        "#,
    );
}

#[test]
fn arithmetic_is_exact() {
    check(
        "
        1 + 2 * 3 - -n => 14
        n - 10 => -3
        n * debt => -21
        0.1 + 0.2 => 0.3
        -price * n => -17.5
        n / 2 => 3.5
        2 / 3 => 0.666666667
        0.000000005 / 2 => 0.000000002
        0.000000003 * 0.5 => 0.000000002
        n / 0 => NULL
        n + none => NULL
        big / 1 => 18446744073709551615
        big - (big - 1) => 1
        -9223372036854775808 => -9223372036854775808
        99999999999999999999.5 * 0.5 => 49999999999999999999.75
        big + 1 => error: overflow in 18446744073709551615 + 1
        big * big > 0 => error: overflow in 18446744073709551615 * 18446744073709551615
        big / 0.1 => error: overflow in 18446744073709551615 / 0.1
        9e19 + 1e19 => error: overflow in 90000000000000000000 + 10000000000000000000
        big - 1 => error: overflow: 18446744073709551614 does not fit int
        ",
    );
}

#[test]
fn choices_evaluate_only_what_they_need() {
    check(
        "
        CASE WHEN none = 1 THEN 1 WHEN won THEN n ELSE big + 1 END => 7
        CASE WHEN NOT won THEN 1 END => NULL
        CASE WHEN won THEN n ELSE 0.5 END => 7
        CASE n WHEN 1 THEN 'a' WHEN 7 THEN 'b' END => b
        CASE none WHEN NULL THEN 'a' ELSE 'b' END => b
        COALESCE(none, debt, big + 1) => -3
        COALESCE(NULL, '2026-01-01', ts) => 2026-01-01T00:00:00Z
        NULLIF(n, 7) => NULL
        NULLIF(n, none) => 7
        won OR big + 1 > 0 => true
        NOT won AND big + 1 > 0 => false
        ",
    );
}

#[test]
fn text() {
    check(
        "
        site => News.example
        'it''s \\' => it's \\
        _stream || ':' || n * 2 + 1 || price || won || ts => bids:152.5true2026-01-05T12:00:00Z
        site || _file => NULL
        UPPER('straße') || LOWER('ÉA') || UPPER(LOWER(site) || 'x') => STRASSEéaNEWS.EXAMPLEX
        '<' || NULLIF(LOWER(site), UPPER(site)) || '>' => <news.example>
        '<' || CASE UPPER(site) WHEN LOWER('A') THEN '' ELSE LOWER('B') END || '>' => <b>
        '<' || COALESCE(LOWER(site) || blank, UPPER('c')) || CAST(n || '' AS INT) => <C7
        ",
    );
    let long = vec!["site"; 10_000].join("||");
    let sql = format!("LOWER({long}) || '{}'", "x".repeat(950_000));
    assert_eq!(evaluate(&sql), "error: computed text is longer than 1 MiB");
}

#[test]
fn casts() {
    check(
        r#"
        CAST(price AS BIGINT) => 3
        CAST(-price AS int) => -3
        CAST(big - 1 AS BIGINT UNSIGNED) => 18446744073709551614
        CAST(n / 3 AS DECIMAL(10, 2)) => 2.33
        CAST(n * 2 AS NUMERIC(3, 2)) => error: cannot CAST 14 to decimal(3, 2)
        CAST(won AS uint) + '12'::int => 13
        CAST(debt AS BOOLEAN) => true
        CAST(price AS VARCHAR) => 2.5
        CAST(1767614393 + n AS TIMESTAMP WITH TIME ZONE) => 2026-01-05T12:00:00Z
        CAST(ts::string AS time) = ts => true
        CAST(blank AS decimal) => NULL
        TRY_CAST(site AS int) => NULL
        TRY_CAST(big - 1 AS int) => NULL
        CAST(site AS int) => error: cannot CAST "News.example" to int
        CAST(debt AS uint) => error: cannot CAST -3 to uint
        "#,
    );
}

#[test]
fn a_computed_field_must_fit_its_type() {
    let format = TimeFormat::new(Some("%Y%m%d"), TimeZone::UTC).unwrap();
    let fit = |sql, ty| compile(sql).unwrap().cast(ty, &format);
    for (sql, ty, expected) in [
        ("price * 2", Type::Uint, "5"),
        ("price", Type::Uint, "error: expected uint, found 2.5"),
        ("n - 6", Type::Bool, "true"),
        ("n", Type::Bool, "error: expected bool, found 7"),
        ("n", Type::Decimal, "7"),
        ("NULL", Type::Decimal, "NULL"),
        ("'2026010' || n", Type::Time, "2026-01-07T00:00:00Z"),
        ("20260100 + n", Type::Time, "2026-01-07T00:00:00Z"),
        ("n", Type::Time, "error: expected time in the format \"%Y%m%d\", found 7"),
    ] {
        assert_eq!(Fixture::new().evaluate(&fit(sql, ty).unwrap()), expected, "{sql}");
    }
    assert_eq!(fit("won", Type::Uint).unwrap_err().message, "cannot convert bool to uint");
}

#[test]
fn a_guarded_expression_runs_only_when_its_condition_holds() {
    let guarded = |sql, condition| {
        let condition =
            Expr::truth().and(compile("bid > 0").unwrap()).and(compile(condition).unwrap());
        let expr = compile(sql).unwrap().only_when(condition);
        assert_eq!(expr.level(), 2);
        Fixture::new().evaluate(&expr)
    };
    assert_eq!(guarded("big + 1", "none = 1"), "NULL");
    assert_eq!(guarded("n", "won"), "7");
}

#[test]
fn like_agrees_with_its_definition() {
    fn defined(text: &[char], pattern: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['!', first, rest @ ..] => text.first() == Some(first) && defined(&text[1..], rest),
            ['%', rest @ ..] => (0..=text.len()).any(|skip| defined(&text[skip..], rest)),
            ['_', rest @ ..] => !text.is_empty() && defined(&text[1..], rest),
            [first, rest @ ..] => text.first() == Some(first) && defined(&text[1..], rest),
        }
    }
    let mut random = fastrand::Rng::with_seed(4);
    let mut draw = |pieces: &[&str]| -> String {
        (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect()
    };
    let characters = |text: &str| text.chars().collect::<Vec<_>>();
    for _ in 0..50_000 {
        let text = draw(&["a", "a", "é", "è", "%", "!"]);
        let pattern = draw(&["a", "é", "%", "%", "_", "!%", "!!", "!è"]);
        let expected = defined(&characters(&text), &characters(&pattern));
        assert_eq!(like::matches(&text, &pattern, Some(b'!')), Ok(expected), "{text} {pattern}");
        assert_eq!(
            like::matches_in_one_pass(text.as_bytes(), pattern.as_bytes(), Some(b'!')),
            expected
        );
    }
    // A matcher that goes back to every `%` would never finish this.
    assert_eq!(like::matches(&"a".repeat(100_000), &("%a".repeat(100) + "b"), None), Ok(false));
}
