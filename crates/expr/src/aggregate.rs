//! The table of aggregate functions, and a measure: one such function, its argument and filter.

use sqlparser::ast;

use crate::compile::{self, Call, Lowering};
use crate::{CompileError, Expr, Scope, Type, nearest};

/// Makes the enum and its list from one table, so that no function can be missing from either.
macro_rules! aggregate_functions {
    ($($(#[$doc:meta])* $variant:ident => $definition:expr,)*) => {
        /// How a measure combines events.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($(#[$doc])* $variant,)*
        }

        impl Function {
            const ALL: &[Function] = &[$(Function::$variant),*];

            fn definition(self) -> Definition {
                match self {
                    $(Function::$variant => $definition,)*
                }
            }
        }
    };
}

// `rollup` keeps each function's state, and does not compile until a new one has its own.
aggregate_functions! {
    /// `count(*)` or `count(x)`.
    Count => Definition("count", Takes::Any, Gives::Count),
    /// `sum(x)`.
    Sum => Definition("sum", Takes::Number, Gives::Sum),
    /// `min(x)`.
    Min => Definition("min", Takes::Any, Gives::ArgumentType),
    /// `max(x)`.
    Max => Definition("max", Takes::Any, Gives::ArgumentType),
    /// `avg(x)`.
    Avg => Definition("avg", Takes::Number, Gives::Decimal),
    /// `count(DISTINCT x)`.
    CountDistinct => Definition("count_distinct", Takes::Any, Gives::Count),
    /// `approx_count_distinct(x)`.
    ApproxCountDistinct => Definition("approx_count_distinct", Takes::Any, Gives::Count),
}

/// An aggregate function's name, the type of its argument, and the type of its totals.
struct Definition(&'static str, Takes, Gives);

enum Takes {
    Any,
    Number,
}

enum Gives {
    Count,
    /// A wide integer for integers, and a decimal for decimals.
    Sum,
    Decimal,
    ArgumentType,
}

/// The type of a measure's totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TotalType {
    /// A count, which is never NULL.
    Count,
    /// A sum of `uint` or `int`, which may pass 64 bits, or NULL.
    IntegerSum,
    /// A value of this type, or NULL.
    Value(Type),
}

impl Function {
    /// The function's name. Rollup ids hash it, so it never changes.
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    /// The type of the function's totals over an argument of this type.
    pub fn total_type(self, argument: Type) -> TotalType {
        match self.definition().2 {
            Gives::Count => TotalType::Count,
            Gives::Sum if argument != Type::Decimal => TotalType::IntegerSum,
            Gives::Sum | Gives::Decimal => TotalType::Value(Type::Decimal),
            Gives::ArgumentType => TotalType::Value(argument),
        }
    }

    /// The functions that SQL calls by their [`name`](Self::name).
    fn callable() -> impl Iterator<Item = Function> {
        Self::ALL.iter().copied().filter(|function| *function != Function::CountDistinct)
    }

    pub(crate) fn from_name(name: &str) -> Option<Function> {
        Self::callable().find(|function| function.name() == name)
    }
}

/// A compiled measure. Its argument and its filter never read two unrelated arrays.
///
/// ```
/// use bidtally_expr::{Aggregate, Function, Layout, Scope, Type};
///
/// let mut layout = Layout::default();
/// let fields = [("price".to_owned(), layout.add_column(0, Type::Uint))];
/// let scope = Scope { layout: &layout, fields: &fields, lookups: &[], functions: &[] };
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
            let names: Vec<_> = Function::callable().map(Function::name).collect();
            let help = match nearest(name, names.iter().copied()) {
                _ if name == "count_distinct" => "write `count(DISTINCT x)`".to_owned(),
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("a measure calls one of {}", names.join(", ")),
            };
            Err(CompileError::new(format!("`{name}` is not an aggregate function")).with_help(help))
        }
    }
}

fn checked(function: Function, argument: Expr) -> Result<Expr, CompileError> {
    let Definition(name, takes, _) = function.definition();
    match argument.ty() {
        None => Err(CompileError::new("the measure's argument is always NULL")),
        Some(ty) if matches!(takes, Takes::Number) && !ty.is_number() => {
            Err(CompileError::new(format!("`{name}` takes a number, not {ty}"))
                .with_help("convert it with CAST, or count with `count(*) FILTER (WHERE ...)`"))
        }
        Some(_) => Ok(argument),
    }
}
