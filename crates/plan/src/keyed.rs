//! The checked `dedup` of a stream and `[joins.NAME]`, which are the plan's keyed operators.

use std::time::Duration;

use bidtally_expr::Column;

use crate::{Input, Meaning, Plan, Rollup, Stream};

/// Decides what becomes of each record of a stream, by what it remembers under the record's key.
#[derive(Clone, Debug)]
pub struct Operator {
    /// A fixed hash of its meaning. It names the stored state, and is part of the stored format.
    pub id: u64,
    /// The settings that `id` covers, one by one.
    pub meaning: Meaning,
    /// The stream whose records it takes.
    pub source: usize,
    /// The stream whose rows it gives. For a `dedup`, that is `source`.
    pub stream: usize,
    /// Columns of `source`, outside arrays.
    pub key: Vec<Column>,
    /// How long a record is remembered.
    pub within: Duration,
    /// `None` for a `dedup`.
    pub join: Option<Join>,
    /// The values of a record that later steps read. No others are sent or kept.
    pub cells: Vec<Cell>,
    /// The arrays that later steps read, with all that contain them. Level 0 is first.
    pub levels: Vec<usize>,
    /// Whether the ledger books its rows, or those of a later join that takes them.
    pub is_booked: bool,
    /// Whether a sink gets its rows, or those of such a join.
    pub is_sent: bool,
}

/// The other side of a join.
#[derive(Clone, Debug)]
pub struct Join {
    /// The stream that is remembered.
    pub with: usize,
    /// Each row of this level of `with` is remembered by itself.
    pub level: usize,
    /// Columns of `with`, in the order of [`Operator::key`].
    pub key: Vec<Column>,
    /// Each taken column of `with`, and its column in the join's stream.
    pub taken: Vec<(Column, Column)>,
    /// The column `_matched`.
    pub matched: Column,
    /// How long a record waits for its match.
    pub wait: Duration,
    /// Whether a row that has a match is dated by it.
    pub takes_time: bool,
}

/// A value that travels with a record. It may be read under a later config, so it has names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell {
    /// Its column in the operator's source.
    pub from: Column,
    /// Its column in the operator's stream. Both have the same level and type.
    pub to: Column,
    /// A fixed hash of how the value is read or computed.
    pub meaning: u64,
    /// A fixed hash of its field's name, or 0 if it is no field.
    pub name: u64,
}

impl Plan {
    /// The operator that gives a stream's rows, if one does.
    pub fn operator_of(&self, stream: usize) -> Option<&Operator> {
        self.operators.iter().find(|operator| operator.stream == stream)
    }

    /// The operators that a stream's rows have passed through, last first.
    pub fn operators_behind(&self, stream: usize) -> impl Iterator<Item = &Operator> {
        std::iter::successors(self.operator_of(stream), |operator| {
            operator.join.as_ref().and_then(|_| self.operator_of(operator.source))
        })
    }

    /// The same for every stream of a rollup, and for those that the ledger books for it.
    pub fn operators_behind_rollup(&self, rollup: &Rollup) -> Vec<&Operator> {
        let mut streams = Vec::from_iter(rollup.inputs.iter().map(|input| input.stream));
        if let Some(ledger) = self.ledger.as_ref().filter(|it| streams.contains(&it.stream)) {
            streams.extend(&ledger.streams);
        }
        streams.into_iter().flat_map(|stream| self.operators_behind(stream)).collect()
    }

    /// The stream that takes input, and whose records become the rows of this one.
    pub fn root_of(&self, stream: usize) -> usize {
        self.operators_behind(stream).last().map_or(stream, |first| first.source)
    }

    /// Whether an operator takes a stream's records.
    pub fn is_keyed(&self, stream: usize) -> bool {
        self.operators.iter().any(|operator| {
            operator.source == stream || operator.join.as_ref().is_some_and(|it| it.with == stream)
        })
    }

    /// Whether a stream's rows are dated by a field, and not by their arrival.
    pub fn has_event_time(&self, stream: usize) -> bool {
        match self.operator_of(stream) {
            Some(Operator { join: Some(join), source, .. }) => {
                self.has_event_time(if join.takes_time { join.with } else { *source })
            }
            _ => self.streams[stream].time.is_some(),
        }
    }

    /// The most operators that a record passes through.
    pub fn keyed_depth(&self) -> usize {
        let mut depths = vec![0; self.streams.len()];
        for Operator { source, stream, join, .. } in &self.operators {
            let with = join.as_ref().map_or(0, |join| depths[join.with]);
            depths[*stream] = 1 + depths[*source].max(with);
        }
        depths.into_iter().max().unwrap_or(0)
    }
}

impl Input {
    /// The columns that the rollup counts from.
    pub fn columns(&self) -> Vec<Column> {
        let arguments = self.arguments.iter().flatten();
        self.keys.iter().chain(&self.filter).chain(&self.time).chain(arguments).copied().collect()
    }
}

impl Stream {
    /// These columns, and all that the hidden ones among them are computed from.
    pub fn with_operands(&self, mut columns: Vec<Column>) -> Vec<Column> {
        for derived in self.derived.iter().rev() {
            if columns.contains(&derived.column) {
                columns.extend(derived.expr.columns());
            }
        }
        columns
    }
}
