//! Types, names, limits, errors and the canonical text.

use jiff::tz::TimeZone;

use super::{Fixture, compile, evaluate};
use crate::{Aggregate, Column, CompileError, Expr, Function, Layout, Scope, TimeFormat, Type};

/// Each line is `SQL => part of the message and help`.
pub(super) fn check_errors<T>(compile: impl Fn(&str) -> Result<T, CompileError>, table: &str) {
    for line in table.trim().lines() {
        let (sql, expected) = line.split_once(" => ").unwrap();
        let Err(error) = compile(sql) else { panic!("{sql} compiled") };
        let text = format!("{error}; {}", error.help.as_deref().unwrap_or(""));
        assert!(text.contains(expected), "{}: {text}", sql.trim());
    }
}

#[test]
fn results_have_types_and_levels() {
    for (sql, ty, level) in [
        ("NULL", None, 0),
        ("n * 2", Some(Type::Uint), 0),
        ("n - 2", Some(Type::Int), 0),
        ("bid + debt + seat", Some(Type::Int), 2),
        ("deal / n", Some(Type::Decimal), 3),
        ("COALESCE(seat, 0.5)", Some(Type::Decimal), 1),
        ("COALESCE(ts, _arrival)", Some(Type::Time), 0),
    ] {
        let expr = compile(sql).unwrap();
        assert_eq!((expr.ty(), expr.level(), expr.as_column()), (ty, level, None), "{sql}");
    }
    assert_eq!(compile("(n)").unwrap().as_column(), Some(Fixture::new().fields[0].1));
}

#[test]
fn ordinary_words_need_no_quotes() {
    let mut layout = Layout::default();
    let column = layout.add_column(0, Type::String);
    let words = "type name value user time domain exchange key date timestamp interval order \
                 group filter cast from position current_date array escape größe \
                 ilike extract left right hour";
    for word in words.split(' ') {
        let scope = Scope {
            layout: &layout,
            fields: &[(word.to_owned(), column)],
            lookups: &[],
            functions: &[],
        };
        assert_eq!(Expr::compile(word, &scope).unwrap().as_column(), Some(column), "{word}");
        let sql = format!("count(DISTINCT {word}) FILTER (WHERE {word} IN ('a', LOWER({word})))");
        let argument = Aggregate::compile(&sql, &scope).unwrap().argument.unwrap();
        assert_eq!(argument.as_column(), Some(column), "{word}");
    }
}

#[test]
fn errors_name_the_cause() {
    check_errors(
        compile,
        r#"
        pirce > 1 => unknown field `pirce`; did you mean `price`?
        SITE = 'a' => did you mean `site`?
        site = "click" => single quotes: 'click'
        bid + deal => `bid` and `deal` lie in different arrays
        n = '7' => cannot compare uint with string
        site IN ('a', 1) => cannot compare string with uint
        ts > site => cannot compare time with string
        ts > '01/05/2026' => expected time, found "01/05/2026"
        site + 1 => `+` takes numbers, not string
        n AND won => AND takes bool, not uint
        LOWER(n) => LOWER takes string, not uint
        n LIKE '7' => LIKE takes string, not uint
        site LIKE 'a!' ESCAPE '!' => ends in its ESCAPE character
        CASE WHEN won THEN 1 ELSE 'a' END => CASE cannot give both uint and string
        CASE WHEN won THEN 1 => expected END
        NULLIF(n) => NULLIF takes two arguments
        COALESCE() => at least one argument
        lowr(site) => did you mean `lower`?
        sum(n) => only be in a measure
        CAST(n AS DOUBLE PRECISION) => use `decimal`
        CAST(n AS strng) => did you mean `string`?
        CAST(n AS VARCHAR(3)) => takes no size
        CAST(ts AS int) => cannot convert time to int
        CAST('x' AS int) => cannot CAST "x" to int
        1e20 => not a number below 10^20
        a.b = 1 => declare a field with this `path`
        n ^ 2 => `^` is not supported
        (1, 2) => not supported
        n n => unexpected `n`
        n + => found the end
        'open => unterminated string
        /* nothing */ => is empty
        "#,
    );
    assert_eq!(compile("'a\0'").unwrap_err().message, "an expression cannot hold NUL");
}

