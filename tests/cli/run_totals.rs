//! `bidtally run` against outside answers: generated traffic, the examples and public data.

use bidtally_expr::{Decimal, parse_decimal};
use bidtally_load::workload::{Generator, Shape, Tally};

use crate::support::{BIDS, Folder, finish, public_data};

const NOON: &str = "2026-01-05T12:00:00Z";

fn write_traffic(folder: &Folder, shape: Shape, requests: usize) -> Tally {
    let (mut text, mut tally) = (Vec::new(), Tally::default());
    for request in Generator::new(shape, 3).take(requests) {
        text.extend(request.text);
        tally.add(&request.impressions);
    }
    folder.write("records", text);
    tally
}

#[test]
fn every_shape_matches_its_tally_at_one_and_two_threads() {
    for shape in Shape::ALL {
        let folder = Folder::with_config(BIDS);
        let tally = write_traffic(&folder, shape, 400);
        let outputs = [1, 2].map(|threads| {
            let run =
                format!("run -c config.toml --replace --at {NOON} --threads {threads} records");
            folder.bidtally(&run).exits(0).says("4,000 accepted");
            tally.check_folder(&folder.path("out")).unwrap();
            folder.rows("out")
        });
        assert!(outputs[0] == outputs[1], "{shape}: threads changed the order of rows");
    }
}

#[test]
fn totals_stay_exact_past_the_memory_limit() {
    let folder = Folder::with_config(&format!("{BIDS}\n[server]\nmemory_limit = '16MiB'"));
    let tally = write_traffic(&folder, Shape::Many, 3_000);
    std::fs::create_dir(folder.path("temp")).unwrap();
    let run = |threads: u32, temp: &str| {
        let run = format!("run -c config.toml --replace --at {NOON} --threads {threads} records");
        finish(folder.command(&run).env("TMPDIR", folder.path(temp)), b"")
    };
    // This also shows that the traffic is enough to spill.
    run(1, "missing").exits(1).says("cannot spill to").says("TMPDIR");
    assert!(!folder.path("out").exists());
    for threads in [1, 2] {
        run(threads, "temp").exits(0);
        tally.check_folder(&folder.path("out")).unwrap();
    }
    assert!(folder.files("temp").is_empty());
}

#[test]
fn the_delivery_example_reports_by_new_yorks_days() {
    let folder = Folder::with_config(include_str!("../../examples/delivery.toml"));
    folder.write(
        "export.csv",
        "Event Time,Event,Campaign ID,Country,User ID,CPM\n\
         2026-01-05 07:00:00,impression,17,us,u-41,2.50\n\
         2026-01-05 23:59:59,impression,17,US,u-42,1.25\n\
         2026-01-05 23:59:59,install,17,US,u-43,-\n\
         2026-01-06 00:00:00,click,17,-,u-41,-\n",
    );
    folder.bidtally("run -c config.toml export.csv").exits(0).says("3 accepted, 1 filtered");
    let expected = ["2026-01-05T05:00:00Z,17,US,2,0,0.00375,2", "2026-01-06T05:00:00Z,17,,0,1,,1"];
    assert_eq!(folder.rows("out"), expected);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn the_openrtb_example_reads_the_specifications_requests() {
    let samples = public_data("openrtb-2.6");
    let folder = Folder::with_config(include_str!("../../examples/openrtb.toml"));
    let files = std::fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path());
    let requests =
        files.filter(|path| path.file_name().unwrap().to_string_lossy().contains("request"));
    let mut run = folder.command(&format!("run -c config.toml --strict --at {NOON}"));
    finish(run.args(requests), b"").exits(0).says("5 accepted");
    assert_eq!(column_sum(&folder.rows("out/supply"), 2), "5");
    let deals = ["AB-Agency1-0001", "XY-Agency2-0001"].map(|deal| format!("{NOON},{deal},1,1"));
    assert_eq!(folder.rows("out/deals"), deals);
}

