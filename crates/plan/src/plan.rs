//! The checked plan: streams, their fields, and the rollups over them.

use std::sync::Arc;
use std::time::Duration;

use bidtally_expr::{Column, Expr, Layout, Lookup, NamedFunction, TimeFormat, Type};

use crate::document::quote;
use crate::{Accumulator, FieldPath, Ledger, LogFormat, Meaning, Measure, Operator, Step, Windows};

/// All that decides what a record adds to which totals.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Bounds on input.
    pub limits: Limits,
    /// Those that take input, then the joins, and then the ledger's own.
    pub streams: Vec<Stream>,
    /// Each `dedup` and then each join. An operator reads only from those before it.
    pub operators: Vec<Operator>,
    /// In config order.
    pub rollups: Vec<Rollup>,
    /// In config order. Expressions share their tables.
    pub lookups: Vec<Lookup>,
    /// The books, if it keeps any.
    pub ledger: Option<Ledger>,
    pub(crate) input_count: usize,
    pub(crate) stored_text: String,
}

impl Plan {
    /// The streams that take input, which is all but the joins and the ledger's own.
    pub fn input_streams(&self) -> &[Stream] {
        &self.streams[..self.input_count]
    }

    /// Finds a stream that takes input, by name.
    pub fn stream_index(&self, name: &str) -> Option<usize> {
        self.input_streams().iter().position(|stream| stream.name == name)
    }

    /// Finds a rollup by name.
    pub fn rollup_index(&self, name: &str) -> Option<usize> {
        self.rollups.iter().position(|rollup| rollup.name == name)
    }

    /// A config of the lookups, functions, streams, joins, rollups, ledger and limits alone, with
    /// the environment filled in. It holds no address, sink, secret or lookup's row, and lets a journal
    /// replay under the plan it was written with.
    pub fn stored_text(&self) -> &str {
        &self.stored_text
    }

    /// The part of [`stored_text`](Self::stored_text) that one of its rollups needs. It reads back
    /// to a rollup of the same id.
    pub fn stored_text_of(&self, rollup: &Rollup) -> String {
        let mut streams: Vec<_> = rollup.inputs.iter().map(|input| input.stream).collect();
        let mut headers = vec!["[server]".to_owned(), format!("[rollups.{}]", quote(&rollup.name))];
        if let Some(ledger) = &self.ledger
            && streams.iter().any(|it| *it == ledger.stream || ledger.streams.contains(it))
        {
            streams.extend(&ledger.streams);
            headers.push("[ledger]".into());
        }
        for operator in self.operators.iter().rev() {
            if let Some(join) =
                operator.join.as_ref().filter(|_| streams.contains(&operator.stream))
            {
                streams.extend([operator.source, join.with]);
            }
        }
        let header = |&stream: &usize| {
            let group = if stream < self.input_count { "streams" } else { "joins" };
            format!("[{group}.{}]", quote(&self.streams[stream].name))
        };
        headers.extend(streams.iter().map(header));
        // No value spans lines, so an empty line always ends a table.
        let tables = self.stored_text.split("\n\n").filter(|table| {
            table.starts_with("[lookups.")
                || table.starts_with("[functions.")
                || headers.iter().any(|it| table.starts_with(it))
        });
        tables.collect::<Vec<_>>().join("\n\n")
    }
}

/// Bounds on what one request or record may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of a request once inflated, or of one record of a file.
    pub max_inflated: usize,
    /// Nesting of one record.
    pub max_depth: usize,
    /// Bytes of a declared field's text.
    pub max_string: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_inflated: 64 << 20, max_depth: 128, max_string: 8 << 10 }
    }
}

/// How a stream's bodies and files are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Objects one after another, or one array of them.
    Json,
    /// Delimited rows.
    Csv,
    /// Lines as nginx logs them.
    AccessLog,
}

impl Format {
    /// The format as error messages name it, after "the stream is".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::Csv => "CSV",
            Self::AccessLog => "an access log",
        }
    }
}

/// What separates a CSV number from its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1.5`
    Point,
    /// `1,5`
    Comma,
}

