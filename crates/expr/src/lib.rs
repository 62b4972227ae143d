//! Values, columns, and SQL expressions over them.

mod batch;
mod value;

pub use batch::{Batch, Column, Layout, Rows};
pub use value::{Decimal, Nanos, Type, Value};
