//! Compiles a rollup's measures. Each is one aggregate, or a formula over aggregates and earlier
//! measures.
//!
//! A formula is an ordinary expression over one row of totals. That row has a column for each
//! aggregate, and one for each formula's result.

use std::cell::RefCell;

use sqlparser::ast;

use crate::compile::{self, Call, Lowering};
use crate::tree::{Kind, Node};
use crate::{Aggregate, Column, CompileError, Expr, Function, Layout, Scope, Type, nearest};

/// The measures of one rollup over one stream, compiled in their order.
///
/// ```
/// use bidtally_expr::{Layout, MeasureBody, Measures, Scope, Type};
///
/// let mut layout = Layout::default();
/// let fields = [("price".to_owned(), layout.add_column(0, Type::Uint))];
/// let scope = Scope { layout: &layout, fields: &fields, lookups: &[], functions: &[] };
/// let mut measures = Measures::default();
/// measures.add("slots", "count(*)", &scope)?;
/// measures.add("bid_rate", "count(price) / slots", &scope)?;
/// assert_eq!(measures.calls.len(), 2);
/// assert!(matches!(measures.bodies[..], [MeasureBody::Call(0), MeasureBody::Formula(..)]));
/// # Ok::<(), bidtally_expr::CompileError>(())
/// ```
#[derive(Debug, Default)]
pub struct Measures {
    /// The row of totals that formulas read and write.
    pub layout: Layout,
    /// Every call of an aggregate, in the order that they are written.
    pub calls: Vec<AggregateCall>,
    /// One for each measure.
    pub bodies: Vec<MeasureBody>,
    /// Each measure's name, and its column in the row of totals.
    names: Vec<(String, Column)>,
}

/// One call of an aggregate within a measure.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    /// What is called.
    pub aggregate: Aggregate,
    /// The index of the measure that it is written in.
    pub measure: usize,
    /// Where formulas read its total.
    pub column: Column,
}

/// What a measure computes.
#[derive(Clone, Debug)]
pub enum MeasureBody {
    /// It is one aggregate, with this index into [`Measures::calls`].
    Call(usize),
    /// It is this expression over the row of totals, whose result goes to this column.
    Formula(Expr, Column),
}

impl Measures {
    /// The most calls of aggregates in one rollup. A stored row numbers them with one byte.
    pub const CALLS_MAX: usize = 250;

    /// Compiles the next measure. `fields` is what the arguments of its aggregates may read.
    pub fn add(&mut self, name: &str, sql: &str, fields: &Scope) -> Result<(), CompileError> {
        let body = compile::with_parsed(sql, |parsed| self.body(parsed, fields))?;
        let column = match &body {
            MeasureBody::Call(call) => self.calls[*call].column,
            MeasureBody::Formula(_, column) => *column,
        };
        self.names.push((name.to_owned(), column));
        self.bodies.push(body);
        Ok(())
    }

    fn body(&mut self, mut sql: &ast::Expr, fields: &Scope) -> Result<MeasureBody, CompileError> {
        while let ast::Expr::Nested(inner) = sql {
            sql = inner;
        }
        if let Some(call) = aggregate_call(sql) {
            self.add_call(&call, fields)?;
            return Ok(MeasureBody::Call(self.calls.len() - 1));
        }

        let (layout, names) = (Layout::default(), self.names.clone());
        let mut earlier = *fields;
        (earlier.layout, earlier.fields, earlier.lookups) = (&layout, &names, &[]);
        let formula = Formula { fields, measures: RefCell::new(std::mem::take(self)) };
        let expr = Lowering::new(&earlier).without_record().of_formula(&formula).expression(sql);
        *self = formula.measures.into_inner();

        let expr = expr?;
        if expr.columns().is_empty() {
            return Err(CompileError::new("a measure needs an aggregate or an earlier measure")
                .with_help("write `count(*)`, `sum(price)` or `sum(price) / count(*)`"));
        }
        let ty = expr.ty().ok_or_else(|| CompileError::new("the measure is always NULL"))?;
        Ok(MeasureBody::Formula(expr, self.layout.add_column(0, ty)))
    }

    fn add_call(&mut self, call: &Call, fields: &Scope) -> Result<Column, CompileError> {
        if self.calls.len() == Self::CALLS_MAX {
            let message = format!("a rollup may call at most {} aggregates", Self::CALLS_MAX);
            return Err(CompileError::new(message));
        }
        let aggregate = Aggregate::of_call(call, fields)?;
        let argument = aggregate.argument.as_ref().and_then(Expr::ty).unwrap_or(Type::Bool);
        let ty = aggregate.function.total_type(argument).in_expressions();
        let column = self.layout.add_column(0, ty);
        self.calls.push(AggregateCall { aggregate, measure: self.bodies.len(), column });
        Ok(column)
    }
}

/// The parts of `sql`, if it is a call that is meant as an aggregate.
fn aggregate_call(sql: &ast::Expr) -> Option<Call<'_>> {
    let ast::Expr::Function(function) = sql else { return None };
    Call::new(function).ok().filter(|call| Function::from_name(&call.name).is_some())
}

/// What lowering does differently in the parts of a measure that lie outside its aggregates.
pub(crate) struct Formula<'a> {
    fields: &'a Scope<'a>,
    measures: RefCell<Measures>,
}

impl Formula<'_> {
    /// Lowers a call of an aggregate to the column of its total. `None` for any other SQL.
    pub fn total(&self, sql: &ast::Expr) -> Option<Result<Node, CompileError>> {
        if let ast::Expr::Function(function) = sql
            && function.name.to_string().eq_ignore_ascii_case("lookup")
        {
            // A lookup's rows can change, and a window's totals would then change with no event.
            return Some(Err(CompileError::new("LOOKUP must be inside an aggregate")
                .with_help("write it as in `sum(price * LOOKUP(shares.rate, publisher))`")));
        }
        let call = aggregate_call(sql)?;
        let column = self.measures.borrow_mut().add_call(&call, self.fields);
        Some(column.map(|column| Node::new(column.ty, Kind::Column(column))))
    }

    /// The error for a call of an unknown function, if it seems to be meant as an aggregate.
    pub fn unknown_aggregate(call: &Call) -> Option<CompileError> {
        let name = call.name.as_str();
        let names: Vec<_> = Function::callable().map(Function::name).collect();
        let has_form = call.is_distinct || call.filter.is_some() || call.arguments.contains(&None);
        let help = match nearest(name, names.iter().copied()) {
            _ if name == "count_distinct" => "write `count(DISTINCT x)`".to_owned(),
            _ if ["median", "quantile", "percentile"].iter().any(|word| name.contains(word)) => {
                "write `approx_quantile(x, 0.5)`, or another share from 0 to 1".to_owned()
            }
            Some(near) => format!("did you mean `{near}`?"),
            None if has_form => format!("the aggregates are {}", names.join(", ")),
            None => return None,
        };
        Some(CompileError::new(format!("`{name}` is not an aggregate function")).with_help(help))
    }

    /// The error for a name that is no earlier measure's.
    pub fn unknown_name(&self, name: &str) -> CompileError {
        if self.fields.fields.iter().any(|(field, _)| field == name) {
            return CompileError::new(format!("the field `{name}` must be inside an aggregate"))
                .with_help(format!("write it as in `sum({name})` or `max({name})`"));
        }
        let measures = self.measures.borrow();
        let help = match nearest(name, measures.names.iter().map(|(name, _)| name.as_str())) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "a measure can read only the measures that are listed before it".to_owned(),
        };
        CompileError::new(format!("unknown measure `{name}`")).with_help(help)
    }
}
