//! Walks `sqlparser`'s tree, resolving names and building ours.

mod across;
mod kernels;
mod named;

use sqlparser::ast::{self, BinaryOperator, CastKind, InTarget, UnaryOperator};

use super::{Call, CompileError, DEPTH_MAX, Scope, lookup, nearest, type_name, typing};
use crate::functions::{self, Definition, FUNCTIONS};
use crate::measure::Formula;
use crate::tree::{Comparison, Kind, Node, Operator, Rules, Scalar};
use crate::{Expr, Function, TimeFormat, Type, parse_decimal, parse_uint, wide};
pub use named::NamedFunction;

type Lowered = Result<Node, CompileError>;

/// Lowers expressions that will be evaluated on the same rows.
pub(crate) struct Lowering<'a> {
    scope: &'a Scope<'a>,
    depth: usize,
    /// The deepest level that the current expression reads.
    level: usize,
    /// The deepest field that any of the expressions reads, with its level.
    deepest: (&'a str, usize),
    /// Whether `_arrival`, `_stream` and `_file` exist.
    has_record: bool,
    /// How text is read as a time, including the zone of a time that has no offset.
    times: TimeFormat,
    /// The parameters of the named expression whose body is being lowered.
    parameters: &'a [(String, Type)],
    extent: named::Extent,
    /// The memory that the kernels so far need, such as for their regexes.
    prepared_bytes: usize,
    /// It is set only in a field, where an aggregate runs over one of the record's arrays.
    arrays: Option<across::Arrays<'a>>,
    /// It is set while a measure is lowered, outside its aggregates.
    formula: Option<&'a Formula<'a>>,
}

impl<'a> Lowering<'a> {
    pub fn new(scope: &'a Scope<'a>) -> Self {
        Self {
            scope,
            depth: 0,
            level: 0,
            deepest: ("", 0),
            has_record: true,
            times: TimeFormat::default(),
            parameters: &[],
            extent: named::Extent::default(),
            prepared_bytes: 0,
            arrays: None,
            formula: None,
        }
    }

    pub fn without_record(self) -> Self {
        Self { has_record: false, ..self }
    }

    pub fn reading_times_as(self, times: TimeFormat) -> Self {
        Self { times, ..self }
    }

    pub fn of_formula(self, formula: &'a Formula<'a>) -> Self {
        Self { formula: Some(formula), ..self }
    }

    pub fn expression(&mut self, sql: &ast::Expr) -> Result<Expr, CompileError> {
        self.level = 0;
        Ok(Expr { node: self.node(sql)?, level: self.level })
    }

    pub fn filter(&mut self, sql: &ast::Expr) -> Result<Expr, CompileError> {
        let Expr { node, level } = self.expression(sql)?;
        Ok(Expr { node: typing::expect(Type::Bool, "FILTER", node)?, level })
    }

    fn node(&mut self, sql: &ast::Expr) -> Lowered {
        if self.depth == DEPTH_MAX {
            return Err(CompileError::too_deep());
        }
        self.depth += 1;
        self.extent.depth = self.extent.depth.max(self.depth);
        let node = match self.formula {
            None => self.dispatch(sql),
            Some(formula) => {
                formula.total(sql).unwrap_or_else(|| self.dispatch(sql).map(wide::widen))
            }
        };
        self.depth -= 1;
        node
    }

