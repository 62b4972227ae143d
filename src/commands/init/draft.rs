//! A config in the making, and its text. All that came from the sample is quoted here.

use bidtally_decode::excerpt;
use bidtally_expr::Type;
use bidtally_plan::{Format, Step, spell_path};

use super::names::{field_name, members, unused};
use super::sample::{Column, Sample, Source};
use super::times::{EventTime, event_time, unreadable};
use super::types::{Reading, infer};
use crate::commands::inputs::counted;

/// Columns that sinks add to a rollup's own.
const RESERVED: [&str; 3] = ["window_start", "revision", "key_hash"];
const KEYWORDS: &str =
    "AND AS BETWEEN CASE DISTINCT ELSE END FALSE IN IS LIKE NOT NULL OR THEN TRUE WHEN WHERE";
const LINE_CHARS_MAX: usize = 100;

pub struct Draft<'a> {
    sample: &'a Sample,
    /// What the records are, such as "JSON".
    kind: &'static str,
    stream: &'static str,
    /// The event's time, and the name of its field.
    time: Option<(EventTime<'a>, String)>,
    /// Fields of fractions whose names say nothing, where no money was found to sum.
    pub unsummed: Vec<String>,
    /// What was assumed where the sample is silent, and would change a total.
    pub guesses: Vec<&'static str>,
    pub fields: Vec<Field<'a>>,
    /// Lines of TOML for fields that are computed, or that the sample need not have.
    pub more_fields: Vec<String>,
    pub rollups: Vec<Rollup>,
}

pub struct Field<'a> {
    pub name: String,
    pub column: &'a Column,
    reading: Reading,
}

pub struct Rollup {
    pub name: String,
    pub each: Vec<Step>,
    pub keys: Vec<String>,
    /// Its `where`.
    pub filter: Option<String>,
    /// The window's length, unless records are dated by the day.
    pub window: &'static str,
    /// Names and SQL.
    pub measures: Vec<(String, String)>,
}

impl<'a> Draft<'a> {
    /// It starts with the time field, if there is one.
    pub fn new(sample: &'a Sample, kind: &'static str, stream: &'static str) -> Self {
        let (unsummed, guesses, fields, more_fields, rollups) = Default::default();
        let mut draft = Self {
            sample,
            kind,
            stream,
            time: None,
            unsummed,
            guesses,
            fields,
            more_fields,
            rollups,
        };
        draft.time = event_time(sample).map(|time| {
            let field = draft.declare(time.column);
            (time, field)
        });
        draft
    }

    /// Gives a column a field unless it has one, and returns the field's name.
    pub fn declare(&mut self, column: &'a Column) -> String {
        if let Source::Joined(places) = column.source {
            for part in places.map(|place| &self.sample.columns[place]) {
                self.declare_as(&field_name(&part.steps), part, Reading::plain(Type::String));
            }
        }
        self.declare_as(&field_name(&column.steps), column, infer(column))
    }

    pub fn declare_as(&mut self, name: &str, column: &'a Column, reading: Reading) -> String {
        if let Some(name) = self.name_at(&column.steps) {
            return name.into();
        }
        let name = unused(name, self.fields.iter().map(|field| &field.name[..]).chain(RESERVED));
        self.fields.push(Field { name: name.clone(), column, reading });
        name
    }

    /// Whether its records are dated by the day, with no time of day.
    pub fn is_daily(&self) -> bool {
        self.time.as_ref().is_some_and(|(time, _)| time.is_daily)
    }

    /// The name of the field that reads a path.
    pub fn name_at(&self, steps: &[Step]) -> Option<&str> {
        let field = self.fields.iter().find(|field| field.column.steps == steps);
        field.map(|field| &field.name[..])
    }

    /// What would make the totals mislead, if the config were used unread.
    pub fn warnings(&self) -> Vec<String> {
        let doubted = self.fields.iter().filter(|field| field.reading.is_doubtful);
        let mut warnings: Vec<_> = doubted
            .filter_map(|field| Some(format!("field {}: {}", field.name, field.reading.remark?)))
            .collect();
        if self.time.is_none() {
            let cause = unreadable(self.sample).map(|column| {
                let [name, value] = [self.path(column).as_bytes(), &column.values[0]].map(excerpt);
                format!("; `{name}` holds `{value}`, which is no time of a known spelling")
            });
            let cause = cause.unwrap_or_default();
            warnings.push(format!("found no time field, so records count when they arrive{cause}"));
        }
        for name in &self.unsummed {
            warnings
                .push(format!("field {name} is not summed; if it is money, add a measure for it"));
        }
        warnings.extend(self.guesses.iter().map(|&guess| guess.into()));
        warnings
    }

