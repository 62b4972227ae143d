//! A table that `LOOKUP` reads. Whichever way it finds a key, one call gives the answer.

mod agents;
mod database;
mod memo;
mod networks;
mod patterns;
mod rows;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::tree::Scalar;
use crate::{MissTally, Type, Value};
use agents::Agents;
pub use agents::{AGENT_COLUMNS, AgentPart, AgentRule};
pub use database::{Database, DatabaseColumn, DatabaseStep};
pub(crate) use memo::Memos;
use memo::{Cell, MemoId};
use networks::Networks;
use patterns::{LazySet, PatternSet};
use rows::KeyedRows;
pub(crate) use rows::same_bytes;

/// A table, as expressions name it.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// What stands before the dot in `LOOKUP(ads.campaign, ad)`.
    pub name: String,
    /// In the table's order.
    pub columns: Vec<LookupColumn>,
    /// Its rows.
    pub table: Arc<LookupTable>,
    /// What it has been asked for in vain since its rows were read.
    pub tally: Arc<MissTally>,
}

/// One column of a [`Lookup`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupColumn {
    /// What stands after the dot.
    pub name: String,
    /// Canonical text of how it is read, for [`Expr::meaning`](crate::Expr::meaning).
    pub meaning: String,
}

/// How a table finds the answer for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupKind {
    /// The row whose key, in this column, is equal.
    Exact(usize),
    /// The row whose network, in this column, is the smallest that holds the address.
    Cidr(usize),
    /// The first row whose pattern, in this column, matches the text.
    Regex(usize),
    /// An address's record in a MaxMind DB.
    Mmdb,
    /// A user agent, parsed by ua-parser's rules.
    Uap,
}

/// What a lookup gives for one key and one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Answer<'a> {
    /// NULL, or of the column's type.
    pub value: Value<'a>,
    /// Whether the lookup does not know the key, or the key is NULL.
    pub is_miss: bool,
}

/// Why a row cannot be added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RowError {
    /// Its key is NULL, or blank text.
    EmptyKey,
    /// Its key is not a network or not a pattern. The text ends a sentence that starts with the key.
    BadKey(String),
    /// An earlier row has its key, and another value in this column.
    Conflict(usize),
    /// The table is at [`LookupTable::ROWS_MAX`] or [`LookupTable::TEXT_BYTES_MAX`].
    Full,
}

/// The contents of a lookup, which all threads share.
///
/// ```
/// use bidtally_expr::{LookupTable, RowError, Type, Value};
///
/// let mut table = LookupTable::new(&[Type::Uint, Type::String], 0);
/// table.add(&[Value::Uint(7), Value::String("shoes")]).unwrap();
/// assert_eq!(table.add(&[Value::Uint(7), Value::Null]), Err(RowError::Conflict(1)));
/// ```
#[derive(Clone)]
pub struct LookupTable {
    /// A MaxMind DB has none, and those of user agents are the rules.
    rows: KeyedRows,
    finder: Finder,
    memo_id: MemoId,
    digest: OnceLock<u64>,
}

#[derive(Clone)]
enum Finder {
    Exact,
    Networks(Box<Networks>),
    Patterns(LazySet),
    /// A stored plan that is read without its rows has no file.
    Database(Option<Arc<Database>>, Vec<DatabaseColumn>),
    Agents(Agents),
}

impl LookupTable {
    /// The most rows that a table holds.
    pub const ROWS_MAX: usize = 10_000_000;
    /// The most text that a table holds. Computed columns can make more than their file has.
    pub const TEXT_BYTES_MAX: usize = 1 << 30;

    fn of(rows: KeyedRows, finder: Finder) -> Self {
        Self { rows, finder, memo_id: MemoId::fresh(), digest: OnceLock::new() }
    }

    /// An empty table of [exact](LookupKind::Exact) keys. `key` is an index into `types`.
    pub fn new(types: &[Type], key: usize) -> Self {
        Self::of(KeyedRows::new(types, key), Finder::Exact)
    }

    /// An empty table whose keys are [networks](LookupKind::Cidr), as text.
    pub fn of_networks(types: &[Type], key: usize) -> Self {
        Self::of(KeyedRows::new(types, key), Finder::Networks(Box::default()))
    }

