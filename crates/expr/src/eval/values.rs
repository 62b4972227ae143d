//! Evaluates any node: reads, choices, lookups and named expressions are here.

use super::conditions::Truth;
use super::lanes::{Evaluator, Lanes, NULL, Slots, each, has, slot_of, those, type_of};
use super::{EvalError, Scratch};
use crate::tree::{Comparison, Kind, Node, Probe, Scalar};
use crate::{Type, Value};

impl Evaluator<'_> {
    /// Writes a node's values to the slots of `lanes`, and to no others. Returns the lanes that
    /// have a value: those where it is not NULL, and has not failed.
    pub fn values(&mut self, node: &Node, lanes: Lanes, out: &mut Slots) -> Lanes {
        let lanes = lanes & !self.failed;
        if lanes == 0 {
            return 0;
        }
        if let Kind::Column(column) = &node.kind {
            return self.cells(column, lanes, |lane, slot| out[lane] = slot);
        }
        let height = self.scratch.texts.buffer.len();
        let present = self.compute(node, lanes, out);
        if node.ty != Some(Type::String) {
            self.scratch.texts.buffer.truncate(height);
        }
        present & !self.failed
    }

    #[inline(always)]
    fn compute(&mut self, node: &Node, lanes: Lanes, out: &mut Slots) -> Lanes {
        let (ty, context) = (type_of(node), self.job.context);
        match &node.kind {
            Kind::Literal(literal) => self.repeat(ty, literal.view(), lanes, out),
            Kind::Arrival => self.repeat(ty, Scalar::Time(context.arrival), lanes, out),
            Kind::Stream => self.repeat(ty, Scalar::Text(context.stream), lanes, out),
            Kind::File => {
                self.repeat(ty, context.file.map_or(Scalar::Null, Scalar::Text), lanes, out)
            }
            Kind::Serial(level, _) => {
                each(lanes).for_each(|at| out[at] = self.batch.serial(self.row(at, *level)).into());
                lanes
            }
            Kind::Arithmetic(operator, operands) => {
                self.arithmetic(*operator, operands, lanes, out)
            }
            Kind::Concat(operands) => self.concat(operands, lanes, out),
            Kind::Call { kernel, arguments, .. } => self.call((kernel, ty), arguments, lanes, out),
            Kind::Apply(body, arguments) => self.apply(&body.node, arguments, lanes, out),
            Kind::Parameter(index) => {
                let start = self.parameters + index * self.place.rows.len();
                those(lanes, |lane| {
                    out[lane] = self.scratch.arguments[start + lane];
                    out[lane] != NULL
                })
            }
            Kind::Cast(operand, cast) => self.cast(operand, cast, lanes, out),
            Kind::Lookup(key, probe) => self.look_up(key, probe, lanes, out),
            Kind::Coalesce(operands) => operands
                .iter()
                .fold(0, |found, operand| found | self.values(operand, lanes & !found, out)),
            Kind::NullIf(operands) => {
                let value = self.vector(&operands[0], lanes);
                let equal = self.compare(&value, Comparison::Equal, &operands[1], lanes).yes;
                let present = value.present & !equal;
                each(present).for_each(|lane| out[lane] = value.slots[lane]);
                self.recycle(value);
                present
            }
            Kind::Case { operand, branches, otherwise } => {
                self.case(operand.as_deref(), branches, otherwise, lanes, out)
            }
            Kind::Across(across) => self.across(across, lanes, out),
            Kind::Outer(node) => {
                let inner = std::mem::replace(&mut self.place, self.outer);
                let present = self.values(node, lanes, out);
                self.place = inner;
                present
            }
            Kind::Shared { index, level, node } => self.shared(*index, *level, node, lanes, out),
            Kind::Column(_) => unreachable!("`values` reads a column itself"),
            Kind::Not(_)
            | Kind::And(_)
            | Kind::Or(_)
            | Kind::IsNull(_)
            | Kind::Compare(..)
            | Kind::IsDistinct(_)
            | Kind::Between(_)
            | Kind::In { .. }
            | Kind::Like { .. } => {
                let Truth { yes, no } = self.truth(node, lanes);
                each(lanes).for_each(|lane| out[lane] = has(yes, lane).into());
                yes | no
            }
        }
    }

    /// Gives every lane the same value.
    fn repeat(&mut self, ty: Type, value: Scalar<&str>, lanes: Lanes, out: &mut Slots) -> Lanes {
        let slot: Result<_, EvalError> = match value {
            Scalar::Text(text) => self.scratch.texts.push(text).map(Some),
            other => Ok(slot_of(ty, &other)),
        };
        match slot {
            Ok(Some(slot)) => each(lanes).for_each(|lane| out[lane] = slot),
            Ok(None) => return 0,
            Err(error) => each(lanes).for_each(|lane| self.fail(lane, error.clone())),
        }
        lanes
    }

    fn case(
        &mut self,
        operand: Option<&Node>,
        branches: &[[Node; 2]],
        otherwise: &Node,
        mut undecided: Lanes,
        out: &mut Slots,
    ) -> Lanes {
        let subject = operand.map(|operand| self.vector(operand, undecided));
        let mut present = 0;
        for [test, result] in branches {
            let chosen = match &subject {
                Some(subject) => self.compare(subject, Comparison::Equal, test, undecided).yes,
                None => self.truth(test, undecided).yes,
            };
            present |= self.values(result, chosen, out);
            undecided &= !chosen;
            if undecided == 0 {
                break;
            }
        }
        if let Some(subject) = subject {
            self.recycle(subject);
        }
        present | self.values(otherwise, undecided, out)
    }

    #[inline(never)]
    fn apply(&mut self, body: &Node, arguments: &[Node], lanes: Lanes, out: &mut Slots) -> Lanes {
        let start = self.scratch.arguments.len();
        arguments.iter().for_each(|argument| _ = self.push_argument(argument, lanes));
        let outer = std::mem::replace(&mut self.parameters, start);
        let present = self.values(body, lanes, out);
        self.parameters = outer;
        self.scratch.arguments.truncate(start);
        present
    }

    #[inline(never)]
    fn look_up(&mut self, key: &Node, probe: &Probe, lanes: Lanes, out: &mut Slots) -> Lanes {
        let (ty, place) = (type_of(key), self.place);
        let keyed = self.values(key, lanes, out);
        each(lanes & !keyed).for_each(|lane| out[lane] = NULL);
        self.fill(lanes & !self.failed, out, |batch, scratch, lane, slot| {
            let Scratch { texts, memos, misses, .. } = scratch;
            let key = texts.view(batch, ty, slot);
            let answer = probe.table.look_up(key, probe.column, memos);
            if answer.is_miss {
                let record = batch.ancestor(place.level, place.rows[lane] as usize, 0);
                misses.add(probe.lookup, record, key);
            }
            Ok(match answer.value {
                Value::Null => None,
                Value::String(text) => Some(texts.push(text)?),
                Value::Uint(number) => Some(number.into()),
                Value::Int(number) | Value::Time(number) => Some(number.into()),
                Value::Decimal(number) => Some(number.0),
                Value::Bool(truth) => Some(truth.into()),
            })
        })
    }
}
