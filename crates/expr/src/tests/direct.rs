//! The short cuts give what the long ways do.

use crate::lookup::same_bytes;
use crate::number::plain_digits;
use crate::{Batch, Context, Expr, Layout, Scope, Scratch, Type, Value};

#[test]
fn digits_and_texts_are_judged_by_every_byte() {
    for len in 1..70 {
        let digits: Vec<u8> = b"9081726354".iter().copied().cycle().take(len).collect();
        let number = str::from_utf8(&digits).unwrap().parse().ok().filter(|_| len <= 19);
        assert_eq!(plain_digits(&digits), number);
        assert!(same_bytes(&digits, &digits) && !same_bytes(&digits, &digits[1..]));
        for (at, other) in (0..len).flat_map(|at| [0, b'/', b':', 0xb5, 0xff].map(|it| (at, it))) {
            let mut changed = digits.clone();
            changed[at] = other;
            assert!(plain_digits(&changed).is_none() && !same_bytes(&digits, &changed));
        }
    }
}

#[test]
fn a_comparison_with_a_literal_agrees_with_its_mirror_image() {
    let numbers = ["0", "7", "-7", "7.5", "18446744073709551615", "NULL"];
    let cases: [(Type, &[Value], &[&str]); 4] = [
        (Type::Uint, &[Value::Uint(7), Value::Uint(u64::MAX)], &numbers),
        (Type::Int, &[Value::Int(-7), Value::Int(-1), Value::Int(7)], &numbers),
        (Type::Time, &[Value::Time(-1), Value::Time(0)], &["'1970-01-01'", "'2026-01-05'"]),
        (Type::String, &[Value::String(""), Value::String("view")], &["''", "'view'", "'vie'"]),
    ];
    let mirrors = [("=", "="), ("<>", "<>"), ("<", ">"), ("<=", ">="), (">", "<"), (">=", "<=")];
    for (ty, values, literals) in cases {
        let mut layout = Layout::default();
        let fields = [("x".to_owned(), layout.add_column(0, ty))];
        let inner = layout.add_level(0);
        let mut batch = Batch::new(&layout);
        for value in values.iter().chain([&Value::Null]) {
            let row = batch.push_row(0, 0);
            batch.set(&fields[0].1, row, *value);
            // So that an element's number is not its parent's.
            (0..2).for_each(|_| _ = batch.push_row(inner, row));
        }
        let truths = |sql: String| {
            let scope = Scope { layout: &layout, fields: &fields, lookups: &[], functions: &[] };
            let expr = Expr::compile(&sql, &scope).unwrap();
            let context = Context { arrival: 0, stream: "", file: None };
            let is_true = |row| expr.is_true(&batch, inner, row, &context, &mut Scratch::default());
            (0..batch.rows(inner).len()).map(is_true).collect::<Vec<_>>()
        };
        for (literal, (sign, mirror)) in literals.iter().flat_map(|it| mirrors.map(|to| (it, to))) {
            for not in ["", "NOT "] {
                let walked = truths(format!("{not}{literal} {mirror} x"));
                assert_eq!(truths(format!("{not}x {sign} {literal}")), walked, "{sign} {literal}");
            }
        }
    }
}
