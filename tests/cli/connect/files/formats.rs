//! DuckDB reads every format back to the same totals.

use serde_json::{Value, json};

use super::place::duckdb;
use crate::support::Folder;

const PLAN: &str = "
[streams.hits]
time = 'ts'
fields = { ts = 'time', id = 'uint', n = 'int', site = 'string', ok = 'bool', price = 'decimal' }
[rollups.all]
stream = 'hits'
keys = ['id', 'site', 'ok']
[rollups.all.measures]
hits = 'count(*)'
ids = 'sum(id)'
cost = 'sum(price)'
mean = 'avg(n)'
least = 'min(n)'
last = 'max(ts)'
sites = 'count(DISTINCT site)'
wide = '1000 * ids / hits'
median = 'approx_quantile(n, 0.5)'
";

fn run(sinks: &[(&str, &str)], records: &str) -> Folder {
    let table = |(name, keys): &(&str, &str)| {
        format!("[sinks.{name}]\ntype = 'files'\nurl = '{name}'\n{keys}\n")
    };
    let folder =
        Folder::with_config(&format!("{PLAN}{}", String::from_iter(sinks.iter().map(table))));
    folder.write("in.json", records);
    folder.bidtally("run -c config.toml --strict --at 2026-01-06T00:00:00Z in.json").exits(0);
    folder
}

fn column(rows: &[Value], name: &str) -> Vec<String> {
    rows.iter().map(|row| row[name].as_str().unwrap().to_owned()).collect()
}

#[test]
fn parquet_is_typed_and_exact() {
    let large = r#"{"ts": "2026-01-05T12:00:01.123456789Z", "id": 18446744073709551615, "n": -9223372036854775808,
        "site": "=ä", "ok": true, "price": "-99999999999999999999.999999999"}"#;
    let rest = r#"{"ts": "2026-01-05T12:04:00Z"} {"ts": "2026-01-05T12:04:00Z", "id": 1, "site": "", "ok": false}"#;
    let sinks =
        [("out", "format = 'parquet'"), ("fine", "format = 'parquet'\ntimestamps = 'nanos'")];
    let folder = run(&sinks, &[large, large, rest].join("\n"));
    let table = "FROM read_parquet('out/all/*/*.parquet', hive_partitioning = false)";
    let nanos = "SELECT stats_max_value AS last FROM parquet_metadata('fine/all/*/*.parquet') WHERE path_in_schema = 'last'";
    let unit =
        "SELECT logical_type FROM parquet_schema('fine/all/*/*.parquet') WHERE name = 'last'";
    let answers = duckdb(&folder, &[&format!("DESCRIBE {table}"), table, unit, nanos]);

    let (time, decimal) = ("TIMESTAMP WITH TIME ZONE", "DECIMAL(38,9)");
    let keys = [time, "UBIGINT", "VARCHAR", "BOOLEAN"];
    let measures =
        ["BIGINT", "DECIMAL(38,0)", decimal, decimal, "BIGINT", time, "BIGINT", decimal, "BIGINT"];
    assert_eq!(column(&answers[0], "column_type"), [&keys[..], &measures].concat());
    let (start, later) = ("2026-01-05 12:00:00+00", "2026-01-05 12:04:00+00");
    let expected = [
        json!({ "window_start": start, "id": null, "site": null, "ok": null, "hits": "1",
            "ids": null, "cost": null, "mean": null, "least": null, "last": later, "sites": "0",
            "wide": null, "median": null }),
        json!({ "window_start": start, "id": "1", "site": "", "ok": "false", "hits": "1",
            "ids": "1", "cost": null, "mean": null, "least": null, "last": later, "sites": "1",
            "wide": "1000.000000000", "median": null }),
        json!({ "window_start": start, "id": "18446744073709551615", "site": "=ä", "ok": "true",
            "hits": "2", "ids": "36893488147419103230", "cost": "-199999999999999999999.999999998",
            "mean": "-9223372036854775808.000000000", "least": "-9223372036854775808",
            "last": "2026-01-05 12:00:01.123456+00", "sites": "1",
            "wide": "18446744073709551615000.000000000", "median": "-9220000000000000000" }),
    ];
    assert_eq!(answers[1], expected);
    assert!(column(&answers[2], "logical_type")[0].contains("NANOS=NanoSeconds"), "{answers:?}");
    assert!(column(&answers[3], "last")[0].starts_with("2026-01-05 12:04:00"), "{answers:?}");
}

#[test]
fn every_format_and_codec_gives_the_same_totals() {
    // Long keys fill a row group by its bytes.
    const ROWS: u64 = 2500;
    let record = |id| {
        format!("{{\"ts\":1767614400,\"id\":{id},\"site\":\"{id:08000}\",\"price\":0.{id:09}}}\n")
    };
    let sinks = [
        ("a", "format = 'parquet'"),
        ("b", "format = 'parquet'\ncompression = 'zstd'"),
        ("c", "format = 'parquet'\ncompression = 'gzip'"),
        ("d", "format = 'parquet'\ncompression = 'none'"),
        ("e", "compression = 'gzip'\npath = '{year}/{month}/{day}/{rollup}_{hour}{minute}.{part}'"),
        ("f", "format = 'ndjson'\ncompression = 'zstd'"),
    ];
    let folder = run(&sinks, &String::from_iter((0..ROWS).map(record)));
    let tables = [
        "'a/all/*/*.parquet'",
        "'b/all/*/*.parquet'",
        "'c/all/*/*.parquet'",
        "'d/all/*/*.parquet'",
        "read_csv('e/2026/01/05/all_1200.000.csv.gz', all_varchar = true)",
        "read_json('f/all/*/*.ndjson.zst')",
    ];
    let sums =
        "count(DISTINCT site) AS sites, sum(hits::INT) AS hits, sum(cost::DECIMAL(38,9)) AS cost";
    let mut statements = tables.map(|table| format!("SELECT {sums} FROM {table}")).to_vec();
    let groups = "parquet_metadata('[a-d]/all/*/*.parquet') WHERE path_in_schema = 'id'";
    statements.push(format!("SELECT compression FROM {groups} ORDER BY file_name"));
    let mut answers = duckdb(&folder, &Vec::from_iter(statements.iter().map(String::as_str)));

    let codecs = ["SNAPPY", "ZSTD", "GZIP", "UNCOMPRESSED"].map(|codec| [codec; 2]).concat();
    assert_eq!(column(&answers.pop().unwrap(), "compression"), codecs);
    let (rows, cost) = (ROWS.to_string(), format!("0.{:09}", ROWS * (ROWS - 1) / 2));
    assert_eq!(answers, vec![[json!({ "sites": rows, "hits": rows, "cost": cost })]; 6]);
}
