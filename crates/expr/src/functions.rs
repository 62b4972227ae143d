//! The table of SQL functions: each one's name, types and implementation.

use std::cmp::Ordering;

use crate::Type;
use crate::eval::{Evaluated, Evaluator};
use crate::tree::{Node, Scalar};

/// Every function that an expression may call, in the order that error messages list them.
///
/// Names are in lower case. Rollup ids hash them, so a name never changes.
pub(crate) const FUNCTIONS: &[(&str, Definition)] = &[
    ("coalesce", Definition::Computed(Signature::OneOfArguments, coalesce)),
    ("nullif", Definition::Computed(Signature::FirstOfComparablePair, null_if)),
    ("lookup", Definition::Lookup),
    ("lower", Definition::Computed(Signature::Fixed(&[Type::String], Type::String), lower)),
    ("upper", Definition::Computed(Signature::Fixed(&[Type::String], Type::String), upper)),
];

#[derive(Clone, Copy)]
pub(crate) enum Definition {
    /// A function of its arguments' values.
    Computed(Signature, Implementation),
    /// `LOOKUP`, whose first argument names a table's column and is not a value.
    Lookup,
}

/// The types that a function takes and gives.
#[derive(Clone, Copy)]
pub(crate) enum Signature {
    /// Takes one argument of each listed type, and gives the last type.
    Fixed(&'static [Type], Type),
    /// Takes one or more arguments that share a type, and gives that type.
    OneOfArguments,
    /// Takes two arguments that can be compared, and gives the type of the first.
    FirstOfComparablePair,
}

/// Computes a call on one row. The arguments fit the signature, but any of them may be NULL.
/// They are not evaluated yet, so a function can skip those that it does not need.
pub(crate) type Implementation = for<'a> fn(&mut Evaluator<'a, '_>, &'a [Node]) -> Evaluated<'a>;

/// The functions' names as error messages list them: "A, B and C".
pub(crate) fn listed() -> String {
    let names: Vec<_> = FUNCTIONS.iter().map(|(name, _)| name.to_uppercase()).collect();
    let (last, others) = names.split_last().expect("the table is not empty");
    format!("{} and {last}", others.join(", "))
}

fn coalesce<'a>(row: &mut Evaluator<'a, '_>, arguments: &'a [Node]) -> Evaluated<'a> {
    for argument in arguments {
        let value = row.value(argument)?;
        if !value.is_null() {
            return Ok(value);
        }
    }
    Ok(Scalar::Null)
}

fn null_if<'a>(row: &mut Evaluator<'a, '_>, arguments: &'a [Node]) -> Evaluated<'a> {
    let value = row.value(&arguments[0])?;
    let is_equal = row.order(value, &arguments[1])? == Some(Ordering::Equal);
    Ok(if is_equal { Scalar::Null } else { value })
}

fn lower<'a>(row: &mut Evaluator<'a, '_>, arguments: &'a [Node]) -> Evaluated<'a> {
    row.map_text(&arguments[0], |text, out| {
        if !text.is_ascii() {
            // Each character is mapped by itself, so texts that differ only in case become equal.
            return out.extend(text.chars().flat_map(char::to_lowercase));
        }
        out.push_str(text);
        out.make_ascii_lowercase();
    })
}

fn upper<'a>(row: &mut Evaluator<'a, '_>, arguments: &'a [Node]) -> Evaluated<'a> {
    row.map_text(&arguments[0], |text, out| {
        if !text.is_ascii() {
            return out.extend(text.chars().flat_map(char::to_uppercase));
        }
        out.push_str(text);
        out.make_ascii_uppercase();
    })
}
