//! Rows as typed Parquet, one bounded row group at a time.

use std::io::{self, Write};
use std::sync::Arc;

use bidtally_expr::{Type, Value};
use bidtally_plan::{Measure, Rollup, TotalType};
use bidtally_rollup::Total;
use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;

use super::encode::WINDOW_COLUMN;
use super::encoding::Rows;

const GROUP_ROWS_MAX: usize = 1 << 17;
const GROUP_BYTES_MAX: usize = 16 << 20;
/// The most that DuckDB, Spark and Trino take, and that 16 bytes always hold.
const DIGITS_MAX: u32 = 38;

#[derive(Clone, Copy, Debug)]
pub(super) struct Parquet {
    pub codec: Compression,
    /// Whether times keep their nanoseconds, which Spark cannot read.
    pub keeps_nanos: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Never NULL, and whole milliseconds.
    Window,
    /// Never NULL.
    Count,
    IntegerSum,
    Of(Type),
}

impl Parquet {
    pub fn write(self, rows: Rows, out: &mut (dyn Write + Send)) -> io::Result<u64> {
        self.write_file(rows, out).map_err(|error| match error {
            ParquetError::External(cause) => io::Error::other(cause),
            error => error.into(),
        })
    }

    fn write_file(self, rows: Rows, out: &mut (dyn Write + Send)) -> Result<u64> {
        match rows {
            Rows::Window(target, totals) => {
                let mut file = File::new(self, columns_of(target.rollup), out)?;
                while let Some(row) = totals.next_row()? {
                    let keys = [Value::Time(target.window)].into_iter().chain(row.keys());
                    file.push(keys.map(Total::Value).chain(row.measures()))?;
                }
                file.finish()
            }
            Rows::Events(batch) => {
                let columns = batch.columns.iter().map(|each| (&*each.name, Kind::Of(each.ty)));
                let mut file = File::new(self, columns, out)?;
                for row in batch.rows() {
                    file.push(row.iter().copied().map(Total::Value))?;
                }
                file.finish()
            }
        }
    }
}

fn columns_of(rollup: &Rollup) -> impl Iterator<Item = (&str, Kind)> {
    let kind = |measure: &Measure| match measure.total_type() {
        TotalType::Count => Kind::Count,
        TotalType::IntegerSum => Kind::IntegerSum,
        TotalType::Value(ty) => Kind::Of(ty),
    };
    let keys = rollup.keys.iter().map(|key| (&*key.name, Kind::Of(key.ty)));
    let measures = rollup.measures.iter().map(move |measure| (&*measure.name, kind(measure)));
    [(WINDOW_COLUMN, Kind::Window)].into_iter().chain(keys).chain(measures)
}

struct File<'a> {
    writer: SerializedFileWriter<&'a mut (dyn Write + Send)>,
    columns: Vec<Column>,
    rows: u64,
    group_rows: usize,
    group_bytes: usize,
}

impl<'a> File<'a> {
    fn new<'n>(
        parquet: Parquet,
        kinds: impl Iterator<Item = (&'n str, Kind)>,
        out: &'a mut (dyn Write + Send),
    ) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for (name, kind) in kinds {
            let keeps_nanos = parquet.keeps_nanos && kind != Kind::Window;
            fields.push(Arc::new(field(name, kind, keeps_nanos)?));
            columns.push(Column { keeps_nanos, ..Column::default() });
        }
        let schema = Schema::group_type_builder("schema").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(parquet.codec).build();
        let out: &mut (dyn Write + Send) = out;
        let writer = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { writer, columns, rows: 0, group_rows: 0, group_bytes: 0 })
    }

    fn push<'v>(&mut self, row: impl Iterator<Item = Total<'v>>) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            self.group_bytes += column.push(cell);
        }
        self.rows += 1;
        self.group_rows += 1;
        if self.group_rows == GROUP_ROWS_MAX || self.group_bytes >= GROUP_BYTES_MAX {
            self.write_group()?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let Some(mut writer) = group.next_column()? else { break };
            let empty = Column { keeps_nanos: column.keeps_nanos, ..Column::default() };
            std::mem::replace(column, empty).write(writer.untyped())?;
            writer.close()?;
        }
        (self.group_rows, self.group_bytes) = (0, 0);
        group.close().map(drop)
    }

    fn finish(mut self) -> Result<u64> {
        if self.group_rows > 0 {
            self.write_group()?;
        }
        self.writer.close()?;
        Ok(self.rows)
    }
}

