//! A MaxMind DB, such as a GeoIP file: the value at a path in an address's record.
//!
//! The file is held in memory and not mapped, so that writing over it cannot harm a server.

use std::fmt::{self, Write};
use std::sync::Arc;

use foldhash::HashSet;
use maxminddb::{LookupResult, PathElement, Reader, WithinOptions};
use serde::de::{Deserialize, Deserializer, Visitor};

use super::networks::parse_address;
use crate::{Type, Value, parse_bool, parse_decimal, parse_int, parse_uint};

/// One step from a record towards a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DatabaseStep {
    /// Into a map.
    Member(String),
    /// To an element of an array.
    Index(usize),
}

/// A value that is read from each record of a MaxMind DB.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatabaseColumn {
    /// The path in its one spelling.
    pub path: String,
    /// At most [`DatabaseColumn::STEPS_MAX`].
    pub steps: Vec<DatabaseStep>,
    /// Any but `time`.
    pub ty: Type,
}

impl DatabaseColumn {
    /// The most steps that a path may have.
    pub const STEPS_MAX: usize = 8;
}

/// The file's bytes, which the reader shares and does not give back.
#[derive(Clone, Debug)]
struct Bytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A whole MaxMind DB file.
pub struct Database {
    reader: Reader<Bytes>,
    bytes: Bytes,
    digest: u64,
}

impl Database {
    /// Takes a file's bytes, and reads its metadata.
    pub fn new(bytes: Vec<u8>) -> Result<Self, String> {
        let bytes = Bytes(Arc::new(bytes));
        let reader = Reader::from_source(bytes.clone())
            .map_err(|error| format!("it is not a MaxMind DB, or not all of one ({error})"))?;
        Ok(Self { reader, digest: xxhash_rust::xxh3::xxh3_64(&bytes.0), bytes })
    }

    /// Its type and the day when it was built, as in `GeoLite2-Country of 2026-05-01`.
    pub fn edition(&self) -> String {
        let metadata = self.reader.metadata();
        let seconds = i64::try_from(metadata.build_epoch).ok();
        let built =
            seconds.and_then(|it| jiff::Timestamp::from_second(it).ok()).unwrap_or_default();
        let name: String = metadata.database_type.escape_debug().take(80).collect();
        format!("{name} of {}", built.strftime("%Y-%m-%d"))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes.0
    }

    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    /// `None` if the address has no record, or its record cannot be read as the column says.
    pub(super) fn find<'a>(
        &'a self,
        address: &str,
        column: &DatabaseColumn,
        spare: &'a mut String,
    ) -> Option<Value<'a>> {
        let record = self.reader.lookup(parse_address(address)?).ok()?;
        record.has_data().then(|| read(&record, column, spare).ok())?
    }

    /// Finds a value for each column, since a misspelt path would otherwise be NULL for ever.
    pub(super) fn check_columns(&self, columns: &[DatabaseColumn]) -> Result<(), String> {
        let damaged = |error| format!("it is damaged ({error})");
        let options = WithinOptions::default().include_networks_without_data();
        // A tree has one leaf more than it has nodes. A damaged one may lead in circles.
        let leaves_max = self.reader.metadata().node_count as usize + 1;
        let mut networks = self.reader.networks(options).map_err(damaged)?.take(leaves_max);
        let (mut unseen, mut offsets) = (Vec::from_iter(columns), HashSet::default());
        while let Some(missing) = unseen.first() {
            let record = networks
                .next()
                .ok_or_else(|| format!("no record of {} has `{}`", self.edition(), missing.path))?;
            let record = record.map_err(damaged)?;
            if !offsets.insert(record.offset()) {
                continue;
            }
            for column in std::mem::take(&mut unseen) {
                let (path, ty) = (&column.path, column.ty);
                let misfit = |cause| format!("cannot read `{path}` as {ty}: {cause}");
                if read(&record, column, &mut String::new()).map_err(misfit)? == Value::Null {
                    unseen.push(column);
                }
            }
        }
        Ok(())
    }
}

/// Values are converted by way of their text, and so by the rules for input.
fn read<'a>(
    record: &LookupResult<'a, Bytes>,
    column: &DatabaseColumn,
    spare: &'a mut String,
) -> Result<Value<'a>, String> {
    let steps: [_; DatabaseColumn::STEPS_MAX] =
        std::array::from_fn(|at| match column.steps.get(at) {
            Some(DatabaseStep::Member(name)) => PathElement::Key(name),
            Some(DatabaseStep::Index(index)) => PathElement::Index(*index),
            None => PathElement::Index(0),
        });
    let found = record.decode_path(&steps[..column.steps.len()]).map_err(|it| it.to_string())?;
    let text = match found {
        None | Some(Stored::Text("")) => return Ok(Value::Null),
        Some(Stored::Text(text)) => text,
        Some(Stored::Integer(number)) => spell(number, spare),
        Some(Stored::Double(number)) => spell(number, spare),
        Some(Stored::Float(number)) => spell(number, spare),
        Some(Stored::Bool(truth)) => spell(truth, spare),
    };
    let value = match column.ty {
        Type::String => (!text.contains('\0')).then_some(Value::String(text)),
        Type::Uint => parse_uint(text.as_bytes()).map(Value::Uint),
        Type::Int => parse_int(text.as_bytes()).map(Value::Int),
        Type::Decimal => parse_decimal(text.as_bytes()).map(Value::Decimal),
        Type::Bool => parse_bool(text.as_bytes()).map(Value::Bool),
        Type::Time => None,
    };
    value.ok_or_else(|| format!("a record has {:?}", &text[..text.floor_char_boundary(80)]))
}

fn spell(value: impl fmt::Display, spare: &mut String) -> &str {
    spare.clear();
    write!(spare, "{value}").expect("writing to a String cannot fail");
    spare
}

/// A single value, as a record holds it.
enum Stored<'a> {
    Text(&'a str),
    Integer(i128),
    Double(f64),
    Float(f32),
    Bool(bool),
}

impl<'a> Deserialize<'a> for Stored<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(StoredVisitor)
    }
}

struct StoredVisitor;

impl<'a> Visitor<'a> for StoredVisitor {
    type Value = Stored<'a>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a path that goes on to a single value")
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Stored<'a>, E> {
        Ok(Stored::Text(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Stored<'a>, E> {
        Ok(Stored::Integer(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Stored<'a>, E> {
        Ok(Stored::Integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Stored<'a>, E> {
        Ok(Stored::Double(value))
    }

    fn visit_f32<E>(self, value: f32) -> Result<Stored<'a>, E> {
        Ok(Stored::Float(value))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Stored<'a>, E> {
        Ok(Stored::Bool(value))
    }
}
