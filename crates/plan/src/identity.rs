//! A rollup's id: a hash of canonical text of its name and meaning.
//!
//! The text is part of the stored format. Changing one byte of it orphans every stored window.
//! A column stands in it as a hash of its definition, so it takes in just the fields that a rollup
//! uses, however deeply and in whatever order they were declared.

use bidtally_expr::{Aggregate, Column, Expr, MeasureBody, Measures, Type};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::document::quote;
use crate::path::spell;
use crate::{
    Facet, Field, FieldPath, FieldSource, Format, Key, Length, OnError, Step, Stream, Windows,
    meaning,
};

/// The fingerprint of each field of one stream.
#[derive(Clone, Default)]
pub(crate) struct Definitions {
    columns: Vec<(Column, u128)>,
    /// A line for each keyed step that the stream's rows have passed, and its settings.
    steps: String,
    step_facets: Vec<Facet>,
}

impl Definitions {
    /// Adds a field, after all those that it is computed from.
    pub fn add(&mut self, field: &Field, format: Format) {
        let of_path = |path: &FieldPath| {
            let place = match format {
                Format::Json => spell(&path.steps),
                Format::Csv | Format::AccessLog => path.text.trim().to_lowercase(),
            };
            let parameter = path.parameter.as_deref().unwrap_or_default();
            format!("path {} {}", quote(&place), quote(parameter))
        };
        let source = match &field.source {
            FieldSource::Expr(expr) => format!("expr {}", self.expression(Some(expr))),
            FieldSource::Path(path) => of_path(path),
            FieldSource::FirstOf { paths, exists } => {
                let paths: Vec<_> = paths.iter().map(of_path).collect();
                format!("{} {}", if *exists { "exists" } else { "first" }, paths.join(" "))
            }
        };
        let on_error = match field.on_error {
            OnError::Reject | OnError::Ignore => "reject",
            OnError::Skip => "skip",
            OnError::Null => "null",
        };
        let mut text = format!("type {}\n{source}\non_error {on_error}\n", field.column.ty.name());
        if field.column.ty == Type::Time {
            text += &format!("format {}\n", quote(&field.time_format.meaning()));
        }
        self.add_text(field.column, &text);
    }

    /// Adds a column that is no field of the input, by the canonical text of where it comes from.
    pub fn add_text(&mut self, column: Column, text: &str) {
        self.columns.push((column, xxh3_128(text.as_bytes())));
    }

    /// Adds a hidden column, after all those that it is computed from.
    pub fn add_hidden(&mut self, column: Column, expr: &Expr) {
        let text = format!("type {}\nhidden {}\n", column.ty.name(), self.expression(Some(expr)));
        self.add_text(column, &text);
    }

    /// Has every rollup of the stream depend on the keyed operator with this id.
    pub fn add_step(&mut self, id: u64, facets: &[Facet]) {
        self.steps += &format!("step {id:016x}\n");
        self.step_facets.extend_from_slice(facets);
    }

    /// Has every rollup of a join depend on the `where` and the `time` of the stream that it joins.
    pub fn add_source(&mut self, source: &Stream) {
        let (filter, time) = (self.filter(source), self.time(source));
        let (name, text) = (&source.name, format!("source {filter} {time}\n"));
        self.steps += &text;
        self.step_facets.push(Facet::new(name, format!("the stream `{name}`"), &text));
    }

    pub fn filter(&self, stream: &Stream) -> String {
        self.expression(stream.filter.as_ref())
    }

    pub fn time(&self, stream: &Stream) -> String {
        stream.time.map_or("-".into(), |time| self.column(&stream.fields[time].column))
    }

    /// A column's fingerprint in 64 bits. A field that only the ledger reads has none.
    pub fn digest(&self, column: &Column) -> Option<u64> {
        self.columns.iter().find(|(known, _)| known == column).map(|found| found.1 as u64)
    }

    /// Adds a column that is always NULL.
    pub fn add_absent(&mut self, column: Column) {
        self.add_text(column, &format!("type {}\nabsent\n", column.ty.name()));
    }

    pub fn column(&self, column: &Column) -> String {
        let found = self.columns.iter().find(|(known, _)| known == column);
        let (_, fingerprint) = found.expect("expressions are compiled over these fields alone");
        format!("#{fingerprint:032x}")
    }

