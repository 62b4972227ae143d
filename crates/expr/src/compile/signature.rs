//! Checks a call's arguments against what its function takes.

use super::{CompileError, typing};
use crate::functions::{Gives, Signature, Takes};
use crate::tree::{Kind, Node, Scalar};
use crate::{TimeFormat, Type};

impl Signature {
    /// Checks what can be checked without changing the arguments, so that a call can try the next
    /// function of the same `name`.
    pub(super) fn check(&self, name: &str, arguments: &[Node]) -> Result<(), CompileError> {
        let most = if self.is_repeated { usize::MAX } else { self.takes.len() };
        check_count(name, arguments.len(), self.takes.len() - self.optional, most)?;
        for (index, argument) in arguments.iter().enumerate() {
            let is = |wanted: &[Type]| argument.ty.is_none_or(|ty| wanted.contains(&ty));
            let (wanted, cast_to) = match self.takes_at(index) {
                Takes::Text if !is(&[Type::String]) => ("string", Type::String),
                Takes::Integer if !is(&[Type::Uint, Type::Int]) => ("an integer", Type::Int),
                Takes::Number if !argument.ty.is_none_or(Type::is_number) => {
                    ("a number", Type::Decimal)
                }
                Takes::Time if !is(&[Type::Time]) && !is_quoted(argument) => ("time", Type::Time),
                Takes::Quoted if !is_quoted(argument) => {
                    let place = index + 1;
                    let message =
                        format!("argument {place} of {name} must be text in single quotes");
                    return Err(CompileError::new(message)
                        .with_help("it is read once, so it cannot come from a field"));
                }
                _ => continue,
            };
            let found = argument.ty.map_or("NULL", Type::name);
            let place = match self.takes {
                [_] => String::new(),
                _ => format!(" as argument {}", index + 1),
            };
            return Err(CompileError::new(format!("{name} takes {wanted}{place}, not {found}"))
                .with_help(format!("convert it with `CAST(x AS {cast_to})`")));
        }
        Ok(())
    }

    /// Converts checked arguments as their places imply, and gives the type of the result.
    pub(super) fn bind(
        &self,
        name: &str,
        arguments: &mut [Node],
        times: &TimeFormat,
    ) -> Result<Option<Type>, CompileError> {
        for (index, argument) in arguments.iter_mut().enumerate() {
            let node = std::mem::replace(argument, Node::NULL);
            *argument = match self.takes_at(index) {
                Takes::Text | Takes::Any => typing::fit(node, Type::String)?,
                Takes::Time => typing::fit_time(node, times)?,
                Takes::Integer if node.ty.is_none() => typing::fit(node, Type::Int)?,
                _ => node,
            };
        }
        Ok(match self.gives {
            Gives::Fixed(ty) => Some(ty),
            Gives::Chosen(choose) => Some(choose(arguments)),
            Gives::Common if self.is_repeated => typing::unify(name, arguments, times)?,
            Gives::Common => arguments[0].ty,
        })
    }

    fn takes_at(&self, index: usize) -> Takes {
        self.takes[index.min(self.takes.len() - 1)]
    }
}

pub(super) fn is_quoted(node: &Node) -> bool {
    matches!(node.kind, Kind::Literal(Scalar::Text(_)))
}

/// Checks that a call of `name` has from `least` to `most` arguments.
pub(super) fn check_count(
    name: &str,
    count: usize,
    least: usize,
    most: usize,
) -> Result<(), CompileError> {
    let spell = |count: usize| {
        let words = ["no", "one", "two", "three", "four"];
        words.get(count).map_or_else(|| count.to_string(), |word| (*word).to_owned())
    };
    let (wanted, last) = match most - least {
        _ if (least..=most).contains(&count) => return Ok(()),
        _ if most == usize::MAX => (format!("at least {}", spell(least)), least),
        0 => (spell(least), least),
        1 => (format!("{} or {}", spell(least), spell(most)), most),
        _ => (format!("{} to {}", spell(least), spell(most)), most),
    };
    let noun = if last == 1 { "argument" } else { "arguments" };
    Err(CompileError::new(format!("{name} takes {wanted} {noun}")))
}
