//! The commonest forms, answered straight from a row's words. Each gives `None` for any other
//! form, which is then walked.

use super::Scratch;
use super::walk::Truth;
use crate::lookup::same_bytes;
use crate::tree::{Comparison, Kind, Node, Scalar};
use crate::{Batch, Column, Type, Value};

/// The word of a cell that a `row` of `level` sees, unless it is NULL.
#[inline(always)]
fn word(column: &Column, batch: &Batch, level: usize, row: usize) -> Option<u64> {
    let row = batch.rows(column.level).row(batch.ancestor(level, row, column.level));
    column.is_present(row).then(|| row[column.word])
}

/// A field compared with a literal.
#[inline(always)]
pub(super) fn truth(node: &Node, batch: &Batch, level: usize, row: usize) -> Option<Truth> {
    let Kind::Compare(comparison, operands) = &node.kind else { return None };
    let (Kind::Column(column), Kind::Literal(literal)) = (&operands[0].kind, &operands[1].kind)
    else {
        return None;
    };
    let Some(word) = word(column, batch, level, row) else { return Some(None) };
    let order = match (column.ty, literal) {
        (Type::String, Scalar::Text(text)) => {
            let is_same = same_bytes(batch.text(word).as_bytes(), text.as_bytes());
            return match comparison {
                Comparison::Equal => Some(Some(is_same)),
                Comparison::NotEqual => Some(Some(!is_same)),
                _ => None,
            };
        }
        (Type::Uint, Scalar::Integer(number)) => i128::from(word).cmp(number),
        (Type::Int, Scalar::Integer(number)) => i128::from(word as i64).cmp(number),
        (Type::Time, Scalar::Time(time)) => (word as i64).cmp(time),
        _ => return None,
    };
    Some(Some(comparison.holds(order)))
}

/// A lookup by a field.
#[inline(always)]
pub(super) fn looked_up<'a>(
    node: &'a Node,
    batch: &Batch,
    level: usize,
    row: usize,
    scratch: &'a mut Scratch,
) -> Option<Value<'a>> {
    let Kind::Lookup(key, probe) = &node.kind else { return None };
    let Kind::Column(column) = &key.kind else { return None };
    let key = match (word(column, batch, level, row), column.ty) {
        (None, _) => Scalar::Null,
        (Some(word), Type::String) => Scalar::Text(batch.text(word)),
        (Some(word), Type::Uint) => Scalar::Integer(word.into()),
        _ => return None,
    };
    let answer = probe.table.look_up(key, probe.column, &mut scratch.memos);
    if answer.is_miss {
        scratch.misses.add(probe.lookup, key);
    }
    Some(answer.value)
}
