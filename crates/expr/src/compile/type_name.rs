//! The names that `CAST` takes for our types.

use sqlparser::ast::DataType;

use super::{CompileError, nearest};
use crate::tree::{Cast, Rules};
use crate::{TimeFormat, Type};

/// The cast to a type as SQL spells it.
pub(super) fn cast_to(
    data_type: &DataType,
    rules: Rules,
    times: &TimeFormat,
) -> Result<Cast, CompileError> {
    let DataType::Custom(name, modifiers) = data_type else {
        return Err(CompileError::unsupported());
    };
    let name = name.to_string();
    let to = type_named(&name)?;
    let sizes: Option<Vec<u32>> =
        modifiers.iter().map(|size| size.to_string().parse().ok()).collect();
    let digits = match (to, sizes.as_deref()) {
        (_, Some([])) => None,
        (Type::Decimal, Some(&[precision @ 1..=38])) => Some((precision, 0)),
        (Type::Decimal, Some(&[precision @ 1..=38, places @ 0..=9])) if places <= precision => {
            Some((precision, places))
        }
        (Type::Decimal, _) => {
            return Err(CompileError::new(format!(
                "`{name}` takes a precision from 1 to 38, of which at most 9 are places"
            )));
        }
        _ => return Err(CompileError::new(format!("`{name}` takes no size here"))),
    };
    Ok(Cast { to, rules, digits, format: times.clone() })
}

fn type_named(name: &str) -> Result<Type, CompileError> {
    let unknown = || CompileError::new(format!("cannot cast to `{name}`"));
    Ok(match name.to_lowercase().as_str() {
        "uint" | "uint64" | "ubigint" | "uinteger" | "unsigned" | "unsigned integer"
        | "bigint unsigned" | "int unsigned" | "integer unsigned" => Type::Uint,
        "int" | "int64" | "int8" | "int4" | "integer" | "bigint" | "smallint" | "tinyint"
        | "signed" | "signed integer" => Type::Int,
        "decimal" | "dec" | "numeric" => Type::Decimal,
        "string" | "text" | "varchar" | "char" | "character varying" => Type::String,
        "bool" | "boolean" => Type::Bool,
        "time"
        | "timestamp"
        | "timestamptz"
        | "datetime"
        | "timestamp with time zone"
        | "timestamp without time zone" => Type::Time,
        "float" | "float4" | "float8" | "float64" | "real" | "double" | "double precision" => {
            return Err(unknown().with_help("numbers are exact here: use `decimal`"));
        }
        _ => {
            return Err(unknown().with_help(match nearest(name, Type::ALL.map(Type::name)) {
                Some(near) => format!("did you mean `{near}`?"),
                None => "the types are uint, int, decimal, string, bool and time".to_owned(),
            }));
        }
    })
}