fn field(name: &str, kind: Kind, keeps_nanos: bool) -> Result<Schema> {
    let plain = |physical, logical| {
        Schema::primitive_type_builder(name, physical).with_logical_type(logical)
    };
    let decimal = |places| {
        let digits = DIGITS_MAX as i32;
        let field =
            plain(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(places, digits)));
        field.with_length(16).with_precision(digits).with_scale(places)
    };
    let unit = if keeps_nanos { TimeUnit::NANOS } else { TimeUnit::MICROS };
    let field = match kind {
        Kind::Window | Kind::Of(Type::Time) => {
            plain(Physical::INT64, Some(LogicalType::timestamp(true, unit)))
        }
        Kind::Count | Kind::Of(Type::Int) => plain(Physical::INT64, None),
        Kind::Of(Type::Uint) => plain(Physical::INT64, Some(LogicalType::integer(64, false))),
        Kind::IntegerSum => decimal(0),
        Kind::Of(Type::Decimal) => decimal(9),
        Kind::Of(Type::String) => plain(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Of(Type::Bool) => plain(Physical::BOOLEAN, None),
    };
    let is_required = matches!(kind, Kind::Window | Kind::Count);
    field
        .with_repetition(if is_required { Repetition::REQUIRED } else { Repetition::OPTIONAL })
        .build()
}

/// One column of a row group. Its type decides which of the lists holds its values.
#[derive(Default)]
struct Column {
    keeps_nanos: bool,
    /// For each row, 0 if it is NULL and 1 if not.
    levels: Vec<i16>,
    numbers: Vec<i64>,
    truths: Vec<bool>,
    bytes: Vec<u8>,
    /// Where each value in `bytes` ends.
    ends: Vec<usize>,
}

impl Column {
    /// Gives about the memory that the cell takes.
    fn push(&mut self, cell: Total) -> usize {
        let before = self.bytes.len();
        let mut level = 1;
        match cell {
            // Unsigned numbers are stored with the same bits.
            Total::Count(number) | Total::Value(Value::Uint(number)) => {
                self.numbers.push(number as i64);
            }
            Total::Value(Value::Int(number)) => self.numbers.push(number),
            Total::Value(Value::Time(time)) if self.keeps_nanos => self.numbers.push(time),
            Total::Value(Value::Time(time)) => self.numbers.push(time.div_euclid(1000)),
            Total::Value(Value::Bool(truth)) => self.truths.push(truth),
            Total::Value(Value::String(text)) => self.push_bytes(text.as_bytes()),
            Total::Integer(sum) | Total::Value(Value::Decimal(bidtally_expr::Decimal(sum)))
                if sum.unsigned_abs() < 10_u128.pow(DIGITS_MAX) =>
            {
                self.push_bytes(&sum.to_be_bytes());
            }
            // A sum that overflows is NULL in every format.
            Total::Integer(_) | Total::Value(Value::Decimal(_) | Value::Null) => level = 0,
        }
        self.levels.push(level);
        10 + self.bytes.len() - before
    }

    fn push_bytes(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len());
    }

    fn write(self, writer: &mut ColumnWriter) -> Result<usize> {
        let (levels, bytes) = (Some(&self.levels[..]), Bytes::from(self.bytes));
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        let values = starts.zip(&self.ends).map(|(at, end)| ByteArray::from(bytes.slice(at..*end)));
        match writer {
            ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&self.numbers, levels, None),
            ColumnWriter::BoolColumnWriter(out) => out.write_batch(&self.truths, levels, None),
            ColumnWriter::ByteArrayColumnWriter(out) => {
                out.write_batch(&values.collect::<Vec<_>>(), levels, None)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(out) => {
                out.write_batch(&values.map(Into::into).collect::<Vec<_>>(), levels, None)
            }
            _ => Err(ParquetError::General("a column has a type that no field has".into())),
        }
    }
}
