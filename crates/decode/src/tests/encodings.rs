//! Byte-order marks, other encodings, and files that are not text.

use super::*;
use crate::Decoder;

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn unicode_is_read_in_any_format_with_or_without_a_mark() {
    let json = "{\"a\":\"é😀\"}\r\n".repeat(300);
    let csv = format!("a\tb\r\n{}", "é😀\t\r\n".repeat(300));
    for (format, text) in [("json", json), ("csv", csv)] {
        let keys = format!("format = '{format}'");
        let marked = format!("\u{feff}{text}");
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            check(&plan(&keys, "a = 'string'"), utf16(&text, to_bytes), &["é😀"; 300], &[]);
        }
        let overridden = plan(&format!("{keys}\nencoding = 'latin1'"), "a = 'string'");
        let (little, big) = (utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes));
        for file in [marked.as_bytes(), &little, &big] {
            check(&overridden, file, &["é😀"; 300], &[]);
            check_outcome(&read_file(&overridden, &gzip(file), 99).unwrap(), &["é😀"; 300], &[]);
        }
    }
}

#[test]
fn joined_files_each_keep_their_mark() {
    check(&plan("", "a = 'uint'"), "\u{feff}{\"a\":1}\n".repeat(3), &["1"; 3], &[]);
}

#[test]
fn another_encoding_is_declared_and_never_guessed() {
    let file = b"a,b\nM\xfcnchen,\nBonn,K\xf6ln\n";
    let declared = plan("format = 'csv'\nencoding = 'windows-1252'", "a = 'string'");
    check(&declared, file, &["München", "Bonn"], &[]);
    let reject = "is not UTF-8; for another encoding, set the stream's `encoding`";
    check(&plan("format = 'csv'", "a = 'string'"), file, &["Bonn"], &[reject]);
}

#[test]
fn a_stray_byte_in_an_undeclared_string_costs_nothing() {
    let body = b"{\"b\":\"\xff\",\"\xc3\":[\"\\ud800\"],\"a\":\"x\"}";
    check(&plan("", "a = 'string'"), body, &["x"], &[]);
}

#[test]
fn malformed_text_gets_no_stand_in() {
    let mut file = utf16("\u{feff}a\nx?\ny\n", u16::to_le_bytes);
    file[8..10].copy_from_slice(&0xd800_u16.to_le_bytes());
    check(&plan("format = 'csv'", "a = 'string'"), file, &["y"], &["2: a: "]);
}

#[test]
fn text_that_grows_past_the_limit_as_utf8_is_refused() {
    let plan = plan("encoding = 'windows-1252'", "a = 'uint'\n[server]\nmax_inflated = 100");
    let error = read_body(&plan, &mut Decoder::new(&plan, 0), &[0x80; 50]).unwrap_err();
    assert!(error.to_string().contains("max_inflated"), "{error}");
}

#[test]
fn other_kinds_of_file_are_named() {
    let plan = plan("", "a = 'uint'");
    for (head, name) in [
        (&b"PK\x03\x04\x14\0\0\0"[..], "a zip archive, or a spreadsheet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an Excel workbook"),
        (b"\xfd7zXZ\0\0\x04", "xz"),
        (b"BZh91AY&SY", "bzip2"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"\xff\xfe\0\0{\0\0\0", "UTF-32"),
    ] {
        check_refused(&plan, head, name);
    }
    let error = read_file(&plan, &gzip(&gzip(b"{}")), 64).unwrap_err();
    assert_eq!(error.to_string(), "the data is compressed twice");
}

#[test]
fn encoding_is_advised_only_where_it_could_help() {
    let plan = plan("", "a = 'string'");
    let body = |body: &[u8]| read_every_way(&plan, body, &[3]).unwrap();
    for (outcome, end) in [
        (body(br#"{"a":"\ud800"}"#), "is not text: a \\u escape is half of a surrogate pair"),
        (body(b"\xef\xbb\xbf{\"a\":\"\xff\"}"), "is not well-formed Unicode"),
        (body(b"{\"a\":\"\xff\"}"), "set the stream's `encoding`"),
    ] {
        assert!(outcome.rejects()[0].ends_with(end), "{:?}", outcome.rejects());
    }
}
