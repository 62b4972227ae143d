//! `[lookups.NAME]`: a table's columns, and how its file is written. The caller reads the file.

use std::path::PathBuf;
use std::sync::Arc;

use bidtally_expr::{Lookup, LookupColumn, LookupTable};

use super::stream::{self, Draft};
use super::{field, readers};
use crate::document::suggest;
use crate::{ConfigError, Format, Limits, Plan, Section, Stream};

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
    /// An index into `columns`.
    pub key: usize,
    /// Its one stream reads the file, with a field for each column.
    pub reader: Plan,
}

impl LookupFile {
    /// The largest file, in bytes.
    pub const BYTES_MAX: usize = 256 << 20;

    /// A table with its columns, and no rows.
    pub fn empty_table(&self) -> LookupTable {
        let fields = self.reader.streams[0].fields.iter();
        LookupTable::new(&fields.map(|field| field.column.ty).collect::<Vec<_>>(), self.key)
    }
}

pub(super) fn lookup(
    name: String,
    mut section: Section,
    limits: Limits,
    load: &mut LoadLookup,
) -> Result<Lookup, ConfigError> {
    section.allow_only_declared()?;
    let path = section.path("path")?.ok_or_else(|| section.missing("path"))?;
    let key = section.required_string("key")?;
    if !section.contains("columns") {
        return Err(section.missing("columns"));
    }
    let mut draft = Draft::internal(&name);
    draft.has_record = false;
    draft.stream = Stream {
        format: Format::Csv,
        delimiter: section.delimiter("delimiter")?,
        decimal_mark: stream::decimal_mark(&mut section)?,
        encoding: stream::encoding(&mut section)?,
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
    let reader = Plan {
        limits: Limits { max_inflated: LookupFile::BYTES_MAX, ..limits },
        streams: vec![draft.stream],
        rollups: Vec::new(),
        lookups: Vec::new(),
        ledger: None,
        stored_text: String::new(),
    };
    let file = LookupFile { name, path, columns, key, reader };
    let table = load(&file).map_err(|cause| section.error("path", cause))?;
    let (table, tally) = (Arc::new(table), Arc::default());
    Ok(Lookup { name: file.name, columns: file.columns, table, tally })
}
