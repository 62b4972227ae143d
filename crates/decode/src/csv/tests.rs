//! The CSV reader against the `csv` crate, and on files as people save them.

mod joined;
mod numbers;
mod totals;

use bidtally_plan::Plan;
use fastrand::Rng;

use super::HEAD_BYTES;
use crate::tests::*;

fn sales(keys: &str) -> Plan {
    plan(&format!("format = 'csv'\n{keys}"), "site = 'string'\nprice = 'decimal'")
}

/// A plan of string columns, a file that the `csv` crate wrote for it, and its delimiter.
fn random_file(rng: &mut Rng) -> (Plan, Vec<u8>, u8) {
    use ::csv::{QuoteStyle, Terminator, WriterBuilder};
    const PIECES: [&str; 13] =
        ["x", "é", "12", "a long run", " ", ",", ";", "\t", "|", "\"", "\n", "\r\n", "\r"];
    let names: Vec<_> = (0..rng.usize(2..6)).map(|column| format!("c{column}")).collect();
    let delimiter = pick(rng, b",;\t|");
    let mut writer = WriterBuilder::new()
        .delimiter(delimiter)
        .terminator(pick(rng, &[Terminator::CRLF, Terminator::Any(b'\n'), Terminator::Any(b'\r')]))
        .quote_style(pick(rng, &[QuoteStyle::Necessary, QuoteStyle::Always]))
        .from_writer(Vec::new());
    writer.write_record(&names).unwrap();
    for _ in 0..rng.usize(..30) {
        let mut cell = || (0..rng.usize(..4)).map(|_| pick(rng, &PIECES)).collect::<String>();
        writer.write_record(names.iter().map(|_| cell())).unwrap();
    }
    let fields: String = names.iter().map(|name| format!("{name} = 'string'\n")).collect();
    (plan("format = 'csv'\nnulls = []", &fields), writer.into_inner().unwrap(), delimiter)
}

#[test]
fn the_reader_agrees_with_the_csv_crate() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let (plan, file, delimiter) = random_file(rng);
        let reader = ::csv::ReaderBuilder::new().delimiter(delimiter).from_reader(&file[..]);
        let rows = reader.into_records().map(Result::unwrap);
        let rows = rows.filter(|row| !row.as_slice().trim().is_empty());
        let expected: Vec<_> = rows.map(|row| Vec::from_iter(&row).join(",")).collect();
        let outcome = read_every_way(&plan, &file, &[1, rng.usize(2..200)]).unwrap();
        assert_eq!((outcome.rejects(), outcome.records), (vec![], expected), "seed {seed}");
    }
}

#[test]
fn any_chunk_size_reads_a_damaged_file_as_one_piece() {
    const DAMAGE: [&[u8]; 8] = [b"", b"\"", b"\n\"", b",", b"\n", b"\r", b"\xff", b"\xef\xbb\xbf"];
    let mut rejected = 0;
    for seed in 0..1000 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (plan, mut file, _) = random_file(rng);
        mutate(rng, &mut file, &DAMAGE);
        let outcome = read_every_way(&plan, &file, &[1, rng.usize(2..30), rng.usize(30..300)]);
        rejected += outcome.map_or(0, |outcome| outcome.report.counts.rejected());
    }
    assert!(rejected > 1000, "{rejected}");
}

#[test]
fn a_quoted_row_spans_the_end_of_the_head() {
    let file = format!("site,price\n{}", "\"a\nb\",1\n".repeat(HEAD_BYTES / 4));
    let outcome = read_every_way(&sales(""), file.as_bytes(), &[1000]).unwrap();
    check_outcome(&outcome, &["a\nb,1"; HEAD_BYTES / 4], &[]);
}

