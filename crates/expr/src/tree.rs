//! The typed tree that SQL is lowered to.
//!
//! The compiler has checked every operand's type, and has bounded the depth, so code that walks
//! the tree may recurse.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::across::Across;
use crate::kernel::Kernel;
use crate::{Column, Decimal, LookupTable, Nanos, TimeFormat, Type};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// `None` if the node can only be NULL.
    pub ty: Option<Type>,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Literal(Literal),
    Column(Column),
    Arrival,
    Stream,
    File,
    /// A number that no other row of this level has, for `count(DISTINCT _record)`. Below the
    /// record, the node is the value that names the level.
    Serial(usize, Option<Box<Node>>),
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    IsNull(Box<Node>),
    Compare(Comparison, Box<[Node; 2]>),
    IsDistinct(Box<[Node; 2]>),
    /// The operand, then the low and high bounds.
    Between(Box<[Node; 3]>),
    /// `literals` holds the literal items but NULL, sorted. `others` holds the remaining items.
    In {
        operand: Box<Node>,
        literals: Vec<Literal>,
        others: Vec<Node>,
    },
    /// The text, then the pattern.
    Like {
        operands: Box<[Node; 2]>,
        escape: Option<u8>,
    },
    Arithmetic(Operator, Box<[Node; 2]>),
    Concat(Vec<Node>),
    /// Each branch is a condition, or a value to match the operand, and then a result.
    Case {
        operand: Option<Box<Node>>,
        branches: Vec<[Node; 2]>,
        otherwise: Box<Node>,
    },
    /// The first operand that is not NULL. Those after it are not evaluated.
    Coalesce(Vec<Node>),
    /// NULL if the operands are equal, or else the first.
    NullIf(Box<[Node; 2]>),
    /// A call of a scalar function. Every argument is evaluated, from left to right.
    Call {
        name: &'static str,
        kernel: Kernel,
        arguments: Vec<Node>,
    },
    /// A call of a named expression. Every argument is evaluated once, and then the body is.
    Apply(Arc<Body>, Vec<Node>),
    /// In a [`Body`], the value of the argument at this place in the innermost `Apply`.
    Parameter(usize),
    Cast(Box<Node>, Box<Cast>),
    /// The key, and the lookup column that is read for it.
    Lookup(Box<Node>, Box<Probe>),
    /// An aggregate over the elements of one of the record's arrays.
    Across(Box<Across>),
    /// Inside an [`Across`], a value of the row that the aggregate is computed for.
    Outer(Box<Node>),
    /// A sub-expression whose results are kept under `index`, one for each row of `level`.
    Shared {
        index: usize,
        level: usize,
        node: Box<Node>,
    },
}

/// The body of a named expression. It reads its parameters, and nothing of a record.
#[derive(Debug)]
pub(crate) struct Body {
    pub node: Node,
    /// Canonical text for rollup ids: a hash of the node's own, so that nested calls stay short.
    pub meaning: String,
}

/// One column of a lookup.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub table: Arc<LookupTable>,
    /// The lookup's place among those of the scope.
    pub lookup: usize,
    pub column: usize,
    /// Canonical text for rollup ids. It names the table, its key and the column, but no rows.
    pub meaning: String,
}

/// A value, with its text held as `T`.
///
/// `uint` and `int` share a form that spans -2^64 to 2^64, exclusive. So they mix with no
/// conversion, and only a result that is stored or cast has to fit its 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scalar<T> {
    Null,
    Integer(i128),
    Decimal(Decimal),
    Text(T),
    Bool(bool),
    Time(Nanos),
}

pub(crate) type Literal = Scalar<Box<str>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Debug)]
pub(crate) struct Cast {
    pub to: Type,
    pub rules: Rules,
    /// From `DECIMAL(precision, places)`.
    pub digits: Option<(u32, u32)>,
    pub format: TimeFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rules {
    /// As for input: a value fits exactly or not at all.
    Fit,
    /// SQL's `CAST`, which rounds.
    Cast,
    /// `CAST` that gives NULL where it would fail.
    TryCast,
}

impl Node {
    pub const NULL: Node = Node { ty: None, kind: Kind::Literal(Scalar::Null) };

    pub fn new(ty: Type, kind: Kind) -> Node {
        Node { ty: Some(ty), kind }
    }

    pub fn literal(ty: Type, literal: Literal) -> Node {
        Node::new(ty, Kind::Literal(literal))
    }

