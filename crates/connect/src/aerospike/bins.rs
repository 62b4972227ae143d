//! Records and events as bins.

use std::collections::BTreeMap;

use aerospike::{Bin, Value};
use bidtally_connector::EventColumn;
use bidtally_expr::Value as Cell;

use crate::bidders::record::{EXPIRES, Field, Kind, REVISION, Record};
use crate::bidders::shards::SHARDS;

const NAME_BYTES_MAX: usize = 15;
/// A device's counts, as a map.
const COUNTS: &str = "counts";
/// A map of an event's fields whose names are too long for a bin. No field's starts with `_`.
const LONG_NAMES: &str = "_more";

pub fn of_record(record: &Record) -> Vec<Bin> {
    let mut bins = vec![Bin::new(REVISION, Value::Int(record.revision))];
    bins.extend(record.fields.iter().map(|(name, field)| match field {
        Field::Text(text) => Bin::new(*name, Value::from(text.as_str())),
        Field::Integer(number) => Bin::new(*name, Value::Int(*number)),
        Field::Fraction(number) => Bin::new(*name, Value::from(*number)),
    }));
    if let Some(expires_ms) = record.expires_ms {
        let counts = record.counts.iter().map(|(name, count)| {
            let numbers = <[i64; 3]>::from(*count).map(Value::Int);
            (Value::from(name.as_str()), Value::List(numbers.into()))
        });
        bins.push(Bin::new(EXPIRES, Value::Int(expires_ms)));
        bins.push(Bin::new(COUNTS, Value::SortedMap(counts.collect())));
    }
    bins.extend(record.shards_text().map(|text| Bin::new(SHARDS, Value::String(text))));
    bins
}

/// `None` if it has another shape.
pub fn to_record(kind: Kind, stored: &aerospike::Record) -> Option<Record> {
    let mut record = Record { revision: integer(stored.bins.get(REVISION)?)?, ..Record::default() };
    if kind != Kind::Device {
        return Some(record);
    }
    record.expires_ms = Some(integer(stored.bins.get(EXPIRES)?)?);
    let counts: Vec<_> = match stored.bins.get(COUNTS)? {
        Value::SortedMap(map) => map.iter().collect(),
        Value::OrderedMap(map) => map.iter().collect(),
        _ => return None,
    };
    for entry in counts {
        let (Value::String(name), Value::List(numbers)) = entry else { return None };
        let numbers: Vec<_> = numbers.iter().map(integer).collect::<Option<_>>()?;
        record.counts.insert(name.clone(), <[i64; 3]>::try_from(numbers).ok()?.into());
    }
    match stored.bins.get(SHARDS) {
        None => Some(record),
        Some(Value::String(text)) => record.with_shards(Some(text)),
        Some(_) => None,
    }
}

fn integer(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value { Some(*number) } else { None }
}

pub fn of_event(columns: &[EventColumn], row: &[Cell]) -> Vec<Bin> {
    let (mut bins, mut long_named) = (Vec::new(), BTreeMap::new());
    for (column, cell) in columns.iter().zip(row) {
        let value = match *cell {
            Cell::Null => continue,
            // Aerospike's integers are signed and its other numbers are floats.
            Cell::Uint(_) | Cell::Decimal(_) | Cell::String(_) => Value::String(cell.to_string()),
            Cell::Int(number) | Cell::Time(number) => Value::Int(number),
            Cell::Bool(truth) => Value::Bool(truth),
        };
        if column.name.len() <= NAME_BYTES_MAX {
            bins.push(Bin::new(column.name.as_str(), value));
        } else {
            long_named.insert(Value::from(column.name.as_str()), value);
        }
    }
    if !long_named.is_empty() {
        bins.push(Bin::new(LONG_NAMES, Value::SortedMap(long_named)));
    }
    bins
}
