//! Computed text, and the nodes that make it: `||` and calls of functions.
//!
//! The slot of a text is a string cell. It points into the batch's text, or, if it has the bit
//! [`COMPUTED`], into [`Texts`].

use std::cmp::Ordering;

use super::lanes::{Evaluator, Lanes, NULL, Slot, Slots, each, slot_of, type_of};
use super::{EvalError, KEPT_BYTES_MAX, Scratch};
use crate::kernel::{Kernel, Output, TEXT_BYTES_MAX, too_long};
use crate::tree::{Node, Scalar};
use crate::{Batch, Decimal, Type};

pub(super) const COMPUTED: Slot = 1 << 64;

/// Rows that compute more text than this together are evaluated again, one by one.
const SHARED_BYTES_MAX: usize = 1 << 20;
/// A lone row fails at this much, which takes an aggregate over very many computed texts.
const LONE_BYTES_MAX: usize = 64 << 20;

#[inline(always)]
pub(super) fn cell(start: usize, len: usize) -> Slot {
    (start as u64 | (len as u64) << 32).into()
}

#[inline(always)]
pub(super) fn len_of(slot: Slot) -> usize {
    (slot as u64 >> 32) as usize
}

/// The text that a slot points at, in the buffer that holds it.
#[inline(always)]
pub(super) fn text_in(buffer: &str, slot: Slot) -> &str {
    &buffer[slot as u32 as usize..][..len_of(slot)]
}

/// As [`text_in`], with no check that the ends lie between characters.
#[inline(always)]
pub(super) fn bytes_in(buffer: &str, slot: Slot) -> &[u8] {
    &buffer.as_bytes()[slot as u32 as usize..][..len_of(slot)]
}

/// The texts of the nodes being evaluated. Those of a node go once a value that is not text has
/// been made of them.
#[derive(Debug, Default)]
pub(super) struct Texts {
    pub buffer: String,
    is_shared: bool,
    is_full: bool,
}

impl Texts {
    #[inline(always)]
    pub fn start(&mut self, rows: usize) {
        self.buffer.clear();
        (self.is_shared, self.is_full) = (rows > 1, false);
    }

    /// Whether some row has failed for want of room that it would have had by itself.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.is_full & self.is_shared
    }

    pub fn release(&mut self) {
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES_MAX);
    }

    /// The slot of the next `len` bytes that are added.
    #[inline(always)]
    fn reserve(&mut self, len: usize) -> Result<Slot, EvalError> {
        let bytes_max = if self.is_shared { SHARED_BYTES_MAX } else { LONE_BYTES_MAX };
        if self.buffer.len() + len > bytes_max {
            self.is_full = true;
            return Err(EvalError::new("one value takes more than 64 MiB of text to compute"));
        }
        Ok(cell(self.buffer.len(), len) | COMPUTED)
    }

    #[inline(always)]
    pub fn push(&mut self, text: &str) -> Result<Slot, EvalError> {
        let slot = self.reserve(text.len())?;
        self.buffer.push_str(text);
        Ok(slot)
    }

    #[inline(always)]
    fn holder<'a>(&'a self, batch: &'a Batch, slot: Slot) -> &'a str {
        if slot & COMPUTED == 0 { batch.all_text() } else { &self.buffer }
    }

    #[inline(always)]
    pub fn text<'a>(&'a self, batch: &'a Batch, slot: Slot) -> &'a str {
        text_in(self.holder(batch, slot), slot)
    }

    #[inline(always)]
    pub fn bytes<'a>(&'a self, batch: &'a Batch, slot: Slot) -> &'a [u8] {
        bytes_in(self.holder(batch, slot), slot)
    }

    /// The value that a slot of this type stands for.
    #[inline(always)]
    pub fn view<'a>(&'a self, batch: &'a Batch, ty: Type, slot: Slot) -> Scalar<&'a str> {
        match ty {
            _ if slot == NULL => Scalar::Null,
            Type::Uint | Type::Int => Scalar::Integer(slot),
            Type::Decimal => Scalar::Decimal(Decimal(slot)),
            Type::String => Scalar::Text(self.text(batch, slot)),
            Type::Bool => Scalar::Bool(slot != 0),
            Type::Time => Scalar::Time(slot as i64),
        }
    }

    /// Compares two slots of one type.
    #[inline(always)]
    pub fn compare(&self, batch: &Batch, ty: Type, left: Slot, right: Slot) -> Ordering {
        match ty {
            Type::String => self.bytes(batch, left).cmp(self.bytes(batch, right)),
            _ => left.cmp(&right),
        }
    }
}

