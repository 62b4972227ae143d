//! Values and names that a careless sink would spoil.

use serde_json::json;

use super::{Database, SITES, check, hits, run};

pub fn keys_stay_distinct(database: &mut Database) {
    database.renew();
    let sites = ["a", "A", "a ", "", "ä", "😀", "😁", "NULL", "\\\\N", "'); DROP TABLE sites; --"];
    let records = hits(sites) + r#"{"ts": "2026-01-05T12:00:00Z"}"#;
    run(&database.folder(SITES, ""), "", &records).exits(0);

    let quoted = "CASE WHEN site IS NULL THEN 'none' ELSE concat('<', site, '>') END";
    let mut found = database.sql(&format!("SELECT {quoted}, sum(hits) FROM sites GROUP BY site"));
    let expected = sites.iter().map(|site| format!("<{}>|1", site.replace("\\\\", "\\")));
    let mut expected: Vec<_> = expected.chain(["none|1".into()]).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);

    // printf '\001a\000' | sha256sum
    let hash = database.pick("lower(hex(key_hash))", "encode(key_hash, 'hex')");
    let found = database.sql(&format!("SELECT {hash} FROM sites WHERE site = 'a'"));
    assert_eq!(found, ["16b7de529da4f96b7610c3a1a2b6fe66"]);
}

pub fn extremes_survive(database: &mut Database) {
    database.renew();
    let plan = "
        [streams.hits]
        time = 'ts'
        fields = { ts = 'time', id = 'uint', n = 'int', d = 'decimal', b = 'bool', at = 'time' }
        [rollups.extremes]
        stream = 'hits'
        keys = ['id', 'n', 'd', 'b', 'at']
        [rollups.extremes.measures]
        ids = 'sum(id)'
        ns = 'sum(n)'
        ds = 'sum(d)'
        mean = 'avg(n)'
        latest = 'max(at)'
        kinds = 'count(DISTINCT id)'
        wide = '1000 * ids / count(n)'
        median = 'approx_quantile(id, 0.5)'";
    // New York's clocks skip that half hour, and the other time is past a 32-bit timestamp.
    let most = json!({
        "ts": "2026-03-08T02:30:00Z", "id": u64::MAX, "n": i64::MIN, "b": true,
        "d": "99999999999999999999.999999999", "at": "2099-12-31T23:59:59.999999999Z",
    });
    let least = json!({ "ts": "2026-03-08T02:30:00Z", "id": 0, "d": "-0.000000001", "b": false });
    run(&database.folder(plan, ""), "", &format!("{most}{most}{most}{least}")).exits(0);

    let (start, yes, no) = database.pick((":00.000000", "1", "0"), (":00+00", "t", "f"));
    let at = format!("2099-12-31 23:59:59.999999{}", database.pick("", "+00"));
    let columns =
        "window_start, id, n, d, b, at, ids, ns, ds, mean, latest, kinds, wide, median, revision";
    let expected = [
        format!(
            "2026-03-08 02:30{start}|0|NULL|-0.000000001|{no}|NULL|0|NULL|-0.000000001|NULL|NULL|1|NULL|0|1"
        ),
        format!(
            "2026-03-08 02:30{start}|18446744073709551615|-9223372036854775808|\
             99999999999999999999.999999999|{yes}|{at}|55340232221128654845|-27670116110564327424|\
             299999999999999999999.999999997|-9223372036854775808.000000000|{at}|1|\
             18446744073709551615000.000000000|18400000000000000000|1"
        ),
    ];
    assert_eq!(database.sql(&format!("SELECT {columns} FROM extremes ORDER BY id")), expected);
}

