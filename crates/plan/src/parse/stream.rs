//! `[streams.NAME]`, and the levels and hidden columns that rollups then add to it.

use std::sync::Arc;
use std::time::Duration;

use bidtally_expr::{Column, Expr, Layout, Lookup, NamedFunction, Scope, TimeFormat, Type};
use encoding_rs::Encoding;

use super::{field, implied, values};
use crate::document::suggest;
use crate::identity::Definitions;
use crate::path::spell;
use crate::{
    ConfigError, DecimalMark, Derived, Field, FieldSource, Format, LogFormat, OnError, Section,
    Step, Stream,
};

const HOUR: Duration = Duration::from_secs(3600);

/// A stream that is still being added to.
pub(super) struct Draft {
    pub stream: Stream,
    pub definitions: Definitions,
    pub is_internal: bool,
    /// For a join, the name of the stream whose records become its rows.
    pub joined_from: Option<String>,
    /// How long after its stream's `keep` a join may still give a row for a window.
    pub lag: Duration,
    /// Whether its fields may read `_arrival`, `_stream` and `_file`.
    pub has_record: bool,
    pub lookups: Vec<Lookup>,
    pub functions: Arc<[NamedFunction]>,
    /// The stream's own `on_error`, if it has one.
    on_error: Option<OnError>,
    /// Each field's name and column, as expressions look them up.
    names: Vec<(String, Column)>,
    /// Each hidden column, by its expression's canonical text.
    hidden: Vec<(String, Column)>,
}

impl Draft {
    fn new(stream: Stream) -> Self {
        let (definitions, lookups, functions, on_error, names, hidden) = Default::default();
        let (is_internal, has_record) = (false, true);
        Self {
            stream,
            definitions,
            is_internal,
            joined_from: None,
            lag: Duration::ZERO,
            has_record,
            lookups,
            functions,
            on_error,
            names,
            hidden,
        }
    }

    /// A stream that takes no input and is kept for ever, with no field yet.
    pub fn internal(name: &str) -> Self {
        let stream = Stream {
            name: name.into(),
            format: Format::Json,
            public: false,
            columns: None,
            delimiter: None,
            quotes: true,
            decimal_mark: None,
            currency_signs: None,
            log_format: None,
            encoding: encoding_rs::UTF_8,
            nulls: Vec::new(),
            layout: Layout::default(),
            levels: vec![Vec::new()],
            fields: Vec::new(),
            filter: None,
            time: None,
            keep: None,
            max_future: HOUR,
            derived: Vec::new(),
            row_fields: Vec::new(),
            has_row_sinks: false,
        };
        Self { is_internal: true, ..Self::new(stream) }
    }

    /// The stream of a join that takes this one's records, with their own fields so far.
    pub fn for_join(&self, name: &str, takes_time: bool) -> Self {
        let mut join = Self::internal(name);
        (join.is_internal, join.joined_from) = (false, Some(self.stream.name.clone()));
        join.definitions = self.definitions.clone();
        join.definitions.add_source(&self.stream);
        let Stream { layout, levels, keep, fields, time, .. } = &self.stream;
        (join.stream.layout, join.stream.levels) = (layout.clone(), levels.clone());
        join.stream.keep = *keep;
        // An earlier join's `_matched` gives way to this one's.
        for (name, column) in self.names.iter().filter(|(name, _)| !name.starts_with('_')) {
            if time.is_some_and(|time| fields[time].column == *column) && !takes_time {
                join.stream.time = Some(join.stream.fields.len());
            }
            join.name_next_field(name, *column);
            join.stream.fields.push(given_field(name, *column));
        }
        join
    }

    /// Adds a field that a join fills in. `meaning` is the canonical text of where it comes from.
    pub fn add_column(&mut self, name: &str, ty: Type, meaning: &str) -> Column {
        let column = self.stream.layout.add_column(0, ty);
        self.definitions.add_text(column, meaning);
        self.name_next_field(name, column);
        self.stream.fields.push(given_field(name, column));
        column
    }

    pub fn column_of(&self, name: &str) -> Option<Column> {
        self.names.iter().find(|(known, _)| known == name).map(|(_, column)| *column)
    }

    /// The canonical text of where its rows' time comes from.
    pub fn spell_time(&self) -> String {
        self.definitions.time(&self.stream)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope {
            layout: &self.stream.layout,
            fields: &self.names,
            lookups: &self.lookups,
            functions: &self.functions,
        }
    }

