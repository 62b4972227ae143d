//! Lowers an aggregate in a field's `expr`, and finds the equalities that its pairs are joined by.

use sqlparser::ast;

use super::{Lowered, Lowering};
use crate::across::{Across, Condition, End, Join, Reduction};
use crate::compile::{Call, CompileError, typing};
use crate::tree::{Comparison, Kind, Node, Scalar};
use crate::{Column, Expr, Type};

/// Each aggregate, with how many arguments it takes. Rollup ids hash the names.
const AGGREGATES: &[(&str, Reduction, usize)] = &[
    ("count", Reduction::Count, 1),
    ("sum", Reduction::Sum, 1),
    ("avg", Reduction::Avg, 1),
    ("min", Reduction::Ranked(End::Least, 0), 1),
    ("max", Reduction::Ranked(End::Greatest, 0), 1),
    ("nth_min", Reduction::Ranked(End::Least, 0), 2),
    ("nth_max", Reduction::Ranked(End::Greatest, 0), 2),
    ("bool_and", Reduction::Ranked(End::Least, 0), 1),
    ("bool_or", Reduction::Ranked(End::Greatest, 0), 1),
    ("arg_min", Reduction::Best(End::Least), 2),
    ("arg_max", Reduction::Best(End::Greatest), 2),
    ("arg_min_null", Reduction::BestOrNull(End::Least), 2),
    ("arg_max_null", Reduction::BestOrNull(End::Greatest), 2),
    ("any_value", Reduction::AnyValue, 1),
    ("first", Reduction::First, 1),
    ("last", Reduction::Last, 1),
    ("is_first", Reduction::IsFirst, 1),
];

/// What the lowering of a field knows of its aggregates.
#[derive(Clone, Copy)]
pub(super) struct Arrays<'a> {
    /// The level that they give values to, and its path, which is empty for the record.
    per: (usize, &'a str),
    is_inside: bool,
    has_any: bool,
}