    fn nodes<'s>(
        &mut self,
        list: impl IntoIterator<Item = &'s ast::Expr>,
    ) -> Result<Vec<Node>, CompileError> {
        list.into_iter().map(|sql| self.node(sql)).collect()
    }

    fn dispatch(&mut self, sql: &ast::Expr) -> Lowered {
        use ast::Expr as Sql;
        let node = match sql {
            Sql::Nested(inner) => self.node(inner)?,
            Sql::Identifier(name) => self.field(name)?,
            Sql::Value(value) => literal(&value.value)?,
            Sql::TypedString(typed) => typing::fit_time(literal(&typed.value.value)?, &self.times)?,
            Sql::UnaryOp { op, expr } => unary(op, self.node(expr)?)?,
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Sql::IsNull(operand) | Sql::IsNotNull(operand) => {
                Node::new(Type::Bool, Kind::IsNull(Box::new(self.node(operand)?)))
            }
            Sql::IsTrue(operand) | Sql::IsNotTrue(operand) => self.is(operand, true)?,
            Sql::IsFalse(operand) | Sql::IsNotFalse(operand) => self.is(operand, false)?,
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                typing::comparing(
                    [self.node(left)?, self.node(right)?],
                    &self.times,
                    Kind::IsDistinct,
                )?
            }
            Sql::Between { expr, low, high, .. } => {
                let operands = [self.node(expr)?, self.node(low)?, self.node(high)?];
                typing::comparing(operands, &self.times, Kind::Between)?
            }
            Sql::In { expr, target: InTarget::List(list), .. } => {
                typing::in_list(self.node(expr)?, self.nodes(list)?, &self.times)?
            }
            Sql::Like { expr, pattern, escape_char, .. } => {
                let escape = escape_char.as_ref().map(|escape| self.node(escape)).transpose()?;
                typing::like(self.node(expr)?, self.node(pattern)?, escape)?
            }
            Sql::ILike { expr, pattern, escape_char, .. } => {
                let escape = escape_char.as_ref().map(|escape| self.node(escape)).transpose()?;
                kernels::like_in_any_case(self.node(expr)?, self.node(pattern)?, escape)?
            }
            Sql::Interval(_) => return Err(kernels::misplaced_interval()),
            Sql::Case { operand, conditions, else_result, .. } => typing::case(
                operand.as_ref().map(|operand| self.node(operand)).transpose()?,
                self.nodes(conditions.iter().map(|branch| &branch.condition))?,
                self.nodes(conditions.iter().map(|branch| &branch.result))?,
                else_result.as_ref().map_or(Ok(Node::NULL), |result| self.node(result))?,
                &self.times,
            )?,
            Sql::Cast { kind, expr, data_type, format: None } => {
                let rules = if *kind == CastKind::TryCast { Rules::TryCast } else { Rules::Cast };
                typing::cast(self.node(expr)?, type_name::cast_to(data_type, rules, &self.times)?)?
            }
            Sql::Function(function) => self.call(Call::new(function)?)?,
            _ => return Err(CompileError::unsupported()),
        };
        Ok(if is_negated(sql) { not(node) } else { node })
    }

    fn field(&mut self, ident: &ast::Ident) -> Lowered {
        if let Some(index) = self.parameters.iter().position(|(name, _)| *name == ident.value) {
            return Ok(Node::new(self.parameters[index].1, Kind::Parameter(index)));
        }
        let Some((name, column)) = self.scope.fields.iter().find(|(name, _)| *name == ident.value)
        else {
            return match ident.value.as_str() {
                _ if !self.has_record => Err(self.unknown_field(ident)),
                "_arrival" => Ok(Node::new(Type::Time, Kind::Arrival)),
                "_stream" => Ok(Node::new(Type::String, Kind::Stream)),
                "_file" => Ok(Node::new(Type::String, Kind::File)),
                "_record" => Err(CompileError::new("`_record` has no value of its own")
                    .with_help("it is only for the measure `count(DISTINCT _record)`")),
                _ => Err(self.unknown_field(ident)),
            };
        };
        if self.is_beside_elements(column) {
            return Ok(Node::new(column.ty, Kind::Column(*column)));
        }
        let (other, other_level) = self.deepest;
        if self.scope.layout.sees(column.level, other_level) {
            self.deepest = (name, column.level);
        } else if !self.scope.layout.sees(other_level, column.level) {
            return Err(CompileError::new(format!(
                "`{other}` and `{name}` lie in different arrays"
            ))
            .with_help("an expression reads one array's elements, and what contains them"));
        }
        self.level = self.level.max(column.level);
        Ok(Node::new(column.ty, Kind::Column(*column)))
    }

    fn unknown_field(&self, ident: &ast::Ident) -> CompileError {
        const LISTED_MAX: usize = 20;
        let name = &ident.value;
        if let Some(formula) = self.formula {
            return formula.unknown_name(name);
        }
        let parameters = self.parameters.iter().map(|(name, _)| name.as_str());
        let fields = self.scope.fields.iter().map(|(name, _)| name.as_str()).chain(parameters);
        let built_in = ["_arrival", "_stream", "_file"].into_iter().filter(|_| self.has_record);
        let known: Vec<&str> = fields.chain(built_in).collect();
        let help = match nearest(name, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if ident.quote_style.is_some() || known.len() > LISTED_MAX => {
                format!("if it is text, put it in single quotes: '{name}'")
            }
            None => format!("the fields known here are {}", known.join(", ")),
        };
        CompileError::new(format!("unknown field `{name}`")).with_help(help)
    }

    fn is(&mut self, operand: &ast::Expr, truth: bool) -> Lowered {
        let operand = typing::expect(Type::Bool, "IS TRUE or IS FALSE", self.node(operand)?)?;
        let operands = [operand, Node::literal(Type::Bool, Scalar::Bool(truth))];
        Ok(not(typing::comparing(operands, &self.times, Kind::IsDistinct)?))
    }

    fn binary(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr) -> Lowered {
        use BinaryOperator as Op;
        if matches!(op, Op::And | Op::Or | Op::StringConcat) {
            return self.chain(left, op, right);
        }
        match (kernels::as_interval(left), op, kernels::as_interval(right)) {
            (None, Op::Plus, Some(interval)) => return self.shifted(left, 1, interval),
            (None, Op::Minus, Some(interval)) => return self.shifted(left, -1, interval),
            (Some(interval), Op::Plus, None) => return self.shifted(right, 1, interval),
            _ => {}
        }
        let operands = [self.node(left)?, self.node(right)?];
        let comparison = match op {
            Op::Modulo => return kernels::remainder(operands),
            Op::DuckIntegerDivide => return kernels::quotient(operands),
            Op::Plus => return typing::arithmetic(Operator::Add, operands),
            Op::Minus => return typing::arithmetic(Operator::Subtract, operands),
            Op::Multiply => return typing::arithmetic(Operator::Multiply, operands),
            Op::Divide => return typing::arithmetic(Operator::Divide, operands),
            Op::Eq => Comparison::Equal,
            Op::NotEq => Comparison::NotEqual,
            Op::Lt => Comparison::Less,
            Op::LtEq => Comparison::LessOrEqual,
            Op::Gt => Comparison::Greater,
            Op::GtEq => Comparison::GreaterOrEqual,
            _ => return Err(CompileError::unsupported()),
        };
        typing::comparing(operands, &self.times, |operands| Kind::Compare(comparison, operands))
    }

    /// Flattens a run of one operator, so that its length costs no depth.
    fn chain(&mut self, left: &ast::Expr, operator: &BinaryOperator, right: &ast::Expr) -> Lowered {
        let mut operands = Vec::new();
        let mut pending = vec![right, left];
        while let Some(next) = pending.pop() {
            match next {
                ast::Expr::BinaryOp { left, op, right } if op == operator => {
                    pending.extend([&**right, &**left]);
                }
                ast::Expr::Nested(inner) => pending.push(inner),
                _ if *operator == BinaryOperator::StringConcat => {
                    operands.push(typing::fit(self.node(next)?, Type::String)?);
                }
                _ => operands.push(typing::expect(Type::Bool, operator, self.node(next)?)?),
            }
        }
        Ok(match operator {
            BinaryOperator::And => Node::new(Type::Bool, Kind::And(operands)),
            BinaryOperator::Or => Node::new(Type::Bool, Kind::Or(operands)),
            _ => Node::new(Type::String, Kind::Concat(operands)),
        })
    }

    fn call(&mut self, call: Call) -> Lowered {
        if let Some(function) = self.scope.functions.iter().find(|known| known.name == call.name) {
            return self.apply(function, call);
        }
        if let Some(aggregate) = self.across(&call)? {
            return Ok(aggregate);
        }
        let Some(&(name, definition)) = FUNCTIONS.iter().find(|(name, _)| *name == call.name)
        else {
            let aggregate = self.formula.and_then(|_| Formula::unknown_aggregate(&call));
            return Err(
                aggregate.unwrap_or_else(|| unknown_function(&call.name, self.scope.functions))
            );
        };
        call.check_is_scalar()?;
        match definition {
            Definition::Lookup => {
                let [Some(target), Some(key)] = call.arguments[..] else {
                    return Err(lookup::misuse());
                };
                self.extent.reads_lookup = true;
                lookup::node(self.scope.lookups, target, self.node(key)?)
            }
            Definition::Coalesce => {
                typing::coalesce(self.nodes(call.arguments.into_iter().flatten())?, &self.times)
            }
            Definition::NullIf => {
                typing::null_if(self.nodes(call.arguments.into_iter().flatten())?, &self.times)
            }
            Definition::Computed(..) => {
                let arguments = self.nodes(call.arguments.into_iter().flatten())?;
                self.computed(name, arguments)
            }
        }
    }
}