    /// The `on_error` of a field that has none. `Ignore` stands until something reads the field.
    pub fn default_on_error(&self, level: usize) -> OnError {
        match self.on_error {
            Some(OnError::Skip) if level == 0 => OnError::Ignore,
            own => own.unwrap_or(OnError::Ignore),
        }
    }

    pub fn add_field(&mut self, field: Field) {
        self.name_next_field(&field.name, field.column);
        self.add_unnamed_field(field);
    }

    fn name_next_field(&mut self, name: &str, column: Column) {
        self.names.push((name.into(), column));
        self.stream.row_fields.extend((column.level == 0).then_some(self.stream.fields.len()));
    }

    /// Adds a field that no expression can name.
    pub fn add_unnamed_field(&mut self, field: Field) {
        self.definitions.add(&field, self.stream.format);
        self.stream.fields.push(field);
    }

    /// Calls `bind` while those of these names that the stream lacks stand for NULL.
    pub fn with_absent<T>(
        &mut self,
        fields: &[(String, Type)],
        bind: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let own = self.names.len();
        for (name, ty) in fields {
            if self.names.iter().any(|(known, _)| known == name) {
                continue;
            }
            // Nothing ever writes such a column, so one serves all the names of a type.
            let shared = self.names[own..].iter().map(|it| it.1).find(|column| column.ty == *ty);
            let column = shared.unwrap_or_else(|| self.stream.layout.add_column(0, *ty));
            self.definitions.add_absent(column);
            self.names.push((name.clone(), column));
        }
        let bound = bind(self);
        self.names.truncate(own);
        bound
    }

    /// The level of a path's last `[]`, made along with its ancestors if need be.
    pub fn level_of(&mut self, steps: &[Step]) -> usize {
        let Stream { levels, layout, .. } = &mut self.stream;
        let mut level = 0;
        for end in (1..=steps.len()).filter(|end| steps[end - 1] == Step::Each) {
            level = levels.iter().position(|known| *known == steps[..end]).unwrap_or_else(|| {
                levels.push(steps[..end].to_vec());
                layout.add_level(level)
            });
        }
        level
    }

    /// A level's path, as `each` would name it.
    pub fn level_name(&self, level: usize) -> String {
        spell(&self.stream.levels[level])
    }

    /// The column that holds an expression: a field's own, or a hidden one that equals share.
    pub fn column_for(&mut self, expr: Expr, ty: Type, label: String) -> Column {
        if let Some(column) = expr.as_column() {
            return column;
        }
        let meaning = expr.meaning(&|column| format!("#{}:{}", column.level, column.word));
        let same = self.hidden.iter().find(|(known, column)| *known == meaning && column.ty == ty);
        if let Some((_, column)) = same {
            return *column;
        }
        let column = self.stream.layout.add_column(expr.level(), ty);
        self.hidden.push((meaning, column));
        self.definitions.add_hidden(column, &expr);
        self.stream.derived.push(Derived { label, column, expr });
        column
    }
}

/// A field of a stream that takes no input, and so is never read from a record.
pub(super) fn given_field(name: &str, column: Column) -> Field {
    Field {
        name: name.into(),
        column,
        required: false,
        on_error: OnError::Reject,
        is_price: false,
        time_format: TimeFormat::default(),
        source: FieldSource::Path(implied::member(name)),
        is_implied: false,
        candidate: None,
    }
}

