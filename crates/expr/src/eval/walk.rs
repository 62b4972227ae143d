//! Walks the tree: three-valued logic, comparisons, choices and arithmetic.

use std::cmp::Ordering;

use super::{Context, EvalError, Scratch, Text, direct, like};
use crate::tree::{Kind, Literal, Node, Operator, Probe, Scalar};
use crate::{Batch, Column, Type, Value};

pub(crate) type Datum<'a> = Scalar<Text<'a>>;
pub(crate) type Evaluated<'a> = Result<Datum<'a>, EvalError>;

/// TRUE, FALSE, or `None` for NULL.
pub(super) type Truth = Option<bool>;

/// Evaluates nodes on one row. Results do not borrow the batch, so they can be stored in it.
pub(crate) struct Evaluator<'a, 'b> {
    pub batch: &'b Batch,
    pub scratch: &'b mut Scratch,
    level: usize,
    row: usize,
    context: &'a Context<'a>,
    /// The arguments of the innermost call of a named expression.
    pub parameters: Vec<Datum<'a>>,
}

impl<'a, 'b> Evaluator<'a, 'b> {
    #[inline]
    pub fn new(
        batch: &'b Batch,
        level: usize,
        row: usize,
        context: &'a Context<'a>,
        scratch: &'b mut Scratch,
    ) -> Self {
        scratch.stack.clear();
        Self { batch, scratch, level, row, context, parameters: Vec::new() }
    }

    /// Evaluates a node. If the result is computed text, only that is left on the text stack.
    #[inline]
    pub fn value(&mut self, node: &'a Node) -> Evaluated<'a> {
        match &node.kind {
            Kind::Literal(literal) => Ok(borrow(literal)),
            Kind::Column(column) => Ok(self.read(column)),
            kind => {
                let height = self.scratch.stack.len();
                let value = self.compute(kind)?;
                let height = match value {
                    Scalar::Text(Text::Stacked { end, .. }) => end,
                    _ => height,
                };
                self.scratch.stack.truncate(height);
                Ok(value)
            }
        }
    }

    #[inline(always)]
    fn read(&self, column: &Column) -> Datum<'a> {
        let row = self.batch.ancestor(self.level, self.row, column.level);
        let row = self.batch.rows(column.level).row(row);
        if !column.is_present(row) {
            return Scalar::Null;
        }
        let word = row[column.word];
        match column.ty {
            Type::Uint => Scalar::Integer(word.into()),
            Type::Int => Scalar::Integer((word as i64).into()),
            Type::Decimal => Scalar::Decimal(column.decimal(row)),
            Type::String => Scalar::Text(Text::Cell(word)),
            Type::Bool => Scalar::Bool(word != 0),
            Type::Time => Scalar::Time(word as i64),
        }
    }

