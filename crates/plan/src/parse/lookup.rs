//! `[lookups.NAME]`: a table's columns, and how its file is written. The caller reads the file.

use std::path::PathBuf;
use std::sync::Arc;

use bidtally_expr::{
    AGENT_COLUMNS, DatabaseColumn, DatabaseStep, Lookup, LookupColumn, LookupKind, LookupTable,
    Type,
};

use super::stream::{self, Draft};
use super::{candidates, field, readers, values};
use crate::document::{quote, suggest};
use crate::path::spell;
use crate::{ConfigError, FieldPath, Format, Limits, Plan, Section, Step, Stream};

const CSV_KEYS: [&str; 6] = ["key", "match", "delimiter", "decimal_mark", "encoding", "nulls"];

/// Gives a lookup its rows, or says why it cannot.
pub type LoadLookup<'a> = dyn FnMut(&LookupFile) -> Result<LookupTable, String> + 'a;

/// A lookup that has yet to get its rows.
#[derive(Debug)]
pub struct LookupFile {
    /// Letters, digits, `_` and `-`.
    pub name: String,
    /// Already joined to the config's folder. In a stored plan it means nothing.
    pub path: PathBuf,
    /// In config order.
    pub columns: Vec<LookupColumn>,
    /// For CSV, a plan whose one stream reads the file, with a field for each column.
    pub reader: Option<Plan>,
    empty_table: LookupTable,
}

impl LookupFile {
    /// The largest CSV file, in bytes.
    pub const BYTES_MAX: usize = 256 << 20;

    /// A table with its columns, and no rows.
    pub fn empty_table(&self) -> LookupTable {
        self.empty_table.clone()
    }

    /// How its table finds an answer.
    pub fn kind(&self) -> LookupKind {
        self.empty_table.kind()
    }

