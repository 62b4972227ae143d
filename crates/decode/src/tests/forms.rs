//! Which bodies that are labelled as forms are forms.

use super::*;
use crate::as_form;

#[test]
fn a_body_in_the_streams_format_is_no_form() {
    let log = "format = 'access_log'\nlog_format = 'a=$a b=$b'";
    let rows = "format = 'csv'\ncolumns = ['a', 'b']";
    for (keys, records) in [
        ("", ["[{\"a\": \"&a=1\"}]", "a=1\n{\"a\": 1}"]),
        ("format = 'csv'", ["a=1,a", "a=1,a\n1,2"]),
        (rows, ["a=1,2", "a=1;2\n"]),
        (log, ["a=1 b=2", "a=1\na=1 b=2"]),
    ] {
        let plan = plan(keys, "a = 'string'");
        let read = |body: &'static str| as_form(&plan.streams[0], "", body.as_bytes());
        assert_eq!(records.map(read), [None; 2], "{keys}");
        assert_eq!(["", " ", "=", "a", "b=1"].map(read), [None; 5], "{keys}");
        assert_eq!(read("\u{feff}b&c[]=2&a=1\r\n"), Some("b&c[]=2&a=1"), "{keys}");
        assert_eq!(as_form(&plan.streams[0], "a=1", b"b=1"), Some("b=1"), "{keys}");
    }
}