#[test]
fn long_lists_work_and_deep_nesting_is_refused() {
    let numbers = || (0..10_000).rev().map(|number| number.to_string());
    let chain = numbers().map(|number| format!("n = {number}")).collect::<Vec<_>>().join(" OR ");
    assert_eq!(evaluate(&chain), "true");
    assert_eq!(evaluate(&format!("n IN ({})", numbers().collect::<Vec<_>>().join(","))), "true");
    assert_eq!(evaluate(&format!("n{}", "+n".repeat(127))), "896");
    assert!(compile(&(chain + " OR")).unwrap_err().message.starts_with("invalid SQL"));

    for (before, after) in [
        ("(", ")"),
        ("NOT ", ""),
        ("- ", ""),
        ("", "+1"),
        ("", " IS NULL"),
        ("", "::int"),
        ("LOWER(", ")"),
        ("CAST(", " AS int)"),
        ("CASE WHEN ", " THEN 1 END"),
    ] {
        let sql = format!("{}n{}", before.repeat(19_000), after.repeat(19_000));
        let error = compile(&sql).unwrap_err();
        assert_eq!(error.message, "the expression nests more than 128 deep", "{before}n{after}");
    }
    assert!(compile(&format!("n{}", "+1".repeat(49_999))).unwrap_err().message.contains("nests"));
    assert!(compile(&format!("n{}", "+1".repeat(50_000))).unwrap_err().message.contains("tokens"));
}

#[test]
fn whatever_compiles_gives_a_value_of_its_type_or_an_error() {
    let leaves = "n big debt price site won ts none blank NULL 0 -1 9e19 '' '12' '%é_' _file";
    let leaves: Vec<&str> = leaves.split(' ').collect();
    let forms = "# + #,# - #,# * #,# / #,# || #,# < #,# OR #,NOT #,- #,# LIKE #,# IN (#),UPPER(#),\
                 # BETWEEN # AND #,CASE # WHEN # THEN # ELSE # END,#::int,#::time,#::text,#::bool,\
                 TRY_CAST(# AS uint),#::decimal(38),# #,# AS #,#(#)";
    let forms: Vec<&str> = forms.split(',').chain(["COALESCE(#, #)", "NULLIF(#, #)"]).collect();
    let mut random = fastrand::Rng::with_seed(5);
    let mut compiled = 0;
    for _ in 0..3_000 {
        let mut sql = "#".to_owned();
        for _ in 0..random.usize(1..4) {
            sql = sql.replacen('#', &format!("({})", random.choice(&forms).unwrap()), 1);
        }
        while sql.contains('#') {
            sql = sql.replacen('#', random.choice(&leaves).unwrap(), 1);
        }
        let Ok(expr) = compile(&sql) else { continue };
        compiled += 1;
        // A value stored in a cell of another type would not read back as its own text.
        let stored = Fixture::new().evaluate(&expr);
        if !stored.starts_with("error") {
            assert_eq!(evaluate(&format!("{sql} || ''")), stored, "{sql}");
        }
    }
    assert!(compiled > 500, "{compiled}");
}

#[test]
fn measures() {
    let fixture = Fixture::new();
    let compile = |sql: &str| Aggregate::compile(sql, &fixture.scope());
    for (sql, function, argument, filter_level) in [
        ("count(*)", Function::Count, None, None),
        ("COUNT(*) filter (where seat = 1)", Function::Count, None, Some(1)),
        ("count(site)", Function::Count, Some(Type::String), None),
        ("count(DISTINCT n)", Function::CountDistinct, Some(Type::Uint), None),
        ("sum(bid / 1000) FILTER (WHERE won)", Function::Sum, Some(Type::Decimal), Some(0)),
        ("avg(debt)", Function::Avg, Some(Type::Int), None),
        ("min(ts)", Function::Min, Some(Type::Time), None),
        ("max(won)", Function::Max, Some(Type::Bool), None),
        ("approx_count_distinct(site)", Function::ApproxCountDistinct, Some(Type::String), None),
    ] {
        let measure = compile(sql).unwrap();
        assert_eq!(measure.function, function, "{sql}");
        assert_eq!(measure.argument.and_then(|argument| argument.ty()), argument, "{sql}");
        assert_eq!(measure.filter.map(|filter| filter.level()), filter_level, "{sql}");
    }
    check_errors(
        compile,
        "
        sum(n) / 1000 => one call of an aggregate function
        sum(site) => `sum` takes a number, not string
        sum(*) => only `count(*)`
        sum(DISTINCT n) => does not take DISTINCT
        count(n, site) => takes one argument
        max(NULL) => always NULL
        sum(max(n)) => outside any other aggregate
        approx_quantile(n) => takes two arguments
        approx_quantile(n, 95) => a number from 0 to 1
        approx_quantile(n, -0.1) => a number from 0 to 1
        approx_quantile(n, n) => a number from 0 to 1
        approx_quantile(site, 0.5) => takes a number, not string
        sum(n) OVER () => unexpected `OVER`
        count(*) FILTER (WHERE n) => FILTER takes bool, not uint
        sum(bid) FILTER (WHERE deal = 1) => different arrays
        ",
    );
}

