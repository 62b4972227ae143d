//! The table of SQL functions: each one's name, types and implementation.

use crate::Type;
use crate::kernel::{Arguments, Computed, Nulls, Output};
use crate::tree::Scalar;

/// Every function that an expression may call, in the order that error messages list them.
///
/// Names are in lower case. Rollup ids hash them, so a name never changes.
pub(crate) const FUNCTIONS: &[(&str, Definition)] = &[
    ("coalesce", Definition::Coalesce),
    ("nullif", Definition::NullIf),
    ("lookup", Definition::Lookup),
    ("lower", Definition::Computed(&[Type::String], Type::String, Nulls::Strict, lower)),
    ("upper", Definition::Computed(&[Type::String], Type::String, Nulls::Strict, upper)),
    ("trim", Definition::Computed(&[Type::String], Type::String, Nulls::Strict, trim)),
];

#[derive(Clone, Copy)]
pub(crate) enum Definition {
    /// A function of its arguments' values.
    Computed(&'static [Type], Type, Nulls, fn(Arguments, &mut String) -> Computed),
    /// `COALESCE`, which evaluates only the arguments that it needs.
    Coalesce,
    /// `NULLIF`, which compares its arguments as `=` does.
    NullIf,
    /// `LOOKUP`, whose first argument names a table's column and is not a value.
    Lookup,
}

/// The functions' names as error messages list them: "A, B and C".
pub(crate) fn listed() -> String {
    let names: Vec<_> = FUNCTIONS.iter().map(|(name, _)| name.to_uppercase()).collect();
    let (last, others) = names.split_last().expect("the table is not empty");
    format!("{} and {last}", others.join(", "))
}

fn lower(arguments: Arguments, out: &mut String) -> Computed {
    let [Scalar::Text(text)] = arguments else { return Ok(Scalar::Null) };
    out.extend(text.chars().flat_map(char::to_lowercase));
    Ok(Scalar::Text(Output::Written))
}

fn upper(arguments: Arguments, out: &mut String) -> Computed {
    let [Scalar::Text(text)] = arguments else { return Ok(Scalar::Null) };
    out.extend(text.chars().flat_map(char::to_uppercase));
    Ok(Scalar::Text(Output::Written))
}

fn trim(arguments: Arguments, _: &mut String) -> Computed {
    let [Scalar::Text(text)] = arguments else { return Ok(Scalar::Null) };
    let start = text.len() - text.trim_start().len();
    Ok(Scalar::Text(Output::Part { start, end: start + text.trim().len() }))
}
