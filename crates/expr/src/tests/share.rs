//! A shared sub-expression is computed once a row, and only where it would have been anyway.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::Job;
use crate::kernel::{Kernel, Nulls};
use crate::tree::Kind;

#[test]
fn a_row_computes_it_once_and_a_guard_still_guards() {
    let fixture = Fixture::new();
    let sql = [
        "CASE WHEN n < 3 THEN upper(site) = 'A' END",
        "n < 5 AND upper(site) || seat = 'A10'",
        "n < 5 AND COALESCE(upper(site), '') LIKE 'A'",
    ];
    let mut exprs = sql.map(|sql| compile(sql).unwrap());
    let calls = Arc::new(AtomicUsize::new(0));
    for expr in &mut exprs {
        expr.node.visit_mut(&mut |node| {
            let Kind::Call { kernel, .. } = &mut node.kind else { return };
            let (own, calls) = (kernel.clone(), calls.clone());
            *kernel = Kernel::new(Nulls::Strict, move |arguments, out| {
                calls.fetch_add(1, Ordering::Relaxed);
                own.call(arguments, out)
            });
        });
    }
    let meanings = |exprs: &[Expr]| {
        exprs.iter().map(|expr| expr.meaning(&|it| it.word.to_string())).collect::<Vec<_>>()
    };
    let before = meanings(&exprs);
    crate::share(&mut exprs);
    assert_eq!(meanings(&exprs), before);

    let column = |name: &str| fixture.fields.iter().find(|it| it.0 == name).unwrap().1;
    let (n, site, seat) = (column("n"), column("site"), column("seat"));
    let mut batch = Batch::new(&fixture.layout);
    for number in 0..8 {
        let record = batch.push_row(0, 0);
        batch.set(&n, record, Value::Uint(number));
        batch.set(&site, record, Value::String("a"));
        for _ in 0..2 {
            let row = batch.push_row(1, record);
            batch.set(&seat, row, Value::Uint(10));
        }
    }
    let job = Job { context: &CONTEXT, selection: None, text_end_max: usize::MAX };
    let (rows, mut scratch) = (Vec::from_iter(0..16), Scratch::default());
    let passing = exprs.map(|expr| expr.test_rows(&batch, 1, &rows, &job, &mut scratch).0);
    assert_eq!(passing, [0x3f, 0x3ff, 0x3ff]);
    assert_eq!(calls.load(Ordering::Relaxed), 5);
}