    fn compute(&mut self, kind: &'a Kind) -> Evaluated<'a> {
        let borrowed = |text| Scalar::Text(Text::Borrowed(text));
        let truth = match kind {
            Kind::Literal(literal) => return Ok(borrow(literal)),
            Kind::Column(column) => return Ok(self.read(column)),
            Kind::Arrival => return Ok(Scalar::Time(self.context.arrival)),
            Kind::Stream => return Ok(borrowed(self.context.stream)),
            Kind::File => return Ok(self.context.file.map_or(Scalar::Null, borrowed)),
            Kind::Arithmetic(operator, operands) => {
                return arithmetic(*operator, self.value(&operands[0])?, self.value(&operands[1])?);
            }
            Kind::Concat(operands) => return self.concat(operands),
            Kind::Call { kernel, arguments, .. } => return self.call(kernel, arguments),
            Kind::Apply(body, arguments) => return self.apply(&body.node, arguments),
            Kind::Parameter(index) => {
                return self.restack(self.parameters[*index], self.scratch.stack.len());
            }
            Kind::Coalesce(operands) => {
                let mut values = operands.iter().map(|operand| self.value(operand));
                let found = values.find(|value| !matches!(value, Ok(Scalar::Null)));
                return found.unwrap_or(Ok(Scalar::Null));
            }
            Kind::NullIf(operands) => {
                let value = self.value(&operands[0])?;
                let is_equal = self.order(value, &operands[1])? == Some(Ordering::Equal);
                return Ok(if is_equal { Scalar::Null } else { value });
            }
            Kind::Cast(operand, cast) => return self.cast(operand, cast),
            Kind::Lookup(key, probe) => return self.look_up(key, probe),
            Kind::Case { operand, branches, otherwise } => {
                let chosen = self.choose(operand.as_deref(), branches)?;
                return self.value(chosen.unwrap_or(otherwise));
            }
            Kind::Not(operand) => self.truth(operand)?.map(|truth| !truth),
            Kind::And(operands) => self.until(false, operands)?,
            Kind::Or(operands) => self.until(true, operands)?,
            Kind::IsNull(operand) => Some(self.value(operand)?.is_null()),
            Kind::Compare(comparison, operands) => {
                let left = self.value(&operands[0])?;
                self.order(left, &operands[1])?.map(|order| comparison.holds(order))
            }
            Kind::IsDistinct(operands) => {
                let (left, right) = (self.value(&operands[0])?, self.value(&operands[1])?);
                let order = self.view(left).compare(self.view(right));
                Some(order.map_or(left.is_null() != right.is_null(), Ordering::is_ne))
            }
            Kind::Between(operands) => self.between(operands)?,
            Kind::In { operand, literals, others } => self.is_in(operand, literals, others)?,
            Kind::Like { operands, escape } => self.like(operands, *escape)?,
        };
        Ok(truth.map_or(Scalar::Null, Scalar::Bool))
    }

    pub fn truth(&mut self, node: &'a Node) -> Result<Truth, EvalError> {
        if let Some(truth) = direct::truth(node, self.batch, self.level, self.row) {
            return Ok(truth);
        }
        Ok(match self.value(node)? {
            Scalar::Bool(truth) => Some(truth),
            _ => None,
        })
    }

    /// How `left` compares with the value of `right`. `None` if either is NULL.
    #[inline]
    pub fn order(
        &mut self,
        left: Datum<'a>,
        right: &'a Node,
    ) -> Result<Option<Ordering>, EvalError> {
        let height = self.scratch.stack.len();
        let right = self.value(right)?;
        let order = self.view(left).compare(self.view(right));
        self.scratch.stack.truncate(height);
        Ok(order)
    }

    /// `AND` ends at the first FALSE, and `OR` at the first TRUE.
    fn until(&mut self, decisive: bool, operands: &'a [Node]) -> Result<Truth, EvalError> {
        let mut result = Some(!decisive);
        for operand in operands {
            match self.truth(operand)? {
                Some(truth) if truth == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result)
    }

    fn between(&mut self, [operand, low, high]: &'a [Node; 3]) -> Result<Truth, EvalError> {
        let value = self.value(operand)?;
        let reaches_low = self.order(value, low)?.map(Ordering::is_ge);
        if reaches_low == Some(false) {
            return Ok(Some(false));
        }
        Ok(match self.order(value, high)?.map(Ordering::is_le) {
            Some(true) => reaches_low,
            false_or_null => false_or_null,
        })
    }

    fn is_in(
        &mut self,
        operand: &'a Node,
        literals: &[Literal],
        others: &'a [Node],
    ) -> Result<Truth, EvalError> {
        let value = self.value(operand)?;
        if value.is_null() {
            return Ok(None);
        }
        let sought = self.view(value);
        let order = |literal: &Literal| literal.view().compare(sought).unwrap_or(Ordering::Less);
        if literals.binary_search_by(order).is_ok() {
            return Ok(Some(true));
        }
        let mut result = Some(false);
        for other in others {
            match self.order(value, other)? {
                Some(Ordering::Equal) => return Ok(Some(true)),
                Some(_) => {}
                None => result = None,
            }
        }
        Ok(result)
    }

    fn like(&mut self, operands: &'a [Node; 2], escape: Option<u8>) -> Result<Truth, EvalError> {
        let (text, pattern) = (self.value(&operands[0])?, self.value(&operands[1])?);
        match (self.view(text), self.view(pattern)) {
            (Scalar::Text(text), Scalar::Text(pattern)) => {
                like::matches(text, pattern, escape).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn look_up(&mut self, key: &'a Node, probe: &'a Probe) -> Evaluated<'a> {
        let start = self.scratch.stack.len();
        let key = self.value(key)?;
        // These are moved out for the call, since the key may borrow the scratch space.
        let mut misses = std::mem::take(&mut self.scratch.misses);
        let mut memos = std::mem::take(&mut self.scratch.memos);
        let answer = probe.table.look_up(self.view(key), probe.column, &mut memos);
        if answer.is_miss {
            misses.add(probe.lookup, self.view(key));
        }
        let value = match answer.value {
            Value::Null => Scalar::Null,
            Value::Uint(number) => Scalar::Integer(number.into()),
            Value::Int(number) => Scalar::Integer(number.into()),
            Value::Decimal(number) => Scalar::Decimal(number),
            Value::String(text) => {
                self.scratch.stack.truncate(start);
                self.scratch.stack.push_str(text);
                Scalar::Text(Text::Stacked { start, end: start + text.len() })
            }
            Value::Bool(truth) => Scalar::Bool(truth),
            Value::Time(time) => Scalar::Time(time),
        };
        (self.scratch.misses, self.scratch.memos) = (misses, memos);
        Ok(value)
    }

    /// The result of the first branch of a `CASE` that applies.
    fn choose(
        &mut self,
        operand: Option<&'a Node>,
        branches: &'a [[Node; 2]],
    ) -> Result<Option<&'a Node>, EvalError> {
        let height = self.scratch.stack.len();
        let subject = operand.map(|operand| self.value(operand)).transpose()?;
        let mut chosen = None;
        for [test, result] in branches {
            let applies = match subject {
                Some(subject) => self.order(subject, test)? == Some(Ordering::Equal),
                None => self.truth(test)? == Some(true),
            };
            if applies {
                chosen = Some(result);
                break;
            }
        }
        self.scratch.stack.truncate(height);
        Ok(chosen)
    }
}

#[inline(always)]
fn borrow(literal: &Literal) -> Datum<'_> {
    literal.map(|text| Text::Borrowed(text))
}

fn arithmetic<'a>(operator: Operator, left: Datum, right: Datum) -> Evaluated<'a> {
    let (Some(left_decimal), Some(right_decimal)) = (left.as_decimal(), right.as_decimal()) else {
        return Ok(Scalar::Null);
    };
    let integer = |number: Option<i128>| {
        number.filter(|number| number.unsigned_abs() <= u64::MAX.into()).map(Scalar::Integer)
    };
    let result = match (operator, left, right) {
        (Operator::Add, Scalar::Integer(a), Scalar::Integer(b)) => integer(a.checked_add(b)),
        (Operator::Subtract, Scalar::Integer(a), Scalar::Integer(b)) => integer(a.checked_sub(b)),
        (Operator::Multiply, Scalar::Integer(a), Scalar::Integer(b)) => integer(a.checked_mul(b)),
        (Operator::Add, ..) => left_decimal.checked_add(right_decimal).map(Scalar::Decimal),
        (Operator::Subtract, ..) => left_decimal.checked_sub(right_decimal).map(Scalar::Decimal),
        (Operator::Multiply, ..) => left_decimal.checked_mul(right_decimal).map(Scalar::Decimal),
        (Operator::Divide, ..) if right_decimal.0 == 0 => Some(Scalar::Null),
        (Operator::Divide, ..) => left_decimal.checked_div(right_decimal).map(Scalar::Decimal),
    };
    let symbol = operator.symbol();
    result.ok_or_else(|| {
        EvalError::new(format!("overflow in {left_decimal} {symbol} {right_decimal}"))
    })
}
