//! Finds the sub-expressions that some expressions of one stream have in common.

use std::collections::HashMap;

use crate::tree::{Kind, Node};
use crate::{Expr, meaning};

/// The cost of a node that does real work on each row, where a read or a comparison costs 1.
const HEAVY: usize = 8;

/// Has each sub-expression that occurs more than once be computed once a row, as long as they are
/// evaluated with one [`Scratch`](crate::Scratch). No result, failure or meaning changes.
pub fn share<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) {
    let mut nodes: Vec<_> = exprs.into_iter().map(|expr| &mut expr.node).collect();
    let mut seen = Seen::default();
    nodes.iter_mut().for_each(|node| seen.count(node));
    nodes.iter_mut().for_each(|node| seen.mark(node));
}

#[derive(Default)]
struct Seen {
    /// How often each sub-expression occurs, but for inside the repeats of a larger one.
    counts: HashMap<String, usize>,
    indexes: HashMap<String, usize>,
}

impl Seen {
    fn count(&mut self, node: &mut Node) {
        if level_if_worth_keeping(node).is_some() {
            let count = self.counts.entry(meaning::within_stream(node)).or_default();
            *count += 1;
            if *count > 1 {
                return;
            }
        }
        node.children_mut().into_iter().for_each(|child| self.count(child));
    }

    fn mark(&mut self, node: &mut Node) {
        let kept = level_if_worth_keeping(node).map(|level| (level, meaning::within_stream(node)));
        node.children_mut().into_iter().for_each(|child| self.mark(child));
        let Some((level, text)) = kept else { return };
        // Every element inside an aggregate's row may ask for it, so even a lone one is kept.
        if matches!(node.kind, Kind::Across(_)) || self.counts.get(&text) > Some(&1) {
            let next = self.indexes.len();
            let index = *self.indexes.entry(text).or_insert(next);
            node.wrap(|node| Kind::Shared { index, level, node });
        }
    }
}

/// The level whose rows decide its results, if to look one up costs less than to compute it.
fn level_if_worth_keeping(node: &mut Node) -> Option<usize> {
    weigh(node).filter(|(_, cost)| *cost > HEAVY).map(|(level, _)| level)
}

/// Its level and its cost. `None` if its results are those of pairs of rows.
fn weigh(node: &mut Node) -> Option<(usize, usize)> {
    use Kind::*;
    let own = match &node.kind {
        Outer(_) => return None,
        Column(column) => return Some((column.level, 1)),
        Across(across) => return Some((across.join.per, 2 * HEAVY)),
        Call { .. } | Apply(..) | Lookup(..) | Cast(..) | Concat(_) => HEAVY,
        Like { .. } | In { .. } | Arithmetic(..) => HEAVY,
        _ => 1,
    };
    node.children_mut().into_iter().try_fold((0, own), |(level, cost), child| {
        weigh(child).map(|child| (level.max(child.0), cost + child.1))
    })
}