fn is_negated(sql: &ast::Expr) -> bool {
    use ast::Expr::*;
    match sql {
        Between { negated, .. } | In { negated, .. } | Like { negated, .. } => *negated,
        ILike { negated, .. } => *negated,
        IsNotNull(_) | IsNotTrue(_) | IsNotFalse(_) | IsNotDistinctFrom(..) => true,
        _ => false,
    }
}

fn not(condition: Node) -> Node {
    Node::new(Type::Bool, Kind::Not(Box::new(condition)))
}

fn unary(operator: &UnaryOperator, operand: Node) -> Lowered {
    let zero = Node::literal(Type::Uint, Scalar::Integer(0));
    match (operator, &operand.kind) {
        (UnaryOperator::Not, _) => Ok(not(typing::expect(Type::Bool, "NOT", operand)?)),
        (UnaryOperator::Minus, Kind::Literal(Scalar::Integer(number))) => {
            Ok(Node::literal(Type::Int, Scalar::Integer(-number)))
        }
        (UnaryOperator::Minus, Kind::Literal(Scalar::Decimal(number))) => {
            Ok(Node::literal(Type::Decimal, Scalar::Decimal(crate::Decimal(-number.0))))
        }
        (UnaryOperator::Minus, _) => typing::arithmetic(Operator::Subtract, [zero, operand]),
        (UnaryOperator::Plus, _) => typing::arithmetic(Operator::Add, [zero, operand]),
        _ => Err(CompileError::unsupported()),
    }
}