/// A named input with typed fields.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// How its records are written.
    pub format: Format,
    /// Whether it takes records with no token.
    pub public: bool,
    /// The names of the columns, for CSV with no header row.
    pub columns: Option<Vec<String>>,
    /// The delimiter of CSV cells. `None` means detect it.
    pub delimiter: Option<u8>,
    /// Whether CSV cells may be quoted. If not, a quote is text.
    pub quotes: bool,
    /// The decimal mark of CSV numbers. `None` means detect it.
    pub decimal_mark: Option<DecimalMark>,
    /// The currency signs that CSV amounts may have. `None` means the first that each field brings.
    pub currency_signs: Option<Vec<String>>,
    /// The layout of its lines, if and only if it is an access log.
    pub log_format: Option<LogFormat>,
    /// The encoding of input that has no byte-order mark.
    pub encoding: &'static encoding_rs::Encoding,
    /// Texts that mean NULL. In JSON, they do only where they fit no field's type.
    pub nulls: Vec<String>,
    /// The columns of its fields and of `derived`.
    pub layout: Layout,
    /// Each level's whole path from the record, ending in [`Step::Each`]. The first is empty.
    /// Levels that only a rollup's `each` names are here too.
    pub levels: Vec<Vec<Step>>,
    /// In config order, which is also an order in which computed fields can be evaluated. The
    /// [implied](Field::is_implied) ones come last.
    pub fields: Vec<Field>,
    /// Its `where`, on level 0.
    pub filter: Option<Expr>,
    /// The index in `fields` of the event time, which may lie in an array. `None` means arrival
    /// time.
    pub time: Option<usize>,
    /// How long after its end a window takes late records. `None` means forever.
    pub keep: Option<Duration>,
    /// How far ahead of the clock a record may be.
    pub max_future: Duration,
    /// Hidden columns for its rollups, in evaluation order.
    pub derived: Vec<Derived>,
    /// The indexes in `fields` of those that make up a row: all that have names, outside arrays.
    pub row_fields: Vec<usize>,
    /// Whether a sink gets each of its rows.
    pub has_row_sinks: bool,
}

impl Stream {
    /// The fields that the config names. The [candidates](Field::candidate) are not among them.
    pub fn declared_fields(&self) -> &[Field] {
        &self.fields[..self.fields.partition_point(|field| !field.is_implied)]
    }

    /// The fields that a sink gets with each of its rows.
    pub fn fields_of_row(&self) -> impl Iterator<Item = &Field> + Clone {
        self.row_fields.iter().map(|&place| &self.fields[place])
    }

    /// The column of its time, if that lies in an array and each row of `level` has one.
    pub fn element_time(&self, level: usize) -> Option<Column> {
        let column = self.fields[self.time?].column;
        (column.level > 0 && self.layout.sees(level, column.level)).then_some(column)
    }

    /// The fields that the ledger reads under a name. The first that is not NULL counts.
    pub fn ledger_fields<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Field> {
        // A stream may have a `quantity` of another meaning, such as one for each item of an order.
        self.fields.iter().filter(move |Field { name: own, column, candidate, .. }| {
            own == name
                && candidate.is_none()
                && column.level == 0
                && !matches!(column.ty, Type::Bool | Type::Time)
        })
    }
}

/// A typed value that is read from each record, or computed.
#[derive(Clone, Debug)]
pub struct Field {
    /// As expressions and keys spell it.
    pub name: String,
    /// Where its value goes.
    pub column: Column,
    /// Whether NULL rejects the record.
    pub required: bool,
    /// What becomes of a value that does not fit.
    pub on_error: OnError,
    /// Whether the ledger's price is read or computed from it. A currency sign must not be dropped
    /// from such a value, since the ledger would take it for its own currency.
    pub is_price: bool,
    /// How a `time` is written.
    pub time_format: TimeFormat,
    /// Where its value comes from.
    pub source: FieldSource,
    /// Whether the config left it out: it is a candidate, or it decides money and so the ledger
    /// reads it. No rollup or sink sees it, and a CSV file need not have its column.
    pub is_implied: bool,
    /// Set if it only reads one path of a [`FieldSource::FirstOf`], whose name it shares.
    pub candidate: Option<Candidate>,
}

