//! Chooses a column's type from its values and its name.

use bidtally_expr::{Type, parse_decimal, parse_int, parse_uint};
use bidtally_plan::Limits;

use super::names::{Role, Words};
use super::sample::Column;
use super::times::{self, Spelling};

/// How a field reads a column.
#[derive(Clone, Copy)]
pub struct Reading {
    pub ty: Type,
    pub time_format: Option<&'static str>,
    /// Whether the sample has values that no type can hold, such as objects.
    pub null_on_error: bool,
    pub remark: Option<&'static str>,
    /// Whether the remark asks for a decision.
    pub is_doubtful: bool,
}

impl Reading {
    pub fn plain(ty: Type) -> Self {
        Self { ty, time_format: None, null_on_error: false, remark: None, is_doubtful: false }
    }

    fn text(remark: &'static str) -> Self {
        Self { remark: Some(remark), is_doubtful: true, ..Self::plain(Type::String) }
    }
}

pub fn infer(column: &Column) -> Reading {
    let is_long = |value: &[u8]| value.len() > Limits::default().max_string;
    let null_on_error = column.nested > 0 || !column.all(|value| !is_long(value));
    Reading { null_on_error, ..of_values(column) }
}

fn of_values(column: &Column) -> Reading {
    let role = Words::of(&column.steps).role();
    let numbers = column.share(|value| parse_decimal(value).is_some());
    match role {
        // A string keeps every digit, and still fits when an id gains a letter.
        Role::Id | Role::Currency => return Reading::plain(Type::String),
        // A few bad prices or counts should be rejects, and not cost the column its sum.
        Role::Money if numbers > 50 || column.values.is_empty() => {
            return Reading::plain(Type::Decimal);
        }
        Role::Quantity if numbers > 50 => {
            let is_count = |value: &[u8]| {
                parse_decimal(value).is_none() || value.iter().all(u8::is_ascii_digit)
            };
            return Reading::plain(if column.all(is_count) { Type::Uint } else { Type::Decimal });
        }
        Role::Money | Role::Quantity
            if column.share(|value| value.iter().any(u8::is_ascii_digit)) > 50 =>
        {
            return Reading::text("not summed: its values are not plain numbers");
        }
        _ => {}
    }
    match times::spelling(column) {
        Some(Spelling::Known(time_format)) => {
            return Reading { time_format, ..Reading::plain(Type::Time) };
        }
        Some(Spelling::DayOrMonthFirst) => {
            return Reading::text("day or month first? Make it a time, with a `format`");
        }
        None => {}
    }
    let is_bool =
        |value: &[u8]| value.eq_ignore_ascii_case(b"true") || value.eq_ignore_ascii_case(b"false");
    let is_code = |value: &[u8]| matches!(value, [b'0', b'0'..=b'9', ..]);
    let is_whole = |value: &[u8]| value.iter().all(|byte| b"0123456789+-".contains(byte));
    let is_text = numbers < 100 || (column.is_quoted && role == Role::Other);
    Reading::plain(if column.all(is_bool) {
        Type::Bool
    } else if is_text || !column.all(|value| !is_code(value)) {
        Type::String
    } else if !column.all(is_whole) {
        Type::Decimal
    } else if column.all(|value| parse_uint(value).is_some()) {
        Type::Uint
    } else if column.all(|value| parse_int(value).is_some()) {
        Type::Int
    } else {
        Type::String
    })
}
