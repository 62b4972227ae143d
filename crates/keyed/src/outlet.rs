//! Packs a stream's rows for the operators that take them.
//!
//! The body of a record to be judged is its time, as eight little-endian bytes, and then its row.
//! That of a record for a join to remember is its time, if the join takes that, and then a row of
//! the taken values.

use bidtally_expr::{Batch, Column, Nanos, Value};
use bidtally_ledger::is_placeholder;
use bidtally_plan::{Join, Operator, Plan};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::cells::Packer;
use crate::shape::{Address, Label, Level, Shape, path_hash, shape_to_remember};
use crate::{Bundles, Record};

/// What some rows have of the values that today's plan would have given them.
#[derive(Default)]
pub(crate) struct Gaps {
    /// Columns that the rows never had.
    pub absent: Vec<Column>,
    /// Fields that were read or computed in another way.
    pub outdated: Vec<Column>,
    pub absent_levels: Vec<usize>,
    pub is_unbooked: bool,
    pub is_unsent: bool,
}

impl Gaps {
    pub fn touch<'a>(&self, level: usize, columns: impl IntoIterator<Item = &'a Column>) -> bool {
        let is_gap = |column| self.absent.contains(column) || self.outdated.contains(column);
        self.absent_levels.contains(&level) || columns.into_iter().any(is_gap)
    }
}

/// Every way from one stream into an operator.
#[derive(Default)]
pub struct Outlets {
    outlets: Vec<Outlet>,
    key: Vec<u8>,
    body: Vec<u8>,
    /// Whether rows go on to the stream's rollups only through its `dedup`.
    pub is_dedup: bool,
}

struct Outlet {
    address: Address,
    shape: Vec<u8>,
    key: Vec<Column>,
    packer: Packer,
    /// The column of each element's time, if those differ.
    time: Option<Column>,
    has_time: bool,
}

impl Outlets {
    /// For the records of a stream that takes input, as they are decoded.
    pub fn of_input(plan: &Plan, stream: usize) -> Self {
        let Some(dedup) = plan.operator_of(stream) else {
            return Self::of_rows(plan, stream, &Gaps::default());
        };
        let outlets = vec![Outlet::to_judge(plan, dedup, &Gaps::default())];
        Self { outlets, is_dedup: true, ..Self::default() }
    }

    /// For a stream's rows that count. A join that is newer than the rows does not get them.
    pub(crate) fn of_rows(plan: &Plan, stream: usize, gaps: &Gaps) -> Self {
        let mut outlets = Vec::new();
        for operator in &plan.operators {
            let Some(join) = &operator.join else { continue };
            if operator.source == stream && !gaps.touch(0, &operator.key) {
                outlets.push(Outlet::to_judge(plan, operator, gaps));
            }
            let read = join.key.iter().chain(join.taken.iter().map(|(from, _)| from));
            if join.with == stream && !gaps.touch(join.level, read) {
                outlets.push(Outlet::to_remember(plan, operator.id, join));
            }
        }
        Self { outlets, ..Self::default() }
    }

    /// Whether no operator takes the stream's rows.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.outlets.is_empty()
    }

    /// Packs a batch. `arrival` gives each record's stamp, or `None` for its own time.
    pub fn pack(
        &mut self,
        batch: &Batch,
        arrival: impl Fn(usize) -> Option<Nanos>,
        bundles: &mut Bundles,
    ) {
        let Self { outlets, key, body, .. } = self;
        for outlet in outlets {
            let (bundle, level) = (bundles.of(&outlet.shape), outlet.packer.level);
            for row in 0..batch.rows(level).len() {
                let hash = outlet.hash(batch, row, key);
                if hash.is_none() && outlet.address.is_with {
                    continue;
                }
                let record = batch.ancestor(level, row, 0);
                let time = match outlet.time.map(|column| get(batch, &column, level, row)) {
                    Some(Value::Time(time)) => time,
                    _ => batch.event_time(record),
                };
                body.clear();
                if outlet.has_time {
                    body.extend_from_slice(&time.to_le_bytes());
                }
                outlet.packer.put(batch, row, body);
                let at = arrival(record).unwrap_or(time);
                let hash = hash.unwrap_or_else(|| xxh3_128_with_seed(body, at as u64) & !1);
                bundle.push(Record { hash, at, body });
            }
        }
    }
}

