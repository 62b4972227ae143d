//! Builds nodes from their operands, checking types and adding the conversions that they imply.

use std::cmp::Ordering;
use std::fmt::Display;

use super::CompileError;
use crate::eval::{self, like};
use crate::tree::{Cast, Kind, Node, Operator, Rules, Scalar};
use crate::{TimeFormat, Type};

/// Checks that an operand has the type `ty`. `user` names the operator or function in the error.
pub(super) fn expect(ty: Type, user: impl Display, node: Node) -> Result<Node, CompileError> {
    let found = node.ty.unwrap_or(ty);
    if found == ty {
        return Ok(Node::new(ty, node.kind));
    }
    let help = match ty {
        Type::Bool => "write a condition, such as `x = 1` or `x IS NOT NULL`".to_owned(),
        _ => format!("convert it with `CAST(x AS {ty})`"),
    };
    Err(CompileError::new(format!("{user} takes {ty}, not {found}")).with_help(help))
}

/// A conversion that SQL implies.
pub(super) fn fit(node: Node, to: Type) -> Result<Node, CompileError> {
    cast(node, Cast { to, rules: Rules::Fit, digits: None, format: TimeFormat::default() })
}

/// The conversion that SQL implies for text that stands for a time.
pub(super) fn fit_time(node: Node, times: &TimeFormat) -> Result<Node, CompileError> {
    cast(node, Cast { to: Type::Time, rules: Rules::Fit, digits: None, format: times.clone() })
}

/// Builds a cast. A literal is converted now, so that a bad one fails before any record comes.
pub(crate) fn cast(node: Node, cast: Cast) -> Result<Node, CompileError> {
    let to = cast.to;
    let Some(from) = node.ty else { return Ok(Node::new(to, node.kind)) };
    let refused = || CompileError::new(format!("cannot convert {from} to {to}"));
    match (from, to) {
        // A computed `int` may still lie outside 64 bits, and TRY_CAST must notice.
        (Type::Int, Type::Int) if cast.rules == Rules::TryCast => {}
        _ if from == to && cast.digits.is_none() => return Ok(node),
        (_, Type::String) => {}
        (Type::Time, _) | (Type::Bool, Type::Time) => return Err(refused()),
        (Type::Bool, _) if cast.rules == Rules::Fit => {
            return Err(refused().with_help(format!("for 1 and 0, write `CAST(x AS {to})`")));
        }
        _ => {}
    }
    let is_literal = matches!(node.kind, Kind::Literal(_));
    let node = Node::new(to, Kind::Cast(Box::new(node), Box::new(cast)));
    if !is_literal {
        return Ok(node);
    }
    let literal = eval::constant(&node).map_err(|error| CompileError {
        message: error.to_string(),
        help: (to == Type::Time).then(|| "times look like '2026-01-05T12:00:00Z'".to_owned()),
    })?;
    Ok(Node::literal(to, literal))
}

/// The type that holds the values of both types, if there is one.
fn wider(left: Type, right: Type) -> Option<Type> {
    match (left, right) {
        _ if left == right => Some(left),
        _ if !left.is_number() || !right.is_number() => None,
        (Type::Decimal, _) | (_, Type::Decimal) => Some(Type::Decimal),
        _ => Some(Type::Int),
    }
}

/// The type that the nodes share. Beside a time, string literals are read as times.
fn common_type(
    nodes: &mut [Node],
    times: &TimeFormat,
    mismatch: impl Fn(Type, Type) -> String,
) -> Result<Option<Type>, CompileError> {
    let has_time = nodes.iter().any(|node| node.ty == Some(Type::Time));
    let mut common = None;
    for node in nodes {
        if has_time && matches!(node.kind, Kind::Literal(Scalar::Text(_))) {
            *node = fit_time(node.clone(), times)?;
        }
        let Some(ty) = node.ty else { continue };
        let so_far = common.unwrap_or(ty);
        common = Some(wider(so_far, ty).ok_or_else(|| {
            CompileError::new(mismatch(so_far, ty)).with_help(
                "text and times go in single quotes and numbers do not; CAST converts a field",
            )
        })?);
    }
    Ok(common)
}

fn check_comparable(nodes: &mut [Node], times: &TimeFormat) -> Result<(), CompileError> {
    common_type(nodes, times, |left, right| format!("cannot compare {left} with {right}")).map(drop)
}

/// Brings the possible results of `user` to one type.
pub(super) fn unify(
    user: &str,
    nodes: &mut [Node],
    times: &TimeFormat,
) -> Result<Option<Type>, CompileError> {
    let ty = common_type(nodes, times, |left, right| {
        format!("{user} cannot give both {left} and {right}")
    })?;
    if ty == Some(Type::Decimal) {
        for node in nodes {
            *node = fit(std::mem::replace(node, Node::NULL), Type::Decimal)?;
        }
    }
    Ok(ty)
}