#[test]
fn files_as_people_save_them_read_as_clean_ones() {
    for file in [
        "site,price\na,1.5\nb,2",
        "site,price\r\na,1.5\r\nb,2\r\n",
        "site,price\ra,1.5\rb,2\r",
        "site,price\r\r\na,1.5\r\r\nb,2\r\r\n",
        "\u{feff}\"site\",\"price\"\n\"a\",\"1.5\"\n\"b\",\"2\"\n",
        "site;price\na;1,5\nb;2\n",
        "site;price\na;1.5\nb;2\n",
        "site,price\na,\"1,5\"\nb,2\n",
        "sep=:\r\nsite:price\r\na:1.5\r\nb:2\r\n",
        "site\tprice\na\t1.5\nb\t2\n",
        "site|price\na|1.5\nb|2\n",
        "\n\nsite,price\n\na,1.5\n,\n  \nb,2\n\n\n",
        "Sales, by site; January\n\nAccount,Acme\nsite,price,note\na,1.5,\nb,2,\n",
        "Sales,\nsite,price\na,1.5\nb,2\n",
        "Site\nsite,price\na,1.5\nb,2\n",
        " PRICE ,other, \"Site\"\n 1.5 ,x,a\n2,y,b\n",
        "price, site\n1.5, a\n2, \"b\"\n",
        "site,price,\na,1.5,\nb,2,\n",
        "site,price\na,1.5,\nb,2,\n",
        "site,price\r\n\"a\",\"1.5\",\r\nb,2,\r\n\"\",,\r\n",
        "site,price,\na,1.5\nb,2\n",
        "\0\0\0\0site,price\na,1.5\n\0\0b,2\n\0",
        "\"site\",\"title\",\"price\"\n\"a\",\"the \\\"big\\\", sale\",\"1.5\"\nb,\"C:\\\",2\n",
        "#Version: 1.0\n#Fields: date site price\nx\ta\t1.5\n#Remark: a,b\nx\tb\t2\n",
        "#Software: IIS\r\n#Fields: site price\r\na 1.5\r\n#Date: x\r\n#Fields: price site\r\n2 b\r\n",
        "\u{feff}site,price\na,1.5\n\u{feff}Site,Price\nb,2\n",
    ] {
        println!("{file:?}");
        check(&sales(""), file, &["a,1.5", "b,2"], &[]);
    }
    for file in ["", "\r\n", "site,price", "site,price\n"] {
        check(&sales(""), file, &[], &[]);
    }
}

#[test]
fn a_header_that_does_not_suit_refuses_the_file() {
    for (file, message) in [
        ("site,prize\na,1", "no column `price` (it has: site, prize); did you mean `prize`?"),
        ("a,1\nb,2", "name its `columns`"),
        ("site,price,Price\na,1,2", "two columns named `price`"),
        ("a,1\nsite,price\nz,2", "below a full row"),
        ("\"\"\n", "no header row"),
        (&format!("site,price,{}\na,1,2", "x".repeat(HEAD_BYTES)), "no header row"),
        (&format!("{}site,price\na,1", "\n".repeat(HEAD_BYTES)), "no header row"),
    ] {
        check_refused(&sales(""), file, message);
    }
}

#[test]
fn columns_name_a_file_with_no_header() {
    let plan = sales("columns = ['Price', 'site']");
    check(&plan, "1,a\n2,b", &["a,1", "b,2"], &[]);
    check(&plan, "1,5;a\n2;b", &["a,1.5", "b,2"], &[]);
    check(&plan, "1\ta,x", &["a,x,1"], &[]);
    check(&plan, "price,site\n1,a", &["a,1"], &[]);
    check(&plan, "Title\n1,a", &["a,1"], &["1: expected 2 columns, found 1"]);
}

#[test]
fn a_delimiter_that_cannot_be_told_is_asked_for() {
    let (columns, file) = ("columns = ['site', 'price']", "a;1,5\nb;2,5\n");
    check_refused(&sales(columns), file, "could be `,` or `;`; set the stream's `delimiter`");
    check(&sales(&format!("{columns}\ndelimiter = ';'")), file, &["a,1.5", "b,2.5"], &[]);
}