/// Adds up a column, counted from the last as 0, since keys may hold commas.
pub fn column_sum(rows: &[String], from_last: usize) -> String {
    let cells = rows.iter().map(|row| row.rsplit(',').nth(from_last).unwrap());
    let numbers = cells.filter(|cell| !cell.is_empty()).map(|cell| parse_decimal(cell.as_bytes()));
    Decimal(numbers.map(|number| number.unwrap().0).sum()).to_string()
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn prebid_auctions_give_their_known_totals() {
    let auctions = public_data("prebid/auctions.ndjson.gz");
    let folder = Folder::with_config(
        r#"
        [streams.auctions.fields]
        currency = { type = "string", path = "response.cur" }
        seat = { type = "string", path = "response.seatbid[].seat" }
        price = { type = "decimal", path = "response.seatbid[].bid[].price" }

        [rollups.seats]
        stream = "auctions"
        each = "response.seatbid[].bid[]"
        keys = ["seat", "currency"]
        measures = { bids = "count(*)", total_cpm = "sum(price)" }

        [sinks]
        csv = { type = "files", url = "out" }
        "#,
    );
    finish(folder.command("run -c config.toml").arg(auctions), b"").exits(0).says("1,339 accepted");
    let rows = folder.rows("out");
    assert_eq!(rows.len(), 191);
    assert_eq!([column_sum(&rows, 1), column_sum(&rows, 0)], ["1418", "23492.345999738"]);
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn ipinyou_logs_give_their_known_totals() {
    let logs = public_data("ipinyou");
    let folder = Folder::with_config(
        r#"
        [streams.log]
        format = "csv"
        nulls = ["", "null"]
        time = "ts"
        columns = [
          "bidid", "ts", "logtype", "user", "useragent", "ip", "region", "city", "exchange",
          "domain", "url", "urlid", "slot", "width", "height", "visibility", "slotformat", "floor",
          "creative", "bidprice", "payprice", "keypage", "advertiser", "tags",
        ]

        [streams.log.fields]
        ts = { type = "time", format = "%Y%m%d%H%M%S%3f", timezone = "Asia/Shanghai" }
        bidid = "string"
        user = "string"
        payprice = "decimal"

        [rollups.hours]
        stream = "log"
        window = "1h"
        keys = []
        measures = { impressions = "count(*)", cost = "sum(payprice / 1000)" }

        [rollups.ever]
        stream = "log"
        window = "36500d"
        keys = []
        measures = { devices = 'count(DISTINCT "user")', auctions = "count(DISTINCT bidid)" }
        "#,
    );
    let rows = |rollup: &str, file: &str| -> Vec<String> {
        let mut run = folder.command(&format!("run -c config.toml --strict --print {rollup}"));
        let printed = finish(run.arg(logs.join(file)), b"").exits(0).stdout;
        printed.lines().skip(1).map(str::to_owned).collect()
    };
    let hours = rows("hours", "impressions.tsv.gz");
    assert_eq!(hours.len(), 6);
    assert_eq!([column_sum(&hours, 1), column_sum(&hours, 0)], ["10000", "875.561"]);
    let ever = rows("ever", "impressions.tsv.gz");
    assert_eq!([column_sum(&ever, 1), column_sum(&ever, 0)], ["8861", "9960"]);
    assert_eq!(column_sum(&rows("ever", "clicks.tsv"), 0), "433");
}

#[test]
fn a_field_that_one_of_a_rollups_streams_lacks_is_null_there() {
    let folder = Folder::with_config(
        "streams.wins.fields = { site = 'string', seat = 'string', cost = 'decimal' }
        streams.clicks.fields = { site = 'string', button = 'uint' }
        [rollups.both]
        stream = ['clicks', 'wins']
        keys = ['site', 'seat']
        where = 'button IS DISTINCT FROM 2'
        measures = { cost = 'sum(cost)', clicks = 'count(*) FILTER (WHERE button > 0)' }",
    );
    folder.write("wins.json", r#"{"site":"a","seat":"x","cost":1.5} {"site":"a","cost":2}"#);
    folder.write("clicks.json", r#"{"site":"a","button":1,"cost":9} {"site":"a","button":2}"#);
    let command = "run -c config.toml --print both wins=wins.json clicks=clicks.json";
    let printed = folder.bidtally(command).exits(0).stdout;
    let rows: Vec<_> = printed.lines().skip(1).map(|it| it.split_once(',').unwrap().1).collect();
    assert_eq!(rows, ["a,,2,1", "a,x,1.5,0"]);
}