    /// The most bytes that its file may have.
    pub fn bytes_max(&self) -> usize {
        match self.kind() {
            LookupKind::Mmdb => 1 << 30,
            LookupKind::Uap => 4 << 20,
            _ => Self::BYTES_MAX,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileFormat {
    Csv,
    Mmdb,
    Uap,
}

/// What a format makes of a lookup's keys: its columns, its empty table, and any reader of CSV.
type Shape = (Vec<LookupColumn>, LookupTable, Option<Plan>);

pub(super) fn lookup(
    name: String,
    mut section: Section,
    limits: Limits,
    load: &mut LoadLookup,
) -> Result<Lookup, ConfigError> {
    section.allow_only_declared()?;
    let path = section.path("path")?.ok_or_else(|| section.missing("path"))?;
    let formats = [("csv", FileFormat::Csv), ("mmdb", FileFormat::Mmdb), ("uap", FileFormat::Uap)];
    let format = section.choice_or_default("format", &formats)?;
    let csv_key = CSV_KEYS.into_iter().find(|key| section.contains(key));
    if let Some(key) = csv_key.filter(|_| format != FileFormat::Csv) {
        let message = format!("`{key}` is only for a lookup from CSV");
        return Err(section.key_error(key, message).with_help("remove it"));
    }
    let (columns, empty_table, reader) = match format {
        FileFormat::Csv => csv(&name, &mut section, limits).map_err(|error| {
            match path.extension().and_then(|it| it.to_str()) {
                Some("mmdb") => error.with_help("a MaxMind DB needs `format = \"mmdb\"`"),
                Some("yaml" | "yml") => error.with_help("ua-parser needs `format = \"uap\"`"),
                _ => error,
            }
        })?,
        FileFormat::Mmdb => database(&mut section)?,
        FileFormat::Uap => agents(&section)?,
    };
    let file = LookupFile { name, path, columns, reader, empty_table };
    let table = load(&file).map_err(|cause| section.error("path", cause))?;
    let (table, tally) = (Arc::new(table), Arc::default());
    Ok(Lookup { name: file.name, columns: file.columns, table, tally })
}

fn csv(name: &str, section: &mut Section, limits: Limits) -> Result<Shape, ConfigError> {
    let key = section.required_string("key")?;
    if !section.contains("columns") {
        return Err(section.missing("columns"));
    }
    let mut draft = Draft::internal(name);
    draft.has_record = false;
    draft.stream = Stream {
        format: Format::Csv,
        delimiter: section.delimiter("delimiter")?,
        decimal_mark: stream::decimal_mark(section)?,
        encoding: stream::encoding(section)?,
        nulls: section.strings("nulls")?.unwrap_or_else(|| vec![String::new()]),
        ..draft.stream
    };
    field::add_all(&mut section.table("columns")?, &mut draft)?;
    draft.stream.fields.iter_mut().for_each(readers::insist);

    let columns = draft.stream.fields.iter().map(|field| LookupColumn {
        name: field.name.clone(),
        meaning: draft.definitions.column(&field.column),
    });
    let columns: Vec<_> = columns.collect();
    let names = || columns.iter().map(|column| column.name.as_str());
    let key = names().position(|name| name == key).ok_or_else(|| {
        section.error("key", format!("`columns` has no `{key}`")).with_help(suggest(&key, names()))
    })?;
    let types: Vec<_> = draft.stream.fields.iter().map(|field| field.column.ty).collect();
    let exact = LookupTable::new as fn(&[Type], usize) -> LookupTable;
    let kinds =
        [("exact", exact), ("cidr", LookupTable::of_networks), ("regex", LookupTable::of_patterns)];
    let table = section.choice_or_default("match", &kinds)?(&types, key);
    if table.kind() != LookupKind::Exact(key) && types[key] != Type::String {
        let message = format!("networks and patterns are text, but the key is {}", types[key]);
        let help = format!("declare `{}` as a `string`", columns[key].name);
        return Err(section.error("match", message).with_help(help));
    }
    candidates::add_all(&mut draft.stream);
    let reader = Plan {
        operators: Vec::new(),
        input_count: 1,
        limits: Limits { max_inflated: LookupFile::BYTES_MAX, ..limits },
        streams: vec![draft.stream],
        rollups: Vec::new(),
        lookups: Vec::new(),
        ledger: None,
        stored_text: String::new(),
    };
    Ok((columns, table, Some(reader)))
}

fn database(section: &mut Section) -> Result<Shape, ConfigError> {
    const EXAMPLE: &str =
        "write `columns = { country = { type = \"string\", path = \"country.iso_code\" } }`";
    let mut table = section.table("columns")?;
    let (mut columns, mut places) = (Vec::new(), Vec::new());
    for name in table.keys() {
        values::check_name(&table, &name)?;
        let place = database_column(&name, &mut table)?;
        let meaning = format!("{}:{}", place.ty.name(), quote(&place.path));
        columns.push(LookupColumn { name, meaning });
        places.push(place);
    }
    if columns.is_empty() {
        return Err(section.missing("columns").with_help(EXAMPLE));
    }
    Ok((columns, LookupTable::of_database(places), None))
}

fn database_column(name: &str, table: &mut Section) -> Result<DatabaseColumn, ConfigError> {
    let (ty, path) = if table.is_table(name) {
        let mut column = table.table(name)?;
        column.allow_only_declared()?;
        if let Some(key) = column.keys().iter().find(|key| !["type", "path"].contains(&&key[..])) {
            return Err(column.key_error(key, "a MaxMind DB's column has only `type` and `path`"));
        }
        (field::field_type(&mut column, "type")?, column.string("path")?)
    } else {
        (field::field_type(table, name)?, None)
    };
    if ty == Type::Time {
        return Err(table.error(name, "a MaxMind DB holds no times"));
    }
    let path = path.unwrap_or_else(|| name.to_owned());
    let invalid = |cause: String| {
        let help = "paths look like `country.iso_code` or `subdivisions[0].iso_code`";
        table.error(name, format!("invalid path: {cause}")).with_help(help)
    };
    let parsed = FieldPath::parse_json(&path).map_err(invalid)?;
    let steps = parsed.steps.iter().map(|step| match step {
        Step::Member(name) => Some(DatabaseStep::Member(name.clone())),
        Step::Index(index) => Some(DatabaseStep::Index(*index)),
        _ => None,
    });
    let steps = steps.collect::<Option<Vec<_>>>().filter(|_| parsed.parameter.is_none());
    let most = DatabaseColumn::STEPS_MAX;
    let steps = steps.filter(|steps| steps.len() <= most).ok_or_else(|| {
        invalid(format!("it may have only names and indexes, and at most {most}"))
    })?;
    Ok(DatabaseColumn { path: spell(&parsed.steps), steps, ty })
}

fn agents(section: &Section) -> Result<Shape, ConfigError> {
    if section.contains("columns") {
        let message = format!("the columns of `uap` are always {}", AGENT_COLUMNS.join(", "));
        return Err(section.key_error("columns", message).with_help("remove `columns`"));
    }
    let columns =
        AGENT_COLUMNS.map(|name| LookupColumn { name: name.into(), meaning: name.into() });
    Ok((columns.into(), LookupTable::of_agents(), None))
}
