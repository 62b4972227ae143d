//! A compiled expression, and the ways to build one.

use crate::compile::{self, Lowering};
use crate::tree::{Cast, Kind, Node, Rules, Scalar};
use crate::{Column, CompileError, Scope, TimeFormat, Type, meaning};

/// A SQL expression, checked and typed, over the columns of one stream.
///
/// ```
/// use bidtally_expr::{Batch, Context, Expr, Layout, Scope, Scratch, Type, Value};
///
/// let mut layout = Layout::default();
/// let price = layout.add_column(0, Type::Uint);
/// let scope = Scope { layout: &layout, fields: &[("price".to_owned(), price)], lookups: &[], functions: &[] };
/// let expr = Expr::compile("price / 1000 BETWEEN 0.05 AND 0.1", &scope)?;
///
/// let mut batch = Batch::new(&layout);
/// let row = batch.push_row(0, 0);
/// batch.set(&price, row, Value::Uint(62));
/// let context = Context { arrival: 0, stream: "log", file: None };
/// assert!(expr.is_true(&batch, 0, row, &context, &mut Scratch::default())?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Expr {
    pub(crate) node: Node,
    pub(crate) level: usize,
}

impl Expr {
    /// Parses SQL, resolves its names and checks its types.
    pub fn compile(sql: &str, scope: &Scope) -> Result<Expr, CompileError> {
        compile::with_parsed(sql, |parsed| Lowering::new(scope).expression(parsed))
    }

    /// As [`compile`](Self::compile), for rows that are no records, and so have no `_arrival`,
    /// `_stream` or `_file` unless the scope does.
    pub fn compile_without_record(sql: &str, scope: &Scope) -> Result<Expr, CompileError> {
        compile::with_parsed(sql, |parsed| Lowering::new(scope).without_record().expression(parsed))
    }

    /// As [`compile_without_record`](Self::compile_without_record), with text read as a time by
    /// `times`. A query's dates are so in its rollup's zone.
    pub fn compile_for_query(
        sql: &str,
        scope: &Scope,
        times: &TimeFormat,
    ) -> Result<Expr, CompileError> {
        compile::with_parsed(sql, |parsed| {
            Lowering::new(scope).without_record().reading_times_as(times.clone()).expression(parsed)
        })
    }

    /// A bare field.
    pub fn column(column: Column) -> Expr {
        Expr { node: Node::new(column.ty, Kind::Column(column)), level: column.level }
    }

    /// `TRUE`.
    pub fn truth() -> Expr {
        Expr { node: Node::literal(Type::Bool, Scalar::Bool(true)), level: 0 }
    }

    /// The type of its results. `None` for a bare NULL.
    pub fn ty(&self) -> Option<Type> {
        self.node.ty
    }

    /// The deepest level that it reads. The others are that one's ancestors.
    pub fn level(&self) -> usize {
        self.level
    }

    /// Its column, if it is a bare field.
    pub fn as_column(&self) -> Option<Column> {
        match self.node.kind {
            Kind::Column(column) => Some(column),
            _ => None,
        }
    }

    /// Whether it is a `LOOKUP` by a bare field, which no record can make fail.
    pub fn is_plain_lookup(&self) -> bool {
        matches!(&self.node.kind, Kind::Lookup(key, _) if matches!(key.kind, Kind::Column(_)))
    }

    /// Whether it [casts](Self::cast) a decimal to an integer, which fails on any fraction.
    pub fn needs_whole_decimal(&self) -> bool {
        matches!(&self.node.kind, Kind::Cast(operand, cast) if cast.rules == Rules::Fit
            && matches!(cast.to, Type::Uint | Type::Int)
            && operand.ty == Some(Type::Decimal)
            && !matches!(&operand.kind, Kind::Call { name: "floor" | "ceil" | "round", arguments, .. }
                if arguments.len() == 1))
    }

    /// Whether it reads `_arrival` or `_file`.
    pub fn reads_origin(&self) -> bool {
        let text = self.meaning(&|_| String::new());
        text.split([' ', '(', ')']).any(|word| matches!(word, "_arrival" | "_file"))
    }

    /// The columns that it reads.
    pub fn columns(&self) -> Vec<Column> {
        let columns = std::cell::RefCell::new(Vec::new());
        self.meaning(&|column| {
            columns.borrow_mut().push(*column);
            String::new()
        });
        columns.into_inner()
    }

    /// Converts its results by the rules for input: 12.0 fits `uint`, and 12.5 is an error.
    /// Text and numbers become times by `format`.
    pub fn cast(self, ty: Type, format: &TimeFormat) -> Result<Expr, CompileError> {
        let cast = Cast { to: ty, rules: Rules::Fit, digits: None, format: format.clone() };
        Ok(Expr { node: compile::cast(self.node, cast)?, level: self.level })
    }

    /// `self AND other`. Both are conditions, and one's level must see the other's.
    pub fn and(self, other: Expr) -> Expr {
        if self.node.is_literal_true() {
            return other;
        }
        if other.node.is_literal_true() {
            return self;
        }
        let node = Node::new(Type::Bool, Kind::And(vec![self.node, other.node]));
        Expr { node, level: self.level.max(other.level) }
    }

    /// The conditions that `AND` joins at its top, or else itself. Each keeps its level.
    pub fn conjuncts(self) -> Vec<Expr> {
        let level = self.level;
        match self.node.kind {
            Kind::And(nodes) => {
                nodes.into_iter().flat_map(|node| Expr { node, level }.conjuncts()).collect()
            }
            _ => vec![self],
        }
    }

    /// `CASE WHEN condition THEN self END`. One's level must see the other's.
    pub fn only_when(self, condition: Expr) -> Expr {
        if condition.node.is_literal_true() {
            return self;
        }
        let ty = self.node.ty;
        let branches = vec![[condition.node, self.node]];
        let kind = Kind::Case { operand: None, branches, otherwise: Box::new(Node::NULL) };
        Expr { node: Node { ty, kind }, level: self.level.max(condition.level) }
    }

    /// Canonical text, the same whatever the spacing, the case of keywords or the places of
    /// columns. `describe` names a column. Stored ids hash this text, so it never changes.
    pub fn meaning(&self, describe: &dyn Fn(&Column) -> String) -> String {
        meaning::of_node(&self.node, describe)
    }
}
