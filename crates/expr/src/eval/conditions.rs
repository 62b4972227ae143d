//! Conditions: three-valued logic on sets of lanes, and comparisons.

use std::cmp::Ordering;

use super::lanes::{Evaluator, Lanes, Slot, Vector, each, scale, slot_of, those};
use super::like;
use super::text::bytes_in;
use crate::lookup::same_bytes;
use crate::tree::{Comparison, Kind, Literal, Node, Scalar};
use crate::{Column, Type};

/// The lanes where a condition is TRUE, and those where it is FALSE. In the rest it is NULL.
/// A lane that has failed may be in any of the three.
#[derive(Clone, Copy, Default)]
pub(super) struct Truth {
    pub yes: Lanes,
    pub no: Lanes,
}

impl Truth {
    /// Of the lanes that are `known`, those that are `yes` are TRUE and the others FALSE.
    #[inline(always)]
    fn of(known: Lanes, yes: Lanes) -> Self {
        Self { yes: known & yes, no: known & !yes }
    }

    #[inline(always)]
    fn not(self) -> Self {
        Self { yes: self.no, no: self.yes }
    }
}

/// The lanes where the left operand is below the right one, and those where they are equal.
#[derive(Default)]
struct Order {
    less: Lanes,
    equal: Lanes,
}

impl Order {
    #[inline(always)]
    fn set<T: PartialOrd>(&mut self, lane: usize, left: T, right: T) {
        self.less |= Lanes::from(left < right) << lane;
        self.equal |= Lanes::from(left == right) << lane;
    }

    #[inline(always)]
    fn truth(self, comparison: Comparison, known: Lanes) -> Truth {
        let Self { less, equal } = self;
        let yes = match comparison {
            Comparison::Equal => equal,
            Comparison::NotEqual => !equal,
            Comparison::Less => less,
            Comparison::LessOrEqual => less | equal,
            Comparison::Greater => !(less | equal),
            Comparison::GreaterOrEqual => !less,
        };
        Truth::of(known, yes)
    }
}

fn is_equality(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Equal | Comparison::NotEqual)
}

