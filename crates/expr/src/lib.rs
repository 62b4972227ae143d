//! Values, columns, and SQL expressions over them.

mod across;
mod aggregate;
mod batch;
mod compile;
mod decimal;
mod eval;
mod expr;
mod functions;
mod kernel;
mod lookup;
mod meaning;
mod measure;
mod number;
mod share;
#[cfg(test)]
mod tests;
mod time;
mod tree;
mod value;
mod wide;

pub use aggregate::{Aggregate, Function, TotalType};
pub use batch::{Batch, Column, Effect, Layout, Rows, Selection};
pub use compile::{CompileError, NamedFunction, Scope, nearest};
pub use decimal::Decimal;
pub use eval::{Context, EvalError, Failures, Job, Miss, MissCounts, MissTally, Misses, Scratch};
pub use expr::Expr;
pub use lookup::{
    AGENT_COLUMNS, AgentPart, AgentRule, Database, DatabaseColumn, DatabaseStep, Lookup,
    LookupColumn, LookupKind, LookupTable, RowError,
};
pub use measure::{AggregateCall, MeasureBody, Measures};
pub use number::{parse_bool, parse_decimal, parse_int, parse_uint};
pub use share::share;
pub use time::{TimeFormat, format_time};
pub use value::{Nanos, Type, Value};