    pub fn to_toml(&self) -> String {
        let (stream, records) = (self.stream, counted(self.sample.records as u64, "record"));
        let mut lines = vec![
            format!("# Inferred by `bidtally init` from {records} of {}.", self.kind),
            "# After a change, `bidtally check -c FILE SAMPLE` shows what it reads.".into(),
            format!("\n# `bidtally serve` takes these at POST /v1/streams/{stream}."),
            format!("[streams.{stream}]"),
        ];
        lines.extend(self.sample.settings.iter().cloned());
        match &self.time {
            Some((time, field)) => {
                lines.push(format!("time = {}", quoted(field)));
                if time.is_local {
                    lines.push("# Its values are read as UTC. If they are local, give the field a `timezone`.".into());
                }
                lines
                    .push("keep = \"48h\" # `serve` rejects older records; `run` takes any".into());
            }
            None => lines.push("# No `time` is set, so records count when they arrive.".into()),
        }
        lines.push(format!("\n[streams.{stream}.fields]"));
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_cached_key(|field| {
            self.sample.columns.iter().position(|column| column.steps == field.column.steps)
        });
        lines.extend(fields.into_iter().map(|field| self.field_line(field)));
        let undeclared = self.sample.usable().count().saturating_sub(self.fields.len());
        if undeclared > 0 && self.more_fields.is_empty() {
            let more = if self.sample.is_csv() { "more column" } else { "more path" };
            lines.push(format!("# Not read: {} of the sample.", counted(undeclared as u64, more)));
        }
        lines.extend(self.more_fields.iter().cloned());
        self.rollups.iter().for_each(|rollup| self.rollup_lines(rollup, &mut lines));
        lines.push("\n# A CSV file per rollup and window, in a folder beside this file.".into());
        lines.push("[sinks.csv]\ntype = \"files\"\nurl = \"out\"\n".into());
        lines.join("\n")
    }

    fn field_line(&self, Field { name, column, reading }: &Field) -> String {
        let mut options = match column.source {
            Source::Joined(places) => {
                let part = |place: usize| {
                    self.name_at(&self.sample.columns[place].steps).unwrap_or_default()
                };
                let [date, clock] = places.map(|place: usize| sql_name(part(place)));
                format!(", expr = {}", quoted(&format!("{date} || ' ' || {clock}")))
            }
            _ if self.path(column) == *name => String::new(),
            _ => format!(", path = {}", quoted(&self.path(column))),
        };
        if let Some(format) = reading.time_format {
            options += &format!(", format = {}", quoted(format));
        }
        if reading.null_on_error {
            options += ", on_error = \"null\"";
        }
        let remark = reading.remark.map(|remark| format!(" # {remark}")).unwrap_or_default();
        match options.is_empty() {
            true => format!("{} = \"{}\"{remark}", key(name), reading.ty),
            false => format!("{} = {{ type = \"{}\"{options} }}{remark}", key(name), reading.ty),
        }
    }

    fn path(&self, column: &Column) -> String {
        if self.sample.format == Format::Json {
            return spell_path(&column.steps);
        }
        let mut names = members(&column.steps);
        let path = csv_path(names.next().unwrap_or_default());
        names.fold(path, |url, parameter| format!("{url}?{parameter}"))
    }

    fn rollup_lines(&self, rollup: &Rollup, lines: &mut Vec<String>) {
        lines.push(format!("\n[rollups.{}]\nstream = \"{}\"", rollup.name, self.stream));
        if !rollup.each.is_empty() {
            let each = quoted(&spell_path(&rollup.each));
            lines.push(format!("each = {each} # one event per element"));
        }
        lines.push(format!("keys = {} # one row per combination", list(&rollup.keys)));
        lines.extend(rollup.filter.iter().map(|filter| format!("where = {}", quoted(filter))));
        let window = if self.is_daily() { "1d" } else { rollup.window };
        lines.push(format!("window = \"{window}\""));
        lines.push(format!("\n[rollups.{}.measures]", rollup.name));
        let measures = rollup.measures.iter();
        lines.extend(measures.map(|(name, sql)| format!("{} = {}", key(name), quoted(sql))));
    }
}

impl Rollup {
    /// It counts its events under the name `count`.
    pub fn new(name: String, each: &[Step], keys: Vec<String>, count: &str) -> Self {
        let (each, measures) = (each.to_vec(), Vec::new());
        let mut rollup = Self { name, each, keys, filter: None, window: "5m", measures };
        rollup.add(count, "count(*)".into());
        rollup
    }

    pub fn measure(&mut self, name: &str, function: &str, field: &str) {
        self.add(name, format!("{function}({})", sql_name(field)));
    }

    fn add(&mut self, name: &str, sql: String) {
        let taken = self.keys.iter().chain(self.measures.iter().map(|(name, _)| name));
        self.measures.push((unused(name, taken.map(String::as_str)), sql));
    }
}

fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn key(name: &str) -> String {
    if is_plain(name) { name.into() } else { quoted(name) }
}

fn sql_name(name: &str) -> String {
    let is_bare = is_plain(name)
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && !KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_bare { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn csv_path(column: &str) -> String {
    if !column.contains(['?', '[']) {
        return column.into();
    }
    format!("[\"{}\"]", column.replace('\\', "\\\\").replace('"', "\\\""))
}

/// A TOML string on one line, which reads no environment variable and cannot act on a terminal.
pub fn quoted(text: &str) -> String {
    let text = text.replace("${", "$${");
    let is_hidden = |letter: char| !"\"'\\".contains(letter) && letter.escape_debug().len() > 1;
    if text.contains(['"', '\\']) && !text.contains('\'') && !text.contains(is_hidden) {
        return format!("'{text}'");
    }
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '\t' => "\\t".into(),
        _ if is_hidden(letter) => format!("\\U{:08X}", u32::from(letter)),
        _ => letter.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A TOML array of strings, over several lines if it is long.
pub fn list(texts: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = texts.iter().map(|text| quoted(text.as_ref())).collect();
    let line = items.join(", ");
    if line.len() < LINE_CHARS_MAX {
        return format!("[{line}]");
    }
    let lines = items.chunks(7).map(|items| format!("  {},\n", items.join(", ")));
    format!("[\n{}]", lines.collect::<String>())
}