fn literal(value: &ast::Value) -> Lowered {
    Ok(match value {
        ast::Value::Null => Node::NULL,
        ast::Value::Boolean(truth) => Node::literal(Type::Bool, Scalar::Bool(*truth)),
        ast::Value::SingleQuotedString(text) => {
            Node::literal(Type::String, Scalar::Text(text.as_str().into()))
        }
        ast::Value::Number(text, _) => {
            let digits = text.as_bytes();
            let whole = parse_uint(digits).filter(|_| digits.iter().all(u8::is_ascii_digit));
            match (whole, parse_decimal(digits)) {
                (Some(number), _) => Node::literal(Type::Uint, Scalar::Integer(number.into())),
                (_, Some(number)) => Node::literal(Type::Decimal, Scalar::Decimal(number)),
                _ => {
                    return Err(CompileError::new(format!("`{text}` is not a number below 10^20")));
                }
            }
        }
        _ => return Err(CompileError::unsupported()),
    })
}

fn unknown_function(name: &str, declared: &[NamedFunction]) -> CompileError {
    if Function::from_name(name).is_some() {
        return CompileError::new(format!(
            "`{name}` can only be in a measure or a field's `expr`, outside any other aggregate"
        ));
    }
    let declared = declared.iter().map(|function| function.name.as_str());
    let help = match nearest(name, FUNCTIONS.iter().map(|(name, _)| *name).chain(declared)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("the functions are CAST, TRY_CAST, {}", functions::listed()),
    };
    CompileError::new(format!("unknown function `{name}`")).with_help(help)
}