/// A condition that compares its operands with one another.
pub(crate) fn comparing<const N: usize>(
    mut operands: [Node; N],
    times: &TimeFormat,
    kind: impl FnOnce(Box<[Node; N]>) -> Kind,
) -> Result<Node, CompileError> {
    check_comparable(&mut operands, times)?;
    Ok(Node::new(Type::Bool, kind(Box::new(operands))))
}

pub(super) fn coalesce(mut operands: Vec<Node>, times: &TimeFormat) -> Result<Node, CompileError> {
    if operands.is_empty() {
        return Err(CompileError::new("COALESCE takes at least one argument"));
    }
    let ty = unify("COALESCE", &mut operands, times)?;
    Ok(Node { ty, kind: Kind::Coalesce(operands) })
}

pub(super) fn null_if(operands: Vec<Node>, times: &TimeFormat) -> Result<Node, CompileError> {
    let mut operands = <[Node; 2]>::try_from(operands)
        .map_err(|_| CompileError::new("NULLIF takes two arguments"))?;
    check_comparable(&mut operands, times)?;
    Ok(Node { ty: operands[0].ty, kind: Kind::NullIf(Box::new(operands)) })
}

pub(super) fn in_list(
    operand: Node,
    mut items: Vec<Node>,
    times: &TimeFormat,
) -> Result<Node, CompileError> {
    items.insert(0, operand);
    check_comparable(&mut items, times)?;
    let operand = Box::new(items.remove(0));
    let (mut literals, mut others) = (Vec::new(), Vec::new());
    for item in items {
        match item.kind {
            Kind::Literal(literal) if !literal.is_null() => literals.push(literal),
            _ => others.push(item),
        }
    }
    literals.sort_by(|left, right| left.view().compare(right.view()).unwrap_or(Ordering::Equal));
    literals.dedup();
    Ok(Node::new(Type::Bool, Kind::In { operand, literals, others }))
}

pub(super) fn like(text: Node, pattern: Node, escape: Option<Node>) -> Result<Node, CompileError> {
    let escape = match escape.map(|node| node.kind) {
        None => None,
        Some(Kind::Literal(Scalar::Text(text))) if text.len() == 1 => Some(text.as_bytes()[0]),
        Some(_) => return Err(CompileError::new("ESCAPE takes one ASCII character in quotes")),
    };
    if let Kind::Literal(Scalar::Text(pattern)) = &pattern.kind {
        like::matches("", pattern, escape).map_err(|error| CompileError::new(error.to_string()))?;
    }
    let operands = [expect(Type::String, "LIKE", text)?, expect(Type::String, "LIKE", pattern)?];
    Ok(Node::new(Type::Bool, Kind::Like { operands: Box::new(operands), escape }))
}

pub(super) fn arithmetic(operator: Operator, operands: [Node; 2]) -> Result<Node, CompileError> {
    let narrowest = match operator {
        Operator::Add | Operator::Multiply => Type::Uint,
        Operator::Subtract => Type::Int,
        Operator::Divide => Type::Decimal,
    };
    let ty = number_type(operator.symbol(), narrowest, &operands)?;
    Ok(Node::new(ty, Kind::Arithmetic(operator, Box::new(operands))))
}

/// The type of an operator's result: `ty`, or a wider one that an operand has.
pub(super) fn number_type(
    symbol: &str,
    mut ty: Type,
    operands: &[Node],
) -> Result<Type, CompileError> {
    for found in operands.iter().filter_map(|operand| operand.ty) {
        ty = wider(ty, found).ok_or_else(|| {
            let error = CompileError::new(format!("`{symbol}` takes numbers, not {found}"));
            match found {
                Type::String => error.with_help("`||` joins text, and CAST makes it a number"),
                Type::Time => error.with_help(
                    "write `ts + INTERVAL '5 minutes'`, or `date_diff('second', earlier, later)`",
                ),
                _ => error,
            }
        })?;
    }
    Ok(ty)
}

pub(super) fn case(
    mut operand: Option<Node>,
    mut tests: Vec<Node>,
    mut results: Vec<Node>,
    otherwise: Node,
    times: &TimeFormat,
) -> Result<Node, CompileError> {
    if let Some(subject) = operand {
        tests.insert(0, subject);
        check_comparable(&mut tests, times)?;
        operand = Some(tests.remove(0));
    } else {
        let conditions = tests.into_iter().map(|test| expect(Type::Bool, "WHEN", test));
        tests = conditions.collect::<Result<_, _>>()?;
    }
    results.push(otherwise);
    let ty = unify("CASE", &mut results, times)?;
    let otherwise = Box::new(results.remove(tests.len()));
    let branches = tests.into_iter().zip(results).map(Into::into).collect();
    Ok(Node { ty, kind: Kind::Case { operand: operand.map(Box::new), branches, otherwise } })
}
