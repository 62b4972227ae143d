//! An aggregate across one of a record's arrays, and the path that picks a matching element.
//!
//! Both pair each row of the level `per` with the elements that may count for it, test the pairs,
//! and reduce the values of those that pass.

use crate::compile::{self, Lowering};
use crate::tree::{Cast, Comparison, Kind, Node, Rules, Scalar};
use crate::{Column, CompileError, Expr, Layout, Scope, TimeFormat, Type, meaning};

#[derive(Clone, Debug)]
pub(crate) struct Across {
    pub reduction: Reduction,
    /// The value, unless it is `count(*)`, and for `arg_max` what the elements are ranked by.
    pub arguments: Vec<Node>,
    /// What `AND` joins at the top of the `FILTER`.
    pub conditions: Vec<Condition>,
    pub join: Join,
    /// Canonical text for rollup ids, of the function and of `per`.
    pub meaning: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub node: Node,
    /// Whether it is the equality of one of the join's keys.
    pub is_key: bool,
}

/// Which elements are paired with which rows.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    /// The level that gets the results.
    pub per: usize,
    /// The level of the elements.
    pub level: usize,
    /// Both of a pair lie in the same row of this level.
    pub within: usize,
    /// An element's value, and the value of the row of `per` that it must equal.
    pub keys: Vec<[Node; 2]>,
    /// Joins that have the same id give the same pairs.
    pub id: u128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Count,
    CountDistinct,
    Sum,
    Avg,
    /// The value at this place from one end, counting from 0.
    Ranked(End, usize),
    /// The value of the element that ranks first, of those where it is not NULL.
    Best(End),
    /// The value of the element that ranks first, even if it is NULL.
    BestOrNull(End),
    AnyValue,
    First,
    Last,
    /// As `First`, for a path. All its conditions are keys, so it never needs every pair.
    Match,
    /// Whether the first element that matches is the row itself.
    IsFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Least,
    Greatest,
}

impl Join {
    /// `levels` are `per`, `level` and `within`.
    pub fn new(levels: [usize; 3], keys: Vec<[Node; 2]>) -> Self {
        let texts = keys.iter().flatten().map(meaning::within_stream);
        let text = format!("{levels:?} {}", texts.collect::<Vec<_>>().join(" "));
        let [per, level, within] = levels;
        Self { per, level, within, keys, id: xxhash_rust::xxh3::xxh3_128(text.as_bytes()) }
    }
}

impl Expr {
    /// Compiles a field's `expr`, which may have aggregates across the record's arrays. Each gives
    /// one value a record, or else one for each row of `per`: a level, with its path.
    pub fn compile_field(
        sql: &str,
        scope: &Scope,
        per: Option<(usize, &str)>,
    ) -> Result<Expr, CompileError> {
        compile::with_parsed(sql, |parsed| Lowering::new(scope).field_expression(parsed, per))
    }

    /// `value` in the first element where each key equals what is sought, as in the path
    /// `imp[id = impid].bidfloor`. A key that is text is read as the type of what is sought.
    ///
    /// `array` is the level of the first key.
    pub fn first_match(
        layout: &Layout,
        array: usize,
        keys: Vec<(Column, Expr)>,
        value: Column,
    ) -> Result<Expr, CompileError> {
        let sought =
            deepest(layout, keys.iter().map(|it| &it.1), "the path looks for values from")?;
        // In `seatbid[].bid[impid = '1']`, each seat has a match of its own.
        let holder = layout.parent(array);
        let per = if layout.sees(holder, sought) { holder } else { sought };
        let (mut conditions, mut pairs) = (Vec::new(), Vec::new());
        for (key, Expr { node: mut sought, .. }) in keys {
            let to = sought.ty.unwrap_or(key.ty);
            let cast = Cast { to, rules: Rules::TryCast, digits: None, format: Default::default() };
            let key = compile::cast(Expr::column(key).node, cast)?;
            sought.wrap(Kind::Outer);
            let (pair, times) = ([key, sought], TimeFormat::default());
            let equal = |operands| Kind::Compare(Comparison::Equal, operands);
            let node = compile::comparing(pair.clone(), &times, equal)?;
            conditions.push(Condition { node, is_key: true });
            pairs.push(pair);
        }
        let across = Across {
            reduction: Reduction::Match,
            arguments: vec![Expr::column(value).node],
            conditions,
            join: Join::new([per, value.level, layout.common(per, holder)], pairs),
            meaning: "match".into(),
        };
        Ok(Expr { node: Node::new(value.ty, Kind::Across(Box::new(across))), level: per })
    }

    /// The first value of some paths, which have one type. With `exists`, whether any is TRUE.
    pub fn first_of(layout: &Layout, paths: Vec<Expr>, exists: bool) -> Result<Expr, CompileError> {
        let level = deepest(layout, paths.iter(), "its paths give values to")?;
        let ty = paths.first().and_then(Expr::ty);
        let mut nodes: Vec<_> = paths.into_iter().map(|path| path.node).collect();
        if exists {
            let otherwise = Node::literal(Type::Bool, Scalar::Bool(false));
            nodes = vec![Node::new(Type::Bool, Kind::Or(nodes)), otherwise];
        }
        let node = if nodes.len() == 1 {
            nodes.remove(0)
        } else {
            Node { ty, kind: Kind::Coalesce(nodes) }
        };
        Ok(Expr { node, level })
    }

    /// The type that a key is read as, for [`first_match`](Self::first_match) to compare with this.
    /// One side often writes an id as a number and the other as a string, and text takes both.
    pub fn key_type(&self) -> Type {
        self.ty().filter(|ty| *ty == Type::Bool).unwrap_or(Type::String)
    }

    /// The levels of the arrays that it aggregates or searches.
    pub fn levels_across(&self) -> Vec<usize> {
        let mut levels = Vec::new();
        self.node.clone().visit_mut(&mut |node| {
            if let Kind::Across(across) = &node.kind {
                levels.push(across.join.level);
            }
        });
        levels
    }
}

/// The deepest level of some expressions, which must see the others. `subject` starts the error.
fn deepest<'a>(
    layout: &Layout,
    mut exprs: impl Iterator<Item = &'a Expr>,
    subject: &str,
) -> Result<usize, CompileError> {
    exprs.try_fold(0, |level, expr| {
        match layout.common(level, expr.level) == level.min(expr.level) {
            true => Ok(level.max(expr.level)),
            false => Err(CompileError::new(format!("{subject} different arrays"))),
        }
    })
}
