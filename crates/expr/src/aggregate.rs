//! The table of aggregate functions, and one call of them: its argument and its filter.

use sqlparser::ast;

use crate::compile::{self, Call, Lowering};
use crate::tree::{Kind, Node};
use crate::{CompileError, Decimal, Expr, Scope, Type};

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
    /// `approx_quantile(x, q)`.
    ApproxQuantile => Definition("approx_quantile", Takes::Number, Gives::ArgumentType),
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

impl TotalType {
    /// The type that expressions see. A sum of integers may pass 64 bits, so it is a decimal.
    pub fn in_expressions(self) -> Type {
        match self {
            TotalType::Count => Type::Uint,
            TotalType::IntegerSum => Type::Decimal,
            TotalType::Value(ty) => ty,
        }
    }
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
    pub(crate) fn callable() -> impl Iterator<Item = Function> {
        Self::ALL.iter().copied().filter(|function| *function != Function::CountDistinct)
    }

    pub(crate) fn from_name(name: &str) -> Option<Function> {
        Self::callable().find(|function| function.name() == name)
    }
}

/// A compiled aggregate. Its argument and its filter never read two unrelated arrays.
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
    /// The `q` of `approx_quantile`, from 0 to 1. Other functions have none.
    pub quantile: Option<Decimal>,
}

impl Aggregate {
    /// Parses one call of an aggregate, resolves its names and checks its types.
    pub fn compile(sql: &str, scope: &Scope) -> Result<Aggregate, CompileError> {
        compile::with_parsed(sql, |parsed| match parsed {
            ast::Expr::Function(function) => Self::of_call(&Call::new(function)?, scope),
            _ => Err(CompileError::new("expected one call of an aggregate function")),
        })
    }

    pub(crate) fn of_call(call: &Call, scope: &Scope) -> Result<Aggregate, CompileError> {
        let function = function_of(call)?;
        let mut lowering = Lowering::new(scope);
        let (arguments, quantile) = match (function, &call.arguments[..]) {
            (Function::ApproxQuantile, [_, Some(q)]) => {
                (&call.arguments[..1], Some(quantile_of(&lowering.expression(q)?)?))
            }
            (Function::ApproxQuantile, _) => {
                return Err(CompileError::new("`approx_quantile` takes two arguments")
                    .with_help("for the median, write `approx_quantile(x, 0.5)`"));
            }
            (_, arguments) => (arguments, None),
        };
        let argument = match *arguments {
            [None] if function == Function::Count => None,
            [Some(argument)] if function == Function::CountDistinct => {
                Some(checked(function, distinct_argument(argument, &mut lowering, scope)?)?)
            }
            [Some(argument)] => Some(checked(function, lowering.expression(argument)?)?),
            [None] => return Err(CompileError::new("only `count(*)` takes `*`")),
            _ => return Err(CompileError::new(format!("`{}` takes one argument", call.name))),
        };
        let filter = call.filter.map(|filter| lowering.filter(filter)).transpose()?;
        Ok(Aggregate { function, argument, filter, quantile })
    }
}

/// It may be `_record`, or `_element(x)` for the array element that `x` is a value of. Their
/// numbers differ from run to run, so nothing but a count of the distinct ones may see them.
fn distinct_argument<'a>(
    sql: &ast::Expr,
    lowering: &mut Lowering<'a>,
    scope: &Scope<'a>,
) -> Result<Expr, CompileError> {
    let serial =
        |level, node| Expr { node: Node::new(Type::Uint, Kind::Serial(level, node)), level };
    let is_field = |name: &str| scope.fields.iter().any(|(field, _)| field == name);
    match sql {
        ast::Expr::Identifier(name) if name.value == "_record" && !is_field("_record") => {
            Ok(serial(0, None))
        }
        ast::Expr::Function(call) if call.name.to_string() == "_element" => {
            let [Some(value)] = Call::new(call)?.arguments[..] else {
                return Err(CompileError::new("`_element` takes one field of an array"));
            };
            let Expr { node, level } = lowering.expression(value)?;
            Ok(serial(level, Some(node.into())))
        }
        _ => lowering.expression(sql),
    }
}

fn quantile_of(q: &Expr) -> Result<Decimal, CompileError> {
    let literal = match &q.node.kind {
        Kind::Literal(literal) => literal.as_decimal(),
        _ => None,
    };
    literal.filter(|q| (0..=Decimal::SCALE).contains(&q.0)).ok_or_else(|| {
        CompileError::new("the second argument of `approx_quantile` is a number from 0 to 1")
            .with_help("for the 95th percentile, write `approx_quantile(x, 0.95)`")
    })
}

fn function_of(call: &Call) -> Result<Function, CompileError> {
    let name = &call.name;
    match Function::from_name(name) {
        Some(Function::Count) if call.is_distinct => Ok(Function::CountDistinct),
        Some(_) if call.is_distinct => {
            Err(CompileError::new(format!("`{name}` does not take DISTINCT; only `count` does")))
        }
        Some(function) => Ok(function),
        None => Err(CompileError::new(format!("`{name}` is not an aggregate function"))),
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