impl<'a> Lowering<'a> {
    pub fn field_expression(
        mut self,
        sql: &ast::Expr,
        per: Option<(usize, &'a str)>,
    ) -> Result<Expr, CompileError> {
        self.arrays =
            Some(Arrays { per: per.unwrap_or((0, "")), is_inside: false, has_any: false });
        let expr = self.expression(sql)?;
        let Some((level, path)) = per else { return Ok(expr) };
        if !self.arrays.is_some_and(|arrays| arrays.has_any) {
            return Err(CompileError::new("`per` is for an aggregate, and this `expr` has none")
                .with_help("remove `per`: a field has a value for each element that it reads"));
        }
        let (name, deepest) = self.deepest;
        if !self.scope.layout.sees(level, deepest) {
            return Err(CompileError::new(format!("each of `{path}` has no single `{name}`"))
                .with_help(format!("put it inside an aggregate, as in `max({name})`")));
        }
        Ok(Expr { level, ..expr })
    }

    /// Whether this is inside an aggregate, and the column has one value for all of its elements.
    pub(super) fn is_beside_elements(&self, column: &Column) -> bool {
        self.arrays.is_some_and(|it| it.is_inside && self.scope.layout.sees(it.per.0, column.level))
    }

    /// `None` if the call is not that of an aggregate in a field.
    pub(super) fn across(&mut self, call: &Call) -> Result<Option<Node>, CompileError> {
        let known = AGGREGATES.iter().find(|(name, ..)| *name == call.name);
        let Some(&(name, reduction, arity)) = known else { return Ok(None) };
        let Some(arrays) = self.arrays else {
            if crate::Function::from_name(name).is_some() {
                return Ok(None);
            }
            return Err(CompileError::new(format!("`{name}` runs over one record's array"))
                .with_help("compute it in a field's `expr`, and use that field here"));
        };
        if arrays.is_inside {
            return Err(CompileError::new(format!("`{name}` cannot be inside another aggregate"))
                .with_help("compute it in a field of its own"));
        }
        if reduction == Reduction::IsFirst {
            self.arrays = Some(Arrays { per: (0, ""), is_inside: true, ..arrays });
            let node = self.is_first(call, arrays.per)?;
            self.arrays = Some(Arrays { has_any: true, ..arrays });
            return Ok(Some(node));
        }
        let outside = (self.deepest, self.level);
        (self.deepest, self.arrays) = (("", 0), Some(Arrays { is_inside: true, ..arrays }));
        let node = self.aggregate(call, reduction, arity, arrays.per).map_err(|error| {
            if !error.message.ends_with("lie in different arrays") {
                return error;
            }
            error.with_help(
                "an aggregate runs over one array; to get a value for each element of the other, \
                 name that one in `per`, as in `per = \"imp[]\"`",
            )
        })?;
        (self.deepest, self.level) = outside;
        self.arrays = Some(Arrays { has_any: true, ..arrays });
        Ok(Some(node))
    }

    /// Pairs each element with those of its own array that have the same value.
    fn is_first(&mut self, call: &Call, (per, path): (usize, &str)) -> Lowered {
        call.check_is_scalar()?;
        let values = self.nodes(call.arguments.iter().copied().flatten())?;
        if per == 0 || values.len() > 1 || values.iter().any(|value| value.ty.is_none()) {
            return Err(CompileError::new("`is_first` takes one value or none, and needs `per`")
                .with_help("write it like `per = \"imp[]\", expr = \"is_first(slot)\"`"));
        }
        let (mut keys, mut conditions) = (Vec::new(), Vec::new());
        for value in values {
            let mut pair = [value.clone(), value];
            pair[1].wrap(Kind::Outer);
            let equal = Kind::Compare(Comparison::Equal, pair.clone().into());
            conditions.push(Condition { node: Node::new(Type::Bool, equal), is_key: true });
            keys.push(pair);
        }
        let across = Across {
            reduction: Reduction::IsFirst,
            arguments: Vec::new(),
            conditions,
            join: Join::new([per, per, self.scope.layout.parent(per)], keys),
            meaning: format!("across:is_first:'{}'", path.replace('\'', "''")),
        };
        Ok(Node::new(Type::Bool, Kind::Across(Box::new(across))))
    }

    fn aggregate(
        &mut self,
        call: &Call,
        reduction: Reduction,
        arity: usize,
        (per, path): (usize, &str),
    ) -> Lowered {
        let name = call.name.as_str();
        let mut arguments = self.nodes(call.arguments.iter().copied().flatten())?;
        let is_star = name == "count" && !call.is_distinct && matches!(call.arguments[..], [None]);
        if !is_star && (arguments.len() != arity || call.arguments.len() != arity) {
            let count = if arity == 1 { "one argument" } else { "two arguments" };
            return Err(CompileError::new(format!("`{name}` takes {count}")));
        }
        let (reduction, suffix) = refine(call, reduction, &mut arguments)?;
        let ty = result_type(name, reduction, &arguments)?;
        let mut conditions = Vec::new();
        if let Some(filter) = call.filter {
            let node = typing::expect(Type::Bool, "FILTER", self.node(filter)?)?;
            conditions.extend(Expr { node, level: 0 }.conjuncts().into_iter().map(|it| it.node));
        }
        let (layout, level) = (self.scope.layout, self.deepest.1);
        if level == 0 {
            return Err(no_elements(name, path));
        }

        let mut reads_outer = false;
        for node in arguments.iter_mut().chain(&mut conditions) {
            node.visit_mut(&mut |node| {
                if matches!(node.kind, Kind::Column(it) if !layout.sees(level, it.level)) {
                    node.wrap(Kind::Outer);
                    reads_outer = true;
                }
            });
        }
        let mut keys = Vec::new();
        let conditions = conditions.into_iter().map(|mut node| {
            let is_key = key_of(&mut node).map(|key| keys.push(key)).is_some();
            Condition { node, is_key }
        });
        let conditions = conditions.collect();
        // An aggregate that reads nothing of its own row is the same for that row's neighbours.
        let within = layout.common(per, level);
        let join = Join::new([if reads_outer { per } else { within }, level, within], keys);
        let meaning = format!("across:{name}{suffix}:'{}'", path.replace('\'', "''"));
        let across = Across { reduction, arguments, conditions, join, meaning };
        Ok(Node::new(ty, Kind::Across(Box::new(across))))
    }
}

/// Takes `DISTINCT` and the rank of `nth_max` into the reduction, and gives their canonical text.
fn refine(
    call: &Call,
    reduction: Reduction,
    arguments: &mut Vec<Node>,
) -> Result<(Reduction, String), CompileError> {
    let name = &call.name;
    match reduction {
        Reduction::Count if call.is_distinct => Ok((Reduction::CountDistinct, ":distinct".into())),
        _ if call.is_distinct => {
            Err(CompileError::new(format!("`{name}` does not take DISTINCT; only `count` does")))
        }
        Reduction::Ranked(end, _) if arguments.len() == 2 => match arguments.remove(1).kind {
            Kind::Literal(Scalar::Integer(rank @ 1..=1_000_000)) => {
                Ok((Reduction::Ranked(end, rank as usize - 1), format!(":{rank}")))
            }
            _ => Err(CompileError::new(format!("`{name}` takes a rank from 1 to 1000000"))
                .with_help(format!("write it like `{name}(price, 2)`"))),
        },
        _ => Ok((reduction, String::new())),
    }
}

fn result_type(name: &str, reduction: Reduction, arguments: &[Node]) -> Result<Type, CompileError> {
    if arguments.iter().any(|argument| argument.ty.is_none()) {
        return Err(CompileError::new(format!("an argument of `{name}` is always NULL")));
    }
    let ty = arguments.first().and_then(|argument| argument.ty).unwrap_or(Type::Bool);
    match reduction {
        Reduction::Count | Reduction::CountDistinct => Ok(Type::Uint),
        Reduction::Sum | Reduction::Avg if !ty.is_number() => {
            Err(CompileError::new(format!("`{name}` takes a number, not {ty}"))
                .with_help("convert it with CAST, or count with `count(*) FILTER (WHERE ...)`"))
        }
        Reduction::Avg => Ok(Type::Decimal),
        _ if name.starts_with("bool_") && ty != Type::Bool => {
            Err(CompileError::new(format!("`{name}` takes bool, not {ty}"))
                .with_help("write a condition, such as `x = 1` or `x IS NOT NULL`"))
        }
        _ => Ok(ty),
    }
}

fn no_elements(name: &str, per: &str) -> CompileError {
    if per.is_empty() {
        return CompileError::new(format!("`{name}` reads no field of an array")).with_help(
            "in a field, an aggregate runs over one record's array, as `count(price)` does with \
             the path `bid[].price`; totals over records are a rollup's measures",
        );
    }
    CompileError::new(format!("`{name}` reads no array that is inside or beside `{per}`"))
        .with_help("to run it over those elements themselves, remove `per`, or name an outer array")
}

/// The two sides of an equality between an element and the outer row, with the element's first.
fn key_of(condition: &mut Node) -> Option<[Node; 2]> {
    let Kind::Compare(Comparison::Equal, sides) = &mut condition.kind else { return None };
    let [left, right] = &mut **sides;
    match (reads(left), reads(right)) {
        ([true, false], [false, true]) => Some([left.clone(), right.clone()]),
        ([false, true], [true, false]) => Some([right.clone(), left.clone()]),
        _ => None,
    }
}

/// Whether a node reads the element, and whether it reads the outer row.
fn reads(node: &mut Node) -> [bool; 2] {
    match node.kind {
        Kind::Column(_) => [true, false],
        Kind::Outer(_) => [false, true],
        _ => {
            let children = node.children_mut().into_iter().map(reads);
            children.fold([false; 2], |so_far, it| [so_far[0] | it[0], so_far[1] | it[1]])
        }
    }
}