impl Outlet {
    fn to_judge(plan: &Plan, operator: &Operator, gaps: &Gaps) -> Self {
        let source = &plan.streams[operator.source];
        let is_there = |level: &usize| !gaps.absent_levels.contains(level);
        let levels = Vec::from_iter(operator.levels.iter().copied().filter(is_there));
        let cells_of = |level: usize| {
            let cells = operator.cells.iter().filter(move |cell| cell.from.level == level);
            cells.filter(|cell| !gaps.absent.contains(&cell.from))
        };
        let parent_of = |level| levels.iter().position(|it| *it == source.layout.parent(level));
        let described = levels.iter().map(|&level| Level {
            parent: parent_of(level).unwrap_or(0),
            path: path_hash(source, level),
            cells: Vec::from_iter(cells_of(level).map(|cell| Label {
                ty: cell.from.ty,
                meaning: if gaps.outdated.contains(&cell.from) { 0 } else { cell.meaning },
                name: cell.name,
            })),
        });
        let address = Address { operator: operator.id, is_with: false };
        let is_booked = operator.is_booked && !gaps.is_unbooked;
        let is_sent = operator.is_sent && !gaps.is_unsent;
        let shape = Shape { address, is_booked, is_sent, levels: described.collect() }.encode();

        let packer = |&level: &usize| Packer {
            level,
            columns: cells_of(level).map(|cell| cell.from).collect(),
            arrays: Vec::new(),
        };
        let mut packers = Vec::from_iter(levels.iter().map(packer));
        while let Some(array) = packers.pop_if(|packer| packer.level > 0) {
            packers[parent_of(array.level).unwrap_or(0)].arrays.insert(0, array);
        }
        let (key, packer) = (operator.key.clone(), packers.pop().unwrap_or_default());
        Self { address, shape, key, packer, time: None, has_time: true }
    }

    fn to_remember(plan: &Plan, operator: u64, join: &Join) -> Self {
        let address = Address { operator, is_with: true };
        let mut columns = Vec::from_iter(join.taken.iter().map(|(from, _)| *from));
        columns.dedup();
        Self {
            address,
            shape: shape_to_remember(operator),
            key: join.key.clone(),
            packer: Packer { level: join.level, columns, arrays: Vec::new() },
            time: plan.streams[join.with].element_time(join.level),
            has_time: join.takes_time,
        }
    }

    /// A key is hashed as text, so that the number 7 in one stream meets the string "7" in another.
    /// The hash is part of the stored format.
    #[inline]
    fn hash(&self, batch: &Batch, row: usize, text: &mut Vec<u8>) -> Option<u128> {
        text.clear();
        for column in &self.key {
            match get(batch, column, self.packer.level, row) {
                Value::Null | Value::Int(-1) => return None,
                Value::String(id) => match id.trim_ascii() {
                    id if id.is_empty() || is_placeholder(id) => return None,
                    id => text.extend_from_slice(id.as_bytes()),
                },
                value => value.write_to(text),
            }
            text.push(0);
        }
        Some(xxh3_128_with_seed(text, self.address.operator) | 1)
    }
}

#[inline(always)]
fn get<'a>(batch: &'a Batch, column: &Column, level: usize, row: usize) -> Value<'a> {
    batch.get(column, batch.ancestor(level, row, column.level))
}

/// The time of a record that is to be judged.
pub fn own_time(record: &Record) -> Option<Nanos> {
    record.body.first_chunk().map(|bytes| Nanos::from_le_bytes(*bytes))
}