    /// An empty table whose keys are [patterns](LookupKind::Regex).
    pub fn of_patterns(types: &[Type], key: usize) -> Self {
        Self::of(KeyedRows::new(types, key), Finder::Patterns(LazySet::default()))
    }

    /// A table that is empty until it is [given](Self::with_database) a MaxMind DB.
    pub fn of_database(columns: Vec<DatabaseColumn>) -> Self {
        Self::of(KeyedRows::new(&[], 0), Finder::Database(None, columns))
    }

    /// A table with the [`AGENT_COLUMNS`], which is empty until it is [given](Self::add_rule) rules.
    pub fn of_agents() -> Self {
        Self::of(KeyedRows::new(&agents::RULE_TYPES, 0), Finder::Agents(Agents::default()))
    }

    /// Adds a row, which has NULL or a value of the right type for each column. A row that the
    /// table already has changes nothing.
    pub fn add(&mut self, values: &[Value]) -> Result<(), RowError> {
        let Self { rows, finder, memo_id, digest } = self;
        digest.take();
        let text = match values[rows.key()] {
            Value::String(text) if !text.trim().is_empty() => Some(text),
            _ => None,
        };
        match (finder, text) {
            (Finder::Networks(networks), Some(text)) => networks.add(text, rows, values),
            // The earlier row always matches first.
            (Finder::Patterns(_), Some(text)) if rows.find(Scalar::Text(text)).is_some() => Ok(()),
            (Finder::Patterns(set), Some(text)) => {
                patterns::check(text, rows.len()).map_err(RowError::BadKey)?;
                (*set, *memo_id) = (LazySet::default(), MemoId::fresh());
                rows.add(values)
            }
            (Finder::Agents(agents), _) => {
                (*agents, *memo_id) = (Agents::default(), MemoId::fresh());
                rows.add(values)
            }
            _ => rows.add(values),
        }
    }

    /// Adds a rule to a table [of agents](Self::of_agents), after those that it has.
    pub fn add_rule(&mut self, rule: &AgentRule) -> Result<(), RowError> {
        self.add(&rule.to_row(self.rows.len()))
    }

    /// Has a table [of a database](Self::of_database) read this one, if that has its columns.
    pub fn with_database(mut self, database: Arc<Database>) -> Result<Self, String> {
        if let Finder::Database(own, columns) = &mut self.finder {
            database.check_columns(columns)?;
            *own = Some(database);
        }
        Ok(self)
    }

    /// Its MaxMind DB, if it has one.
    pub fn database(&self) -> Option<&Arc<Database>> {
        let Finder::Database(database, _) = &self.finder else { return None };
        database.as_ref()
    }

    /// How it finds an answer.
    pub fn kind(&self) -> LookupKind {
        match self.finder {
            Finder::Exact => LookupKind::Exact(self.rows.key()),
            Finder::Networks(_) => LookupKind::Cidr(self.rows.key()),
            Finder::Patterns(_) => LookupKind::Regex(self.rows.key()),
            Finder::Database(..) => LookupKind::Mmdb,
            Finder::Agents(_) => LookupKind::Uap,
        }
    }

    /// How many rows or rules it has. A MaxMind DB does not say.
    pub fn row_count(&self) -> Option<usize> {
        (self.kind() != LookupKind::Mmdb).then(|| self.rows.len())
    }

