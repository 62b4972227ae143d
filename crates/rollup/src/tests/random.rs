//! Random configs, and random batches for them.

use std::fmt::Write;

use bidtally_expr::{Batch, Context, Decimal, Scratch, Type, Value};
use bidtally_plan::Stream;
use fastrand::Rng;

const TYPES: [&str; 6] = ["uint", "int", "decimal", "string", "bool", "time"];
/// The record, an array, an array within it, and a sibling of the first.
const PATHS: [&str; 4] = ["", "a[].", "a[].b[].", "c[]."];
/// For each path, those whose fields it sees.
const SEEN: [&[usize]; 4] = [&[0], &[0, 1], &[0, 1, 2], &[0, 3]];
const MINUTE: i64 = 60_000_000_000;

/// Two streams with a field of each type on each level, and some rollups over them.
pub fn config(rng: &mut Rng) -> String {
    let mut text = String::new();
    for stream in ["one", "two"] {
        let mut fields = Vec::new();
        for (level, path) in PATHS.iter().enumerate() {
            for ty in TYPES {
                let path = format!("{path}{ty}");
                fields.push(format!("{ty}{level} = {{ type = '{ty}', path = '{path}' }}"));
            }
        }
        // The streams lay the same fields out differently.
        rng.shuffle(&mut fields);
        writeln!(text, "[streams.{stream}.fields]\n{}", fields.join("\n")).unwrap();
    }
    for number in 0..rng.usize(1..=3) {
        writeln!(text, "[rollups.r{number}]\n{}", rollup(rng)).unwrap();
    }
    text
}

fn rollup(rng: &mut Rng) -> String {
    let each = rng.usize(..PATHS.len());
    let field = |rng: &mut Rng, types: &[&str]| {
        format!("{}{}", rng.choice(types).unwrap(), rng.choice(SEEN[each]).unwrap())
    };
    let streams = rng.choice(["'one'", "'two'", "['one', 'two']"]).unwrap();
    let mut text = format!("stream = {streams}\nwindow = '{}m'\n", rng.choice([1, 5]).unwrap());
    if each > 0 {
        writeln!(text, "each = '{}'", PATHS[each].trim_end_matches('.')).unwrap();
    }
    if rng.u8(..3) == 0 {
        writeln!(text, "where = '{}'", field(rng, &["bool"])).unwrap();
    }

    let mut keys = Vec::new();
    for _ in 0..rng.choice([0, 1, 2, 3, 4, 6, 12]).unwrap() {
        keys.push(field(rng, &TYPES));
    }
    keys.sort();
    keys.dedup();
    rng.shuffle(&mut keys);
    if rng.bool() {
        keys.sort_by_key(|key| key.chars().last());
    }
    writeln!(text, "keys = {keys:?}").unwrap();

    let quantile = |rng: &mut Rng| {
        let q = rng.choice(["0", "0.25", "0.5", "0.95", "1"]).unwrap();
        format!("approx_quantile({}, {q})", field(rng, &TYPES[..3]))
    };
    for number in 0..rng.choice([0, 1, 2, 8]).unwrap() {
        let measure = match rng.u8(..10) {
            0 => "count(*)".to_owned(),
            1 => format!("count({})", field(rng, &TYPES)),
            2 => format!("sum({})", field(rng, &TYPES[..3])),
            3 => format!("avg({})", field(rng, &TYPES[..3])),
            4 => format!("min({})", field(rng, &TYPES)),
            5 => format!("max({})", field(rng, &TYPES)),
            6 => format!("count(DISTINCT {})", field(rng, &TYPES)),
            7 => format!("approx_count_distinct({})", field(rng, &TYPES)),
            _ => quantile(rng),
        };
        let filter = format!(" FILTER (WHERE {})", field(rng, &["bool"]));
        let filter = if rng.u8(..4) == 0 { &filter } else { "" };
        writeln!(text, "measures.m{number} = '{measure}{filter}'").unwrap();
    }
    if rng.u8(..3) == 0 {
        let above =
            if rng.bool() { quantile(rng) } else { format!("sum({})", field(rng, &TYPES[..3])) };
        let below =
            format!("count({}{})", rng.choice(["", "DISTINCT "]).unwrap(), field(rng, &TYPES));
        writeln!(text, "measures.ratio = '{above} / {below}'").unwrap();
        writeln!(text, "measures.later = '1000 * COALESCE(ratio, 0) + count(*)'").unwrap();
    }
    text
}

/// Some records, whose fields each take about `variety` values.
pub fn batch(rng: &mut Rng, stream: &Stream, variety: u64) -> Batch {
    let mut batch = Batch::new(&stream.layout);
    for _ in 0..rng.choice([0, 1, 10, 40, 300]).unwrap() {
        push_row(rng, stream, variety, &mut batch, 0, 0);
    }
    let context = Context { arrival: 0, stream: &stream.name, file: None };
    let mut scratch = Scratch::default();
    for derived in &stream.derived {
        for row in 0..batch.rows(derived.column.level).len() {
            derived.expr.store(&mut batch, &derived.column, row, &context, &mut scratch).unwrap();
        }
    }
    batch
}

fn push_row(
    rng: &mut Rng,
    stream: &Stream,
    variety: u64,
    batch: &mut Batch,
    level: usize,
    parent: usize,
) {
    let row = batch.push_row(level, parent);
    if level == 0 {
        batch.set_event_time(row, rng.i64(-1..3) * MINUTE - rng.i64(0..2));
    }
    for field in stream.fields.iter().filter(|field| field.column.level == level) {
        // Choosing the seed first makes values of any size repeat.
        let mut pick = Rng::with_seed(rng.u64(..variety) + variety);
        let bits = (pick.u128(..) as i128) >> pick.choice([30, 64, 100, 124, 127]).unwrap();
        let text = "é".repeat(pick.choice([0, 0, 4, 70]).unwrap()) + &"ab"[..pick.usize(..3)];
        let text = if pick.bool() { text } else { format!("{text}{bits}") };
        let value = match field.column.ty {
            _ if rng.u8(..6) == 0 => Value::Null,
            Type::Uint => Value::Uint(bits as u64),
            Type::Int => Value::Int(bits as i64),
            Type::Time => Value::Time(bits as i64),
            Type::Decimal => Value::Decimal(Decimal(bits >> 2)),
            Type::Bool => Value::Bool(rng.u8(..3) > 0),
            Type::String => Value::String(&text),
        };
        batch.set(&field.column, row, value);
    }
    for child in 1..stream.layout.level_count() {
        if stream.layout.parent(child) == level {
            (0..rng.usize(..4)).for_each(|_| push_row(rng, stream, variety, batch, child, row));
        }
    }
}
