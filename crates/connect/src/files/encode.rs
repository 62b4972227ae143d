//! A window's rows, or booked events, as CSV or NDJSON.

use std::io::{self, Write};

use bidtally_connector::EventBatch;
use bidtally_expr::{Nanos, Value};
use bidtally_plan::Rollup;
pub use bidtally_rollup::Csv;
pub(super) use bidtally_rollup::WINDOW_COLUMN;
use bidtally_rollup::{Total, Totals, put_json};

const BUFFER_BYTES: usize = 64 << 10;

/// How rows are written as text.
///
/// ```
/// use bidtally_connect::files::{Csv, Format};
///
/// let plan = bidtally_plan::Plan::from_stored(
///     "streams.views.fields.site = 'string'
///      rollups.by_site = { stream = 'views', keys = ['site'] }",
/// )?;
/// let header = Format::Csv(Csv::default()).header(&plan.rollups[0]);
/// assert_eq!(header, b"window_start,site,count\n");
/// # Ok::<(), bidtally_plan::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// RFC 4180, with `\n` line ends.
    Csv(Csv),
    /// One JSON object a line. Counts are numbers, and all else is a string or null.
    Ndjson,
}

impl Format {
    /// What a file's name ends in, after the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::Ndjson => "ndjson",
        }
    }

    /// What comes before the first row.
    pub fn header(self, rollup: &Rollup) -> Vec<u8> {
        let Self::Csv(csv) = self else { return Vec::new() };
        let mut line = Vec::new();
        csv.put_string(WINDOW_COLUMN, &mut line);
        for name in column_names(rollup) {
            line.push(csv.delimiter);
            csv.put_string(name, &mut line);
        }
        line.push(b'\n');
        line
    }

    /// Writes every row of one window, and returns their number. It buffers, so `out` need not.
    pub fn write_rows(
        self,
        rollup: &Rollup,
        window: Nanos,
        totals: &mut Totals,
        out: &mut dyn Write,
    ) -> io::Result<u64> {
        match self {
            Self::Csv(csv) => write_rows(&csv, rollup, window, totals, out),
            Self::Ndjson => {
                write_rows(&Json::new(column_names(rollup)), rollup, window, totals, out)
            }
        }
    }

    /// Writes a batch, with its header if the format has one, and returns the number of rows.
    pub(super) fn write_events(self, batch: &EventBatch, out: &mut dyn Write) -> io::Result<u64> {
        let names = || batch.columns.iter().map(|column| column.name.as_str());
        match self {
            Self::Csv(csv) => {
                let header: Vec<_> = names().map(Value::String).collect();
                write_values(&csv, b"", [&header[..]].into_iter(), out)?;
                write_values(&csv, b"", batch.rows(), out)?;
            }
            Self::Ndjson => write_values(&Json::new(names()), b"{", batch.rows(), out)?,
        }
        Ok(batch.rows().len() as u64)
    }
}

/// The columns after the window's.
pub(crate) fn column_names(rollup: &Rollup) -> impl Iterator<Item = &str> {
    let keys = rollup.keys.iter().map(|key| key.name.as_str());
    keys.chain(rollup.measures.iter().map(|measure| measure.name.as_str()))
}

/// One format's way to write a row.
trait Syntax {
    const LINE_END: &[u8];

    fn start_line(&self, window: Nanos, line: &mut Vec<u8>);

    /// Appends a cell and what leads up to it. `column` counts from the first key.
    fn put_cell(&self, column: usize, cell: Total, line: &mut Vec<u8>);
}

fn write_rows<S: Syntax>(
    syntax: &S,
    rollup: &Rollup,
    window: Nanos,
    totals: &mut Totals,
    out: &mut dyn Write,
) -> io::Result<u64> {
    let key_count = rollup.keys.len();
    // Sorted rows mostly start as the one before did, so a line is copied from the last one up to
    // the first key that changed. That last line always ends the buffer.
    let mut buffer = Vec::new();
    syntax.start_line(window, &mut buffer);
    let mut key_starts = vec![buffer.len(); key_count + 1];
    let (mut rows, mut last_start) = (0, 0);
    let mut unwritten = buffer.len();
    while let Some(row) = totals.next_row()? {
        let (repeated, start) = (row.repeated_keys(), buffer.len());
        buffer.extend_from_within(last_start..last_start + key_starts[repeated]);
        // Cells are taken by index, since an iterator would pass each through memory.
        for column in repeated..key_count {
            syntax.put_cell(column, Total::Value(row.key(column)), &mut buffer);
            key_starts[column + 1] = buffer.len() - start;
        }
        for measure in 0..rollup.measures.len() {
            syntax.put_cell(key_count + measure, row.measure(measure), &mut buffer);
        }
        buffer.extend_from_slice(S::LINE_END);
        (rows, last_start) = (rows + 1, start);
        if buffer.len() >= BUFFER_BYTES {
            out.write_all(&buffer[unwritten..])?;
            buffer.drain(..start);
            (last_start, unwritten) = (0, buffer.len());
        }
    }
    out.write_all(&buffer[unwritten..])?;
    Ok(rows)
}

fn write_values<'a, S: Syntax>(
    syntax: &S,
    line_start: &[u8],
    rows: impl Iterator<Item = &'a [Value<'a>]>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(BUFFER_BYTES, out);
    let mut cells = Vec::new();
    for row in rows {
        cells.clear();
        for (column, value) in row.iter().enumerate() {
            syntax.put_cell(column, Total::Value(*value), &mut cells);
        }
        // No delimiter leads up to the first cell.
        let line = [line_start, cells.get(1..).unwrap_or_default(), S::LINE_END];
        line.iter().try_for_each(|piece| out.write_all(piece))?;
    }
    out.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
}

impl Syntax for Csv {
    const LINE_END: &[u8] = b"\n";

    fn start_line(&self, window: Nanos, line: &mut Vec<u8>) {
        self.put(Total::Value(Value::Time(window)), line);
    }

    #[inline(always)]
    fn put_cell(&self, _: usize, cell: Total, line: &mut Vec<u8>) {
        line.push(self.delimiter);
        self.put(cell, line);
    }
}

struct Json {
    /// `,"name":` for each column after the window's.
    labels: Vec<Vec<u8>>,
}

impl Json {
    fn new<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let label = |name| format!(",{}:", serde_json::Value::from(name)).into_bytes();
        Self { labels: names.map(label).collect() }
    }
}

impl Syntax for Json {
    const LINE_END: &[u8] = b"}\n";

    fn start_line(&self, window: Nanos, line: &mut Vec<u8>) {
        line.extend(format!("{{\"{WINDOW_COLUMN}\":\"{}\"", Value::Time(window)).as_bytes());
    }

    #[inline(always)]
    fn put_cell(&self, column: usize, cell: Total, line: &mut Vec<u8>) {
        line.extend_from_slice(&self.labels[column]);
        put_json(cell, line);
    }
}