/// What a field that reads one path for another field is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The index of the field that may take its value. That field's candidates are in order.
    pub owner: usize,
    /// Whether any value but null makes it TRUE.
    pub is_presence: bool,
}

/// What is dropped when a value does not fit its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// The whole record is rejected.
    Reject,
    /// The array element that holds the value is skipped.
    Skip,
    /// The value becomes NULL. A number that can be read in two ways still rejects its record.
    Null,
    /// Nothing is dropped, since nothing reads the field.
    Ignore,
}

/// Where a field's value comes from.
#[derive(Clone, Debug)]
pub enum FieldSource {
    /// Read from the record.
    Path(FieldPath),
    /// Taken from the first of its [candidates](Field::candidate) that has a value.
    FirstOf {
        /// One for each candidate.
        paths: Vec<FieldPath>,
        /// Whether it says only if any path leads to a value, and so is never NULL.
        exists: bool,
    },
    /// Computed from earlier fields, and already cast to the field's type.
    Expr(Expr),
}

/// A rollup's `where`, built-in key or measure argument, which the decoder computes into a hidden
/// column. An overflow or a failed `CAST` thus rejects the record before anything is counted.
///
/// An argument is NULL wherever the rollup's `where` or the measure's `FILTER` is not true.
#[derive(Clone, Debug)]
pub struct Derived {
    /// The config key that it came from, such as `rollups.delivery.measures.cost`.
    pub label: String,
    /// Where its value goes.
    pub column: Column,
    /// What is computed. It has the column's type.
    pub expr: Expr,
}

/// Keys and measures over some streams, per window.
#[derive(Clone, Debug)]
pub struct Rollup {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// A fixed hash of the name and the meaning. It is part of the stored format.
    pub id: u64,
    /// The settings that `id` covers, one by one.
    pub meaning: Meaning,
    /// At most [`Rollup::KEYS_MAX`].
    pub keys: Vec<Key>,
    /// In output order. At least one, and at most [`Rollup::MEASURES_MAX`].
    pub measures: Vec<Measure>,
    /// The states that each row stores, in order. Measures are computed from them.
    pub accumulators: Vec<Accumulator>,
    /// The row of totals that the formulas of derived measures read and write.
    pub formula_layout: Layout,
    /// How it divides time.
    pub windows: Windows,
    /// The wait after a window's end before it is published.
    pub delay: Duration,
    /// The least time between revisions of a window.
    pub revise_every: Duration,
    /// Its own `keep`, if it has one. [`Plan::lateness`] says what then holds for each stream.
    pub keep: Option<Duration>,
    /// How long after its end a window is kept. `None` means forever.
    pub retain: Option<Duration>,
    /// How long after its end a window stays stored whatever `retain` says, since the ledger or
    /// a join may still count an event into it.
    pub open_for: Duration,
    /// One per stream.
    pub inputs: Vec<Input>,
    /// The named expressions that its queries may call.
    pub functions: Arc<[NamedFunction]>,
}

impl Rollup {
    /// The most keys that a rollup may have.
    pub const KEYS_MAX: usize = 32;
    /// The most measures that a rollup may have.
    pub const MEASURES_MAX: usize = 64;
}

/// A column that totals are grouped by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    /// Its name in the output.
    pub name: String,
    /// Its type in every input.
    pub ty: Type,
}

/// Where a rollup finds its values in one stream. Every column lies on `level` or an ancestor.
#[derive(Clone, Debug)]
pub struct Input {
    /// An index into [`Plan::streams`].
    pub stream: usize,
    /// Each row of this level is an event.
    pub level: usize,
    /// The events' time, if it lies in an array. If not, they have their record's.
    pub time: Option<Column>,
    /// A bool column. An event counts only when it is TRUE.
    pub filter: Option<Column>,
    /// One per key.
    pub keys: Vec<Column>,
    /// One per accumulator.
    pub arguments: Vec<Option<Column>>,
    /// The indexes of the accumulators that sum the `spend` or the `media_cost` of the ledger's rows.
    pub money_sums: Vec<usize>,
}
