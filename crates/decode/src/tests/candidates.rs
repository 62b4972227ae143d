//! Fields with a list of paths, and fields with `exists`.

use serde_json::{Value, json};

use super::*;

const PRICE: &str = "price = { type = 'decimal', path = ['a', 'b'] }";

#[test]
fn the_first_path_with_a_value_counts_in_every_format() {
    let fields = format!("{PRICE}\nsite = {{ type = 'string', path = ['c', 'd', 'url?site'] }}");
    let expected = ["1,x", "-2.5,y", "NULL,z", "NULL,NULL"];
    let json = r#"{"b":2,"a":1,"d":"y","c":"x"} {"a":null,"b":-2.5,"c":"","d":"y"}
                  {"a":"","url":"/?site=z"} {}"#;
    check(&plan("", &fields), json, &expected, &[]);
    let csv = plan("format = 'csv'", &fields);
    check(&csv, "Title\na;b;c;d;url\n1;2;x;y;\n;-2,5;;y;\n;;;;/?site=z\n;;;;/", &expected, &[]);
    let queries = ["b=2&a=1&d=y&c=x", "a=&b=-2.5&c=&d=y", "url=%2F%3Fsite%3Dz", "e=1"];
    for (query, record) in queries.iter().zip(expected) {
        check_outcome(&read_query(&plan("", &fields), query.as_bytes()), &[record], &[]);
    }
    // An empty string stays if nothing takes its place, or if `nulls` does not list it.
    check(&plan("", &fields), r#"{"c":""}"#, &["NULL,"], &[]);
    check(&plan("nulls = []", &fields), r#"{"c":"","d":"y"}"#, &["NULL,"], &[]);

    check(&csv, "d,b\ny,2\n", &["2,y"], &[]);
    check_refused(&csv, "d,e\ny,2\n", "no column `a` or `b` (it has: d, e)");
}

#[test]
fn a_bad_value_matters_only_where_it_would_be_used() {
    let body = r#"{"b":"x","a":1} {"a":"x","b":2} {"b":{}} {"a":"x","a":null,"b":3}"#;
    let rejects = ["price: expected decimal, found \"x\" (in `a`)", "(in `b`)"];
    let outcome = read_every_way(&plan("", PRICE), body.as_bytes(), &[7]).unwrap();
    check_outcome(&outcome, &["1", "3"], &rejects);
    assert!(outcome.notes().is_empty());

    let lenient = plan("on_error = 'null'", PRICE);
    let outcome = read_every_way(&lenient, body.as_bytes(), &[7]).unwrap();
    check_outcome(&outcome, &["1", "2", "NULL", "3"], &[]);
    assert!(outcome.notes()[0].starts_with("1: 2 BadValue price"), "{:?}", outcome.notes());

    let required = plan("", &PRICE.replace(" }", ", required = true }"));
    check(&required, r#"{"b":1} {}"#, &["1"], &["price: required, but missing"]);
    let csv = plan("format = 'csv'\non_error = 'null'", PRICE);
    check(&csv, "a;b\n1;2,345\n;2,345\n", &["1"], &["cannot tell a decimal mark"]);
}

#[test]
fn an_element_falls_back_on_what_contains_it() {
    let fields = "floor = { type = 'uint', path = ['imp[].floor', 'floor'], on_error = 'skip' }
                  id = { type = 'uint', path = 'imp[].id', on_error = 'skip' }
                  twice = { type = 'uint', expr = 'floor * 2' }";
    let body = r#"{"imp":[{"floor":"x"},{"floor":1},{"id":"x"},{"id":4}],"floor":9} {"floor":9}"#;
    check(&plan("", fields), body, &["[1,NULL,2;9,4,18]", "[]"], &[]);
}

#[test]
fn anything_but_null_exists() {
    let fields = "v = { type = 'bool', exists = true }
                  w = { type = 'uint', path = 'v.w' }
                  p = { type = 'bool', path = ['p', 'url?p'], exists = true }";
    let body = r#"{"v":{"w":1}} {"v":{}} {"v":[]} {"v":false} {"v":""} {"v":0,"url":"/?p=x"}
                  {"v":null,"url":{}} {"v":{"w":1},"v":null,"url":true} {"v":"{\"w\":2}","p":[]}"#;
    let mut expected = vec!["true,1,false"];
    expected.extend(["true,NULL,false"; 4]);
    expected.extend(["true,NULL,true", "false,NULL,false", "false,NULL,false", "true,2,true"]);
    check(&plan("", fields), body, &expected, &[]);
    check(&plan("", fields), r#"{"v":{"x":}}"#, &[], &["broken JSON"]);
    check_outcome(&read_query(&plan("", fields), b"v=no&p="), &["true,NULL,false"], &[]);
    let csv = plan("format = 'csv'", "v = { type = 'bool', exists = true }\nn = 'uint'");
    check(&csv, "v,n\nfalse,1\n,2\n1.23E+17,3\n", &["true,1", "false,2", "true,3"], &[]);
}

/// Elements repeat a layout for a while, so that each quick reader takes some and gives up on some.
#[test]
fn every_reader_of_arrays_agrees_with_a_plain_model() {
    let plan = plan(
        "on_error = 'null'",
        "n = { type = 'uint', path = ['e[].a', 'e[].b', 'a'] }
         has_b = { type = 'bool', path = 'e[].b', exists = true }
         has_c = { type = 'bool', path = 'e[].c', exists = true }
         inner = { type = 'uint', path = 'e[].d.n' }
         has_d = { type = 'bool', path = 'e[].d', exists = true }",
    );
    let values = [json!(1), json!(22), json!(null), json!("x"), json!(false), json!({"n": 3})];
    let mut rng = Rng::with_seed(1);
    let (mut body, mut expected) = (String::new(), Vec::new());
    for _ in 0..60 {
        let (change, kinds) = (pick(&mut rng, &[1, 8, 100]), pick(&mut rng, &[2, 5, 6]));
        let (mut element, mut elements) = (json!({}), Vec::new());
        for index in 0..rng.usize(..40) {
            if index % change == 0 {
                element = json!({});
                for name in ["a", "b", "c", "d", "z"] {
                    if rng.u8(..5) < if name == "d" { 1 } else { 3 } {
                        element[name] = values[rng.usize(..kinds)].clone();
                    }
                }
            }
            elements.push(element.clone());
        }
        let outer = &values[rng.usize(..3)];
        let number = |all: &[&Value]| {
            all.iter().find_map(|it| it.as_u64()).map_or("NULL".into(), |it| it.to_string())
        };
        let rows = elements.iter().map(|it| {
            let [b, c, d] = ["b", "c", "d"].map(|name| !it[name].is_null());
            let (n, inner) = (number(&[&it["a"], &it["b"], outer]), number(&[&it["d"]["n"]]));
            format!("{n},{b},{c},{inner},{d}")
        });
        expected.push(format!("[{}]", rows.collect::<Vec<_>>().join(";")));
        body += &format!("{}\n", json!({"e": elements, "a": outer}));
    }
    let outcome = read_every_way(&plan, body.as_bytes(), &[]).unwrap();
    assert_eq!(outcome.records, expected);
}
