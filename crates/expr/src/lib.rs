//! Values, columns, and SQL expressions over them.

mod batch;
mod decimal;
mod number;
mod time;
mod value;

pub use batch::{Batch, Column, Layout, Rows};
pub use decimal::Decimal;
pub use number::{parse_bool, parse_decimal, parse_int, parse_uint};
pub use time::{TimeFormat, format_time};
pub use value::{Nanos, Type, Value};