pub(super) fn stream(
    name: String,
    section: &mut Section,
    lookups: &[Lookup],
    functions: &Arc<[NamedFunction]>,
) -> Result<Draft, ConfigError> {
    section.allow_only_declared()?;
    let format = format(section)?;
    let is_log = format == Format::AccessLog;
    // nginx logs a variable that has no value as a dash.
    let nulls = if is_log { vec![String::new(), "-".into()] } else { vec![String::new()] };
    let stream = Stream {
        format,
        public: section.bool_or_default("public")?,
        columns: section.strings("columns")?,
        delimiter: section.delimiter("delimiter")?,
        quotes: section.bool_or_default("quotes")?,
        decimal_mark: decimal_mark(section)?,
        currency_signs: section.strings("currency_signs")?,
        log_format: is_log.then(|| log_format(section)).transpose()?,
        encoding: encoding(section)?,
        nulls: section.strings("nulls")?.unwrap_or(nulls),
        keep: values::time_limit(section, "keep", None)?,
        max_future: section.duration_or_default("max_future")?,
        ..Draft::internal(&name).stream
    };
    if stream.columns.as_ref().is_some_and(Vec::is_empty) {
        return Err(section
            .error("columns", "`columns` is empty")
            .with_help("leave it out to take the names from the header row"));
    }

    let on_error = field::on_error(section)?;
    let mut draft = Draft { lookups: lookups.to_vec(), on_error, ..Draft::new(stream) };
    draft.functions = functions.clone();
    field::add_all(&mut section.table("fields")?, &mut draft)?;
    draft.stream.time = time(section, &draft)?;
    draft.stream.filter = values::condition(section, &draft.scope())?;
    if let Some(level) = draft.stream.filter.as_ref().map(Expr::level).filter(|&level| level > 0) {
        let array = draft.level_name(level);
        return Err(section
            .error("where", format!("a stream's `where` judges whole records, not `{array}`"))
            .with_help(format!("move it to a rollup with `each = {array:?}`")));
    }
    Ok(draft)
}

fn format(section: &mut Section) -> Result<Format, ConfigError> {
    let formats = [("json", Format::Json), ("csv", Format::Csv), ("access_log", Format::AccessLog)];
    let format = section.choice_or_default("format", &formats)?;
    for (name, other) in formats.into_iter().filter(|(_, other)| *other != format) {
        let keys: &[&str] = match other {
            Format::Json => &[],
            Format::Csv => &["columns", "delimiter", "quotes", "decimal_mark", "currency_signs"],
            Format::AccessLog => &["log_format", "log_escape"],
        };
        if let Some(key) = keys.iter().find(|key| section.contains(key)) {
            let (other, format) = (other.describe(), format.describe());
            return Err(section
                .key_error(key, format!("`{key}` is only for {other}, and this stream is {format}"))
                .with_help(format!("set `format = \"{name}\"`")));
        }
    }
    Ok(format)
}

fn log_format(section: &mut Section) -> Result<LogFormat, ConfigError> {
    let escapes = [("default", true), ("json", true), ("none", false)];
    let is_escaped = section.choice_or_default("log_escape", &escapes)?;
    let text = section.string_or_default("log_format")?;
    let text = if text == "combined" { LogFormat::COMBINED } else { &text };
    LogFormat::parse(text, is_escaped).map_err(|cause| {
        section.error("log_format", format!("invalid `log_format`: {cause}")).with_help(
            "join the strings of nginx's `log_format`, as in '$msec \"$request\" $status'",
        )
    })
}

pub(super) fn decimal_mark(section: &mut Section) -> Result<Option<DecimalMark>, ConfigError> {
    section.choice("decimal_mark", &[(".", DecimalMark::Point), (",", DecimalMark::Comma)])
}

pub(super) fn encoding(section: &mut Section) -> Result<&'static Encoding, ConfigError> {
    const COMMON: [&str; 8] =
        ["utf-8", "utf-16le", "utf-16be", "latin1", "windows-1252", "shift_jis", "gbk", "euc-kr"];
    let label = section.string_or_default("encoding")?;
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        section
            .error("encoding", format!("unknown encoding `{label}`"))
            .with_help(suggest(&label.to_ascii_lowercase(), COMMON))
    })
}

fn time(section: &mut Section, draft: &Draft) -> Result<Option<usize>, ConfigError> {
    let Some(name) = section.string("time")? else { return Ok(None) };
    let error = |message: String, help: String| Err(section.error("time", message).with_help(help));
    let fields = &draft.stream.fields;
    let Some(index) = fields.iter().position(|field| field.name == name) else {
        let times = fields.iter().filter(|field| field.column.ty == Type::Time);
        let help = match times.map(|field| field.name.as_str()).collect::<Vec<_>>() {
            _ if name == "_arrival" => "leave `time` out to use the arrival time".into(),
            times if times.is_empty() => {
                format!("add `{name} = \"time\"` to `[{}.fields]`", section.name())
            }
            times => suggest(&name, times),
        };
        return error(format!("unknown field `{name}`"), help);
    };
    let ty = fields[index].column.ty;
    if ty != Type::Time {
        let help = format!("declare `{name}` with the type `time`, which reads Unix times too");
        return error(format!("`{name}` has the type {ty}, not time"), help);
    }
    Ok(Some(index))
}