#[test]
fn a_formula_reads_only_aggregates_and_earlier_measures() {
    let fixture = Fixture::new();
    let compile = |sql: &str| {
        let mut measures = crate::Measures::default();
        measures.add("slots", "count(*)", &fixture.scope())?;
        measures.add("next", sql, &fixture.scope()).map(|()| measures)
    };
    assert_eq!(compile("COALESCE(sum(n), 0) / slots + max(debt)").unwrap().calls.len(), 3);
    check_errors(
        compile,
        "
        n / slots => the field `n` must be inside an aggregate
        sum(n) / slot => did you mean `slots`?
        next + 1 => only the measures that are listed before it
        sum(slots) => unknown field `slots`
        _arrival => unknown measure
        1 + 1 => needs an aggregate or an earlier measure
        summ(n) => did you mean `sum`?
        1 + median(n) => write `approx_quantile(x, 0.5)`
        LOOKUP(ads.name, slots) => LOOKUP must be inside an aggregate
        max(site) / slots => `/` takes numbers, not string
        ",
    );
    let many = vec!["count(*) > 0"; 250].join(" AND ");
    assert!(compile(&many).unwrap_err().message.contains("at most 250 aggregates"));
}

/// Stored ids hash these texts. A change here orphans every user's stored windows.
#[test]
fn meanings_never_change() {
    let fixture = Fixture::new();
    let name = |column: &Column| fixture.fields.iter().find(|f| f.1 == *column).unwrap().0.clone();
    let table = r#"
        ((n))!=7 and (not won AND null) => (and (<> "n" 7) (not "won") null)
        n=1 or n<1 or n<=1 or n>1.50 or n>=-1 => (or (= "n" 1) (< "n" 1) (<= "n" 1) (> "n" 1.5d) (>= "n" -1))
        -n + 1 * 2 / 3 => (+ (- 0 "n") (/ (* 1 2) 3))
        n not in (3, none, 1, 3) => (not (in "n" 1 3 "none"))
        ts between '2026-01-05 12:00' and _arrival => (between "ts" 1767614400000000000ns _arrival)
        lower(site) like upper('it''s') => (like (lower "site") (upper 'it''s'))
        _file like _stream escape '!' => (like:33 _file _stream)
        site || n is null => (is-null (|| "site" (fit:string "n")))
        won is true => (not (is-distinct "won" true))
        case n when 1 then 2 end => (case "n" (when 1 2) null)
        case when won then n else 0.5 end => (case (when "won" (fit:decimal "n")) 0.5d)
        coalesce(nullif(n, 0), 1) => (coalesce (nullif "n" 0) 1)
        cast(price as bigint) + try_cast(site as decimal(5,2)) => (+ (cast:int "price") (try-cast:decimal:5:2 "site"))
        site::timestamp => (cast:time '' UTC "site")
    "#;
    for line in table.trim().lines() {
        let (sql, expected) = line.split_once(" => ").unwrap();
        assert_eq!(compile(sql).unwrap().meaning(&name), expected);
    }
    let format = TimeFormat::new(Some("%F"), TimeZone::get("asia/shanghai").unwrap()).unwrap();
    let time = compile("site").unwrap().cast(Type::Time, &format).unwrap();
    assert_eq!(time.meaning(&name), r#"(fit:time '%F' Asia/Shanghai "site")"#);
}

#[test]
fn syntax_errors_leave_out_the_parsers_own_place() {
    let message = |sql: &str| compile(sql).unwrap_err().message;
    assert_eq!(message("n IN ()"), "invalid SQL: expected an expression, found `)`");
    assert_eq!(message("site = 'a"), "invalid SQL: unterminated string literal");
    for sql in ["\"a", "n IS 1", "(n\n1)", "CAST(n 1)", "n BETWEEN 1 2", "n NOT 1", "/* n", "n::1"]
    {
        assert!(
            !message(sql).contains("Line") && !message(sql).contains("EOF"),
            "{}",
            message(sql)
        );
    }
}

#[test]
fn errors_list_the_functions_of_the_tables() {
    let layout = Layout::default();
    let scope = Scope { layout: &layout, fields: &[], lookups: &[], functions: &[] };
    let help = Expr::compile("soundex('a')", &scope).unwrap_err().help.unwrap();
    assert!(help.starts_with("the functions are CAST, TRY_CAST, COALESCE, NULLIF, LOOKUP, LOWER"));
    assert!(help.contains(", STRFTIME, EPOCH_MS, MD5, "), "{help}");
    assert_eq!(
        crate::Measures::default().add("m", "total(*)", &scope).unwrap_err().help.unwrap(),
        "the aggregates are count, sum, min, max, avg, approx_count_distinct, approx_quantile"
    );
}