    /// About how much memory it takes.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes()
            + match &self.finder {
                Finder::Exact => 0,
                Finder::Networks(networks) => networks.size_bytes(),
                Finder::Patterns(_) => self.rows.len() * patterns::USUAL_BYTES,
                Finder::Agents(_) => self.rows.len() * agents::USUAL_BYTES,
                Finder::Database(file, _) => file.as_ref().map_or(0, |file| file.bytes().len()),
            }
    }

    /// The most memory that a thread takes to remember this table's answers for one stream.
    pub fn memo_bytes_max(&self) -> usize {
        let is_remembered = matches!(self.finder, Finder::Patterns(_) | Finder::Agents(_));
        if is_remembered { memo::BYTES_MAX } else { 0 }
    }

    /// A hash of [`to_bytes`](Self::to_bytes), which is part of the stored format.
    pub fn digest(&self) -> u64 {
        let of_rows = || *self.digest.get_or_init(|| xxhash_rust::xxh3::xxh3_64(&self.to_bytes()));
        self.database().map_or_else(of_rows, |database| database.digest())
    }

    /// A hash for nodes to compare. It depends on the order of the rows only if answers do.
    pub fn unordered_digest(&self) -> u64 {
        match self.finder {
            Finder::Exact | Finder::Networks(_) => self.rows.unordered_digest(),
            _ => self.digest(),
        }
    }

    /// What is stored of it: a MaxMind DB as it is, and otherwise every cell, row by row.
    pub fn to_bytes(&self) -> Cow<'_, [u8]> {
        self.database().map_or_else(|| self.rows.to_bytes().into(), |file| file.bytes().into())
    }

    /// Fills an empty table from [`to_bytes`](Self::to_bytes). `None` if they do not suit it.
    pub fn with_bytes(mut self, bytes: Vec<u8>) -> Option<Self> {
        if let Finder::Database(own, _) = &mut self.finder {
            *own = if bytes.is_empty() { None } else { Some(Database::new(bytes).ok()?.into()) };
            return Some(self);
        }
        let (mut rest, mut values) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            self.rows.take_row(&mut rest, &mut values)?;
            self.add(&values).ok()?;
        }
        Some(self)
    }

    pub(crate) fn key_type(&self) -> Type {
        match self.finder {
            Finder::Exact => self.rows.type_of(self.rows.key()),
            _ => Type::String,
        }
    }

    pub(crate) fn type_of(&self, column: usize) -> Type {
        match &self.finder {
            Finder::Database(_, columns) => columns[column].ty,
            Finder::Agents(_) => Type::String,
            _ => self.rows.type_of(column),
        }
    }

    /// Builds what is needed to give this column, so that no record waits for it.
    pub(crate) fn prepare(&self, column: usize) -> Result<(), String> {
        match &self.finder {
            Finder::Patterns(set) => self.pattern_set(set).map(drop),
            Finder::Agents(agents) => agents.prepare(&self.rows, column),
            _ => Ok(()),
        }
    }

    /// A column's value for a key. Text may lie in `memos`, so copy it before the next call.
    #[inline(always)]
    pub(crate) fn look_up<'a>(
        &'a self,
        key: Scalar<&str>,
        column: usize,
        memos: &'a mut Memos,
    ) -> Answer<'a> {
        match (&self.finder, key) {
            (Finder::Exact, _) => self.cell(self.rows.find(key), column),
            (_, Scalar::Text(text)) => self.search(text, column, memos),
            _ => self.cell(None, column),
        }
    }

    #[inline(never)]
    fn search<'a>(&'a self, key: &str, column: usize, memos: &'a mut Memos) -> Answer<'a> {
        let row = match &self.finder {
            Finder::Exact => self.rows.find(Scalar::Text(key)),
            Finder::Networks(networks) => networks.find(key),
            Finder::Patterns(set) => {
                let ([cell, ..], _) = memos.entry(self.memo_id, key);
                if *cell == Cell::Unknown {
                    let row = self.pattern_set(set).ok().and_then(|set| set.first_match(key));
                    *cell = row.map_or(Cell::Null, |row| Cell::Row(row as u32));
                }
                if let Cell::Row(row) = *cell { Some(row as usize) } else { None }
            }
            Finder::Database(file, columns) => {
                let find = |file: &'a Arc<Database>, spare| file.find(key, &columns[column], spare);
                let value = file.as_ref().and_then(|file| find(file, &mut memos.spare));
                return Answer { value: value.unwrap_or(Value::Null), is_miss: value.is_none() };
            }
            Finder::Agents(agents) => {
                return agents.look_up(&self.rows, key, column, memos.entry(self.memo_id, key));
            }
        };
        self.cell(row, column)
    }

    #[inline(always)]
    fn cell(&self, row: Option<usize>, column: usize) -> Answer<'_> {
        let value = row.map_or(Value::Null, |row| self.rows.get(column, row));
        Answer { value, is_miss: row.is_none() }
    }

    fn pattern_set<'a>(&self, set: &'a LazySet) -> Result<&'a PatternSet, String> {
        let texts = (0..self.rows.len()).filter_map(|row| self.rows.text(self.rows.key(), row));
        set.get(texts)
    }
}

impl fmt::Debug for LookupTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = out.debug_struct("LookupTable");
        table.field("kind", &self.kind()).field("rows", &self.rows.len()).finish_non_exhaustive()
    }
}