#[test]
fn a_bad_row_costs_only_itself() {
    for (row, reason) in [
        ("x", "expected 2 columns, found 1"),
        ("x,1,2", "expected 2 columns, found 3"),
        ("\"x,1", "a quoted cell does not end"),
        ("\"x\"y,1", "a quoted cell does not end"),
        ("x,one", "price: expected decimal, found \"one\""),
    ] {
        let file = format!("site,price\n\"a\nb\",1\n{row}\nc,2\n\"d\",3\n");
        check(&sales(""), file, &["a\nb,1", "c,2", "d,3"], &[&format!("4: {reason}")]);
    }
    check(&sales(""), "site,price\n5\" screen,1", &["5\" screen,1"], &[]);
    check(&sales(""), "site\tprice\n\"a\t1\n\"b\" c\t2", &["\"a,1", "\"b\" c,2"], &[]);
}

#[test]
fn nulls_are_the_listed_texts() {
    check(&sales(""), "site,price\n,1\n\"\",2\nnull, ", &["NULL,1", "NULL,2", "null,NULL"], &[]);
    check(&sales("nulls = ['-']"), "site,price\n,-\n-,1\na,", &[",NULL", "NULL,1"], &["4: price"]);
}

#[test]
fn other_date_spellings_are_read_or_name_the_way_out() {
    let file = "at\n2026/1/5 12:00\n05/01/2026 12:00\n46027.5\n20260105\n";
    let detected = plan("format = 'csv'", "at = 'time'");
    check(&detected, file, &["2026-01-05T12:00:00Z"], &["set `format` for other spellings"; 3]);
    let given = plan("format = 'csv'", "at = { type = 'time', format = '%d/%m/%Y %H:%M' }");
    check(&given, file, &["2026-01-05T12:00:00Z"], &["in the format \"%d/%m/%Y %H:%M\""; 3]);
}

#[test]
fn with_quotes_off_a_quote_is_text() {
    let file = "site\tprice\n\"5 inch\t1\nb\t2\n7\"\t3\n\"c\"\t4\n";
    check(&sales(""), file, &["5 inch\t1\nb\t2\n7,3", "c,4"], &[]);
    for file in [file.to_owned(), file.replace('\t', ","), file.replace('\n', "\r")] {
        check(&sales("quotes = false"), file, &["\"5 inch,1", "b,2", "7\",3", "\"c\",4"], &[]);
    }
    let headless = sales("quotes = false\ncolumns = ['site', 'price']");
    check(&headless, "\"a\t1\rb\t2\r", &["\"a,1", "b,2"], &[]);
}

#[test]
fn a_last_delimiter_is_ignored_only_where_rows_usually_have_one() {
    let shifted = "site,price,note\na,1,\nb,1,234,\nc,2,x\n";
    check(&sales(""), shifted, &["a,1", "c,2"], &["3: expected 3 columns, found 4"]);
    let closed = "site,price\na,1,\nb,\nc,3\nd,4,\ne,5,\nf,6,\n\"g\nh\",7,\ni,8,x\n";
    let rejects = ["3: expected 2 columns, found 1", "10: expected 2 columns, found 3"];
    check(&sales(""), closed, &["a,1", "c,3", "d,4", "e,5", "f,6", "g\nh,7"], &rejects);
    check(&sales("columns = ['site', 'price']"), "a|1|\nb|2|\n", &["a,1", "b,2"], &[]);
}

#[test]
fn a_backslash_escapes_a_quote_where_the_standard_gives_no_row() {
    let file = r#"site,price
"say \"hi\"",1
"5\"",2
"a\\b \"c\", d",3
"C:\",4
"a\b""c",5"#;
    let records = [r#"say "hi",1"#, r#"5",2"#, r#"a\b "c", d,3"#, r"C:\,4", r#"a\b"c,5"#];
    check(&sales(""), file, &records, &[]);
}

#[test]
fn a_w3c_log_has_dashes_for_nulls_and_names_a_change_of_fields() {
    let log = "#Version: 1.0\n#Fields: site price\n-\t1\n#Fields: site x price\nb\tx\t2\n";
    check(&sales(""), log, &["NULL,1"], &["4: this `#Fields:` has other", "5: expected 2 columns"]);
    let named = sales("columns = ['site', 'price']");
    check(
        &named,
        "#Version: 1.0\n#Fields: cs-host cost\na\t1\n#Date: x\nb\t2",
        &["a,1", "b,2"],
        &[],
    );
    check(&sales(""), "site,price\n#1,2\n-,3", &["#1,2", "-,3"], &[]);
}
