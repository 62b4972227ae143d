//! The canonical text of an expression, as `(operator operand ...)`.
//!
//! Stored ids hash this text, so it is part of the stored format: add to it, but never change it.

use crate::tree::{Cast, Kind, Literal, Node, Rules, Scalar};
use crate::{Column, Type};

pub(crate) fn of_node(node: &Node, describe: &dyn Fn(&Column) -> String) -> String {
    let call = |operator: &str, operands: &[Node]| {
        list(operator, operands.iter().map(|operand| of_node(operand, describe)))
    };
    let of = |operand: &Node| of_node(operand, describe);
    match &node.kind {
        Kind::Literal(literal) => of_literal(literal),
        Kind::Column(column) => format!("\"{}\"", describe(column).replace('"', "\"\"")),
        Kind::Arrival => "_arrival".to_owned(),
        Kind::Stream => "_stream".to_owned(),
        Kind::File => "_file".to_owned(),
        Kind::Serial(_, node) => list("serial", node.as_deref().map(of)),
        Kind::Not(operand) => list("not", [of(operand)]),
        Kind::And(operands) => call("and", operands),
        Kind::Or(operands) => call("or", operands),
        Kind::IsNull(operand) => list("is-null", [of(operand)]),
        Kind::Compare(comparison, operands) => call(comparison.symbol(), &**operands),
        Kind::IsDistinct(operands) => call("is-distinct", &**operands),
        Kind::Between(operands) => call("between", &**operands),
        Kind::In { operand, literals, others } => {
            let items = literals.iter().map(of_literal).chain(others.iter().map(of));
            list("in", [of(operand)].into_iter().chain(items))
        }
        Kind::Like { operands, escape: None } => call("like", &**operands),
        Kind::Like { operands, escape: Some(byte) } => call(&format!("like:{byte}"), &**operands),
        Kind::Arithmetic(operator, operands) => call(operator.symbol(), &**operands),
        Kind::Concat(operands) => call("||", operands),
        Kind::Case { operand, branches, otherwise } => {
            let branches = branches.iter().map(|branch| call("when", branch));
            list(
                "case",
                operand.as_deref().map(of).into_iter().chain(branches).chain([of(otherwise)]),
            )
        }
        Kind::Coalesce(operands) => call("coalesce", operands),
        Kind::NullIf(operands) => call("nullif", &**operands),
        Kind::Apply(body, arguments) => call(&body.meaning, arguments),
        Kind::Parameter(index) => format!("${index}"),
        Kind::Call { name, arguments, .. } => call(name, arguments),
        Kind::Cast(operand, cast) => list(&of_cast(cast), [of(operand)]),
        Kind::Lookup(key, probe) => list(&probe.meaning, [of(key)]),
        Kind::Across(across) => {
            let filter = list("filter", across.conditions.iter().map(|it| of(&it.node)));
            list(&across.meaning, across.arguments.iter().map(of).chain([filter]))
        }
        Kind::Outer(node) => list("outer", [of(node)]),
        Kind::Shared { node, .. } => of(node),
    }
}

fn list(operator: &str, operands: impl IntoIterator<Item = String>) -> String {
    operands.into_iter().fold(format!("({operator}"), |text, operand| text + " " + &operand) + ")"
}

fn of_literal(literal: &Literal) -> String {
    match literal {
        Scalar::Null => "null".to_owned(),
        Scalar::Integer(number) => number.to_string(),
        Scalar::Decimal(number) => format!("{number}d"),
        Scalar::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Scalar::Bool(truth) => truth.to_string(),
        Scalar::Time(time) => format!("{time}ns"),
    }
}

fn of_cast(cast: &Cast) -> String {
    let rules = match cast.rules {
        Rules::Fit => "fit",
        Rules::Cast => "cast",
        Rules::TryCast => "try-cast",
    };
    match (cast.to, cast.digits) {
        (Type::Time, _) => format!("{rules}:time {}", cast.format.meaning()),
        (to, Some((precision, places))) => format!("{rules}:{to}:{precision}:{places}"),
        (to, None) => format!("{rules}:{to}"),
    }
}

/// Text that is the same for nodes of one stream that always give the same results. Columns stand
/// in it by their places, so it is never stored.
pub(crate) fn within_stream(node: &Node) -> String {
    let text = of_node(node, &|column| format!("{}:{}", column.level, column.word));
    format!("{:?} {text}", node.ty)
}
