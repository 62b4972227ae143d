//! Lowers the calls and the operators that kernels compute.

use sqlparser::ast::{self, DateTimeField};

use super::{Lowered, Lowering, literal};
use crate::compile::{CompileError, typing};
use crate::functions::{
    Definition, FUNCTIONS, Implementation, Setup, interval, number, text::fold_case,
};
use crate::kernel::{Arguments, Computed, Kernel, Nulls};
use crate::tree::{Kind, Node, Scalar};
use crate::{Type, eval};

impl Lowering<'_> {
    /// A call of the first function of this name that the arguments fit.
    pub(super) fn computed(&mut self, name: &'static str, mut arguments: Vec<Node>) -> Lowered {
        let shown = name.to_uppercase();
        let mut first_error = None;
        for (_, definition) in FUNCTIONS.iter().filter(|(known, _)| *known == name) {
            let Definition::Computed(signature, implementation) = *definition else { continue };
            if let Err(error) = signature.check(&shown, &arguments) {
                first_error.get_or_insert(error);
                continue;
            }
            let Some(ty) = signature.bind(&shown, &mut arguments, &self.times)? else {
                return Ok(Node::NULL);
            };
            let kernel = match implementation {
                Implementation::Plain(nulls, compute) => Kernel::new(nulls, compute),
                Implementation::Prepared(prepare) => prepare(&mut Setup {
                    arguments: &arguments,
                    zone: self.times.zone(),
                    prepared_bytes: &mut self.prepared_bytes,
                })?,
            };
            return Ok(Node::new(ty, Kind::Call { name, kernel, arguments }));
        }
        Err(first_error.unwrap_or_else(CompileError::unsupported))
    }

    /// `time + interval`, or `time - interval` if `sign` is -1.
    pub(super) fn shifted(&mut self, time: &ast::Expr, sign: i8, by: &ast::Interval) -> Lowered {
        let time = match self.node(time)? {
            text @ Node { kind: Kind::Literal(Scalar::Text(_)), .. } => {
                typing::fit_time(text, &self.times)?
            }
            other => typing::expect(Type::Time, "adding an INTERVAL", other)?,
        };
        let unit = match &by.leading_field {
            Some(DateTimeField::Custom(unit)) => unit.value.as_str(),
            _ => "",
        };
        let integer = |number: i128| Node::literal(Type::Int, Scalar::Integer(number));
        let (count, text) = match &*by.value {
            ast::Expr::Value(value) => match literal(&value.value)?.kind {
                Kind::Literal(Scalar::Text(text)) => (integer(1), format!("{text} {unit}")),
                _ => (integer(1), format!("{value} {unit}")),
            },
            computed => (self.node(computed)?, format!("1 {unit}")),
        };
        let count = match count.ty {
            Some(Type::Uint) => count,
            _ => typing::expect(Type::Int, "INTERVAL", count)?,
        };
        let parts = interval::parse(text.trim_ascii_end())?;
        let parts = parts.map(|part| integer(i128::from(part) * i128::from(sign)));
        let arguments = [time, count].into_iter().chain(parts).collect();
        let kernel = interval::kernel(self.times.zone().clone());
        Ok(Node::new(Type::Time, Kind::Call { name: "add-interval", kernel, arguments }))
    }
}

/// The interval that an operand is, inside any parentheses.
pub(super) fn as_interval(mut sql: &ast::Expr) -> Option<&ast::Interval> {
    while let ast::Expr::Nested(inner) = sql {
        sql = inner;
    }
    if let ast::Expr::Interval(interval) = sql { Some(interval) } else { None }
}

pub(super) fn misplaced_interval() -> CompileError {
    CompileError::new("an INTERVAL can only be added to a time, or taken from one")
        .with_help("write `ts + INTERVAL '5 minutes'`, or `ts + INTERVAL (n) MINUTE`")
}

pub(super) fn remainder(operands: [Node; 2]) -> Lowered {
    let ty = typing::number_type("%", Type::Uint, &operands)?;
    Ok(strict("%", ty, number::remainder, operands.into()))
}

pub(super) fn quotient(operands: [Node; 2]) -> Lowered {
    let ty = typing::number_type("//", Type::Uint, &operands)?;
    Ok(strict("//", ty, number::quotient, operands.into()))
}

/// `ILIKE`, which is `LIKE` on both texts in lower case.
pub(super) fn like_in_any_case(text: Node, pattern: Node, escape: Option<Node>) -> Lowered {
    if let Some(Node { kind: Kind::Literal(Scalar::Text(escape)), .. }) = &escape
        && escape.contains(char::is_alphabetic)
    {
        return Err(CompileError::new("the ESCAPE character of ILIKE cannot be a letter"));
    }
    let folded = |node: Node| {
        let is_literal = matches!(node.kind, Kind::Literal(_));
        let operand = typing::expect(Type::String, "ILIKE", node)?;
        let call = strict("fold-case", Type::String, fold_case, vec![operand]);
        // A literal pattern stays a literal, which is checked now and matched faster.
        Ok(match is_literal.then(|| eval::constant(&call)) {
            Some(Ok(literal)) => Node::literal(Type::String, literal),
            _ => call,
        })
    };
    typing::like(folded(text)?, folded(pattern)?, escape)
}

fn strict(
    name: &'static str,
    ty: Type,
    compute: fn(Arguments, &mut String) -> Computed,
    arguments: Vec<Node>,
) -> Node {
    Node::new(ty, Kind::Call { name, kernel: Kernel::new(Nulls::Strict, compute), arguments })
}
