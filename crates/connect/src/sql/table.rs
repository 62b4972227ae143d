//! The tables that a sink wants, in terms that both databases share.

use bidtally_connector::EventColumn;
use bidtally_expr::{TotalType, Type};
use bidtally_plan::{Measure, Rollup};

pub(super) const WINDOWS: &str = "bidtally_windows";
pub(super) const ACCOUNTS: &str = "bidtally_accounts";
pub(super) const CAMPAIGNS: &str = "bidtally_campaigns";
pub(super) const SINK: &str = "bidtally_sink";
pub(super) const EVENTS: &str = "bidtally_events";
/// Starts the name of the table for the rows of a join or of a de-duplicated stream.
pub(super) const ROWS_PREFIX: &str = "bidtally_rows_";

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A signed 64-bit integer. Counts and revisions are these too.
    Int,
    Uint,
    /// A signed 128-bit integer.
    Sum,
    /// 30 digits and nine places.
    Decimal,
    Text,
    /// Text of up to 256 bytes in a primary key, which compares byte for byte.
    Id,
    Bool,
    /// In UTC, to the microsecond.
    Time,
    /// 16 bytes.
    Hash,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_nullable: bool,
    /// Whether it can differ between two revisions of a row.
    pub changes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Indexes into `columns`.
    pub primary_key: Vec<usize>,
}

impl Kind {
    fn of(ty: Type) -> Self {
        match ty {
            Type::Uint => Self::Uint,
            Type::Int => Self::Int,
            Type::Decimal => Self::Decimal,
            Type::String => Self::Text,
            Type::Bool => Self::Bool,
            Type::Time => Self::Time,
        }
    }
}

impl Column {
    /// A column that is never NULL, and is the same in every revision of a row.
    pub(super) fn fixed(name: &str, kind: Kind) -> Self {
        Self { name: name.into(), kind, is_nullable: false, changes: false }
    }

    /// A column that is never NULL, and that a revision may change.
    pub(super) fn changing(name: &str, kind: Kind) -> Self {
        Self { changes: true, ..Self::fixed(name, kind) }
    }

    pub(super) fn or_null(self) -> Self {
        Self { is_nullable: true, ..self }
    }

    fn of_measure(measure: &Measure) -> Self {
        let kind = match measure.total_type() {
            TotalType::IntegerSum => Kind::Sum,
            TotalType::Value(ty) => Kind::of(ty),
            TotalType::Count => return Self::changing(&measure.name, Kind::Int),
        };
        Self::changing(&measure.name, kind).or_null()
    }
}

impl Table {
    pub(super) fn of_rollup(rollup: &Rollup) -> Self {
        let keys = rollup.keys.iter();
        let mut columns = vec![Column::fixed("window_start", Kind::Time)];
        columns.extend(keys.map(|key| Column::fixed(&key.name, Kind::of(key.ty)).or_null()));
        columns.extend(rollup.measures.iter().map(Column::of_measure));
        columns.push(Column::changing("revision", Kind::Int));
        columns.push(Column::fixed("key_hash", Kind::Hash));
        Self { name: rollup.name.clone(), primary_key: vec![0, columns.len() - 1], columns }
    }

    pub(super) fn of_events(name: &str, columns: &[EventColumn]) -> Self {
        let column = |(index, EventColumn { name, ty }): (usize, &EventColumn)| match index {
            0 => Column::fixed(name, Kind::Id),
            1 => Column::fixed(name, Kind::Time),
            _ => Column::fixed(name, Kind::of(*ty)).or_null(),
        };
        let columns = columns.iter().enumerate().map(column).collect();
        Self { name: name.into(), columns, primary_key: vec![0] }
    }

    fn has_events(&self) -> bool {
        self.name == EVENTS || self.name.starts_with(ROWS_PREFIX)
    }

    /// The same table, for rows that take the place of those with their keys.
    pub(super) fn overwritten(mut self) -> Self {
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.changes = !self.primary_key.contains(&index);
        }
        self
    }

    /// Whether a row gives way only to a revision that is no lower. If so, the last column that
    /// changes is `revision`.
    pub fn is_guarded(&self) -> bool {
        !self.has_events()
    }

    /// Whether its rows change.
    pub fn is_revised(&self) -> bool {
        self.columns.iter().any(|column| column.changes)
    }

    /// Whether it holds a rollup's totals.
    pub(super) fn is_rollup(&self) -> bool {
        ![WINDOWS, ACCOUNTS, CAMPAIGNS, SINK].contains(&self.name.as_str()) && !self.has_events()
    }

    /// Whether a column that it lacks is added, if that allows NULL. The events' fields come and go
    /// with the config, and `bidtally_windows` may date from before some of its columns.
    pub(super) fn grows(&self) -> bool {
        self.has_events() || self.name == WINDOWS
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.primary_key.iter().map(|&index| self.columns[index].name.as_str())
    }
}
