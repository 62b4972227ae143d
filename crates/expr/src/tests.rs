//! Tests through the public API, and the one record that the SQL tests share.

mod compile;
mod direct;
mod evaluate;
mod functions;
mod numbers;
mod share;
mod times;

use crate::{
    Batch, CompileError, Context, Decimal, Expr, Layout, Nanos, Scope, Scratch, Type, Value,
};

/// 2026-01-05T12:00:00Z.
const NOON: Nanos = 1_767_614_400_000_000_000;

const CONTEXT: Context = Context { arrival: NOON + 1_000_000_000, stream: "bids", file: None };

/// Level 0 is the record, 1 and 3 are arrays in it, and 2 is an array in the elements of 1.
const FIELDS: [(&str, usize, Type, Value); 14] = [
    ("n", 0, Type::Uint, Value::Uint(7)),
    ("big", 0, Type::Uint, Value::Uint(u64::MAX)),
    ("debt", 0, Type::Int, Value::Int(-3)),
    ("price", 0, Type::Decimal, Value::Decimal(Decimal(2_500_000_000))),
    ("site", 0, Type::String, Value::String("News.example")),
    ("won", 0, Type::Bool, Value::Bool(true)),
    ("ts", 0, Type::Time, Value::Time(NOON)),
    ("none", 0, Type::Uint, Value::Null),
    ("blank", 0, Type::String, Value::Null),
    ("end", 0, Type::Uint, Value::Uint(1)),
    ("a.b", 0, Type::Uint, Value::Uint(2)),
    ("seat", 1, Type::Uint, Value::Uint(10)),
    ("bid", 2, Type::Uint, Value::Uint(100)),
    ("deal", 3, Type::Uint, Value::Null),
];

struct Fixture {
    layout: Layout,
    fields: Vec<(String, crate::Column)>,
}

impl Fixture {
    fn new() -> Self {
        let mut layout = Layout::default();
        for parent in [0, 1, 0] {
            layout.add_level(parent);
        }
        let fields = FIELDS.map(|(name, level, ty, _)| (name.into(), layout.add_column(level, ty)));
        Self { layout, fields: fields.into() }
    }

    fn scope(&self) -> Scope<'_> {
        Scope { layout: &self.layout, fields: &self.fields, lookups: &[], functions: &[] }
    }

    /// The result on a row of level 2, as text, or else the error.
    fn evaluate(&self, expr: &Expr) -> String {
        let mut layout = self.layout.clone();
        let result = layout.add_column(2, expr.ty().unwrap_or(Type::Bool));
        let mut batch = Batch::new(&layout);
        // Rows of NULLs come first, so each level's row has a different number.
        let rows = [1, 2, 3, 0];
        for (level, row) in rows.into_iter().enumerate() {
            for _ in 0..=row {
                batch.push_row(level, rows[layout.parent(level)]);
            }
        }
        for ((_, column), (.., value)) in self.fields.iter().zip(FIELDS) {
            batch.set(column, rows[column.level], value);
        }

        let mut scratch = Scratch::default();
        let is_true = expr.is_true(&batch, 2, rows[2], &CONTEXT, &mut scratch);
        if let Err(error) = expr.store(&mut batch, &result, rows[2], &CONTEXT, &mut scratch) {
            return format!("error: {error}");
        }
        let value = batch.get(&result, rows[2]);
        assert_eq!(is_true, Ok(value == Value::Bool(true)));
        if value == Value::Null { "NULL".to_owned() } else { value.to_string() }
    }
}

fn compile(sql: &str) -> Result<Expr, CompileError> {
    Expr::compile(sql, &Fixture::new().scope())
}

fn evaluate(sql: &str) -> String {
    let expr = compile(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
    Fixture::new().evaluate(&expr)
}