impl Evaluator<'_> {
    /// Evaluates a node, and adds a slot for every lane to the arguments. Returns the lanes that
    /// have a value.
    pub fn push_argument(&mut self, node: &Node, lanes: Lanes) -> Lanes {
        let vector = self.vector(node, lanes);
        let slots = (0..self.place.rows.len()).map(|lane| vector.slot_or_null(lane));
        self.scratch.arguments.extend(slots);
        let present = vector.present;
        self.recycle(vector);
        present
    }

    /// A lane ends at its first NULL, so later operands cannot fail there.
    #[inline(never)]
    pub fn concat(&mut self, operands: &[Node], mut lanes: Lanes, lens: &mut Slots) -> Lanes {
        let (start, width) = (self.scratch.arguments.len(), self.place.rows.len());
        each(lanes).for_each(|lane| lens[lane] = 0);
        for (index, operand) in operands.iter().enumerate() {
            lanes = self.push_argument(operand, lanes);
            lanes = self.fill(lanes, lens, |_, scratch, lane, len| {
                let len = len as usize + len_of(scratch.arguments[start + index * width + lane]);
                if len > TEXT_BYTES_MAX { Err(too_long()) } else { Ok(Some(len as Slot)) }
            });
        }
        lanes = self.fill(lanes, lens, |batch, Scratch { texts, arguments, .. }, lane, len| {
            let joined = texts.reserve(len as usize)?;
            for &part in arguments[start + lane..].iter().step_by(width) {
                let from = part as u32 as usize;
                match part & COMPUTED {
                    0 => texts.buffer.push_str(text_in(batch.all_text(), part)),
                    _ => texts.buffer.extend_from_within(from..from + len_of(part)),
                }
            }
            Ok(Some(joined))
        });
        self.scratch.arguments.truncate(start);
        lanes
    }

    #[inline(never)]
    pub fn call(
        &mut self,
        (kernel, ty): (&Kernel, Type),
        nodes: &[Node],
        lanes: Lanes,
        out: &mut Slots,
    ) -> Lanes {
        /// A call with more arguments than this allocates for each row.
        const FEW: usize = 6;
        let (start, width) = (self.scratch.arguments.len(), self.place.rows.len());
        nodes.iter().for_each(|node| _ = self.push_argument(node, lanes));
        let present = self.fill(lanes & !self.failed, out, |batch, scratch, lane, _| {
            let Scratch { texts, spare, arguments, .. } = scratch;
            let slot = |index: usize| arguments[start + index * width + lane];
            let view = |index: usize| texts.view(batch, type_of(&nodes[index]), slot(index));
            let result = if nodes.len() <= FEW {
                let mut views = [Scalar::Null; FEW];
                (0..nodes.len()).for_each(|index| views[index] = view(index));
                kernel.call(&views[..nodes.len()], spare)
            } else {
                kernel.call(&(0..nodes.len()).map(view).collect::<Vec<_>>(), spare)
            };
            Ok(match result? {
                Scalar::Text(Output::Written) => Some(texts.push(spare)?),
                Scalar::Text(Output::Part { start, end }) => {
                    let whole = slot(0);
                    Some(cell(whole as u32 as usize + start, end - start) | whole & COMPUTED)
                }
                other => slot_of(ty, &other),
            })
        });
        self.scratch.arguments.truncate(start);
        present
    }
}
