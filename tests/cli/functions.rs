//! Named expressions in `run`, queries, a reload and a replay, and the comparison with DuckDB.

mod duckdb;

use serde_json::json;

use crate::query::path_of;
use crate::server::*;
use crate::support::Folder;

const CONFIG: &str = r#"
[sinks.files]
type = "files"
url = "out"

[lookups.shares]
path = "shares.csv"
key = "site"
columns = { site = "string", share = "decimal" }

[functions.site_of]
args = { page = "string" }
expr = "regexp_replace(url_host(nullif(page, '${PAGE}')), '^www[.]', '')"

[functions.is_test]
args = { site = "string" }
expr = "site ILIKE 'TEST.%'"

[functions.payout]
args = { page = "string", cpm = "decimal" }
expr = "cpm * 1000 * coalesce(LOOKUP(shares.share, site_of(page)), 1)"

[streams.views]
where = "NOT is_test(site)"

[streams.views.fields]
page = "string"
cpm = "uint"
site = { type = "string", expr = "site_of(page)" }

[rollups.sites]
stream = "views"
keys = ["site"]
measures = { paid = "sum(payout(page, cpm)) FILTER (WHERE NOT is_test(page))" }
"#;

const VIEWS: &str = r#"
{"page": "HTTPS://WWW.News.example/a", "cpm": 2000}
{"page": "news.example:443", "cpm": 1000}
{"page": "//shop.example.", "cpm": 500}
{"page": "http://test.example", "cpm": 9}
"#;

fn folder() -> Folder {
    let folder = folder_for(CONFIG, "threads = 1");
    folder.write("shares.csv", "site,share\nnews.example,0.7\n");
    folder
}

fn edit(folder: &Folder, from: &str, to: &str) {
    let config = folder.read("config.toml");
    assert!(config.contains(from), "{from}");
    folder.write("config.toml", config.replace(from, to));
}

#[test]
fn run_calls_them_in_fields_filters_and_measures() {
    let folder = folder();
    folder.write("views.json", VIEWS);
    folder.bidtally("run -c config.toml views.json").exits(0);
    assert_eq!(totals(&folder, "sites"), ["news.example,2100000", "shop.example,500000"]);
}

#[test]
fn a_measure_calls_functions_on_its_totals() {
    let folder = folder();
    let formulas = "whole = 'sum(cpm) // 7', mean = 'round(sum(cpm) / 7, 2)', \
                    test = 'is_test(concat(count(*)))', paid =";
    edit(&folder, "paid =", formulas);
    folder.write("views.json", VIEWS);
    folder.bidtally("run -c config.toml views.json").exits(0);
    let rows = folder.rows("out/sites");
    assert!(rows[0].ends_with(",news.example,428,428.57,false,2100000"), "{rows:?}");
}

#[test]
fn a_body_is_part_of_the_meaning_and_a_name_is_not() {
    let folder = folder();
    let server = Server::start(&folder);
    server.post("views", VIEWS).gives(200);
    edit(&folder, "site_of", "publisher");
    edit(
        &folder,
        "[streams.views]",
        "[functions.shop]\nexpr = \"'shop.example'\"\n[streams.views]",
    );
    assert_eq!(server.hang_up(), None);
    server.post("views", VIEWS).gives(200);
    server.flush();

    let ask = |filter| server.api("GET", &path_of("sites", &format!("by=site&where={filter}")));
    let rows = ask("publisher('www.' || site) = shop()").gives(200).json().unwrap()["rows"].clone();
    assert_eq!(rows, json!([{ "site": "shop.example", "paid": "1000000" }]));
    ask("payout(site, 1) > 0").fails(400, "`payout` reads a lookup");

    edit(&folder, "^www[.]", "^m[.]");
    assert!(server.hang_up().unwrap().contains("changes its meaning"));
}

#[test]
fn replay_uses_the_bodies_that_were_in_force() {
    let folder = folder();
    let server = Server::start(&folder);
    server.post("views", VIEWS).gives(200);
    server.kill();
    edit(&folder, "cpm * 1000", "cpm");
    edit(&folder, "[rollups.sites]", "[rollups.other]");
    Server::start(&folder).flush();
    assert_eq!(totals(&folder, "sites"), ["news.example,2100000", "shop.example,500000"]);
}

#[test]
fn a_bad_function_is_refused_with_its_cause() {
    for (from, to, cause) in [
        ("url_host(", "site_of(", "only those above it, and never itself"),
        ("url_host(", "payout(", "only those above it, and never itself"),
        ("nullif(page", "nullif(pag", "did you mean `page`?"),
        ("nullif(page", "nullif(_file", "unknown field `_file`"),
        ("functions.is_test", "functions.Trim", "`trim` is a built-in function"),
        ("functions.is_test", "functions.is-test", "SQL cannot call a function named"),
        ("functions.is_test", "functions.case", "SQL cannot call a function named"),
        ("cpm = \"decimal\"", "cpm = \"float\"", "did you mean `decimal`?"),
        ("payout(page, cpm)", "payout(cpm, page)", "the `page` of `payout` takes string, not uint"),
        ("payout(page, cpm)", "payuot(page, cpm)", "did you mean `payout`?"),
    ] {
        let folder = folder();
        edit(&folder, from, to);
        folder.bidtally("check -c config.toml").exits(2).says(cause);
    }
}
