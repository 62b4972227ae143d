//! Any SQL is refused, or compiles to something that evaluates on extreme values.
#![no_main]

use bidtally_expr::{
    Aggregate, Batch, Context, Decimal, Expr, Layout, Scope, Scratch, Type, Value,
};

const FIELDS: [(&str, Type, [Value; 2]); 6] = [
    ("u", Type::Uint, [Value::Uint(0), Value::Uint(u64::MAX)]),
    ("i", Type::Int, [Value::Int(-1), Value::Int(i64::MIN)]),
    (
        "d",
        Type::Decimal,
        [Value::Decimal(Decimal(1)), Value::Decimal(Decimal(1 - 10_i128.pow(29)))],
    ),
    ("s", Type::String, [Value::String("12"), Value::String("İß%_\\😀")]),
    ("b", Type::Bool, [Value::Bool(false), Value::Bool(true)]),
    ("t", Type::Time, [Value::Time(i64::MIN), Value::Time(i64::MAX)]),
];

libfuzzer_sys::fuzz_target!(|sql: &str| {
    let mut layout = Layout::default();
    let fields = FIELDS.map(|(name, ty, _)| (name.to_owned(), layout.add_column(0, ty)));
    let results = Type::ALL.map(|ty| layout.add_column(0, ty));
    let scope = Scope { layout: &layout, fields: &fields, lookups: &[], functions: &[] };
    let parts = Aggregate::compile(sql, &scope).map(|measure| [measure.argument, measure.filter]);
    let mut exprs: Vec<_> = parts.into_iter().flatten().flatten().collect();
    exprs.extend(Expr::compile(sql, &scope));

    // The third row is all NULL.
    let mut batch = Batch::new(&layout);
    let rows = [0, 1, 2].map(|_| batch.push_row(0, 0));
    for ((_, column), (.., values)) in fields.iter().zip(FIELDS) {
        rows.iter().zip(values).for_each(|(row, value)| batch.set(column, *row, value));
    }
    let context = Context { arrival: 0, stream: "s", file: None };
    let mut scratch = Scratch::default();
    for expr in exprs {
        assert!(!expr.meaning(&|column| column.word.to_string()).is_empty());
        for result in &results {
            let Ok(cast) = expr.clone().cast(result.ty, &Default::default()) else { continue };
            for row in rows {
                if cast.store(&mut batch, result, row, &context, &mut scratch).is_ok() {
                    batch.get(result, row).write_to(&mut Vec::new());
                }
            }
        }
    }
});
