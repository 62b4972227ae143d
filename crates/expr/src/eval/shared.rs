//! Keeps the results of a shared sub-expression, so that each row computes it at most once.
//!
//! A row is computed when it is first asked for, and never before. So a guard still guards, and a
//! failure comes where it would have come without sharing.

use super::lanes::{Evaluator, LANES, Lanes, NULL, Place, Slot, Slots, each, first, has};
use super::text::{COMPUTED, cell, text_in};
use super::{EvalError, KEPT_BYTES_MAX, empty};
use crate::Type;
use crate::tree::Node;

/// The row has not been computed, or has failed.
const UNKNOWN: Slot = NULL + 1;
/// Past this much text, the results are dropped and computed again when they are needed.
const TEXT_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Results {
    /// One for each row of the level, or none until the first is asked for.
    slots: Vec<Slot>,
    /// What the slots of computed texts point into.
    text: String,
    /// The rows that failed lately, in rising order. The last of them is remembered, since all the
    /// elements inside it may ask for it in turn.
    failures: Vec<(usize, EvalError)>,
}

impl Results {
    pub fn clear(&mut self) {
        empty(&mut self.slots);
        self.text.clear();
        self.text.shrink_to(KEPT_BYTES_MAX);
        self.failures.clear();
    }

    fn failure(&self, row: usize) -> Option<&EvalError> {
        self.failures.iter().find(|(failed, _)| *failed == row).map(|(_, error)| error)
    }
}

impl Evaluator<'_> {
    #[inline(never)]
    pub fn shared(
        &mut self,
        index: usize,
        level: usize,
        node: &Node,
        lanes: Lanes,
        out: &mut Slots,
    ) -> Lanes {
        let all = &mut self.scratch.shared;
        all.resize_with(all.len().max(index + 1), Results::default);
        let mut results = std::mem::take(&mut all[index]);
        if results.text.len() > TEXT_BYTES_MAX {
            results.clear();
        }
        results.slots.resize(self.batch.rows(level).len(), UNKNOWN);
        results.failures.drain(..results.failures.len().saturating_sub(1));

        let (mut unknown, mut count) = ([0; LANES], 0);
        for lane in each(lanes) {
            let row = self.row(lane, level);
            out[lane] = row as Slot;
            if results.slots[row] == UNKNOWN && results.failure(row).is_none() {
                (results.slots[row], unknown[count]) = (NULL, row as u32);
                count += 1;
            }
        }
        if count > 0 {
            self.learn(node, Place { level, rows: &unknown[..count] }, &mut results);
        }

        let is_text = node.ty == Some(Type::String);
        let present = self.fill(lanes, out, |_, scratch, _, row| {
            let row = row as usize;
            match results.slots[row] {
                NULL => Ok(None),
                UNKNOWN => Err(results.failure(row).expect("it was computed just now").clone()),
                slot if is_text && slot & COMPUTED != 0 => {
                    scratch.texts.push(text_in(&results.text, slot)).map(Some)
                }
                slot => Ok(Some(slot)),
            }
        });
        self.scratch.shared[index] = results;
        present
    }

    fn learn(&mut self, node: &Node, place: Place, results: &mut Results) {
        let height = self.scratch.texts.buffer.len();
        let mut evaluator = self.on(place, place);
        let vector = evaluator.vector(node, first(place.rows.len()));
        for (lane, error) in evaluator.into_failures() {
            results.slots[place.rows[lane] as usize] = UNKNOWN;
            results.failures.push((place.rows[lane] as usize, error));
        }
        for (lane, &row) in place.rows.iter().enumerate() {
            if !has(vector.present, lane) {
                continue;
            }
            let mut slot = vector.slots[lane];
            if vector.ty == Type::String && slot & COMPUTED != 0 {
                let text = text_in(&self.scratch.texts.buffer, slot);
                slot = cell(results.text.len(), text.len()) | COMPUTED;
                results.text.push_str(text);
            }
            results.slots[row as usize] = slot;
        }
        self.recycle(vector);
        self.scratch.texts.buffer.truncate(height);
    }
}