impl Evaluator<'_> {
    pub fn truth(&mut self, node: &Node, lanes: Lanes) -> Truth {
        let lanes = lanes & !self.failed;
        match &node.kind {
            _ if lanes == 0 => Truth::default(),
            Kind::Column(column) => {
                let mut yes = 0;
                let visit = |lane, slot: Slot| yes |= Lanes::from(slot != 0) << lane;
                let known = self.read(column, lanes, |row| row[column.word].into(), visit);
                Truth::of(known, yes)
            }
            Kind::Not(operand) => self.truth(operand, lanes).not(),
            Kind::And(operands) => self.all(operands, lanes, |truth| truth),
            Kind::Or(operands) => self.all(operands, lanes, Truth::not).not(),
            Kind::Compare(comparison, operands) => {
                if let Kind::Column(column) = &operands[0].kind
                    && let Kind::Literal(literal) = &operands[1].kind
                    && let Some(truth) = self.compare_cells(column, *comparison, literal, lanes)
                {
                    return truth;
                }
                self.with(&operands[0], lanes, |this, left| {
                    this.compare(left, *comparison, &operands[1], lanes)
                })
            }
            _ => self.other_truth(node, lanes),
        }
    }

    #[inline(never)]
    fn other_truth(&mut self, node: &Node, lanes: Lanes) -> Truth {
        match &node.kind {
            Kind::IsNull(operand) => {
                self.with(operand, lanes, |_, value| Truth::of(lanes, !value.present))
            }
            Kind::IsDistinct(operands) => self.with(&operands[0], lanes, |this, left| {
                this.with(&operands[1], lanes, |this, right| {
                    let differ = this.compare_vectors(left, Comparison::NotEqual, right, lanes).yes;
                    Truth::of(lanes, differ | (left.present ^ right.present))
                })
            }),
            Kind::Between(operands) => self.with(&operands[0], lanes, |this, value| {
                let low = this.compare(value, Comparison::GreaterOrEqual, &operands[1], lanes);
                let rest = lanes & !low.no;
                let high = this.compare(value, Comparison::LessOrEqual, &operands[2], rest);
                Truth { yes: low.yes & high.yes, no: low.no | high.no }
            }),
            Kind::In { operand, literals, others } => {
                self.with(operand, lanes, |this, value| this.is_in(value, literals, others))
            }
            Kind::Like { operands, escape } => self.with(&operands[0], lanes, |this, text| {
                this.with(&operands[1], lanes, |this, pattern| this.like(text, pattern, *escape))
            }),
            _ => self.with(node, lanes, |_, value| {
                Truth::of(value.present, those(value.present, |lane| value.slots[lane] != 0))
            }),
        }
    }

    /// Has `test` judge a node's values, and then drops them with any text that they took.
    #[inline(always)]
    fn with(
        &mut self,
        node: &Node,
        lanes: Lanes,
        test: impl FnOnce(&mut Self, &Vector) -> Truth,
    ) -> Truth {
        let height = self.scratch.texts.buffer.len();
        let vector = self.vector(node, lanes);
        let truth = test(self, &vector);
        self.recycle(vector);
        self.scratch.texts.buffer.truncate(height);
        truth
    }

    /// `AND` of what `turn` makes of each operand. A lane ends at its first FALSE.
    #[inline(always)]
    fn all(&mut self, operands: &[Node], lanes: Lanes, turn: impl Fn(Truth) -> Truth) -> Truth {
        let mut all = Truth { yes: lanes, no: 0 };
        for operand in operands {
            let truth = turn(self.truth(operand, lanes & !all.no));
            all = Truth { yes: all.yes & truth.yes, no: all.no | truth.no };
            if all.no == lanes {
                break;
            }
        }
        all
    }

    /// A field compared with a literal, straight from the rows. `None` if it takes the long way.
    #[inline(always)]
    fn compare_cells(
        &self,
        column: &Column,
        comparison: Comparison,
        literal: &Literal,
        lanes: Lanes,
    ) -> Option<Truth> {
        let mut order = Order::default();
        let known = match literal {
            Scalar::Text(text) if is_equality(comparison) => {
                let (all, sought) = (self.batch.all_text(), text.as_bytes());
                let visit = |lane, slot| {
                    order.equal |= Lanes::from(same_bytes(bytes_in(all, slot), sought)) << lane;
                };
                self.read(column, lanes, |row| row[column.word].into(), visit)
            }
            Scalar::Decimal(_) if column.ty != Type::Decimal => return None,
            _ => {
                let right = slot_of(column.ty, literal)?;
                self.cells(column, lanes, |lane, left| order.set(lane, left, right))
            }
        };
        Some(order.truth(comparison, known))
    }

    /// Evaluates `right` in all of `lanes`, even where `left` is NULL.
    pub fn compare(
        &mut self,
        left: &Vector,
        comparison: Comparison,
        right: &Node,
        lanes: Lanes,
    ) -> Truth {
        self.with(right, lanes, |this, right| this.compare_vectors(left, comparison, right, lanes))
    }

    fn compare_vectors(
        &self,
        left: &Vector,
        comparison: Comparison,
        right: &Vector,
        lanes: Lanes,
    ) -> Truth {
        let (known, mut order) = (lanes & left.present & right.present, Order::default());
        let bytes = |side: &Vector, lane| self.scratch.texts.bytes(self.batch, side.slots[lane]);
        if left.ty != Type::String {
            let (left_scale, right_scale) = (scale(left.ty, right.ty), scale(right.ty, left.ty));
            for lane in each(known) {
                order.set(lane, left.slots[lane] * left_scale, right.slots[lane] * right_scale);
            }
        } else if is_equality(comparison) {
            order.equal = those(known, |lane| same_bytes(bytes(left, lane), bytes(right, lane)));
        } else {
            for lane in each(known) {
                order.set(lane, bytes(left, lane).cmp(bytes(right, lane)), Ordering::Equal);
            }
        }
        order.truth(comparison, known)
    }

    fn is_in(&mut self, value: &Vector, literals: &[Literal], others: &[Node]) -> Truth {
        let listed = those(value.present, |lane| {
            let sought = self.scratch.texts.view(self.batch, value.ty, value.slots[lane]);
            let order = |item: &Literal| item.view().compare(sought).unwrap_or(Ordering::Less);
            literals.binary_search_by(order).is_ok()
        });
        let mut any = Truth::of(value.present, listed);
        for other in others {
            let truth = self.compare(value, Comparison::Equal, other, value.present & !any.yes);
            any = Truth { yes: any.yes | truth.yes, no: any.no & truth.no };
        }
        any
    }

    fn like(&mut self, text: &Vector, pattern: &Vector, escape: Option<u8>) -> Truth {
        let known = text.present & pattern.present;
        let yes = those(known, |lane| {
            let of = |side: &Vector| self.scratch.texts.text(self.batch, side.slots[lane]);
            let matched = like::matches(of(text), of(pattern), escape);
            matched.map_err(|error| self.fail(lane, error)) == Ok(true)
        });
        Truth::of(known, yes)
    }
}
