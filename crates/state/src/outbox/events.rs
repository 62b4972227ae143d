//! Hands stored rows of the `ledger` stream or of a join to a sink, in the columns of today's plan.

use std::fmt::Write;

use bidtally_connector::{EventBatch, EventColumn, EventMark, Sink, SinkError};
use bidtally_expr::Value;
use bidtally_ledger::{Row, RowValues};
use bidtally_plan::Plan;

use super::Rows;

const ID_DIGITS: usize = 32;

pub struct EventWriter {
    columns: Vec<EventColumn>,
    values: RowValues,
    rows_max: u64,
    bytes_max: usize,
    is_backfill: bool,
    replace: bool,
}

impl EventWriter {
    /// A batch has at most `rows_max` rows, and takes about `bytes_max` of memory at most.
    pub fn new(plan: &Plan, stream: Option<usize>, rows_max: u64, bytes_max: usize) -> Self {
        let values = stream
            .map_or_else(|| RowValues::new(plan), |it| RowValues::of_stream(&plan.streams[it]));
        let (columns, values) = (EventColumn::all(plan, stream), values);
        Self { columns, values, rows_max, bytes_max, is_backfill: false, replace: false }
    }

    /// Marks its batches as those of a run.
    pub fn of_run(self, replace: bool) -> Self {
        Self { is_backfill: true, replace, ..self }
    }

    /// Whether a batch with these rows takes no more.
    pub fn is_full(&self, rows: &Rows) -> bool {
        let row_bytes = ID_DIGITS + size_of::<Row>() + self.columns.len() * size_of::<Value>();
        rows.len() as u64 >= self.rows_max || rows.bytes() + rows.len() * row_bytes > self.bytes_max
    }

    /// What a sink can later be asked for of a batch, unless that has no rows.
    pub fn mark(writer: &str, number: u64, stored: &Rows) -> Option<EventMark> {
        let rows = || stored.iter().filter_map(|mut row| Row::take(&mut row));
        let (row_time, id) = rows().map(|row| (row.time.min(row.booked_at), row.id)).max()?;
        let (booked_at, row_id) = (rows().next()?.booked_at, format!("{id:032x}"));
        Some(EventMark { writer: writer.into(), number, booked_at, row_id, row_time })
    }

    /// With no rows, it writes nothing.
    pub fn write(
        &self,
        sink: &mut dyn Sink,
        writer: &str,
        number: u64,
        stored: &Rows,
    ) -> Result<(), SinkError> {
        let rows: Option<Vec<_>> = stored.iter().map(|mut row| Row::take(&mut row)).collect();
        let rows = rows.ok_or_else(|| SinkError::Failed("a stored row is malformed".into()))?;
        let Some(&Row { booked_at, .. }) = rows.first() else { return Ok(()) };
        let mut ids = String::with_capacity(rows.len() * ID_DIGITS);
        for row in &rows {
            write!(ids, "{:032x}", row.id).expect("a string takes any text");
        }
        let mut values = Vec::with_capacity(rows.len() * self.columns.len());
        for (row, start) in rows.iter().zip((0..).step_by(ID_DIGITS)) {
            values.extend([Value::String(&ids[start..start + ID_DIGITS]), Value::Time(row.time)]);
            self.values.push(row, &mut values);
        }
        let (columns, values) = (&self.columns[..], &values[..]);
        let Self { is_backfill, replace, .. } = *self;
        sink.write_events(&EventBatch {
            writer,
            number,
            booked_at,
            is_backfill,
            replace,
            columns,
            values,
        })
    }
}
