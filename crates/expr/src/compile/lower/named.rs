//! A named expression, which other expressions call as they would a built-in function.
//!
//! A body is compiled once, and its calls share it. Limits apply to an expression as if the body
//! of each call were written out in it, so nesting cannot make the work grow without bound.

use std::sync::Arc;

use sqlparser::ast;

use super::{Lowered, Lowering};
use crate::compile::parse::SQL_BYTES_MAX;
use crate::compile::{Call, CompileError, DEPTH_MAX, Scope, signature, typing, with_parsed};
use crate::functions::FUNCTIONS;
use crate::tree::{Body, Kind, Node};
use crate::{Function, Layout, Lookup, Type, meaning};

/// An expression over typed arguments, as `[functions.NAME]` declares it.
///
/// ```
/// use bidtally_expr::{Expr, Layout, NamedFunction, Scope, Type};
///
/// let parameters = vec![("cpm".to_owned(), Type::Decimal)];
/// let functions = [NamedFunction::compile("cost", parameters, "cpm / 1000", &[], &[])?];
/// let layout = Layout::default();
/// let scope = Scope { layout: &layout, fields: &[], lookups: &[], functions: &functions };
/// assert_eq!(Expr::compile("cost(2.5)", &scope)?.ty(), Some(Type::Decimal));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct NamedFunction {
    /// In lower case, since a call may spell it in any case.
    pub(super) name: String,
    parameters: Vec<(String, Type)>,
    body: Arc<Body>,
    /// What the body comes to, with its own SQL and with all that it calls.
    extent: Extent,
}

/// What an expression comes to, counting the bodies of the named expressions that it calls.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub depth: usize,
    pub sql_bytes: usize,
    pub reads_lookup: bool,
}

impl NamedFunction {
    /// Checks that a call can be written with this name, and would mean nothing else.
    pub fn check_name(name: &str) -> Result<(), CompileError> {
        let name = name.to_lowercase();
        if FUNCTIONS.iter().any(|(known, _)| *known == name)
            || Function::from_name(&name).is_some()
            || name == "extract"
        {
            return Err(CompileError::new(format!("`{name}` is a built-in function")));
        }
        let is_call = |parsed: &ast::Expr| Ok(matches!(parsed, ast::Expr::Function(_)));
        if with_parsed(&format!("{name}(1)"), is_call) != Ok(true) {
            return Err(CompileError::new(format!("SQL cannot call a function named `{name}`"))
                .with_help(
                    "start with a letter, go on with letters, digits and `_`, and avoid keywords",
                ));
        }
        Ok(())
    }

    /// Compiles a body. It may read `lookups` and call `earlier` functions, so it cannot recurse.
    pub fn compile(
        name: &str,
        parameters: Vec<(String, Type)>,
        sql: &str,
        lookups: &[Lookup],
        earlier: &[NamedFunction],
    ) -> Result<Self, CompileError> {
        let scope = Scope { layout: &Layout::default(), fields: &[], lookups, functions: earlier };
        let (body, mut extent) = with_parsed(sql, |parsed| {
            let mut lowering =
                Lowering { parameters: &parameters, ..Lowering::new(&scope).without_record() };
            let node = lowering.node(parsed)?;
            let text = meaning::of_node(&node, &|_| String::new());
            let hash = xxhash_rust::xxh3::xxh3_128(text.as_bytes());
            Ok((Body { node, meaning: format!("function:{hash:032x}") }, lowering.extent))
        })?;
        extent.sql_bytes += sql.len();
        Ok(Self { name: name.to_lowercase(), parameters, body: Arc::new(body), extent })
    }
}

impl Lowering<'_> {
    pub(super) fn apply(&mut self, function: &NamedFunction, call: Call) -> Lowered {
        let NamedFunction { name, parameters, body, extent } = function;
        call.check_is_scalar()?;
        let count = parameters.len();
        signature::check_count(&format!("`{name}`"), call.arguments.len(), count, count)?;
        let mut arguments = Vec::new();
        for (sql, (parameter, ty)) in call.arguments.into_iter().flatten().zip(parameters) {
            let node = self.node(sql)?;
            arguments.push(match *ty {
                Type::Time if signature::is_quoted(&node) => typing::fit_time(node, &self.times)?,
                ty if ty.is_number() && node.ty.is_some_and(Type::is_number) => {
                    typing::fit(node, ty)?
                }
                ty => typing::expect(ty, format_args!("the `{parameter}` of `{name}`"), node)?,
            });
        }

        if extent.reads_lookup && self.scope.lookups.is_empty() {
            return Err(CompileError::new(format!(
                "`{name}` reads a lookup, which only expressions over records can"
            )));
        }
        self.extent.reads_lookup |= extent.reads_lookup;
        self.extent.depth = self.extent.depth.max(self.depth + extent.depth);
        if self.extent.depth > DEPTH_MAX {
            return Err(CompileError::too_deep());
        }
        self.extent.sql_bytes += extent.sql_bytes;
        if self.extent.sql_bytes > SQL_BYTES_MAX {
            return Err(CompileError::new(
                "the functions that the expression calls come to more than 1 MiB of SQL",
            )
            .with_help("a body counts once for each call; compute a value once, and pass it on"));
        }
        Ok(Node { ty: body.node.ty, kind: Kind::Apply(body.clone(), arguments) })
    }
}
