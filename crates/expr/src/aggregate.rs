//! A measure: one aggregate function, its argument and its filter.

use sqlparser::ast;

use crate::compile::{self, Call, Lowering};
use crate::{CompileError, Expr, Scope, nearest};

/// How a measure combines events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `count(*)` or `count(x)`.
    Count,
    /// `sum(x)`.
    Sum,
    /// `min(x)`.
    Min,
    /// `max(x)`.
    Max,
    /// `avg(x)`.
    Avg,
    /// `count(DISTINCT x)`.
    CountDistinct,
    /// `approx_count_distinct(x)`.
    ApproxCountDistinct,
}

impl Function {
    /// Those that SQL calls by their [`name`](Self::name).
    pub(crate) const CALLABLE: [Function; 6] =
        [Self::Count, Self::Sum, Self::Min, Self::Max, Self::Avg, Self::ApproxCountDistinct];

    /// A name that never changes, so stored ids may hash it.
    pub fn name(self) -> &'static str {
        match self {
            Function::Count => "count",
            Function::Sum => "sum",
            Function::Min => "min",
            Function::Max => "max",
            Function::Avg => "avg",
            Function::CountDistinct => "count_distinct",
            Function::ApproxCountDistinct => "approx_count_distinct",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Function> {
        Self::CALLABLE.into_iter().find(|function| function.name() == name)
    }
}

/// A compiled measure. The level of its argument sees that of its filter, or the reverse.
///
/// ```
/// use bidtally_expr::{Aggregate, Function, Layout, Scope, Type};
///
/// let mut layout = Layout::default();
/// let fields = [("price".to_owned(), layout.add_column(0, Type::Uint))];
/// let scope = Scope { layout: &layout, fields: &fields, lookups: &[] };
/// let cost = Aggregate::compile("sum(price / 1000) FILTER (WHERE price > 0)", &scope)?;
/// assert_eq!(cost.function, Function::Sum);
/// assert_eq!(cost.argument.unwrap().ty(), Some(Type::Decimal));
/// # Ok::<(), bidtally_expr::CompileError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Aggregate {
    /// How it combines events.
    pub function: Function,
    /// `None` for `count(*)`. It always has a type.
    pub argument: Option<Expr>,
    /// The condition of `FILTER (WHERE ...)`. Its type is `bool`.
    pub filter: Option<Expr>,
}

impl Aggregate {
    /// Parses a measure, resolves its names and checks its types.
    pub fn compile(sql: &str, scope: &Scope) -> Result<Aggregate, CompileError> {
        compile::with_parsed(sql, |mut parsed| {
            while let ast::Expr::Nested(inner) = parsed {
                parsed = inner;
            }
            let ast::Expr::Function(function) = parsed else {
                return Err(CompileError::new("a measure is one call of an aggregate function")
                    .with_help(
                        "write `count(*)`, or compute inside the call: `sum(price / 1000)`",
                    ));
            };
            let call = Call::new(function)?;
            let function = function_of(&call)?;
            let mut lowering = Lowering::new(scope);
            let argument = match call.arguments[..] {
                [None] if function == Function::Count => None,
                [Some(argument)] => Some(checked(function, lowering.expression(argument)?)?),
                [None] => return Err(CompileError::new("only `count(*)` takes `*`")),
                _ => return Err(CompileError::new(format!("`{}` takes one argument", call.name))),
            };
            let filter = call.filter.map(|filter| lowering.filter(filter)).transpose()?;
            Ok(Aggregate { function, argument, filter })
        })
    }
}

fn function_of(call: &Call) -> Result<Function, CompileError> {
    let name = &call.name;
    match Function::from_name(name) {
        Some(Function::Count) if call.is_distinct => Ok(Function::CountDistinct),
        Some(_) if call.is_distinct => {
            Err(CompileError::new(format!("`{name}` does not take DISTINCT; only `count` does")))
        }
        Some(function) => Ok(function),
        None => {
            let names = Function::CALLABLE.map(Function::name);
            let help = match nearest(name, names) {
                _ if name == "count_distinct" => "write `count(DISTINCT x)`".to_owned(),
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("a measure calls one of {}", names.join(", ")),
            };
            Err(CompileError::new(format!("`{name}` is not an aggregate function")).with_help(help))
        }
    }
}

fn checked(function: Function, argument: Expr) -> Result<Expr, CompileError> {
    let name = function.name();
    match argument.ty() {
        None => Err(CompileError::new("the measure's argument is always NULL")),
        Some(ty) if matches!(function, Function::Sum | Function::Avg) && !ty.is_number() => {
            Err(CompileError::new(format!("`{name}` takes a number, not {ty}"))
                .with_help("convert it with CAST, or count with `count(*) FILTER (WHERE ...)`"))
        }
        Some(_) => Ok(argument),
    }
}
