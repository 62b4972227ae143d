//! `bidtally init`: each inferred config is run on its sample.

mod logs;
mod openrtb;
mod reports;

use std::io::Write;

use crate::support::{Folder, finish, public_data};

/// A folder with the sample and the config inferred from it, and that config.
fn infer(sample: impl AsRef<[u8]>) -> (Folder, String) {
    let folder = Folder::with_config("");
    folder.write("sample", sample);
    let config = folder.bidtally("init sample").exits(0).stdout;
    folder.write("config.toml", &config);
    (folder, config)
}

fn print(folder: &Folder, rollup: &str) -> String {
    let run = format!("run -c config.toml --strict --at 2026-01-05T12:00:00Z --print {rollup}");
    folder.bidtally(&format!("{run} sample")).exits(0).stdout
}

/// The sum of one column of a printed rollup, none of whose cells is quoted.
#[track_caller]
fn total(table: &str, name: &str) -> String {
    let mut rows = table.lines().map(|row| row.split(','));
    let column = rows.next().unwrap().position(|known| known == name);
    let column = column.unwrap_or_else(|| panic!("{name} is not in:\n{table}"));
    let cells = rows.map(|mut row| row.nth(column).unwrap()).filter(|cell| !cell.is_empty());
    let millionths = cells.map(|cell| (cell.parse::<f64>().unwrap() * 1e6).round());
    (millionths.sum::<f64>() / 1e6).to_string()
}

#[track_caller]
fn assert_has(config: &str, lines: &[&str]) {
    for line in lines {
        assert!(config.contains(line), "{line:?} is not in:\n{config}");
    }
}

#[test]
fn json_gets_types_a_time_and_a_rollup_for_its_array() {
    let record = |number: u64| {
        format!(
            r#"{{"id": {}, "expires": 1767700000, "ts": 1767614400{number:03}, "country": "{}", "note": "n{number}", "ok": true, "delta": -1, "user_id": "u{}", "bids": [{{"price": 1}}, {{"price": 0.1}}]}}"#,
            u64::MAX - number,
            ["US", "DE"][number as usize % 2],
            number % 4,
        )
    };
    let (folder, config) = infer((0..40).map(record).collect::<Vec<_>>().join("\n"));
    assert_has(
        &config,
        &["time = \"ts\"", "\nid = \"string\"", "ok = \"bool\"", "delta = \"int\"", "\"decimal\""],
    );
    assert_eq!(
        print(&folder, "bids"),
        "window_start,country,count,total_bids_price,uniques\n\
         2026-01-05T12:00:00Z,DE,40,22,2\n2026-01-05T12:00:00Z,US,40,22,2\n"
    );
    folder.bidtally("run -c config.toml sample").exits(0);
    assert_eq!(folder.rows("out/totals").len(), 2);
}

#[test]
fn odd_names_stay_text() {
    let (folder, config) = infer(
        r#"{"a.b": {"${HOME} \"x\"\n\u001b cost": 1}, "1st price": 2, "prix é cost": 3, "": "e", "window_start": "w", "_count": "c", "in": {"$${x}'\\": 1}}"#,
    );
    assert!(!config.contains('\u{1b}'));
    assert!(print(&folder, "totals").ends_with("Z,e,w,1,1,2,3\n"), "{config}");
    let report = folder.bidtally("check -c config.toml sample").exits(0).stdout;
    assert!(!report.contains("warning"), "{report}");

    let (folder, _) = infer("Seen?by,tags[],x,X,,\"Net \"\"cost\"\"\"\nyou,t,1,2,3,4.5\n");
    assert!(print(&folder, "totals").ends_with("Z,you,t,1,4.5\n"));
}

#[test]
fn a_spreadsheets_csv_is_read_with_its_title_commas_and_dates() {
    let (folder, config) = infer(
        "\u{feff}Delivery;;;;\r\n\r\nDay;Campaign ID;Currency;Clicks;Spend (EUR)\r\n\
         04.01.2026;007;EUR;3;1,25\r\n04.01.2026;007;EUR;N/A;2,5\r\n",
    );
    assert_has(&config, &["window = \"1d\"", "format = \"%d.%m.%Y\""]);
    assert!(print(&folder, "totals").ends_with("\n2026-01-04T00:00:00Z,007,EUR,2,3,3.75\n"));
}

#[test]
fn what_is_ambiguous_is_not_guessed() {
    let (folder, config) = infer("date,site\n01/02/2025,a\n");
    assert_has(&config, &["date = \"string\" # day or month first?", "No `time` is set"]);
    assert_has(&infer("date,site\n01/02/2025,a\n13/02/2025,a\n").1, &["\"%d/%m/%Y\""]);

    folder.write("marks.csv", "site;cost\na;1,234\n");
    assert_eq!(folder.bidtally("init marks.csv").exits(1).says("accepts no record").stdout, "");
    let config = folder.bidtally("init --decimal-mark , marks.csv").exits(0).stdout;
    assert_has(&config, &["decimal_mark = \",\""]);

    folder.write("latin.csv", b"r\xe9gion,cost\nnord,1\n");
    folder.bidtally("init latin.csv").exits(1).says("--encoding");
    let config = folder.bidtally("init --encoding latin1 latin.csv").exits(0).stdout;
    assert_has(&config, &["encoding = \"windows-1252\"", "\"région\" = \"string\""]);
}