/// As many columns as a rollup can have, all with the longest strings: 768 KiB a row.
pub fn wide_plan_and_records(rows: usize) -> (String, String) {
    let list =
        |count, item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let plan = format!(
        "streams.hits.fields = {{ {} }}\n\
         rollups.wide = {{ stream = 'hits', keys = [{}], measures = {{ {} }} }}",
        list(32, |n| format!("k{n} = 'string'")),
        list(32, |n| format!("'k{n}'")),
        list(64, |n| format!("m{n} = 'max(k{})'", n % 32)),
    );
    let record = |row| {
        let members = (0..32).map(|n| (format!("k{n}"), long_text(row)));
        members.collect::<serde_json::Value>().to_string()
    };
    (plan, (0..rows).map(record).collect())
}

/// 8 KiB that differ only at the end, and that no database can compress.
fn long_text(row: usize) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    format!("{}😀{row:04}", (0..8184).map(|_| random.alphanumeric()).collect::<String>())
}

pub fn long_strings_survive(database: &mut Database) {
    database.renew();
    let (plan, records) = wide_plan_and_records(12);
    run(&database.folder(&plan, ""), "", &records).exits(0);
    let expected: Vec<_> = (0..12).map(|row| format!("{0}|{0}", long_text(row))).collect();
    assert!(database.sql("SELECT k0, m63 FROM wide ORDER BY right(k31, 4)") == expected);
}

pub fn odd_names_are_quoted(database: &mut Database) {
    database.renew();
    let longest = "é".repeat(31) + "x";
    let names = ["select", "a\"b", "c`d", "e'f\\", "g :h ? $1", "x); DROP TABLE t; --", &longest];
    let fields = names.map(|name| format!("{} = {{ type = 'string', path = 'v' }}", json!(name)));
    let rollup = |name| {
        format!(
            "rollups.{name} = {{ stream = 'hits', keys = {}, measures = {{ '1 %' = 'count(*)' }} }}\n",
            json!(names)
        )
    };
    let tables = ["Order", "a-b", "excluded", "pg_class", "stored"];
    let rollups = tables.map(rollup).concat();
    let folder = database
        .folder(&format!("streams.hits.fields = {{ {} }}\n{rollups}", fields.join(",")), "");
    run(&folder, "--at 2026-01-05T12:00:00Z", r#"{"v": "x"}"#).exits(0);
    check(&folder).exits(0);
    run(&folder, "--at 2026-01-05T12:00:00Z --replace", r#"{"v": "x"} {"v": "x"}"#).exits(0);

    let columns = database.sql(&format!(
        "SELECT column_name FROM information_schema.columns \
         WHERE table_schema = {} AND table_name = 'a-b' ORDER BY ordinal_position",
        database.pick("DATABASE()", "'public'")
    ));
    assert_eq!(columns[1..=names.len()], names);
    for table in tables {
        let table = format!("{}\"{table}\"", database.pick("", "public."));
        assert_eq!(database.sql(&format!(r#"SELECT "select", "1 %" FROM {table}"#)), ["x|2"]);
    }
}

pub fn impossible_names_are_refused(database: &mut Database) {
    let long = "é".repeat(32);
    let own = database.pick(("a ", "ends in a space"), ("xmin", "system column"));
    let cases = [
        ("r", &["revision"][..], "a column of its own named `revision`"),
        ("r", &["Key_Hash"], "`Key_Hash` and `key_hash` differ only by case"),
        ("r", &["site", "Site"], "`site` and `Site` differ only by case"),
        ("r", &[&long], "longer than 63 bytes"),
        ("r", &[own.0], own.1),
        (&"r".repeat(64), &["site"], "longer than 63 bytes"),
        ("Bidtally_Windows", &["site"], "a table of its own by that name"),
    ];
    for (rollup, keys, cause) in cases {
        let fields: String = keys.iter().map(|key| format!("'{key}' = 'string'\n")).collect();
        let plan = format!(
            "[streams.hits.fields]\n{fields}[rollups.{rollup}]\nstream = 'hits'\nkeys = {}",
            json!(keys)
        );
        database.folder(&plan, "").bidtally("check -c config.toml").exits(2).says(cause);
    }
}