    pub fn is_literal_true(&self) -> bool {
        matches!(self.kind, Kind::Literal(Scalar::Bool(true)))
    }

    /// The nodes right below it, but for the body of a named expression and the keys of a join.
    pub fn children_mut(&mut self) -> Vec<&mut Node> {
        use Kind::*;
        match &mut self.kind {
            Literal(_) | Column(_) | Arrival | Stream | File | Parameter(_) => Vec::new(),
            Serial(_, node) => node.as_deref_mut().into_iter().collect(),
            Not(node) | IsNull(node) | Cast(node, _) | Lookup(node, _) => vec![node],
            Outer(node) | Shared { node, .. } => vec![node],
            And(nodes) | Or(nodes) | Concat(nodes) | Coalesce(nodes) => nodes.iter_mut().collect(),
            Call { arguments, .. } | Apply(_, arguments) => arguments.iter_mut().collect(),
            Compare(_, pair) | IsDistinct(pair) | Arithmetic(_, pair) => pair.iter_mut().collect(),
            NullIf(operands) | Like { operands, .. } => operands.iter_mut().collect(),
            Between(operands) => operands.iter_mut().collect(),
            In { operand, others, .. } => [&mut **operand].into_iter().chain(others).collect(),
            Case { operand, branches, otherwise } => {
                let tested = operand.as_deref_mut().into_iter();
                tested.chain(branches.iter_mut().flatten()).chain([&mut **otherwise]).collect()
            }
            Across(across) => {
                let conditions = across.conditions.iter_mut().map(|it| &mut it.node);
                across.arguments.iter_mut().chain(conditions).collect()
            }
        }
    }

    /// Calls `visit` with every node below it, and then with itself.
    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Node)) {
        self.children_mut().into_iter().for_each(|child| child.visit_mut(visit));
        visit(self);
    }

    /// Puts it inside a node of the same type.
    pub fn wrap(&mut self, kind: impl FnOnce(Box<Node>) -> Kind) {
        let inner = std::mem::replace(self, Node::NULL);
        *self = Node { ty: inner.ty, kind: kind(Box::new(inner)) };
    }
}

impl<T> Scalar<T> {
    pub fn is_null(&self) -> bool {
        matches!(self, Scalar::Null)
    }

    /// The same value, with its text held another way.
    #[inline(always)]
    pub fn map<'a, U>(&'a self, convert: impl FnOnce(&'a T) -> U) -> Scalar<U> {
        match self {
            Scalar::Null => Scalar::Null,
            Scalar::Integer(number) => Scalar::Integer(*number),
            Scalar::Decimal(number) => Scalar::Decimal(*number),
            Scalar::Text(text) => Scalar::Text(convert(text)),
            Scalar::Bool(truth) => Scalar::Bool(*truth),
            Scalar::Time(time) => Scalar::Time(*time),
        }
    }

    /// Any number as a decimal, which holds every integer exactly.
    #[inline]
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Scalar::Integer(number) => Some(Decimal(number * Decimal::SCALE)),
            Scalar::Decimal(number) => Some(*number),
            _ => None,
        }
    }
}

impl Literal {
    #[inline(always)]
    pub fn view(&self) -> Scalar<&str> {
        self.map(|text| &**text)
    }
}

impl Scalar<&str> {
    /// `None` if either is NULL.
    #[inline]
    pub fn compare(self, other: Scalar<&str>) -> Option<Ordering> {
        Some(match (self, other) {
            (Scalar::Integer(left), Scalar::Integer(right)) => left.cmp(&right),
            (Scalar::Text(left), Scalar::Text(right)) => left.cmp(right),
            (Scalar::Bool(left), Scalar::Bool(right)) => left.cmp(&right),
            (Scalar::Time(left), Scalar::Time(right)) => left.cmp(&right),
            _ => self.as_decimal()?.cmp(&other.as_decimal()?),
        })
    }
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Comparison::Equal => "=",
            Comparison::NotEqual => "<>",
            Comparison::Less => "<",
            Comparison::LessOrEqual => "<=",
            Comparison::Greater => ">",
            Comparison::GreaterOrEqual => ">=",
        }
    }
}

impl Operator {
    pub fn symbol(self) -> &'static str {
        match self {
            Operator::Add => "+",
            Operator::Subtract => "-",
            Operator::Multiply => "*",
            Operator::Divide => "/",
        }
    }
}