#[test]
fn csv_with_no_header_gets_columns() {
    let (folder, config) = infer("20260105120001\tnews\tnull\n20260105120002\tnews\t5\n");
    assert_has(&config, &["columns = [\"column_1\", ", "nulls = [\"\", \"null\"]"]);
    assert!(print(&folder, "totals").ends_with("\n2026-01-05T12:00:00Z,news,2\n"));
}

#[test]
fn openrtb_is_recognised_inside_a_logs_records() {
    let (folder, config) = infer(
        r#"{"at": "2026-01-05T11:00:00Z", "req": {"id": "1", "at": 2, "imp": [{"id": "1", "bidfloor": 1}]},
            "res": {"cur": "EUR", "seatbid": [{"seat": 7, "bid": [{"price": 2}, {"price": 3}]}]}}"#,
    );
    assert_has(&config, &["OpenRTB bid requests and responses"]);
    assert!(print(&folder, "offers").ends_with("\n2026-01-05T11:00:00Z,1,1\n"));
    assert!(print(&folder, "bids").ends_with("\n2026-01-05T11:00:00Z,7,EUR,2,5,2.5,3\n"));
}

#[test]
fn only_the_head_of_compressed_standard_input_is_read() {
    let record = format!("{{\"site\": \"a\", \"pad\": \"{}\"}},", "x".repeat(5000));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(format!("[{}", record.repeat(1000)).as_bytes()).unwrap();
    // Damage that only reading to the end would find.
    let input = [&gzip.finish().unwrap()[..], b"garbage"].concat();
    let done = finish(&mut Folder::with_config("").command("init -"), &input).exits(0);
    let done = done.says("first 4MiB of standard input").says(" 0 rejected");
    assert_has(&done.stdout, &["keys = [\"site\"]"]);
}

#[test]
fn bad_records_are_listed_and_bad_samples_are_refused() {
    let folder = Folder::with_config("");
    let init = |sample: &[u8]| finish(&mut folder.command("init -"), sample);
    let done = init(b"e\": 1}\n{\"price\": 1}\n{\"price\": 2}\n{\"price\": \"free\"}").exits(0);
    done.says("input:4: price: expected decimal").says("2 accepted");

    let deep = format!("{}1{}", "{\"a\":".repeat(100_000), "}".repeat(100_000));
    for (sample, cause) in [
        (&b" \n"[..], "it is empty"),
        (b"[1, 2]", "no valid JSON object"),
        (b"{\"a\": null}", "hold no value"),
        (b"site,price\n", "no row of data"),
        (b"this is a line of prose\n", "neither JSON nor CSV"),
        (b"PK\x03\x04....", "zip archive"),
        (deep.as_bytes(), "cannot infer a config from standard input"),
    ] {
        assert_eq!(init(sample).exits(1).says(cause).stdout, "");
    }
    folder.bidtally("init missing").exits(1).says("cannot read missing");
}

#[test]
#[ignore = "needs BIDTALLY_TEST_DATA"]
fn public_samples_give_their_known_totals() {
    let data = public_data("");
    let read = |name: &str| std::fs::read(data.join(name)).unwrap();
    let sum = |csv: String, from_end: usize| -> u64 {
        let cell = |row: &str| row.rsplit(',').nth(from_end).unwrap().parse::<u64>().unwrap();
        csv.lines().skip(1).map(cell).sum()
    };
    assert_eq!(sum(print(&infer(read("prebid/auctions.ndjson.gz")).0, "bids"), 3), 1389);
    let (folder, config) = infer(read("ipinyou/clicks.tsv"));
    assert_has(&config, &["time = \"column_2\"", "%Y%m%d%H%M%S%3f"]);
    assert_eq!(sum(print(&folder, "totals"), 0), 442);
}

#[test]
fn what_would_mislead_is_warned_of() {
    let folder = Folder::with_config("");
    folder.write("total.csv", "day,cost\n2026-01-04,1\n2026-01-05,2\nTotal,3\n");
    let done = folder.bidtally("init total.csv").exits(0).says("1 row of totals was left out");
    assert_has(&done.says("2 accepted, 0 filtered, 0 rejected").stdout, &["time = \"day\""]);
    folder.write("units.csv", "site,cost\na,1.5k\n");
    folder.bidtally("init units.csv").exits(0).says("field cost: not summed").says("no time field");
    folder.write("serial.csv", "Date,cost\n46036,1\n");
    folder.bidtally("init serial.csv").exits(0).says("`Date` holds `46036`, which is no time");
    folder.write("row.csv", format!("day,cost\n,$\n{}", "2026-01-04,1\n".repeat(3)));
    let done = folder.bidtally("init row.csv").exits(0).says("does not count 1 of the sample's 4");
    assert_has(&done.stdout, &["time = \"day\""]);
    folder.write("signs.csv", "site,cost\na,$1\nb,€2\nc,3\n");
    assert_eq!(folder.bidtally("init signs.csv").exits(1).says("rejects most records").stdout, "");
}