    fn expression(&self, expr: Option<&Expr>) -> String {
        expr.map_or("-".into(), |expr| quote(&expr.meaning(&|column| self.column(column))))
    }

    fn aggregate(&self, aggregate: &Aggregate) -> String {
        let function = aggregate.function.name();
        let argument = self.expression(aggregate.argument.as_ref());
        let filter = self.expression(aggregate.filter.as_ref());
        let quantile = aggregate.quantile.map_or(String::new(), |q| format!(" {q}"));
        format!("{function} {argument} {filter}{quantile}")
    }

    /// A formula names the columns of totals by their places, and is followed by its aggregates.
    fn measure(&self, measures: &Measures, index: usize) -> String {
        let calls = measures.calls.iter().filter(|call| call.measure == index);
        let calls: Vec<_> = calls.map(|call| self.aggregate(&call.aggregate)).collect();
        let MeasureBody::Formula(expr, _) = &measures.bodies[index] else { return calls.concat() };
        let place = |column: &Column| {
            let is_result =
                |body: &MeasureBody| matches!(body, MeasureBody::Formula(_, at) if at == column);
            match measures.calls.iter().position(|call| call.column == *column) {
                Some(call) => format!("call {call}"),
                None => format!(
                    "measure {}",
                    measures.bodies.iter().take_while(|it| !is_result(it)).count()
                ),
            }
        };
        format!("formula {} {}", quote(&expr.meaning(&place)), calls.join(", "))
    }

    /// What a rollup takes from this stream: as text for its id, and setting by setting.
    /// Keys and measures come with their names.
    pub fn input<'a>(
        &self,
        stream: &Stream,
        each: &[Step],
        filter: Option<&Expr>,
        keys: impl Iterator<Item = (&'a str, &'a Expr)>,
        (measure_names, measures): (impl Iterator<Item = &'a str>, &Measures),
    ) -> (String, Vec<Facet>) {
        let (mut text, mut facets) = (self.steps.clone(), self.step_facets.clone());
        let mut add = |label: &str, line: String| {
            facets.push(Facet::new(&stream.name, label, &line));
            text += &(line + "\n");
        };
        let time = self.time(stream);
        add(&format!("the stream `{}`", stream.name), format!("stream {}", quote(&stream.name)));
        let stream_filter = self.filter(stream);
        add("its stream's `where`", format!("stream_where {stream_filter}"));
        add(meaning::TIME, format!("time {time}"));
        add("its `each`", format!("each {}", quote(&spell(each))));
        add("its `where`", format!("where {}", self.expression(filter)));
        for (name, key) in keys {
            add(&format!("the key `{name}`"), format!("key {}", self.expression(Some(key))));
        }
        for (index, name) in measure_names.enumerate() {
            add(
                &format!("the measure `{name}`"),
                format!("measure {}", self.measure(measures, index)),
            );
        }
        (text, facets)
    }
}

/// The settings of a rollup that are the same for all its streams.
pub(crate) fn window_facets(windows: &Windows) -> Vec<Facet> {
    let mut facets = vec![
        Facet::new("", "its `window`", &spell_length(windows.length())),
        Facet::new("", "its `timezone`", windows.zone_name()),
    ];
    if windows.slides() {
        facets.push(Facet::new("", "its `every`", &spell_length(windows.step())));
    }
    facets
}

fn spell_length(length: Length) -> String {
    match length {
        Length::Fixed(length) => length.as_millis().to_string(),
        Length::Months(months) => format!("{months}mo"),
    }
}

/// Hashes a rollup. `inputs` come from [`Definitions::input`], in any order.
pub(crate) fn rollup_id<'a>(
    name: &str,
    windows: &Windows,
    keys: &[Key],
    measure_names: impl Iterator<Item = &'a str>,
    mut inputs: Vec<String>,
    shared_states: &str,
) -> u64 {
    let mut text = format!("rollup {}\n", quote(name));
    text += &format!("window {} {}\n", spell_length(windows.length()), windows.zone_name());
    if windows.slides() {
        text += &format!("every {}\n", spell_length(windows.step()));
    }
    for key in keys {
        text += &format!("key {} {}\n", quote(&key.name), key.ty.name());
    }
    for name in measure_names {
        text += &format!("measure {}\n", quote(name));
    }
    inputs.sort();
    xxh3_64((text + &inputs.concat() + shared_states).as_bytes())
}
